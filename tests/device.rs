//! The firmware endpoint and board glue, run on the host: two endpoints on the two sides of one window.
#![allow(unsafe_code)]

#[path = "device/budget.rs"]
mod budget;
#[path = "device/counters.rs"]
mod counters;
#[path = "device/dma/mod.rs"]
mod dma;
#[path = "device/minimal.rs"]
mod minimal;
#[path = "device/peers.rs"]
mod peers;
#[path = "device/several.rs"]
mod several;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use embedded_hal::digital::{ErrorType, OutputPin};
use ringfab::device::link::Network;
use ringfab::device::*;
use ringfab_drivers::window::{WindowLink, WindowPort};

/// One wire, from the host's doorbell to the device's interrupt line. An edge that nobody waits for is lost.
#[derive(Default)]
struct Wire {
    is_high: Cell<bool>,
    edges: Cell<u32>,
    listener: RefCell<Option<Waker>>,
}

impl ErrorType for &Wire {
    type Error = Infallible;
}

impl OutputPin for &Wire {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.is_high.set(false);
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        if !self.is_high.replace(true) {
            self.edges.update(|edges| edges + 1);
            self.listener.take().into_iter().for_each(Waker::wake);
        }
        Ok(())
    }
}

macro_rules! never_used {
    ($($name:ident)*) => {$(
        async fn $name(&mut self) -> Result<(), Infallible> {
            unreachable!()
        }
    )*};
}

impl embedded_hal_async::digital::Wait for &Wire {
    never_used!(wait_for_high wait_for_low wait_for_falling_edge wait_for_any_edge);

    async fn wait_for_rising_edge(&mut self) -> Result<(), Infallible> {
        let before = self.edges.get();
        poll_fn(|context| {
            self.listener.replace(Some(context.waker().clone()));
            if self.edges.get() == before { Poll::Pending } else { Poll::Ready(Ok(())) }
        })
        .await
    }
}

/// Time stands still, so only an edge or a counter can end a sleep.
struct Stopped;

impl embedded_hal_async::delay::DelayNs for Stopped {
    async fn delay_ns(&mut self, _: u32) {
        std::future::pending().await
    }
}

impl embedded_hal::delay::DelayNs for Stopped {
    fn delay_ns(&mut self, _: u32) {}
}

thread_local! {
    /// Runs in the middle of a side's work on the window.
    static BETWEEN_ACCESSES: Cell<Option<Box<dyn FnMut()>>> = const { Cell::new(None) };
}

struct Board(Option<Doorbell<&'static Wire>>);

impl Bus for Board {
    fn now(&self) -> u64 {
        0
    }

    fn random(&self, bytes: &mut [u8]) {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        bytes.fill_with(|| (NEXT.fetch_add(1, Relaxed).wrapping_mul(0x9e37_79b9) >> 24) as u8);
    }

    fn barrier(&self) {
        // Taken out while it runs, because the other side has barriers too.
        if let Some(mut other_side) = BETWEEN_ACCESSES.take() {
            other_side();
            BETWEEN_ACCESSES.set(Some(other_side));
        }
    }

    fn ring_doorbell(&self) {
        self.0.iter().for_each(|doorbell| doorbell.ring().unwrap());
    }
}

/// The host's side of a window.
struct Dialler(&'static Window<Board>);

impl Network for Dialler {
    type Link = WindowLink<Board, &'static Window<Board>>;
    type Port = WindowPort;

    const REPORTS_READY: bool = false;

    fn dial(&mut self, _: &mut WindowPort, _: SocketAddr, _: u32) -> Result<Self::Link, Fault> {
        Ok(WindowLink::dial(self.0, 1_000_000_000))
    }

    fn loopback(&mut self) -> Result<Self::Link, Fault> {
        Err(Fault::Unsupported)
    }

    fn accept(&mut self, _: &mut WindowPort) -> Option<Self::Link> {
        None
    }

    fn now(&mut self) -> u64 {
        0
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.0.bus().random(bytes);
    }
}

struct Everything;

impl Features for Everything {
    const RMA: bool = true;
    const ATOMICS: bool = true;
    const TRIGGERS: bool = true;
    const JOB_KEY: bool = true;
}

type Host = Endpoint<Dialler, 2, 40, 8, Everything>;
type Device<F> = Endpoint<WindowNetwork<'static, Board, 1>, 2, 40, 8, F, 2>;

fn leak<T>(value: T) -> &'static mut T {
    Box::leak(Box::new(value))
}

fn bytes(content: &[u8]) -> &'static mut [u8] {
    content.to_vec().leak()
}

