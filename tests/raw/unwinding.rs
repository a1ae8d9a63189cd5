//! Panics in the user's code that runs inside a domain. These use the safe API, which owns the memory at stake.

use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

use ringfab::hooks::{Activity, Hook, Object, Post, Verdict};
use ringfab::{Access, Addr, Buffer, CompletionFlags, Domain, DomainBuilder, Endpoint, Progress, Transport};

use crate::support::{self, PATIENCE, Station, child, is_child, watched};

fn builder() -> DomainBuilder {
    Domain::builder().interface("lo".parse().unwrap()).transports(Transport::Tcp)
}

/// Each message must land in its own buffer, and never in that of a receive which has ended.
fn exchange(endpoint: &Endpoint, myself: Addr) {
    for message in [b"one", b"two", b"six"] {
        endpoint.receive(Buffer::zeroed(3)).try_post(1).unwrap();
        endpoint.inject(myself, message).try_post().unwrap();
        assert_eq!(endpoint.receive_queue().read(PATIENCE).unwrap().bytes(), message);
    }
}

struct Faulty(AtomicUsize);

impl Hook for Faulty {
    fn admit(&mut self, _: &Post) -> Verdict {
        panic!("on purpose")
    }

    fn withhold(&mut self, _: Object) -> bool {
        panic!("on purpose")
    }

    fn observe(&mut self, _: u64, activity: &Activity<'_>) {
        assert!(!matches!(activity, Activity::Completed { .. } | Activity::Posted { .. }), "on purpose");
    }
}

impl Wake for Faulty {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
        panic!("on purpose")
    }
}

#[test]
fn a_hook_that_panics_disturbs_no_operation() {
    watched(|| {
        let domain = builder().hook(Faulty(0.into())).open().unwrap();
        let endpoint = domain.endpoint().open().unwrap();
        exchange(&endpoint, endpoint.insert(endpoint.name()).unwrap());
        let mut slice = [0u8; 3];
        endpoint.receive_slice(&mut slice).wait(std::time::Duration::ZERO).unwrap_err();
        endpoint.send_slice(endpoint.insert(endpoint.name()).unwrap(), b"ten").wait(PATIENCE).unwrap();
        endpoint.receive_slice(&mut slice).wait(PATIENCE).unwrap();
        assert_eq!(&slice, b"ten");
        assert_eq!(domain.usage().operations, 0);
    });
}

#[test]
fn a_waker_that_panics_disturbs_no_operation() {
    watched(|| {
        let domain = builder().progress(Progress::Thread).open().unwrap();
        let counter = domain.counter().unwrap();
        let endpoint = domain.endpoint().counter(&counter, CompletionFlags::RECEIVE).open().unwrap();
        let myself = endpoint.insert(endpoint.name()).unwrap();
        let faulty = Arc::new(Faulty(0.into()));
        let waker = Waker::from(faulty.clone());
        let task = &mut Context::from_waker(&waker);

        let mut receive = pin!(endpoint.receive(Buffer::zeroed(4)).into_future());
        let mut count = pin!(counter.wait_async(1));
        let mut entry = pin!(endpoint.receive_queue().read_async());
        assert!(receive.as_mut().poll(task).is_pending());
        assert!(count.as_mut().poll(task).is_pending());
        assert!(entry.as_mut().poll(task).is_pending());
        endpoint.inject(myself, b"zero").try_post().unwrap();
        exchange(&endpoint, myself);

        assert!(faulty.0.load(Relaxed) >= 3);
        assert_eq!(receive.poll(task).map(|done| done.unwrap().bytes().to_vec()), b"zero".to_vec().into());
        assert_eq!(domain.usage().operations, 0);
    });
}

#[test]
fn a_waker_that_panics_on_a_raw_queue_takes_no_other_wake_up() {
    watched(|| {
        let station = Station::open(support::builder(Transport::Tcp).progress(ringfab::raw::Progress::Automatic));
        let set = ringfab::raw::WaitSet::new();
        set.add(&station.queue).unwrap();
        let wakers = [(); 2].map(|()| Arc::new(Faulty(0.into())));
        let mut waits = [(); 2].map(|()| Box::pin(set.wait_async()));
        for (wait, waker) in waits.iter_mut().zip(&wakers) {
            assert!(wait.as_mut().poll(&mut Context::from_waker(&waker.clone().into())).is_pending());
        }
        station.expect(7);
        station.nudge(station.address_of(&station));
        assert_eq!(station.next().context, 7);
        assert_eq!(wakers.map(|waker| waker.0.load(Relaxed)), [1, 1]);
    });
}

