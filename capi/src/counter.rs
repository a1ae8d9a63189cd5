//! Counters.

use core::ffi::c_void;

use ringfab::device;

use crate::memory::{Object, Room, checked};
use crate::status::{Error, status};
use crate::waiting::{SPARES, Task};

/// Two 64-bit counts, of successes and of errors. Any number of tasks and interrupts may use it.
///
/// cbindgen:ignore
#[repr(C)]
pub struct Counter {
    kind: u32,
    pub(crate) inner: device::Counter,
}

impl Object for Counter {
    const KIND: u32 = u32::from_le_bytes(*b"rfCO");
}

/// Makes a counter at zero in `RINGFAB_COUNTER_BYTES` of memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_counter_init(memory: *mut c_void, bytes: usize, counter: *mut *mut Counter) -> i32 {
    status(|| {
        // SAFETY: the crate's contract.
        let (handle, room) = (checked(counter)?, unsafe { Room::<Counter>::new(memory, bytes, 0) }?);
        let inner = device::Counter::new().with_spares(&SPARES);
        // SAFETY: the crate's contract.
        unsafe { handle.write(room.object.write(Counter { kind: Counter::KIND, inner })) };
        Ok(())
    })
}

/// Adds to the successes. Interrupts may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_counter_add(counter: *mut Counter, amount: u64) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe { Counter::get(counter) }.map(|counter| _ = counter.inner.add(amount)))
}

/// Adds to the errors, which ends every wait. Interrupts may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_counter_add_errors(counter: *mut Counter, amount: u64) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe { Counter::get(counter) }.map(|counter| _ = counter.inner.add_errors(amount)))
}

/// Replaces the successes. Interrupts may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_counter_set(counter: *mut Counter, value: u64) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe { Counter::get(counter) }.map(|counter| _ = counter.inner.set(value)))
}

/// Replaces the errors. A change ends every wait. Interrupts may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_counter_set_errors(counter: *mut Counter, errors: u64) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe { Counter::get(counter) }.map(|counter| _ = counter.inner.set_errors(errors)))
}

/// Reads the successes and the errors; either pointer may be null. Interrupts may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_counter_read(counter: *const Counter, value: *mut u64, errors: *mut u64) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let counter = &Counter::get(counter)?.inner;
        for (place, count) in [(value, counter.value()), (errors, counter.errors())] {
            if !place.is_null() {
                checked(place)?.write(count);
            }
        }
        Ok(())
    })
}

/// Blocks until the successes reach `threshold`. If the errors change first, it gives `RINGFAB_ERROR_FAILED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_counter_wait(
    counter: *mut Counter,
    threshold: u64,
    task: *mut c_void,
    deadline: u64,
) -> i32 {
    status(|| {
        // SAFETY: the crate's contract.
        let counter = &unsafe { Counter::get(counter) }?.inner;
        let errors = counter.errors();
        let check = || Some(counter.check(threshold, errors)?.map(drop).map_err(Error::from));
        Task::new(task)?.block(counter, threshold, deadline, check)
    })
}
