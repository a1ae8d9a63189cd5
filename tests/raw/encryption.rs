//! Encrypted links, through a proxy on loopback that records what passes and can damage it.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ringfab::{
    Access, Addr, Buffer, Domain, DomainBuilder, Endpoint, EventKind, EventQueue, Fault, Level, Progress, Transport,
};

const PATIENCE: Duration = Duration::from_secs(60);
const SECRET: &[u8] = b"a secret";

/// What happens to the next record from the dialling side.
#[derive(Clone, Copy)]
enum Damage {
    /// A change to this byte, counted round the record.
    Change(usize),
    Replay,
    /// The connection ends before the record's last byte.
    Cut,
}

#[derive(Default)]
struct Tap {
    seen: Vec<u8>,
    damage: Option<Damage>,
}

/// Carries one connection.
struct Proxy {
    address: SocketAddr,
    tap: Arc<Mutex<Tap>>,
    thread: Option<JoinHandle<()>>,
}

impl Proxy {
    fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (address, tap) = (listener.local_addr().unwrap(), Arc::default());
        let shared = Arc::clone(&tap);
        let thread = thread::spawn(move || {
            let (Ok((client, _)), Ok(server)) = (listener.accept(), TcpStream::connect(server)) else { return };
            drop(listener);
            thread::scope(|scope| {
                scope.spawn(|| carry(&server, &client, &shared, false));
                carry(&client, &server, &shared, true);
            });
        });
        Self { address, tap, thread: Some(thread) }
    }

    /// The link must be quiet, so that the next byte begins a record.
    fn damage(&self, damage: Damage) {
        self.tap.lock().unwrap().damage = Some(damage);
    }

    fn secrets_seen(&self) -> usize {
        self.tap.lock().unwrap().seen.windows(SECRET.len()).filter(|bytes| *bytes == SECRET).count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.thread.take().unwrap().join().unwrap();
        }
    }
}

fn carry(mut from: &TcpStream, mut to: &TcpStream, tap: &Mutex<Tap>, may_damage: bool) {
    to.set_nodelay(true).unwrap();
    let mut room = vec![0; 64 << 10];
    while let Ok(count @ 1..) = from.read(&mut room) {
        let mut bytes = room[..count].to_vec();
        tap.lock().unwrap().seen.extend(&bytes);
        let damage = tap.lock().unwrap().damage.take_if(|_| may_damage);
        let len = || 20 + usize::from(u16::from_le_bytes([room[0], room[1]]));
        match damage {
            None => {}
            Some(Damage::Change(place)) => bytes[place % len()] ^= 4,
            Some(Damage::Replay) => bytes = bytes[..len()].repeat(2),
            Some(Damage::Cut) => bytes.truncate(len() - 1),
        }
        if to.write_all(&bytes).is_err() || matches!(damage, Some(Damage::Cut)) {
            break;
        }
    }
    _ = to.shutdown(Shutdown::Write);
}

fn keyed() -> DomainBuilder {
    Domain::builder().transports(Transport::Tcp).job_key("the job's key").progress(Progress::Thread)
}

fn encrypting() -> DomainBuilder {
    keyed().encrypt(true)
}

struct Pair {
    client: Endpoint,
    to_server: Addr,
    server: Endpoint,
    /// The server's.
    events: EventQueue,
    /// Dropped last, since it waits for both ends to close.
    proxy: Proxy,
}

impl Pair {
    fn new(client: DomainBuilder, server: DomainBuilder) -> Self {
        let events = EventQueue::new(16).unwrap();
        let on_loopback = |builder: DomainBuilder| builder.open().unwrap().endpoint().bind((Ipv4Addr::LOCALHOST, 0));
        let (client, server) =
            (on_loopback(client).open().unwrap(), on_loopback(server).events(&events).open().unwrap());
        let proxy = Proxy::to(server.name());
        Self { to_server: client.insert(proxy.address).unwrap(), client, server, events, proxy }
    }

    /// A pair whose link is open, and on which the server spoke last.
    fn linked(builder: impl Fn() -> DomainBuilder) -> Self {
        let pair = Self::new(builder(), builder());
        pair.carry(b"first");
        pair
    }

    fn carry(&self, bytes: &[u8]) {
        thread::scope(|scope| {
            scope.spawn(|| self.send(bytes).unwrap());
            assert!(self.server.receive(Buffer::zeroed(bytes.len())).wait(PATIENCE).unwrap().bytes() == bytes);
        });
    }

    fn send(&self, bytes: &[u8]) -> Result<(), Option<Fault>> {
        let sending = self.client.send(self.to_server, bytes.to_vec()).level(Level::Delivery);
        sending.wait(PATIENCE).map(drop).map_err(|failed| failed.completion().and_then(|it| it.fault()))
    }

    fn fault_at_server(&self) -> Fault {
        loop {
            if let EventKind::PeerDown(fault) | EventKind::Refused(fault) = self.events.read(PATIENCE).unwrap().kind {
                return fault;
            }
        }
    }

