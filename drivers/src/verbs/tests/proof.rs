//! The proof of a queue pair, and what follows when it fails. A software device that is not run passes no packet.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfab_core::Fault;
use ringfab_core::link::Transport::{Tcp, Verbs};
use ringfab_core::link::{Link, MAX_UPGRADE};
use ringfab_std::sys::wait_readable;

use super::handshake::agree;
use super::harness::{Fabric, Side, dial, dial_verbs, offer, prove};
use super::soft_mlx5::{Geometry, SoftMlx5};
use crate::Transports;

pub(super) fn soft() -> (Arc<SoftMlx5>, Fabric) {
    let device = SoftMlx5::new(Geometry::USUAL);
    (device.clone(), Fabric::Soft(device))
}

pub(super) fn either() -> [Transports; 2] {
    [[Tcp, Verbs].into(); 2]
}

fn dial_either(fabric: &Fabric) -> [Side; 2] {
    dial(fabric, [0, 1].map(|side| fabric.network(side)), either())
}

fn redial(fabric: &Fabric, sides: [Side; 2]) -> [Side; 2] {
    dial(fabric, sides.map(|side| side.network), either())
}

fn probing(mut sides: [Side; 2]) -> [Side; 2] {
    let answer = offer(&mut sides).unwrap();
    sides[0].link.finish_upgrade(&answer).unwrap();
    assert!(sides[0].link.is_upgrading());
    sides
}

/// The handshake as a side of version 1 sees and makes it: with no flags. Returns the dialler's outcome.
fn upgrade_as_version_1(
    [near, far]: &mut [Side; 2],
    alter: impl Fn(&mut [u8]),
    between: impl Fn(),
) -> Result<(), Fault> {
    let (mut offer, mut answer) = ([0; MAX_UPGRADE], [0; MAX_UPGRADE]);
    assert_eq!(near.link.offer_upgrade(&mut offer), 36);
    offer[5] = 0;
    alter(&mut offer);
    assert_eq!((far.link.answer_upgrade(&offer[..36], &mut answer), answer[1], answer[5] & 1), (Ok(36), 1, 0));
    far.link.finish_upgrade(&answer[..36]).unwrap();
    answer[5] = 0;
    alter(&mut answer);
    between();
    near.link.finish_upgrade(&answer[..36])
}

fn exchange([near, far]: &mut [Side; 2]) {
    near.send(b"ping");
    assert_eq!(far.receive(4), b"ping");
    far.send(b"pong");
    assert_eq!(near.receive(4), b"pong");
}

#[test]
fn silence_wakes_a_sleeping_dialler_and_both_stay_on_tcp_and_remember() {
    let ((device, fabric), start) = (soft(), Instant::now());
    let mut sides = probing(dial_either(&fabric));
    assert_eq!(sides[0].link.write(b"early", b""), 0);
    let near = &mut sides[0];
    while near.link.is_upgrading() {
        let limit = Some(Instant::now() + Duration::from_secs(60));
        assert!(!near.link.arm(false) || wait_readable(&near.network, limit).unwrap(), "a wake-up was lost");
        near.take_reports();
        near.link.fetch().unwrap();
    }
    assert!(start.elapsed() > Duration::from_millis(1100), "a lost packet has time to be repeated");
    prove(&mut sides).unwrap();
    assert!(sides.iter().all(|side| side.link.transport() == Tcp && side.link.is_costly()));
    assert_eq!(device.objects(), 0);
    exchange(&mut sides);

    let [near, far] = sides.map(|side| side.network);
    let [mut near, _] = dial(&fabric, [near, fabric.network(1)], either());
    assert_eq!(near.link.offer_upgrade(&mut [0; MAX_UPGRADE]), 0);
    let mut sides = dial(&fabric, [fabric.network(0), far], either());
    assert_eq!(offer(&mut sides), Ok(Vec::new()));
    // A peer with no other choice is still served.
    let [_, far] = sides.map(|side| side.network);
    assert_eq!(agree(dial(&fabric, [fabric.network(0), far], [Verbs.into(), either()[1]])), Ok(Verbs));
}

