//! Work requests and their completions, whatever the device.

use core::fmt;

/// A run of registered local memory, as the device addresses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The address within the registration.
    pub address: u64,
    /// The length in bytes, below 2 GiB.
    pub len: u32,
    /// The registration's local key.
    pub key: u32,
}

/// A place in the peer's registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    /// The address within the peer's registration.
    pub address: u64,
    /// That registration's remote key.
    pub key: u32,
}

/// The bytes of a send or a write.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    /// Copied into the ring by the post: no registration, and one DMA read fewer.
    Inline(&'a [u8]),
    /// Fetched by the device.
    Registered(Segment),
}

/// One entry for the send ring of a reliable queue pair.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Request<'a> {
    /// A message for the peer's next posted receive.
    Send {
        /// The message.
        payload: Payload<'a>,
        /// A word for the peer's completion.
        immediate: Option<u32>,
    },
    /// A write to the peer's memory. An empty one needs no valid key.
    Write {
        /// What to write.
        payload: Payload<'a>,
        /// Where to.
        to: Remote,
    },
    /// A read of the peer's memory.
    Read {
        /// Where the bytes go.
        into: Segment,
        /// Where they come from.
        from: Remote,
    },
}

impl<'a> Request<'a> {
    #[inline]
    pub(crate) fn payload(&self) -> Payload<'a> {
        match *self {
            Self::Send { payload, .. } | Self::Write { payload, .. } => payload,
            Self::Read { into, .. } => Payload::Registered(into),
        }
    }

    #[inline]
    pub(crate) fn remote(&self) -> Option<Remote> {
        match *self {
            Self::Send { .. } => None,
            Self::Write { to: remote, .. } | Self::Read { from: remote, .. } => Some(remote),
        }
    }

    #[inline]
    pub(crate) fn immediate(&self) -> Option<u32> {
        match *self {
            Self::Send { immediate, .. } => immediate,
            _ => None,
        }
    }
}

/// One entry of a completion ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The number of the queue pair that it is about.
    pub queue_pair: u32,
    /// What happened.
    pub outcome: Outcome,
}

/// What a [`Completion`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A request of the send ring is done, and so are all before it.
    Sent {
        /// The low bits of the request's position in the ring.
        position: u16,
    },
    /// The oldest posted receive holds a message.
    Received {
        /// The message's length.
        len: u32,
        /// The word that the sender attached.
        immediate: Option<u32>,
    },
    /// A request or a receive failed. The queue pair is dead, and the rest of its work is flushed.
    Failed(Status),
}

/// Why a queue pair failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// A message was longer than its buffer.
    Length,
    /// A local key or range was wrong.
    Protection,
    /// The queue pair had already failed.
    Flushed,
    /// The peer's device refused the key, the range or the kind of access.
    RemoteAccess,
    /// The peer's device could not carry out the request.
    RemoteFailure,
    /// The peer's device did not answer.
    NoAnswer,
    /// The peer had no receive posted.
    NoReceive,
    /// The device reported something else, or something impossible.
    Device,
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Length => "a message was longer than its buffer",
            Self::Protection => "a local key or range was wrong",
            Self::Flushed => "the queue pair is in its error state",
            Self::RemoteAccess => "the peer's device refused a key, range or kind of access",
            Self::RemoteFailure => "the peer's device could not carry out a request",
            Self::NoAnswer => "the peer's device does not answer",
            Self::NoReceive => "the peer had no receive posted",
            Self::Device => "the device failed",
        })
    }
}

impl core::error::Error for Status {}

/// A ring's size, stride or alignment is one that its format does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadLayout;

impl fmt::Display for BadLayout {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a ring has a size, stride or alignment that its format does not allow")
    }
}

impl core::error::Error for BadLayout {}
