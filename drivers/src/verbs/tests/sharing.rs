//! Many links on one device: what they pin, what wakes them, and that none can take what is the others'.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network, Port, Token, Transport};
use ringfab_std::sys::wait_readable;

use super::harness::{Fabric, LOCALHOST, as_version_1, pattern, upgrade};
use super::soft_mlx5::SoftMlx5;
use super::soft_shared::Quirks;
use crate::os::Poller;
use crate::verbs::device::Depths;
use crate::verbs::host::Connection;
use crate::verbs::link::stream::{BUFFER, CREDIT_LIMIT};
use crate::verbs::link::{Owner, Posting};
use crate::verbs::{Payload, Request};
use crate::{HostNetwork, PortKind};

const KIB: usize = 1024;

/// One network's links, and their far ends. These need no sockets.
struct Star {
    hub: Vec<Connection>,
    rim: Vec<Connection>,
    networks: [HostNetwork; 2],
    device: Arc<SoftMlx5>,
}

impl Star {
    fn new(quirks: Quirks, peers: usize) -> Self {
        let device = SoftMlx5::with_quirks(quirks);
        let networks = [0, 1].map(|side| Fabric::Soft(device.clone()).network(side));
        let mut star = Self { hub: Vec::new(), rim: Vec::new(), networks, device };
        (0..peers).for_each(|_| star.add(false));
        star
    }

    fn open(&self, side: usize) -> Connection {
        let domain = &self.networks[side].verbs;
        Connection::new(domain.adapter(LOCALHOST, false).unwrap(), domain.clone()).unwrap()
    }

    /// The sides take turns to dial.
    fn add(&mut self, is_version_1: bool) {
        let mut ends = [self.open(0), self.open(1)];
        let infos = ends.each_ref().map(Connection::queue_pair_info);
        let dialler = self.hub.len() % 2;
        for side in [1 - dialler, dialler] {
            let peer = if is_version_1 { as_version_1(infos[1 - side]) } else { infos[1 - side] };
            ends[side].connect(&peer, side == dialler).unwrap();
        }
        let [ours, theirs] = ends;
        self.hub.push(ours);
        self.rim.push(theirs);
    }

    fn settle(&mut self) {
        for _ in 0..4 {
            self.device.run();
            self.hub.iter_mut().chain(&mut self.rim).for_each(|link| _ = (link.fetch(), link.flush()));
        }
    }

    /// Moves `len` bytes each way on each of these links at once, and says how many rounds that took.
    fn exchange(&mut self, peers: std::ops::Range<usize>, len: usize) -> usize {
        let (bytes, mut into) = (pattern(9, len + 251), vec![0; len]);
        let mut done = vec![[(0, 0); 2]; peers.len()];
        for round in 1..2000 {
            for (peer, done) in peers.clone().zip(&mut done) {
                let bytes = &bytes[peer % 251..][..len];
                for (link, (written, read)) in [&mut self.hub[peer], &mut self.rim[peer]].into_iter().zip(done) {
                    let count = link.read(&mut into).unwrap();
                    assert!(into[..count] == bytes[*read..][..count], "peer {peer}");
                    *read += count;
                    *written += link.write(&[], &bytes[*written..]);
                    link.flush();
                }
            }
            if done.iter().flatten().all(|&(_, read)| read == len) {
                return round;
            }
            self.device.run();
        }
        panic!("no progress");
    }

    /// How many bytes reach the hub's link while the hub computes.
    fn window_of(&mut self, peer: usize) -> usize {
        let bytes = vec![1; 1 << 20];
        let mut left = 0;
        for _ in 0..40 {
            left += self.rim[peer].write(&[], &bytes);
            self.rim[peer].flush();
            self.device.run();
        }
        let mut into = vec![0; left];
        let window = self.hub[peer].read(&mut into).unwrap();
        left -= window;
        for _ in 0..100 {
            _ = (self.hub[peer].flush(), self.device.run(), self.rim[peer].flush(), self.device.run());
            left -= self.hub[peer].read(&mut into).unwrap();
        }
        assert_eq!(left, 0);
        window
    }
}

