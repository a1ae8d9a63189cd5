//! How deep a device lets its rings be.

use std::io;

use super::SharedDepths;
use crate::verbs::link::stream::RECEIVE_BUFFERS;

/// The requests that a send ring holds, where it has a completion ring of its own.
const SEND_DEPTH: u32 = 63;
/// With fewer, requests that ask for no completion could keep a transfer out for ever.
const MIN_DEPTH: u32 = 8;
/// Smaller rings would seat hardly more than one link.
const MIN_SHARED: SharedDepths = SharedDepths { sends: MIN_DEPTH, receives: 127, completions: 255 };

/// A device's limits. It reports 0 for one that it does not know.
#[derive(Clone, Copy, Debug)]
pub(in crate::verbs) struct Depths {
    /// Of a send or receive ring.
    pub(in crate::verbs) work: u32,
    pub(in crate::verbs) completions: u32,
    /// Of a shared receive queue; 0 if there is none.
    shared_receives: u32,
}

impl Depths {
    pub(in crate::verbs) fn new(work: u32, completions: u32) -> Self {
        let known = |limit| if limit == 0 { u32::MAX } else { limit };
        Self { work: known(work), completions: known(completions), shared_receives: 0 }
    }

    /// The device has `queues` shared receive queues, of up to `receives` each.
    pub(in crate::verbs) fn with_shared(self, queues: u32, receives: u32) -> Self {
        Self { shared_receives: if queues == 0 { 0 } else { receives }, ..self }
    }

    /// As near to `wanted` as the device allows, unless that is not worth sharing.
    pub(in crate::verbs) fn for_sharing(self, wanted: SharedDepths) -> Option<SharedDepths> {
        let sends = wanted.sends.min(self.work);
        let receives = wanted.receives.min(self.shared_receives);
        let completions = wanted.completions.min(self.completions);
        (sends >= MIN_SHARED.sends && receives >= MIN_SHARED.receives && completions >= MIN_SHARED.completions)
            .then_some(SharedDepths { sends, receives, completions })
    }

    /// The sends and receives of a queue pair. Its completion ring must hold both: a failure flushes all at once.
    pub(in crate::verbs) fn for_one_pair(self) -> io::Result<(u32, u32)> {
        let receives = (RECEIVE_BUFFERS as u32).min(self.work).min(self.completions / 2);
        let sends = SEND_DEPTH.min(self.work).min(self.completions - receives);
        if sends.min(receives) < MIN_DEPTH {
            return Err(io::Error::other(format!("the device's rings hold fewer than {MIN_DEPTH} entries")));
        }
        Ok((sends, receives))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depths_fit_the_devices_limits() {
        let fit = |work, completions| Depths::new(work, completions).for_one_pair().ok();
        assert_eq!([fit(0, 0), fit(16_384, 32_767)], [Some((63, 32)); 2]);
        assert_eq!([fit(16, 1000), fit(1000, 64), fit(1000, 41)], [Some((16, 16)), Some((32, 32)), Some((21, 20))]);
        assert_eq!([fit(7, 1000), fit(1000, 15)], [None; 2]);
    }
}
