//! Owned bytes that move into an operation and come back with its completion.

use std::cell::RefCell;
use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use zerocopy::{FromBytes, IntoBytes};

use super::memory::{Memory, SPARE_BOXES};
use crate::{Element, Failed, Owner, Plain, SetupError};

/// Bytes that move into an operation and come back with its [`Completion`](crate::Completion).
///
/// A send, write or read covers the buffer's length. A receive may fill its whole capacity, and sets
/// the length to that of the message, so a buffer that came back can be sent on or posted again as
/// it is. Reusing buffers keeps a program free of allocation.
///
/// Its bytes are its own, or those of an [`Owner`] of the program's. No operation writes a read-only owner's: it is refused
/// with [`PostError::ReadOnly`](crate::PostError::ReadOnly). If the program changes them, or grows any owner's, the buffer
/// takes a copy and drops the owner. A clone is a copy too; to share bytes, make each buffer from a clone of an `Arc` or of `Bytes`.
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
    memory: Memory,
    len: usize,
    next: Buffer,
}

thread_local! {
    /// Emptied segments, so that making a buffer of an owner allocates nothing.
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    static SEGMENTS: RefCell<Vec<Box<Segment>>> = const { RefCell::new(Vec::new()) };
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

    /// A buffer of the owner's bytes, with no copy. Once a thread has given up a few buffers, making more allocates nothing.
    ///
    /// ```
    /// use ringfab::Buffer;
    ///
    /// let mut buffer = Buffer::from_owner(vec![1.0f32, 2.0]);
    /// buffer.as_mut_slice_of::<f32>().unwrap()[1] = 5.0;
    /// assert_eq!(buffer.into_owner::<Vec<f32>>().unwrap(), [1.0, 5.0]);
    /// ```
    pub fn from_owner(owner: impl Owner) -> Self {
        Self::of(Memory::of(owner))
    }

    pub(super) fn of(memory: Memory) -> Self {
        let mut segment = SEGMENTS.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        (segment.len, segment.memory) = (memory.len(), memory);
        Self(Some(segment))
    }

    /// The whole owner, whatever the buffer's length. Bytes of the buffer's own are a `Vec<u8>`.
    ///
    /// # Errors
    /// The buffer, if its owner is of another type or it is [chained](Self::unchain).
    pub fn into_owner<O: Owner>(mut self) -> Result<O, Self> {
        let only = self.0.as_mut().filter(|segment| segment.next.0.is_none());
        only.and_then(|segment| segment.memory.take_owner()).ok_or(self)
    }

    /// Cuts it down to a range of its bytes, which is then also its capacity. The owner stays whole.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use ringfab::Buffer;
    ///
    /// let shared: Arc<[u8]> = Arc::from(*b"head and body");
    /// assert_eq!(&Buffer::from(shared.clone()).slice(9..13)?[..], b"body");
    /// # Ok::<(), ringfab::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the range does not lie inside its length.
    pub fn slice(mut self, range: Range<usize>) -> Result<Self, Failed<SetupError>> {
        if self.get(range.clone()).is_none() {
            return Err(Failed::new(SetupError::Invalid("the range lies outside the buffer"), self));
        }
        if let Some(segment) = &mut self.0 {
            segment.len = range.len();
            segment.memory.narrow(range);
        }
        Ok(self)
    }

    /// The bytes in place, as the whole elements that they hold; `None` if they are not aligned for those.
    pub fn as_slice_of<P: Plain>(&self) -> Option<&[P]> {
        if self.is_empty() { Some(&[]) } else { <[P]>::ref_from_prefix(self).ok().map(|(elements, _)| elements) }
    }

    /// Like [`as_slice_of`](Self::as_slice_of), to change them.
    pub fn as_mut_slice_of<P: Plain>(&mut self) -> Option<&mut [P]> {
        if self.is_empty() { Some(&mut []) } else { <[P]>::mut_from_prefix(self).ok().map(|(elements, _)| elements) }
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
        self.0.as_ref().map_or(0, |segment| segment.memory.len())
    }

    /// Sets the length. Bytes within the capacity keep their values; past it, the buffer grows by zeros.
    #[inline]
    pub fn resize(&mut self, len: usize) {
        if len > self.capacity() {
            self.0.get_or_insert_default().memory.grow(len);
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
        self.walk().map(|segment| &segment.memory.bytes()[..segment.len])
    }

    fn walk(&self) -> impl Iterator<Item = &Segment> {
        std::iter::successors(self.0.as_deref(), |segment| segment.next.0.as_deref())
    }

    pub(super) fn is_chained(&self) -> bool {
        self.walk().nth(1).is_some()
    }

    pub(super) fn total_capacity(&self) -> usize {
        self.walk().map(|segment| segment.memory.len()).sum()
    }

    /// Whether dropping it runs the program's code.
    pub(super) fn has_owner(&self) -> bool {
        self.walk().any(|segment| segment.memory.has_owner())
    }

    /// Whether it must not outlast the call that it was made for.
    #[inline]
    pub(super) fn is_borrowed(&self) -> bool {
        self.0.as_ref().is_some_and(|segment| segment.memory.is_borrowed())
    }

    /// Whether its first `count` segments may be written.
    pub(super) fn is_writable(&self, count: usize) -> bool {
        self.walk().take(count).all(|segment| segment.memory.is_writable())
    }

    /// The storage and the length, if it has just one segment.
    #[inline(always)]
    pub(super) fn only_segment(&self) -> Option<(&Memory, usize)> {
        self.0.as_deref().filter(|it| it.next.0.is_none()).map(|it| (&it.memory, it.len))
    }

    /// Visits each segment's storage and length. The storage stays where it is when the buffer moves.
    #[inline]
    pub(super) fn for_each_segment(&mut self, mut visit: impl FnMut(&Memory, &mut usize)) {
        let mut next = self.0.as_deref_mut();
        while let Some(segment) = next {
            visit(&segment.memory, &mut segment.len);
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
        self.0.as_ref().map_or(&[], |segment| &segment.memory.bytes()[..segment.len])
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.as_mut().map_or(&mut [], |segment| &mut segment.memory.bytes_mut()[..segment.len])
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self::of(bytes.into())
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
    fn from(mut buffer: Buffer) -> Self {
        let Some(segment) = &mut buffer.0 else { return Self::new() };
        segment.memory.narrow(0..segment.len);
        std::mem::take(&mut segment.memory).into_vec()
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if let Some(segment) = self.0.take() {
            recycle(segment);
        }
    }
}

#[inline(never)]
fn recycle(mut segment: Box<Segment>) {
    *segment = Segment::default();
    _ = SEGMENTS.try_with(|spare| {
        let mut spare = spare.borrow_mut();
        if spare.len() < SPARE_BOXES {
            spare.push(segment);
        }
    });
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