#[test]
fn two_hundred_busy_peers_fit_the_usual_8_mib() {
    pins_at_most(Quirks { told_limit: Some(8 << 20), ..Quirks::sharing() }, [(2, 640 * KIB), (200, 8192 * KIB)]);
}

#[test]
fn a_thousand_busy_peers_pin_at_most_32_mib() {
    pins_at_most(Quirks::sharing(), [(2, 640 * KIB), (1000, 32_768 * KIB)]);
}

fn pins_at_most(quirks: Quirks, bounds: [(usize, usize); 2]) {
    let mut star = Star::new(quirks, 0);
    for (peers, most) in bounds {
        (star.hub.len()..peers).for_each(|_| star.add(false));
        let idle = star.device.pinned() / 2;
        star.exchange(0..peers, 5 * BUFFER);
        // The two networks have the same links and the same traffic.
        let busy = star.device.pinned() / 2;
        println!("{peers} peers pin {} KiB, and {} KiB once all were busy", idle / KIB, busy / KIB);
        assert!(busy <= most, "{peers} peers pin {busy} bytes");
    }
    let Star { hub, rim, device, .. } = star;
    drop((hub, rim));
    assert_eq!((device.pinned(), device.objects()), (0, 0));
}

#[test]
fn a_busy_peer_gets_the_widest_window_from_those_that_are_quiet() {
    let mut star = Star::new(Quirks::sharing(), 40);
    star.settle();
    assert_eq!(star.window_of(39), BUFFER);
    // Far more than can all have it at once.
    for peer in 20..40 {
        for _ in 0..8 {
            star.exchange(peer..peer + 1, 40 * BUFFER);
            star.settle();
        }
        assert!(star.window_of(peer) >= (CREDIT_LIMIT as usize - 7) * BUFFER, "peer {peer}");
    }
}

#[test]
fn a_burst_to_a_peer_that_computes_is_taken_and_then_travels_together() {
    let mut star = Star::new(Quirks::sharing(), 40);
    star.settle();
    let (sender, receiver) = (&mut star.rim[39], &mut star.hub[39]);
    for index in 0..1000_u32 {
        assert!(sender.write_whole(&index.to_le_bytes(), &[0; 60]));
        assert_eq!(sender.flush(), index == 0, "the link says that it holds bytes back");
        star.device.run();
    }
    assert!(!sender.is_drained());
    let (mut bytes, mut filled, requests) = (vec![0; 64_000], 0, star.device.counts().requests);
    for _ in 0..10 {
        filled += receiver.read(&mut bytes[filled..]).unwrap();
        _ = (receiver.flush(), star.device.run(), sender.flush(), star.device.run());
    }
    assert!(bytes.chunks(64).zip(0_u32..).all(|(message, index)| message[..4] == index.to_le_bytes()));
    assert!(sender.is_drained() && star.device.counts().requests - requests < 30);
}

#[test]
fn a_link_that_fails_counts_the_bytes_that_it_held_back() {
    let mut star = Star::new(Quirks::sharing(), 40);
    star.settle();
    star.device.fail(star.rim[39].owner.number());
    let link = &mut star.rim[39];
    assert_eq!((link.write(&[], &[0; BUFFER + 500]), link.flush(), link.undelivered()), (BUFFER + 500, false, None));
    star.device.run();
    assert_eq!(link.undelivered(), Some(500));
}

#[test]
fn peers_that_are_never_read_leave_the_others_their_receives() {
    let mut star = Star::new(Quirks::sharing(), 30);
    let flood = vec![0; 1 << 20];
    for _ in 0..40 {
        star.rim[..29].iter_mut().for_each(|link| _ = link.write(&[], &flood));
        star.settle();
    }
    assert!(star.rim[..29].iter_mut().all(|link| link.write(&[], &flood) == 0 && link.fetch().is_ok()));
    star.exchange(29..30, 100 * BUFFER);
}

