//! Bytes that the device cannot take go by the socket, in their place in the stream.

use std::net::SocketAddr;
use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::{Link, MAX_UPGRADE, Network, Port, Transport};

use super::harness::{Fabric, LOCALHOST, Random, Side, dial, dial_verbs, linked, offer, pattern, prove, upgrade};
use super::proof::{either, soft};
use super::soft_mlx5::SoftMlx5;
use super::soft_shared::Quirks;
use crate::verbs::link::stream::BUFFER;
use crate::{HostLink, PortKind};

/// Sends each piece by itself, and sleeps while the link holds it back, as the courier does.
fn send_all(side: &mut Side, bytes: &[u8], piece: usize) {
    for mut piece in bytes.chunks(piece) {
        while !piece.is_empty() {
            piece = &piece[side.link.write(&[], piece)..];
            while !side.link.flush() {
                side.sleep(false);
            }
            if !piece.is_empty() {
                side.sleep(true);
            }
        }
    }
}

fn close(mut side: Side) {
    while !side.link.is_drained() {
        side.sleep(false);
    }
    assert_eq!(side.link.undelivered(), Some(0));
}

#[test]
fn sends_to_a_peer_that_computes_go_on_and_outlive_their_sender() {
    let [mut near, mut far] = linked(&Fabric::from_env());
    let bytes = pattern(1, 30_000);
    send_all(&mut near, &bytes, 60);
    close(near);
    assert!(far.link.has_hung_up());
    assert!(far.receive(bytes.len()) == bytes);
    assert_eq!(far.fault(), Fault::Reset);
}

#[test]
fn the_kernel_delivers_a_megabyte_for_a_sender_that_did_not_drain() {
    let fabric = soft().1;
    let [mut near, mut far] = linked(&fabric);
    let bytes = pattern(2, 1 << 20);
    send_all(&mut near, &bytes, 5000);
    fabric.run();
    assert!(near.link.undelivered().is_some_and(|count| count < bytes.len()));
    drop(near);
    assert!(far.receive(bytes.len()) == bytes);
    assert_eq!(far.fault(), Fault::Reset);
}

#[test]
fn bytes_keep_their_order_between_the_two_ways_and_return_to_the_device() {
    const LEN: usize = 6 << 20;
    let ((device, fabric), mut random) = (soft(), Random(7));
    let mut sides = linked(&fabric);
    let (bytes, mut into) = (pattern(3, LEN), vec![0; 60_000]);
    let (mut written, mut read) = ([0; 2], [0; 2]);
    for round in 0.. {
        assert!(round < 200_000, "no progress");
        let index = random.below(2);
        let (side, most) = (&mut sides[index], [50, 3000, 60_000][random.below(3)]);
        let len = random.below(most);
        match random.below(8) {
            0..3 => written[index] += side.link.write(&[], &bytes[written[index]..LEN.min(written[index] + len)]),
            3 => _ = side.link.is_drained(),
            4 => fabric.run(),
            5 => side.take_reports(),
            _ => {
                let count = side.link.read(&mut into[..len]).unwrap();
                assert!(into[..count] == bytes[read[index]..][..count]);
                read[index] += count;
            }
        }
        side.link.flush();
        if read == [LEN; 2] {
            break;
        }
    }
    let ([near, far], requests) = (&mut sides, device.counts().requests);
    for _ in 0..100 {
        _ = (far.link.flush(), fabric.run(), near.link.fetch());
        near.send(b"back");
        assert_eq!(far.receive(4), b"back");
    }
    assert!(device.counts().requests - requests >= 100);
}

#[test]
fn a_record_behind_lost_sends_is_never_read_and_the_hang_up_ends_the_link() {
    let (device, fabric) = soft();
    let [mut near, mut far] = linked(&fabric);
    device.silence(device.routes()[0].dest_qp_num);
    send_all(&mut near, &pattern(4, 2000), 20);
    far.sleep(false);
    assert_eq!(far.link.read(&mut [0; 9]), Ok(0));
    assert!(far.link.arm(false), "it can sleep meanwhile");
    drop(near);
    assert_eq!(far.fault(), Fault::Reset);
}

