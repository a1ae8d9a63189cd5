//! The caller's memory, for as long as an operation holds it.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::slice;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use ringfab_core::link::{Direct, Direction, Exposure, Inbound, Reach, Start, Transfer};

use crate::{MAX_SEGMENTS, PostError, Segment};

/// Up to [`MAX_SEGMENTS`] runs of memory, addressed as one.
///
/// Making one is the promise that the memory outlasts it. Each slice that it hands out is used for
/// one copy and dropped, so buffers may overlap one another.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    first: Segment,
    /// Set as far as the first `len` bytes reach. Most buffers have one segment, and are spared writing these.
    rest: [MaybeUninit<Segment>; MAX_SEGMENTS - 1],
    len: usize,
}

// SAFETY: whoever made the buffer lent the memory to the engine, on whichever thread that runs.
unsafe impl Send for Buffer {}

impl Buffer {
    pub(crate) const EMPTY: Self = Self { first: Segment::EMPTY, rest: [MaybeUninit::uninit(); _], len: 0 };

    /// # Safety
    /// Until the buffer and its copies are last used, the memory must stay valid, and writable if
    /// the buffer is written to; nothing else may write it, or read what the buffer writes.
    #[inline]
    pub(crate) unsafe fn new(segments: &[Segment]) -> Result<Self, PostError> {
        if segments.len() > MAX_SEGMENTS {
            return Err(PostError::TooManySegments);
        }
        let mut buffer = Self::EMPTY;
        segments.iter().enumerate().for_each(|(place, segment)| buffer.push(place, *segment));
        if buffer.len > isize::MAX as usize { Err(PostError::TooLong) } else { Ok(buffer) }
    }

    /// # Safety
    /// As for [`Buffer::new`]; the length must be at most `isize::MAX`.
    #[inline(always)]
    pub(crate) unsafe fn single(segment: Segment) -> Self {
        Self { first: segment, rest: [MaybeUninit::uninit(); _], len: segment.len }
    }

