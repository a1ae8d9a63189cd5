//! What a case runs in: the domains of one link, all driven from the case's thread.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use ringfab::hooks::{Faults, Stats, Trace};
use ringfab::operation::{self, Operation};
use ringfab::{
    Addr, Buffer, Completion, CompletionFlags, CompletionQueue, Counter, Domain, DomainBuilder, Endpoint,
    EndpointBuilder, Event, EventKind, EventQueue, Failed, Fault, PostError, Progress, Ticket, Transport,
};

static IS_SLOW: LazyLock<bool> = LazyLock::new(|| env::var_os("RINGFAB_TEST_SLOW").is_some());

/// Long enough for anything that is going to happen at all.
pub fn patience() -> Duration {
    Duration::from_secs(if *IS_SLOW { 120 } else { 30 })
}

/// A number of rounds or bytes, cut down for a slow machine.
pub fn scaled(amount: usize) -> usize {
    if *IS_SLOW { amount.div_ceil(8) } else { amount }
}

/// A length that no link sends eagerly, and that no chunk size divides.
pub const LONG: usize = (300 << 10) + 7;

/// `len` bytes that differ with `seed`.
pub fn pattern(len: usize, seed: u64) -> Buffer {
    let mut buffer = Buffer::zeroed(len);
    ringfab::pingpong::fill(&mut buffer, seed as u32);
    buffer
}

#[track_caller]
pub fn assert_pattern(bytes: &[u8], len: usize, seed: u64) {
    assert_eq!(bytes.len(), len);
    assert!(ringfab::pingpong::is_intact(bytes, seed as u32), "message {seed} of {len} bytes is damaged");
}

/// Posts an operation that must be accepted, however often the faults hook pushes back.
pub trait Go {
    fn go(self, context: u64) -> Ticket;
}

impl<K: operation::Kind> Go for Operation<'_, K> {
    #[track_caller]
    fn go(self, context: u64) -> Ticket {
        self.post(context, patience()).unwrap()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Reliable,
    Connected,
    Datagram,
}

#[derive(Clone, Copy, Default)]
pub struct Wrappers {
    resume: bool,
    rails: bool,
    encrypt: bool,
}

impl Wrappers {
    pub fn named(list: &str) -> Self {
        list.split('+').fold(Self::default(), |all, name| match name {
            "resume" => Self { resume: true, ..all },
            "rails" => Self { rails: true, ..all },
            "encrypt" => Self { encrypt: true, ..all },
            _ => panic!("{name} is not a wrapper"),
        })
    }

    fn apply(self, mut builder: DomainBuilder) -> DomainBuilder {
        if self.resume {
            builder = builder.resume(true);
        }
        if self.rails {
            builder = builder.rails(any_port().ip().to_string().parse().unwrap()).streams(3);
        }
        if self.encrypt { builder.encrypt(true).job_key("conformance") } else { builder }
    }
}

pub struct World {
    pub link: Transport,
    wrappers: Wrappers,
    pub kind: Kind,
    is_hooked: bool,
    domains: RefCell<Vec<Domain>>,
}

/// An endpoint with one queue, and a counter for each kind of operation.
pub struct Side {
    pub endpoint: Endpoint,
    pub peer: Addr,
    pub parts: Parts,
}

pub struct Parts {
    pub domain: Domain,
    pub queue: CompletionQueue,
    pub events: EventQueue,
    pub sends: Counter,
    pub receives: Counter,
    pub writes: Counter,
    pub reads: Counter,
}

impl std::ops::Deref for Side {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.parts
    }
}

impl Parts {
    pub fn new(domain: Domain, queue_capacity: usize) -> Self {
        let [sends, receives, writes, reads] = [(); 4].map(|()| domain.counter().unwrap());
        let (queue, events) = (domain.completion_queue(queue_capacity).unwrap(), EventQueue::new(64).unwrap());
        Self { domain, queue, events, sends, receives, writes, reads }
    }

