//! Finding out that the other side of a window has stopped.

use ringfab_core::Fault;

use super::layout::{Side, Word};
use super::{Bus, Window};

/// How often a side that watches its peer must look at the link, to notice silence within `timeout`.
pub(crate) const fn look_interval(timeout: u64) -> u64 {
    timeout / 8
}

/// Each side answers the other's pings. Only a side with a time-out sends its own, and it times the answer rather than
/// the silence, so a pause of its own is never blamed on the peer.
#[derive(Debug)]
pub(super) struct Heartbeat {
    /// In nanoseconds.
    timeout: Option<u64>,
    pinged_at: u64,
    ping: u32,
    pong: u32,
}

impl Heartbeat {
    pub(super) fn new(timeout: Option<u64>, bus: &impl Bus) -> Self {
        Self { timeout, pinged_at: timeout.map_or(0, |_| bus.now()), ping: 0, pong: 0 }
    }

    /// Whether a link that never connected has run out of time.
    pub(super) fn is_overdue(&self, bus: &impl Bus) -> bool {
        self.timeout.is_some_and(|timeout| bus.now().wrapping_sub(self.pinged_at) >= timeout - look_interval(timeout))
    }

    pub(super) fn beat<B: Bus>(&mut self, window: &Window<B>, side: Side) -> Result<(), Fault> {
        let ping = window.get(side.peer(), Word::Ping);
        if ping != self.pong {
            self.pong = ping;
            window.set(side, Word::Pong, ping);
        }
        let Some(timeout) = self.timeout else { return Ok(()) };
        let (now, interval) = (window.bus().now(), look_interval(timeout));
        let waited = now.wrapping_sub(self.pinged_at);
        if waited < interval / 2 {
            return Ok(());
        }
        if window.get(side.peer(), Word::Pong) == self.ping {
            (self.ping, self.pinged_at) = (self.ping.wrapping_add(1), now);
            window.set(side, Word::Ping, self.ping);
            window.bus().ring_doorbell();
        } else if waited >= timeout - 2 * interval {
            return Err(Fault::Unreachable);
        }
        Ok(())
    }
}
