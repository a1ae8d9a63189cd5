//! Completion levels, fences and an endpoint's default options.

use ringfab::{Buffer, Defaults, Level};

use crate::rma::{contents, open_region};
use crate::world::{Go, LONG, Parts, Side, World, assert_pattern, pattern, scaled};

crate::cases! {
    LINKED: a_plain_send_needs_no_receiver, delivery_waits_for_the_peer, transmit_completes, match_waits_for_a_receive,
        a_fence_waits_for_what_came_before, defaults_apply_until_overridden, a_held_burst_leaves_at_the_next_progress;
}

/// Whether `side` finishes anything while only its own domain moves.
fn finishes_alone(side: &Parts) -> bool {
    (0..500).any(|_| side.queue.try_read().is_some())
}

fn warm_pair(world: &World) -> (Side, Side) {
    let (a, b) = world.pair();
    world.exchange(&a, &b);
    world.settle();
    (a, b)
}

fn a_plain_send_needs_no_receiver(world: &World) {
    let (a, _b) = warm_pair(world);
    a.endpoint.send(a.peer, "small").go(1);
    world.success(&a, 1);
}

fn delivery_waits_for_the_peer(world: &World) {
    let (a, b) = warm_pair(world);
    a.endpoint.send(a.peer, "small").tag(1).level(Level::Delivery).go(1);
    assert!(!finishes_alone(&a));
    world.success(&a, 1);
    assert!(b.endpoint.probe(1).peek().unwrap().is_some());
}

fn transmit_completes(world: &World) {
    let (a, b) = warm_pair(world);
    for len in [0, 100, LONG] {
        b.endpoint.receive(Buffer::zeroed(len)).go(2);
        a.endpoint.send(a.peer, pattern(len, 1)).level(Level::Transmit).go(1);
        world.success(&a, 1);
        assert_pattern(world.success(&b, 2).bytes(), len, 1);
    }
}

fn match_waits_for_a_receive(world: &World) {
    let (a, b) = warm_pair(world);
    a.endpoint.send(a.peer, "small").level(Level::Match).go(1);
    world.assert_quiet(&a);
    b.endpoint.receive(Buffer::zeroed(8)).go(2);
    world.success(&a, 1);
    assert_eq!(world.success(&b, 2).bytes(), b"small");
}

fn a_fence_waits_for_what_came_before(world: &World) {
    let (a, b) = warm_pair(world);
    let len = scaled(4 << 20);
    let region = open_region(&b, Buffer::zeroed(len));
    b.endpoint.receive(Buffer::zeroed(8)).go(1);
    a.endpoint.write(a.peer, region.remote(), pattern(len, 1)).go(1);
    a.endpoint.send(a.peer, "written").fence().go(2);
    world.success(&b, 1);
    assert_pattern(&contents(&region), len, 1);
    world.successes(&a, 2);

    // It holds later operations too, behind a send that has no receive yet.
    a.endpoint.send(a.peer, pattern(LONG, 2)).tag(1).go(1);
    a.endpoint.send(a.peer, "fenced").tag(2).fence().go(2);
    a.endpoint.send(a.peer, "later").tag(3).go(3);
    world.settle();
    assert!(b.endpoint.probe(2).ignore(1).peek().unwrap().is_none());
    (1..=3).for_each(|tag| _ = b.endpoint.receive(Buffer::zeroed(LONG)).tag(tag).go(tag));
    world.successes(&b, 3);
    world.successes(&a, 3);
}

fn defaults_apply_until_overridden(world: &World) {
    let (a, b) = warm_pair(world);
    let mut defaults = a.endpoint.defaults();
    assert_eq!(defaults, Defaults::default());
    (defaults.level, defaults.quiet_transmits) = (Level::Match, true);
    a.endpoint.set_defaults(defaults);
    assert_eq!(a.endpoint.defaults(), defaults);

    a.endpoint.send(a.peer, "default").go(1);
    a.endpoint.send(a.peer, "special").level(Level::Inject).reported().go(2);
    world.success(&a, 2);
    assert_eq!(a.sends.value(), 2, "the first exchange and the second send");
    b.endpoint.receive(Buffer::zeroed(8)).go(1);
    world.reach(&a.sends, 3);
    world.assert_quiet(&a);
}

fn a_held_burst_leaves_at_the_next_progress(world: &World) {
    let (a, b) = warm_pair(world);
    for number in 0..10 {
        b.endpoint.receive(Buffer::zeroed(8)).go(number);
        a.endpoint.send(a.peer, pattern(8, number)).more().go(number);
    }
    world.successes(&b, 10).iter().for_each(|received| assert_pattern(received.bytes(), 8, received.context()));
}
