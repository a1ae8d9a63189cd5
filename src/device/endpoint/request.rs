//! What goes into an endpoint, and what comes out.

use core::fmt;

use ringfab_core::{Addr, Completion, Counter};
use ringfab_providers::{Flags, Operation, PostError};

/// Whom an operation is for, and its options.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Request {
    pub(super) operation: Operation,
    pub(super) trigger: Option<After>,
}

/// What an operation waits for.
#[derive(Clone, Copy, Debug)]
pub(super) struct After {
    pub counter: &'static Counter,
    pub threshold: u64,
    pub counts_errors: bool,
}

impl Request {
    /// An untagged operation with `peer`. A receive may give [`Addr::ANY`].
    pub const fn new(peer: Addr) -> Self {
        Self { operation: Operation::new(peer, 0), trigger: None }
    }

    /// Sets the value that comes back in the completion.
    pub const fn context(mut self, context: u64) -> Self {
        self.operation.context = context;
        self
    }

    /// Makes the message or receive tagged.
    pub const fn tag(mut self, tag: u64) -> Self {
        self.operation.tag = tag;
        self.with(Flags::TAGGED)
    }

    /// Makes a receive tagged, and blind to these bits of the tag.
    pub const fn ignore(mut self, bits: u64) -> Self {
        self.operation.ignore = bits;
        self.with(Flags::TAGGED)
    }

    /// Sends `data` to the peer's completion. It makes a write show there too.
    pub const fn data(mut self, data: u64) -> Self {
        self.operation.data = data;
        self.with(Flags::HAS_DATA)
    }

    /// Starts only once every earlier operation to this peer has finished.
    pub const fn fence(self) -> Self {
        self.with(Flags::FENCE)
    }

    /// Completes only once the peer has placed or stored the bytes.
    pub const fn until_delivered(self) -> Self {
        self.with(Flags::DELIVERY_COMPLETE)
    }

    /// Starts once `counter` has reached `threshold`, and leaves the buffer alone until then.
    /// It needs [`Features::TRIGGERS`](super::Features::TRIGGERS). Only successes count: see
    /// [`after_outcomes`](Self::after_outcomes).
    pub const fn after(mut self, counter: &'static Counter, threshold: u64) -> Self {
        self.trigger = Some(After { counter, threshold, counts_errors: false });
        self
    }

    /// As [`after`](Self::after), but errors count too, so a predecessor that fails does not leave it waiting.
    pub const fn after_outcomes(mut self, counter: &'static Counter, threshold: u64) -> Self {
        self.trigger = Some(After { counter, threshold, counts_errors: true });
        self
    }

    pub(super) const fn with(mut self, flags: Flags) -> Self {
        self.operation.flags = self.operation.flags.union(flags);
        self
    }
}

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Remote {
    /// The region's key.
    pub key: u64,
    /// An offset or a virtual address, as the region's owner chose.
    pub address: u64,
}

/// An operation that has ended, well or badly.
#[derive(Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Finished {
    /// What happened.
    pub completion: Completion,
    /// The whole buffer that was posted. It is empty for a peer's write with data, and for a failed inject.
    pub buffer: &'static mut [u8],
}

/// What [`Endpoint::poll_within`](super::Endpoint::poll_within) came to.
#[derive(Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[must_use]
pub struct Polled {
    /// The next operation that has ended.
    pub finished: Option<Finished>,
    /// Work or completions are left, so poll again before you sleep. It is also set when the input used up the budget
    /// exactly, and after a link was made or lost.
    pub has_more: bool,
}

/// A call that did nothing, with the buffer that it was given.
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Refused<E = PostError> {
    /// Why.
    pub error: E,
    /// The buffer, untouched.
    pub buffer: &'static mut [u8],
}

impl<E: fmt::Debug> fmt::Debug for Refused<E> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(out)
    }
}

impl<E: fmt::Display> fmt::Display for Refused<E> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(out)
    }
}

impl<E: core::error::Error> core::error::Error for Refused<E> {}