    /// The first `len` bytes, if the first segment has them. For a buffer that may be written.
    #[inline(always)]
    pub(crate) fn start_mut(&mut self, len: usize) -> Option<&mut [u8]> {
        let Segment { start, len: room } = self.first;
        // SAFETY: as in `piece_mut`.
        (len <= room).then(|| if len == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(start, len) } })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Lets go of the memory and keeps the length, so that what is still to come is counted and dropped.
    pub(crate) fn give_back(&mut self) {
        (self.first, self.rest) = (Segment::EMPTY, [MaybeUninit::new(Segment::EMPTY); _]);
    }

    /// Gets the memory for a message of `len` bytes. Only for a receive that was posted as
    /// [`SizeOnArrival`](crate::SizeOnArrival) says.
    #[cold]
    pub(crate) fn size_for(&mut self, len: u64) {
        // SAFETY: whoever posted the receive promised that second segment, and lends what its function returns.
        self.first = unsafe {
            let sizer = self.rest[0].assume_init().start;
            sizer.cast::<crate::SizeOnArrival>().read()(sizer, len)
        };
        self.len = self.first.len;
    }

    /// The memory, if it is all in the first segment.
    #[inline]
    pub(crate) fn contiguous(&self) -> Option<Segment> {
        (self.first.len == self.len).then_some(self.first)
    }

    /// The address of the first byte.
    pub(crate) fn address(&self) -> usize {
        self.first.start.expose_provenance()
    }

    /// The run that starts at `offset`, cut to `most` bytes; empty past the end.
    #[inline]
    fn run(&self, mut offset: usize, most: usize) -> Segment {
        if offset >= self.len {
            return Segment::EMPTY;
        }
        let (mut segment, mut rest) = (self.first, self.rest.iter());
        while offset >= segment.len {
            offset -= segment.len;
            let Some(next) = rest.next() else { return Segment::EMPTY };
            // SAFETY: the offset is within `len` and past the segments so far, so the next one is set.
            segment = unsafe { next.assume_init() };
        }
        Segment { start: segment.start.wrapping_add(offset), len: most.min(segment.len - offset) }
    }

    /// A buffer of the first segment from `offset` on, cut to `most` bytes.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn part(&self, offset: usize, most: usize) -> Self {
        let mut part = Self::EMPTY;
        part.len = most.min(self.first.len.saturating_sub(offset));
        part.first = Segment { start: self.first.start.wrapping_add(offset), len: part.len };
        part
    }

    /// Makes `part`'s first run the segment numbered `place`, which must be the first unused one.
    pub(crate) fn join(&mut self, place: usize, part: &Self) {
        self.push(place, part.first);
    }

    #[inline]
    fn push(&mut self, place: usize, segment: Segment) {
        match place.checked_sub(1) {
            Some(place) => _ = self.rest[place].write(segment),
            None => self.first = segment,
        }
        self.len = self.len.saturating_add(segment.len);
    }

    /// The bytes from `offset` to the end of their segment, but no more than `most`.
    #[inline]
    pub(crate) fn piece(&self, offset: usize, most: usize) -> &[u8] {
        let run = self.run(offset, most);
        // SAFETY: the run lies inside a segment, which `new`'s caller keeps valid.
        if run.len == 0 { &[] } else { unsafe { slice::from_raw_parts(run.start, run.len) } }
    }

    /// Like [`Buffer::piece`], for a buffer that may be written.
    #[inline]
    pub(crate) fn piece_mut(&mut self, offset: usize, most: usize) -> &mut [u8] {
        let run = self.run(offset, most);
        // SAFETY: as in `piece`; only receive buffers and writable regions get here.
        if run.len == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(run.start, run.len) } }
    }

    /// Copies in as much of `bytes` as fits from `offset` on.
    #[inline]
    pub(crate) fn scatter(&mut self, mut offset: usize, mut bytes: Inbound<'_>) {
        while !bytes.is_empty() {
            let count = bytes.copy_to(self.piece_mut(offset, bytes.len()));
            if count == 0 {
                break;
            }
            offset += count;
            bytes = bytes.split(count).1;
        }
    }

    /// Clears the first `len` bytes, or as many as there are.
    pub(crate) fn zero(&mut self, len: usize) {
        let mut offset = 0;
        while let piece @ [_, ..] = self.piece_mut(offset, len - offset) {
            piece.fill(0);
            offset += piece.len();
        }
    }

    /// Fills as much of `into` as there are bytes from `offset` on.
    pub(crate) fn gather(&self, mut offset: usize, mut into: &mut [u8]) {
        while !into.is_empty() {
            let count = Inbound::new(self.piece(offset, into.len())).copy_to(into);
            if count == 0 {
                break;
            }
            offset += count;
            into = &mut into[count..];
        }
    }

    /// Copies in as much of the first `len` bytes of `from` as fits. The two must not overlap.
    pub(crate) fn copy_from(&mut self, from: &Self, len: usize) {
        let mut done = 0;
        while let piece @ [_, ..] = from.piece(done, len - done) {
            self.scatter(done, Inbound::new(piece));
            done += piece.len();
        }
    }

    /// Replaces the element of `size` bytes at `offset` with what `change` makes of it, and returns the old
    /// bytes. `change` returns `None` to leave it alone, and may be called more than once.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn update(&mut self, offset: usize, size: usize, change: impl Fn(u128) -> Option<u128>) -> u128 {
        let run = self.run(offset, size);
        assert!(run.len == size, "an element straddles two segments");
        macro_rules! try_lock_free {
            ($($bits:literal $atomic:ident $word:ty,)*) => {$(
                #[cfg(target_has_atomic = $bits)]
                if size == size_of::<$word>() && run.start.addr().is_multiple_of(size) {
                    use core::sync::atomic::{$atomic, Ordering};
                    // SAFETY: the element is valid and aligned.
                    let element = unsafe { $atomic::from_ptr(run.start.cast()) };
                    // Other domains and processes may serve the same memory, and use it as a lock.
                    let (Ok(old) | Err(old)) = element.fetch_update(Ordering::AcqRel, Ordering::Acquire, |old| {
                        change(old.into()).map(|new| new as $word)
                    });
                    return old.into();
                }
            )*};
        }
        try_lock_free!("8" AtomicU8 u8, "16" AtomicU16 u16, "32" AtomicU32 u32, "64" AtomicU64 u64,);
        let mut bytes = [0; 16];
        self.gather(offset, &mut bytes[..size]);
        let old = u128::from_le_bytes(bytes);
        if let Some(new) = change(old) {
            self.scatter(offset, Inbound::new(&new.to_le_bytes()[..size]));
        }
        old
    }

    /// Opens the first `len` bytes to the peer's device, if that is worth it. The engine deregisters
    /// them, or drops the link, before the operation ends.
    pub(crate) fn register(&self, device: &mut dyn Direct, len: usize, direction: Direction) -> Option<Exposure> {
        let memory = self.contiguous().filter(|memory| (device.threshold().max(1)..=memory.len).contains(&len))?;
        // SAFETY: the memory stays valid until the operation ends.
        unsafe { device.expose(memory.start, len, direction) }
    }

    /// Has the device move the first `len` bytes. The operation does not end until the transfer has
    /// finished or the link is dropped.
    pub(crate) fn transfer(
        &self,
        device: &mut dyn Direct,
        len: usize,
        direction: Direction,
        remote: Exposure,
        ticket: u32,
    ) -> Start {
        let Some(memory) = self.contiguous().filter(|memory| (1..=memory.len).contains(&len)) else {
            return Start::Refused;
        };
        // SAFETY: the memory stays valid until the operation ends.
        unsafe { device.start(Transfer { direction, local: memory.start, len, remote, ticket }) }
    }
}

