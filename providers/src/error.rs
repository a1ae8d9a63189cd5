//! Why a call was refused.

use core::fmt;

/// Why an operation was not accepted. Nothing was done, and no completion will come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum PostError {
    /// Back-pressure: read completions, then post again.
    Busy,
    /// The address is not in the address vector, or its sender has gone.
    UnknownAddress,
    /// The endpoint has no connection.
    NotConnected,
    /// The inject, datagram or atomic operation is over its limit.
    TooLong,
    /// There are more segments or ranges than one operation may have.
    TooManySegments,
    /// The local buffers and the remote ranges differ in length, or do not hold whole elements.
    LengthMismatch,
    /// This kind of endpoint, buffer or element does not allow the operation.
    Unsupported,
    /// No message was claimed under this context.
    NotClaimed,
    /// A region or counter belongs to another domain than the endpoint.
    WrongDomain,
    /// The endpoint, queue or counter is closed.
    Closed,
    /// The operation would write memory that is read-only.
    #[cfg(not(target_os = "none"))]
    ReadOnly,
    /// The operation uses a span of a region that is locked.
    #[cfg(not(target_os = "none"))]
    RegionLocked,
    /// The endpoint has no place for another counter.
    TooManyCounters,
}

impl fmt::Display for PostError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Busy => "too much is pending: read completions, then post again",
            Self::UnknownAddress => "the address is not in the address vector, or its sender has gone",
            Self::NotConnected => "the endpoint is not connected",
            Self::TooLong => "the data is longer than this kind of operation allows",
            Self::TooManySegments => "too many segments or ranges for one operation",
            Self::LengthMismatch => "the local buffers and the remote ranges differ in length",
            Self::Unsupported => "this kind of endpoint, buffer or element does not allow the operation",
            Self::NotClaimed => "no message was claimed under this context",
            Self::WrongDomain => "a region or counter belongs to another domain",
            Self::Closed => "the endpoint is closed",
            #[cfg(not(target_os = "none"))]
            Self::ReadOnly => "the operation would write memory that is read-only",
            #[cfg(not(target_os = "none"))]
            Self::RegionLocked => "the span's region is locked: drop its guard first",
            Self::TooManyCounters => "the endpoint has no place for another counter: raise OBJECTS",
        })
    }
}

impl core::error::Error for PostError {}

/// Why an object could not be opened, changed or closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SetupError {
    /// A table is full, or the system is out of memory or file descriptors.
    NoResources,
    /// Something still uses the object: close that first.
    InUse,
    /// No such object, address or connection request is open.
    NotFound,
    /// Another region has this key.
    KeyInUse,
    /// The kind or state of the endpoint does not allow this.
    WrongState,
    /// The platform has not opted into this feature.
    Unsupported,
}

impl fmt::Display for SetupError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::NoResources => "out of memory, table space or file descriptors",
            Self::InUse => "still in use: close what uses it first",
            Self::NotFound => "no such object, address or connection request",
            Self::KeyInUse => "another region has this key",
            Self::WrongState => "the kind or state of the endpoint does not allow this",
            Self::Unsupported => "this feature was not opted into",
        })
    }
}

impl core::error::Error for SetupError {}
