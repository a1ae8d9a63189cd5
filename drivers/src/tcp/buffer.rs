//! A link's buffer: small while the link is idle, and large during a burst.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use ringfab_std::{BufferPool, PooledBuffer};

use crate::queue::ByteQueue;

/// The usual size of a buffer that is lent to a link for one burst.
const BURST: usize = 128 * 1024;
/// The most large buffers of one network. A link that gets none makes more system calls.
const MAX_LARGE: usize = 8;

pub(crate) enum Storage<const LARGE: usize> {
    Own(Box<[u8]>),
    Lent(PooledBuffer<LARGE>),
}

impl<const LARGE: usize> AsRef<[u8]> for Storage<LARGE> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Lent(bytes) => bytes.as_ref(),
        }
    }
}

impl<const LARGE: usize> AsMut<[u8]> for Storage<LARGE> {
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
pub(crate) struct Spares<const LARGE: usize = BURST>(OnceLock<BufferPool<LARGE, MAX_LARGE>>);

impl<const LARGE: usize> std::fmt::Debug for Spares<LARGE> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Spares").finish_non_exhaustive()
    }
}

impl<const LARGE: usize> Spares<LARGE> {
    fn take(&self) -> Option<Storage<LARGE>> {
        if self.0.get().is_none() {
            _ = self.0.set(BufferPool::new().ok()?);
        }
        self.0.get()?.take().map(Storage::Lent)
    }
}

/// `None` if memory has run out.
pub(crate) fn zeroed(len: usize) -> Option<Box<[u8]>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).ok()?;
    bytes.resize(len, 0);
    Some(bytes.into())
}

pub(crate) struct Buffer<const LARGE: usize = BURST> {
    current: ByteQueue<Storage<LARGE>>,
    /// The link's own buffer, while `current` is a large one.
    set_aside: Option<ByteQueue<Storage<LARGE>>>,
    spares: Arc<Spares<LARGE>>,
}

impl<const LARGE: usize> Buffer<LARGE> {
    /// `None` if memory has run out.
    pub(crate) fn new(len: usize, spares: &Arc<Spares<LARGE>>) -> Option<Self> {
        Some(Self { current: ByteQueue::new(Storage::Own(zeroed(len)?)), set_aside: None, spares: spares.clone() })
    }

    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        self.set_aside.is_some()
    }

    /// Moves to a spare, if one is free and the buffer is not large already.
    pub(crate) fn borrow_spare(&mut self) {
        self.grow(Spares::take);
    }

    /// Says whether there is room for `len` more bytes, after growing if need be. Stalled peers may hold every spare,
    /// and `stopgap` bytes are allocated then.
    #[inline]
    pub(crate) fn reserve(&mut self, len: usize, stopgap: usize) -> bool {
        if self.room().len() < len {
            self.grow(|spares| spares.take().or_else(|| zeroed(stopgap).map(Storage::Own)));
        }
        self.room().len() >= len
    }

    fn grow(&mut self, find: impl FnOnce(&Spares<LARGE>) -> Option<Storage<LARGE>>) {
        if !self.is_large()
            && let Some(mut large) = find(&self.spares).map(ByteQueue::new)
        {
            large.push(self.current.bytes(), &[]);
            self.current.consume(usize::MAX);
            self.set_aside = Some(std::mem::replace(&mut self.current, large));
        }
    }

    /// Drops up to `count` bytes from the front, and gives up a large buffer that then holds nothing.
    #[inline]
    pub(crate) fn consume(&mut self, count: usize) {
        self.current.consume(count);
        if self.is_empty()
            && let Some(own) = self.set_aside.take()
        {
            self.current = own;
        }
    }
}

impl<const LARGE: usize> Deref for Buffer<LARGE> {
    type Target = ByteQueue<Storage<LARGE>>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.current
    }
}

impl<const LARGE: usize> DerefMut for Buffer<LARGE> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.current
    }
}
