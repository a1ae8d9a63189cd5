//! The blocking and async forms of operations, and what happens when a caller gives up on one.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use ringfab::{Buffer, Error, Fault, Progress, WaitError};

use crate::world::{Go, LONG, World, assert_pattern, patience, pattern, scaled};

crate::cases! {
    EVERY: blocking_calls_return_their_buffers, futures_are_woken, a_blocking_receive_gives_up_on_time;
    LINKED: a_dropped_receive_loses_no_message, a_dropped_receive_passes_its_message_to_a_waiting_one,
        a_receive_dropped_in_mid_transfer_keeps_the_order, a_dropped_send_still_arrives,
        a_dropped_receive_leaves_its_message_to_a_probe, a_full_queue_does_not_hold_up_a_future,
        a_forgotten_future_writes_only_to_its_own_buffer, many_threads_share_one_endpoint;
}

/// Runs a future that nothing but its waker can move on.
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    crate::executor::block_on(future.into_future(), None)
}

/// Polls an operation often enough for it to be posted, whatever the faults hook does.
fn started<F: IntoFuture<IntoFuture: Unpin>>(operation: F) -> F::IntoFuture {
    let mut future = operation.into_future();
    for _ in 0..8 {
        assert!(pin!(&mut future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
    future
}

fn blocking_calls_return_their_buffers(world: &World) {
    let (a, b) = world.automatic_pair();
    let receiving = started(b.endpoint.receive(Buffer::zeroed(3)));
    assert_eq!(a.endpoint.send(a.peer, "hello").wait(patience()).unwrap().bytes(), b"hello");
    let failed = block_on(receiving).unwrap_err();
    assert!(matches!(failed.error(), Error::Fault(Fault::Truncated)));
    assert_eq!(failed.completion().map(|cut| (cut.bytes(), cut.overflow())), Some((&b"hel"[..], 2)));
    world.assert_quiet(&a);
    world.assert_quiet(&b);
}

fn futures_are_woken(world: &World) {
    for (a, b) in [world.automatic_pair(), world.pair()] {
        world.exchange(&a, &b);
        let receiving = started(b.endpoint.receive(Buffer::zeroed(8)));
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(5));
                block_on(a.endpoint.send(a.peer, "wake up")).unwrap();
            });
            assert_eq!(block_on(receiving).unwrap().bytes(), b"wake up");
        });
    }
}

fn a_blocking_receive_gives_up_on_time(world: &World) {
    let (a, b) = world.pair();
    let (start, limit) = (Instant::now(), Duration::from_millis(20));
    let failed = b.endpoint.receive(Buffer::zeroed(33)).wait(limit).unwrap_err();
    assert!(matches!(failed.error(), Error::Wait(WaitError::TimedOut)) && start.elapsed() >= limit);
    assert_eq!(failed.into_buffer().capacity(), 33);
    world.exchange(&a, &b);
}

fn a_dropped_receive_loses_no_message(world: &World) {
    let (a, b) = world.pair();
    drop(started(b.endpoint.receive(Buffer::zeroed(44)).tag(1)));
    assert_eq!(b.domain.reclaim().unwrap().capacity(), 44);

    let [first, second] = [(); 2].map(|()| started(b.endpoint.receive(Buffer::zeroed(8)).ignore(!0)));
    for (tag, text) in [(1, "first"), (1, "second"), (1, "third")] {
        a.endpoint.send(a.peer, text).tag(tag).quiet().go(0);
    }
    world.exchange(&a, &b);
    drop((second, first));

    b.endpoint.receive(Buffer::zeroed(8)).tag(2).go(9);
    assert_eq!(b.endpoint.receive(Buffer::zeroed(8)).tag(1).wait(patience()).unwrap().bytes(), b"first");
    b.endpoint.receive(Buffer::zeroed(4)).tag(1).go(2);
    let cut = world.failure(&b, 2, Fault::Truncated);
    assert_eq!((cut.bytes(), cut.overflow(), cut.tag(), cut.source()), (&b"seco"[..], 2, 1, b.peer));
    assert_eq!(block_on(b.endpoint.receive(Buffer::zeroed(8)).tag(1)).unwrap().bytes(), b"third");
}

fn a_dropped_receive_passes_its_message_to_a_waiting_one(world: &World) {
    let (a, b) = world.pair();
    let doomed = started(b.endpoint.receive(Buffer::zeroed(8)).tag(1));
    b.endpoint.receive(Buffer::zeroed(8)).tag(2).go(2);
    b.endpoint.receive(Buffer::zeroed(8)).ignore(!0).go(3);
    a.endpoint.send(a.peer, "heirloom").tag(1).quiet().go(0);
    world.exchange(&a, &b);
    drop(doomed);
    assert_eq!(world.success(&b, 3).bytes(), b"heirloom");
}

