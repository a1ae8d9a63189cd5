//! An endpoint with every way to wait for its receives.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use ringfab::{
    Addr, Buffer, Completion, CompletionFlags, Counter, Domain, DomainBuilder, Endpoint, Fault, PollSet, Progress,
    Transport, WaitSet,
};
use rustix::event::{PollFd, PollFlags, poll};

use crate::executor::block_on;
use crate::server::{ANSWER, Command};

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const ANY_PORT: ([u8; 4], u16) = ([127, 0, 0, 1], 0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Queue,
    Counter,
    PollSet,
    WaitSet,
    Descriptor,
    Future,
}

impl Way {
    pub const ALL: [Self; 6] =
        [Self::Queue, Self::Counter, Self::PollSet, Self::WaitSet, Self::Descriptor, Self::Future];
}

/// A domain that sleeps at once when it has nothing to do.
pub fn sleepy(transport: Transport) -> DomainBuilder {
    Domain::builder().transports(transport).spin(Duration::ZERO)
}

/// A number from the environment, for the long runs.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came about that {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub struct Station {
    pub endpoint: Endpoint,
    way: Way,
    received: Counter,
    taken: u64,
    poll_set: PollSet,
    wait_set: WaitSet,
    /// How long a wait may last; `None` is for ever.
    pub patience: Option<Duration>,
}

impl Station {
    pub fn new(transport: Transport) -> Self {
        Self::open(sleepy(transport), ANY_PORT.into(), Way::Queue)
    }

    pub fn open(domain: DomainBuilder, name: SocketAddr, way: Way) -> Self {
        let domain =
            domain.progress(if way == Way::Future { Progress::Thread } else { Progress::Manual }).open().unwrap();
        let (received, poll_set, wait_set) = (domain.counter().unwrap(), domain.poll_set().unwrap(), WaitSet::new());
        let (sends, receives) = (domain.completion_queue(64).unwrap(), domain.completion_queue(64).unwrap());
        let builder = domain.endpoint().bind(name).transmit_queue(&sends).receive_queue(&receives);
        let endpoint = builder.counter(&received, CompletionFlags::RECEIVE).open().unwrap();
        poll_set.add(&receives, 0).unwrap();
        wait_set.add(&receives).unwrap();
        Self { endpoint, way, received, taken: 0, poll_set, wait_set, patience: Some(PATIENCE) }
    }

    /// Sleeps until a receive ends. A wait that has to be ended by its time-out is a stall, even if the entry is there.
    pub fn next(&mut self) -> Completion {
        let (queue, start) = (self.endpoint.receive_queue(), Instant::now());
        self.taken += 1;
        let mut entry = None;
        while entry.is_none() {
            match self.way {
                Way::Queue => queue.wait(1, self.patience).unwrap(),
                Way::Counter => self.received.wait(self.taken, self.patience).unwrap(),
                Way::PollSet => _ = self.poll_set.wait(&mut [0], self.patience).unwrap(),
                Way::WaitSet => self.wait_set.wait(self.patience).unwrap(),
                Way::Descriptor => {
                    let (fd, limit) = (queue.fd().unwrap(), self.patience.map(|limit| limit.try_into().unwrap()));
                    if queue.try_wait() {
                        poll(&mut [PollFd::new(&fd, PollFlags::IN)], limit.as_ref()).unwrap();
                    }
                }
                Way::Future => entry = Some(block_on(queue.read_async(), self.patience)),
            }
            entry = entry.or_else(|| queue.try_read());
            assert!(self.patience.is_none_or(|limit| start.elapsed() < limit), "a wait has stalled");
        }
        entry.unwrap()
    }

    /// Has a server carry out a command, and returns its answer.
    pub fn ask(&mut self, server: Addr, command: Command, argument: u64) -> u64 {
        self.try_ask(server, command, argument).unwrap()
    }

    pub fn try_ask(&mut self, server: Addr, command: Command, argument: u64) -> Result<u64, Fault> {
        let sent = self.endpoint.send(server, &argument.to_le_bytes()[..]).tag(command as u64).wait(PATIENCE);
        sent.map_err(|failed| failed.completion().and_then(Completion::fault).expect("a send has stalled"))?;
        self.endpoint.receive(Buffer::zeroed(8)).tag(ANSWER).from(server).try_post(0).unwrap();
        let answer = self.next();
        answer.fault().map_or_else(|| Ok(u64::from_le_bytes(answer.bytes().try_into().unwrap())), Err)
    }

    /// Returns the address of a server, which has answered.
    pub fn meet(&mut self, name: SocketAddr) -> Addr {
        let server = self.endpoint.insert(name).unwrap();
        assert_eq!(self.ask(server, Command::Echo, 7), 7);
        server
    }
}

/// A delay of up to a few microseconds, and now and then one that is long enough for the peer to fall asleep.
pub fn jitter(random: &mut fastrand::Rng) {
    match random.u8(..32) {
        0 => thread::sleep(Duration::from_micros(random.u64(..100))),
        1..4 => thread::yield_now(),
        _ => (0..random.u32(..300)).for_each(|_| std::hint::spin_loop()),
    }
}
