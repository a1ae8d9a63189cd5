//! The error that covers all others, and the error that hands a buffer back.

use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::{fmt, io};

use super::{Buffer, Completion};
use crate::{Addr, CompletionFlags, Fault, PostError, SetupError, WaitError};

/// Any of the errors, for functions that make several kinds of call.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// An object could not be opened or changed.
    Setup(SetupError),
    /// An operation was not accepted.
    Post(PostError),
    /// A wait ended without what it waited for.
    Wait(WaitError),
    /// An operation was accepted, and failed.
    Fault(Fault),
}

impl Error {
    /// The nearest kind of [`io::Error`], which is the one that it converts to.
    pub fn kind(&self) -> io::ErrorKind {
        use io::ErrorKind as Kind;
        match self {
            Self::Setup(error) => error.kind(),
            Self::Wait(error) => error.kind(),
            Self::Post(PostError::Busy) => Kind::WouldBlock,
            Self::Post(PostError::NotConnected | PostError::Closed) => Kind::NotConnected,
            Self::Post(PostError::Unsupported) | Self::Fault(Fault::Unsupported) => Kind::Unsupported,
            Self::Post(_) | Self::Fault(Fault::BadRange) => Kind::InvalidInput,
            Self::Fault(Fault::Truncated | Fault::Protocol | Fault::Version) => Kind::InvalidData,
            Self::Fault(Fault::TimedOut) => Kind::TimedOut,
            Self::Fault(Fault::Refused | Fault::Rejected) => Kind::ConnectionRefused,
            Self::Fault(Fault::Unreachable) => Kind::HostUnreachable,
            Self::Fault(Fault::Closed) => Kind::ConnectionAborted,
            Self::Fault(Fault::Reset) => Kind::ConnectionReset,
            Self::Fault(Fault::WrongJobKey | Fault::Unencrypted | Fault::AccessDenied) => Kind::PermissionDenied,
            Self::Fault(Fault::NoMessage | Fault::BadKey) => Kind::NotFound,
            Self::Fault(Fault::NoResources) => Kind::OutOfMemory,
            Self::Fault(_) => Kind::Other,
        }
    }

    fn cause(&self) -> &(dyn std::error::Error + 'static) {
        match self {
            Self::Setup(error) => error,
            Self::Post(error) => error,
            Self::Wait(error) => error,
            Self::Fault(fault) => fault,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.cause(), out)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.cause())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        if let Error::Setup(error) = error { error.into() } else { Self::new(error.kind(), error) }
    }
}

/// It keeps the message and the source, and lets go of the buffer.
impl<E: Into<Error>> From<Failed<E>> for io::Error {
    fn from(failed: Failed<E>) -> Self {
        let circumstances = Circumstances { operation: failed.operation(), ..Circumstances::NONE };
        let circumstances = if let Remains::Explained(it) = failed.remains { it.1 } else { circumstances };
        let error: Error = failed.error.into();
        Self::new(error.kind(), Failed::new(error, Buffer::new()).explained(circumstances))
    }
}

macro_rules! convert {
    ($($variant:ident($type:ty)),*) => {$(
        impl From<$type> for Error {
            fn from(error: $type) -> Self {
                Self::$variant(error)
            }
        }
    )*};
}

convert!(Setup(SetupError), Post(PostError), Wait(WaitError), Fault(Fault));

impl<E: Into<Error>> From<Failed<E>> for Error {
    fn from(failed: Failed<E>) -> Self {
        failed.error.into()
    }
}

/// An error, with the buffer that was given to the call.
///
/// That of an operation which was waited for or awaited also says which it was, with whom, and what the operating system
/// reported. Converting it to an [`io::Error`] keeps those; an [`Error`] keeps only the [`error`](Self::error).
///
/// ```
/// use ringfab::{Addr, Domain, PostError};
///
/// let endpoint = Domain::open()?.endpoint().bind(([127, 0, 0, 1], 0)).open()?;
/// let refused = endpoint.send(Addr::from_raw(7), "hello").try_post(0).unwrap_err();
/// assert_eq!(refused.error(), &PostError::UnknownAddress);
/// assert_eq!(&refused.into_buffer()[..], b"hello");
/// # Ok::<(), ringfab::Error>(())
/// ```
#[derive(Debug)]
pub struct Failed<E = Error> {
    error: E,
    remains: Remains,
}

#[derive(Debug)]
enum Remains {
    Buffer(Buffer),
    /// Boxed to keep results small. Back-pressure, the one error of a busy loop, does not come here.
    Completion(Box<Completion>),
    /// That of a receive from anyone, which a loop may wait for again and again. It allocates nothing.
    Unmatched(Buffer),
    Explained(Box<(Remains, Circumstances)>),
}

