//! Why a call failed. Posts have their own error, [`PostError`](super::PostError).

use std::{fmt, io};

use ringfab_providers::SetupError;

/// Why an object could not be opened or changed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// A table is full, or the system is out of memory or file descriptors.
    NoResources,
    /// Something still uses the object.
    InUse,
    /// No such address, member or connection request.
    NotFound,
    /// Another region has this key.
    KeyInUse,
    /// The kind or state of the endpoint does not allow this.
    WrongState,
    /// The objects belong to different domains.
    WrongDomain,
    /// An argument is wrong, for the reason given.
    Invalid(&'static str),
    /// An environment variable has a bad value.
    Setting {
        /// The variable.
        name: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// A flush, close or disconnect has found that some of what was sent may not have reached its peers.
    #[non_exhaustive]
    Undelivered {
        /// Accepted injects that never left.
        injects: usize,
        /// Bytes that had left, and that no peer acknowledged. A window or a verbs link counts as one.
        bytes: usize,
    },
    /// The network could not be set up; its `kind` tells a port in use from an absent interface.
    Network(ringfab_drivers::SetupError),
    /// The operating system refused.
    Io(io::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoResources => SetupError::NoResources.fmt(out),
            Self::InUse => SetupError::InUse.fmt(out),
            Self::NotFound => SetupError::NotFound.fmt(out),
            Self::KeyInUse => SetupError::KeyInUse.fmt(out),
            Self::WrongState => SetupError::WrongState.fmt(out),
            Self::WrongDomain => out.write_str("the objects belong to different domains"),
            Self::Invalid(reason) => out.write_str(reason),
            Self::Setting { name, reason } => write!(out, "{name}: {reason}"),
            Self::Undelivered { injects, bytes } => {
                write!(out, "lost {injects} injects that had not left, and {bytes} bytes that were on their way")
            }
            Self::Network(error) => error.fmt(out),
            Self::Io(error) => error.fmt(out),
        }
    }
}

impl Error {
    /// Fails if these injects and bytes are any.
    pub(super) fn unless_none(lost: [u64; 2]) -> Result<(), Self> {
        let [injects, bytes] = lost.map(|count| usize::try_from(count).unwrap_or(usize::MAX));
        if lost == [0; 2] { Ok(()) } else { Err(Self::Undelivered { injects, bytes }) }
    }

    /// The nearest kind of [`io::Error`].
    pub fn kind(&self) -> io::ErrorKind {
        match self {
            Self::NoResources => io::ErrorKind::OutOfMemory,
            Self::InUse => io::ErrorKind::ResourceBusy,
            Self::NotFound => io::ErrorKind::NotFound,
            Self::KeyInUse => io::ErrorKind::AlreadyExists,
            Self::WrongState | Self::WrongDomain | Self::Invalid(_) | Self::Setting { .. } => {
                io::ErrorKind::InvalidInput
            }
            Self::Undelivered { .. } => io::ErrorKind::BrokenPipe,
            Self::Network(error) => error.kind(),
            Self::Io(error) => error.kind(),
        }
    }

    /// The `errno`, if the operating system gave one.
    pub fn raw_os_error(&self) -> Option<i32> {
        match self {
            Self::Network(error) => error.raw_os_error(),
            Self::Io(error) => error.raw_os_error(),
            _ => None,
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Network(error) => Some(error),
            Self::Io(error) => Some(error),
            _ => None,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        if let Error::Io(error) = error { error } else { Self::new(error.kind(), error) }
    }
}

impl From<SetupError> for Error {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::NoResources => Self::NoResources,
            SetupError::InUse => Self::InUse,
            SetupError::NotFound => Self::NotFound,
            SetupError::KeyInUse => Self::KeyInUse,
            _ => Self::WrongState,
        }
    }
}

impl From<ringfab_drivers::SetupError> for Error {
    fn from(error: ringfab_drivers::SetupError) -> Self {
        Self::Network(error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// Why a blocking wait ended without what it waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitError {
    /// The deadline passed.
    TimedOut,
    /// The queue was signalled.
    Signaled,
    /// The counter's error value changed.
    CounterFailed,
    /// There was no file descriptor or memory to sleep with.
    NoResources,
}

impl fmt::Display for WaitError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::TimedOut => "the wait timed out",
            Self::Signaled => "the queue was signalled",
            Self::CounterFailed => "an operation on the counter failed",
            Self::NoResources => "no file descriptor or memory is left to sleep with",
        })
    }
}

impl std::error::Error for WaitError {}

impl WaitError {
    pub(crate) fn kind(self) -> io::ErrorKind {
        match self {
            Self::TimedOut => io::ErrorKind::TimedOut,
            Self::NoResources => io::ErrorKind::OutOfMemory,
            // Not `Interrupted`, which callers retry.
            Self::Signaled | Self::CounterFailed => io::ErrorKind::Other,
        }
    }
}

impl From<WaitError> for io::Error {
    fn from(error: WaitError) -> Self {
        Self::new(error.kind(), error)
    }
}
