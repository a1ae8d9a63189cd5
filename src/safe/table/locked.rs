//! The table's place under its domain's lock.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ptr::NonNull;

use super::Table;
use crate::safe::Completion;
use crate::{Domain, Threading, raw};

/// The table of one domain.
#[derive(Default)]
pub struct SharedTable(UnsafeCell<Table>);

// SAFETY: the table is reached only inside its domain, which one thread is at a time.
unsafe impl Sync for SharedTable {}

impl SharedTable {
    /// Joins an entry that a read of a queue has taken to its buffer.
    ///
    /// # Safety
    /// The call comes from that read, inside the table's domain.
    #[inline(always)]
    pub unsafe fn resolve(&self, record: raw::Completion) -> Completion {
        // SAFETY: a read has no `Locked`, and the engine is not running.
        unsafe { &mut *self.0.get() }.resolve(record)
    }
}

// SAFETY: the passes are a field of the table, which no `Locked` lends out while the engine runs.
unsafe impl raw::Interceptor for SharedTable {
    fn passes(&self) -> NonNull<raw::Passes> {
        // SAFETY: this is the address of a field of a live table, and nothing is read.
        unsafe { NonNull::new_unchecked(&raw mut (*self.0.get()).passes) }
    }

    unsafe fn keeps(&self, completion: &raw::Completion) -> bool {
        // SAFETY: the engine runs, so no `Locked` has lent the table out.
        unsafe { &mut *self.0.get() }.route(completion)
    }
}

/// A domain's lock, which lends out either the engine or the table.
pub struct Locked<'a> {
    inside: raw::Inside<'a>,
    table: &'a SharedTable,
}

impl Locked<'_> {
    #[inline(always)]
    pub(in crate::safe) fn table(&mut self) -> &mut Table {
        // SAFETY: this is inside the domain, and the borrow keeps the engine from running.
        unsafe { &mut *self.table.0.get() }
    }

    #[inline(always)]
    pub(in crate::safe) fn raw(&mut self) -> &mut raw::State {
        &mut self.inside
    }
}

impl<T: Threading> Domain<T> {
    #[inline(always)]
    pub(in crate::safe) fn lock(&self) -> Locked<'_> {
        Locked { inside: self.raw.enter(), table: &self.table }
    }
}
