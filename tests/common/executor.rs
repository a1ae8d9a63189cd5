//! Runs a future that nothing but its waker can move on.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// With no `patience`, it waits for ever.
pub fn block_on<T>(future: impl Future<Output = T>, patience: Option<Duration>) -> T {
    let (mut future, waker, start) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))), Instant::now());
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return value;
        }
        patience.map_or_else(thread::park, thread::park_timeout);
        assert!(patience.is_none_or(|limit| start.elapsed() < limit), "a future was never woken");
    }
}
