//! Host memory that a device can reach all the time, handed out in blocks.
#![allow(unsafe_code)]

use std::fmt;
use std::fs::File;
use std::io::ErrorKind;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap, mremap_fixed};

use super::{DmaDirection, DmaMapper, DmaMapping};
use crate::os::{Mapping, SetupError, sys};

/// Who has a page of the file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Backing {
    /// It is mapped here.
    Shared,
    /// It was left to a device that may still use it. The program has a private copy in its place.
    Abandoned,
    /// That device has stopped since, so the page can be mapped again when its block is free.
    Returned,
}

#[derive(Clone, Copy)]
struct Page {
    is_used: bool,
    backing: Backing,
}

struct Pool {
    file: File,
    mapping: Mapping,
    address: u64,
    page_len: usize,
    pages: Mutex<Vec<Page>>,
}

/// Memory that is one run of bus addresses for as long as it lives: a u-dma-buf, a huge page, or a file that was given
/// to `VFIO_IOMMU_MAP_DMA` in advance. Buffers and regions in its [blocks](Self::allocate) move by DMA.
///
/// If a device is given up in the middle of a transfer, it keeps those pages, and the block gets a private copy at the
/// same address. That block's bytes then take the window, and the pages serve again once it is dropped and the device
/// is back. Part of a huge page cannot be replaced so: there, [`DmaMapper::revoke`] fails.
#[derive(Clone)]
pub struct DmaMemory(Arc<Pool>);

impl DmaMemory {
    /// Maps the first `len` bytes of `file`, which the device finds at the bus address `address`.
    ///
    /// # Safety
    /// That must be so, coherently, and the memory must be given to one window only. Nothing else may use the bytes or
    /// shorten the file, and no thread may write a block while another has a part of it in an operation.
    ///
    /// # Errors
    /// If the file cannot be mapped, or is shorter, or `len` is less than a page.
    pub unsafe fn new(file: impl AsFd, len: usize, address: u64) -> Result<Self, SetupError> {
        let failed = |error| SetupError::system(format_args!("map {len} bytes of memory for DMA"), error);
        let page_len = sys::page_size() as usize;
        if len < page_len || address.checked_add(len as u64).is_none() {
            return Err(SetupError::invalid(format!("{len} bytes at {address:#x} are not a page or more of a bus")));
        }
        let file = File::from(file.as_fd().try_clone_to_owned().map_err(failed)?);
        let metadata = file.metadata().map_err(failed)?;
        if metadata.is_file() && metadata.len() < len as u64 {
            return Err(SetupError::invalid(format!("the file for DMA has {} bytes, not {len}", metadata.len())));
        }
        let mapping = Mapping::new(&file, len).map_err(failed)?;
        let pages = Mutex::new(vec![Page { is_used: false, backing: Backing::Shared }; len / page_len]);
        Ok(Self(Arc::new(Pool { file, mapping, address, page_len, pages })))
    }

    /// A block of `len` zeros, which takes whole pages.
    ///
    /// # Errors
    /// If no run of free pages is that long.
    pub fn allocate(&self, len: usize) -> Result<DmaBlock, SetupError> {
        let (pool, mut pages) = (&*self.0, self.0.pages());
        let (count, mut run) = (len.div_ceil(pool.page_len).max(1), 0);
        let last = pages.iter_mut().enumerate().position(|(at, page)| {
            if !page.is_used && page.backing == Backing::Returned && pool.share(at) {
                page.backing = Backing::Shared;
            }
            run = if !page.is_used && page.backing == Backing::Shared { run + 1 } else { 0 };
            run == count
        });
        let full = || SetupError::new(ErrorKind::OutOfMemory, format!("the memory for DMA has no {len} bytes free"));
        let end = last.ok_or_else(full)? + 1;
        pages[end - count..end].iter_mut().for_each(|page| page.is_used = true);
        drop(pages);
        let mut block = DmaBlock { memory: self.clone(), pages: end - count..end, len };
        block.fill(0);
        Ok(block)
    }
}

