//! Each way to sleep is woken by a peer, with nobody else to drive the sleeper's domain.

use std::os::fd::BorrowedFd;
use std::thread;
use std::time::Duration;

use ringfab::{Buffer, Event, EventKind, Level, WaitError, WaitSet};
use rustix::event::{PollFd, PollFlags, poll};

use crate::futures::block_on;
use crate::rma::open_region;
use crate::world::{Go, Side, World, patience, pattern, scaled};

crate::cases! {
    EVERY: a_blocking_read_wakes, a_queue_threshold_wakes, a_counter_wakes, a_poll_set_names_the_ready_member,
        a_wait_set_wakes, each_descriptor_fires_and_then_goes_quiet, each_async_wait_wakes;
    LINKED: long_transfers_go_on_while_both_sides_sleep;
    DATAGRAM: a_signal_is_remembered, a_failure_ends_a_counter_wait, users_write_events;
}

/// Runs `wait` on this thread while another sends `count` messages to `b`, each after a pause.
fn while_sending(a: &Side, b: &Side, count: u64, wait: impl FnOnce()) {
    (0..count).for_each(|context| _ = b.endpoint.receive(Buffer::zeroed(8)).go(context));
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..count {
                thread::sleep(Duration::from_millis(3));
                a.endpoint.send(a.peer, "wake up").wait(patience()).unwrap();
            }
        });
        wait();
    });
}

fn is_readable(fd: BorrowedFd<'_>, within: Duration) -> bool {
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&within.try_into().unwrap())).unwrap() > 0
}

fn a_blocking_read_wakes(world: &World) {
    let (a, b) = world.pair();
    while_sending(&a, &b, 2, || {
        (0..2).for_each(|context| assert_eq!(b.queue.read(patience()).unwrap().context(), context))
    });
    assert_eq!(b.queue.read(Duration::from_millis(5)).unwrap_err(), WaitError::TimedOut);
}

fn a_queue_threshold_wakes(world: &World) {
    let (a, b) = world.pair();
    while_sending(&a, &b, 3, || {
        b.queue.wait(3, patience()).unwrap();
        let mut batch = Vec::new();
        assert_eq!(world.until(|| Some(b.queue.try_read_batch(&mut batch, 8)).filter(|&count| count > 0)), 3);
    });
}

fn a_counter_wakes(world: &World) {
    let (a, b) = world.pair();
    while_sending(&a, &b, 3, || {
        b.receives.wait(3, patience()).unwrap();
        assert_eq!(b.receives.value(), 3);
    });
}

fn a_poll_set_names_the_ready_member(world: &World) {
    let (a, b) = world.pair();
    let (set, mut ready) = (b.domain.poll_set().unwrap(), [0; 4]);
    set.add(&b.sends, 1).unwrap();
    set.add_threshold(&b.receives, 2, 2).unwrap();
    while_sending(&a, &b, 2, || assert_eq!((set.wait(&mut ready, patience()), ready[0]), (Ok(1), 2)));
    assert_eq!((b.receives.value(), set.poll(&mut ready)), (2, 0));
    set.add(&b.queue, 3).unwrap();
    assert_eq!((set.poll(&mut ready), ready[0]), (1, 3));
    set.remove(&b.queue).unwrap();
    assert_eq!(set.poll(&mut ready), 0);
}

fn a_wait_set_wakes(world: &World) {
    let (a, b) = world.pair();
    let set = WaitSet::new();
    set.add(&b.queue).unwrap();
    while_sending(&a, &b, 1, || {
        set.wait(patience()).unwrap();
        assert_eq!(b.receives.value(), 1);
    });
}

