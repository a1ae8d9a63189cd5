//! The local memory of an operation, and the one place where it becomes raw pointers.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::Buffer;
use super::disposal::dispose;
use super::memory::Memory;
use super::table::Scope;
use crate::CompletionFlags;
use crate::raw::{self, MAX_SEGMENTS, PostError, Segment};

/// Room for the operands and the compared values of an atomic operation. The engine checks each list.
pub(super) type Segments = heapless::Vec<Segment, { 2 * MAX_SEGMENTS }>;

/// The local side of an operation: a [`Buffer`], anything that makes one, or a
/// [span](crate::Region::span) of a region.
#[derive(Debug)]
pub struct Payload(pub(super) Held, pub(super) Option<Part>);

impl<B: Into<Buffer>> From<B> for Payload {
    #[inline]
    fn from(buffer: B) -> Self {
        Self(Held::Buffer(buffer.into()), None)
    }
}

/// Which bytes of a region an operation covers. Only the region's domain may touch them.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) range: Range<usize>,
    pub(super) domain: Scope,
}

impl Part {
    /// Cuts the listed region down to this part.
    pub(super) fn narrow(&self, domain: Scope, segments: &mut [Segment]) -> Result<(), PostError> {
        for whole in segments {
            *whole = Segment { start: whole.start.wrapping_add(self.range.start), len: self.range.len() };
        }
        if self.domain == domain { Ok(()) } else { Err(PostError::WrongDomain) }
    }
}

/// What keeps an operation's memory alive. Each kind is one pointer, so that the whole moves in two registers.
#[derive(Debug)]
pub(super) enum Held {
    Buffer(Buffer),
    /// A multi-receive buffer, shared with the completions of the messages in it.
    Messages(Arc<Block>),
    /// A region, of which the operation covers a [`Part`].
    Span(Arc<Block>),
}

impl Default for Held {
    #[inline]
    fn default() -> Self {
        Self::Buffer(Buffer::new())
    }
}

impl Held {
    /// What [`list`](Self::list) gives, for the usual case: memory of its own, in one piece, that allows what is asked.
    #[inline(always)]
    pub(super) fn single(&mut self, to_capacity: bool, is_written: bool) -> Option<Segment> {
        let Self::Buffer(buffer) = self else { return None };
        let (memory, len) = buffer.only_segment()?;
        (!is_written || memory.is_writable()).then(|| segment_of(memory, len, to_capacity))
    }

    /// Whether its first `count` segments may be written.
    pub(super) fn is_writable(&self, count: usize) -> bool {
        match self {
            Self::Buffer(buffer) => buffer.is_writable(count),
            Self::Messages(block) | Self::Span(block) => block.buffer.is_writable(count),
        }
    }

    /// Lists the memory, which stays in place for as long as `self` lives and is not used otherwise.
    pub(super) fn list(&mut self, to_capacity: bool, segments: &mut Segments) -> Result<(), PostError> {
        let mut fits = true;
        let mut add = |segment| fits &= segments.push(segment).is_ok();
        match self {
            Self::Buffer(buffer) => buffer.for_each_segment(|bytes, len| add(segment_of(bytes, *len, to_capacity))),
            Self::Messages(block) if block.buffer.is_chained() => return Err(PostError::TooManySegments),
            Self::Messages(block) | Self::Span(block) => add(Segment { start: block.start, len: block.len }),
        }
        if fits { Ok(()) } else { Err(PostError::TooManySegments) }
    }

    /// Gives a buffer the length of the message that it has received.
    #[inline(always)]
    pub(super) fn note(&mut self, record: &raw::Completion) {
        if record.flags.contains(CompletionFlags::RECEIVE)
            && let Self::Buffer(buffer) = self
        {
            buffer.set_filled(record.len);
        }
    }

    /// For what goes back to a caller: a buffer that stands for a borrowed slice must not outlast the call.
    #[inline]
    pub(super) fn unless_borrowed(self) -> Self {
        if matches!(&self, Self::Buffer(buffer) if buffer.is_borrowed()) { Self::default() } else { self }
    }

    /// The bytes that it keeps allocated. A span's belong to its region.
    pub(super) fn weight(&self) -> usize {
        if let Self::Buffer(buffer) = self { buffer.total_capacity() } else { 0 }
    }

    /// The buffer, unless something else still shares it.
    #[inline(always)]
    pub(super) fn into_buffer(self) -> Buffer {
        match self {
            Self::Buffer(buffer) => buffer,
            Self::Messages(block) => Block::unwrap(block).unwrap_or_default(),
            Self::Span(block) => Block::let_go(block),
        }
    }
}

#[inline(always)]
fn segment_of(memory: &Memory, len: usize, to_capacity: bool) -> Segment {
    Segment { start: memory.start(), len: if to_capacity { memory.len() } else { len } }
}

/// A buffer that several parties use at once, each through a raw pointer.
pub(super) struct Block {
    /// Owns the bytes. Nothing reaches them through it while the block lives.
    buffer: Buffer,
    start: *mut u8,
    len: usize,
    /// A region's guard has the bytes. A span is posted under this lock, which is taken before the domain's.
    pub(super) is_guarded: Mutex<bool>,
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
        buffer.for_each_segment(|bytes, _| _ = first.get_or_insert(bytes.start()));
        Arc::new(Self { buffer, start: first.unwrap_or(std::ptr::dangling_mut()), len, is_guarded: Mutex::new(false) })
    }

    pub(super) fn unwrap(block: Arc<Self>) -> Option<Buffer> {
        Arc::into_inner(block).map(|block| block.buffer)
    }

    /// Out of line, because a drop in line would keep the caller's value in memory.
    #[inline(never)]
    fn let_go(block: Arc<Self>) -> Buffer {
        Self::unwrap(block).into_iter().for_each(dispose);
        Buffer::new()
    }

    pub(super) fn is_writable(&self) -> bool {
        self.buffer.is_writable(1)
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
