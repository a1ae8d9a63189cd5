//! Untagged messages, and what all operations share: buffers, queues and counters.

use ringfab::{Buffer, CompletionFlags, Fault, PostError};

use crate::world::{Go, Kind, LONG, World, assert_pattern, patience, pattern, scaled};

crate::cases! {
    EVERY: a_message_arrives_and_both_buffers_come_back, an_empty_message_arrives, gather_and_scatter,
        an_inject_counts_but_makes_no_entry, truncation_reports_the_overflow, a_receive_can_be_cancelled,
        quiet_operations_report_only_failures, a_refused_post_returns_its_buffer;
    LINKED: every_size_arrives_expected_or_not, remote_data_arrives, order_holds_across_sizes,
        a_tiny_queue_loses_nothing, multi_receive_packs_messages_and_releases_once,
        multi_receive_loses_nothing_in_a_flood, a_cancelled_multi_receive_returns_its_buffer,
        a_multi_receive_can_be_tagged, back_pressure_returns_the_buffer_and_ends_with_a_read;
}

fn a_message_arrives_and_both_buffers_come_back(world: &World) {
    let (a, b) = world.pair();
    let (outgoing, incoming) = (pattern(100, 1), Buffer::zeroed(256));
    let addresses = (outgoing.as_ptr(), incoming.as_ptr());
    b.endpoint.receive(incoming).go(u64::MAX);
    a.endpoint.send(a.peer, outgoing).go(0);

    let (sent, received) = (world.success(&a, 0), world.success(&b, u64::MAX));
    assert_eq!(sent.flags(), CompletionFlags::MESSAGE | CompletionFlags::SEND);
    assert_eq!(received.flags(), CompletionFlags::MESSAGE | CompletionFlags::RECEIVE);
    assert_eq!((received.len(), received.source(), received.data()), (100, b.peer, None));
    assert_pattern(received.bytes(), 100, 1);
    assert_eq!((sent.into_buffer().as_ptr(), received.into_buffer().as_ptr()), addresses);
    assert_eq!([&a.sends, &a.receives, &b.sends, &b.receives].map(|counter| counter.value()), [1, 0, 0, 1]);
}

fn an_empty_message_arrives(world: &World) {
    let (a, b) = world.pair();
    b.endpoint.receive(Buffer::new()).go(1);
    a.endpoint.send(a.peer, Buffer::new()).go(2);
    assert_eq!(world.success(&b, 1).len(), 0);
    world.success(&a, 2);
}

fn gather_and_scatter(world: &World) {
    let (a, b) = world.pair();
    for len in if world.kind == Kind::Datagram { [40, 1000] } else { [40, LONG] } {
        let whole = pattern(len, 3);
        let parts = [&whole[..1], &whole[1..1], &whole[1..len / 2], &whole[len / 2..]].map(Buffer::from);
        b.endpoint.receive(Buffer::zeroed(7).chain(Buffer::zeroed(len / 3)).chain(Buffer::zeroed(len))).go(1);
        a.endpoint.send(a.peer, parts.into_iter().reduce(Buffer::chain).unwrap()).go(2);
        let received = world.success(&b, 1).into_buffer();
        assert_eq!(received.len(), 7);
        assert_pattern(&received.segments().collect::<Vec<_>>().concat(), len, 3);
        assert_eq!(world.success(&a, 2).into_buffer().segments().count(), 4);
    }
}

fn an_inject_counts_but_makes_no_entry(world: &World) {
    let (a, b) = world.pair();
    let limit = a.domain.limits().inject_bytes;
    b.endpoint.receive(Buffer::zeroed(limit)).go(1);
    let mut bytes = pattern(limit, 4);
    a.endpoint.inject(a.peer, &bytes).post(patience()).unwrap();
    bytes.fill(0);
    assert_pattern(world.success(&b, 1).bytes(), limit, 4);
    world.reach(&a.sends, 1);
    world.assert_quiet(&a);
    assert!(matches!(a.endpoint.inject(a.peer, &vec![0; limit + 1]).post(patience()), Err(PostError::TooLong)));
}

fn truncation_reports_the_overflow(world: &World) {
    let (a, b) = world.pair();
    let lens: &[usize] = if world.kind == Kind::Datagram { &[100] } else { &[100, 20_000, LONG] };
    for &len in lens {
        for room in [0, 10, len - 1] {
            b.endpoint.receive(Buffer::zeroed(room)).go(1);
            a.endpoint.send(a.peer, pattern(len, 5)).go(2);
            let cut = world.failure(&b, 1, Fault::Truncated);
            assert_eq!((cut.len(), cut.overflow()), (room, (len - room) as u64));
            assert!(cut.bytes() == &pattern(len, 5)[..room]);
            world.success(&a, 2);
        }
    }
    assert_eq!((b.receives.value(), b.receives.errors()), (0, 3 * lens.len() as u64));
    world.exchange(&a, &b);
}

