//! What sets datagram endpoints apart.

use ringfab::{Buffer, PostError, Remote};

use crate::world::{Go, World, assert_pattern, patience, pattern};

crate::cases! {
    DATAGRAM: the_longest_datagram_arrives_and_a_longer_is_refused, a_prefix_goes_to_its_own_segment,
        one_sided_operations_are_refused;
}

fn the_longest_datagram_arrives_and_a_longer_is_refused(world: &World) {
    let (a, b) = world.pair();
    let most = ringfab::MAX_DATAGRAM;
    b.endpoint.receive(Buffer::zeroed(most + 1)).go(1);
    let refused = a.endpoint.send(a.peer, pattern(most + 1, 1)).post(2, patience()).unwrap_err();
    assert!(matches!(refused.error(), PostError::TooLong));
    a.endpoint.send(a.peer, pattern(most, 1)).go(2);
    assert_pattern(world.success(&b, 1).bytes(), most, 1);
}

/// The endpoint needs no prefix of its own, so a caller's header is the first bytes on the wire.
fn a_prefix_goes_to_its_own_segment(world: &World) {
    let (a, b) = world.pair();
    b.endpoint.receive(Buffer::zeroed(4).chain(Buffer::zeroed(64))).go(1);
    a.endpoint.send(a.peer, "headbody").go(2);
    let mut header = world.success(&b, 1).into_buffer();
    assert_eq!((&header.unchain()[..], &header[..]), (&b"body"[..], &b"head"[..]));
}

fn one_sided_operations_are_refused(world: &World) {
    let (a, b) = world.pair();
    let refused = a.endpoint.write(a.peer, Remote::new(1, 0), "x").post(1, patience()).unwrap_err();
    assert!(matches!(refused.error(), PostError::Unsupported));
    world.exchange(&a, &b);
}
