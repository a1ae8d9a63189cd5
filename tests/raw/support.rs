use std::os::fd::BorrowedFd;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use ringfab::raw::{
    Addr, AddressVector, Bindings, Completion, CompletionQueue, Counted, Counter, Domain, DomainBuilder, Endpoint,
    EndpointConfig, EndpointKind, Operation, PostError, Segment, ThreadSafe, Threading, Transport,
};
use ringfab_std::sys::wait_readable;

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const BRIEFLY: Duration = Duration::from_millis(100);
pub const TRANSPORTS: [Transport; 2] = [Transport::Shm, Transport::Tcp];

/// Fails a test that hangs, so that its waits need no deadline that could hide a lost wake-up.
pub fn watched(test: impl FnOnce() + Send + 'static) {
    let (done, finished) = mpsc::channel::<()>();
    let test = thread::spawn(move || {
        let _done = done;
        test();
    });
    assert_eq!(finished.recv_timeout(2 * PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected), "the test hangs");
    test.join().unwrap();
}

pub fn on_each_transport(test: fn(Transport)) {
    watched(move || TRANSPORTS.into_iter().for_each(test));
}

/// The peer time-out is long, so that its timer cannot cover for a lost wake-up.
pub fn builder(transport: Transport) -> DomainBuilder {
    Domain::builder().interface("lo".parse().unwrap()).transports(transport).peer_timeout(Duration::from_secs(3_600))
}

/// Waits that go straight to sleep run the sleep protocol far more often.
pub fn sleepy(transport: Transport) -> DomainBuilder {
    builder(transport).spin(Duration::ZERO)
}

/// A reliable endpoint with one queue, and a counter of its receives.
pub struct Station<T: Threading = ThreadSafe> {
    pub endpoint: Endpoint<T>,
    pub queue: CompletionQueue<T>,
    pub received: Counter<T>,
    pub vector: AddressVector<T>,
    pub domain: Domain<T>,
}

impl<T: Threading> Station<T> {
    pub fn on(domain: &Domain<T>) -> Self {
        Self::with_queue(domain.completion_queue(0).unwrap())
    }

    pub fn with_queue(queue: CompletionQueue<T>) -> Self {
        let domain = queue.domain().clone();
        let (received, vector) = (domain.counter().unwrap(), domain.address_vector().unwrap());
        let mut config = EndpointConfig::new(EndpointKind::Reliable);
        config.vector = Some(vector.clone());
        config.bindings = Bindings::to_queue(&queue);
        config.bindings.count(Counted::Receive, &received);
        Self { endpoint: domain.endpoint(config).unwrap(), queue, received, vector, domain }
    }

    pub fn address_of(&self, other: &Station<impl Threading>) -> Addr {
        self.vector.insert(other.endpoint.name()).unwrap()
    }

    /// Posts a receive for a message of no bytes, which needs no buffer.
    pub fn expect(&self, context: u64) {
        // SAFETY: no memory is lent.
        self.retry(|| unsafe { self.endpoint.receiver().receive(&Operation::new(Addr::ANY, context), &[]) });
    }

    /// Injects a message of no bytes.
    pub fn nudge(&self, peer: Addr) {
        self.retry(|| self.endpoint.inject(&Operation::new(peer, 0), &[]));
    }

    pub fn send(&self, peer: Addr, context: u64, bytes: &'static [u8]) {
        // SAFETY: the bytes never change or go away.
        self.retry(|| unsafe { self.endpoint.send(&Operation::new(peer, context), &[Segment::of(bytes)]) });
    }

    pub fn retry(&self, mut post: impl FnMut() -> Result<(), PostError>) {
        while post().map_err(|error| assert_eq!(error, PostError::Busy)).is_err() {
            self.domain.progress();
        }
    }

    /// Blocks, with no deadline, for the next success.
    pub fn next(&self) -> Completion {
        let mut next = None;
        assert_eq!(self.queue.wait_read_with(1, 1, None, |_, entry| next = Some(*entry)), Ok(Ok(1)));
        next.unwrap()
    }
}

impl Station {
    pub fn open(settings: DomainBuilder) -> Self {
        Self::on(&settings.open().unwrap())
    }
}

/// Sends one message, and drives both sides until it has arrived, so that their link is up.
pub fn link(from: &Station<impl Threading>, to: &Station<impl Threading>) -> Addr {
    let peer = from.address_of(to);
    to.expect(0);
    from.nudge(peer);
    while to.queue.read().is_none() {
        from.domain.progress();
    }
    peer
}

pub fn fires(fd: BorrowedFd<'_>, within: Duration) -> bool {
    wait_readable(fd, Some(Instant::now() + within)).unwrap()
}

/// Pauses for up to 60 microseconds, so that events fall on every step of a waiter's way to sleep.
pub fn jitter(seed: &mut u64) {
    *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
    let until = Instant::now() + Duration::from_nanos((*seed >> 33) % 60_000);
    while Instant::now() < until {
        std::hint::spin_loop();
    }
}

const ROLE: &str = "RINGFAB_TEST_CHILD";

/// Whether this process was started by [`child`].
pub fn is_child() -> bool {
    std::env::var_os(ROLE).is_some()
}

/// A process that runs the named test again, for it to take the child's part.
pub fn child(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env(ROLE, std::process::id().to_string());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}