fn a_receive_can_be_cancelled(world: &World) {
    let (a, b) = world.pair();
    let first = b.endpoint.receive(Buffer::zeroed(11)).go(1);
    let second = b.endpoint.receive(Buffer::zeroed(22)).go(2);
    assert!(b.endpoint.cancel(first));
    assert_eq!(world.failure(&b, 1, Fault::Canceled).into_buffer().capacity(), 11);
    a.endpoint.send(a.peer, "for the second").go(3);
    assert_eq!(world.success(&b, 2).bytes(), b"for the second");

    // Old tickets cannot hit the operations that come after them.
    b.endpoint.receive(Buffer::zeroed(1)).go(4);
    b.endpoint.receive(Buffer::zeroed(1)).go(5);
    assert!(!b.endpoint.cancel(first) && !b.endpoint.cancel(second));
    world.assert_quiet(&b);
}

fn quiet_operations_report_only_failures(world: &World) {
    let (a, b) = world.pair();
    b.endpoint.receive(Buffer::zeroed(8)).quiet().go(1);
    b.endpoint.receive(Buffer::zeroed(2)).quiet().go(2);
    a.endpoint.send(a.peer, "fits").quiet().go(3);
    a.endpoint.send(a.peer, "does not").quiet().go(4);
    assert_eq!(world.failure(&b, 2, Fault::Truncated).bytes(), b"do");
    world.reach(&a.sends, 2);
    world.assert_quiet(&a);
    assert_eq!(&b.domain.reclaim().unwrap()[..], b"fits");
    assert_eq!(std::iter::from_fn(|| a.domain.reclaim()).count(), 2);
}

fn a_refused_post_returns_its_buffer(world: &World) {
    let (a, b) = world.pair();
    let five = ["a", "b", "c", "d", "e"].map(Buffer::from).into_iter().reduce(Buffer::chain).unwrap();
    let refused = a.endpoint.send(a.peer, five).post(1, patience()).unwrap_err();
    assert!(refused.to_string().contains("segments"), "{refused}");
    assert_eq!(refused.into_buffer().segments().collect::<Vec<_>>().concat(), b"abcde");
    world.exchange(&a, &b);
}

fn every_size_arrives_expected_or_not(world: &World) {
    let (a, b) = world.pair();
    let powers = (0..=21).map(|power| 1usize << power).filter(|&len| len <= scaled(2 << 20) || len == 1 << 20);
    for len in powers.flat_map(|len| [len - 1, len, len + 1]) {
        let seed = len as u64;
        b.endpoint.receive(Buffer::zeroed(len + 50)).go(1);
        a.endpoint.send(a.peer, pattern(len, seed)).go(1);
        a.endpoint.send(a.peer, pattern(len, seed + 1)).go(2);
        let buffer = world.success(&b, 1).into_buffer();
        assert_pattern(&buffer, len, seed);
        world.progress();
        b.endpoint.receive(buffer).go(2);
        assert_pattern(world.success(&b, 2).bytes(), len, seed + 1);
        world.successes(&a, 2);
    }
}

fn remote_data_arrives(world: &World) {
    let (a, b) = world.pair();
    for (len, data) in [(0, 0), (9, u64::MAX), (LONG, 0x0102_0304_0506_0708)] {
        a.endpoint.send(a.peer, pattern(len, 6)).data(data).go(1);
        b.endpoint.receive(Buffer::zeroed(len)).go(2);
        assert_eq!(world.success(&b, 2).data(), Some(data));
        world.success(&a, 1);
    }
    a.endpoint.inject(a.peer, b"x").tag(5).data(77).post(patience()).unwrap();
    b.endpoint.receive(Buffer::zeroed(1)).tag(5).go(3);
    assert_eq!(world.success(&b, 3).data(), Some(77));
}

fn order_holds_across_sizes(world: &World) {
    let (a, b) = world.pair();
    let lens = [1, LONG, 0, 70_000, 8, 8, LONG, 5000, 3];
    for (number, len) in (0..).zip(lens) {
        a.endpoint.send(a.peer, pattern(len, number)).go(number);
    }
    for number in 0..lens.len() as u64 {
        b.endpoint.receive(Buffer::zeroed(LONG)).go(number);
    }
    for (received, len) in world.successes(&b, lens.len()).iter().zip(lens) {
        assert_pattern(received.bytes(), len, received.context());
    }
    world.successes(&a, lens.len());
}

