//! The options of an operation. Each is offered on the kinds that have a use for it.

use std::time::{Duration, Instant};

use super::{Matching, Operation, Outgoing, Send, Single, Write};
use crate::raw::{Flags, Trigger};
use crate::{Addr, Counter, Deadline, Level, Threading};

impl<K, T: Threading> Operation<'_, K, T> {
    #[inline]
    fn with(mut self, flags: Flags) -> Self {
        self.request.flags |= flags;
        self
    }

    #[inline]
    fn with_tag(mut self, tag: u64) -> Self {
        self.request.tag = tag;
        self.with(Flags::TAGGED)
    }

    #[inline]
    fn with_data(mut self, data: u64) -> Self {
        self.request.data = data;
        self.with(Flags::HAS_DATA)
    }
}

impl<'a, K: Single, T: Threading> Operation<'a, K, T> {
    /// If it is posted, a success makes no queue entry, and its buffer goes to
    /// [`Domain::reclaim`](crate::Domain::reclaim). Counters still count it, and a failure is still reported.
    #[inline]
    pub fn quiet(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    /// A success makes a queue entry, whatever the endpoint's [defaults](crate::Defaults) say.
    #[inline]
    pub fn reported(self) -> Self {
        Self { is_quiet: false, ..self }
    }

    /// Unless it has ended by `deadline`, it ends then with [`Fault::TimedOut`](crate::Fault::TimedOut) and gives its
    /// buffer back, whatever the peer is doing. A duration counts from this call. The [level](Self::level) stays.
    ///
    /// - A receive loses no message: one that it had begun to take goes to a later receive.
    /// - A send arrives whole or not at all. It is withdrawn, unless its last bytes had begun to leave.
    /// - A write or an atomic operation that had begun to leave still takes effect.
    ///
    /// What cannot be stopped goes on in a copy, of which a domain keeps at most 1 GiB. Making it holds up the
    /// domain, for about a millisecond for each MiB. Past that limit, or if an RDMA device
    /// is moving the bytes, the link is dropped, and the message in it and all else that uses it fail.
    pub fn deadline(self, deadline: impl Into<Deadline>) -> Self {
        Self { deadline: deadline.into().instant(Instant::now()), ..self }
    }

    /// It starts once `trigger` reaches `threshold`. Operations start in the order of their
    /// thresholds, and at equal thresholds in the order of their posting.
    pub fn after(self, trigger: &'a Counter<T>, threshold: u64) -> Self {
        Self { trigger: Some(Trigger::new(&trigger.raw, threshold)), ..self }
    }

    /// Like [`after`](Self::after), but errors count too, so a predecessor that fails does not leave it waiting.
    pub fn after_outcomes(self, trigger: &'a Counter<T>, threshold: u64) -> Self {
        let mut trigger = Trigger::new(&trigger.raw, threshold);
        trigger.counts_errors = true;
        Self { trigger: Some(trigger), ..self }
    }

    /// Like [`after`](Self::after), by the rules of deferred work: the trigger's errors count towards
    /// the threshold too, and `done` counts the operation in place of the endpoint's counters.
    pub fn deferred(self, trigger: &'a Counter<T>, threshold: u64, done: Option<&'a Counter<T>>) -> Self {
        let mut trigger = Trigger::new(&trigger.raw, threshold);
        (trigger.counts_errors, trigger.skips_endpoint_counters) = (true, true);
        trigger.completion_counter = done.map(|counter| &counter.raw);
        Self { trigger: Some(trigger), ..self }
    }
}

impl<K: Outgoing, T: Threading> Operation<'_, K, T> {
    /// How far it must get before it completes.
    #[inline]
    pub fn level(mut self, level: Level) -> Self {
        self.request.flags -= Level::ALL_FLAGS;
        self.with(level.flags())
    }

    /// It, and all after it, start only once every earlier operation to this peer has ended.
    #[inline]
    pub fn fence(self) -> Self {
        self.with(Flags::FENCE)
    }

    /// More posts follow, so it may wait for them, or for the next progress, to share a system call.
    #[inline]
    pub fn more(self) -> Self {
        self.with(Flags::MORE)
    }

    /// The lane of the peer's [scalable endpoint](crate::EndpointBuilder::open_scalable) that it goes to.
    #[inline]
    pub fn lane(mut self, lane: u8) -> Self {
        self.request.lane = lane;
        self
    }
}

impl<T: Threading> Operation<'_, Send, T> {
    /// Makes it a tagged message, which only a tagged receive takes.
    #[inline]
    pub fn tag(self, tag: u64) -> Self {
        self.with_tag(tag)
    }

    /// A number for the receiver's [`Completion::data`](crate::Completion::data).
    #[inline]
    pub fn data(self, data: u64) -> Self {
        self.with_data(data)
    }

    /// Withdraws the message, with [`Fault::TimedOut`](crate::Fault::TimedOut), unless a receive takes
    /// it within `timeout`. This implies [`Level::Match`].
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.request.timeout = timeout.as_nanos().clamp(1, u128::from(u64::MAX / 2)) as u64;
        self
    }
}

impl<T: Threading> Operation<'_, Write<'_>, T> {
    /// Tells the peer: its receive queue gets a completion with this [`data`](crate::Completion::data).
    #[inline]
    pub fn data(self, data: u64) -> Self {
        self.with_data(data)
    }
}

macro_rules! matching_options {
    ($($kind:ty),*) => {$(
        impl<T: Threading> Operation<'_, $kind, T> {
            /// Takes only tagged messages, with this tag.
            #[inline]
            pub fn tag(self, tag: u64) -> Self {
                self.with_tag(tag)
            }
        }
    )*};
}

matching_options!(super::Receive, super::ReceiveUpTo, super::ReceiveMany);

impl<K: Matching, T: Threading> Operation<'_, K, T> {
    /// Takes only tagged messages, and does not compare these bits of their tags. `!0` takes any tag.
    #[inline]
    pub fn ignore(mut self, bits: u64) -> Self {
        self.request.ignore = bits;
        self.with(Flags::TAGGED)
    }

    /// Takes only messages from `source`, and fails if that peer dies or closes.
    #[inline]
    pub fn from(mut self, source: Addr) -> Self {
        self.request.peer = source;
        self
    }
}
