//! The regions that one link has handed to its peer.

use std::num::NonZeroU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ringfab_core::log;
use ringfab_std::sys::monotonic;

use super::PER_LINK;
use super::memory::{Pass, Shared};
use crate::shm::socket::Socket;

/// How long a link makes no offer after the kernel has refused one.
const PAUSE: Duration = Duration::from_millis(100);

pub(in crate::shm) struct Offers {
    socket: Arc<Socket>,
    made: Vec<(NonZeroU64, Weak<Pass>)>,
    paused_until: Option<Duration>,
    /// A forked child shares the gates, and must leave them alone when it drops its copy.
    process: u32,
}

impl Offers {
    pub(in crate::shm) fn new(socket: Arc<Socket>) -> Self {
        Self { socket, made: Vec::new(), paused_until: None, process: std::process::id() }
    }

    /// Says whether it sent an offer.
    pub(in crate::shm) fn make(&mut self, token: NonZeroU64, key: u64, base: u64) -> bool {
        if self.made.iter().any(|(made, _)| *made == token) {
            return false;
        }
        self.made.retain(|(_, pass)| pass.strong_count() > 0);
        if self.made.len() == PER_LINK || self.paused_until.is_some_and(|time| monotonic() < time) {
            return false;
        }
        let sent = Shared::find(token).map_or(Ok(None), |shared| shared.offer(&self.socket, key, base));
        let pass = sent.unwrap_or_else(|error| {
            if self.paused_until.replace(monotonic() + PAUSE).is_none() {
                log::warn!("cannot let a local peer map a region, so it uses frames meanwhile: {error}");
            }
            None
        });
        pass.map(|pass| self.made.push((token, pass))).is_some()
    }

    /// Says whether the peer is still inside any.
    pub(in crate::shm) fn withdraw(&mut self) -> bool {
        self.made.drain(..).fold(false, |is_inside, (token, pass)| {
            pass.upgrade().inspect(|pass| pass.close());
            Shared::find(token).inspect(|shared| shared.prune());
            is_inside | (pass.strong_count() > 0)
        })
    }
}

impl Drop for Offers {
    fn drop(&mut self) {
        // The region then keeps the socket, to learn of the peer's death.
        if self.process == std::process::id() && self.withdraw() {
            self.socket.hang_up();
        }
    }
}