fn port_named(name: &str) -> WindowPort {
    // SAFETY: the memory is leaked, and only this window knows of it.
    let window = unsafe { Window::new(vec![0u32; 1024].leak().as_mut_ptr().cast(), 4096, Board(None)) };
    WindowNetwork::new([&window]).port(name.parse().unwrap())
}

struct Pair<F: Features + 'static> {
    host: &'static mut Host,
    device: &'static mut Device<F>,
    to_device: Request,
    wire: &'static Wire,
}

thread_local! {
    /// The host's side of the newest pair's window.
    static HOST_WINDOW: Cell<Option<&'static Window<Board>>> = const { Cell::new(None) };
}

impl<F: Features> Pair<F> {
    fn with(
        host_key: Option<&[u8]>,
        open: impl FnOnce(
            &'static mut MaybeUninit<Device<F>>,
            WindowNetwork<'static, Board, 1>,
            WindowPort,
        ) -> Result<&'static mut Device<F>, SetupError>,
    ) -> Self {
        let (start, wire) = (vec![0u32; 1024].leak().as_mut_ptr().cast(), &*leak(Wire::default()));
        // SAFETY: the memory is leaked, and only the two windows know of it.
        let window = |doorbell| &*leak(unsafe { Window::new(start, 4096, Board(doorbell)) });
        let network = WindowNetwork::new([window(None)]);
        let [host_name, device_name] = ["192.0.2.1:1", "192.0.2.2:1"].map(|name| name.parse().unwrap());
        let (host_port, device_port) = (network.port(host_name), network.port(device_name));
        let (place, dialler) = (leak(MaybeUninit::uninit()), Dialler(window(Some(Doorbell::new(wire)))));
        HOST_WINDOW.set(Some(dialler.0));
        let host = match host_key {
            Some(key) => Host::open_with_key(place, dialler, host_port, key).unwrap(),
            None => Host::open(place, dialler, host_port).unwrap(),
        };
        let to_device = Request::new(host.insert(device_name).unwrap());
        Self { host, device: open(leak(MaybeUninit::uninit()), network, device_port).unwrap(), to_device, wire }
    }

    fn new() -> Self {
        Self::with(None, Device::open)
    }

    /// Runs both sides until they are idle, and returns what ended on the host and on the device.
    fn settle(&mut self) -> (Vec<Finished>, Vec<Finished>) {
        let (mut on_host, mut on_device) = (Vec::new(), Vec::new());
        for _ in 0..500 {
            on_host.extend(self.host.poll());
            on_device.extend(self.device.poll());
        }
        (on_host, on_device)
    }

    /// Another host takes over the newest pair's window, and the old one is never heard of again.
    fn reset_host(&mut self) {
        let dialler = Dialler(HOST_WINDOW.get().unwrap());
        self.host = Host::open(leak(MaybeUninit::uninit()), dialler, port_named("192.0.2.1:1")).unwrap();
        self.to_device = Request::new(self.host.insert("192.0.2.2:1".parse().unwrap()).unwrap());
    }

    fn host_result(&mut self) -> Finished {
        let [finished] = self.settle().0.try_into().unwrap();
        finished
    }
}

