//! Why an operation or a link ended badly.

use core::fmt;

/// Why an accepted operation, or the link under it, ended in an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[repr(u8)]
pub enum Fault {
    /// The message was longer than the buffer; the completion says by how much.
    Truncated = 1,
    /// The operation was cancelled, or its endpoint was shut down.
    Canceled,
    /// A peek found no matching message.
    NoMessage,
    /// The operation's deadline passed, or the send was not matched before its time-out.
    TimedOut,
    /// The message was delivered, but its sender is not in the address vector.
    UnknownSender,
    /// Nothing listens at the peer's address.
    Refused,
    /// The peer cannot be reached, or has gone silent.
    Unreachable,
    /// One side closed the link in good order. A request that had left may have taken effect.
    Closed,
    /// The peer died or restarted, or the connection was reset.
    Reset,
    /// The listener rejected the connection.
    Rejected,
    /// The peer sent bytes, or left a window in a state, that the protocol forbids.
    Protocol,
    /// The peer speaks no version of the protocol that we do.
    Version,
    /// The two sides do not hold the same job key.
    WrongJobKey,
    /// The target has no open region with that key.
    BadKey,
    /// The range does not lie inside the target's region.
    BadRange,
    /// The target's region does not allow this kind of access.
    AccessDenied,
    /// The peer does not offer this operation or kind of endpoint.
    Unsupported,
    /// Memory, file descriptors or another limited resource ran out.
    NoResources,
    /// The device or the operating system reported an error; the log has the cause.
    Io,
    /// The `faults` hook made this error up.
    Injected,
    /// When a triggered operation fell due, its address had been removed, or the sender that it named had gone.
    UnknownAddress,
    /// One side encrypts its links, and the other does not.
    Unencrypted,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Truncated => "the message was longer than the buffer",
            Self::Canceled => "the operation was cancelled",
            Self::NoMessage => "no message matches",
            Self::TimedOut => "the operation timed out",
            Self::UnknownSender => "the sender is not in the address vector",
            Self::Refused => "nothing listens at the peer's address",
            Self::Unreachable => "the peer is unreachable or silent",
            Self::Closed => "the link was closed",
            Self::Reset => "the peer died or reset the connection",
            Self::Rejected => "the listener rejected the connection",
            Self::Protocol => "the peer broke the protocol",
            Self::Version => "the peer speaks another version of the protocol",
            Self::WrongJobKey => "the job keys of the two sides differ",
            Self::BadKey => "the target has no region with that key",
            Self::BadRange => "the range lies outside the target's region",
            Self::AccessDenied => "the target's region does not allow this access",
            Self::Unsupported => "the peer does not offer this operation",
            Self::NoResources => "out of memory or file descriptors",
            Self::Io => "the device or the operating system reported an error",
            Self::Injected => "an error injected by the faults hook",
            Self::UnknownAddress => "the address was removed, or its sender has gone",
            Self::Unencrypted => "only one of the two sides has encryption on",
        })
    }
}

impl core::error::Error for Fault {}