#[test]
fn a_side_that_is_stopped_past_the_deadline_is_not_taken_for_a_broken_network() {
    let (_, fabric) = soft();
    let mut sides = probing(dial_either(&fabric));
    fabric.run();
    std::thread::sleep(Duration::from_millis(1400));
    let [near, far] = &mut sides;
    // The dialler sends and leaves before the acceptor has made a call.
    near.send(b"last");
    fabric.until(|| near.link.is_drained().then_some(()));
    assert_eq!(near.link.transport(), Verbs);
    assert_eq!(far.receive(4), b"last");
}

#[test]
fn a_failed_probe_is_an_error_on_both_sides_if_either_allows_only_verbs() {
    for transports in [[Verbs.into(), either()[1]], [either()[0], Verbs.into()]] {
        let (device, fabric) = soft();
        let mut sides = probing(dial(&fabric, [0, 1].map(|side| fabric.network(side)), transports));
        device.fail(device.routes()[1].dest_qp_num);
        assert_eq!(sides.each_mut().map(Side::fault), [Fault::Unreachable; 2]);
    }
}

#[test]
fn a_peer_that_dies_during_the_proof_is_not_held_against_the_network() {
    let (_, fabric) = soft();
    let [mut near, far] = probing(dial_either(&fabric));
    drop(far);
    fabric.until(|| near.link.has_hung_up().then_some(()));
    assert_eq!(near.fault(), Fault::Reset);
    assert_eq!(agree(dial(&fabric, [near.network, fabric.network(1)], either())), Ok(Verbs));
}

#[test]
fn a_failed_transition_on_the_dialler_means_tcp() {
    let (device, fabric) = soft();
    let mut sides = dial_either(&fabric);
    let answer = offer(&mut sides).unwrap();
    device.refuse_routes();
    sides[0].link.finish_upgrade(&answer).unwrap();
    prove(&mut sides).unwrap();
    exchange(&mut sides);
    assert_eq!((sides[1].link.transport(), device.objects()), (Tcp, 0));
}

#[test]
fn a_peer_of_version_1_connects_in_both_directions() {
    let fabric = Fabric::from_env();
    let mut sides = dial_verbs(&fabric);
    upgrade_as_version_1(&mut sides, |_| {}, || {}).unwrap();
    assert!(sides.iter_mut().all(|side| !side.link.is_upgrading() && side.link.direct().is_some()));
    exchange(&mut sides);
}

#[test]
fn a_peer_of_version_1_that_knows_no_longest_message_gets_frames() {
    let mut sides = dial_verbs(&soft().1);
    upgrade_as_version_1(&mut sides, |info| info[16..20].fill(0), || {}).unwrap();
    exchange(&mut sides);
    assert!(sides.iter_mut().all(|side| side.link.transport() == Verbs && side.link.direct().is_none()));
}

#[test]
fn a_peer_of_version_1_that_was_not_reached_is_not_offered_verbs_again() {
    let (device, fabric) = soft();
    let mut sides = dial_either(&fabric);
    upgrade_as_version_1(&mut sides, |_| {}, || {}).unwrap();
    device.fail(device.routes()[1].dest_qp_num);
    assert_eq!(sides[0].fault(), Fault::Unreachable);
    assert_eq!(agree(redial(&fabric, sides)), Ok(Tcp));

    // The engine dials again after a reset.
    let mut sides = dial_either(&fabric);
    assert_eq!(upgrade_as_version_1(&mut sides, |_| {}, || device.refuse_routes()), Err(Fault::Reset));
    assert_eq!(redial(&fabric, sides)[0].link.offer_upgrade(&mut [0; MAX_UPGRADE]), 0);
}
