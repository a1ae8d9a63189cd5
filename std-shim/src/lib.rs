//! The Linux side of the ringfab core: signals to sleep on, a clock, storage that is sized at run time, sets whose
//! members live in `Arc`s, and descriptors for your own event loop.
//!
//! ```
//! use std::time::{Duration, Instant};
//!
//! let counter = ringfab_std::counter();
//! let signal = ringfab_std::FutexSignal::new();
//! std::thread::scope(|scope| {
//!     scope.spawn(|| counter.add(5));
//!     assert_eq!(counter.wait(5, &signal, Some(Instant::now() + Duration::from_secs(60))), Ok(5));
//! });
//! ```

mod fd_list;
mod heap;
mod poll_set;
mod signal;
pub mod sys;
pub mod wait;
mod wait_fd;
mod wait_set;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use fd_list::FdKey;
pub use heap::{BufferPool, Heap, HeapQueue, HeapRing, HeapSpares, MAX_CAPACITY, PooledBuffer, counter, queue, ring};
pub use poll_set::PollSet;
pub use signal::{FdSignal, FutexSignal, MonotonicClock, WeakSignal};
pub use wait_fd::WaitFd;
pub use wait_set::WaitSet;

/// Nothing under our locks is left half done by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
