//! Networks and links on loopback, driven as the engine drives them.
#![allow(dead_code, reason = "each test program uses a part")]

use std::io::Read;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network, Port, Token, Transport};
use ringfab_drivers::{HostLink, HostNetwork, HostPort, NetworkSettings, PortKind, Transports};
use ringfab_std::sys::wait_readable;

/// How long anything that must happen may take.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// The shortest peer time-out.
pub const TIMEOUT: Duration = Duration::from_secs(2);
pub const RELIABLE: [Transport; 3] = [Transport::Tcp, Transport::Shm, Transport::Local];

pub fn settings(transports: impl Into<Transports>) -> NetworkSettings {
    NetworkSettings::default().with_transports(transports).with_interface("lo".parse().unwrap())
}

pub fn is_readable(network: &HostNetwork, within: Duration) -> bool {
    wait_readable(network, Some(Instant::now() + within)).unwrap()
}

pub fn is_quiet(network: &HostNetwork) -> bool {
    !is_readable(network, Duration::from_millis(50))
}

pub fn collect(network: &mut HostNetwork) -> Vec<Token> {
    network.collect();
    std::iter::from_fn(|| network.next_ready()).collect()
}

/// A network with one port.
pub struct Node {
    pub port: HostPort,
    pub network: HostNetwork,
}

impl Node {
    pub fn open(settings: NetworkSettings, kind: PortKind, address: Option<SocketAddr>) -> Self {
        let mut network = HostNetwork::new(settings).unwrap();
        let mut port = network.open_port(kind, address, None).unwrap();
        network.watch_port(&mut port, 0).unwrap();
        Self { port, network }
    }

    pub fn new(transports: impl Into<Transports>) -> Self {
        Self::open(settings(transports), PortKind::Listener, None)
    }

    pub fn name(&self) -> SocketAddr {
        self.port.name()
    }

    pub fn try_dial(&mut self, to: SocketAddr) -> Result<HostLink, Fault> {
        self.network.dial(&mut self.port, to, 0)
    }

    /// The fault of a dial, whether that is known at once or later.
    pub fn failed_dial(mut self, to: SocketAddr) -> Fault {
        self.try_dial(to).map_or_else(|fault| fault, |link| self.with(link).read_to_fault().1)
    }

    pub fn dial(mut self, to: SocketAddr) -> End {
        let link = self.try_dial(to).unwrap();
        self.with(link)
    }

    pub fn next_link(&mut self) -> HostLink {
        loop {
            assert!(is_readable(&self.network, PATIENCE), "no link came");
            if collect(&mut self.network).contains(&Token::Port(0))
                && let Some(link) = self.network.accept(&mut self.port)
            {
                return link;
            }
        }
    }

    pub fn accept(mut self) -> End {
        let link = self.next_link();
        self.with(link)
    }

    pub fn with(mut self, mut link: HostLink) -> End {
        self.network.watch_link(&mut link, 7).unwrap();
        End { link, node: self }
    }
}

/// A node with one link. It waits only by sleeping, so a lost wake-up fails the test.
pub struct End {
    pub link: HostLink,
    pub node: Node,
}

/// A pair whose bytes take their final path.
pub fn pair(transport: Transport) -> (End, End) {
    let (mut near, mut far) = new_pair(transport);
    finish_opening(&mut near.link, &mut far.link);
    (near, far)
}

/// Shared memory is handed over in five packets, which go in turns.
pub fn finish_opening(dialler: &mut HostLink, acceptor: &mut HostLink) {
    if dialler.transport() == Transport::Shm {
        for _ in 0..3 {
            dialler.notify();
            acceptor.notify();
        }
        assert!(dialler.is_quiet() && acceptor.is_quiet());
    }
}

/// A pair that has only just been accepted.
pub fn new_pair(transport: Transport) -> (End, End) {
    let server = Node::new(transport);
    let ends = (Node::new(transport).dial(server.name()), server.accept());
    assert_eq!((ends.0.link.transport(), ends.1.link.transport()), (transport, transport));
    ends
}

impl End {
    /// Says whether the link was reported.
    pub fn collect(&mut self) -> bool {
        let is_reported = collect(&mut self.node.network).contains(&Token::Link(7));
        if is_reported {
            self.link.notify();
        }
        is_reported
    }

    pub fn sleep(&mut self, wants_room: bool) {
        if self.link.arm(wants_room) {
            assert!(is_readable(&self.node.network, PATIENCE), "a wake-up was lost");
            self.collect();
        }
    }

    /// Clears old reports, and arms a link that has no work.
    pub fn settle(&mut self, wants_room: bool) {
        self.collect();
        assert!(self.link.arm(wants_room));
    }