/// A run of a peer's region that we have mapped. Others use it meanwhile. Each access says whether it was made.
pub(crate) struct Visited<'a> {
    memory: Buffer,
    is_writable: bool,
    reach: PhantomData<&'a ()>,
}

impl<'a> Visited<'a> {
    #[inline(always)]
    pub(crate) fn new(reach: &'a Reach<'_>, len: usize, is_writable: bool) -> Option<Self> {
        // SAFETY: the memory stays mapped for as long as `reach`, and is only copied or changed by atomics.
        let memory = unsafe { Buffer::single(Segment { start: reach.start(len, is_writable)?, len }) };
        Some(Self { memory, is_writable, reach: PhantomData })
    }

    /// Whether it is made of words of this size that the processor changes in one step.
    #[inline(always)]
    fn has_words(&self, size: usize) -> bool {
        matches!(size, 1 | 2 | 4 | 8)
            && size <= size_of::<usize>()
            && (self.memory.first.start.addr() | self.memory.len) & (size - 1) == 0
    }

    /// A lone word is stored once and whole, since others may be changing it with atomics.
    #[inline(always)]
    pub(crate) fn store(self, bytes: &[u8]) -> bool {
        let Segment { start, len } = self.memory.first;
        if !self.is_writable || bytes.len() != len {
            return false;
        }
        // SAFETY: the memory is writable and as long as `bytes`, which is ours. A word is aligned.
        unsafe {
            match (self.has_words(len), bytes.try_into(), bytes.try_into()) {
                (true, Ok(word), _) => AtomicUsize::from_ptr(start.cast()).store(usize::from_ne_bytes(word), Relaxed),
                (true, _, Ok(word)) => AtomicU32::from_ptr(start.cast()).store(u32::from_ne_bytes(word), Relaxed),
                _ => Inbound::new(bytes).copy_to_raw(start),
            }
        }
        true
    }

