//! The codes that calls return.

use core::ffi::{CStr, c_char};

use ringfab::device::{Fault, PostError, SetupError, WaitError, WatchError};

/// Why a call or an operation failed. All are negative, and keep their numbers.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Error {
    /// A pointer or a hook that is needed is null.
    Null = -1,
    /// A pointer is not aligned.
    Misaligned = -2,
    /// The memory or the window is too short.
    TooSmall = -3,
    /// A number, a flag or a name is not valid.
    Invalid = -4,
    /// The handle is not that of an open object of this kind.
    BadHandle = -5,
    /// `ringfab_init` has not been called.
    NoHooks = -6,
    /// The queue or the set is full.
    Full = -7,
    /// The deadline passed.
    TimedOut = -8,
    /// `ringfab_queue_signal` ended the wait.
    Signaled = -9,
    /// The counter's errors changed during the wait.
    Failed = -10,
    /// The object has no room for another waiter or set: see `ringfab_add_spares`.
    TooManyWaiters = -11,
    /// The member is in the set already, or the key is taken.
    Exists = -12,
    /// There is no such member, operation, address or region.
    NotFound = -13,
    /// Another call is inside the endpoint, or the object is still in use.
    InUse = -14,
    /// Too much is pending: take a completion, and post again.
    Busy = -15,
    /// The address was never inserted, or its peer has gone.
    UnknownAddress = -16,
    /// The data is too long for this kind of operation.
    TooLong = -17,
    /// This build of the library, or the peer, does not offer it.
    Unsupported = -18,
    /// A table is full: build the library with larger sizes.
    NoResources = -19,
    /// The message was longer than the buffer.
    Truncated = -20,
    /// The operation was cancelled.
    Canceled = -21,
    /// The peer turned us away.
    Refused = -22,
    /// The peer has no link, or has gone silent. Only the host can dial.
    Unreachable = -23,
    /// The link was closed in good order.
    Closed = -24,
    /// The peer died or restarted.
    Reset = -25,
    /// The peer broke the protocol, or speaks another version.
    Protocol = -26,
    /// The host has a job key.
    WrongJobKey = -27,
    /// The target has no region with that key.
    BadKey = -28,
    /// The range lies outside the target's region.
    BadRange = -29,
    /// The target's region does not allow this access.
    AccessDenied = -30,
    /// Any other failure.
    Io = -31,
}

/// In the order of `Error`, after success.
const NAMES: [&CStr; 1 + (Error::Io as i32).unsigned_abs() as usize] = [
    c"RINGFAB_OK",
    c"RINGFAB_ERROR_NULL",
    c"RINGFAB_ERROR_MISALIGNED",
    c"RINGFAB_ERROR_TOO_SMALL",
    c"RINGFAB_ERROR_INVALID",
    c"RINGFAB_ERROR_BAD_HANDLE",
    c"RINGFAB_ERROR_NO_HOOKS",
    c"RINGFAB_ERROR_FULL",
    c"RINGFAB_ERROR_TIMED_OUT",
    c"RINGFAB_ERROR_SIGNALED",
    c"RINGFAB_ERROR_FAILED",
    c"RINGFAB_ERROR_TOO_MANY_WAITERS",
    c"RINGFAB_ERROR_EXISTS",
    c"RINGFAB_ERROR_NOT_FOUND",
    c"RINGFAB_ERROR_IN_USE",
    c"RINGFAB_ERROR_BUSY",
    c"RINGFAB_ERROR_UNKNOWN_ADDRESS",
    c"RINGFAB_ERROR_TOO_LONG",
    c"RINGFAB_ERROR_UNSUPPORTED",
    c"RINGFAB_ERROR_NO_RESOURCES",
    c"RINGFAB_ERROR_TRUNCATED",
    c"RINGFAB_ERROR_CANCELED",
    c"RINGFAB_ERROR_REFUSED",
    c"RINGFAB_ERROR_UNREACHABLE",
    c"RINGFAB_ERROR_CLOSED",
    c"RINGFAB_ERROR_RESET",
    c"RINGFAB_ERROR_PROTOCOL",
    c"RINGFAB_ERROR_WRONG_JOB_KEY",
    c"RINGFAB_ERROR_BAD_KEY",
    c"RINGFAB_ERROR_BAD_RANGE",
    c"RINGFAB_ERROR_ACCESS_DENIED",
    c"RINGFAB_ERROR_IO",
];

/// Success. A call that counts something returns that count instead.
pub const RINGFAB_OK: i32 = 0;

/// The name of a result, such as "RINGFAB_ERROR_BUSY". Never null. Interrupts may call it.
#[unsafe(no_mangle)]
pub extern "C" fn ringfab_error_name(result: i32) -> *const c_char {
    NAMES.get(result.min(0).unsigned_abs() as usize).unwrap_or(&c"unknown").as_ptr()
}

/// The result for C of a call that counts.
pub(crate) fn count(call: impl FnOnce() -> Result<usize, Error>) -> i32 {
    call().map_or_else(|error| error as i32, |count| count.try_into().unwrap_or(i32::MAX))
}

/// The result for C of any other call.
pub(crate) fn status(call: impl FnOnce() -> Result<(), Error>) -> i32 {
    count(|| call().map(|()| RINGFAB_OK as usize))
}

impl From<WaitError> for Error {
    fn from(error: WaitError) -> Self {
        match error {
            WaitError::TimedOut => Self::TimedOut,
            WaitError::Signaled => Self::Signaled,
            WaitError::Failed => Self::Failed,
        }
    }
}

impl From<WatchError> for Error {
    fn from(error: WatchError) -> Self {
        match error {
            WatchError::TooManyWatchers => Self::TooManyWaiters,
            WatchError::SetFull => Self::Full,
            WatchError::AlreadyMember => Self::Exists,
            WatchError::NotMember => Self::NotFound,
            _ => Self::Invalid,
        }
    }
}

impl From<PostError> for Error {
    fn from(error: PostError) -> Self {
        match error {
            PostError::Busy => Self::Busy,
            PostError::UnknownAddress => Self::UnknownAddress,
            PostError::NotConnected => Self::Unreachable,
            PostError::TooLong => Self::TooLong,
            PostError::Unsupported => Self::Unsupported,
            PostError::Closed => Self::Closed,
            _ => Self::Invalid,
        }
    }
}

impl From<SetupError> for Error {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::NoResources => Self::NoResources,
            SetupError::InUse => Self::InUse,
            SetupError::NotFound => Self::NotFound,
            SetupError::KeyInUse => Self::Exists,
            SetupError::Unsupported => Self::Unsupported,
            _ => Self::Invalid,
        }
    }
}

impl From<Fault> for Error {
    fn from(error: Fault) -> Self {
        match error {
            Fault::Truncated => Self::Truncated,
            Fault::Canceled => Self::Canceled,
            Fault::TimedOut => Self::TimedOut,
            Fault::Refused | Fault::Rejected => Self::Refused,
            Fault::Unreachable => Self::Unreachable,
            Fault::Closed => Self::Closed,
            Fault::Reset => Self::Reset,
            Fault::Protocol | Fault::Version => Self::Protocol,
            Fault::WrongJobKey => Self::WrongJobKey,
            Fault::BadKey => Self::BadKey,
            Fault::BadRange => Self::BadRange,
            Fault::AccessDenied => Self::AccessDenied,
            Fault::Unsupported => Self::Unsupported,
            Fault::NoResources => Self::NoResources,
            _ => Self::Io,
        }
    }
}
