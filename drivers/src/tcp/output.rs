//! Bytes that a TCP link holds back, so that a burst shares one system call.

use std::sync::{Arc, OnceLock};

use ringfab_std::{BufferPool, PooledBuffer};

use crate::queue::ByteQueue;

/// Each link's own buffer.
const SMALL: usize = 4 * 1024;
/// A buffer that is lent to a link for one burst.
const LARGE: usize = 128 * 1024;
/// The most large buffers of one network. A link that gets none makes more system calls.
const MAX_LARGE: usize = 8;
/// Above this, a system call of its own costs a frame less than a copy would.
const MAX_COPIED: usize = 33 * 1024;

type Buffer = ByteQueue<Storage>;

enum Storage {
    Own(Box<[u8]>),
    Lent(PooledBuffer<LARGE>),
}

impl AsRef<[u8]> for Storage {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Lent(bytes) => bytes.as_ref(),
        }
    }
}

impl AsMut<[u8]> for Storage {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Lent(bytes) => bytes.as_mut(),
        }
    }
}

/// The large buffers that a network's links share, made at the first burst.
#[derive(Default)]
pub(crate) struct Spares(OnceLock<BufferPool<LARGE, MAX_LARGE>>);

impl std::fmt::Debug for Spares {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Spares").finish_non_exhaustive()
    }
}

impl Spares {
    fn take(&self) -> Option<Buffer> {
        if self.0.get().is_none() {
            _ = self.0.set(BufferPool::new().ok()?);
        }
        Some(ByteQueue::new(Storage::Lent(self.0.get()?.take()?)))
    }
}

/// `None` if memory has run out.
pub(crate) fn zeroed(len: usize) -> Option<Box<[u8]>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).ok()?;
    bytes.resize(len, 0);
    Some(bytes.into())
}

pub(super) struct Output {
    current: Buffer,
    /// The link's own buffer, while `current` is a borrowed one.
    set_aside: Option<Buffer>,
    spares: Arc<Spares>,
}

impl Output {
    pub(super) fn new(spares: &Arc<Spares>) -> Option<Self> {
        Some(Self { current: ByteQueue::new(Storage::Own(zeroed(SMALL)?)), set_aside: None, spares: spares.clone() })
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
            self.current = own;
        }
    }
}
