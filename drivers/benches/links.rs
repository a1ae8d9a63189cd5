//! What the links alone can do, with no engine above them, between two threads on two cores.
//!
//! `cargo bench -p ringfab-drivers --features std --bench links -- [shm|tcp] [SIZE]...`

use std::hint::black_box;
use std::time::{Duration, Instant};

use ringfab_core::link::{Link, Network, Port, Transport};
use ringfab_drivers::{HostLink, HostNetwork, NetworkSettings, PortKind};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const HEAD: usize = 24;
const BURST: usize = 64;
const BATCHES: usize = 21;

/// One end, which sends and receives frames as the engine does.
struct End {
    link: HostLink,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

impl End {
    #[inline]
    fn send(&mut self, len: usize) {
        let (head, body) = ([len as u8; HEAD], &self.outgoing[..len]);
        if self.link.write_whole(&head, body) {
            return;
        }
        let mut sent = 0;
        while sent < HEAD + len {
            sent += self.link.write(&head[sent.min(HEAD)..], &body[sent.saturating_sub(HEAD)..]);
        }
    }

    fn flush(&mut self) {
        while !self.link.flush() {}
    }

    #[inline]
    fn receive(&mut self, len: usize) {
        while self.link.input().is_empty() {
            self.link.fetch().unwrap();
        }
        let (input, body) = (self.link.input(), &mut self.incoming[..len]);
        if input.len() >= HEAD + len {
            assert_eq!(input.first(), Some([len as u8; HEAD]));
            input.split(HEAD).1.copy_to(body);
            return self.link.consume(HEAD + len);
        }
        for mut rest in [&mut [0; HEAD], body] {
            while !rest.is_empty() {
                let count = self.link.read(rest).unwrap();
                rest = &mut rest[count..];
            }
        }
    }

    /// The median time for the leader to send `count` frames and get one of `reply` bytes back.
    fn exchange(&mut self, is_leader: bool, count: usize, len: usize, reply: usize) -> Duration {
        let rounds = (4_000_000 / (count * (len + 2000))).max(1) as u32;
        let mut times = [(); BATCHES].map(|()| {
            let start = Instant::now();
            for _ in 0..rounds {
                if is_leader {
                    (0..count).for_each(|_| self.send(black_box(len)));
                    self.flush();
                    self.receive(reply);
                } else {
                    (0..count).for_each(|_| self.receive(black_box(len)));
                    self.send(reply);
                    self.flush();
                }
            }
            start.elapsed() / rounds
        });
        times.sort();
        times[BATCHES / 2]
    }
}

fn run(link: HostLink, cpu: usize, is_leader: bool, sizes: &[usize]) {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).unwrap();
    let longest = sizes.iter().copied().max().unwrap_or(0);
    let mut end = End { link, outgoing: vec![1; longest], incoming: vec![2; longest] };
    for &len in sizes {
        let one_way = end.exchange(is_leader, 1, len, len).as_secs_f64() / 2.0;
        let rate = BURST as f64 / end.exchange(is_leader, BURST, len, 0).as_secs_f64();
        if is_leader {
            let (name, bandwidth) = (end.link.transport().name(), rate * len as f64 / 1e9);
            println!("{name} {len:>8} B {:>9.3} us {:>8.3} million/s {bandwidth:>7.2} GB/s", one_way * 1e6, rate / 1e6);
        }
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let mut sizes: Vec<usize> = arguments.iter().filter_map(|word| word.parse().ok()).collect();
    if sizes.is_empty() {
        sizes = vec![8, 64, 512, 4 << 10, 16 << 10, 64 << 10, 1 << 20];
    }
    let is_named = |transport: &Transport| arguments.iter().any(|word| word == transport.name());
    let all = [Transport::Shm, Transport::Tcp];
    let allowed = sched_getaffinity(None).unwrap();
    let [first, second, ..] = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect::<Vec<_>>()[..] else {
        panic!("this needs two cores");
    };
    for transport in all.into_iter().filter(|transport| is_named(transport) || !all.iter().any(is_named)) {
        let settings = NetworkSettings::default().with_transports(transport).with_interface("lo".parse().unwrap());
        let mut network = HostNetwork::new(settings).unwrap();
        let mut port = network.open_port(PortKind::Listener, None, None).unwrap();
        let name = port.name();
        let mut near = network.dial(&mut port, name, 0).unwrap();
        let mut far = std::iter::repeat_with(|| network.accept(&mut port)).flatten().next().unwrap();
        network.watch_link(&mut near, 0).and(network.watch_link(&mut far, 1)).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| run(near, first, true, &sizes));
            scope.spawn(|| run(far, second, false, &sizes));
        });
    }
}