fn each_descriptor_fires_and_then_goes_quiet(world: &World) {
    let (a, b) = world.pair();
    let (polled, waited) = (b.domain.poll_set().unwrap(), WaitSet::new());
    polled.add(&b.queue, 0).unwrap();
    waited.add(&b.queue).unwrap();
    let sleepers: [(_, &dyn Fn() -> bool); 4] = [
        (b.queue.fd(), &|| b.queue.try_wait()),
        (b.receives.fd(), &|| b.receives.try_wait()),
        (polled.fd(), &|| polled.try_wait()),
        (waited.fd(), &|| waited.try_wait()),
    ];
    for (expected, (fd, try_wait)) in (1..).zip(sleepers) {
        let fd = fd.unwrap();
        while_sending(&a, &b, 1, || {
            while b.receives.value() < expected {
                assert!(!try_wait() || is_readable(fd, patience()), "sleeper {expected} was not woken");
            }
        });
        world.success(&b, 0);
        world.until(|| (try_wait() && !is_readable(fd, Duration::from_millis(5))).then_some(()));
    }
}

fn each_async_wait_wakes(world: &World) {
    for (a, b) in [world.automatic_pair(), world.pair()] {
        let (polled, waited) = (b.domain.poll_set().unwrap(), WaitSet::new());
        polled.add(&b.queue, 7).unwrap();
        waited.add(&b.queue).unwrap();
        while_sending(&a, &b, 1, || assert_eq!(block_on(b.queue.read_async()).bytes(), b"wake up"));
        while_sending(&a, &b, 2, || block_on(b.receives.wait_async(3)).unwrap());
        world.successes(&b, 2);
        while_sending(&a, &b, 1, || assert_eq!(block_on(polled.wait_async(&mut [0; 2])), 1));
        world.success(&b, 0);
        while_sending(&a, &b, 1, || block_on(waited.wait_async()));
        assert_eq!(b.receives.value(), 5);
    }
}

fn long_transfers_go_on_while_both_sides_sleep(world: &World) {
    let (a, b) = world.pair();
    let len = scaled(16 << 20);
    let region = open_region(&b, Buffer::zeroed(len));
    let sleep_until_completion = |side: &Side| loop {
        if let Some(completion) = side.queue.try_read() {
            return completion.into_result().unwrap();
        }
        assert!(!side.queue.try_wait() || is_readable(side.queue.fd().unwrap(), patience()), "the transfer stalled");
    };
    b.endpoint.receive(Buffer::zeroed(8)).go(0);
    thread::scope(|scope| {
        scope.spawn(|| sleep_until_completion(&b));
        a.endpoint.write(a.peer, region.remote(), pattern(len, 1)).level(Level::Delivery).go(0);
        let written = sleep_until_completion(&a);
        a.endpoint.read(a.peer, region.remote(), Buffer::zeroed(len)).go(0);
        assert!(sleep_until_completion(&a).bytes() == written.bytes());
        a.endpoint.send(a.peer, "done").go(0);
        sleep_until_completion(&a);
    });
}

fn a_signal_is_remembered(world: &World) {
    let queue = world.parts().queue;
    queue.signal();
    assert_eq!(queue.read(patience()).unwrap_err(), WaitError::Signaled);
    assert_eq!(queue.read(Duration::from_millis(5)).unwrap_err(), WaitError::TimedOut);
}

fn a_failure_ends_a_counter_wait(world: &World) {
    let (a, b) = world.pair();
    let too_long = || a.endpoint.send(a.peer, "more than eight bytes").go(0);
    (0..100).for_each(|_| _ = b.endpoint.receive(Buffer::zeroed(8)).go(0));
    thread::scope(|scope| {
        let waiter = scope.spawn(|| b.receives.wait(1, patience()));
        // Only a failure after the wait has begun ends it.
        for _ in (0..100).take_while(|_| !waiter.is_finished()) {
            thread::sleep(Duration::from_millis(50));
            too_long();
        }
        assert_eq!(waiter.join().unwrap(), Err(WaitError::CounterFailed));
    });
}

fn users_write_events(world: &World) {
    let events = world.parts().events;
    assert!(events.try_wait() && !is_readable(events.fd().unwrap(), Duration::ZERO));
    events.write(Event::new(EventKind::User(5), 6, b"mine")).unwrap();
    assert!(is_readable(events.fd().unwrap(), Duration::ZERO));
    for event in [events.peek().unwrap(), events.read(patience()).unwrap()] {
        assert!(matches!(event.kind, EventKind::User(5)) && (event.context, &event.data[..]) == (6, b"mine"));
    }
    assert!(events.try_read().is_none());
}
