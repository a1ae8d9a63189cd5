//! The error that covers all others, and the error that hands a buffer back.

use std::fmt;
use std::mem::ManuallyDrop;

use super::{Buffer, Completion};
use crate::{Fault, PostError, SetupError, WaitError};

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

impl std::error::Error for Error {}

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

    /// What went wrong.
    pub fn error(&self) -> &E {
        &self.error
    }

    /// The completion of an operation that was accepted and then failed, such as a truncated receive.
    pub fn completion(&self) -> Option<&Completion> {
        match &self.remains {
            Remains::Buffer(_) => None,
            Remains::Completion(completion) => Some(completion),
        }
    }

    /// The buffer. It is empty if a wait gave up on an operation that is still under way; that one's
    /// buffer goes to [`Domain::reclaim`](crate::Domain::reclaim) when it ends.
    pub fn into_buffer(self) -> Buffer {
        match self.remains {
            Remains::Buffer(buffer) => buffer,
            Remains::Completion(completion) => completion.into_buffer(),
        }
    }
}

impl<E: fmt::Display> fmt::Display for Failed<E> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(out)
    }
}

impl<E: std::error::Error> std::error::Error for Failed<E> {}
