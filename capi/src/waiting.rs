//! Blocks a task on the hooks.

use core::ffi::c_void;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::task::{RawWaker, RawWakerVTable, Waker};

use ringfab::device::{Clock, Registration, Signal, Spares, Waitable, WatchBlock};
use ringfab_core::Storage;

use crate::hooks::{Hooks, RINGFAB_FOREVER};
use crate::memory::{Room, Slots};
use crate::status::{Error, status};

/// One task's semaphore.
pub(crate) struct Task {
    hooks: &'static Hooks,
    task: *mut c_void,
}

impl Task {
    pub(crate) fn new(task: *mut c_void) -> Result<Self, Error> {
        Ok(Self { hooks: Hooks::get()?, task })
    }

    /// Sleeps until `check` has a result. The core's waits spin on an object with no room for a waiter, which under an
    /// RTOS would starve the producer, so this one fails instead.
    pub(crate) fn block<T>(
        &self,
        object: &dyn Waitable,
        threshold: u64,
        deadline: u64,
        mut check: impl FnMut() -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut registration = None;
        loop {
            if let Some(result) = check() {
                return result;
            }
            if self.now() >= deadline {
                return Err(Error::TimedOut);
            }
            let registration = match &mut registration {
                Some(registration) => registration,
                vacant => vacant.insert(Registration::new(object, &self.waker())?),
            };
            registration.arm(threshold);
            if let Some(result) = check() {
                return result;
            }
            self.sleep(Some(deadline));
        }
    }
}

impl Clock for Task {
    type Instant = u64;

    fn now(&self) -> u64 {
        self.hooks.now()
    }
}

impl Signal for Task {
    fn waker(&self) -> Waker {
        fn raw(task: *const ()) -> RawWaker {
            RawWaker::new(task, const { &RawWakerVTable::new(raw, wake, wake, drop) })
        }
        fn wake(task: *const ()) {
            if let Ok(Hooks { wake: Some(wake), .. }) = Hooks::get() {
                // SAFETY: any context may call this hook.
                unsafe { wake(task.cast_mut().cast()) };
            }
        }
        // SAFETY: the table's functions own nothing, and may run anywhere.
        unsafe { Waker::from_raw(raw(self.task.cast())) }
    }

    /// A semaphore is cleared by the sleep that it ends.
    fn clear(&self) {}

    fn sleep(&self, deadline: Option<u64>) {
        // SAFETY: a hook does what its comment says.
        self.hooks.sleep.inspect(|sleep| unsafe { sleep(self.task, deadline.unwrap_or(RINGFAB_FOREVER)) });
    }
}

/// The blocks of one call of `ringfab_add_spares`.
pub(crate) struct Batch {
    blocks: Slots<WatchBlock>,
    older: Option<&'static Batch>,
}

pub(crate) type BatchRoom = Room<Batch, WatchBlock>;

/// Every batch, newest first.
pub(crate) struct Batches(AtomicPtr<Batch>);

pub(crate) static SPARES: Batches = Batches(AtomicPtr::new(core::ptr::null_mut()));

impl Batches {
    fn newest(&self) -> Option<&'static Batch> {
        // SAFETY: a batch is whole before it is published, and is never freed.
        unsafe { self.0.load(Acquire).as_ref() }
    }
}

impl Spares for Batches {
    fn offer(&'static self, accept: &mut dyn FnMut(&WatchBlock) -> bool) -> Option<&'static WatchBlock> {
        let batches = core::iter::successors(self.newest(), |batch| batch.older);
        batches.flat_map(|batch| batch.blocks.slots()).find(|block| accept(block))
    }
}

/// Each queue, counter and poll set has room for four waiters and sets together. This adds `blocks` for any of them to
/// take, each for four more, in `RINGFAB_SPARES_BYTES(blocks)` of memory. One task at a time may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_add_spares(memory: *mut c_void, bytes: usize, blocks: usize) -> i32 {
    status(|| {
        // SAFETY: the crate's contract.
        let room = unsafe { BatchRoom::new(memory, bytes, blocks) }?;
        // Release: whoever finds the batch finds its blocks.
        SPARES.0.store(room.object.write(Batch { blocks: room.slots, older: SPARES.newest() }), Release);
        Ok(())
    })
}
