//! Version 1 of the handover of shared memory, against a mock peer.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use ringfab_core::Fault;
use ringfab_core::link::{Link, Transport};
use ringfab_drivers::PortKind;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::support::*;

// Version 1 of the layout, as docs/window-layout.md gives it.
const GREETING: &[u8] = b"RFSM\x01\0\0\0";
const HALF: u64 = 278_784;
pub const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);

pub fn memory(len: u64, seals: SealFlags) -> File {
    let file = File::from(memfd_create("mock", MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC).unwrap());
    file.set_len(len).unwrap();
    fcntl_add_seals(&file, seals).unwrap();
    file
}

/// Empty and blocking: the worst that a peer can do to whoever rings it.
fn doorbell() -> OwnedFd {
    eventfd(0, EventfdFlags::CLOEXEC).unwrap()
}

fn connect() -> (OwnedFd, End) {
    connect_at("ringfab")
}

/// A mock listener, and a link that has dialled it.
pub fn be_dialled_at(prefix: &str) -> (OwnedFd, End) {
    let holder = Node::open(settings(Transport::Shm), PortKind::Dialler, None);
    let name = net::SocketAddrUnix::new_abstract_name(format!("{prefix}/{}", holder.name()).as_bytes()).unwrap();
    let listener = net::socket(net::AddressFamily::UNIX, net::SocketType::SEQPACKET, None).unwrap();
    net::bind(&listener, &name).and(net::listen(&listener, 1)).unwrap();
    let end = Node::new(Transport::Shm).dial(holder.name());
    (net::accept(&listener).unwrap(), end)
}

/// The packet that has come, and its descriptors.
pub fn hear(socket: &OwnedFd) -> (Vec<u8>, Vec<File>) {
    let (mut bytes, mut space) = ([0; 64], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(16))]);
    let mut control = net::RecvAncillaryBuffer::new(&mut space);
    let flags = net::RecvFlags::DONTWAIT | net::RecvFlags::CMSG_CLOEXEC;
    let len = net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags).unwrap().bytes;
    let files = match control.drain().next() {
        Some(net::RecvAncillaryMessage::ScmRights(fds)) => fds.map(File::from).collect(),
        _ => Vec::new(),
    };
    (bytes[..len].to_vec(), files)
}

pub fn connect_at(prefix: &str) -> (OwnedFd, End) {
    let server = Node::new(Transport::Shm);
    let name = net::SocketAddrUnix::new_abstract_name(format!("{prefix}/{}", server.name()).as_bytes()).unwrap();
    let socket = net::socket(net::AddressFamily::UNIX, net::SocketType::SEQPACKET, None).unwrap();
    net::connect(&socket, &name).unwrap();
    (socket, server.accept())
}

pub fn greet(socket: &OwnedFd, greeting: &[u8], fds: &[BorrowedFd]) {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(16))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(fds));
    net::sendmsg(socket, &[IoSlice::new(greeting)], &mut control, SendFlags::empty()).unwrap();
}

fn mock() -> (OwnedFd, File, End) {
    let ((socket, mut end), memory) = (connect(), memory(2 * HALF, SEALS));
    // Until the greeting comes the link takes nothing, and is quiet.
    end.settle(true);
    assert!(end.link.write(b"early", &[]) == 0 && is_quiet(&end.node.network));
    greet(&socket, GREETING, &[memory.as_fd(), doorbell().as_fd(), doorbell().as_fd()]);
    assert!(is_readable(&end.node.network, PATIENCE) && end.collect());
    (socket, memory, end)
}

#[test]
fn the_segment_is_laid_out_as_version_1() {
    let (_socket, memory, mut end) = mock();
    memory.write_all_at(b"ping", 256).and(memory.write_all_at(&[4, 0, 1, 0], 256 + 60)).unwrap();
    assert_eq!(end.receive(4), b"ping");
    end.say(b"pong");
    end.say(&[9; 61]);
    let at = |offset| {
        let mut word = [0; 4];
        memory.read_exact_at(&mut word, HALF + offset).map(|()| word).unwrap()
    };
    assert_eq!([256, 316, 380, 16_640].map(at), [*b"pong", [4, 0, 1, 0], [61, 0, 1, 0], [9; 4]]);
}

