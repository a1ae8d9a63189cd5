//! One link over four shaped cables, which are cut and mended.

use std::time::{Duration, Instant};

use ringfab::{Addr, Buffer, Transport};

use crate::hosts::TwoHosts;
use crate::process::Process;
use crate::server::{ANSWER, Command, LONGEST};
use crate::support::{PATIENCE, Station, Way, eventually, sleepy};

const CABLES: usize = 4;
const RAILS: &str = "10.0.0.0/16";

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    /// The cable is pulled.
    Cut,
    /// Packets leave both hosts and reach nobody.
    Silence,
}

impl Trouble {
    fn set(self, hosts: &TwoHosts, cable: usize, is_on: bool) {
        for (host, other) in [(0, 2), (1, 1)] {
            let neighbour = format!("10.0.{cable}.{other} dev cable{cable}");
            match (self, is_on) {
                (Self::Cut, _) if host == 0 => {}
                (Self::Cut, _) => {
                    hosts.ip(host, &format!("link set cable{cable} {}", if is_on { "down" } else { "up" }))
                }
                (Self::Silence, true) => hosts.ip(host, &format!("neighbour replace {neighbour} lladdr 2:0:0:0:0:1")),
                (Self::Silence, false) => hosts.ip(host, &format!("neighbour delete {neighbour}")),
            }
        }
    }
}

/// The bytes that each cable of this thread's host has received and sent.
fn carried() -> [[u64; 2]; CABLES] {
    let table = std::fs::read_to_string("/proc/thread-self/net/dev").unwrap();
    std::array::from_fn(|cable| {
        let (_, row) = table.split_once(&format!("cable{cable}:")).unwrap();
        [0, 8].map(|column| row.split_whitespace().nth(column).unwrap().parse().unwrap())
    })
}

struct Client {
    station: Station,
    server: Addr,
    process: Process,
    pattern: Vec<u8>,
    echoes: usize,
}

impl Client {
    /// The peer time-out is longer than any wait here, so it rescues nothing.
    fn new(hosts: &TwoHosts, resumes: bool, encrypts: bool) -> Self {
        for (host, cable) in (0..2).flat_map(|host| (0..CABLES).map(move |cable| (host, cable))) {
            hosts.tc(host, &format!("qdisc add dev cable{cable} root tbf rate 200mbit burst 64k latency 20ms"));
        }
        hosts.enter(1);
        let settings = [
            &format!("FI_RINGFAB_RAILS={RAILS}"),
            &format!("FI_RINGFAB_RESUME={resumes}"),
            &format!("FI_RINGFAB_ENCRYPT={encrypts}"),
            "FI_RINGFAB_KEY=the key of the rails tests",
            "FI_RINGFAB_PEER_TIMEOUT=600",
            "bind=10.0.0.2:0",
        ];
        let process = Process::start(Transport::Tcp, &settings);
        hosts.enter(0);
        let domain = sleepy(Transport::Tcp).rails(RAILS.parse().unwrap()).resume(resumes).encrypt(encrypts);
        let domain = domain.job_key("the key of the rails tests").peer_timeout(Duration::from_secs(600));
        let mut station = Station::open(domain, ([10, 0, 0, 1], 0).into(), Way::Queue);
        let (server, mut pattern) = (station.meet(process.name), vec![0; 2 * LONGEST]);
        fastrand::Rng::with_seed(1).fill(&mut pattern);
        Self { station, server, process, pattern, echoes: 0 }
    }

    /// No two echoes are alike, so one that is lost or repeated shows.
    fn echo(&mut self, len: usize, meanwhile: impl FnOnce()) {
        self.echoes += 1;
        let (bytes, endpoint) = (&self.pattern[self.echoes..][..len], &self.station.endpoint);
        endpoint.receive(Buffer::zeroed(len)).tag(ANSWER).from(self.server).try_post(0).unwrap();
        endpoint.send(self.server, bytes).tag(Command::Echo as u64).try_post(0).unwrap();
        meanwhile();
        let answer = self.station.next();
        assert!(answer.fault().is_none() && answer.bytes() == bytes, "{:?}", answer.fault());
        assert_eq!(self.station.endpoint.transmit_queue().read(PATIENCE).unwrap().fault(), None);
    }

