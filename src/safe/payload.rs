//! The local memory of an operation, and the one place where it becomes raw pointers.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::Buffer;
use super::table::Scope;
use crate::raw::{MAX_SEGMENTS, PostError, Segment};

/// Room for the operands and the compared values of an atomic operation. The engine checks each list.
pub(super) type Segments = heapless::Vec<Segment, { 2 * MAX_SEGMENTS }>;

/// The local side of an operation: a [`Buffer`], anything that makes one, or a
/// [span](crate::Region::span) of a region.
#[derive(Debug)]
pub struct Payload(pub(super) Held);

impl<B: Into<Buffer>> From<B> for Payload {
    #[inline]
    fn from(buffer: B) -> Self {
        Self(Held::Buffer(buffer.into()))
    }
}

#[derive(Debug)]
pub(super) enum Held {
    Buffer(Buffer),
    /// A multi-receive buffer, shared with the completions of the messages in it.
    Messages(Arc<Block>),
    /// Part of a region, which only its domain may touch.
    Span {
        block: Arc<Block>,
        range: Range<usize>,
        domain: Scope,
    },
}

impl Default for Held {
    #[inline]
    fn default() -> Self {
        Self::Buffer(Buffer::new())
    }
}

impl Held {
    /// Lists the memory, which stays in place for as long as `self` lives and is not used otherwise.
    #[inline]
    pub(super) fn list(&mut self, domain: Scope, to_capacity: bool, segments: &mut Segments) -> Result<(), PostError> {
        let mut fits = true;
        let mut add = |start, len| fits &= segments.push(Segment { start, len }).is_ok();
        match self {
            Self::Buffer(buffer) => {
                buffer.for_each_segment(|bytes, len| {
                    add(bytes.as_mut_ptr(), if to_capacity { bytes.len() } else { *len })
                });
            }
            Self::Messages(block) if block.buffer.is_chained() => return Err(PostError::TooManySegments),
            Self::Messages(block) => add(block.start, block.len),
            Self::Span { domain: owner, .. } if *owner != domain => return Err(PostError::WrongDomain),
            Self::Span { block, range, .. } => add(block.start.wrapping_add(range.start), range.len()),
        }
        if fits { Ok(()) } else { Err(PostError::TooManySegments) }
    }

    /// The bytes that it keeps allocated. A span's belong to its region.
    pub(super) fn weight(&self) -> usize {
        if let Self::Buffer(buffer) = self { buffer.total_capacity() } else { 0 }
    }

    /// The buffer, unless something else still shares it.
    #[inline]
    pub(super) fn into_buffer(self) -> Buffer {
        match self {
            Self::Buffer(buffer) => buffer,
            Self::Messages(block) => Block::unwrap(block).unwrap_or_default(),
            Self::Span { .. } => Buffer::new(),
        }
    }
}

/// A buffer that several parties use at once, each through a raw pointer.
pub(super) struct Block {
    /// Owns the bytes. Nothing reaches them through it while the block lives.
    buffer: Buffer,
    start: *mut u8,
    len: usize,
}

// SAFETY: the pointer is into `buffer`, which is `Send`.
unsafe impl Send for Block {}
// SAFETY: every access to the bytes is an unsafe method, whose caller rules out races.
unsafe impl Sync for Block {}

/// It leaves the buffer alone, which would form a slice over bytes that are being written.
impl std::fmt::Debug for Block {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Block").field("len", &self.len).finish_non_exhaustive()
    }
}

impl Block {
    /// Shares the first `len` bytes of the buffer's first segment.
    pub(super) fn new(mut buffer: Buffer, len: usize) -> Arc<Self> {
        buffer.resize(len);
        let mut first = None;
        buffer.for_each_segment(|bytes, _| _ = first.get_or_insert(bytes.as_mut_ptr()));
        Arc::new(Self { buffer, start: first.unwrap_or(std::ptr::dangling_mut()), len })
    }

    pub(super) fn unwrap(block: Arc<Self>) -> Option<Buffer> {
        Arc::into_inner(block).map(|block| block.buffer)
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.start
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The address of `offset`, if `len` bytes from there lie inside.
    pub(super) fn locate(&self, offset: usize, len: usize) -> Option<*mut u8> {
        (offset.checked_add(len)? <= self.len).then(|| self.start.wrapping_add(offset))
    }

    /// The `len` bytes at `address`; none if they do not lie inside.
    ///
    /// # Safety
    /// Nothing may write those bytes while the block is shared.
    pub(super) unsafe fn finished_part(&self, address: usize, len: usize) -> &[u8] {
        let start = self.locate(address.wrapping_sub(self.start.addr()), len);
        // SAFETY: the bytes lie inside the buffer, and the caller knows that they stay as they are.
        start.map_or(&[], |start| unsafe { std::slice::from_raw_parts(start, len) })
    }
}