#[test]
fn a_peer_that_ignores_its_credits_loses_its_link_and_keeps_no_buffer() {
    let mut star = Star::new(Quirks::sharing(), 30);
    star.settle();
    for _ in 0..1000 {
        let rings = star.rim[28].owner.rings();
        // SAFETY: an inline payload borrows nothing.
        unsafe { rings.post(&Request::Send { payload: Payload::Inline(b"x"), immediate: Some(0) }, true) }.unwrap();
        rings.ring().unwrap();
        star.device.run();
        // Its own link is never looked at.
        _ = (star.hub[0].fetch(), star.rim[28].fetch());
    }
    star.exchange(0..28, 10 * BUFFER);
    assert_eq!((star.hub[28].read(&mut [0; 9]), star.hub[28].fetch()), (Ok(1), Err(Fault::Protocol)));
}

#[test]
fn dead_peers_leave_the_others_send_buffers() {
    let mut star = Star::new(Quirks::sharing(), 30);
    star.settle();
    for link in &mut star.hub[..25] {
        star.device.silence(link.owner.number());
        _ = (link.write(&[], &vec![0; 1 << 20]), link.flush());
    }
    assert!(star.exchange(25..30, 20 * BUFFER) < 60);
}

#[test]
fn a_link_that_waits_for_a_send_buffer_is_woken_when_there_is_one() {
    let mut star = Star::new(Quirks::sharing(), 9);
    star.settle();
    star.device.set_lockable(Some(0));
    let poller = Poller::new().unwrap();
    for (index, link) in star.hub.iter_mut().enumerate() {
        link.owner.watch(&poller.watcher(Token::Link(index as u32))).unwrap();
        assert!(link.write_whole(&[7; 1000], &[]));
        assert_eq!(link.flush(), index < 8);
    }
    assert!(star.hub[8].arm(false));
    star.device.run();
    assert!(reported(&poller, &mut star.hub).contains(&8) && star.hub[8].flush());
}

/// Notifies the links that are reported, until none is, and names them.
fn reported(poller: &Poller, links: &mut [Connection]) -> Vec<usize> {
    let (mut events, mut all) = (vec![ringfab_std::sys::Event::EMPTY; 8], Vec::new());
    while wait_readable(poller, Some(Instant::now())).unwrap() {
        let mut ready = Vec::new();
        poller.collect(&mut events, &mut ready);
        for token in ready {
            let Token::Link(index) = token else { unreachable!() };
            links[index as usize].notify();
            all.push(index as usize);
        }
    }
    all
}

#[test]
fn a_completion_reports_its_link_in_whichever_network_has_it() {
    let mut star = Star::new(Quirks::sharing(), 40);
    star.settle();
    let pollers = [(); 2].map(|()| Poller::new().unwrap());
    for (index, link) in star.hub.iter_mut().enumerate() {
        link.owner.watch(&pollers[index % 2].watcher(Token::Link(index as u32))).unwrap();
    }
    for peer in 0..38 {
        assert!(star.hub[peer..].iter_mut().all(|link| link.arm(false)));
        let target = peer + 2;
        assert!(star.rim[target].write_whole(b"x", b"") && star.rim[target].flush());
        star.device.run();
        // The other network may be the first to look, or may never look.
        if peer % 3 == 0 {
            assert!(reported(&pollers[1 - target % 2], &mut star.hub).len() <= 1);
        }
        let links = reported(&pollers[target % 2], &mut star.hub);
        assert!(links.contains(&target) && links.len() <= 2, "{links:?}");
        assert_eq!(star.hub[target].read(&mut [0; 2]), Ok(1));
        // Sooner or later this is the link under whose token the channel is watched.
        star.hub[peer].owner.unwatch();
        star.settle();
        pollers.iter().for_each(|poller| drop(reported(poller, &mut star.hub)));
    }
}

