//! One direction of a link's memory, whose long runs may lie in another file than its slots.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use ringfab_core::link::Inbound;

use super::pool::{self, Tenancy};
use crate::ring::memory::{join, prefetch_to_read, prefetch_to_write};
use crate::ring::{Lease, Mapped, Memory};

/// The words and the slots, which are the same in both versions.
pub(super) type Slots = Mapped<256, 0>;

const LINE: usize = 64;

pub(super) struct Half {
    slots: Slots,
    /// The bulk area, or the writer's pool.
    bulk: NonNull<u8>,
    /// The line after the last long run that we put, where the next is likely to start.
    next_line: *const u8,
    is_pooled: bool,
    /// There if the pool is ours.
    tenancy: Option<Tenancy>,
}

// SAFETY: the memory belongs to no thread, and all changes go through `&mut self`.
unsafe impl Send for Half {}

impl Half {
    /// # Safety
    /// As for [`Mapped::new`], with [`Memory::LEN`] bytes.
    pub(super) unsafe fn with_bulk(start: NonNull<u8>) -> Self {
        // SAFETY: as the caller says.
        let (slots, bulk) = unsafe { (Slots::new(start), start.add(Slots::LEN)) };
        Self { slots, bulk, next_line: bulk.as_ptr(), is_pooled: false, tenancy: None }
    }

    /// # Safety
    /// The [`pool::LEN`] bytes from `pool` must stay readable while the value is used. Unless they are the pool of
    /// `tenancy`, nothing may be [put](Memory::put).
    pub(super) unsafe fn with_pool(slots: Slots, pool: NonNull<u8>, tenancy: Option<Tenancy>) -> Self {
        Self { slots, bulk: pool, next_line: pool.as_ptr(), is_pooled: true, tenancy }
    }

    #[inline(always)]
    fn is_in_slots(at: u32, len: usize) -> bool {
        at as u64 + len as u64 <= Slots::LEN as u64
    }

    #[inline(always)]
    fn place_in_bulk(&self, at: u32, len: usize) -> *mut u8 {
        let (offset, end) = (at.wrapping_sub(Slots::LEN as u32), self.pool_len().unwrap_or(Self::BULK));
        assert!(u64::from(offset) + len as u64 <= u64::from(end));
        self.bulk.as_ptr().wrapping_add(offset as usize)
    }
}

impl Memory for Half {
    const CELLS: u32 = Slots::CELLS;
    const BULK: u32 = 256 * 1024;

    #[inline(always)]
    fn load(&self, at: u32, order: Ordering) -> u32 {
        self.slots.load(at, order)
    }

    #[inline(always)]
    fn store(&mut self, at: u32, value: u32, order: Ordering) {
        self.slots.store(at, value, order);
    }

    #[inline(always)]
    fn put(&mut self, at: u32, head: &[u8], body: &[u8]) {
        let len = head.len() + body.len();
        if Self::is_in_slots(at, len) {
            return self.slots.put(at, head, body);
        }
        let place = self.place_in_bulk(at, len);
        self.next_line = place.wrapping_add(len.next_multiple_of(LINE));
        // SAFETY: the run is in bounds and ours to write, and no slice covers the shared memory.
        unsafe { join(place, head, body) }
    }

    #[inline(always)]
    fn view(&mut self, at: u32, len: u32) -> Inbound<'_> {
        if Self::is_in_slots(at, len as usize) {
            return self.slots.view(at, len);
        }
        std::hint::cold_path();
        // SAFETY: the run is in bounds, and is never covered by a `&mut`.
        unsafe { Inbound::shared(self.place_in_bulk(at, len as usize), len as usize) }
    }

    #[inline(always)]
    fn fence(&self) {
        self.slots.fence();
    }

    #[inline(always)]
    fn will_write(&self, at: u32) {
        if Self::is_in_slots(at, 1) { self.slots.will_write(at) } else { prefetch_to_write(self.next_line) }
    }

    /// Only long runs are fetched ahead.
    #[inline(always)]
    fn will_read(&self, at: u32) {
        prefetch_to_read(self.bulk.as_ptr().wrapping_add(at as usize).wrapping_sub(Slots::LEN));
    }

    #[inline(always)]
    fn pool_len(&self) -> Option<u32> {
        self.is_pooled.then_some(pool::LEN as u32)
    }

    #[inline]
    fn lease(&mut self, slots: u32, least: u32, most: u32) -> Lease {
        self.tenancy.as_mut().map_or(Lease::UseSlots, |tenancy| tenancy.lease(slots, least, most))
    }

    fn must_wait_for_pool(&mut self) -> bool {
        self.tenancy.as_ref().is_some_and(Tenancy::must_wait)
    }
}