    pub fn endpoint(&self) -> EndpointBuilder {
        let builder = self.domain.endpoint().bind(any_port()).queue(&self.queue).events(&self.events);
        builder
            .counter(&self.sends, CompletionFlags::SEND)
            .counter(&self.receives, CompletionFlags::RECEIVE)
            .counter(&self.writes, CompletionFlags::WRITE)
            .counter(&self.reads, CompletionFlags::READ)
    }
}

pub fn any_port() -> SocketAddr {
    let address: IpAddr = env::var("RINGFAB_TEST_ADDRESS").as_deref().unwrap_or("127.0.0.1").parse().unwrap();
    (address, 0).into()
}

impl World {
    /// Runs `case`, and ends the whole process if it hangs.
    pub fn run(link: Transport, wrappers: Wrappers, kind: Kind, is_hooked: bool, case: fn(&World)) {
        let (_running, ended) = mpsc::channel::<()>();
        thread::spawn(move || {
            if ended.recv_timeout(patience() * 4) == Err(RecvTimeoutError::Timeout) {
                eprintln!("a {kind:?} case over {link} hangs");
                std::process::abort();
            }
        });
        case(&World { link, wrappers, kind, is_hooked, domains: RefCell::default() });
    }

    pub fn domain_builder(&self) -> DomainBuilder {
        let mut builder = self.wrappers.apply(Domain::builder().transports(self.link));
        let seed = self.domains.borrow().len() as u64;
        if let Ok(drivers) = env::var("RINGFAB_TEST_VERBS") {
            let mut verbs = ringfab::verbs::Settings::default();
            verbs.driver = drivers.split(',').cycle().nth(seed as usize).unwrap().parse().unwrap();
            builder = builder.network(move |network| network.with_verbs(verbs.clone()));
        }
        if self.is_hooked {
            builder = builder.hook(Trace::new(String::new())).hook(Stats::new()).hook(Faults::new(seed));
        }
        builder
    }

    /// The parts of a side whose domain moves whenever the case waits.
    pub fn parts(&self) -> Parts {
        self.parts_of(self.domain_builder(), 64)
    }

    pub fn parts_of(&self, builder: DomainBuilder, queue_capacity: usize) -> Parts {
        let domain = builder.open().unwrap();
        self.domains.borrow_mut().push(domain.clone());
        Parts::new(domain, queue_capacity)
    }

    pub fn pair(&self) -> (Side, Side) {
        self.join(self.parts(), self.parts())
    }

    /// A pair with automatic progress, for cases that block.
    pub fn automatic_pair(&self) -> (Side, Side) {
        let parts = || self.parts_of(self.domain_builder().progress(Progress::Thread), 64);
        self.join(parts(), parts())
    }

    pub fn join(&self, a: Parts, b: Parts) -> (Side, Side) {
        let ((first, to_second), (second, to_first)) = self.link_up((&a, a.endpoint()), (&b, b.endpoint()));
        (Side { endpoint: first, peer: to_second, parts: a }, Side { endpoint: second, peer: to_first, parts: b })
    }

    /// Opens two endpoints of this world's type, each with the address of the other.
    pub fn link_up(
        &self,
        (a, first): (&Parts, EndpointBuilder),
        (b, second): (&Parts, EndpointBuilder),
    ) -> ((Endpoint, Addr), (Endpoint, Addr)) {
        if self.kind != Kind::Connected {
            let (first, second) = (self.open(first), self.open(second));
            let (to_second, to_first) = (first.insert(second.name()).unwrap(), second.insert(first.name()).unwrap());
            return ((first, to_second), (second, to_first));
        }
        let listener = b.domain.listen(any_port(), &b.events, 0).unwrap();
        let first = first.connect(listener.name(), &[]).unwrap();
        let EventKind::ConnectionRequest(request) = self.event(b).kind else { panic!("expected a connection request") };
        let second = second.accept(&request, &[]).unwrap();
        assert!(matches!([self.event(a).kind, self.event(b).kind], [EventKind::Connected, EventKind::Connected]));
        ((first, Addr::ANY), (second, Addr::ANY))
    }

