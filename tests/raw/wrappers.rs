//! How two sides agree on resuming, rails and encryption, and who may join their link.

mod resuming;

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use ringfab::hooks::Stats;
use ringfab::{
    Addr, Buffer, Completion, Domain, DomainBuilder, Endpoint, EventKind, EventQueue, Fault, Level, Progress, Transport,
};

use crate::support::PATIENCE;

const ANY_PORT: ([u8; 4], u16) = ([127, 0, 0, 1], 0);
const WORDS: &str = "words that only the peer may read";

fn tcp() -> DomainBuilder {
    let builder = Domain::builder().interface("lo".parse().unwrap()).transports(Transport::Tcp);
    builder.progress(Progress::Thread).hook(Stats::new())
}

fn encrypting() -> DomainBuilder {
    tcp().encrypt(true).job_key("one")
}

struct Side {
    endpoint: Endpoint,
    events: EventQueue,
}

impl Side {
    fn open(builder: DomainBuilder) -> Self {
        let events = EventQueue::new(16).unwrap();
        Self { endpoint: builder.open().unwrap().endpoint().events(&events).open().unwrap(), events }
    }

    fn send(&self, peer: Addr) -> Result<(), Fault> {
        let sent = self.endpoint.send(peer, WORDS).level(Level::Delivery).wait(PATIENCE);
        sent.map(drop).map_err(|failed| failed.completion().and_then(Completion::fault).expect("a send has stalled"))
    }

    fn at(&self, address: SocketAddr) -> Addr {
        self.endpoint.insert(address).unwrap()
    }

    #[track_caller]
    fn tell(&self, peer: Addr, other: &Self) {
        other.endpoint.receive(Buffer::zeroed(64)).try_post(0).unwrap();
        assert_eq!(self.send(peer), Ok(()));
        assert_eq!(other.endpoint.receive_queue().read(PATIENCE).unwrap().bytes(), WORDS.as_bytes());
    }

    fn stats(&self) -> Stats {
        self.endpoint.domain().stats().unwrap()
    }

    fn connections(&self) -> u64 {
        self.stats().rails().iter().map(|rail| rail.connections).sum()
    }
}

/// A forwarded port, which keeps what each caller has sent.
struct Relay {
    name: SocketAddr,
    calls: Arc<Mutex<Vec<Call>>>,
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

struct Call {
    ends: [Arc<TcpStream>; 2],
    said: Arc<Mutex<Vec<u8>>>,
    /// What comes is passed on no more.
    is_swallowed: Arc<AtomicBool>,
}

impl Relay {
    fn to(target: SocketAddr) -> Self {
        Self::open(target, false)
    }

    fn open(target: SocketAddr, loses_first_answers: bool) -> Self {
        let listener = TcpListener::bind(SocketAddr::from(ANY_PORT)).unwrap();
        let name = listener.local_addr().unwrap();
        let mut relay = Self { name, calls: Arc::default(), is_over: Arc::default(), thread: None };
        let (calls, is_over) = (relay.calls.clone(), relay.is_over.clone());
        relay.thread = Some(thread::spawn(move || {
            for near in listener.incoming().take_while(|_| !is_over.load(Ordering::SeqCst)) {
                let Ok(far) = TcpStream::connect(target) else { continue };
                let call = Call {
                    ends: [near.unwrap(), far].map(Arc::new),
                    said: Arc::default(),
                    is_swallowed: Arc::default(),
                };
                let mut calls = calls.lock().unwrap();
                let ways = [(0, call.said.clone()), (1, Arc::default())];
                for (from, said) in ways.into_iter().take(if loses_first_answers && calls.is_empty() { 1 } else { 2 }) {
                    let (from, to) = (call.ends[from].clone(), call.ends[1 - from].clone());
                    let is_swallowed = call.is_swallowed.clone();
                    thread::spawn(move || Self::carry(&from, &to, &said, &is_swallowed));
                }
                calls.push(call);
            }
        }));
        relay
    }

    fn carry(mut from: &TcpStream, mut to: &TcpStream, said: &Mutex<Vec<u8>>, is_swallowed: &AtomicBool) {
        let mut bytes = [0; 4096];
        _ = to.set_nodelay(true);
        while let Ok(count @ 1..) = from.read(&mut bytes) {
            said.lock().unwrap().extend(&bytes[..count]);
            if !is_swallowed.load(Ordering::SeqCst) {
                _ = to.write_all(&bytes[..count]);
            }
        }
        _ = to.shutdown(Shutdown::Write);
    }

    fn cut(&self) {
        self.calls.lock().unwrap().iter().flat_map(|call| &call.ends).for_each(|end| _ = end.shutdown(Shutdown::Both));
    }

    /// Loses all further bytes of the present calls.
    fn swallow(&self) {
        self.calls.lock().unwrap().iter().for_each(|call| call.is_swallowed.store(true, Ordering::SeqCst));
    }