fn a_receive_dropped_in_mid_transfer_keeps_the_order(world: &World) {
    let (a, b) = world.pair();
    a.endpoint.send(a.peer, pattern(LONG, 1)).tag(1).go(1);
    a.endpoint.send(a.peer, pattern(9, 2)).tag(1).data(2).go(2);
    world.until(|| b.endpoint.probe(1).peek().unwrap());
    let mut doomed = b.endpoint.receive(Buffer::zeroed(LONG)).tag(1).into_future();
    // A link that reads the sender's memory by itself may finish at once.
    let done = pin!(&mut doomed).poll(&mut Context::from_waker(Waker::noop()));
    drop(doomed);
    let first = match done {
        Poll::Ready(first) => first.unwrap(),
        Poll::Pending => {
            b.endpoint.receive(Buffer::zeroed(LONG)).tag(1).go(1);
            world.success(&b, 1)
        }
    };
    assert_pattern(first.bytes(), LONG, 1);
    b.endpoint.receive(first.into_buffer()).tag(1).go(2);
    assert_pattern(world.success(&b, 2).bytes(), 9, 2);
    world.successes(&a, 2);
}

fn a_dropped_receive_leaves_its_message_to_a_probe(world: &World) {
    let (a, b) = world.pair();
    let doomed = [(); 2].map(|()| started(b.endpoint.receive(Buffer::zeroed(8)).tag(1)));
    for text in ["unwanted", "wanted"] {
        a.endpoint.send(a.peer, text).tag(1).quiet().go(0);
    }
    world.exchange(&a, &b);
    drop(doomed);
    assert_eq!(b.endpoint.probe(1).peek().unwrap().map(|envelope| envelope.len), Some(8));
    b.endpoint.probe(1).discard().unwrap().unwrap();
    let claim = b.endpoint.probe(1).claim().unwrap().unwrap();
    assert!(b.endpoint.probe(1).peek().unwrap().is_none());
    assert_eq!(claim.receive(Buffer::zeroed(8)).wait(patience()).unwrap().bytes(), b"wanted");
}

fn a_full_queue_does_not_hold_up_a_future(world: &World) {
    let parts = || world.parts_of(world.domain_builder().progress(Progress::Thread), 4);
    let (a, b) = world.join(parts(), parts());
    for number in 0..40 {
        b.endpoint.receive(Buffer::zeroed(8)).go(number);
        a.endpoint.send(a.peer, pattern(8, number)).go(number);
    }
    a.endpoint.send(a.peer, "last").wait(patience()).unwrap();
    assert_eq!(b.endpoint.receive(Buffer::zeroed(8)).wait(patience()).unwrap().bytes(), b"last");
    (0..40).for_each(|number| assert_pattern(world.success(&b, number).bytes(), 8, number));
    world.successes(&a, 40);
}

fn a_dropped_send_still_arrives(world: &World) {
    let (a, b) = world.pair();
    drop(started(a.endpoint.send(a.peer, pattern(LONG, 1))));
    assert!(a.domain.reclaim().is_none(), "the buffer is still in use");
    b.endpoint.receive(Buffer::zeroed(LONG)).go(1);
    assert_pattern(world.success(&b, 1).bytes(), LONG, 1);
    assert_pattern(&world.until(|| a.domain.reclaim()), LONG, 1);
}

fn a_forgotten_future_writes_only_to_its_own_buffer(world: &World) {
    let (a, b) = world.pair();
    std::mem::forget(started(b.endpoint.receive(Buffer::zeroed(500)).tag(1)));
    let bystanders = vec![vec![0x55u8; 500]; 64];
    a.endpoint.send(a.peer, pattern(500, 1)).tag(1).quiet().go(0);
    world.exchange(&a, &b);
    assert!(bystanders.iter().flatten().all(|&byte| byte == 0x55));
    let domain = b.domain.clone();
    drop(b);
    assert_pattern(&domain.reclaim().unwrap(), 500, 1);
}

fn many_threads_share_one_endpoint(world: &World) {
    let (a, b) = world.pair();
    let (a, b) = (&a, &b);
    let rounds = scaled(100) as u64;
    thread::scope(|scope| {
        for tag in 0..4 {
            scope.spawn(move || {
                for round in 0..rounds {
                    a.endpoint.send(a.peer, pattern(64, tag * rounds + round)).tag(tag).wait(patience()).unwrap();
                    let echo = a.endpoint.receive(Buffer::zeroed(64)).tag(tag).wait(patience()).unwrap();
                    assert_pattern(echo.bytes(), 64, tag * rounds + round);
                }
            });
            scope.spawn(move || {
                for _ in 0..rounds {
                    let message = b.endpoint.receive(Buffer::zeroed(64)).tag(tag).wait(patience()).unwrap();
                    b.endpoint.send(b.peer, message.into_buffer()).tag(tag).wait(patience()).unwrap();
                }
            });
        }
    });
    assert_eq!((a.receives.value(), b.receives.value()), (4 * rounds, 4 * rounds));
}