fn a_tiny_queue_loses_nothing(world: &World) {
    let (a, b) = world.join(world.parts_of(world.domain_builder(), 4), world.parts_of(world.domain_builder(), 4));
    let count = scaled(1000) as u64;
    for number in 0..count {
        b.endpoint.receive(Buffer::zeroed(if number % 7 == 0 { 4 } else { 8 })).go(number);
    }
    let mut sent = 0;
    for number in 0..count {
        world.retry(pattern(8, number), |buffer| {
            a.endpoint.send(a.peer, buffer).try_post(number).inspect_err(|_| sent += a.queue.try_read().iter().count())
        });
    }
    for number in 0..count {
        match number % 7 {
            0 => drop(world.failure(&b, number, Fault::Truncated)),
            _ => assert_pattern(world.success(&b, number).bytes(), 8, number),
        }
    }
    world.successes(&a, count as usize - sent);
    world.assert_quiet(&a);
}

fn multi_receive_packs_messages_and_releases_once(world: &World) {
    let (a, b) = world.pair();
    b.endpoint.receive_many(Buffer::zeroed(1000), 200).go(1);
    b.endpoint.receive(Buffer::zeroed(1000)).go(2);
    for number in 0..4 {
        a.endpoint.send(a.peer, pattern(280, number)).go(number);
    }
    let mut all = world.successes(&b, 4);
    all.retain(|completion| completion.context() == 1);
    if !all[all.len() - 1].flags().contains(CompletionFlags::RELEASED) || all.len() < 3 {
        all.push(world.next(&b.queue));
    }
    for (number, completion) in (0..3).zip(&all) {
        assert_pattern(completion.bytes(), 280, number);
    }
    assert_eq!(all.iter().filter(|completion| completion.flags().contains(CompletionFlags::RELEASED)).count(), 1);
    let capacities: Vec<_> = all.into_iter().map(|completion| completion.into_buffer().capacity()).collect();
    assert_eq!((capacities.iter().sum::<usize>(), capacities.last()), (1000, Some(&1000)), "the last one returns it");
}

fn multi_receive_loses_nothing_in_a_flood(world: &World) {
    const LONGEST: usize = 700;
    let (a, b) = world.pair();
    let count = scaled(400) as u64;
    let len_of = |number: u64| 1 + (number * 131) as usize % LONGEST;
    for side in [&a, &b] {
        side.endpoint.receive_many(Buffer::zeroed(2000), LONGEST).go(0);
        side.endpoint.receive_many(Buffer::zeroed(2000), LONGEST).go(0);
        for number in 0..count {
            let message = pattern(len_of(number), number);
            world.retry(message, |buffer| side.endpoint.send(side.peer, buffer).quiet().try_post(1));
        }
    }
    for side in [&a, &b] {
        let mut number = 0;
        while number < count {
            let completion = world.success(side, 0);
            if !completion.bytes().is_empty() {
                assert_pattern(completion.bytes(), len_of(number), number);
                number += 1;
            }
            if completion.flags().contains(CompletionFlags::RELEASED) {
                let buffer = completion.into_buffer();
                assert_eq!(buffer.capacity(), 2000);
                side.endpoint.receive_many(buffer, LONGEST).go(0);
            }
        }
    }
}

fn a_cancelled_multi_receive_returns_its_buffer(world: &World) {
    let (a, b) = world.pair();
    let ticket = b.endpoint.receive_many(Buffer::zeroed(1000), 10).go(1);
    a.endpoint.send(a.peer, "one").go(2);
    assert_eq!(world.success(&b, 1).bytes(), b"one");
    assert!(b.endpoint.cancel(ticket));
    assert_eq!(world.failure(&b, 1, Fault::Canceled).into_buffer().capacity(), 1000);
}

fn a_multi_receive_can_be_tagged(world: &World) {
    let (a, b) = world.pair();
    b.endpoint.receive_many(Buffer::zeroed(1000), 10).tag(4).ignore(1).go(1);
    for (tag, text) in [(5, "five"), (6, "six"), (4, "four")] {
        a.endpoint.send(a.peer, text).tag(tag).go(0);
    }
    let received = [(); 2].map(|()| world.success(&b, 1));
    assert_eq!(received.each_ref().map(|message| (message.tag(), message.bytes())), [(5, &b"five"[..]), (4, b"four")]);
}

fn back_pressure_returns_the_buffer_and_ends_with_a_read(world: &World) {
    let narrow = world.parts_of(world.domain_builder().limits(|limits| limits.operations = 8), 4);
    let (a, b) = world.join(narrow, world.parts());
    (0..8).for_each(|context| _ = a.endpoint.receive(Buffer::zeroed(8)).go(context));
    let refused = a.endpoint.receive(Buffer::zeroed(9)).post(8, std::time::Duration::from_millis(5)).unwrap_err();
    assert_eq!(refused.error(), &PostError::Busy);
    b.endpoint.send(b.peer, "room").go(0);
    world.success(&a, 0);
    let buffer = refused.into_buffer();
    assert_eq!(buffer.capacity(), 9);
    a.endpoint.receive(buffer).go(8);
}