    /// The messages that wait at the server.
    fn arrivals(&self) -> Vec<Vec<u8>> {
        let next = || self.server.receive(Buffer::zeroed(64)).wait(Duration::from_millis(5)).ok();
        std::iter::from_fn(next).map(|message| message.bytes().to_vec()).collect()
    }
}

#[test]
fn nothing_of_a_message_write_or_read_shows_on_the_wire() {
    let secrets_seen = |builder: DomainBuilder, other| {
        let (pair, long) = (Pair::new(builder, other), SECRET.repeat(12_000));
        pair.carry(SECRET);
        pair.carry(&long);
        let region = pair.server.domain().region(Buffer::zeroed(long.len()));
        let region = region.access(Access::READ | Access::WRITE).register().unwrap();
        pair.client.write(pair.to_server, region.remote(), long.clone()).level(Level::Delivery).wait(PATIENCE).unwrap();
        let read = pair.client.read(pair.to_server, region.remote(), Buffer::zeroed(long.len())).wait(PATIENCE);
        assert!(read.unwrap().bytes() == long && pair.proxy.tap.lock().unwrap().seen.len() > 3 * long.len());
        pair.proxy.secrets_seen()
    };
    assert!(secrets_seen(keyed(), keyed()) > 30_000);
    assert_eq!(secrets_seen(encrypting(), encrypting()), 0);
}

#[test]
fn nothing_is_sent_between_a_side_that_encrypts_and_one_that_does_not_or_has_another_key() {
    for (client, server, fault) in [
        (encrypting(), keyed(), Fault::Unencrypted),
        (keyed(), encrypting(), Fault::Unencrypted),
        (encrypting(), encrypting().job_key("another job's"), Fault::WrongJobKey),
    ] {
        let pair = Pair::new(client, server);
        assert_eq!((pair.send(SECRET), pair.fault_at_server()), (Err(Some(fault)), fault));
        assert_eq!(pair.proxy.secrets_seen(), 0);
    }
}

#[test]
fn a_changed_record_ends_the_link_and_delivers_nothing_even_with_resuming() {
    for (place, resumes) in [(0, false), (3, false), (4, false), (30, false), (usize::MAX, false), (30, true)] {
        let pair = Pair::linked(|| encrypting().resume(resumes));
        pair.proxy.damage(Damage::Change(place));
        assert!(pair.send(SECRET).is_err_and(|fault| fault.is_some()));
        assert_eq!((pair.fault_at_server(), pair.arrivals().len()), (Fault::Protocol, 0));
    }
}

#[test]
fn a_changed_write_leaves_the_region_as_it_was() {
    let pair = Pair::linked(encrypting);
    let region = pair.server.domain().region(Buffer::zeroed(8192)).access(Access::WRITE).register().unwrap();
    pair.proxy.damage(Damage::Change(100));
    let writing = pair.client.write(pair.to_server, region.remote(), vec![1; 8192]).level(Level::Delivery);
    assert!(writing.wait(PATIENCE).is_err());
    assert_eq!(pair.fault_at_server(), Fault::Protocol);
    assert!(region.close().iter().all(|byte| *byte == 0));
}

#[test]
fn a_replayed_record_is_delivered_once_and_ends_the_link() {
    let pair = Pair::linked(encrypting);
    pair.proxy.damage(Damage::Replay);
    pair.client.send(pair.to_server, SECRET.to_vec()).wait(PATIENCE).unwrap();
    assert_eq!((pair.fault_at_server(), pair.arrivals()), (Fault::Protocol, vec![SECRET.to_vec()]));
}

#[test]
fn a_cut_record_is_a_reset_and_delivers_nothing() {
    let pair = Pair::linked(encrypting);
    pair.proxy.damage(Damage::Cut);
    assert!(pair.send(SECRET).is_err());
    assert_eq!((pair.fault_at_server(), pair.arrivals().len()), (Fault::Reset, 0));
}

#[test]
fn with_resuming_a_cut_record_is_sent_again_and_delivered_once() {
    let pair = Pair::linked(|| encrypting().resume(true));
    pair.proxy.damage(Damage::Cut);
    pair.carry(SECRET);
    pair.carry(b"last");
    assert!(pair.proxy.tap.lock().unwrap().damage.is_none() && pair.arrivals().is_empty());
}

#[test]
fn a_first_message_arrives_though_its_sender_makes_no_further_call_or_closes() {
    for closes in [false, true] {
        let pair = Pair::new(encrypting().progress(Progress::Manual), encrypting());
        let Pair { proxy: _proxy, server, client, to_server, .. } = pair;
        client.send(to_server, SECRET.to_vec()).wait(PATIENCE).unwrap();
        let _client = (!closes).then_some(client);
        assert_eq!(server.receive(Buffer::zeroed(8)).wait(PATIENCE).unwrap().bytes(), SECRET);
    }
}
