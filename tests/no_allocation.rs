//! Once a pair of endpoints is warm, no way of exchanging messages allocates.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use ringfab::{Access, Addr, AtomicOp, Buffer, Completion, CompletionFlags, Domain, Endpoint, Threading, Transport};

const PATIENCE: Duration = Duration::from_secs(60);

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the contract.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Pair<T: Threading> {
    a: Endpoint<T>,
    b: Endpoint<T>,
    to_b: Addr,
}

impl<T: Threading> Pair<T> {
    fn until<R>(&self, mut look: impl FnMut() -> Option<R>) -> R {
        let start = Instant::now();
        loop {
            if let Some(found) = look() {
                return found;
            }
            assert!(start.elapsed() < PATIENCE);
            self.a.domain().progress();
            self.b.domain().progress();
            std::thread::yield_now();
        }
    }

    fn next(&self, side: &Endpoint<T>) -> Buffer {
        self.until(|| side.receive_queue().try_read()).into_result().unwrap().into_buffer()
    }

    fn finish(&self, future: &mut (impl Future<Output = Result<Completion, ringfab::Failed>> + Unpin)) -> Buffer {
        let poll = || match Pin::new(&mut *future).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => None,
        };
        self.until(poll).unwrap().into_buffer()
    }
}

#[track_caller]
fn assert_no_allocation(what: &str, mut round: impl FnMut()) {
    (0..50).for_each(|_| round());
    let before = ALLOCATIONS.get();
    (0..200).for_each(|_| round());
    assert_eq!(ALLOCATIONS.get() - before, 0, "{what}");
}

fn check<T: Threading>(near: Domain<T>, far: Domain<T>) {
    let (arrived, set) = (far.counter().unwrap(), far.poll_set().unwrap());
    let a = near.endpoint().bind(([127, 0, 0, 1], 0)).open().unwrap();
    let b = far.endpoint().bind(([127, 0, 0, 1], 0)).counter(&arrived, CompletionFlags::RECEIVE).open().unwrap();
    let pair = Pair { to_b: a.insert(b.name()).unwrap(), a, b };
    let Pair { a, b, to_b } = &pair;
    set.add(b.receive_queue(), 0).unwrap();

    for len in [8, 5000, 200_000] {
        let (mut outgoing, mut incoming) = (Buffer::zeroed(len), Buffer::zeroed(len));
        assert_no_allocation("expected messages", || {
            b.receive(take(&mut incoming)).tag(1).try_post(0).unwrap();
            a.send(*to_b, take(&mut outgoing)).tag(1).try_post(0).unwrap();
            (outgoing, incoming) = (pair.next(a), pair.next(b));
        });
        assert_no_allocation("unexpected messages, probes and futures", || {
            a.send(*to_b, take(&mut outgoing)).tag(2).quiet().try_post(0).unwrap();
            let claim = pair.until(|| b.probe(2).claim().unwrap());
            incoming = pair.finish(&mut claim.receive(take(&mut incoming)).into_future());
            outgoing = pair.until(|| near.reclaim());
        });
        let region = far.region(Buffer::zeroed(len)).access(Access::READ | Access::WRITE).register().unwrap();
        assert_no_allocation("reads and writes", || {
            outgoing = pair.finish(&mut a.write(*to_b, region.remote(), take(&mut outgoing)).into_future());
            incoming = pair.finish(&mut a.read(*to_b, region.remote(), take(&mut incoming)).into_future());
        });
    }

    let region = far.region(Buffer::zeroed(8)).access(Access::READ | Access::WRITE).register().unwrap();
    let (mut buffer, mut count) = (Buffer::zeroed(8), arrived.value());
    assert_no_allocation("atomics", || {
        a.fetch_atomic::<u64>(*to_b, region.remote(), AtomicOp::Sum, take(&mut buffer)).try_post(0).unwrap();
        buffer = pair.next(a);
    });
    assert_no_allocation("injects and blocking waits", || {
        a.inject(*to_b, b"12345678").try_post().unwrap();
        a.inject(*to_b, b"12345678").try_post().unwrap();
        near.progress();
        buffer = b.receive(take(&mut buffer)).wait(PATIENCE).unwrap().into_buffer();
        b.receive(take(&mut buffer)).try_post(0).unwrap();
        count += 2;
        arrived.wait(count, PATIENCE).unwrap();
        set.wait(&mut [0], PATIENCE).unwrap();
        buffer = b.receive_queue().read(PATIENCE).unwrap().into_buffer();
    });
    let (shared, mut floats) = (bytes::Bytes::from(vec![1; 64]), vec![0f32; 8]);
    assert_no_allocation("owners", || {
        b.receive(Buffer::from_owner(take(&mut floats))).try_post(0).unwrap();
        a.send(*to_b, shared.slice(8..40)).try_post(0).unwrap();
        drop(pair.next(a));
        floats = pair.next(b).into_owner().unwrap();
    });
    assert_no_allocation("slices", || {
        a.send_slice(*to_b, &floats).wait(PATIENCE).unwrap();
        near.progress();
        b.receive_slice(&mut floats).wait(PATIENCE).unwrap();
    });
    assert_no_allocation("sleeping", || {
        buffer = b.receive(take(&mut buffer)).wait(Duration::from_micros(200)).unwrap_err().into_buffer();
        b.receive_queue().read(Duration::from_micros(200)).unwrap_err();
    });
}

#[test]
fn the_allocator_counts() {
    let before = ALLOCATIONS.get();
    std::hint::black_box(Buffer::zeroed(8));
    assert!(ALLOCATIONS.get() > before);
}

#[test]
fn thread_safe_endpoints() {
    for transport in [Transport::Tcp, Transport::Shm] {
        let open = || Domain::builder().transports(transport).open().unwrap();
        check(open(), open());
    }
}

#[test]
fn single_owner_endpoints() {
    for transport in [Transport::Tcp, Transport::Shm] {
        let open = || Domain::builder().transports(transport).open_single_owner().unwrap();
        check(open(), open());
    }
}
