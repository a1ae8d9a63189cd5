//! Which threads know of a count's latest value.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, ThreadId};

use super::lock::hold;

/// Past this many, the threads are forgotten, which costs each one more refused try.
const MOST_THREADS: usize = 1024;

/// Tells a thread's try-wait whether a count is news to that thread, whatever other threads have read.
///
/// It errs only towards news. Its atomics are relaxed: they publish nothing, and a thread sees its own stores.
#[derive(Debug, Default)]
pub(super) struct Seen {
    /// What was last read, by any thread.
    latest: AtomicU64,
    /// Until somebody has tried to wait, reads are not worth noting.
    is_tried: AtomicBool,
    /// Until then every thread knows the count, which starts at zero.
    has_moved: AtomicBool,
    /// A count, and the threads that know it.
    known: Mutex<(u64, Vec<ThreadId>)>,
}

impl Seen {
    /// Whether `count` differs from what any thread read last.
    #[inline]
    pub(super) fn differs(&self, count: u64) -> bool {
        count != self.latest.load(Relaxed)
    }

    /// This thread has read `count`.
    #[inline]
    pub(super) fn note(&self, count: u64) {
        if self.differs(count) {
            self.latest.store(count, Relaxed);
            self.has_moved.store(true, Relaxed);
            if self.is_tried.load(Relaxed) {
                self.is_news(count);
            }
        }
    }

    /// Whether this thread may not know of `count`. From now on it does.
    #[inline(never)]
    pub(super) fn is_news(&self, count: u64) -> bool {
        self.is_tried.store(true, Relaxed);
        let (known, threads) = &mut *hold(&self.known);
        if std::mem::replace(known, count) != count || threads.len() == MOST_THREADS {
            self.has_moved.store(true, Relaxed);
            threads.clear();
        }
        let this = thread::current().id();
        let is_news = self.has_moved.load(Relaxed) && !threads.contains(&this);
        threads.extend(is_news.then_some(this));
        is_news
    }
}
