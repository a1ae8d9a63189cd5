//! Owned bytes that move into an operation and come back with its completion.

use std::fmt;
use std::ops::{Deref, DerefMut};

use zerocopy::IntoBytes;

use crate::Element;

/// Bytes that move into an operation and come back with its [`Completion`](crate::Completion).
///
/// A send, write or read covers the buffer's length. A receive may fill its whole capacity, and sets
/// the length to that of the message, so a buffer that came back can be sent on or posted again as
/// it is. Reusing buffers keeps a program free of allocation.
///
/// ```
/// use ringfab::Buffer;
///
/// let mut buffer = Buffer::zeroed(64);
/// buffer.assign(b"hello");
/// assert_eq!((&buffer[..], buffer.capacity()), (&b"hello"[..], 64));
/// ```
#[derive(Clone, Default)]
pub struct Buffer(Option<Box<Segment>>);

#[derive(Clone, Default)]
struct Segment {
    /// Its length is the buffer's capacity, so that no byte is ever uninitialised.
    bytes: Vec<u8>,
    len: usize,
    next: Buffer,
}

impl Buffer {
    /// A buffer of no bytes. It does not allocate.
    pub const fn new() -> Self {
        Self(None)
    }

    /// A buffer of `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        vec![0; len].into()
    }

    /// The operands of an atomic operation.
    pub fn from_values<E: Element>(values: &[E]) -> Self {
        values.as_bytes().into()
    }

    /// The bytes as numbers, such as the results of a fetching atomic operation.
    pub fn values<E: Element>(&self) -> impl ExactSizeIterator<Item = E> {
        self.chunks_exact(size_of::<E>()).map(|bytes| {
            let mut value = E::new_zeroed();
            value.as_mut_bytes().copy_from_slice(bytes);
            value
        })
    }

    /// The most that a receive can store in it.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.as_ref().map_or(0, |segment| segment.bytes.len())
    }

    /// Sets the length. Bytes within the capacity keep their values; past it, the buffer grows by zeros.
    #[inline]
    pub fn resize(&mut self, len: usize) {
        if len > self.capacity() {
            self.0.get_or_insert_default().bytes.resize(len, 0);
        }
        if let Some(segment) = &mut self.0 {
            segment.len = len;
        }
    }

    /// Replaces the contents with a copy of `bytes`.
    pub fn assign(&mut self, bytes: &[u8]) {
        self.resize(bytes.len());
        self.copy_from_slice(bytes);
    }

    /// Appends `tail` as a further segment, for scatter and gather. An operation takes up to four
    /// segments. All other methods see the first segment only.
    ///
    /// ```
    /// use ringfab::Buffer;
    ///
    /// let mut header = Buffer::from("head").chain(Buffer::from("body"));
    /// let body = header.unchain();
    /// assert_eq!((&header[..], &body[..]), (&b"head"[..], &b"body"[..]));
    /// ```
    #[must_use]
    pub fn chain(mut self, tail: Buffer) -> Self {
        let mut last = self.0.get_or_insert_default();
        while last.next.0.is_some() {
            last = last.next.0.get_or_insert_default();
        }
        last.next = tail;
        self
    }

    /// Splits off the segments after the first.
    pub fn unchain(&mut self) -> Buffer {
        self.0.as_mut().map(|segment| std::mem::take(&mut segment.next)).unwrap_or_default()
    }

    /// The bytes of each segment in turn.
    pub fn segments(&self) -> impl Iterator<Item = &[u8]> {
        self.walk().map(|segment| &segment.bytes[..segment.len])
    }

    fn walk(&self) -> impl Iterator<Item = &Segment> {
        std::iter::successors(self.0.as_deref(), |segment| segment.next.0.as_deref())
    }

    pub(super) fn is_chained(&self) -> bool {
        self.walk().nth(1).is_some()
    }

    pub(super) fn total_capacity(&self) -> usize {
        self.walk().map(|segment| segment.bytes.len()).sum()
    }

    /// The storage and the length, if it has just one segment.
    #[inline(always)]
    pub(super) fn only_segment(&mut self) -> Option<(&mut Vec<u8>, usize)> {
        self.0.as_deref_mut().filter(|it| it.next.0.is_none()).map(|it| (&mut it.bytes, it.len))
    }

    /// Visits each segment's storage and length. The storage stays where it is when the buffer moves.
    #[inline]
    pub(super) fn for_each_segment(&mut self, mut visit: impl FnMut(&mut Vec<u8>, &mut usize)) {
        let mut next = self.0.as_deref_mut();
        while let Some(segment) = next {
            visit(&mut segment.bytes, &mut segment.len);
            next = segment.next.0.as_deref_mut();
        }
    }

    /// Sets the segments' lengths after `len` bytes were scattered over them.
    #[inline]
    pub(super) fn set_filled(&mut self, mut len: usize) {
        self.for_each_segment(|bytes, filled| {
            *filled = len.min(bytes.len());
            len -= *filled;
        });
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |segment| &segment.bytes[..segment.len])
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.as_mut().map_or(&mut [], |segment| &mut segment.bytes[..segment.len])
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Some(Box::new(Segment { len: bytes.len(), bytes, next: Self::new() })))
    }
}

impl From<&[u8]> for Buffer {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl<const N: usize> From<&[u8; N]> for Buffer {
    fn from(bytes: &[u8; N]) -> Self {
        bytes.to_vec().into()
    }
}

impl From<String> for Buffer {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<&str> for Buffer {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<Buffer> for Vec<u8> {
    fn from(buffer: Buffer) -> Self {
        let Some(segment) = buffer.0 else { return Self::new() };
        let Segment { mut bytes, len, .. } = *segment;
        bytes.truncate(len);
        bytes
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Buffer").field("len", &self.len()).field("capacity", &self.capacity()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinking_keeps_the_capacity_and_the_bytes() {
        let mut buffer = Buffer::from("abcd");
        buffer.resize(1);
        assert_eq!((buffer.len(), buffer.capacity()), (1, 4));
        buffer.resize(5);
        assert_eq!(Vec::from(buffer), b"abcd\0");
    }
}
