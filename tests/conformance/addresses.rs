//! Address vectors, and senders that are not in them.

use ringfab::{Addr, Buffer, PostError, Sharing};

use crate::world::{Go, Kind, LONG, Parts, World, assert_pattern, patience, pattern};

crate::cases! {
    ADDRESSED: insert_look_up_and_remove, a_stranger_can_be_answered, an_endpoint_sends_to_itself,
        endpoints_share_a_vector, domains_share_a_named_vector;
}

fn insert_look_up_and_remove(world: &World) {
    let (a, b) = world.pair();
    let (vector, name) = (a.endpoint.addresses(), b.endpoint.name());
    let myself = vector.insert(a.endpoint.name()).unwrap();
    assert_eq!((a.peer.index(), myself.index(), vector.lookup(a.peer)), (Some(0), Some(1), Some(name)));
    world.exchange(&a, &b);

    vector.remove(a.peer).unwrap();
    assert!(vector.lookup(a.peer).is_none() && vector.remove(a.peer).is_err());
    for nobody in [a.peer, Addr::from_raw(77), Addr::ANY] {
        let refused = a.endpoint.send(nobody, "lost").post(1, patience()).unwrap_err();
        assert!(matches!(refused.error(), PostError::UnknownAddress), "{refused}");
    }
    assert_eq!(vector.insert(name).unwrap(), a.peer, "the lowest free index is used again");
    world.exchange(&a, &b);
}

fn a_stranger_can_be_answered(world: &World) {
    let (near, far) = (world.parts(), world.parts());
    let (client, server) = (world.open(near.endpoint()), world.open(far.endpoint()));
    server.receive(Buffer::zeroed(8)).go(1);
    client.receive(Buffer::zeroed(8)).go(2);
    client.send(client.insert(server.name()).unwrap(), "knock").quiet().go(0);
    let stranger = world.success(&far, 1).source();
    assert_eq!((stranger.index(), server.peer_name(stranger)), (None, Some(client.name())));
    server.send(stranger, "who?").quiet().go(0);
    assert_eq!(world.success(&near, 2).bytes(), b"who?");

    let known = server.insert(client.name()).unwrap();
    server.receive(Buffer::zeroed(8)).go(3);
    client.send(Addr::from_raw(0), "me").quiet().go(0);
    assert_eq!(world.success(&far, 3).source(), known);
}

fn an_endpoint_sends_to_itself(world: &World) {
    let parts = world.parts();
    let endpoint = world.open(parts.endpoint());
    let myself = endpoint.insert(endpoint.name()).unwrap();
    for len in if world.kind == Kind::Datagram { [0, 1000] } else { [0, LONG] } {
        endpoint.receive(Buffer::zeroed(len)).go(1);
        endpoint.send(myself, pattern(len, 1)).go(2);
        let received = world.successes(&parts, 2).remove(0);
        assert_pattern(received.bytes(), len, 1);
        assert_eq!(received.source(), myself);
    }
}

fn endpoints_share_a_vector(world: &World) {
    let parts = world.parts();
    let vector = parts.domain.address_vector().unwrap();
    let [first, second] = [(); 2].map(|()| world.open(parts.endpoint().addresses(&vector)));
    let [to_first, to_second] = [&first, &second].map(|endpoint| vector.insert(endpoint.name()).unwrap());
    drop(vector);
    second.receive(Buffer::zeroed(8)).go(1);
    first.send(to_second, "shared").quiet().go(0);
    assert_eq!(world.success(&parts, 1).source(), to_first);
}

fn domains_share_a_named_vector(world: &World) {
    let (near, far) = (world.parts(), world.parts());
    let title = format!("conformance-{}-{:p}", std::process::id(), world);
    let open = |parts: &Parts| {
        world.open(parts.endpoint().addresses(&parts.domain.named_address_vector(&title, Sharing::ReadWrite).unwrap()))
    };
    let (a, b) = (open(&near), open(&far));
    let (to_a, to_b) = (a.insert(a.name()).unwrap(), b.insert(b.name()).unwrap());
    assert_eq!((a.addresses().lookup(to_b), b.addresses().lookup(to_a)), (Some(b.name()), Some(a.name())));
    b.receive(Buffer::zeroed(8)).go(1);
    a.send(to_b, "named").quiet().go(0);
    assert_eq!(world.success(&far, 1).source(), to_a);
}
