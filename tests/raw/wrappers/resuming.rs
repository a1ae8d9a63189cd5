//! The rules of delivery, through real resets.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use ringfab::{Buffer, DomainBuilder, EventKind, Fault, Progress};

use super::{Relay, Side, WORDS, encrypting, eventually, tcp};
use crate::support::PATIENCE;

/// Nothing drives its domain unless the test makes a call.
fn computing() -> DomainBuilder {
    tcp().resume(true).progress(Progress::Manual)
}

/// Two sides with a link through a relay, which has lost a send that was reported as over.
fn after_a_lost_send() -> (Side, Side, Relay) {
    let [near, far] = [computing(), computing()].map(Side::open);
    let relay = Relay::to(far.endpoint.name());
    let peer = near.at(relay.name);
    near.tell(peer, &far);
    far.endpoint.receive(Buffer::zeroed(64)).try_post(0).unwrap();
    relay.swallow();
    near.endpoint.send(peer, WORDS).wait(PATIENCE).unwrap();
    relay.reset();
    (near, far, relay)
}

fn assert_received(side: &Side) {
    assert_eq!(side.endpoint.receive_queue().read(PATIENCE).unwrap().bytes(), WORDS.as_bytes());
}

#[test]
fn a_send_that_was_reported_survives_a_reset_while_its_sender_computes() {
    let (near, far, _relay) = after_a_lost_send();
    assert_received(&far);
    assert!(near.stats().resumptions > 0);
}

#[test]
fn a_send_that_was_posted_during_a_break_leaves_while_its_sender_computes() {
    let [near, far] = [computing(), computing()].map(Side::open);
    let relay = Relay::to(far.endpoint.name());
    let peer = near.at(relay.name);
    near.tell(peer, &far);
    far.endpoint.receive(Buffer::zeroed(64)).try_post(0).unwrap();
    // The break then lasts until the other routes have their turn.
    drop(relay);
    assert!(near.endpoint.receive_queue().read(Duration::from_millis(20)).is_err());
    near.endpoint.send(peer, WORDS).try_post(0).unwrap();
    assert_received(&far);
}

#[test]
fn a_receive_that_waits_for_a_successor_survives_a_reset_in_the_greeting() {
    let [near, far] = [(); 2].map(|()| Side::open(tcp().resume(true)));
    let name = far.endpoint.name();
    let peer = near.at(name);
    near.tell(peer, &far);
    near.endpoint.receive(Buffer::zeroed(64)).from(peer).try_post(0).unwrap();
    drop(far);
    assert!(near.endpoint.receive_queue().read(PATIENCE).unwrap().fault().is_some());

    let listener = TcpListener::bind(name).unwrap();
    listener.set_nonblocking(true).unwrap();
    near.endpoint.receive(Buffer::zeroed(64)).from(peer).try_post(0).unwrap();
    for _ in 0..2 {
        eventually(|| listener.accept().is_ok());
    }
}

#[test]
fn a_close_goes_on_through_a_reset_though_the_receiver_computes() {
    let (near, far, _relay) = after_a_lost_send();
    near.endpoint.close(PATIENCE).unwrap();
    assert_received(&far);
}

#[test]
fn a_close_during_a_short_break_says_goodbye() {
    // A slow machine may make a break too long.
    eventually(|| {
        let [near, far] = [(); 2].map(|()| Side::open(tcp().resume(true)));
        let relay = Relay::to(far.endpoint.name());
        near.tell(near.at(relay.name), &far);
        drop(relay);
        near.endpoint.close(PATIENCE).unwrap();
        let [_up, down] = [(); 2].map(|()| far.events.read(PATIENCE).unwrap().kind);
        matches!(down, EventKind::PeerDown(Fault::Closed))
    });
}

#[test]
fn a_close_does_not_take_a_relays_word_for_the_peers() {
    for is_swallowed in [false, true] {
        let [near, far] = [computing(), computing()].map(Side::open);
        let relay = Relay::to(far.endpoint.name());
        let peer = near.at(relay.name);
        near.tell(peer, &far);
        if is_swallowed {
            relay.swallow();
        }
        near.endpoint.send(peer, WORDS).wait(PATIENCE).unwrap();
        let closed = near.endpoint.close(if is_swallowed { Duration::from_millis(500) } else { PATIENCE });
        assert_eq!(closed.is_err(), is_swallowed);
    }
}

#[test]
fn messages_arrive_once_and_in_order_through_resets() {
    const RESETS: u64 = 25;
    let message = |number: usize| vec![number as u8; [9, 5000, 300_000][number % 3]];
    for builder in [tcp, || encrypting().streams(2)] {
        let [near, far] = [(); 2].map(|()| Side::open(builder().resume(true)));
        let relay = Relay::to(far.endpoint.name());
        let peer = near.at(relay.name);
        near.tell(peer, &far);
        thread::scope(|scope| {
            let resets = scope.spawn(|| {
                for pause in 0..RESETS {
                    relay.reset();
                    thread::sleep(Duration::from_millis(pause));
                }
            });
            for number in (0..).take_while(|number| *number < 6 || !resets.is_finished()) {
                far.endpoint.receive(Buffer::zeroed(300_000)).try_post(0).unwrap();
                near.endpoint.send(peer, message(number)).wait(PATIENCE).unwrap();
                assert!(far.endpoint.receive_queue().read(PATIENCE).unwrap().bytes() == message(number));
            }
        });
        near.tell(peer, &far);
        assert!(near.stats().resumptions > 0);
    }
}
