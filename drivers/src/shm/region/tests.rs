use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use ringfab_core::Fault;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use super::*;
use crate::shm::memfd;
use crate::shm::socket::Socket;

const KEY: u64 = 0x0102_0304_0506_0708;
const RANGE: [u64; 3] = [0x1000, 8, KEY];

fn sockets() -> [Arc<Socket>; 2] {
    let pair = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::NONBLOCK, None).unwrap();
    <[_; 2]>::from(pair).map(|socket| Arc::new(Socket::of_our_user(socket).unwrap()))
}

fn take(views: &mut Views, socket: &Socket) -> Result<(), Fault> {
    let mut bytes = [0; OFFER_LEN];
    let packet = socket.receive(&mut bytes)?.unwrap();
    views.take(&bytes[..packet.len], &packet)
}

/// A region that a peer has mapped, and the peer's socket.
fn mapped() -> (SharedMemory, Offers, Views, Arc<Socket>) {
    let ([ours, theirs], memory) = (sockets(), SharedMemory::new(24).unwrap());
    let (mut offers, mut views) = (Offers::new(ours), Views::default());
    assert!(offers.make(memory.open(true).unwrap(), KEY, 0x1000));
    take(&mut views, &theirs).unwrap();
    (memory, offers, views, theirs)
}

#[test]
fn golden_offer_and_gate() {
    let ([ours, theirs], memory) = (sockets(), SharedMemory::new(24).unwrap());
    let (mut offers, mut bytes) = (Offers::new(ours), [0; 64]);
    assert!(offers.make(memory.open(true).unwrap(), KEY, 0x1000));
    let packet = theirs.receive(&mut bytes).unwrap().unwrap();
    let words = [0x0106, KEY, 0x1000, 24].map(u64::to_le_bytes);
    assert_eq!(bytes[..packet.len], words.concat());
    assert!(memfd::is_writable(&packet.fds[0], 24) && memfd::is_writable(&packet.fds[1], 64));
    let page = GatePage::map(&packet.fds[1]).unwrap();
    let word = || page.gate().0.load(Relaxed);
    assert_eq!((word(), page.gate().enter(), word(), page.gate().leave()), (0, true, 1, true));
    assert_eq!((memory.hold(Duration::ZERO), word()), (true, 2));
    memory.release();
    memory.withdraw();
    assert_eq!((word(), memory.close(Duration::ZERO), word()), (4, true, 12));
}

#[test]
fn a_read_only_region_cannot_be_written_through_its_file() {
    let ([ours, theirs], memory) = (sockets(), SharedMemory::new(24).unwrap());
    let mut offers = Offers::new(ours);
    assert!(offers.make(memory.open(false).unwrap(), KEY, 0));
    let file = &theirs.receive(&mut [0; OFFER_LEN]).unwrap().unwrap().fds[0];
    assert!(Mapping::read_only(file, 24).is_ok() && Mapping::new(file, 24).is_err());
    assert!(rustix::io::pwrite(file, b"x", 0).is_err() && rustix::fs::ftruncate(file, 0).is_err());
}

#[test]
fn a_peer_that_stays_inside_is_refused_a_hold_and_fails_after_a_close() {
    let (memory, _offers, mut views, _socket) = mapped();
    assert!(views.enter(RANGE, true).is_some());
    assert!(!memory.hold(Duration::from_millis(1)));
    assert!(views.leave() && views.enter(RANGE, true).is_some());
    assert!(!memory.close(Duration::from_millis(1)));
    assert!(!views.leave() && views.enter(RANGE, false).is_none());
}

#[test]
fn a_peer_that_is_inside_counts_until_it_dies_even_if_its_link_is_dropped() {
    let (memory, offers, mut views, socket) = mapped();
    assert!(views.enter(RANGE, true).is_some());
    drop(offers);
    assert!(socket.has_hung_up() && !memory.hold(Duration::ZERO));
    drop(socket);
    assert!(memory.hold(Duration::MAX) && memory.close(Duration::MAX));
}

#[test]
fn a_link_offers_a_region_once_and_only_so_many() {
    let [ours, theirs] = sockets();
    let (mut offers, mut views) = (Offers::new(ours), Views::default());
    let mut regions = Vec::from_iter((0..=PER_LINK).map(|_| SharedMemory::new(8).unwrap()));
    let tokens = Vec::from_iter(regions.iter().map(|memory| memory.open(true).unwrap()));
    for (key, token) in (0..).zip(&tokens[..PER_LINK]) {
        assert!(offers.make(*token, key, 0) && !offers.make(*token, key, 0));
        take(&mut views, &theirs).unwrap();
    }
    assert!(!offers.make(tokens[PER_LINK], KEY, 0));
    regions.remove(0);
    theirs.receive(&mut [0]).unwrap().expect("the bell");
    assert!(offers.make(tokens[PER_LINK], KEY, 0));
    take(&mut views, &theirs).unwrap();
    assert!(views.enter([0, 8, 0], false).is_none() && views.enter([0, 8, KEY], false).is_some());
}

#[test]
fn an_offer_with_unsound_files_breaks_the_protocol() {
    let sound = |len| memfd::create(len).unwrap();
    let (unsealed, read_only) = (|len| memfd::unsealed(len).unwrap(), |len| memfd::create_for_readers(len).unwrap().0);
    for (files, len) in [
        (vec![unsealed(8), sound(GATE_LEN)], OFFER_LEN),
        (vec![sound(7), sound(GATE_LEN)], OFFER_LEN),
        (vec![read_only(8), sound(GATE_LEN)], OFFER_LEN),
        (vec![sound(8), unsealed(GATE_LEN)], OFFER_LEN),
        (vec![sound(8), read_only(GATE_LEN)], OFFER_LEN),
        (vec![sound(8), sound(0)], OFFER_LEN),
        (vec![sound(8)], OFFER_LEN),
        (vec![sound(8), sound(GATE_LEN)], OFFER_LEN - 1),
    ] {
        let ([ours, theirs], fds) = (sockets(), Vec::from_iter(files.iter().map(AsFd::as_fd)));
        ours.send([&Offer::new(true, KEY, 0, 8).as_bytes()[..len]], &fds).unwrap();
        assert_eq!(take(&mut Views::default(), &theirs), Err(Fault::Protocol));
    }
}
