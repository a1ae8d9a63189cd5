//! The end of an operation, with its buffer.
#![allow(unsafe_code)]

use super::payload::Held;
use super::{Buffer, Failed};
use crate::{Addr, CompletionFlags, Fault, raw};

/// How an operation ended, with the buffer that it was given.
///
/// A queue also gets completions that belong to no post, with context 0 and no buffer: a peer's
/// write with data, and the failure of an inject.
#[derive(Debug)]
pub struct Completion {
    record: raw::Completion,
    held: Held,
}

impl Completion {
    /// `record` must be the engine's own account of what it did with `held`.
    #[inline]
    pub(super) fn new(record: raw::Completion, held: Held) -> Self {
        Self { record, held }
    }

    /// The number that was given to [`try_post`](crate::operation::Operation::try_post).
    #[inline]
    pub fn context(&self) -> u64 {
        self.record.context
    }

    /// Why the operation failed, if it did.
    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        self.record.fault
    }

    /// What kind of operation it was.
    #[inline]
    pub fn flags(&self) -> CompletionFlags {
        self.record.flags
    }

    /// The bytes stored by a receive, or by a peer's write with data.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "a completion is not a collection")]
    pub fn len(&self) -> usize {
        self.record.len
    }

    /// The bytes that did not fit, with [`Fault::Truncated`].
    #[inline]
    pub fn overflow(&self) -> u64 {
        self.record.overflow
    }

    /// The tag of the message that was received.
    #[inline]
    pub fn tag(&self) -> u64 {
        self.record.tag
    }

    /// The remote completion data, if the peer sent any.
    #[inline]
    pub fn data(&self) -> Option<u64> {
        self.flags().contains(CompletionFlags::HAS_DATA).then_some(self.record.data)
    }

    /// The sender. It can be sent to, even if it is not in the address vector.
    #[inline]
    pub fn source(&self) -> Addr {
        self.record.source
    }

    /// The contents of the buffer, such as the message or the fetched values. Of a multi-receive
    /// buffer it is this one message, and of a span nothing.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.held {
            Held::Buffer(buffer) => buffer,
            // SAFETY: the engine writes each part of a multi-receive buffer once, before it reports it.
            Held::Messages(block) => unsafe { block.finished_part(self.record.buffer, self.record.len) },
            Held::Span(_) => &[],
        }
    }

    /// The buffer. A multi-receive buffer comes back once it is [released](CompletionFlags::RELEASED)
    /// and no other completion holds a message in it; until then, and for a span, the result is empty.
    #[inline]
    pub fn into_buffer(self) -> Buffer {
        self.held.into_buffer()
    }

    /// Makes an error of a failure.
    ///
    /// # Errors
    /// If it has a [`fault`](Self::fault).
    #[inline]
    pub fn into_result(self) -> Result<Self, Failed<Fault>> {
        match self.fault() {
            None => Ok(self),
            Some(fault) => Err(Failed::ended(fault, self)),
        }
    }
}
