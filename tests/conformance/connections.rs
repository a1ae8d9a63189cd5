//! Listening, connecting, accepting, rejecting and shutting down.

use ringfab::{Addr, Buffer, EventKind, Fault, MAX_CONNECTION_DATA, PostError, Progress, SetupError};

use crate::futures::block_on;
use crate::world::{Go, LONG, World, any_port, assert_pattern, patience, pattern};

crate::cases! {
    CONNECTED: data_goes_both_ways_with_the_events, a_rejection_carries_data, nobody_listens,
        a_shutdown_reaches_the_peer_after_the_last_message, one_listener_serves_many, events_can_be_awaited;
}

fn data_goes_both_ways_with_the_events(world: &World) {
    let (near, far) = (world.parts(), world.parts());
    let listener = far.domain.listen(any_port(), &far.events, 1).unwrap();
    assert!(near.endpoint().connect(listener.name(), &[0; MAX_CONNECTION_DATA + 1]).is_err());
    let client = near.endpoint().context(2).connect(listener.name(), &pattern(MAX_CONNECTION_DATA, 1)).unwrap();
    client.receive(Buffer::zeroed(8)).go(1);
    client.send(Addr::ANY, "early").quiet().go(0);

    let event = world.event(&far);
    let EventKind::ConnectionRequest(request) = event.kind else { panic!("{event:?}") };
    assert_pattern(&event.data, MAX_CONNECTION_DATA, 1);
    assert_eq!((event.context, event.name), (1, client.name()));
    let server = far.endpoint().context(3).accept(&request, b"welcome").unwrap();
    assert!(matches!(far.endpoint().accept(&request, &[]), Err(SetupError::NotFound)));
    let (ours, theirs) = (world.event(&near), world.event(&far));
    assert!(matches!((ours.kind, theirs.kind), (EventKind::Connected, EventKind::Connected)));
    assert_eq!((ours.context, &ours.data[..], theirs.context, &theirs.data[..]), (2, &b"welcome"[..], 3, &[][..]));
    assert_eq!((client.peer_name(Addr::ANY), server.peer_name(Addr::ANY)), (Some(server.name()), Some(client.name())));

    drop(listener);
    server.send(Addr::ANY, "first").go(0);
    assert_eq!(world.success(&near, 1).bytes(), b"first");
    server.receive(Buffer::zeroed(8)).go(4);
    assert_eq!(world.successes(&far, 2)[1].bytes(), b"early", "a send waits for its connection");
    assert_eq!(client.peer_transport(Addr::ANY), Some(world.link));
}

fn a_rejection_carries_data(world: &World) {
    let (near, far) = (world.parts(), world.parts());
    let listener = far.domain.listen(any_port(), &far.events, 0).unwrap();
    let client = near.endpoint().connect(listener.name(), &[]).unwrap();
    client.receive(Buffer::zeroed(8)).go(1);
    let EventKind::ConnectionRequest(request) = world.event(&far).kind else { panic!("expected a request") };
    request.reject(b"not today").unwrap();
    assert!(request.reject(&[]).is_err());
    let event = world.until(|| near.events.try_read().or_else(|| far.events.try_read()));
    assert!(matches!(event.kind, EventKind::ConnectFailed(Fault::Rejected)), "{event:?}");
    assert_eq!(event.data, b"not today");
    assert_eq!(world.next(&near.queue).into_result().unwrap_err().into_buffer().capacity(), 8);
}

fn nobody_listens(world: &World) {
    let (near, far) = (world.parts(), world.parts());
    let name = far.domain.listen(any_port(), &far.events, 0).unwrap().name();
    let _client = near.endpoint().connect(name, &[]).unwrap();
    let event = world.event(&near);
    assert!(matches!(event.kind, EventKind::ConnectFailed(Fault::Refused)), "{event:?}");
}

fn a_shutdown_reaches_the_peer_after_the_last_message(world: &World) {
    let (a, b) = world.automatic_pair();
    a.endpoint.receive(Buffer::zeroed(5)).go(1);
    b.endpoint.receive(Buffer::zeroed(LONG)).go(2);
    b.endpoint.receive(Buffer::zeroed(6)).go(3);
    a.endpoint.send(a.peer, pattern(LONG, 1)).wait(patience()).unwrap();
    a.endpoint.shutdown().unwrap();
    assert_eq!(world.failure(&a, 1, Fault::Canceled).into_buffer().capacity(), 5);

    for event in [world.event(&a), world.event(&b)] {
        assert!(matches!(event.kind, EventKind::Shutdown(Fault::Closed)), "{event:?}");
    }
    assert_pattern(world.success(&b, 2).bytes(), LONG, 1);
    assert!(world.next(&b.queue).fault().is_some());
    for (side, refusal) in [(&a, PostError::Closed), (&b, PostError::NotConnected)] {
        assert_eq!(side.endpoint.send(side.peer, "late").post(0, patience()).unwrap_err().error(), &refusal);
    }
}

fn one_listener_serves_many(world: &World) {
    let (near, far) = (world.parts(), world.parts());
    let listener = far.domain.listen(any_port(), &far.events, 0).unwrap();
    let clients: Vec<_> = (0..6).map(|number| near.endpoint().connect(listener.name(), &[number]).unwrap()).collect();
    let mut servers = Vec::new();
    while servers.len() < clients.len() {
        let event = world.event(&far);
        if let EventKind::ConnectionRequest(request) = event.kind {
            let server = far.endpoint().accept(&request, &[]).unwrap();
            server.send(Addr::ANY, event.data).go(0);
            servers.push(server);
        }
    }
    (0..).zip(&clients).for_each(|(number, client)| _ = client.receive(Buffer::zeroed(1)).go(number));
    for received in world.successes(&near, clients.len()) {
        assert_eq!(received.bytes(), [received.context() as u8]);
    }
}

fn events_can_be_awaited(world: &World) {
    let [near, far] = [(); 2].map(|()| world.parts_of(world.domain_builder().progress(Progress::Thread), 8));
    let listener = far.domain.listen(any_port(), &far.events, 0).unwrap();
    let _client = near.endpoint().connect(listener.name(), &[]).unwrap();
    let EventKind::ConnectionRequest(request) = block_on(far.events.read_async()).kind else { panic!("no request") };
    let _server = far.endpoint().accept(&request, &[]).unwrap();
    assert!(matches!(block_on(near.events.read_async()).kind, EventKind::Connected));
}