#[test]
fn each_buffer_comes_back_with_its_own_context() {
    let mut pair = Pair::<Messages>::new();
    let message = |number: u64| (0..number * number * 50).map(|at| (at + number) as u8).collect::<Vec<_>>();
    let mut homes = Vec::new();
    for number in 0..32 {
        let buffer = bytes(&[0; 50_000]);
        homes.push(buffer.as_ptr());
        pair.device.receive(Request::new(Addr::ANY).tag(number).context(number), buffer).unwrap();
    }
    let refused = pair.device.receive(Request::new(Addr::ANY), bytes(b"one too many")).unwrap_err();
    assert_eq!((refused.error, &*refused.buffer), (PostError::Busy, &b"one too many"[..]));

    for number in (0..32).rev() {
        let message = message(number);
        pair.host.send(pair.to_device.tag(number).context(number), bytes(&message), message.len()).unwrap();
        let (sent, received) = pair.settle();
        let ([sent], [received]) = (&sent[..], &received[..]) else { panic!("message {number}") };
        assert_eq!((sent.completion.context, received.completion.context), (number, number));
        assert_eq!(received.buffer.as_ptr(), homes[number as usize]);
        assert!(received.buffer[..received.completion.len] == message && *sent.buffer == message);
    }
}

#[test]
fn bad_requests_give_the_buffer_back() {
    static NEVER: Counter = Counter::new();
    let Pair { device, .. } = Pair::<Messages>::new();
    let myself = Request::new(device.insert("192.0.2.2:1".parse().unwrap()).unwrap());
    for (request, len, error) in [
        (myself, 5, PostError::TooLong),
        (Request::new(Addr::from_raw(1)), 4, PostError::UnknownAddress),
        (myself.after(&NEVER, 1), 4, PostError::Unsupported),
    ] {
        let refused = device.send(request, bytes(b"mine"), len).unwrap_err();
        assert_eq!((refused.error, &*refused.buffer), (error, &b"mine"[..]));
    }

    device.receive(Request::new(Addr::ANY).context(9), bytes(b"mine")).unwrap();
    assert!(!device.cancel(8) && device.cancel(9));
    let finished = device.poll().unwrap();
    assert_eq!((finished.completion.fault, &*finished.buffer), (Some(Fault::Canceled), &b"mine"[..]));
}

#[test]
fn a_region_is_written_read_and_changed_until_it_is_closed() {
    static WRITES: Counter = Counter::new();
    let mut pair = Pair::<Everything>::new();
    let key = pair.device.register(bytes(&[0; 8]), Access::all(), None).unwrap();
    pair.device.count_region(key, Access::WRITE, &WRITES).unwrap();
    assert_eq!(pair.device.register(bytes(&[0]), Access::all(), Some(key)).unwrap_err().error, SetupError::KeyInUse);
    let at = |address| Remote { key, address };

    pair.host.write(pair.to_device, bytes(&[1, 2, 3]), 2, at(4)).unwrap();
    assert_eq!(pair.host_result().completion.fault, None);
    assert_eq!((pair.device.region(key).unwrap(), WRITES.value()), (&mut [0, 0, 0, 0, 1, 2, 0, 0][..], 1));

    pair.host.atomic(pair.to_device, (AtomicOp::Sum, Datatype::U8), bytes(&[10, 20]), 2, at(4)).unwrap();
    assert_eq!(pair.host_result().buffer, [1, 2]);
    let swap = (AtomicOp::SwapIfEqual, Datatype::U8);
    pair.host.atomic(pair.to_device, swap, bytes(&[7, 7, 11, 0]), 2, at(4)).unwrap();
    assert_eq!(pair.host_result().buffer[..2], [11, 22]);
    pair.host.read(pair.to_device, bytes(&[9; 3]), 2, at(4)).unwrap();
    assert_eq!(pair.host_result().buffer, [7, 22, 9]);

    let memory = pair.device.deregister(key).unwrap();
    pair.host.write(pair.to_device, bytes(&[5]), 1, at(0)).unwrap();
    assert_eq!((pair.host_result().completion.fault, memory[0]), (Some(Fault::BadKey), 0));
}

#[test]
fn a_device_without_rma_says_so() {
    let mut pair = Pair::<Messages>::new();
    pair.host.write(pair.to_device, bytes(&[5]), 1, Remote { key: 1, address: 0 }).unwrap();
    assert_eq!(pair.host_result().completion.fault, Some(Fault::Unsupported));
}

