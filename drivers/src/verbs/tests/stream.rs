//! The byte stream of a verbs link.

use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network};

use super::harness::{Fabric, LOCALHOST, Random, as_version_1, dial_verbs, linked, offer, pattern};
use crate::verbs::host::Connection;
use crate::verbs::link::stream::{BUFFER, CREDIT_LIMIT, GRANT};
use crate::verbs::link::{Polling, Posting};
use crate::verbs::{Payload, Request};

const A_WHILE: Duration = Duration::from_millis(50);

#[test]
fn bytes_cross_both_ways_intact_in_pieces_of_any_size() {
    const LEN: usize = 3 << 20;
    let (fabric, mut random) = (Fabric::from_env(), Random(1));
    let mut sides = linked(&fabric);
    let sent = [1, 2].map(|seed| pattern(seed, LEN));
    let (mut written, mut read, mut received) = ([0; 2], [0; 2], [vec![0; LEN], vec![0; LEN]]);
    fabric.until(|| {
        for (index, side) in sides.iter_mut().enumerate() {
            let mut size = |left: usize| {
                let bound = [40, 300, 2 * BUFFER, 100_000][random.below(4)];
                (random.below(bound).min(left), random.below(4))
            };
            for _ in 0..3 {
                let (len, way) = size(LEN - written[index]);
                let (head, body) = sent[index][written[index]..][..len].split_at(len.min(24));
                written[index] += match way {
                    0 => side.link.write(head, body),
                    _ => len * usize::from(side.link.write_whole(head, body)),
                };
                let (len, way) = size(LEN - read[index]);
                let into = &mut received[index][read[index]..][..len];
                read[index] += match way {
                    0 => side.link.read(into).unwrap(),
                    _ => {
                        side.link.fetch().unwrap();
                        let count = side.link.input().copy_to(into);
                        side.link.consume(count);
                        count
                    }
                };
            }
            side.link.flush();
        }
        (read == [LEN; 2]).then_some(())
    });
    assert!(received[0] == sent[1] && received[1] == sent[0]);
}

#[test]
fn the_acceptor_posts_nothing_until_the_dialler_is_ready() {
    let fabric = Fabric::from_env();
    let mut sides = dial_verbs(&fabric);
    let answer = offer(&mut sides).unwrap();
    let [near, far] = &mut sides;
    far.send(b"early");
    assert!(far.link.arm(false) && !far.is_woken_within(A_WHILE));

    near.link.finish_upgrade(&answer).unwrap();
    fabric.until(|| (near.link.fetch().is_ok() && !near.link.is_upgrading()).then_some(()));
    far.sleep(true);
    far.send(b"hello");
    assert_eq!(near.receive(10), b"earlyhello");
}

#[test]
fn bytes_wait_for_credits_and_their_return_wakes_the_sender() {
    let fabric = Fabric::from_env();
    let [mut near, mut far] = linked(&fabric);
    (0..CREDIT_LIMIT).for_each(|index| near.send(&[index as u8]));
    fabric.until(|| near.link.is_drained().then_some(()));
    assert!(near.link.write_whole(b"x", b"") && !near.link.flush());

    assert_eq!(far.receive(GRANT as usize), (0..GRANT as u8).collect::<Vec<_>>());
    while !near.link.flush() {
        near.sleep(false);
    }
    assert_eq!(far.receive((CREDIT_LIMIT - GRANT) as usize + 1).last(), Some(&b'x'));
}

#[test]
fn each_message_wakes_a_sleeper_and_then_its_descriptor_is_quiet() {
    let fabric = Fabric::from_env();
    let [mut near, mut far] = linked(&fabric);
    for round in 0..300 {
        let message = pattern(round, 1 + round as usize);
        far.take_reports();
        assert!(far.link.arm(false));
        near.send(&message);
        assert!(far.is_woken_within(Duration::from_secs(60)));
        assert_eq!(far.receive(message.len()), message);
    }
    std::thread::sleep(A_WHILE);
    fabric.run();
    far.take_reports();
    assert!(far.link.arm(false) && !far.is_woken_within(A_WHILE));
}

