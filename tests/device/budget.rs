//! Polls and posts with a budget.

use super::*;

const STANDING: Budget = Budget::new(2, 100, 1);

struct Bounded;

impl Features for Bounded {
    const RMA: bool = true;
    const ATOMICS: bool = true;
    const TRIGGERS: bool = true;
    const BUDGET: Option<Budget> = Some(STANDING);
}

const BUDGETS: [Budget; 4] =
    [Budget::new(1, 1, 1), Budget::new(1, 700, 1), Budget::new(50, 33, 3), Budget::new(u32::MAX, u32::MAX, u32::MAX)];
const LEN: usize = 5000;

/// With the request that reaches the host.
fn linked() -> (Pair<Bounded>, Request) {
    let mut pair = Pair::<Bounded>::new();
    pair.device.receive(Request::new(Addr::ANY), &mut []).unwrap();
    pair.host.inject(pair.to_device, &[]).unwrap();
    let [hello] = pair.settle().1.try_into().unwrap();
    (pair, Request::new(hello.completion.source))
}

fn pattern() -> &'static mut [u8] {
    (0..LEN).map(|at| (at % 255) as u8 + 1).collect::<Vec<_>>().leak()
}

/// An operation that has ended has all its bytes.
fn filled(buffer: Option<&mut [u8]>) -> usize {
    buffer.map_or(LEN, |buffer| buffer.iter().take_while(|byte| **byte != 0).count())
}

/// The device is polled only when it has said that there is more, or has been rung.
#[test]
fn every_kind_of_transfer_keeps_to_the_budget_and_ends() {
    for budget in BUDGETS {
        let (mut pair, to_host) = linked();
        let source = Remote { key: pair.device.register(pattern(), Access::all(), None).unwrap(), address: 0 };
        let sink = Remote { key: pair.device.register(bytes(&[0; LEN]), Access::all(), None).unwrap(), address: 0 };
        let Pair { host, device, to_device, wire } = &mut pair;
        device.receive(Request::new(Addr::ANY).context(1), bytes(&[0; LEN])).unwrap();
        device.send(to_host, pattern(), LEN).unwrap();
        host.receive(Request::new(Addr::ANY).context(1), bytes(&[0; LEN])).unwrap();
        host.send(*to_device, pattern(), LEN).unwrap();
        host.read(to_device.context(2), bytes(&[0; LEN]), LEN, source).unwrap();
        host.write(*to_device, pattern(), LEN, sink).unwrap();

        let (mut ended, mut moved, mut has_armed) = (Vec::new(), [0, 0], false);
        for round in 0.. {
            let polled = device.poll_within(budget);
            ended.extend(polled.finished);
            let must_sleep = !polled.has_more && device.arm(Waker::noop()).longest_sleep().is_none();
            let edges = wire.edges.get();
            ended.extend((0..4).filter_map(|_| host.poll()));
            let now = [
                filled(device.pending_buffer(1)) + filled(device.region(sink.key)),
                filled(host.pending_buffer(1)) + filled(host.pending_buffer(2)),
            ];
            // Arming is a round too, whose output the host may see only in the next.
            let most = budget.bytes as usize + if !polled.has_more || has_armed { STANDING.bytes as usize } else { 0 };
            assert!(now[0] - moved[0] <= most && now[1] - moved[1] <= most, "{budget:?}: {moved:?} to {now:?}");
            (moved, has_armed) = (now, !polled.has_more);
            if ended.len() == 6 {
                break;
            }
            assert!(round < 3 * LEN && !(must_sleep && wire.edges.get() == edges), "{budget:?} stalled");
        }
        assert!(ended.iter().all(|it| it.completion.fault.is_none() && it.buffer == pattern()));
        assert!(device.region(sink.key).unwrap() == pattern());
    }
}

#[test]
fn a_post_keeps_to_the_standing_budget() {
    let (mut pair, to_host) = linked();
    pair.host.receive(Request::new(Addr::ANY).context(1), bytes(&[0; 200])).unwrap();
    assert!(!pair.device.poll_within(BUDGETS[3]).has_more);
    pair.device.inject(to_host, &[7; 200]).unwrap();
    assert!((0..10).all(|_| pair.host.poll().is_none()));
    assert_eq!(filled(pair.host.pending_buffer(1)), 100);
    assert_eq!(pair.host_result().buffer, [7; 200]);
}

