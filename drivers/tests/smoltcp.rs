//! Two smoltcp stacks on a wire that can lose packets, under a virtual clock.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network};
use ringfab_drivers::smoltcp::{TcpConfig, TcpLink, TcpStack};
use smoltcp::iface::{Config, Interface, SocketSet, SocketStorage};
use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};

thread_local! {
    static NOW: Cell<u64> = const { Cell::new(0) };
    static SEED: Cell<u32> = const { Cell::new(1) };
    /// Of 256 packets, how many are lost.
    static LOSS: Cell<u32> = const { Cell::new(0) };
}

fn random_byte() -> u8 {
    SEED.set(SEED.get().wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    (SEED.get() >> 24) as u8
}

struct Nic {
    input: &'static RefCell<VecDeque<Vec<u8>>>,
    output: &'static RefCell<VecDeque<Vec<u8>>>,
}

struct Packet(Vec<u8>);

impl phy::RxToken for Packet {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for &mut Nic {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let mut packet = vec![0; len];
        let result = write(&mut packet);
        if u32::from(random_byte()) >= LOSS.get() {
            self.output.borrow_mut().push_back(packet);
        }
        result
    }
}

impl phy::Device for Nic {
    type RxToken<'a> = Packet;
    type TxToken<'a> = &'a mut Nic;

    fn receive(&mut self, _: Instant) -> Option<(Packet, &mut Nic)> {
        let packet = self.input.borrow_mut().pop_front()?;
        Some((Packet(packet), self))
    }

    fn transmit(&mut self, _: Instant) -> Option<&mut Nic> {
        Some(self)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = 1514;
        capabilities
    }
}

type Stack = &'static TcpStack<'static, Nic, 2>;
type Connection = TcpLink<'static, 'static, Nic, 2>;

fn name(host: u8) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, host), 7000)
}

fn stack(host: u8, listen_on: SocketAddrV4, mut nic: Nic) -> Result<Stack, Fault> {
    let mac = EthernetAddress([2, 0, 0, 0, 0, host]);
    let mut interface = Interface::new(Config::new(mac.into()), &mut nic, Instant::ZERO);
    interface.update_ip_addrs(|list| list.push(IpCidr::new((*name(host).ip()).into(), 24)).unwrap());
    let mut set = SocketSet::new(&mut Box::leak(Box::new([SocketStorage::EMPTY; 2]))[..]);
    let buffer = || SocketBuffer::new(vec![0; 4096].leak());
    let handles = [(); 2].map(|()| set.add(Socket::new(buffer(), buffer())));
    let config = TcpConfig::new(listen_on, || NOW.get(), |bytes| bytes.fill_with(random_byte));
    Ok(Box::leak(Box::new(TcpStack::new(config, interface, nic, set, handles)?)))
}

fn nics() -> [Nic; 2] {
    let [east, west] = [(); 2].map(|()| &*Box::leak(Box::default()));
    [Nic { input: east, output: west }, Nic { input: west, output: east }]
}

struct Pair(Stack, Stack);

impl Pair {
    fn new() -> Self {
        let [first, second] = nics();
        Self(stack(1, name(1), first).unwrap(), stack(2, name(2), second).unwrap())
    }

    /// Runs both stacks, ten milliseconds a step, until `attempt` gives a value.
    fn until<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        let step = |_| {
            NOW.set(NOW.get() + 10_000_000);
            [self.0, self.1].iter_mut().for_each(Network::collect);
            attempt()
        };
        (0..200_000).find_map(step).expect("no end in 2,000 virtual seconds")
    }

    fn dial(&self, to: SocketAddrV4) -> Connection {
        { self.0 }.dial(&mut self.0.port(), to.into(), 0).unwrap()
    }

    fn connect(&self) -> (Connection, Connection) {
        (self.dial(name(2)), self.until(|| { self.1 }.accept(&mut self.1.port())))
    }
}

#[test]
fn a_stream_survives_lost_packets() {
    let pair = Pair::new();
    let (mut sender, mut receiver) = pair.connect();
    assert_eq!(receiver.remote_ip(), Some((*name(1).ip()).into()));
    LOSS.set(8);
    let message: Vec<u8> = (0..200_000).map(|_| random_byte()).collect();
    let (mut sent, mut received) = (0, Vec::<u8>::new());
    pair.until(|| {
        let (head, body) = message[sent..].split_at((message.len() - sent).min(24));
        sent += sender.write(head, body);
        sender.flush();
        let mut buffer = [0; 1000];
        let count = receiver.input().copy_to(&mut buffer[..24]);
        receiver.consume(count);
        let more = receiver.read(&mut buffer[count..]).unwrap();
        received.extend(&buffer[..count + more]);
        (received.len() == message.len()).then_some(())
    });
    assert!(received == message);
}

#[test]
fn last_bytes_come_before_the_hang_up_and_sockets_are_used_again() {
    let pair = Pair::new();
    for _ in 0..10 {
        let (mut sender, mut receiver) = pair.connect();
        assert!(receiver.arm(false) && !receiver.arm(true));
        assert!(!sender.write_whole(&[0; 4000], &[0; 97]));
        assert!(sender.write_whole(b"last ", b"words"));
        drop(sender);
        pair.until(|| (!receiver.arm(false)).then_some(()));
        assert_eq!(receiver.fetch(), Ok(()));
        assert_eq!(receiver.input().first(), Some(*b"last words"));
        receiver.consume(10);
        assert_eq!(pair.until(|| receiver.fetch().err()), Fault::Reset);
        assert!(!receiver.write_whole(b"late", &[]) && receiver.write(b"late", &[]) == 0);
    }
}

