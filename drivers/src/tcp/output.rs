//! Bytes that a TCP link holds back, so that a burst shares one system call.

use std::sync::Arc;

use super::buffer::{Buffer, Spares};

/// Each link's own buffer.
const SMALL: usize = 4 * 1024;
/// Above this, a system call of its own costs a frame less than a copy would.
const MAX_COPIED: usize = 33 * 1024;

pub(super) struct Output(Buffer);

impl Output {
    pub(super) fn new(spares: &Arc<Spares>) -> Option<Self> {
        Buffer::new(SMALL, spares).map(Self)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Holds both parts, or nothing.
    #[inline]
    pub(super) fn push_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        head.len() + body.len() <= MAX_COPIED && (self.0.push_whole(head, body) || self.borrow_and_push(head, body))
    }

    #[cold]
    fn borrow_and_push(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.0.borrow_spare();
        self.0.push_whole(head, body)
    }

    /// Drops up to `count` bytes from the front.
    #[inline]
    pub(super) fn consume(&mut self, count: usize) {
        self.0.consume(count);
    }
}
