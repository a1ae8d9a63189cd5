//! Peers that are absent, go away and come back, and endpoints that close with work pending.

use ringfab::{Buffer, EventKind, Fault, Level};

use crate::world::{Go, LONG, Parts, World, patience, pattern};

crate::cases! {
    RELIABLE: the_chosen_link_carries_the_data, both_sides_may_speak_first, a_peer_goes_and_returns,
        an_absent_peer_fails_the_send_and_may_come_later, job_keys_must_agree,
        the_next_send_reaches_a_peer_that_restarted_unseen;
    LINKED: closing_gives_the_buffers_back, a_last_message_survives_the_close;
}

fn peer_event(world: &World, parts: &Parts) -> (Option<Fault>, ringfab::Addr) {
    let event = world.event(parts);
    match event.kind {
        EventKind::PeerUp => (None, event.peer),
        EventKind::PeerDown(fault) => (Some(fault), event.peer),
        _ => panic!("{event:?}"),
    }
}

fn the_chosen_link_carries_the_data(world: &World) {
    let (a, b) = world.pair();
    assert_eq!(a.endpoint.peer_transport(a.peer), None);
    world.exchange(&a, &b);
    assert_eq!([a.endpoint.peer_transport(a.peer), b.endpoint.peer_transport(b.peer)], [Some(world.link); 2]);
    assert_eq!((a.domain.traffic(world.link).sent, b.domain.traffic(world.link).received), (1, 1));
}

fn both_sides_may_speak_first(world: &World) {
    let (a, b) = world.pair();
    for number in 0..5u8 {
        for side in [&a, &b] {
            side.endpoint.send(side.peer, vec![number]).quiet().go(0);
            side.endpoint.receive(Buffer::zeroed(1)).go(number.into());
        }
    }
    for received in [&a, &b].into_iter().flat_map(|side| world.successes(side, 5)) {
        assert_eq!(received.bytes(), [received.context() as u8]);
    }
}

fn a_peer_goes_and_returns(world: &World) {
    let (a, mut b) = world.automatic_pair();
    world.exchange(&a, &b);
    assert_eq!(peer_event(world, &a), (None, a.peer));
    a.endpoint.receive(Buffer::zeroed(8)).from(a.peer).go(1);
    a.endpoint.send(a.peer, pattern(LONG, 1)).go(2);
    a.endpoint.receive(Buffer::zeroed(16)).tag(3).go(3);

    let name = b.endpoint.name();
    b.endpoint = world.open(b.parts.endpoint());
    let (fault, peer) = peer_event(world, &a);
    assert!(fault.is_some() && peer == a.peer);
    let mut failed = [(); 2].map(|()| world.next(&a.queue)).map(|ended| (ended.context(), ended.fault().is_some()));
    failed.sort_unstable();
    assert_eq!(failed, [(1, true), (2, true)]);

    b.endpoint = world.open(b.parts.endpoint().bind(name));
    b.endpoint.send(b.endpoint.insert(a.endpoint.name()).unwrap(), "back again").tag(3).wait(patience()).unwrap();
    assert_eq!(world.success(&a, 3).source(), a.peer);
    assert_eq!(peer_event(world, &a), (None, a.peer));
}

fn the_next_send_reaches_a_peer_that_restarted_unseen(world: &World) {
    let (a, mut b) = world.pair();
    world.exchange(&a, &b);
    let name = b.endpoint.name();
    for round in 0..4 {
        // Nothing drives `a` from here to its next send.
        b.endpoint.inject(b.peer, b"last words").tag(1).post(patience()).unwrap();
        a.endpoint.inject(a.peer, b"to the old").tag(2).post(patience()).unwrap();
        b.endpoint = world.open(b.parts.endpoint());
        b.endpoint = world.open(b.parts.endpoint().bind(name));
        b.peer = b.endpoint.insert(a.endpoint.name()).unwrap();
        match round {
            0 => a.endpoint.inject(a.peer, b"to the new").post(patience()).unwrap(),
            1 => _ = a.endpoint.send(a.peer, "to the new").quiet().go(0),
            2 => _ = a.endpoint.send(a.peer, "to the new").quiet().more().go(0),
            _ => _ = a.endpoint.send(a.peer, "to the new").quiet().level(Level::Delivery).go(0),
        }
        b.endpoint.receive(Buffer::zeroed(16)).go(1);
        assert_eq!(world.success(&b, 1).bytes(), b"to the new");
        a.endpoint.receive(Buffer::zeroed(16)).tag(1).go(2);
        assert_eq!(world.success(&a, 2).bytes(), b"last words");
        world.exchange(&b, &a);
    }
}

fn an_absent_peer_fails_the_send_and_may_come_later(world: &World) {
    let (near, far) = (world.parts(), world.parts());
    let (sender, name) = (world.open(near.endpoint()), world.open(far.endpoint()).name());
    let peer = sender.insert(name).unwrap();
    sender.send(peer, "too early").go(1);
    assert_eq!(world.failure(&near, 1, Fault::Refused).bytes(), b"too early");
    sender.inject(peer, b"so is this").post(patience()).unwrap();
    world.failure(&near, 0, Fault::Refused);

    let receiver = world.open(far.endpoint().bind(name));
    receiver.receive(Buffer::zeroed(16)).go(2);
    sender.send(peer, "on time").go(3);
    assert_eq!(world.success(&far, 2).bytes(), b"on time");
}

fn job_keys_must_agree(world: &World) {
    let keyed = |secret| world.parts_of(world.domain_builder().job_key(secret), 8);
    let (a, b) = world.join(keyed("open sesame"), keyed("open sesame"));
    world.exchange(&a, &b);
    let (a, b) = world.join(keyed("open sesame"), keyed("open barley"));
    b.endpoint.receive(Buffer::zeroed(16)).go(1);
    a.endpoint.send(a.peer, "let me in").go(2);
    world.failure(&a, 2, Fault::WrongJobKey);
    world.assert_quiet(&b);
}

fn closing_gives_the_buffers_back(world: &World) {
    let (a, b) = world.automatic_pair();
    b.endpoint.receive(Buffer::zeroed(11)).go(1);
    b.endpoint.receive(Buffer::zeroed(22)).go(2);
    b.endpoint.receive_many(Buffer::zeroed(33), 1).go(3);
    a.endpoint.send(a.peer, "read later").go(0);
    world.reach(&b.receives, 1);
    let (queue, domain) = (b.queue.clone(), b.domain.clone());
    drop(b);
    assert_eq!(world.next(&queue).bytes(), b"read later", "an entry outlives its endpoint");
    let unused = std::iter::from_fn(|| domain.reclaim()).map(|buffer| buffer.capacity());
    let ended = std::iter::from_fn(|| queue.read(std::time::Duration::ZERO).ok());
    assert_eq!(unused.chain(ended.map(|ended| ended.into_buffer().capacity())).sum::<usize>(), 22 + 33);
    assert_eq!(domain.usage().operations, 0);
}

fn a_last_message_survives_the_close(world: &World) {
    // The link is made during the close, which on a slow machine can outlast the default linger.
    let parts = || world.parts_of(world.domain_builder().progress(ringfab::Progress::Thread).linger(patience()), 64);
    let (a, b) = world.join(parts(), parts());
    a.endpoint.inject(a.peer, b"goodbye").post(patience()).unwrap();
    drop(a);
    assert_eq!(b.endpoint.receive(Buffer::zeroed(8)).wait(patience()).unwrap().bytes(), b"goodbye");
}