    pub fn send(&mut self, mut head: &[u8], mut body: &[u8]) {
        let mut left = if self.link.write_whole(head, body) { 0 } else { head.len() + body.len() };
        while left > 0 {
            let count = self.link.write(head, body);
            let from_head = count.min(head.len());
            (head, body, left) = (&head[from_head..], &body[count - from_head..], left - count);
            if count == 0 {
                self.link.flush();
                self.link.fetch().unwrap();
                self.sleep(true);
            }
        }
    }

    pub fn flush(&mut self) {
        while !self.link.flush() {
            self.sleep(false);
        }
    }

    pub fn say(&mut self, bytes: &[u8]) {
        self.send(&[], bytes);
        self.flush();
    }

    /// Writes until the link stays full, and says how much it took. Byte `n` of that is `n % 251`.
    pub fn fill(&mut self) -> usize {
        let (pattern, mut total) = (pattern(251 * 300), 0);
        loop {
            let count = self.link.write(&[], &pattern[total % 251..]);
            total += count;
            self.link.flush();
            self.collect();
            if count == 0 && self.link.arm(true) && !is_readable(&self.node.network, Duration::from_millis(200)) {
                return total;
            }
        }
    }

    /// Takes some input: by `read`, or else by `fetch`, `input` and `consume`.
    pub fn receive_some(&mut self, into: &mut [u8], by_read: bool) -> Result<usize, Fault> {
        loop {
            let count = if by_read {
                self.link.read(into)?
            } else {
                self.link.fetch()?;
                let count = self.link.input().copy_to(into);
                self.link.consume(count);
                count
            };
            self.link.flush();
            if count > 0 {
                return Ok(count);
            }
            self.sleep(false);
        }
    }

    pub fn receive(&mut self, len: usize) -> Vec<u8> {
        let (mut bytes, mut filled) = (vec![0; len], 0);
        while filled < len {
            filled += self.receive_some(&mut bytes[filled..], true).unwrap();
        }
        bytes
    }

    pub fn read_to_fault(&mut self) -> (Vec<u8>, Fault) {
        let (mut all, mut part) = (Vec::new(), [0; 1000]);
        loop {
            match self.receive_some(&mut part, all.len() % 2 == 0) {
                Ok(count) => all.extend(&part[..count]),
                Err(fault) => return (all, fault),
            }
        }
    }
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..251u8).collect::<Vec<_>>().repeat(len / 251 + 1)[..len].to_vec()
}

/// A length below `1 << bits`, as often short as long.
pub fn any_len(random: &mut fastrand::Rng, bits: u32) -> usize {
    let limit = 1usize << random.u32(0..=bits);
    random.usize(0..limit)
}

/// Sends a seeded stream from one end to the other, cut up differently on each side.
pub fn check_stream(from: &mut End, to: &mut End, len: usize, seed: u64) {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut random, mut rest) = (fastrand::Rng::with_seed(seed + 1), &bytes[..]);
            while !rest.is_empty() {
                let head = rest.split_off(..random.usize(0..=64).min(rest.len())).unwrap();
                let body = rest.split_off(..any_len(&mut random, 19).min(rest.len())).unwrap();
                from.send(head, body);
                if random.bool() {
                    from.link.flush();
                }
            }
            from.flush();
        });
        let (mut random, mut at, mut part) = (fastrand::Rng::with_seed(seed + 2), 0, vec![0; 1 << 18]);
        while at < len {
            let count = to.receive_some(&mut part[..=any_len(&mut random, 18)], random.bool()).unwrap();
            assert!(part[..count] == bytes[at..at + count], "seed {seed}: wrong bytes from {at} on");
            at += count;
        }
    });
}

/// A loopback address that no other test uses, so that a port given up on it stays free.
pub fn own_address() -> Option<SocketAddr> {
    Some(SocketAddr::from(([127, fastrand::u8(1..=250), fastrand::u8(..), fastrand::u8(1..=250)], 0)))
}

pub fn impatient() -> Node {
    Node::open(settings(Transport::Tcp).with_peer_timeout(TIMEOUT), PortKind::Dialler, None)
}

/// A link to a plain socket.
pub fn to_socket() -> (End, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut end = impatient().dial(listener.local_addr().unwrap());
    let mut socket = listener.accept().unwrap().0;
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    end.say(b"x");
    socket.read_exact(&mut [0]).unwrap();
    (end, socket)
}

/// A new directory, which is removed when this is dropped.
pub struct Directory(pub std::path::PathBuf);

impl Directory {
    pub fn new() -> Self {
        let path = std::env::temp_dir().join(format!("ringfab-{:x}", fastrand::u64(..)));
        std::fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.0);
    }
}
