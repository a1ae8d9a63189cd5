//! Bytes that a TCP link holds back, so that a burst shares one system call.

use std::sync::{Arc, Mutex};

use crate::os::lock;
use crate::queue::ByteQueue;

/// Each link's own buffer.
const SMALL: usize = 4 * 1024;
/// A buffer that is lent to a link for one burst.
const LARGE: usize = 128 * 1024;
/// The most large buffers of one network. A link that gets none makes more system calls.
const MAX_LARGE: usize = 8;
/// Above this, a system call of its own costs a frame less than a copy would.
const MAX_COPIED: usize = 33 * 1024;

type Buffer = ByteQueue<Box<[u8]>>;

/// The large buffers that a network's links share.
#[derive(Default)]
pub(crate) struct Spares(Mutex<Shelf>);

#[derive(Default)]
struct Shelf {
    free: Vec<Buffer>,
    made: usize,
}

impl std::fmt::Debug for Spares {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Spares").field("made", &lock(&self.0).made).finish()
    }
}

impl Spares {
    fn take(&self) -> Option<Buffer> {
        let shelf = &mut *lock(&self.0);
        if shelf.free.is_empty() && shelf.made < MAX_LARGE {
            shelf.free.reserve_exact(MAX_LARGE);
            shelf.free.push(buffer(LARGE)?);
            shelf.made += 1;
        }
        shelf.free.pop()
    }
}

/// `None` if memory has run out.
pub(super) fn buffer(len: usize) -> Option<Buffer> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).ok()?;
    bytes.resize(len, 0);
    Some(ByteQueue::new(bytes.into()))
}

pub(super) struct Output {
    current: Buffer,
    /// The link's own buffer, while `current` is a borrowed one.
    set_aside: Option<Buffer>,
    spares: Arc<Spares>,
}

impl Output {
    pub(super) fn new(spares: &Arc<Spares>) -> Option<Self> {
        Some(Self { current: buffer(SMALL)?, set_aside: None, spares: spares.clone() })
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.current.is_empty()
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        self.current.bytes()
    }

    /// Holds both parts, or nothing.
    #[inline]
    pub(super) fn push_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        head.len() + body.len() <= MAX_COPIED
            && (self.current.push_whole(head, body) || self.borrow_and_push(head, body))
    }

    #[cold]
    fn borrow_and_push(&mut self, head: &[u8], body: &[u8]) -> bool {
        let Some(mut large) = self.set_aside.is_none().then(|| self.spares.take()).flatten() else { return false };
        large.push(self.current.bytes(), &[]);
        self.current.consume(usize::MAX);
        self.set_aside = Some(std::mem::replace(&mut self.current, large));
        self.current.push_whole(head, body)
    }

    /// Drops up to `count` bytes from the front.
    #[inline]
    pub(super) fn consume(&mut self, count: usize) {
        self.current.consume(count);
        if self.is_empty()
            && let Some(own) = self.set_aside.take()
        {
            lock(&self.spares.0).free.push(std::mem::replace(&mut self.current, own));
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.consume(usize::MAX);
    }
}
