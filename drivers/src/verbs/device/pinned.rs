//! Memory of our own that a device can use.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use super::{Access, Device, Registration};
use crate::os::Mapping;
use crate::verbs::Segment;

/// Fresh pages, registered for local access.
pub(in crate::verbs) struct Pinned {
    /// First, so that it ends before the pages go.
    registration: Registration,
    memory: Mapping,
}

impl Pinned {
    pub(in crate::verbs) fn new(device: &Arc<dyn Device>, len: usize) -> io::Result<Self> {
        // Only whole pages can be kept from a forked child.
        let len = len.next_multiple_of(super::fork::page_size());
        let memory = Mapping::private(len)?;
        // SAFETY: the memory is dropped after the registration.
        let registration = unsafe { Registration::new(device, memory.start().as_ptr(), len, Access::LocalWrite) }?;
        Ok(Self { registration, memory })
    }

    pub(in crate::verbs) fn piece(&self, offset: usize) -> Piece {
        let start = self.memory.start().as_ptr().wrapping_add(offset);
        Piece { start, key: self.registration.segment(0, 0).key }
    }
}

/// A place in [`Pinned`] memory, which its holder must keep alive.
#[derive(Clone, Copy, Debug)]
pub(in crate::verbs) struct Piece {
    pub(in crate::verbs) start: *mut u8,
    key: u32,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Piece {}

impl Piece {
    pub(in crate::verbs) fn at(self, offset: usize) -> Self {
        Self { start: self.start.wrapping_add(offset), ..self }
    }

    pub(in crate::verbs) fn segment(self, len: usize) -> Segment {
        Segment { address: self.start.expose_provenance() as u64, len: len as u32, key: self.key }
    }
}