#[test]
fn an_acceptor_sends_and_closes_before_the_dialler_has_read_the_answer() {
    let mut sides = dial_verbs(&Fabric::from_env());
    let answer = offer(&mut sides).unwrap();
    let [mut near, mut far] = sides;
    let bytes = pattern(5, 20_000);
    send_all(&mut far, &bytes, 9000);
    close(far);
    near.link.finish_upgrade(&answer).unwrap();
    assert!(near.receive(bytes.len()) == bytes);
    assert_eq!(near.fault(), Fault::Reset);
}

#[test]
fn an_acceptors_early_bytes_need_no_further_call_whatever_the_verdict() {
    for transport in [Transport::Verbs, Transport::Tcp] {
        let (device, fabric) = soft();
        let mut sides = dial(&fabric, [0, 1].map(|side| fabric.network(side)), either());
        let answer = offer(&mut sides).unwrap();
        sides[1].send(b"early");
        if transport == Transport::Tcp {
            device.refuse_routes();
        }
        sides[0].link.finish_upgrade(&answer).unwrap();
        assert_eq!(sides[0].receive(5), b"early");
        prove(&mut sides).unwrap();
        send_all(&mut sides[1], b"late", 4);
        assert_eq!((sides[0].receive(4), sides[0].link.transport()), (b"late".into(), transport));
    }
}

/// Dials `count` verbs-only links between two networks, and hands them to `test` with a way to dial more.
fn with_many(
    count: usize,
    test: impl FnOnce(&SoftMlx5, &Fabric, Vec<[HostLink; 2]>, &mut dyn FnMut() -> [HostLink; 2]),
) {
    let device = SoftMlx5::with_quirks(Quirks::sharing());
    let fabric = Fabric::Soft(device.clone());
    let [mut near, mut far] = [0, 1].map(|side| fabric.network(side));
    let (address, verbs) = (Some(SocketAddr::new(LOCALHOST, 0)), Some(Transport::Verbs.into()));
    let mut client = near.open_port(PortKind::Dialler, address, verbs).unwrap();
    let mut server = far.open_port(PortKind::Listener, address, verbs).unwrap();
    let mut link = || [near.dial(&mut client, server.name(), 0).unwrap(), fabric.until(|| far.accept(&mut server))];
    test(&device, &fabric, (0..count).map(|_| link()).collect(), &mut link);
}

#[test]
fn a_live_link_does_not_wait_for_the_send_buffers_of_dead_ones() {
    with_many(50, |device, fabric, mut links, _| {
        links.iter_mut().for_each(|ends| upgrade(fabric, ends.each_mut()));
        let ([near, far], dead) = links.split_last_mut().unwrap();
        for (ends, routes) in dead.iter_mut().zip(device.routes().chunks(2)) {
            device.silence(routes[0].dest_qp_num);
            _ = (ends[0].write(&[], &[0; 20 * BUFFER]), ends[0].flush());
        }
        let (bytes, mut into) = (pattern(6, 3 * BUFFER), vec![0; 3 * BUFFER]);
        let (mut written, mut read) = (0, 0);
        fabric.until(|| {
            written += near.write(&[], &bytes[written..]);
            _ = (near.flush(), far.notify(), far.flush(), std::thread::sleep(Duration::from_millis(1)));
            read += far.read(&mut into[read..]).unwrap();
            (read == bytes.len()).then_some(())
        });
        assert!(into == bytes);
    });
}

#[test]
fn dials_to_version_1_that_overflow_a_hub_succeed_when_they_are_repeated() {
    with_many(100, |_, _, mut links, dial| {
        let connect_all = |links: &mut [[HostLink; 2]]| {
            let mut offers = vec![[0; MAX_UPGRADE]; links.len()];
            links.iter_mut().zip(&mut offers).for_each(|([near, _], offer)| _ = near.offer_upgrade(offer));
            let connect = |([near, far], mut offer): (&mut [HostLink; 2], [u8; MAX_UPGRADE])| {
                let mut answer = [0; MAX_UPGRADE];
                offer[5] = 0;
                far.answer_upgrade(&offer[..36], &mut answer).unwrap();
                answer[5] = 0;
                near.finish_upgrade(&answer[..36]).err()
            };
            links.iter_mut().zip(offers).filter_map(connect).collect::<Vec<_>>()
        };
        let faults = connect_all(&mut links);
        assert!(!faults.is_empty() && faults.iter().all(|&fault| fault == Fault::Reset), "{faults:?}");
        assert_eq!(connect_all(&mut faults.iter().map(|_| dial()).collect::<Vec<_>>()), []);
    });
}
