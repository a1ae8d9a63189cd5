//! Blocking operations on memory that they only borrow.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::super::memory::Memory;
use super::{Operation, Outgoing, Read, Receive, Send, Single, Write};
use crate::{
    Addr, Buffer, Completion, Deadline, Endpoint, Failed, Level, SharedReceiver, Target, ThreadSafe, Threading,
};

/// An operation on a borrowed slice. It can only be [waited](Self::wait) for, because a future could be forgotten
/// while the slice is in use. Its options are those of an [`Operation`].
///
/// ```
/// use std::time::Duration;
/// use ringfab::Domain;
///
/// let endpoint = Domain::open()?.endpoint().bind(([127, 0, 0, 1], 0)).open()?;
/// let (myself, patience) = (endpoint.insert(endpoint.name())?, Duration::from_secs(30));
/// endpoint.send_slice(myself, &[1.5f32, 2.5]).tag(7).wait(patience)?;
///
/// let mut floats = [0f32; 4];
/// let message = endpoint.receive_slice(&mut floats).tag(7).wait(patience)?;
/// assert_eq!(floats[..message.len() / size_of::<f32>()], [1.5, 2.5]);
/// # Ok::<(), ringfab::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "an operation does nothing until it is waited for"]
pub struct Borrowing<'a, K, T: Threading = ThreadSafe>(Operation<'a, K, T>, PhantomData<&'a mut [u8]>);

impl<'a, K: Single, T: Threading> Borrowing<'a, K, T> {
    fn reading(bytes: &'a [u8], describe: impl FnOnce(Buffer) -> Operation<'a, K, T>) -> Self {
        // SAFETY: the result holds the borrow, and `wait` ends all use of the memory.
        Self(
            describe(Buffer::of(unsafe { Memory::borrowed(bytes.as_ptr().cast_mut(), bytes.len(), false) })),
            PhantomData,
        )
    }

    fn writing(bytes: &'a mut [u8], describe: impl FnOnce(Buffer) -> Operation<'a, K, T>) -> Self {
        // SAFETY: as in `reading`.
        Self(describe(Buffer::of(unsafe { Memory::borrowed(bytes.as_mut_ptr(), bytes.len(), true) })), PhantomData)
    }

    /// Starts it, and sleeps until it ends. However this returns, or unwinds, nothing touches the slice any more.
    /// The completion has no buffer.
    ///
    /// # Errors
    /// If it is refused or fails. At the deadline it ends with [`Fault::TimedOut`](crate::Fault::TimedOut), whatever the peer is
    /// doing, by the rules of [`Operation::deadline`].
    pub fn wait(self, deadline: impl Into<Deadline>) -> Result<Completion, Failed> {
        self.0.wait_to_end(deadline.into())
    }
}

macro_rules! options {
    ($([$($generics:tt)*] $kind:ty: $($option:ident($($name:ident: $type:ty)?)),+;)+) => {$(
        impl<T: Threading, $($generics)*> Borrowing<'_, $kind, T> {$(
            #[doc = concat!("As [`Operation::", stringify!($option), "`].")]
            pub fn $option(self $(, $name: $type)?) -> Self {
                Self(self.0.$option($($name)?), PhantomData)
            }
        )+}
    )+};
}

options! {
    [K: Outgoing] K: level(level: Level), fence(), lane(lane: u8);
    [] Send: tag(tag: u64), data(data: u64);
    [] Write<'_>: data(data: u64);
    [] Receive: tag(tag: u64), ignore(bits: u64), from(source: Addr);
}

/// Blocking operations on borrowed slices of plain data, with no copy.
impl<T: Threading> Endpoint<T> {
    /// As [`send`](Self::send).
    pub fn send_slice<'a, P: IntoBytes + Immutable>(&'a self, peer: Addr, slice: &'a [P]) -> Borrowing<'a, Send, T> {
        Borrowing::reading(slice.as_bytes(), |buffer| self.send(peer, buffer))
    }

    /// As [`receive`](Self::receive). The completion's [`len`](Completion::len) is in bytes.
    pub fn receive_slice<'a, P: FromBytes + IntoBytes>(&'a self, slice: &'a mut [P]) -> Borrowing<'a, Receive, T> {
        Borrowing::writing(slice.as_mut_bytes(), |buffer| self.receive(buffer))
    }

    /// As [`write`](Self::write).
    pub fn write_slice<'a, P: IntoBytes + Immutable>(
        &'a self,
        peer: Addr,
        to: impl Into<Target<'a>>,
        slice: &'a [P],
    ) -> Borrowing<'a, Write<'a>, T> {
        Borrowing::reading(slice.as_bytes(), |buffer| self.write(peer, to, buffer))
    }

    /// As [`read`](Self::read).
    pub fn read_slice<'a, P: FromBytes + IntoBytes>(
        &'a self,
        peer: Addr,
        from: impl Into<Target<'a>>,
        slice: &'a mut [P],
    ) -> Borrowing<'a, Read<'a>, T> {
        Borrowing::writing(slice.as_mut_bytes(), |buffer| self.read(peer, from, buffer))
    }
}

impl<T: Threading> SharedReceiver<T> {
    /// Receives one message into a borrowed slice; see [`Endpoint::receive_slice`].
    pub fn receive_slice<'a, P: FromBytes + IntoBytes>(&'a self, slice: &'a mut [P]) -> Borrowing<'a, Receive, T> {
        Borrowing::writing(slice.as_mut_bytes(), |buffer| self.receive(buffer))
    }
}