#[test]
fn frames_are_counted_and_a_budget_of_nothing_loses_nothing() {
    let (pair, _) = linked();
    let received = &*leak(Counter::new());
    pair.device.count(Counted::Receive, received).unwrap();
    for _ in 0..3 {
        pair.device.receive(Request::new(Addr::ANY), &mut []).unwrap();
        pair.host.inject(pair.to_device, &[]).unwrap();
    }
    for (frames, bytes, total) in [(0, 9, 0), (9, 0, 0), (1, 9, 1), (1, 9, 2), (9, 9, 3)] {
        let polled = pair.device.poll_within(Budget::new(frames, bytes, 0));
        assert_eq!((received.value(), polled.finished.is_some(), polled.has_more), (total, total > 0, total < 3));
    }
}

#[test]
fn a_cascade_of_triggers_starts_a_few_at_a_time() {
    let (mut pair, to_host) = linked();
    let sent = &*leak(Counter::new());
    pair.device.count(Counted::Send, sent).unwrap();
    for threshold in 1..=4 {
        pair.host.receive(Request::new(Addr::ANY), &mut []).unwrap();
        pair.device.send(to_host.after(sent, threshold), &mut [], 0).unwrap();
    }
    sent.add(1);
    for (triggers, total) in [(0, 1), (1, 2), (2, 4), (0, 4), (9, 5)] {
        let polled = pair.device.poll_within(Budget::new(99, 99, triggers));
        assert_eq!((sent.value(), polled.has_more), (total, total < 5));
    }
    assert_eq!(pair.settle().0.len(), 4);
}

/// Its link to itself is always busy in both directions, and comes first in the table.
#[test]
fn a_busy_link_starves_neither_another_nor_a_caller() {
    let Pair { host, device, to_device, .. } = Pair::<Bounded>::new();
    let myself = Request::new(device.insert("192.0.2.2:1".parse().unwrap()).unwrap()).tag(1);
    device.receive(myself, bytes(&[0; LEN])).unwrap();
    device.send(myself, pattern(), LEN).unwrap();
    device.receive(Request::new(Addr::ANY), bytes(&[0; 4])).unwrap();
    host.receive(Request::new(Addr::ANY), bytes(&[0; 4])).unwrap();
    assert!((0..50).all(|_| device.poll_within(BUDGETS[0]).has_more));
    host.inject(to_device, b"ping").unwrap();
    let answer = (0..100).find_map(|_| {
        if let Some(Finished { completion, buffer, .. }) = device.poll_within(BUDGETS[0]).finished {
            device.inject(Request::new(completion.source), buffer).unwrap();
        }
        host.poll()
    });
    assert_eq!(answer.unwrap().buffer, b"ping");
}

/// The old link's last messages have left the window, but the budget has not reached them.
#[test]
fn a_host_that_resets_loses_nothing_that_was_taken_in_and_keeps_its_address() {
    let mut pair = Pair::<Bounded>::new();
    let address = pair.device.insert("192.0.2.1:1".parse().unwrap()).unwrap();
    pair.host.inject(pair.to_device.tag(0), &[]).unwrap();
    pair.settle();
    (0..2).for_each(|_| pair.device.receive(Request::new(Addr::ANY), bytes(&[0; 90])).unwrap());
    pair.host.inject(pair.to_device, &[1; 90]).unwrap();
    assert!(pair.device.poll_within(BUDGETS[0]).has_more);
    pair.reset_host();
    pair.host.inject(pair.to_device, &[2; 90]).unwrap();
    let received: Vec<_> = (0..1000)
        .filter_map(|_| pair.host.poll().or(pair.device.poll_within(BUDGETS[0]).finished))
        .map(|it| (it.completion.fault, it.completion.source, it.buffer[89]))
        .collect();
    assert_eq!(received, [(None, address, 1), (None, address, 2)]);
}