#[test]
fn a_peer_that_never_closes_does_not_keep_our_socket() {
    let pair = Pair::new();
    let _kept = [pair.connect().1, pair.connect().1];
    let dial = || { pair.0 }.dial(&mut pair.0.port(), name(2).into(), 0);
    assert_eq!(dial().err(), Some(Fault::NoResources));
    assert!(pair.0.wake_time().is_some_and(|time| time <= NOW.get() + 2_000_000_000));
    pair.until(|| dial().ok());
}

#[test]
fn a_failed_dial_says_why() {
    let pair = Pair::new();
    for (to, fault) in [(SocketAddrV4::new(*name(2).ip(), 1), Fault::Refused), (name(3), Fault::Unreachable)] {
        let mut link = pair.dial(to);
        assert_eq!(link.write(b"early", b""), 0);
        assert_eq!(pair.until(|| link.fetch().err()), fault);
    }
}

#[test]
fn an_idle_peer_lives_and_a_silent_one_fails() {
    let pair = Pair::new();
    let (mut link, _other) = pair.connect();
    pair.until(|| (NOW.get() > 120_000_000_000).then_some(()));
    assert_eq!(link.fetch(), Ok(()));
    LOSS.set(256);
    assert_eq!(pair.until(|| link.fetch().err()), Fault::Reset);
    assert!(NOW.get() <= 151_000_000_000);
}

const SECOND: u64 = 1_000_000_000;

impl Pair {
    /// Runs both stacks for this long, but only when one has asked for it or has packets, or until `link` fails.
    fn sleep(&self, link: &mut Connection, seconds: u64) -> Result<(), Fault> {
        let end = NOW.get() + seconds * SECOND;
        while NOW.get() < end {
            (0..4).for_each(|_| [self.0, self.1].iter_mut().for_each(Network::collect));
            link.fetch()?;
            let wake_time = self.0.wake_time().into_iter().chain(self.1.wake_time()).min();
            NOW.set(wake_time.unwrap_or(end).clamp(NOW.get() + 1, end + 1));
        }
        Ok(())
    }

    /// The first link's window is closed, and it has more to send. Says how much it has written.
    fn jam(&self, is_dialler: bool) -> (Connection, Connection, usize) {
        let (dialler, listener) = self.connect();
        let (mut sender, receiver) = if is_dialler { (dialler, listener) } else { (listener, dialler) };
        let mut sent = 0;
        self.until(|| {
            sent += sender.write(&[7; 1000], &[]);
            (sent == 2 * 4096).then_some(())
        });
        (sender, receiver, sent)
    }
}

#[test]
fn a_peer_that_stops_reading_is_kept() {
    for is_dialler in [true, false] {
        let pair = Pair::new();
        let (mut sender, mut receiver, mut unread) = pair.jam(is_dialler);
        assert_eq!(pair.sleep(&mut sender, 3600), Ok(()));
        pair.until(|| {
            unread -= receiver.read(&mut [0; 1000]).unwrap();
            (unread == 0).then_some(())
        });
        assert_eq!(sender.fetch(), Ok(()));
    }
}

#[test]
fn a_peer_that_dies_behind_a_closed_window_is_given_up() {
    for (closed_for, most) in [(0, 31), (10, 31), (40, 151), (100, 151), (600, 151), (630, 151)] {
        LOSS.set(0);
        let pair = Pair::new();
        let (mut sender, _receiver, _) = pair.jam(true);
        assert_eq!(pair.sleep(&mut sender, closed_for), Ok(()));
        LOSS.set(256);
        assert_eq!(pair.sleep(&mut sender, most), Err(Fault::Reset), "after {closed_for} s");
    }
}

#[test]
fn a_short_outage_behind_a_closed_window_is_not_death() {
    let pair = Pair::new();
    let (mut sender, _receiver, _) = pair.jam(true);
    // The outages fall at every point between two probes.
    for (loss, seconds) in [(0, 127), (256, 10)].repeat(30) {
        LOSS.set(loss);
        assert_eq!(pair.sleep(&mut sender, seconds), Ok(()));
    }
}

#[test]
fn the_link_to_self_returns_its_own_bytes() {
    let mut link = Pair::new().0.loopback().unwrap();
    assert_eq!(link.write(b"ab", &[7; 1000]), 256);
    let mut buffer = [0; 300];
    assert_eq!(link.read(&mut buffer), Ok(256));
    assert!(buffer.starts_with(b"ab\x07") && link.arm(false) && link.write_whole(b"c", b"d"));
}

#[test]
fn an_address_that_is_not_ours_is_refused() {
    for wrong in [name(9), SocketAddrV4::new(*name(1).ip(), 0)] {
        let [nic, _] = nics();
        assert_eq!(stack(1, wrong, nic).err(), Some(Fault::Unreachable));
    }
}