/// Its destructor panics, with another of its kind for a payload.
struct Bomb;

impl Hook for Bomb {
    fn observe(&mut self, _: u64, _: &Activity<'_>) {
        std::panic::panic_any(Self);
    }
}

impl Drop for Bomb {
    fn drop(&mut self) {
        std::panic::panic_any(Self);
    }
}

#[test]
fn a_destructor_that_panics_disturbs_no_operation_and_no_other_hook() {
    watched(|| {
        struct Witness(usize);
        impl Hook for Witness {
            fn observe(&mut self, _: u64, activity: &Activity<'_>) {
                self.0 += usize::from(matches!(activity, Activity::Completed { .. }));
            }
        }
        let domain = builder().hook(Bomb).hook(Witness(0)).hook(Bomb).open().unwrap();
        let endpoint = domain.endpoint().open().unwrap();
        exchange(&endpoint, endpoint.insert(endpoint.name()).unwrap());
        assert_eq!(domain.with_hook(|witness: &mut Witness| witness.0), Some(3));
    });
}

impl log::Log for Faulty {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, _: &log::Record<'_>) {
        self.0.fetch_add(1, Relaxed);
        panic!("on purpose")
    }

    fn flush(&self) {}
}

#[test]
fn a_logger_that_panics_disturbs_no_operation() {
    static LOGGER: Faulty = Faulty(AtomicUsize::new(0));

    if !is_child() {
        let output = child("unwinding::a_logger_that_panics_disturbs_no_operation").output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        return assert!(output.status.success() && errors.contains("on purpose"), "{errors}");
    }
    log::set_logger(&LOGGER).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    watched(|| {
        let domain = builder().open().unwrap();
        let endpoint = domain.endpoint().open().unwrap();
        let departing = builder().progress(Progress::Thread).open().unwrap().endpoint().open().unwrap();
        let peer = endpoint.insert(departing.name()).unwrap();
        endpoint.send(peer, "first").wait(PATIENCE).unwrap();
        endpoint.send(peer, Buffer::zeroed(1 << 20)).try_post(1).unwrap();
        drop(departing);
        assert!(endpoint.transmit_queue().read(PATIENCE).unwrap().fault().is_some());
        assert!(endpoint.send(peer, "last").wait(PATIENCE).is_err());
        assert!(LOGGER.0.load(Relaxed) > 0);
        exchange(&endpoint, endpoint.insert(endpoint.name()).unwrap());
        assert_eq!(domain.usage().operations, 0);
    });
}

#[test]
fn an_endpoint_that_a_panic_drops_gives_its_buffers_back() {
    let domain = builder().open().unwrap();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let endpoint = domain.endpoint().open().unwrap();
        endpoint.receive(Buffer::zeroed(9)).try_post(0).unwrap();
        panic!("on purpose");
    }));
    assert!(outcome.is_err());
    assert_eq!(domain.reclaim().map(|buffer| buffer.capacity()), Some(9));
}

#[test]
fn a_region_that_cannot_be_closed_is_never_freed() {
    use std::cell::RefCell;

    thread_local!(static REGION: RefCell<Option<ringfab::Region<ringfab::SingleOwner>>> = const { RefCell::new(None) });
    struct Dropper;
    impl Hook for Dropper {
        fn admit(&mut self, _: &Post) -> Verdict {
            drop(REGION.take());
            Verdict::Pass
        }
    }

    if is_child() {
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).unwrap();
        let domain = builder().hook(Dropper).open_single_owner().unwrap();
        REGION.set(Some(domain.region(Buffer::zeroed(8)).access(Access::WRITE).register().unwrap()));
        _ = domain.endpoint().open().unwrap().receive(Buffer::new()).try_post(0);
        return;
    }
    let output = child("unwinding::a_region_that_cannot_be_closed_is_never_freed").output().unwrap();
    assert_eq!(output.status.signal(), Some(rustix::process::Signal::ABORT.as_raw()));
    assert!(String::from_utf8_lossy(&output.stderr).contains("called from inside one of its own calls"));
}
