//! Closes, deaths and silences.

use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::streams::{AMPLE, Side, TICK, assert_complete, run_for, settle};
use super::world::{Route, TIMEOUT, World};

const SECOND: Duration = Duration::from_secs(1);

/// Side 0 has written 1,000 bytes, which are on their way.
fn after_a_send() -> (World, [Side; 2]) {
    let world = World::new(1);
    let mut sides = Side::pair(&world, AMPLE);
    sides[0].post(1000);
    while sides[0].turn() {}
    (world, sides)
}

#[test]
fn a_drop_says_so_and_nobody_dials() {
    let (world, [near, far]) = after_a_send();
    let mut rest = [far];
    drop(near);
    settle(&world, &mut rest);
    assert_eq!((rest[0].received.len(), rest[0].fault, world.state().dials), (1000, Some(Fault::Reset), 0));
}

#[test]
fn a_peer_that_is_gone_is_reported_at_once_with_only_what_it_never_had_as_lost() {
    let (world, mut sides) = after_a_send();
    settle(&world, &mut sides);
    sides[0].post(1);
    sides[0].turn();
    world.reset();
    let [near, far] = sides;
    drop(far);
    let mut rest = [near];
    settle(&world, &mut rest);
    assert_eq!(rest[0].fault, Some(Fault::Reset));
    assert!((1..=9).contains(&rest[0].link.undelivered().unwrap()));
}

#[test]
fn silence_ends_the_link_at_the_time_out_and_no_sooner() {
    let (world, mut sides) = after_a_send();
    world.state().routes = [Route::Unreachable; 2];
    world.reset();
    run_for(&world, &mut sides, TIMEOUT - SECOND);
    assert!(sides.iter().all(|side| side.fault.is_none()) && !sides[0].link.is_drained());
    run_for(&world, &mut sides, SECOND + TICK);
    assert!(sides.iter().all(|side| side.fault == Some(Fault::Unreachable)));
    assert_eq!(sides[0].link.undelivered(), Some(1000));
}

#[test]
fn a_peer_that_only_computes_is_not_declared_dead() {
    for route in [Route::Unanswered, Route::Open] {
        let (world, mut sides) = after_a_send();
        world.state().routes = [route; 2];
        world.reset();
        run_for(&world, &mut sides[..1], TIMEOUT + SECOND);
        world.state().routes = [Route::Open; 2];
        run_for(&world, &mut sides, SECOND);
        assert_complete(&sides);
    }
}

#[test]
fn a_drain_goes_on_through_a_reset() {
    let (world, mut sides) = after_a_send();
    world.reset();
    run_for(&world, &mut sides[..1], SECOND);
    assert_eq!(sides[0].link.undelivered(), Some(1000));
    settle(&world, &mut sides);
    sides[0].link.is_drained();
    settle(&world, &mut sides);
    assert!(sides[0].link.is_drained());
    assert_complete(&sides);
}

#[test]
fn a_drain_is_content_with_a_stopped_peers_kernel_but_not_with_a_relays() {
    for (is_relayed, undelivered) in [(false, 0), (true, 1000)] {
        let world = World::new(1);
        world.state().is_relayed = is_relayed;
        let mut sides = Side::pair(&world, AMPLE);
        sides[0].post(1000);
        run_for(&world, &mut sides[..1], SECOND);
        assert_eq!(sides[0].link.undelivered(), Some(undelivered));
        settle(&world, &mut sides);
        assert!(sides[0].link.is_drained());
    }
}