#[derive(Debug)]
pub(super) struct Circumstances {
    pub(super) operation: Option<&'static str>,
    pub(super) peer: Option<Addr>,
    pub(super) peer_name: Option<SocketAddr>,
    /// It is only a number.
    pub(super) os_error: Option<AssertUnwindSafe<io::Error>>,
}

impl Circumstances {
    const NONE: Self = Self { operation: None, peer: None, peer_name: None, os_error: None };
}

impl Remains {
    fn completion(&self) -> Option<&Completion> {
        match self {
            Self::Buffer(_) | Self::Unmatched(_) => None,
            Self::Completion(completion) => Some(completion),
            Self::Explained(explained) => explained.0.completion(),
        }
    }

    #[cold]
    fn into_buffer(self) -> Buffer {
        match self {
            Self::Buffer(buffer) | Self::Unmatched(buffer) => buffer,
            Self::Completion(completion) => completion.into_buffer(),
            Self::Explained(explained) => explained.0.into_buffer(),
        }
    }
}

impl<E> Failed<E> {
    pub(super) fn new(error: E, buffer: Buffer) -> Self {
        Self { error, remains: Remains::Buffer(buffer) }
    }

    #[inline(always)]
    pub(super) fn ended(error: E, completion: Completion) -> Self {
        // With nothing to drop if this unwinds, the caller's successes can stay in registers.
        let completion = ManuallyDrop::new(completion);
        let boxed = Box::write(Box::new_uninit(), ManuallyDrop::into_inner(completion));
        Self { error, remains: Remains::Completion(boxed) }
    }

    pub(super) fn unmatched(error: E, buffer: Buffer) -> Self {
        Self { error, remains: Remains::Unmatched(buffer) }
    }

    pub(super) fn explained(self, circumstances: Circumstances) -> Self {
        Self { error: self.error, remains: Remains::Explained(Box::new((self.remains, circumstances))) }
    }

    fn circumstances(&self) -> Option<&Circumstances> {
        if let Remains::Explained(explained) = &self.remains { Some(&explained.1) } else { None }
    }

    /// Which operation failed: `send`, `receive`, `write`, `read` or `atomic`. A refused post does not say.
    pub fn operation(&self) -> Option<&'static str> {
        const NAMES: [(CompletionFlags, &str); 5] = [
            (CompletionFlags::SEND, "send"),
            (CompletionFlags::RECEIVE, "receive"),
            (CompletionFlags::ATOMIC, "atomic"),
            (CompletionFlags::WRITE, "write"),
            (CompletionFlags::READ, "read"),
        ];
        if let Remains::Unmatched(_) = self.remains {
            return Some("receive");
        }
        let by_flags = |flags: CompletionFlags| NAMES.iter().find(|(flag, _)| flags.contains(*flag)).map(|it| it.1);
        self.circumstances().and_then(|it| it.operation).or_else(|| by_flags(self.completion()?.flags()))
    }

    /// The peer that the operation named, or whose message it took.
    pub fn peer(&self) -> Option<Addr> {
        self.circumstances()?.peer
    }

    /// The name of that peer, unless it was a stranger and has gone.
    pub fn peer_name(&self) -> Option<SocketAddr> {
        self.circumstances()?.peer_name
    }

    /// The error of the operating system that ended the link, if one did.
    pub fn os_error(&self) -> Option<&io::Error> {
        self.circumstances()?.os_error.as_deref()
    }

    /// What went wrong.
    pub fn error(&self) -> &E {
        &self.error
    }

    /// The completion of an operation that was accepted and then failed, such as a truncated receive.
    pub fn completion(&self) -> Option<&Completion> {
        self.remains.completion()
    }

    /// The buffer. It is empty if a wait gave up on an operation that is still under way; that one's
    /// buffer goes to [`Domain::reclaim`](crate::Domain::reclaim) when it ends.
    pub fn into_buffer(self) -> Buffer {
        match self.remains {
            Remains::Buffer(buffer) => buffer,
            other => other.into_buffer(),
        }
    }
}

impl<E: fmt::Display> fmt::Display for Failed<E> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(operation) = self.operation() {
            let towards = if matches!(operation, "receive" | "read") { "from" } else { "to" };
            match (self.peer_name(), self.peer()) {
                (Some(name), _) => write!(out, "{operation} {towards} {name}: "),
                (None, Some(peer)) => write!(out, "{operation} {towards} {peer:?}: "),
                (None, None) => write!(out, "{operation}: "),
            }?;
        }
        self.error.fmt(out)?;
        self.os_error().and_then(io::Error::raw_os_error).map_or(Ok(()), |code| write!(out, " (os error {code})"))
    }
}

/// Its source is the [`os_error`](Failed::os_error), or else that of the [`error`](Failed::error).
impl<E: std::error::Error> std::error::Error for Failed<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.os_error().map_or_else(|| self.error.source(), |error| Some(error))
    }
}