    /// Sends a reset to both ends of each call, where [`cut`](Self::cut) closes them in order.
    fn reset(&self) {
        for end in self.calls.lock().unwrap().drain(..).flat_map(|call| call.ends) {
            // ThreadSanitizer takes a connect for the birth of its descriptor, which other threads must not use.
            _ = rustix::net::connect_unspec(end.try_clone().unwrap());
            _ = end.shutdown(Shutdown::Both);
        }
    }

    fn said(&self) -> Vec<Vec<u8>> {
        self.calls.lock().unwrap().iter().map(|call| call.said.lock().unwrap().clone()).collect()
    }

    fn has_seen_the_words(&self) -> bool {
        self.said().concat().windows(WORDS.len()).any(|bytes| bytes == WORDS.as_bytes())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
        _ = TcpStream::connect(self.name);
        self.thread.take().into_iter().for_each(|thread| _ = thread.join());
        self.cut();
    }
}

fn eventually(mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came about");
        thread::sleep(std::time::Duration::from_millis(1));
    }
}

#[test]
fn a_peer_with_no_wrappers_gets_plain_tcp() {
    let wishful = || tcp().resume(true).rails("lo".parse().unwrap()).streams(2);
    for builders in [[wishful(), tcp()], [tcp(), wishful()]] {
        let [near, far] = builders.map(Side::open);
        let relay = Relay::to(far.endpoint.name());
        near.tell(near.at(relay.name), &far);
        assert!(relay.has_seen_the_words());
        assert_eq!((relay.said().len(), near.connections(), far.connections()), (1, 0, 0));
    }
}

#[test]
fn what_both_sides_have_on_counts() {
    let on_rails = tcp().resume(true).rails("lo".parse().unwrap()).streams(5);
    let [near, far] = [on_rails, tcp().streams(3)].map(Side::open);
    let relay = Relay::to(far.endpoint.name());
    near.tell(near.at(relay.name), &far);
    eventually(|| (near.connections(), far.connections()) == (3, 3));
    assert_eq!(relay.said().len(), 3, "streams take the usual route");
    let (stats, line) = (far.stats(), "rail 127.0.0.1: 3 connections");
    assert!(stats.rails()[0].received_bytes > WORDS.len() as u64 && stats.to_string().contains(line), "{stats}");
    relay.cut();
    eventually(|| near.events.try_read().is_some_and(|event| matches!(event.kind, EventKind::PeerDown(Fault::Reset))));
    assert_eq!(near.stats().resumptions, 0);
}

#[test]
fn encryption_never_falls_back_and_both_sides_learn_why() {
    let keyed = || tcp().job_key("one");
    for (builders, fault) in [
        ([encrypting(), keyed()], Fault::Unencrypted),
        ([keyed(), encrypting()], Fault::Unencrypted),
        ([encrypting().resume(true), keyed().resume(true)], Fault::Unencrypted),
        ([keyed().resume(true), encrypting().resume(true)], Fault::Unencrypted),
        ([encrypting(), encrypting().job_key("two")], Fault::WrongJobKey),
        ([encrypting(), tcp()], Fault::WrongJobKey),
    ] {
        let [near, far] = builders.map(Side::open);
        let relay = Relay::to(far.endpoint.name());
        assert_eq!(near.send(near.at(relay.name)), Err(fault));
        assert!(matches!(far.events.read(PATIENCE).unwrap().kind, EventKind::Refused(told) if told == fault));
        assert!(!relay.has_seen_the_words());
    }
}

#[test]
fn an_endpoints_own_key_serves_to_encrypt() {
    let [near, far] = [(); 2].map(|()| {
        let endpoint = tcp().encrypt(true).open().unwrap().endpoint().job_key("its own").open().unwrap();
        Side { endpoint, events: EventQueue::new(1).unwrap() }
    });
    let relay = Relay::to(far.endpoint.name());
    near.tell(near.at(relay.name), &far);
    assert!(!relay.has_seen_the_words());
}