#[test]
fn links_that_end_with_unread_messages_leave_nothing_behind() {
    let mut star = Star::new(Quirks { reuses_numbers: true, ..Quirks::sharing() }, 20);
    let mut pinned = Vec::new();
    for round in 0..300 {
        star.add(false);
        star.exchange(20..21, 3 * BUFFER);
        for link in [&mut star.hub[20], &mut star.rim[20]] {
            _ = (link.write(&[], &[0xee; 3 * BUFFER]), link.flush());
        }
        star.device.run();
        if round == 0 {
            star.device.begin_message(star.hub[20].owner.number());
        }
        drop((star.hub.pop(), star.rim.pop()));
        pinned.push(star.device.pinned());
    }
    assert_eq!(pinned[100], pinned[299]);
    star.exchange(0..20, 30 * BUFFER);
}

#[test]
fn receives_that_are_lost_with_their_queue_pairs_are_replaced() {
    let mut star = Star::new(Quirks::sharing(), 1);
    for _ in 0..100 {
        star.add(false);
        star.exchange(0..2, 40 * BUFFER);
        star.device.begin_message(star.hub[1].owner.number());
        drop((star.hub.pop(), star.rim.pop()));
    }
    assert!(star.window_of(0) >= 21 * BUFFER);
}

#[test]
fn version_1_peers_find_their_28_buffers_whether_or_not_the_device_shares() {
    for quirks in [Quirks::sharing(), Quirks::default()] {
        let mut star = Star::new(quirks, 20);
        (0..60).for_each(|_| star.add(true));
        star.settle();
        for _ in 0..CREDIT_LIMIT {
            for link in &mut star.rim[20..] {
                assert!(link.write_whole(&[1; BUFFER], &[]) && link.flush());
            }
            star.device.run();
        }
        for link in &mut star.hub[20..] {
            assert_eq!(link.read(&mut vec![0; 1 << 20]), Ok(CREDIT_LIMIT as usize * BUFFER));
        }
        star.exchange(0..80, 10 * BUFFER);
    }
}

#[test]
fn a_device_that_cannot_share_gets_small_rings() {
    let mut star = Star::new(Quirks::default(), 4);
    let few = star.device.pinned();
    (0..20).for_each(|_| star.add(false));
    assert_eq!((star.device.pinned() - few) / 40, 56 * KIB + super::soft_shared::OWN_RINGS);
    star.settle();
    assert_eq!(star.window_of(23), 4 * BUFFER);
    star.exchange(0..24, 30 * BUFFER);
}

#[test]
fn small_limits_and_no_inline_data_will_do() {
    for (depths, max_inline) in [
        (Depths::new(8, 255).with_shared(1, 127), 28),
        (Depths::new(0, 0).with_shared(1, 999), 0),
        (Depths::new(0, 0), 0),
    ] {
        let mut star =
            Star::new(Quirks { depths: Some(depths), max_inline: Some(max_inline), ..Quirks::default() }, 60);
        for len in [1, 200, 30 * BUFFER] {
            star.exchange(0..60, len);
        }
    }
}

#[test]
fn without_locked_memory_a_link_stays_on_tcp_and_a_later_one_tries_again() {
    let device = SoftMlx5::with_quirks(Quirks { lockable: Some(2000 * KIB), ..Quirks::sharing() });
    let fabric = Fabric::Soft(device.clone());
    let [mut near, mut far] = [0, 1].map(|side| fabric.network(side));
    let (address, both) = (Some(SocketAddr::new(LOCALHOST, 0)), Some([Transport::Tcp, Transport::Verbs].into()));
    let mut client = near.open_port(PortKind::Dialler, address, both).unwrap();
    let mut server = far.open_port(PortKind::Listener, address, both).unwrap();
    let mut link = || {
        let mut ends = [near.dial(&mut client, server.name(), 0).unwrap(), fabric.until(|| far.accept(&mut server))];
        upgrade(&fabric, ends.each_mut());
        assert_eq!(ends[0].transport(), ends[1].transport());
        ends
    };
    let links: Vec<_> = (0..40).map(|_| link()).collect();
    assert_eq!(
        [0, 5, 39].map(|index| links[index][0].transport()),
        [Transport::Verbs, Transport::Verbs, Transport::Tcp]
    );
    assert_eq!([0, 5].map(|index| links[index][0].is_costly()), [false, true], "only a few are polled while idle");
    device.set_lockable(None);
    assert_eq!(link()[0].transport(), Transport::Verbs);
}