#[test]
fn flushed_bytes_arrive_with_no_further_call_from_the_sender() {
    let fabric = Fabric::from_env();
    let [mut near, mut far] = linked(&fabric);
    let bytes = pattern(3, 1 << 20);
    let taken = near.link.write(&[], &bytes);
    assert!(taken > BUFFER && near.link.flush());
    assert_eq!(far.receive(taken), bytes[..taken]);
}

#[test]
fn a_drained_link_can_be_dropped_and_its_last_words_come_before_the_fault() {
    for len in [4, 5000] {
        let fabric = Fabric::from_env();
        let [mut near, mut far] = linked(&fabric);
        assert!(near.link.write_whole(&pattern(4, len), &[]));
        while !near.link.is_drained() {
            // The completion may come, and be polled, between the question and the sleep.
            if len == 4 {
                fabric.run();
                near.link.fetch().unwrap();
            }
            near.sleep(false);
        }
        drop(near);
        fabric.until(|| far.is_woken_within(A_WHILE).then_some(()));
        far.take_reports();
        assert_eq!(far.receive(len), pattern(4, len));
        assert_eq!(far.fault(), Fault::Reset);
        assert!(!far.link.write_whole(b"late", b"") && far.link.is_drained());
        drop(far);
        if let Fabric::Soft(device) = fabric {
            assert_eq!(device.objects(), 0);
        }
    }
}

#[test]
fn a_link_whose_socket_has_ended_takes_nothing() {
    let [mut near, far] = linked(&Fabric::from_env());
    assert!(!near.link.has_hung_up());
    drop(far);
    assert!(!near.link.write_whole(b"late", b"") && near.link.write(b"late", b"") == 0 && near.link.has_hung_up());
    assert_eq!(near.fault(), Fault::Reset);
}

#[test]
fn a_link_that_moves_is_reported_by_its_new_network() {
    let fabric = Fabric::from_env();
    let [mut near, mut far] = linked(&fabric);
    far.network.unwatch_link(&mut far.link);
    far.network = fabric.network(1);
    far.network.watch_link(&mut far.link, 5).unwrap();
    assert!(far.link.arm(false));
    near.send(b"moved");
    assert!(far.is_woken_within(Duration::from_secs(60)));
    assert_eq!(far.receive(5), b"moved");
}

#[test]
fn a_peer_that_breaks_the_credit_rules_loses_its_link() {
    let overrun = vec![(&b"x"[..], Some(0)); CREDIT_LIMIT as usize + 1];
    let cases = [
        vec![(&b"x"[..], None)],
        vec![(b"x", Some(CREDIT_LIMIT + 1))],
        vec![(b"x", Some(!0))],
        vec![(b"", Some(0))],
        overrun,
    ];
    let fabric = Fabric::from_env();
    let networks = [0, 1].map(|side| fabric.network(side));
    for sends in cases {
        let [mut rogue, mut honest] = networks.each_ref().map(|network| {
            Connection::new(network.verbs.adapter(LOCALHOST, false).unwrap(), network.verbs.clone()).unwrap()
        });
        rogue.connect(&as_version_1(honest.queue_pair_info()), false).unwrap();
        honest.connect(&as_version_1(rogue.queue_pair_info()), false).unwrap();
        for &(bytes, immediate) in &sends {
            let request = Request::Send { payload: Payload::Inline(bytes), immediate };
            // SAFETY: an inline payload borrows nothing.
            unsafe { rogue.owner.rings.post(&request, false) }.unwrap();
        }
        // SAFETY: as above.
        let last = unsafe {
            rogue.owner.rings.post(&Request::Write { payload: Payload::Inline(&[]), to: Default::default() }, true)
        };
        rogue.owner.rings.ring().unwrap();
        fabric.until(|| {
            rogue.owner.rings.poll().map(|_| rogue.owner.rings.is_done(last.unwrap())).unwrap().then_some(())
        });

        if sends.len() > 1 {
            assert_eq!(honest.read(&mut [0; 100]), Ok(CREDIT_LIMIT as usize));
        }
        assert_eq!(honest.fetch(), Err(Fault::Protocol));
    }
}