    /// A lone word is loaded once and whole.
    #[inline(always)]
    pub(crate) fn load(self, into: &mut [u8]) -> bool {
        const WORD: usize = size_of::<usize>();
        let Segment { start, len } = self.memory.first;
        if into.len() != len {
            return false;
        }
        // SAFETY: the memory is readable, and no reference covers it. A word is aligned.
        unsafe {
            match self.has_words(len) {
                true if len == WORD => {
                    into.copy_from_slice(&AtomicUsize::from_ptr(start.cast()).load(Relaxed).to_ne_bytes());
                }
                true if len == 4 => {
                    into.copy_from_slice(&AtomicU32::from_ptr(start.cast()).load(Relaxed).to_ne_bytes())
                }
                _ => _ = Inbound::shared(start, len).copy_to(into),
            }
        }
        true
    }

    /// Replaces each element of `SIZE` bytes with what `apply` makes of it and its two operands.
    #[inline(always)]
    pub(crate) fn update<const SIZE: usize>(
        mut self,
        operands: &[Buffer; 2],
        mut results: Option<&mut Buffer>,
        apply: impl Fn(u128, u128, u128) -> Option<u128>,
    ) -> bool {
        if !self.has_words(SIZE) {
            return false;
        }
        for offset in (0..self.memory.len / SIZE).map(|place| place * SIZE) {
            let element = |buffer: &Buffer| {
                let mut bytes = [0; 16];
                bytes[..SIZE].copy_from_slice(buffer.piece(offset, SIZE).first_chunk().unwrap_or(&[0; SIZE]));
                u128::from_le_bytes(bytes)
            };
            let (operand, compare, is_writable) = (element(&operands[0]), element(&operands[1]), self.is_writable);
            let old =
                self.memory.update(offset, SIZE, |target| apply(target, operand, compare).filter(|_| is_writable));
            if let Some(room) = results.as_mut().and_then(|it| it.piece_mut(offset, SIZE).first_chunk_mut::<SIZE>()) {
                room.copy_from_slice(&old.to_le_bytes()[..SIZE]);
            }
        }
        true
    }
}

/// The whole address space, with a way to ask which of it is there.
#[cfg(not(target_os = "none"))]
#[derive(Clone, Copy)]
pub(crate) struct AllMemory(fn(core::ops::Range<usize>, crate::Access) -> bool);

#[cfg(not(target_os = "none"))]
impl AllMemory {
    /// # Safety
    /// Whatever `allows` passes must meet the terms of [`Buffer::new`] for that access.
    pub(crate) unsafe fn new(allows: fn(core::ops::Range<usize>, crate::Access) -> bool) -> Self {
        Self(allows)
    }

    /// The `len` bytes at `address`, if they allow `access`.
    pub(crate) fn part(self, address: usize, len: usize, access: crate::Access) -> Option<Buffer> {
        if len == 0 {
            return Some(Buffer::EMPTY);
        }
        let end = address.checked_add(len).filter(|_| address != 0 && len <= isize::MAX as usize)?;
        let start = core::ptr::with_exposed_provenance_mut(address);
        // SAFETY: the promise made to `new`; the length was checked.
        self.0(address..end, access).then(|| unsafe { Buffer::single(Segment { start, len }) })
    }
}

#[cfg(test)]
#[expect(clippy::undocumented_unsafe_blocks, reason = "each array outlives its buffer")]
mod tests {
    use super::*;

    #[test]
    fn a_copy_crosses_the_segment_borders_of_both_sides() {
        let message = unsafe { Buffer::new(&[Segment::of(b"abc"), Segment::of(b""), Segment::of(b"defgh")]) }.unwrap();
        let (mut a, mut b, mut c, mut tight) = ([0; 2], [0; 4], [0; 3], [0; 4]);
        let roomy = [Segment::of_mut(&mut a), Segment::of_mut(&mut b), Segment::of_mut(&mut c)];
        unsafe { Buffer::new(&roomy) }.unwrap().copy_from(&message, 8);
        assert_eq!((&a, &b, &c), (b"ab", b"cdef", b"gh\0"));
        unsafe { Buffer::new(&[Segment::of_mut(&mut tight)]) }.unwrap().copy_from(&message, 8);
        assert_eq!(&tight, b"abcd");
    }
}