    /// Echoes until each of the cables has carried far more than greetings and acknowledgements, both ways.
    fn spread_over(&mut self, cables: impl Iterator<Item = usize> + Clone) {
        let (start, before) = (Instant::now(), carried());
        let has_share =
            |cable: usize| (0..2).all(|way| carried()[cable][way] - before[cable][way] > LONGEST as u64 / 4);
        while !cables.clone().all(has_share) {
            assert!(start.elapsed() < PATIENCE, "the cables went from {before:?} to {:?}", carried());
            self.echo(LONGEST, || ());
        }
    }
}

pub fn a_rail_that_is_missing_holds_up_nothing_and_joins_later(_: Transport) {
    let hosts = TwoHosts::new(CABLES);
    hosts.visit(|| {
        Trouble::Cut.set(&hosts, 2, true);
        Trouble::Silence.set(&hosts, 3, true);
        let mut client = Client::new(&hosts, false, false);
        client.spread_over(0..2);
        Trouble::Cut.set(&hosts, 2, false);
        Trouble::Silence.set(&hosts, 3, false);
        client.spread_over(0..CABLES);
        client.process.await_log("rail 10.0.3.2 -> 10.0.3.1 has joined");
    });
}

/// The first connection's rail goes first, under a short message.
pub fn a_lost_rail_loses_nothing_and_is_used_again(_: Transport, trouble: Trouble) {
    let hosts = TwoHosts::new(CABLES);
    hosts.visit(|| {
        let mut client = Client::new(&hosts, true, false);
        for (lost, len) in [(0, 16), (2, LONGEST)] {
            client.spread_over(0..CABLES);
            let start = Instant::now();
            client.echo(len, || trouble.set(&hosts, lost, true));
            client.echo(len, || ());
            client.spread_over((0..CABLES).filter(|cable| *cable != lost));
            println!("{trouble:?} on cable {lost}: the others took over within {:.2?}", start.elapsed());
            trouble.set(&hosts, lost, false);
        }
        client.spread_over(0..CABLES);
    });
}

pub fn a_rail_that_loses_long_packets_is_rested(_: Transport) {
    let hosts = TwoHosts::new(CABLES);
    hosts.visit(|| {
        let mut client = Client::new(&hosts, true, false);
        // A packet that is longer than the burst is dropped.
        hosts.tc(1, "qdisc replace dev cable1 root tbf rate 200mbit burst 1000 latency 20ms");
        eventually("the rail rests", || {
            client.echo(LONGEST, || ());
            client.process.log().contains("rail 10.0.1.2 -> 10.0.1.1 keeps going silent")
        });
        client.spread_over([0, 2, 3].into_iter());
    });
}

pub fn streams_leave_descriptors_for_new_peers(transport: Transport) {
    let process = Process::start(transport, &["FI_RINGFAB_STREAMS=16"]);
    let quarter = process.descriptors() / 3 + 3;
    process.limit_descriptors(4 * quarter);
    let mut station = Station::open(sleepy(transport).streams(16), ([127, 0, 0, 1], 0).into(), Way::Queue);
    let server = station.meet(process.name);
    eventually("the streams have stopped short of the limit", || {
        assert_eq!(station.ask(server, Command::Echo, 1), 1);
        process.log().contains("links go without some rails") && process.descriptors() < 4 * quarter - 3
    });
}

pub fn an_encrypted_link_finds_its_last_rail(_: Transport) {
    let hosts = TwoHosts::new(CABLES);
    hosts.visit(|| {
        let mut client = Client::new(&hosts, true, true);
        (0..3).for_each(|cable| Trouble::Silence.set(&hosts, cable, true));
        client.echo(40_000, || ());
    });
}