#[test]
fn what_cannot_work_is_refused_at_open_with_its_cause() {
    let (keyless, events) = (tcp().encrypt(true).open().unwrap(), EventQueue::new(1).unwrap());
    let open = |builder: DomainBuilder| builder.open().and_then(|domain| domain.endpoint().open()).unwrap_err();
    for (error, cause) in [
        (keyless.endpoint().open().unwrap_err(), "no job key"),
        (keyless.listen(ANY_PORT, &events, 0).unwrap_err(), "no job key"),
        (encrypting().open().unwrap().endpoint().open_datagram().unwrap_err(), "datagrams cannot be encrypted"),
        (open(encrypting().transports(Transport::Verbs)), "TCP while FI_RINGFAB_ENCRYPT is set"),
        (open(tcp().resume(true).transports([Transport::Shm, Transport::Verbs])), "add tcp"),
        (open(tcp().rails("nosuch0".parse().unwrap())), "FI_RINGFAB_RAILS: no interface"),
        (open(tcp().streams(0)), "1 to 16 streams"),
    ] {
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn shared_memory_is_used_as_before() {
    let all = || encrypting().resume(true).streams(2).transports([Transport::Shm, Transport::Tcp]);
    let [near, far] = [all(), all()].map(Side::open);
    let peer = near.at(far.endpoint.name());
    near.tell(peer, &far);
    assert_eq!(near.endpoint.peer_transport(peer), Some(Transport::Shm));
}

#[test]
fn a_link_resumes_through_its_forwarded_port_and_then_without_it() {
    let [near, far] = [(); 2].map(|()| Side::open(encrypting().resume(true).streams(2)));
    let relay = Relay::to(far.endpoint.name());
    let peer = near.at(relay.name);
    for _ in 0..5 {
        near.tell(peer, &far);
        relay.cut();
    }
    eventually(|| relay.said().len() > 2);
    assert!(!relay.has_seen_the_words());
    drop(relay);
    near.tell(peer, &far);
    assert!(near.stats().resumptions > 0 && far.stats().to_string().contains("resumptions: "));
}

/// The acceptor has a link to resume, and the dialler has none.
#[test]
fn a_reset_that_takes_the_welcome_fails_nothing() {
    let [near, far] = [(); 2].map(|()| Side::open(tcp().resume(true)));
    let relay = Relay::open(far.endpoint.name(), true);
    let pairs = [(&near, near.at(relay.name)), (&far, far.at(near.endpoint.name()))];
    for (side, peer) in pairs {
        side.endpoint.receive(Buffer::zeroed(64)).try_post(0).unwrap();
        side.endpoint.send(peer, WORDS).try_post(1).unwrap();
        eventually(|| far.endpoint.peer_transport(pairs[1].1).is_some());
    }
    far.endpoint.receive(Buffer::zeroed(64)).tag(1).from(pairs[1].1).try_post(2).unwrap();
    relay.cut();
    for (side, _) in pairs {
        for queue in [side.endpoint.transmit_queue(), side.endpoint.receive_queue()] {
            assert_eq!(queue.read(PATIENCE).unwrap().fault(), None);
        }
    }
}

#[test]
fn a_connection_resumes_after_its_listener_has_closed() {
    let [near, far] = [(); 2].map(|()| (tcp().resume(true).streams(2).open().unwrap(), EventQueue::new(8).unwrap()));
    let listener = far.0.listen(ANY_PORT, &far.1, 0).unwrap();
    let relay = Relay::to(listener.name());
    let client = near.0.endpoint().events(&near.1).connect(relay.name, &[]).unwrap();
    let EventKind::ConnectionRequest(request) = far.1.read(PATIENCE).unwrap().kind else { panic!("no request") };
    let server = far.0.endpoint().events(&far.1).accept(&request, &[]).unwrap();
    drop(listener);
    let (near, far) = (Side { endpoint: client, events: near.1 }, Side { endpoint: server, events: far.1 });
    near.tell(Addr::ANY, &far);
    eventually(|| far.connections() == 2);
    drop(relay);
    near.tell(Addr::ANY, &far);
    far.tell(Addr::ANY, &near);
    assert!(near.stats().resumptions > 0);
}

#[test]
fn a_replayed_changed_or_unknown_join_disturbs_nothing() {
    const KNOCK: usize = 428;
    const REPLY: usize = 388;
    let [near, far] = [(); 2].map(|()| Side::open(tcp().resume(true)));
    let relay = Relay::to(far.endpoint.name());
    let peer = near.at(relay.name);
    let is_resumption = |said: &Vec<u8>| said.len() > KNOCK && said[5] == b'J';
    // On a slow machine another route may win.
    let join = std::iter::repeat_with(|| {
        relay.cut();
        near.tell(peer, &far);
        relay.said().into_iter().find(is_resumption)
    });
    let (join, before) = (join.take(100).flatten().next().unwrap(), far.stats().resumptions);
    let answer_to = |bytes: &[u8]| {
        let (mut stream, mut answer) = (TcpStream::connect(far.endpoint.name()).unwrap(), Vec::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(bytes).unwrap();
        let outcome = stream.read_to_end(&mut answer);
        assert!(!outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "it was left open");
        answer
    };
    let changed = |at: usize| {
        let mut knock = join[..KNOCK].to_vec();
        knock[at] ^= 1;
        knock
    };
    assert_eq!(answer_to(&join).len(), REPLY, "the old seal does not fit the new reply");
    assert_eq!(answer_to(&changed(12)), b"RFJN");
    for at in [10, 28, 36, 60, KNOCK - 1] {
        assert_eq!(answer_to(&changed(at)), b"");
    }
    near.tell(peer, &far);
    assert_eq!(far.stats().resumptions, before);
}