#[test]
fn a_listener_that_has_only_version_1_is_dialled_in_that() {
    let (socket, mut end) = be_dialled_at("ringfab");
    let (greeting, files) = hear(&socket);
    let [memory, wakes_dialler, _] = <[File; 3]>::try_from(files).unwrap();
    assert_eq!((&greeting[..], memory.metadata().unwrap().len()), (GREETING, 2 * HALF));
    end.say(&[9; 61]);
    let mut words = [[0; 4]; 2];
    memory.read_exact_at(&mut words[0], 316).and(memory.read_exact_at(&mut words[1], 16_640)).unwrap();
    assert_eq!(words, [[61, 0, 1, 0], [9; 4]]);
    end.settle(false);
    memory.write_all_at(&[7; 70], HALF + 16_640).and(memory.write_all_at(&[70, 0, 1, 0], HALF + 316)).unwrap();
    rustix::io::read(&wakes_dialler, &mut [0; 8]).unwrap();
    assert!(is_readable(&end.node.network, PATIENCE));
    assert_eq!(end.receive(70), [7; 70]);
}

#[test]
fn a_peer_cannot_make_its_doorbell_block() {
    let (_socket, memory, mut end) = mock();
    let ringer = std::thread::spawn(move || {
        for arming in [2, 4, 6] {
            memory.write_all_at(&[arming], HALF + 128).unwrap();
            end.say(b"wake up");
        }
    });
    let deadline = std::time::Instant::now() + PATIENCE;
    while !ringer.is_finished() {
        assert!(std::time::Instant::now() < deadline, "the ring blocked");
        std::thread::yield_now();
    }
    ringer.join().unwrap();
}

#[test]
fn a_bad_handover_closes_the_link() {
    let (good, bell) = (memory(2 * HALF, SEALS), doorbell());
    let (short, shrinkable) = (memory(HALF, SEALS), memory(2 * HALF, SealFlags::GROW | SealFlags::SEAL));
    let read_only = memory(2 * HALF, SEALS | SealFlags::WRITE);
    let [good, bell, short, shrinkable] = [good.as_fd(), bell.as_fd(), short.as_fd(), shrinkable.as_fd()];
    let cases: [(&[u8], &[BorrowedFd], _); 12] = [
        (b"GET / HTTP/1.1", &[good, bell, bell], Fault::Protocol),
        (b"RFSM\x02\0\0\0", &[good, bell, bell], Fault::Version),
        (b"RFSM\x01", &[good, bell, bell], Fault::Protocol),
        (b"RFSM\x01\0\0\0 and more", &[good, bell, bell], Fault::Protocol),
        (GREETING, &[], Fault::Protocol),
        (GREETING, &[good, bell], Fault::Protocol),
        (GREETING, &[good; 16], Fault::Protocol),
        (GREETING, &[short, bell, bell], Fault::Protocol),
        (GREETING, &[shrinkable, bell, bell], Fault::Protocol),
        (GREETING, &[bell, bell, bell], Fault::Protocol),
        (GREETING, &[read_only.as_fd(), bell, bell], Fault::Protocol),
        (GREETING, &[good, good, good], Fault::Protocol),
    ];
    for (number, (greeting, fds, fault)) in cases.into_iter().enumerate() {
        let (socket, mut end) = connect();
        greet(&socket, greeting, fds);
        assert_eq!(end.read_to_fault().1, fault, "case {number}");
    }
}

#[test]
fn a_corrupt_segment_or_a_stray_message_is_an_error() {
    let (_socket, memory, mut end) = mock();
    memory.write_all_at(&[0xa5; 1024], 0).unwrap();
    assert_eq!(end.read_to_fault(), (vec![], Fault::Protocol));
    assert_eq!(end.link.write(b"more", &[]), 0);

    let (socket, _memory, mut end) = mock();
    greet(&socket, GREETING, &[]);
    assert_eq!(end.read_to_fault(), (vec![], Fault::Protocol));
}

#[test]
fn the_doorbell_rings_only_once_for_each_arming() {
    let (mut near, mut far) = pair(Transport::Shm);
    far.collect();
    near.say(b"awake");
    assert!(is_quiet(&far.node.network));
    far.receive(5);
    far.settle(false);
    near.say(b"first");
    // The bell is taken out once no input explains the report.
    assert!(far.collect() && far.receive(5) == b"first" && far.collect());
    near.say(b"second");
    assert!(is_quiet(&far.node.network));
}

#[test]
fn a_peer_that_leaves_without_closing_the_ring_is_noticed_before_a_write() {
    let (socket, _memory, mut end) = mock();
    end.say(b"first");
    drop(socket);
    // Less than any process needs to end and start again.
    std::thread::sleep(std::time::Duration::from_micros(200));
    assert!(!end.link.write_whole(b"late", &[]));
    assert_eq!(end.read_to_fault(), (vec![], Fault::Reset));
}

#[test]
fn a_dialler_may_leave_before_it_is_accepted() {
    let server = Node::new(Transport::Shm);
    Node::new(Transport::Shm).dial(server.name()).say(b"gone");
    assert_eq!(server.accept().read_to_fault(), (b"gone".to_vec(), Fault::Reset));
}
