//! Posts of the safe API under back-pressure: they sleep until there is room, whoever makes it.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use ringfab::hooks::{Activity, Admission, Faults, Hook, Post, Verdict};
use ringfab::{Addr, Buffer, Domain, DomainBuilder, Endpoint, PostError, Progress, Transport};

use crate::support::{BRIEFLY, PATIENCE, on_each_transport, watched};

pub fn builder(transport: Transport) -> DomainBuilder {
    let builder = Domain::builder().interface("lo".parse().unwrap()).transports(transport);
    builder.spin(Duration::ZERO).peer_timeout(Duration::from_secs(3_600)).linger(Duration::ZERO)
}

pub fn driven(builder: DomainBuilder) -> Endpoint {
    builder.progress(Progress::Thread).open().unwrap().endpoint().open().unwrap()
}

/// A peer that makes no progress until it is called, with an open link.
pub fn idle_peer(of: &Endpoint, transport: Transport) -> (Endpoint, Addr) {
    let peer = builder(transport).open().unwrap().endpoint().open().unwrap();
    let address = of.insert(peer.name()).unwrap();
    of.inject(address, b"").post(PATIENCE).unwrap();
    peer.receive(Buffer::new()).wait(PATIENCE).unwrap();
    (peer, address)
}

struct Bell(mpsc::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

/// The future must come to rest unfinished, and finish by its waker alone once `make_room` has run.
fn sleeps_until<R>(future: impl IntoFuture<Output = R>, make_room: impl FnOnce()) -> R {
    try_to_sleep_until(future, make_room).unwrap_or_else(|_| panic!("the future did not have to wait"))
}

/// An error has the output of a future that finished before it came to rest.
fn try_to_sleep_until<R>(future: impl IntoFuture<Output = R>, make_room: impl FnOnce()) -> Result<R, R> {
    let (bell, rung) = mpsc::channel();
    let (mut future, waker) = (pin!(future.into_future()), Waker::from(Arc::new(Bell(bell))));
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
    for wakes in 0.. {
        assert!(wakes < 10, "the future keeps waking");
        if let Poll::Ready(output) = poll() {
            return Err(output);
        }
        if rung.recv_timeout(BRIEFLY).is_err() {
            break;
        }
    }
    make_room();
    loop {
        rung.recv_timeout(PATIENCE).expect("room wakes the future");
        if let Poll::Ready(result) = poll() {
            return Ok(result);
        }
    }
}

#[test]
fn a_future_sleeps_until_an_operation_ends() {
    watched(|| {
        let endpoint = driven(builder(Transport::Tcp).limits(|limits| limits.operations = 2));
        let myself = endpoint.insert(endpoint.name()).unwrap();
        let tickets = [1, 2].map(|tag| endpoint.receive(Buffer::new()).tag(tag).try_post(0).unwrap());
        let cancel = || assert!(tickets.iter().all(|ticket| endpoint.cancel(*ticket)));
        let make_room = || {
            cancel();
            (0..2).for_each(|_| drop(endpoint.receive_queue().read(PATIENCE).unwrap()));
        };
        sleeps_until(endpoint.inject(myself, b"late"), make_room).unwrap();
    });
}

#[test]
fn a_future_sleeps_until_a_completion_is_read() {
    watched(|| {
        let endpoint = driven(builder(Transport::Tcp).limits(|limits| limits.operations = 4));
        let myself = endpoint.insert(endpoint.name()).unwrap();
        (0..4).for_each(|_| assert!(endpoint.cancel(endpoint.receive(Buffer::new()).try_post(0).unwrap())));
        let read = || drop(endpoint.receive_queue().read(PATIENCE).unwrap());
        sleeps_until(endpoint.send(myself, "late"), read).unwrap();
    });
}

#[test]
fn a_future_sleeps_until_a_full_peer_takes_some() {
    on_each_transport(|transport| {
        // The peer's backlog fills first, and then the budget for copies.
        for copy_bytes in [32 << 20, 64 << 10] {
            let endpoint = driven(builder(transport).limits(move |limits| limits.copy_bytes = copy_bytes));
            let ((peer, address), mut sent) = (idle_peer(&endpoint, transport), 0);
            while endpoint.inject(address, &[7; 4096]).post(BRIEFLY).is_ok() {
                sent += 1;
            }
            let take =
                |count| (0..count).for_each(|_| drop(peer.receive(Buffer::zeroed(4096)).wait(PATIENCE).unwrap()));
            // A post also times out if the progress thread has had no turn, and room may then still come by itself.
            while let Err(early) =
                try_to_sleep_until(endpoint.inject(address, &[7; 4096]), || take(sent)).map(Result::unwrap)
            {
                early.unwrap();
                sent += 1;
                assert!(sent < 100_000, "the peer is never full");
            }
        }
    });
}

/// Counts the times that a wait ends or wakes, and the posts that are refused.
struct Stirs(Arc<AtomicUsize>);

impl Hook for Stirs {
    fn observe(&mut self, _: u64, activity: &Activity<'_>) {
        use Activity::{Posted, Waited, Woke};
        let is_stir = matches!(activity, Woke { .. } | Waited { .. } | Posted { admission: Admission::Busy, .. });
        self.0.fetch_add(usize::from(is_stir), Relaxed);
    }
}

#[test]
fn a_blocking_post_sleeps_until_another_thread_reads_a_completion() {
    watched(|| {
        let stirs = Arc::new(AtomicUsize::new(0));
        let settings = builder(Transport::Tcp).limits(|limits| limits.operations = 1).hook(Stirs(stirs.clone()));
        let endpoint = settings.open().unwrap().endpoint().open().unwrap();
        assert!(endpoint.cancel(endpoint.receive(Buffer::new()).try_post(0).unwrap()));
        thread::scope(|scope| {
            let post = scope.spawn(|| endpoint.receive(Buffer::new()).post(1, None).unwrap());
            thread::sleep(3 * BRIEFLY);
            assert!(stirs.load(Relaxed) < 5 && !post.is_finished());
            assert!(endpoint.receive_queue().try_read().is_some());
        });
    });
}

#[test]
fn a_post_that_a_hook_refuses_is_offered_again_ever_less_often() {
    struct Gate(Arc<AtomicBool>);
    impl Hook for Gate {
        fn admit(&mut self, _: &Post) -> Verdict {
            if self.0.load(Relaxed) { Verdict::Pass } else { Verdict::Busy }
        }
    }

    watched(|| {
        let (is_open, stirs) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        let settings = builder(Transport::Tcp).hook(Gate(is_open.clone())).hook(Stirs(stirs.clone()));
        let endpoint = settings.open().unwrap().endpoint().open().unwrap();
        let myself = endpoint.insert(endpoint.name()).unwrap();
        assert_eq!(endpoint.inject(myself, b"").post(3 * BRIEFLY), Err(PostError::Busy));
        assert!(stirs.load(Relaxed) < 250, "{stirs:?}");
        thread::scope(|scope| {
            scope.spawn(|| endpoint.inject(myself, b"").post(None).unwrap());
            thread::sleep(BRIEFLY);
            is_open.store(true, Relaxed);
        });
    });
}

#[test]
fn futures_get_past_the_faults_hook() {
    watched(|| {
        let endpoint = driven(builder(Transport::Tcp).hook(Faults::new(1).busy(0.8)));
        let myself = endpoint.insert(endpoint.name()).unwrap();
        for number in 0..50 {
            crate::executor::block_on(endpoint.inject(myself, &[number]), Some(PATIENCE)).unwrap();
            let receive = endpoint.receive(Buffer::zeroed(1)).into_future();
            assert_eq!(crate::executor::block_on(receive, Some(PATIENCE)).unwrap().bytes(), [number]);
        }
    });
}
