//! Poll sets.

use core::ffi::c_void;
use core::ptr::NonNull;

use ringfab::device;
use ringfab_core::SetSlot;

use crate::counter::Counter;
use crate::memory::{Object, Room, Slots, array, checked};
use crate::queue::Queue;
use crate::status::{Error, count, status};
use crate::turn::Turn;
use crate::waiting::{SPARES, Task};

/// Says which of its members are ready, at a cost that follows those and not the size of the set.
///
/// cbindgen:ignore
#[repr(C)]
pub struct PollSet {
    kind: u32,
    /// The core's set spins while another call changes its members, which under an RTOS could be for ever.
    editing: Turn,
    pub(crate) inner: device::PollSet<Slots<SetSlot>>,
}

pub(crate) type PollSetRoom = Room<PollSet, SetSlot>;

impl Object for PollSet {
    const KIND: u32 = u32::from_le_bytes(*b"rfPS");
}

impl PollSet {
    /// # Safety
    /// The crate's contract.
    unsafe fn edit(
        set: *mut Self,
        change: impl FnOnce(&'static device::PollSet<Slots<SetSlot>>) -> Result<(), Error>,
    ) -> i32 {
        // SAFETY: the caller's promise.
        status(|| unsafe { Self::get(set) }.and_then(|set| set.editing.take(|| change(&set.inner))))
    }

    /// # Safety
    /// `contexts` must be writable.
    pub(crate) unsafe fn poll(&self, mut contexts: NonNull<[u64]>) -> usize {
        // SAFETY: the caller's promise. C's array may be uninitialised, which a slice may not.
        self.inner.poll(unsafe {
            contexts.cast::<u64>().write_bytes(0, contexts.len());
            contexts.as_mut()
        })
    }
}

/// Makes a set for up to 1,024 members in `RINGFAB_POLL_SET_BYTES(members)` of memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_poll_set_init(
    memory: *mut c_void,
    bytes: usize,
    members: usize,
    set: *mut *mut PollSet,
) -> i32 {
    status(|| {
        // SAFETY: the crate's contract.
        let (handle, room) = (checked(set)?, unsafe { PollSetRoom::new(memory, bytes, members) }?);
        let inner = device::PollSet::with_storage(room.slots, &SPARES).ok_or(Error::Invalid)?;
        // SAFETY: the crate's contract.
        unsafe { handle.write(room.object.write(PollSet { kind: PollSet::KIND, editing: Turn::new(), inner })) };
        Ok(())
    })
}

/// Adds a queue. It is reported as `context` while it holds `threshold` entries or an error; with 0, while it is not empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_poll_set_add_queue(
    set: *mut PollSet,
    queue: *mut Queue,
    context: u64,
    threshold: u64,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { PollSet::edit(set, |set| Ok(set.add_at(&Queue::get(queue)?.inner, context, threshold)?)) }
}

/// Takes a queue out. A poll that is under way may still report it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_poll_set_remove_queue(set: *mut PollSet, queue: *mut Queue) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { PollSet::edit(set, |set| Ok(set.remove(&Queue::get(queue)?.inner)?)) }
}

/// Adds a counter. It is reported as `context` once for each change at or above `threshold`, and for each error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_poll_set_add_counter(
    set: *mut PollSet,
    counter: *mut Counter,
    context: u64,
    threshold: u64,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { PollSet::edit(set, |set| Ok(set.add_at(&Counter::get(counter)?.inner, context, threshold)?)) }
}

/// Takes a counter out. A poll that is under way may still report it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_poll_set_remove_counter(set: *mut PollSet, counter: *mut Counter) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { PollSet::edit(set, |set| Ok(set.remove(&Counter::get(counter)?.inner)?)) }
}

/// Writes the contexts of up to `max` ready members, and returns how many. Interrupts may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_poll_set_poll(set: *mut PollSet, contexts: *mut u64, max: usize) -> i32 {
    // SAFETY: the crate's contract.
    count(|| unsafe { Ok(PollSet::get(set)?.poll(array(contexts, max)?)) })
}

/// Blocks until a poll reports something, and returns how many. `max` is at least 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_poll_set_wait(
    set: *mut PollSet,
    contexts: *mut u64,
    max: usize,
    task: *mut c_void,
    deadline: u64,
) -> i32 {
    count(|| {
        // SAFETY: the crate's contract.
        let (set, contexts) = (unsafe { PollSet::get(set) }?, array(contexts, max)?);
        if max == 0 {
            return Err(Error::Invalid);
        }
        // SAFETY: the crate's contract.
        let check = || Some(unsafe { set.poll(contexts) }).filter(|&ready| ready > 0).map(Ok);
        Task::new(task)?.block(&set.inner, 0, deadline, check)
    })
}
