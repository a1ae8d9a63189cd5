//! Many peers, peers that come and go, and more messages than anyone asked for.

use std::net::SocketAddr;
use std::time::Duration;

use ringfab::{Buffer, CompletionQueue, DomainBuilder, Endpoint, Transport};

use crate::process::Process;
use crate::server::{ANSWER, Command, UNEXPECTED};
use crate::support::{ANY_PORT, PATIENCE, Station, eventually, sleepy};

/// Endpoints that share a queue.
pub struct Crowd {
    pub endpoints: Vec<Endpoint>,
    pub queue: CompletionQueue,
}

impl Crowd {
    pub fn new(domain: DomainBuilder, count: usize) -> Self {
        let domain = domain.linger(Duration::ZERO).open().unwrap();
        let queue = domain.completion_queue(64).unwrap();
        Self {
            endpoints: (0..count).map(|_| domain.endpoint().bind(ANY_PORT).queue(&queue).open().unwrap()).collect(),
            queue,
        }
    }

    /// All ask at once for an echo of `len` bytes, and all get their own.
    pub fn echo(&self, server: SocketAddr, len: usize) {
        for (number, endpoint) in (0..).zip(&self.endpoints) {
            endpoint.receive(Buffer::zeroed(len)).tag(ANSWER).try_post(number).unwrap();
            let send = endpoint.send(endpoint.insert(server).unwrap(), vec![number as u8; len]);
            send.tag(Command::Echo as u64).quiet().try_post(number).unwrap();
        }
        for _ in &self.endpoints {
            let answer = self.queue.read(PATIENCE).unwrap().into_result().unwrap();
            assert!(answer.bytes() == vec![answer.context() as u8; len]);
        }
    }
}

pub fn many_peers_fit_one_endpoint(transport: Transport) {
    let count = if transport == Transport::Tcp { 1000 } else { 64 };
    let (process, mut station) = (Process::start(transport, &[]), Station::new(transport));
    let server = station.meet(process.name);
    let (before, crowd) = (station.ask(server, Command::Heap, 0), Crowd::new(sleepy(transport), count));
    crowd.echo(process.name, 8);
    crowd.echo(process.name, 1000);
    assert_eq!(station.ask(server, Command::Peers, 0), count as u64 + 1);
    let each = (station.ask(server, Command::Heap, 0) - before) / count as u64;
    println!("{count} idle {} peers take {each} bytes of heap each", transport.name());
    assert!(each <= 32 << 10);
}

pub fn a_crowd_with_a_job_key_gets_through_few_handshake_slots(transport: Transport) {
    let process = Process::start(transport, &["handshakes=16", "FI_RINGFAB_KEY=crowd"]);
    Crowd::new(sleepy(transport).job_key("crowd"), 300).echo(process.name, 8);
    assert!(process.log().contains("too many handshakes"));
}

pub fn clients_come_and_go_and_leave_nothing(transport: Transport) {
    let (process, mut station) = (Process::start(transport, &[]), Station::new(transport));
    let server = station.meet(process.name);
    let mut holdings_after = |clients: usize| {
        for client in 0..clients {
            // Half say goodbye, and half just hang up.
            if client % 2 == 0 {
                Station::new(transport).meet(process.name);
            } else {
                Crowd::new(sleepy(transport), 1).echo(process.name, 8);
            }
        }
        eventually("the clients are forgotten", || station.ask(server, Command::Peers, 0) == 1);
        (station.ask(server, Command::Heap, 0), process.descriptors(), process.mappings())
    };
    let (before, after) = (holdings_after(50), holdings_after(1000));
    // A table may grow by a step, if more clients overlap than before. A leak of 32 bytes each would show.
    assert!(
        after.0 < before.0 + 32_000 && after.1 == before.1 && after.2 <= before.2 + 2,
        "{before:?} became {after:?}"
    );
}

pub fn a_flood_stays_within_the_budget_and_arrives_in_order(transport: Transport) {
    const COUNT: u64 = 30_000;
    const BUDGET: usize = 2 << 20;
    let settings = ["FI_RINGFAB_UNEXPECTED_BYTES=2M"];
    let (process, mut flooder, mut station) =
        (Process::start(transport, &settings), Station::new(transport), Station::new(transport));
    let (target, server) = (flooder.meet(process.name), station.meet(process.name));
    let before = station.ask(server, Command::Heap, 0);
    for number in 0..COUNT {
        let bytes = vec![number as u8; [1, 1000, 4096][number as usize % 3]];
        flooder.endpoint.send(target, bytes).tag(UNEXPECTED).data(number).try_post(number).unwrap();
    }
    let sends = flooder.endpoint.transmit_queue();
    let early = std::iter::from_fn(|| sends.read(Duration::from_millis(300)).ok()).count() as u64;
    assert!(early < COUNT / 4, "the sender was not held back");
    let growth = station.ask(server, Command::Heap, 0) - before;
    println!("a flood of 51 MB over {} holds {growth} bytes", transport.name());
    // A table may be twice as long as what it holds.
    assert!(growth as usize <= 2 * BUDGET);

    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(station.ask(server, Command::TakeFlood, COUNT), COUNT));
        (early..COUNT).for_each(|_| assert_eq!(sends.read(PATIENCE).unwrap().fault(), None));
    });
}
