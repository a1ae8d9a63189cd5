//! Tagged messages: matching, probing, and sends that nobody matches.

use std::time::{Duration, Instant};

use ringfab::{Buffer, CompletionFlags, Fault, Level};

use crate::world::{Go, LONG, World, assert_pattern, patience, pattern};

crate::cases! {
    LINKED: ignored_bits_match_in_posting_order, tagged_and_untagged_do_not_mix,
        a_matched_message_passes_unmatched_ones, a_peek_reports_and_leaves, a_claim_reserves,
        a_discard_or_a_dropped_claim_drops, an_unmatched_send_can_be_cancelled, an_unmatched_send_times_out;
    RELIABLE: a_directed_receive_takes_only_its_source;
}

fn ignored_bits_match_in_posting_order(world: &World) {
    let (a, b) = world.pair();
    b.endpoint.receive(Buffer::zeroed(8)).tag(0x20).go(0);
    b.endpoint.receive(Buffer::zeroed(8)).tag(0x1f).ignore(0x0f).go(1);
    b.endpoint.receive(Buffer::zeroed(8)).tag(0x12).go(2);
    b.endpoint.receive(Buffer::zeroed(8)).ignore(!0).go(3);
    for (tag, context) in [(0x12, 1), (u64::MAX, 3), (0x12, 2), (0x20, 0)] {
        a.endpoint.send(a.peer, "x").tag(tag).go(9);
        let received = world.success(&b, context);
        assert_eq!((received.tag(), received.flags()), (tag, CompletionFlags::TAGGED | CompletionFlags::RECEIVE));
        assert_eq!(world.success(&a, 9).flags(), CompletionFlags::TAGGED | CompletionFlags::SEND);
    }
}

fn tagged_and_untagged_do_not_mix(world: &World) {
    let (a, b) = world.pair();
    a.endpoint.send(a.peer, "tagged").tag(0).quiet().go(0);
    world.exchange(&a, &b);
    b.endpoint.receive(Buffer::zeroed(8)).ignore(!0).go(1);
    assert_eq!(world.success(&b, 1).bytes(), b"tagged");
    b.endpoint.receive(Buffer::zeroed(16)).ignore(!0).go(2);
    world.exchange(&a, &b);
}

fn a_matched_message_passes_unmatched_ones(world: &World) {
    let (a, b) = world.pair();
    let len_of = |tag: u64| [10, 60_000, LONG][tag as usize % 3];
    for tag in 0..60 {
        world.retry(pattern(len_of(tag), tag), |buffer| a.endpoint.send(a.peer, buffer).tag(tag).try_post(tag));
    }
    for tag in (0..60).rev() {
        b.endpoint.receive(Buffer::zeroed(LONG)).tag(tag).go(tag);
        assert_pattern(world.success(&b, tag).bytes(), len_of(tag), tag);
    }
    world.successes(&a, 60);
}

fn a_peek_reports_and_leaves(world: &World) {
    let (a, b) = world.pair();
    assert!(b.endpoint.probe(7).peek().unwrap().is_none());
    for len in [5, LONG] {
        a.endpoint.send(a.peer, pattern(len, 1)).tag(0x77).data(3).go(1);
        let seen = world.until(|| b.endpoint.probe(0x70).ignore(0xf).peek().unwrap());
        assert_eq!((seen.len, seen.tag, seen.data, seen.source), (len, 0x77, Some(3), b.peer));
        assert!(b.endpoint.probe(0x70).peek().unwrap().is_none());
        b.endpoint.receive(Buffer::zeroed(seen.len)).tag(0x77).go(2);
        assert_pattern(world.success(&b, 2).bytes(), len, 1);
        world.success(&a, 1);
    }
}

fn a_claim_reserves(world: &World) {
    let (a, b) = world.pair();
    for len in [5, LONG] {
        a.endpoint.send(a.peer, pattern(len, 1)).tag(7).go(1);
        let claim = world.until(|| b.endpoint.probe(7).claim().unwrap());
        assert_eq!(claim.envelope().len, len);
        b.endpoint.receive(Buffer::zeroed(len)).tag(7).go(2);
        a.endpoint.send(a.peer, pattern(len, 2)).tag(7).go(2);
        assert_pattern(world.success(&b, 2).bytes(), len, 2);
        claim.receive(Buffer::zeroed(len)).go(3);
        assert_pattern(world.success(&b, 3).bytes(), len, 1);
        world.successes(&a, 2);
    }
}

fn a_discard_or_a_dropped_claim_drops(world: &World) {
    let (a, b) = world.pair();
    for len in [5, LONG] {
        for number in 0..3 {
            a.endpoint.send(a.peer, pattern(len, number)).tag(7).go(number);
        }
        assert_eq!(world.until(|| b.endpoint.probe(7).discard().unwrap()).len, len);
        drop(world.until(|| b.endpoint.probe(7).claim().unwrap()));
        b.endpoint.receive(Buffer::zeroed(len)).tag(7).go(1);
        assert_pattern(world.success(&b, 1).bytes(), len, 2);
        world.successes(&a, 3);
    }
    world.assert_quiet(&b);
}

fn an_unmatched_send_can_be_cancelled(world: &World) {
    let (a, b) = world.pair();
    let ticket = a.endpoint.send(a.peer, pattern(LONG, 1)).tag(7).go(1);
    world.until(|| b.endpoint.probe(7).peek().unwrap());
    assert!(a.endpoint.cancel(ticket));
    assert_pattern(world.failure(&a, 1, Fault::Canceled).bytes(), LONG, 1);
    world.exchange(&a, &b);
    assert!(b.endpoint.probe(7).peek().unwrap().is_none(), "the message is withdrawn");
}

fn an_unmatched_send_times_out(world: &World) {
    let (a, b) = world.pair();
    world.exchange(&a, &b);
    for len in [4, LONG] {
        let (start, limit) = (Instant::now(), Duration::from_millis(20));
        a.endpoint.send(a.peer, pattern(len, 1)).tag(7).level(Level::Match).timeout(limit).go(1);
        world.failure(&a, 1, Fault::TimedOut);
        assert!(start.elapsed() >= limit);
    }
    a.endpoint.send(a.peer, pattern(LONG, 2)).tag(7).timeout(patience()).go(2);
    b.endpoint.receive(Buffer::zeroed(LONG)).tag(7).go(3);
    assert_pattern(world.success(&b, 3).bytes(), LONG, 2);
    world.success(&a, 2);
}

fn a_directed_receive_takes_only_its_source(world: &World) {
    let (a, b) = world.pair();
    let third = world.parts();
    let c = world.open(third.endpoint());
    let (c_to_b, b_to_c) = (c.insert(b.endpoint.name()).unwrap(), b.endpoint.insert(c.name()).unwrap());
    b.endpoint.receive(Buffer::zeroed(8)).tag(1).from(b_to_c).go(1);
    a.endpoint.send(a.peer, "from a").tag(1).go(0);
    world.until(|| b.endpoint.probe(1).from(b.peer).peek().unwrap());
    assert!(b.endpoint.probe(1).from(b_to_c).peek().unwrap().is_none());
    c.send(c_to_b, "from c").tag(1).go(0);
    let received = world.success(&b, 1);
    assert_eq!((received.bytes(), received.source()), (&b"from c"[..], b_to_c));
    b.endpoint.receive(Buffer::zeroed(8)).tag(1).from(b.peer).go(2);
    assert_eq!(world.success(&b, 2).bytes(), b"from a");
}
