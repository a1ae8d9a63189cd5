//! What dropped futures of the safe API hold is bounded, and blocks no later post.

use std::pin::pin;
use std::task::{Context, Waker};

use ringfab::{Addr, Buffer, Endpoint, Transport};

use crate::room::{builder, driven, idle_peer};
use crate::support::{PATIENCE, on_each_transport, watched};

/// Too long to be sent before it is matched.
const LONG: usize = 1 << 20;

fn start_and_drop(future: impl IntoFuture) {
    assert!(pin!(future.into_future()).poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[test]
fn dropped_sends_to_stopped_peers_cost_another_peer_nothing() {
    on_each_transport(|transport| {
        let endpoint = driven(builder(transport).limits(|limits| limits.operations = 64));
        let [slow, first, second] = [(); 3].map(|()| idle_peer(&endpoint, transport));
        start_and_drop(endpoint.send(slow.1, vec![7; LONG]));
        for _ in 0..200 {
            [first.1, second.1].into_iter().for_each(|to| start_and_drop(endpoint.send(to, Buffer::zeroed(LONG))));
        }
        assert!(endpoint.domain().usage().operations <= 32);
        endpoint.send(slow.1, "later").try_post(0).unwrap();
        assert_eq!(slow.0.receive(Buffer::zeroed(LONG)).wait(PATIENCE).unwrap().bytes(), vec![7; LONG]);
        assert_eq!(slow.0.receive(Buffer::zeroed(5)).wait(PATIENCE).unwrap().bytes(), b"later");
    });
}

#[test]
fn the_bytes_of_dropped_sends_are_bounded() {
    watched(|| {
        let endpoint = driven(builder(Transport::Tcp));
        let (_peer, address) = idle_peer(&endpoint, Transport::Tcp);
        (0..40).for_each(|_| start_and_drop(endpoint.send(address, Buffer::zeroed(32 << 20))));
        assert_eq!(endpoint.domain().usage().operations, 8);
    });
}

/// Has a receive of `capacity` bytes get a message with this tag, and drops it unread.
fn leave_unread(endpoint: &Endpoint, myself: Addr, tag: u64, capacity: usize) {
    let mut receive = pin!(endpoint.receive(Buffer::zeroed(capacity)).tag(tag).into_future());
    assert!(receive.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    endpoint.send(myself, &tag.to_le_bytes()).tag(tag).wait(PATIENCE).unwrap();
    endpoint.send(myself, "behind it").tag(u64::MAX).wait(PATIENCE).unwrap();
    endpoint.receive(Buffer::zeroed(9)).tag(u64::MAX).wait(PATIENCE).unwrap();
}

fn next_unread(endpoint: &Endpoint) -> u64 {
    let message = endpoint.receive(Buffer::zeroed(8)).tag(0).ignore(u64::MAX).wait(PATIENCE).unwrap();
    u64::from_le_bytes(message.bytes().try_into().unwrap())
}

#[test]
fn unread_replies_make_way_oldest_first() {
    watched(|| {
        let endpoint = driven(builder(Transport::Tcp).limits(|limits| limits.operations = 16));
        let myself = endpoint.insert(endpoint.name()).unwrap();
        (0..100).for_each(|tag| leave_unread(&endpoint, myself, tag, 8));
        assert_eq!([(); 4].map(|()| next_unread(&endpoint)), [96, 97, 98, 99]);
        assert_eq!(endpoint.domain().usage().operations, 0);
    });
}

#[test]
fn a_short_unread_reply_holds_no_long_buffer() {
    watched(|| {
        let endpoint = driven(builder(Transport::Tcp));
        let myself = endpoint.insert(endpoint.name()).unwrap();
        for tag in 0..20 {
            leave_unread(&endpoint, myself, tag, 32 << 20);
            assert_eq!(endpoint.domain().reclaim().map(|buffer| buffer.capacity()), Some(32 << 20));
        }
        (0..20).for_each(|tag| assert_eq!(next_unread(&endpoint), tag));
        assert!(endpoint.domain().reclaim().is_none());
    });
}
