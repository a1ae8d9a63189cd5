//! Completion queues.

use core::ffi::c_void;
use core::ptr::NonNull;

use ringfab::device;
use ringfab_core::Slot;

use crate::completion::Completion;
use crate::memory::{Object, Room, Slots, array, checked};
use crate::status::{Error, count, status};
use crate::waiting::{SPARES, Task};

/// A bounded queue of completions. Any number of tasks and interrupts may push and read.
///
/// cbindgen:ignore
#[repr(C)]
pub struct Queue {
    kind: u32,
    pub(crate) inner: device::Queue<Completion, Slots<Slot<Completion>>>,
}

pub(crate) type QueueRoom = Room<Queue, Slot<Completion>>;

impl Object for Queue {
    const KIND: u32 = u32::from_le_bytes(*b"rfQU");
}

impl Queue {
    /// # Safety
    /// `entries` must be writable.
    unsafe fn read(&self, entries: NonNull<[Completion]>) -> usize {
        let taken = (0..entries.len()).map_while(|index| Some((index, self.inner.pop()?)));
        // SAFETY: the index lies in the array.
        taken.fold(0, |_, (index, entry)| unsafe {
            entries.cast::<Completion>().add(index).write(entry);
            index + 1
        })
    }
}

/// Makes a queue in `RINGFAB_QUEUE_BYTES(capacity)` of memory. The capacity is a power of two.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_queue_init(
    memory: *mut c_void,
    bytes: usize,
    capacity: usize,
    queue: *mut *mut Queue,
) -> i32 {
    status(|| {
        // SAFETY: the crate's contract.
        let (handle, room) = (checked(queue)?, unsafe { QueueRoom::new(memory, bytes, capacity) }?);
        let inner = device::Queue::with_storage(room.slots).ok_or(Error::Invalid)?.with_spares(&SPARES);
        // SAFETY: the crate's contract.
        unsafe { handle.write(room.object.write(Queue { kind: Queue::KIND, inner })) };
        Ok(())
    })
}

/// Adds a copy of `entry`, or gives `RINGFAB_ERROR_FULL`. Interrupts may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_queue_push(queue: *mut Queue, entry: *const Completion) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe { Queue::get(queue)?.inner.push(checked(entry)?.read()).map_err(|_| Error::Full) })
}

/// Takes up to `max` entries, good and bad in their order, and returns how many. Interrupts may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_queue_read(queue: *mut Queue, entries: *mut Completion, max: usize) -> i32 {
    // SAFETY: the crate's contract.
    count(|| unsafe { Ok(Queue::get(queue)?.read(array(entries, max)?)) })
}

/// Blocks until it has taken at least one entry, and returns how many. `max` is at least 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_queue_wait(
    queue: *mut Queue,
    entries: *mut Completion,
    max: usize,
    task: *mut c_void,
    deadline: u64,
) -> i32 {
    count(|| {
        // SAFETY: the crate's contract.
        let (queue, entries) = (unsafe { Queue::get(queue) }?, array(entries, max)?);
        if max == 0 {
            return Err(Error::Invalid);
        }
        let start = queue.inner.signal_count();
        // SAFETY: the crate's contract.
        Task::new(task)?.block(&queue.inner, 0, deadline, || match unsafe { queue.read(entries) } {
            0 => queue.inner.take_signal(start).then_some(Err(Error::Signaled)),
            taken => Some(Ok(taken)),
        })
    })
}

/// Ends every wait on the queue that has nothing to return, or else the next. Interrupts may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_queue_signal(queue: *mut Queue) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe { Queue::get(queue) }.map(|queue| queue.inner.signal()))
}
