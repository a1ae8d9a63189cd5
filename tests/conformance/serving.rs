//! What a server needs around its messages: unknown lengths, flushing, parting, host names and errors.

use std::error::Error as _;
use std::io::{self, ErrorKind};
use std::net::{Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use ringfab::{Addr, Buffer, Error, EventKind, Fault, Level, SetupError, Transport, WaitError};

use crate::executor::block_on;
use crate::world::{Go, LONG, World, any_port, assert_pattern, patience, pattern};

crate::cases! {
    EVERY: a_short_message_gets_a_buffer_of_its_size;
    LINKED: unknown_lengths_keep_their_turn, a_message_over_the_cap_blocks_nothing,
        a_receive_of_unknown_length_that_is_given_up_loses_nothing, flush_waits_for_delivery,
        close_says_whether_all_was_delivered, a_disconnect_delivers_and_ends_what_is_pending;
    RELIABLE: a_stranger_is_disconnected_alone, a_flush_tells_of_a_loss_once, a_disconnect_tells_of_a_loss,
        each_address_of_a_host_is_tried, a_host_name_is_bound, an_error_names_its_circumstances;
    CONNECTED: a_connection_tries_each_address;
}

const SOON: Duration = Duration::from_millis(5);

fn a_short_message_gets_a_buffer_of_its_size(world: &World) {
    let (a, b) = world.pair();
    for len in [0, 1, 1000] {
        b.endpoint.receive_up_to(1000).go(1);
        a.endpoint.send(a.peer, pattern(len, 1)).quiet().go(2);
        let buffer = world.success(&b, 1).into_buffer();
        assert_pattern(&buffer, len, 1);
        assert_eq!(buffer.capacity(), len);
    }
}

fn unknown_lengths_keep_their_turn(world: &World) {
    let (a, b) = world.pair();
    let lens = [LONG, 5, 3000, LONG + 1];
    for is_expected in [true, false] {
        let send = || lens.iter().for_each(|&len| _ = a.endpoint.send(a.peer, pattern(len, 1)).tag(7).quiet().go(0));
        if !is_expected {
            send();
            world.exchange(&a, &b);
        }
        b.endpoint.receive_up_to(usize::MAX).tag(7).go(0);
        b.endpoint.receive(Buffer::zeroed(5)).tag(7).go(1);
        b.endpoint.receive_up_to(3000).ignore(!0).go(2);
        b.endpoint.receive_up_to(usize::MAX).tag(7).from(b.peer).go(3);
        is_expected.then(send);
        for (completion, len) in world.successes(&b, 4).into_iter().zip(lens) {
            assert_pattern(completion.bytes(), len, 1);
            assert_eq!(completion.into_buffer().capacity(), len);
        }
    }
}

fn a_message_over_the_cap_blocks_nothing(world: &World) {
    let (a, b) = world.pair();
    for len in [11, LONG] {
        a.endpoint.send(a.peer, pattern(len, 1)).go(1);
        b.endpoint.receive_up_to(10).go(2);
        let refused = world.failure(&b, 2, Fault::Truncated);
        assert_eq!((refused.overflow(), refused.into_buffer().capacity()), (len as u64, 0));
        world.success(&a, 1);
        world.exchange(&a, &b);
    }
}

fn a_receive_of_unknown_length_that_is_given_up_loses_nothing(world: &World) {
    let (a, b) = world.pair();
    for (len, has_arrived) in [(5, true), (LONG, true), (LONG, false)] {
        a.endpoint.send(a.peer, pattern(len, 1)).tag(1).quiet().go(1);
        let mut future = Box::pin(b.endpoint.receive_up_to(LONG).tag(2).into_future());
        assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        a.endpoint.send(a.peer, pattern(len, 2)).tag(2).quiet().go(1);
        if has_arrived {
            world.settle();
        } else {
            b.domain.progress();
        }
        drop(future);
        for tag in [2, 1] {
            b.endpoint.receive_up_to(LONG).tag(tag).go(tag);
            assert_pattern(world.success(&b, tag).bytes(), len, tag);
        }
    }
}

fn flush_waits_for_delivery(world: &World) {
    let (a, b) = world.automatic_pair();
    a.endpoint.inject(a.peer, b"short").post(patience()).unwrap();
    a.endpoint.flush(patience()).unwrap();
    a.endpoint.send(a.peer, pattern(LONG, 1)).tag(1).quiet().go(1);
    assert!(matches!(a.endpoint.flush(SOON), Err(Error::Wait(WaitError::TimedOut))));
    assert!(matches!(block_on(a.endpoint.flush_async(SOON), Some(patience())), Err(Error::Wait(WaitError::TimedOut))));
    b.endpoint.receive_up_to(LONG).tag(1).go(2);
    block_on(a.endpoint.flush_async(patience()), Some(patience())).unwrap();
    assert_eq!(a.sends.value(), 2);
    assert_pattern(world.success(&b, 2).bytes(), LONG, 1);
}

fn close_says_whether_all_was_delivered(world: &World) {
    let (a, b) = world.automatic_pair();
    b.endpoint.receive_up_to(LONG).go(1);
    a.endpoint.send(a.peer, pattern(LONG, 1)).quiet().go(2);
    block_on(a.endpoint.close_async(patience()), Some(patience())).unwrap();
    assert_pattern(world.success(&b, 1).bytes(), LONG, 1);

    let (a, _b) = world.automatic_pair();
    a.endpoint.send(a.peer, pattern(LONG, 1)).go(3);
    assert!(matches!(a.endpoint.close(SOON), Err(Error::Setup(SetupError::Undelivered { .. }))));
    assert_pattern(&world.failure(&a.parts, 3, Fault::Canceled).into_buffer(), LONG, 1);
}

fn a_disconnect_delivers_and_ends_what_is_pending(world: &World) {
    let (a, b) = world.automatic_pair();
    a.endpoint.receive(Buffer::zeroed(8)).from(a.peer).go(1);
    a.endpoint.send(a.peer, "unmatched").tag(1).level(Level::Match).go(2);
    a.endpoint.inject(a.peer, b"last words").post(patience()).unwrap();
    a.endpoint.disconnect(a.peer, patience()).unwrap();
    let mut ended = [(); 2].map(|()| world.next(&a.queue)).map(|it| (it.context(), it.fault().is_some()));
    ended.sort();
    assert_eq!(ended, [(1, true), (2, true)]);
    world.assert_quiet(&a);
    assert_eq!(a.domain.usage().links, 0);
    assert_eq!(b.endpoint.receive_up_to(64).wait(patience()).unwrap().bytes(), b"last words");
    if a.peer != Addr::ANY {
        world.exchange(&a, &b);
    }
}

fn a_stranger_is_disconnected_alone(world: &World) {
    let (server, known) = world.automatic_pair();
    let stranger = world.open(known.parts.endpoint());
    stranger.send(stranger.insert(server.endpoint.name()).unwrap(), "hello").wait(patience()).unwrap();
    let source = server.endpoint.receive_up_to(8).wait(patience()).unwrap().source();
    server.endpoint.receive_up_to(8).from(server.peer).tag(1).go(1);
    server.endpoint.send(source, "goodbye").wait(patience()).unwrap();
    for _ in 0..2 {
        block_on(server.endpoint.disconnect_async(source, patience()), Some(patience())).unwrap();
    }
    assert!(server.endpoint.send(source, "more").wait(patience()).is_err());
    assert_eq!(stranger.receive_up_to(8).wait(patience()).unwrap().bytes(), b"goodbye");
    known.endpoint.send(known.peer, "here").tag(1).wait(patience()).unwrap();
    world.success(&server, 1);
    for unknown in [Addr::ANY, Addr::from_raw(9)] {
        assert!(matches!(server.endpoint.disconnect(unknown, SOON), Err(Error::Setup(SetupError::NotFound))));
    }
}

/// A name at which nothing listens, and the socket that keeps it so.
fn dead_name() -> (SocketAddr, std::net::TcpStream) {
    let listener = std::net::TcpListener::bind(any_port()).unwrap();
    let holder = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    // Accepted, so that it outlasts the listener.
    drop(listener.accept().unwrap());
    (holder.local_addr().unwrap(), holder)
}

fn a_flush_tells_of_a_loss_once(world: &World) {
    let (parts, (name, _holder)) = (world.parts(), dead_name());
    let endpoint = world.open(parts.endpoint());
    endpoint.send(endpoint.insert(name).unwrap(), "lost").go(1);
    assert!(matches!(endpoint.flush(patience()), Err(Error::Setup(SetupError::Undelivered { .. }))));
    endpoint.close(patience()).unwrap();
}

fn a_disconnect_tells_of_a_loss(world: &World) {
    // It takes the call and never answers.
    let silent = std::net::TcpListener::bind(any_port()).unwrap();
    let parts = world.parts_of(world.domain_builder().transports(Transport::Tcp), 64);
    let endpoint = world.open(parts.endpoint());
    let peer = endpoint.insert(silent.local_addr().unwrap()).unwrap();
    endpoint.inject(peer, b"lost").post(patience()).unwrap();
    assert!(matches!(endpoint.disconnect(peer, SOON), Err(Error::Setup(SetupError::Undelivered { injects: 1, .. }))));
    assert_eq!(parts.domain.usage().links, 0);
}

fn each_address_of_a_host_is_tried(world: &World) {
    let ((a, b), (dead, _holder)) = (world.pair(), dead_name());
    let addresses = [(Ipv6Addr::LOCALHOST, dead.port()).into(), dead, b.endpoint.name()];
    for speaks_first in [true, false] {
        let client = world.open(a.parts.endpoint());
        let server = client.insert_host(&addresses[..]).unwrap();
        client.receive_up_to(8).from(server).go(1);
        if speaks_first {
            client.send(server, "ping").quiet().go(2);
            b.endpoint.receive_up_to(8).go(3);
            world.success(&b, 3);
        }
        b.endpoint.send(b.endpoint.insert(client.name()).unwrap(), "pong").quiet().go(4);
        assert_eq!(world.success(&a, 1).source(), server);
    }
    let nobody = a.endpoint.insert_host(&addresses[..2]).unwrap();
    a.endpoint.send(nobody, "ping").go(5);
    world.failure(&a, 5, Fault::Refused);
}

fn a_host_name_is_bound(world: &World) {
    let parts = world.parts();
    let server = parts.endpoint().bind_host("localhost:0").open().unwrap();
    assert!(server.name().ip().is_loopback());
    let taken = parts.endpoint().bind_host(("localhost", server.name().port())).open().unwrap_err();
    assert!(taken.source().is_some() && taken.raw_os_error().is_some());
    assert_eq!(io::Error::from(taken).kind(), ErrorKind::AddrInUse);
    assert_eq!(parts.endpoint().bind_host("localhost").open().unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(server.insert_host(&[][..]).unwrap_err().kind(), ErrorKind::InvalidInput);

    let client = parts.endpoint().bind_host("127.0.0.1:0").open().unwrap();
    client.send(client.insert_host(("localhost", server.name().port())).unwrap(), "ping").quiet().go(1);
    server.receive_up_to(8).go(2);
    world.success(&parts, 2);
    assert!(parts.domain.listen_host("localhost:0", &parts.events, 0).unwrap().name().ip().is_loopback());
}

fn a_connection_tries_each_address(world: &World) {
    let (a, b, (dead, _holder)) = (world.parts(), world.parts(), dead_name());
    let listener = b.domain.listen(any_port(), &b.events, 0).unwrap();
    let _client = a.endpoint().connect_host(&[dead, listener.name()][..], b"it is me").unwrap();
    let event = world.event(&b);
    let EventKind::ConnectionRequest(request) = event.kind else { panic!("expected a connection request") };
    assert_eq!(event.data, b"it is me");
    let _server = b.endpoint().accept(&request, &[]).unwrap();
    assert!(matches!(world.event(&a).kind, EventKind::Connected));
}

fn an_error_names_its_circumstances(world: &World) {
    let (parts, (name, _holder)) = (world.parts(), dead_name());
    let endpoint = world.open(parts.endpoint());
    let peer = endpoint.insert(name).unwrap();
    let failed = block_on(pin!(endpoint.send(peer, "lost").into_future()), Some(patience())).unwrap_err();
    assert!(matches!(failed.error(), Error::Fault(Fault::Refused)) && failed.source().is_some());
    assert_eq!((failed.operation(), failed.peer(), failed.peer_name()), (Some("send"), Some(peer), Some(name)));
    if world.link == Transport::Tcp {
        assert_eq!(failed.os_error().map(io::Error::kind), Some(ErrorKind::ConnectionRefused));
    }
    let text = failed.to_string();
    assert!(text.starts_with(&format!("send to {name}: nothing listens")), "{text}");
    let error = io::Error::from(failed);
    assert_eq!((error.kind(), error.to_string()), (ErrorKind::ConnectionRefused, text));
    assert_eq!(io::Error::from(endpoint.receive_up_to(8).wait(SOON).unwrap_err()).kind(), ErrorKind::TimedOut);
}
