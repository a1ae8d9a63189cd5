//! Finding out before a write that the kernel has seen the peer hang up, since it would take the write all the same.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::sockopt;

use crate::os::Lookout;

/// How many TCP links this process has dropped. A peer in the same process can restart between two timed looks.
/// Relaxed throughout: it matters only to a write that something else has ordered after the drop.
static DROPS: AtomicU32 = AtomicU32::new(0);

/// A link must drop this after its socket.
pub(super) struct HangUpCheck {
    lookout: Lookout,
    drops: u32,
}

impl HangUpCheck {
    pub(super) fn new() -> Self {
        Self { lookout: Lookout::new(), drops: DROPS.load(Relaxed) }
    }

    #[inline]
    pub(super) fn is_due(&self) -> bool {
        self.lookout.is_due() || self.drops != DROPS.load(Relaxed)
    }

    /// Fails if the connection has ended, even with input still unread.
    pub(super) fn look(&mut self, socket: impl AsFd) -> Result<(), Errno> {
        self.lookout.note_look();
        self.drops = DROPS.load(Relaxed);
        let mut asked = [PollFd::new(&socket, PollFlags::RDHUP)];
        match rustix::io::retry_on_intr(|| poll(&mut asked, Some(&Timespec::default()))) {
            Ok(1) => sockopt::socket_error(&socket).flatten().and(Err(Errno::CONNRESET)),
            _ => Ok(()),
        }
    }
}

impl Drop for HangUpCheck {
    fn drop(&mut self) {
        DROPS.fetch_add(1, Relaxed);
    }
}