impl Pool {
    fn pages(&self) -> MutexGuard<'_, Vec<Page>> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start_of(&self, page: usize) -> *mut u8 {
        self.mapping.start().as_ptr().wrapping_add(page * self.page_len)
    }

    /// Where these bytes would start in the file, and the pages that they would have.
    fn locate(&self, start: *mut u8, len: usize) -> Option<(usize, Range<usize>)> {
        let offset = start.addr().checked_sub(self.start_of(0).addr())?;
        Some((offset, offset / self.page_len..offset.checked_add(len)?.div_ceil(self.page_len)))
    }

    /// Puts the file's page back in the place of a free one.
    fn share(&self, page: usize) -> bool {
        let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        let offset = (page * self.page_len) as u64;
        // SAFETY: the page lies in our mapping, and no block has it.
        unsafe { mmap(self.start_of(page).cast(), self.page_len, rights, flags, &self.file, offset) }.is_ok()
    }

    /// Puts a private copy in the place of some pages, in one step for whoever reads them.
    fn unshare(&self, pages: Range<usize>) -> bool {
        let (start, len) = (self.start_of(pages.start), pages.len() * self.page_len);
        let Ok(copy) = Mapping::private(len) else { return false };
        let from = copy.start().as_ptr();
        // SAFETY: both ranges are ours, and the program does not write pages that are in an operation. What the device
        // writes meanwhile belongs to an operation that fails.
        let moved = unsafe {
            from.copy_from_nonoverlapping(start, len);
            mremap_fixed(from.cast(), len, len, MremapFlags::MAYMOVE, start.cast())
        };
        moved.map(|_| std::mem::forget(copy)).is_ok()
    }
}

// SAFETY: `new`'s caller vouches for the addresses, and a page is replaced only when its link has ended.
unsafe impl DmaMapper for DmaMemory {
    fn ranges(&self) -> Vec<Range<u64>> {
        let whole = self.0.address..self.0.address + (self.0.pages().len() * self.0.page_len) as u64;
        vec![whole]
    }

    fn map(&self, start: *mut u8, len: usize, _direction: DmaDirection) -> Option<u64> {
        let (offset, pages) = self.0.locate(start, len)?;
        let is_shared = self.0.pages().get(pages)?.iter().all(|page| page.backing == Backing::Shared);
        is_shared.then(|| self.0.address + offset as u64)
    }

    fn revoke(&self, mapping: DmaMapping) -> bool {
        let mut all = self.0.pages();
        let Some((_, pages)) = self.0.locate(mapping.start, mapping.len) else { return false };
        let Some(lent) = all.get_mut(pages.clone()).filter(|_| self.0.unshare(pages)) else { return false };
        lent.iter_mut().for_each(|page| page.backing = Backing::Abandoned);
        true
    }

    fn resume(&self) {
        let mut pages = self.0.pages();
        pages.iter_mut().filter(|it| it.backing == Backing::Abandoned).for_each(|it| it.backing = Backing::Returned);
    }
}

impl fmt::Debug for DmaMemory {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("DmaMemory").field("address", &self.0.address).finish_non_exhaustive()
    }
}

/// Bytes of a [`DmaMemory`], which gets them back when this is dropped.
#[derive(Debug)]
pub struct DmaBlock {
    memory: DmaMemory,
    pages: Range<usize>,
    len: usize,
}

impl Deref for DmaBlock {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the pages are mapped while the pool lives, and are this block's alone.
        unsafe { std::slice::from_raw_parts(self.memory.0.start_of(self.pages.start), self.len) }
    }
}

impl DerefMut for DmaBlock {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.memory.0.start_of(self.pages.start), self.len) }
    }
}

impl Drop for DmaBlock {
    fn drop(&mut self) {
        self.memory.0.pages()[self.pages.clone()].iter_mut().for_each(|page| page.is_used = false);
    }
}
