//! The rules of delivery, through real resets.

use std::thread;
use std::time::Duration;

use ringfab::{Buffer, DomainBuilder, Progress};

use super::{Relay, Side, WORDS, encrypting, tcp};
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
fn a_close_goes_on_through_a_reset_though_the_receiver_computes() {
    let (near, far, _relay) = after_a_lost_send();
    near.endpoint.close(PATIENCE).unwrap();
    assert_received(&far);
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
