//! Holding peers off a region. A request for it waits in the spool, with all that its peer starts after it.

use super::Engine;
use crate::{Platform, RegionId};

impl<P: Platform> Engine<P> {
    /// Has peers' new requests for a region wait until [`let_in`](Self::let_in), or until it is closed. Says whether
    /// the earlier ones are over, so that nothing touches its memory for a peer; if not, make progress and call again.
    pub fn hold_off(&mut self, region: RegionId) -> bool {
        !self.regions.hold_off(region)
    }

    /// Ends [`hold_off`](Self::hold_off), and serves the requests that have waited.
    pub fn let_in(&mut self, region: RegionId) {
        if self.regions.let_in(region) {
            self.resume_requests();
        }
    }

    pub(super) fn resume_requests(&mut self) {
        for peer in self.directory.peer_ids() {
            let session = self.directory.peer(peer).session().filter(|session| session.reader.is_diverted());
            let Some(link) = session.map(|session| session.link) else { continue };
            let mut outcome = Ok(true);
            while outcome == Ok(true) {
                outcome =
                    self.reader_and_reporter(link, peer).map_or(Ok(false), |(mut reader, _)| reader.replay_frame());
                self.settle();
            }
            match outcome {
                Ok(_) => {
                    self.schedule.touch(link);
                    self.service(link);
                }
                Err(fault) => self.drop_link(link, fault),
            }
        }
    }
}
