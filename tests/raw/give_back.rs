//! The message of a dropped receive is not lost, whatever else happens around it.

use std::pin::Pin;
use std::task::{Context, Waker};

use ringfab::{Addr, Buffer, Domain, DomainBuilder, Endpoint, Transport};

use crate::room::{builder, driven};
use crate::support::{PATIENCE, watched};

/// Too long to be sent before it is matched.
const LONG: usize = 200_000;
const MARK: u64 = 99;

fn started<F: IntoFuture>(future: F) -> Pin<Box<F::IntoFuture>> {
    let mut future = Box::pin(future.into_future());
    assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    future
}

fn tcp() -> DomainBuilder {
    builder(Transport::Tcp)
}

/// A sender of its own, with its address for `to`.
fn sender(to: &Endpoint) -> (Endpoint, Addr) {
    let sender = driven(tcp());
    let address = sender.insert(to.name()).unwrap();
    (sender, address)
}

/// Sends one-byte messages, and returns once the receiver has seen them all.
fn deliver((from, address): &(Endpoint, Addr), to: &Endpoint, bytes: &[u8]) {
    bytes.iter().for_each(|byte| from.inject(*address, &[*byte]).tag(1).post(PATIENCE).unwrap());
    from.inject(*address, b"").tag(MARK).post(PATIENCE).unwrap();
    while to.probe(MARK).peek().unwrap().is_none() {
        to.domain().progress();
    }
}

fn next(endpoint: &Endpoint, from: Addr) -> u8 {
    endpoint.receive(Buffer::zeroed(LONG)).tag(1).from(from).wait(PATIENCE).unwrap().bytes()[0]
}

fn open(domain: &Domain) -> Endpoint {
    domain.endpoint().open().unwrap()
}

#[test]
fn it_is_received_although_the_dropped_receives_had_filled_the_pool() {
    watched(|| {
        let endpoint = open(&tcp().limits(|limits| limits.operations = 8).open().unwrap());
        let receives = [1, 1, 2, 2, 2, 2, 2].map(|tag| started(endpoint.receive(Buffer::zeroed(LONG)).tag(tag)));
        deliver(&sender(&endpoint), &endpoint, &[1, 2]);
        drop(receives);
        assert_eq!(endpoint.domain().usage().operations, 0);
        assert_eq!([(); 2].map(|()| next(&endpoint, Addr::ANY)), [1, 2]);
    });
}

#[test]
fn it_keeps_its_place_when_its_next_receive_is_dropped_too() {
    watched(|| {
        let endpoint = open(&tcp().open().unwrap());
        let receives = [(); 3].map(|()| started(endpoint.receive(Buffer::zeroed(8)).tag(1)));
        deliver(&sender(&endpoint), &endpoint, &[1, 2]);
        drop(receives);
        assert_eq!([(); 2].map(|()| next(&endpoint, Addr::ANY)), [1, 2]);
    });
}

#[test]
fn it_follows_its_sender_into_the_address_vector() {
    watched(|| {
        let endpoint = open(&tcp().open().unwrap());
        let (receive, from) = (started(endpoint.receive(Buffer::zeroed(8)).tag(1)), sender(&endpoint));
        deliver(&from, &endpoint, &[1, 2]);
        drop(receive);
        let address = endpoint.insert(from.0.name()).unwrap();
        assert_eq!([(); 2].map(|()| next(&endpoint, address)), [1, 2]);
    });
}

#[test]
fn it_can_be_asked_for_by_the_reply_address_of_a_sender_that_has_gone() {
    watched(|| {
        let endpoint = open(&tcp().open().unwrap());
        let receive = started(endpoint.receive(Buffer::zeroed(8)).tag(1));
        deliver(&sender(&endpoint), &endpoint, &[1]);
        let source = endpoint.receive(Buffer::new()).tag(MARK).wait(PATIENCE).unwrap().source();
        while endpoint.domain().usage().links > 0 {
            endpoint.domain().progress();
        }
        drop(receive);
        assert_eq!(next(&endpoint, source), 1);
    });
}

#[test]
fn on_a_shared_queue_it_outlives_the_endpoint_that_it_came_to() {
    watched(|| {
        for closes_first in [false, true] {
            let domain = tcp().open().unwrap();
            let shared = domain.shared_receiver(&domain.completion_queue(4).unwrap()).unwrap();
            let endpoint = domain.endpoint().shared_receiver(&shared).open().unwrap();
            let receive = started(shared.receive(Buffer::zeroed(8)).tag(1));
            deliver(&sender(&endpoint), &endpoint, &[7]);
            if closes_first {
                drop((endpoint, receive))
            } else {
                drop((receive, endpoint))
            }
            assert_eq!(shared.receive(Buffer::zeroed(8)).tag(1).wait(PATIENCE).unwrap().bytes(), [7]);
        }
    });
}