#[test]
fn only_the_right_job_key_gets_in() {
    for (key, fault) in [(Some(&b"right"[..]), None), (Some(b"wrong"), Some(Fault::WrongJobKey))] {
        let open = |place, network, port| Device::open_with_key(place, network, port, b"right");
        let mut pair = Pair::<Everything>::with(key, open);
        pair.host.send(pair.to_device, bytes(b"hi"), 2).unwrap();
        assert_eq!(pair.host_result().completion.fault, fault);
    }
}

#[test]
fn a_wait_ends_at_its_deadline() {
    let (Pair { device, .. }, signal) = (Pair::<Messages>::new(), DelaySignal::new(Stopped, 300));
    assert!(device.wait(&signal, Some(1000)).is_none());
    assert_eq!(signal.now(), 1000);
}

#[derive(Default)]
struct Wakes(AtomicU32);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Polls `future` only when it was woken. `beside` is the rest of the world, and is told when to give it cause.
fn sleep_until<T>(future: impl Future<Output = T>, mut beside: impl FnMut(bool)) -> T {
    let (mut future, wakes) = (pin!(future), Arc::new(Wakes(AtomicU32::new(1))));
    let waker = Waker::from(Arc::clone(&wakes));
    for round in 0..200 {
        let is_woken = wakes.0.swap(0, Relaxed) > 0;
        assert!(!(is_woken && round == 100), "it never slept");
        if is_woken && let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            assert!(round > 100, "it ended too soon");
            return result;
        }
        beside(round == 100);
    }
    panic!("a wake-up was lost")
}

#[test]
fn a_sleeping_task_is_woken_by_the_doorbell_and_by_a_trigger() {
    static STEPS: Counter = Counter::new();
    let Pair { host, device, to_device, wire } = Pair::<Everything>::new();
    let mut line = InterruptLine::new(wire, Stopped);

    let mut source = Addr::ANY;
    for _ in ["as the link is made", "on the link"] {
        device.receive(Request::new(Addr::ANY), bytes(&[0; 4])).unwrap();
        let Ok(received) = sleep_until(device.wait_async(&mut line), |is_time| {
            assert!(host.poll().is_none() && (!is_time || host.inject(to_device, b"ring").is_ok()));
        });
        assert_eq!(received.buffer, b"ring");
        source = received.completion.source;
    }

    host.receive(Request::new(Addr::ANY), bytes(&[0; 4])).unwrap();
    device.send(Request::new(source).context(3).after(&STEPS, 1), bytes(b"...."), 4).unwrap();
    device.pending_buffer(3).unwrap().copy_from_slice(b"late");
    let Ok(sent) = sleep_until(device.wait_async(&mut line), |is_time| _ = is_time && STEPS.add(1));
    assert_eq!((sent.completion.context, sent.completion.fault), (3, None));
    assert_eq!((0..10).find_map(|_| host.poll()).unwrap().buffer, b"late");
}

/// The device takes a message and sleeps again before the host has rung for it, so that ring finds nothing.
#[test]
fn a_late_ring_does_not_use_up_the_next() {
    let Pair { host, device, to_device, wire } = Pair::<Messages>::new();
    let (received, wakes) = (&*leak(Cell::new(0)), Arc::new(Wakes::default()));
    let task = &*leak(RefCell::new(Box::pin(async move {
        loop {
            device.receive(Request::new(Addr::ANY), &mut []).unwrap();
            let Ok(_) = device.wait_async(&mut InterruptLine::new(wire, Stopped)).await;
            received.update(|count| count + 1);
        }
    })));
    let waker = &*leak(Waker::from(Arc::clone(&wakes)));
    let step = move || _ = task.borrow_mut().as_mut().poll(&mut Context::from_waker(waker));
    let mut exchange = |is_device_quick: bool| {
        BETWEEN_ACCESSES.set(is_device_quick.then(|| Box::new(step) as _));
        host.inject(to_device, &[]).unwrap();
        BETWEEN_ACCESSES.set(None);
        for _ in 0..100 {
            assert!(host.poll().is_none());
            if wakes.0.swap(0, Relaxed) > 0 {
                step();
            }
        }
        received.get()
    };
    step();
    assert_eq!([false, true, false].map(&mut exchange), [1, 2, 3]);
}