    /// Opens a connectionless endpoint of this world's type.
    pub fn open(&self, builder: EndpointBuilder) -> Endpoint {
        if self.kind == Kind::Datagram { builder.open_datagram() } else { builder.open() }.unwrap()
    }

    pub fn progress(&self) {
        self.domains.borrow().iter().for_each(Domain::progress);
    }

    /// Drives every domain until `look` finds something.
    #[track_caller]
    pub fn until<R>(&self, mut look: impl FnMut() -> Option<R>) -> R {
        let start = Instant::now();
        for round in 0u64.. {
            if let Some(found) = look() {
                return found;
            }
            assert!(start.elapsed() < patience(), "it did not happen in time");
            self.progress();
            // Some transports need the kernel, or another thread, to get this CPU.
            if round % 64 == 63 { thread::sleep(Duration::from_micros(200)) } else { thread::yield_now() }
        }
        unreachable!()
    }

    /// Lets whatever is under way arrive. Only checks that something did not happen may rest on this.
    pub fn settle(&self) {
        let (start, mut rounds) = (Instant::now(), 0..100);
        self.until(|| (rounds.next().is_none() && start.elapsed() > Duration::from_millis(10)).then_some(()));
    }

    /// Posts through real back-pressure, which only the other side's progress can lift.
    #[track_caller]
    pub fn retry(&self, buffer: Buffer, mut post: impl FnMut(Buffer) -> Result<Ticket, Failed<PostError>>) {
        let mut buffer = Some(buffer);
        self.until(|| match post(buffer.take().unwrap()) {
            Ok(_) => Some(()),
            Err(refused) => {
                assert_eq!(refused.error(), &PostError::Busy);
                buffer = Some(refused.into_buffer());
                None
            }
        });
    }

    #[track_caller]
    pub fn next(&self, queue: &CompletionQueue) -> Completion {
        self.until(|| queue.try_read())
    }

    /// The next completion, which must be the success of `context`.
    #[track_caller]
    pub fn success(&self, side: &Parts, context: u64) -> Completion {
        let completion = self.next(&side.queue);
        assert_eq!((completion.context(), completion.fault()), (context, None));
        completion
    }

    /// The next completion, which must be this failure of `context`.
    #[track_caller]
    pub fn failure(&self, side: &Parts, context: u64, fault: Fault) -> Completion {
        let completion = self.next(&side.queue);
        assert_eq!((completion.context(), completion.fault()), (context, Some(fault)));
        completion
    }

    /// The next `count` completions, all successes, in the order of their contexts.
    #[track_caller]
    pub fn successes(&self, side: &Parts, count: usize) -> Vec<Completion> {
        let mut all: Vec<_> = Vec::with_capacity(count);
        for _ in 0..count {
            all.push(self.next(&side.queue).into_result().unwrap());
        }
        all.sort_by_key(Completion::context);
        all
    }

    #[track_caller]
    pub fn assert_quiet(&self, side: &Parts) {
        self.settle();
        // The faults hook may hold an entry back for some reads.
        (0..20).for_each(|_| assert!(side.queue.try_read().is_none(), "an entry that nothing should have made"));
    }

    #[track_caller]
    pub fn event(&self, side: &Parts) -> Event {
        self.until(|| side.events.try_read())
    }

    #[track_caller]
    pub fn reach(&self, counter: &Counter, value: u64) {
        self.until(|| (counter.value() >= value).then_some(()));
        assert_eq!(counter.value(), value);
    }

    /// Carries one untagged message across, which also proves that all earlier ones have arrived.
    #[track_caller]
    pub fn exchange(&self, from: &Side, to: &Side) {
        const CONTEXT: u64 = 0xe8c4;
        to.endpoint.receive(Buffer::zeroed(16)).go(CONTEXT);
        from.endpoint.send(from.peer, "still here").go(CONTEXT);
        assert_eq!(self.success(to, CONTEXT).bytes(), b"still here");
        self.success(from, CONTEXT);
    }
}
