//! Letting a local peer map a region that it has named, and hearing that we may map one of its own.

use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::Receiver;
use crate::wire::frame::{self, Header};
use crate::{Platform, RegionId};

impl<P: Platform> Receiver<'_, P> {
    /// For a region that the peer has just been allowed into. It may leave the writer busy.
    #[cold]
    #[inline(never)]
    pub(super) fn offer_mapping(&mut self, region: RegionId) {
        let session = &mut *self.peer.session;
        let mut lanes = core::iter::successors(Some(self.identity.endpoint), |id| self.endpoints[*id].next_lane);
        if let Some((token, key, base)) = self.regions.to_offer(region)
            && session.terms.maps_regions()
            && session.may_reply()
            && let Some(mapper) = self.link.mapper()
            && !lanes.any(|id| self.endpoints[id].bindings.counts_peers())
            && mapper.offer(token, key, base)
        {
            // Ahead of the reply, so that the peer has the mapping once its operation has ended.
            session.writer.write_or_start(self.link, Header::new(frame::MAPPED, 0, 0), &[]);
        }
    }

    #[cold]
    pub(super) fn handle_mapped(&mut self) -> Result<(), Fault> {
        let mapper = self.link.mapper().filter(|_| self.peer.session.terms.maps_regions());
        mapper.ok_or(Fault::Protocol)?.take_offers();
        self.regions.note_mapping();
        Ok(())
    }
}
