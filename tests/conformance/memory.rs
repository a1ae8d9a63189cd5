//! The program's own memory: owners, and regions in place.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use memmap2::MmapMut;
use ringfab::{Access, AtomicOp, Buffer, Domain, Error, Fault, Level, Owner, PostError, Remote, Transport, WaitError};

use crate::rma::open_region;
use crate::world::{Go, LONG, Side, World, assert_pattern, patience, pattern, scaled};

crate::cases! {
    EVERY: each_owner_is_used_in_place_and_comes_back;
    LINKED: read_only_memory_is_never_written, one_shared_buffer_is_in_many_sends,
        an_owner_comes_back_from_a_failure_and_from_reclaim, an_owner_is_dropped_outside_the_domain,
        local_and_remote_atomics_add_up, a_guard_holds_peers_off, a_guard_never_shows_half_a_write, the_holder_goes_on_using_a_peer_that_waits, what_waits_for_a_guard_outlasts_its_sender,
        a_guard_and_a_span_exclude_each_other, a_forgotten_guard_ends_with_the_next_or_the_region,
        blocking_calls_borrow_slices, a_slice_is_free_after_a_time_out_in_mid_transfer;
}

const LEN: usize = 96;

fn mapped(bytes: &[u8]) -> MmapMut {
    let mut map = MmapMut::map_anon(bytes.len()).unwrap();
    map.copy_from_slice(bytes);
    map
}

/// Sends from `from` into `into`.
fn pass<F: Owner, I: Owner>(world: &World, (a, b): &(Side, Side), from: F, into: I) {
    let (from, into) = (Buffer::from_owner(from), Buffer::from_owner(into));
    let (sent, places) = (from.to_vec(), [from.as_ptr(), into.as_ptr()]);
    b.endpoint.receive(into).go(1);
    a.endpoint.send(a.peer, from).go(2);
    let (from, into) = (world.success(a, 2).into_buffer(), world.success(b, 1).into_buffer());
    assert_eq!([from.as_ptr(), into.as_ptr()], places);
    assert_eq!(from.into_owner::<F>().unwrap().bytes(), sent);
    let into = into.into_owner::<Arc<[i8]>>().unwrap_err().into_owner::<I>().unwrap();
    assert_eq!((&into.bytes()[..sent.len()], into.bytes().len()), (&sent[..], LEN));
}

fn each_owner_is_used_in_place_and_comes_back(world: &World) {
    let (pair, bytes) = (&world.pair(), &pattern(64, 1)[..]);
    pass(world, pair, vec![1.5f32; 9], vec![0f32; LEN / 4]);
    pass(world, pair, Box::<[u64]>::from([1, 2, 3]), Box::<[u16]>::from([0; LEN / 2]));
    pass(world, pair, Arc::<[u8]>::from(bytes), vec![0u8; LEN]);
    pass(world, pair, Bytes::copy_from_slice(bytes), BytesMut::zeroed(LEN));
    pass(world, pair, mapped(bytes).make_read_only().unwrap(), mapped(&[0; LEN]));
    pass(world, pair, Arc::new(mapped(bytes)), [0u8; LEN]);
    pass(world, pair, [7u32; 5], [0u8; LEN]);
}

fn read_only_memory_is_never_written(world: &World) {
    let (a, b) = world.pair();
    // A write to it would end the process.
    let map = Arc::new(mapped(&pattern(LONG, 1)).make_read_only().unwrap());
    let (whole, part) = (|| Buffer::from(map.clone()), || Buffer::from(map.clone()).slice(0..8).unwrap());
    let refused = b.domain.region(whole()).access(Access::WRITE).register().unwrap_err();
    assert!(Arc::ptr_eq(&refused.into_buffer().into_owner().unwrap(), &map));
    let mut region = b.domain.region(whole()).access(Access::READ).register().unwrap();
    let (endpoint, at) = (&b.endpoint, region.remote());
    for refused in [
        endpoint.receive(whole()).try_post(0),
        endpoint.receive_many(whole(), 8).try_post(0),
        endpoint.read(b.peer, at, whole()).try_post(0),
        endpoint.fetch_atomic::<u64>(b.peer, at, AtomicOp::Sum, part()).try_post(0),
        endpoint.compare_atomic::<u64>(b.peer, at, AtomicOp::SwapIfEqual, part(), Buffer::zeroed(8)).try_post(0),
    ] {
        let mut refused =
            refused.inspect_err(|it| assert_eq!(it.error(), &PostError::ReadOnly)).unwrap_err().into_buffer();
        refused.unchain();
        assert!(Arc::ptr_eq(&refused.into_owner().unwrap(), &map));
    }
    for payload in [Buffer::zeroed(1).chain(whole()).into(), region.span(0..8).unwrap()] {
        assert_eq!(endpoint.receive(payload).try_post(0).unwrap_err().error(), &PostError::ReadOnly);
    }
    assert!(region.write(0, b"x").is_err() && region.atomics::<AtomicU64>().is_err());
    assert!(region.lock::<u8>(patience()).is_err());
    assert_eq!(region.as_slice_of::<u8>().unwrap().as_ptr(), map.as_ptr());
    assert_pattern(&crate::rma::contents(&region), LONG, 1);

    a.endpoint.read(a.peer, at, Buffer::zeroed(LONG)).go(1);
    assert_pattern(world.success(&a, 1).bytes(), LONG, 1);
    a.endpoint.write(a.peer, at, "x").go(2);
    world.failure(&a, 2, Fault::AccessDenied);
    let mut changed = region.close();
    changed[0] ^= 1;
    assert_eq!((changed[0] ^ 1, &changed[1..], Arc::strong_count(&map)), (map[0], &map[1..], 1));
}

fn one_shared_buffer_is_in_many_sends(world: &World) {
    let (a, b) = world.pair();
    let shared = Arc::<[u8]>::from(&pattern(LONG, 3)[..]);
    for start in 0..8 {
        a.endpoint.send(a.peer, Buffer::from(shared.clone()).slice(start..LONG - start).unwrap()).go(start as u64);
    }
    assert_eq!(Arc::strong_count(&shared), 9);
    (0..8).for_each(|context| _ = b.endpoint.receive(Buffer::zeroed(LONG)).go(context));
    for (start, message) in world.successes(&b, 8).iter().enumerate() {
        assert!(message.bytes() == &shared[start..LONG - start]);
    }
    drop(world.successes(&a, 8));
    assert_eq!(Arc::strong_count(&shared), 1);
    assert_eq!(Buffer::from(shared).slice(1..LONG + 1).unwrap_err().into_buffer().len(), LONG);
}

fn an_owner_comes_back_from_a_failure_and_from_reclaim(world: &World) {
    let (a, b) = world.pair();
    b.endpoint.receive(Buffer::from_owner(vec![0u16; 2])).go(1);
    a.endpoint.send(a.peer, Buffer::from_owner(vec![1u16, 2, 3])).quiet().go(2);
    let failed = world.next(&b.queue).into_result().unwrap_err();
    assert_eq!(failed.into_buffer().into_owner::<Vec<u16>>().unwrap(), [1, 2]);
    assert_eq!(world.until(|| a.domain.reclaim()).into_owner::<Vec<u16>>().unwrap(), [1, 2, 3]);
}

fn an_owner_is_dropped_outside_the_domain(world: &World) {
    struct Calls(Option<Domain>, mpsc::Sender<()>);
    impl Owner for Calls {
        fn bytes(&self) -> &[u8] {
            &[]
        }
    }
    impl Drop for Calls {
        fn drop(&mut self) {
            self.0.take().unwrap().usage();
            self.1.send(()).unwrap();
        }
    }
    let ((a, _b), (sender, dropped)) = (world.pair(), mpsc::channel());
    // An empty buffer is not kept to be reclaimed.
    a.endpoint.send(a.peer, Buffer::from_owner(Calls(Some(a.domain.clone()), sender))).quiet().go(1);
    world.until(|| dropped.try_recv().ok());
}

fn local_and_remote_atomics_add_up(world: &World) {
    let (a, b) = world.automatic_pair();
    let region = open_region(&b, Buffer::from_owner(vec![0u64; 2]));
    let (word, rounds, mut local) = (&region.atomics::<AtomicU64>().unwrap()[1], scaled(100) as u64, 0);
    for round in 0..rounds {
        a.endpoint
            .atomic::<u64>(a.peer, region.remote().offset(8), AtomicOp::Sum, Buffer::from_values(&[1u64]))
            .go(round);
        world.until(|| {
            word.fetch_add(1 << 16, Relaxed);
            local += 1 << 16;
            a.queue.try_read()
        });
    }
    world.until(|| (word.load(Relaxed) == rounds + local).then_some(()));
    assert_eq!(region.close().into_owner::<Vec<u64>>().unwrap(), [0, rounds + local]);
    let askew = open_region(&b, Buffer::from_owner(vec![0u64; 2]).slice(1..9).unwrap());
    assert!(askew.atomics::<AtomicU64>().is_err());
}

fn a_guard_holds_peers_off(world: &World) {
    let ((a, b), (c, d)) = (world.pair(), world.pair());
    world.exchange(&a, &b);
    let (mut region, other) = (open_region(&b, Buffer::zeroed(LONG)), open_region(&b, Buffer::zeroed(8)));
    let at = region.remote();
    let (stranger, _far) = world.link_up((&c, c.endpoint()), (&b, b.endpoint()));
    drop(d);
    for kind in 0..6 {
        let mut guard = region.lock::<u8>(patience()).unwrap();
        guard.fill(0);
        let (len, both) = (if kind < 3 { 8 } else { LONG }, [(other.remote(), 8), (at, 8)]);
        match kind {
            0 | 3 => a.endpoint.write(a.peer, at, vec![9; len]).go(1),
            1 | 4 => a.endpoint.read(a.peer, at, Buffer::zeroed(len)).go(1),
            2 => a.endpoint.fetch_atomic::<u8>(a.peer, at, AtomicOp::Sum, vec![4; len]).go(1),
            _ => a.endpoint.write(a.peer, &both, vec![9; 16]).go(1),
        };
        // The domain goes on serving others.
        stranger.0.read(stranger.1, other.remote(), Buffer::zeroed(8)).go(2);
        world.success(&c, 2);
        world.assert_quiet(&a);
        assert!(guard.iter().all(|byte| *byte == 0));
        guard.fill(5);
        drop(guard);
        let (ended, mut first) = (world.success(&a, 1), [0; 8]);
        region.read(0, &mut first).unwrap();
        assert_eq!(first, [if kind % 3 == 1 { 5 } else { 9 }; 8]);
        assert!(![1, 2, 4].contains(&kind) || ended.bytes() == vec![5; len]);
    }
}

fn the_holder_goes_on_using_a_peer_that_waits(world: &World) {
    let (a, b) = world.pair();
    world.exchange(&a, &b);
    let (mut region, theirs) = (open_region(&b, Buffer::zeroed(LONG)), open_region(&a, Buffer::zeroed(LONG)));
    let (at, lens) = (region.remote(), [0, 8, 3000, LONG]);
    let guard = region.lock::<u8>(patience()).unwrap();
    a.endpoint.write(a.peer, at.offset(8), pattern(900, 1)).go(0);
    // A device is handed a long write, which nothing may pass until it is done.
    let written = if world.link == ringfab::Transport::Verbs { 100 } else { LONG };
    a.endpoint.write(a.peer, at, pattern(written, 2)).go(1);
    for (context, len) in (2..).zip(lens) {
        b.endpoint.receive(Buffer::zeroed(LONG)).go(context);
        a.endpoint.send(a.peer, pattern(len, context)).level(Level::Delivery).go(context);
    }

    for len in lens {
        a.endpoint.receive(Buffer::zeroed(len)).go(9);
        b.endpoint.send(b.peer, pattern(len, 7)).level(Level::Delivery).go(9);
        world.success(&b, 9);
        assert_pattern(world.success(&a, 9).bytes(), len, 7);
        b.endpoint.write(b.peer, theirs.remote(), pattern(len, 8)).go(9);
        world.success(&b, 9);
        b.endpoint.read(b.peer, theirs.remote(), Buffer::zeroed(len)).go(9);
        assert_pattern(world.success(&b, 9).bytes(), len, 8);
    }
    assert!(guard.iter().all(|byte| *byte == 0));

    // The guard goes in the middle of a reply.
    b.endpoint.read(b.peer, theirs.remote(), Buffer::zeroed(LONG)).go(8);
    (0..3).for_each(|_| world.progress());
    drop(guard);
    for (completion, (seed, len)) in world.successes(&b, 5).iter().zip((2..).zip(lens).chain([(8, LONG)])) {
        assert_pattern(completion.bytes(), len, seed);
    }
    world.successes(&a, 6);
    assert_pattern(&region.close()[..written], written, 2);
}

/// Only some of it fits in the owner's budget, and the rest stays in the link.
fn what_waits_for_a_guard_outlasts_its_sender(world: &World) {
    let tight = world.domain_builder().limits(|limits| limits.unexpected_bytes = 64 << 10);
    let (a, b) = world.join(world.parts(), world.parts_of(tight, 64));
    world.exchange(&a, &b);
    let mut region = open_region(&b, Buffer::zeroed(LONG));
    let at = region.remote();
    let guard = region.lock::<u8>(patience()).unwrap();
    a.endpoint.write(a.peer, at, pattern(LONG, 1)).go(1);
    world.assert_quiet(&a);
    drop(guard);
    world.success(&a, 1);

    let guard = region.lock::<u8>(patience()).unwrap();
    assert_pattern(&guard, LONG, 1);
    b.endpoint.receive(Buffer::zeroed(8)).go(2);
    a.endpoint.inject_write(a.peer, at, b"last").post(patience()).unwrap();
    a.endpoint.inject(a.peer, b"words").post(patience()).unwrap();
    world.assert_quiet(&b);
    drop(a);
    world.assert_quiet(&b);
    drop(guard);
    assert_eq!((world.success(&b, 2).bytes(), &region.close()[..4]), (&b"words"[..], &b"last"[..]));
}

fn a_guard_never_shows_half_a_write(world: &World) {
    let (a, b) = world.automatic_pair();
    let len = scaled(2 << 20);
    let mut region = open_region(&b, Buffer::zeroed(len));
    (1..=8).for_each(|value| _ = a.endpoint.write(a.peer, region.remote(), vec![value; len]).go(value.into()));
    world.until(|| {
        let guard = region.lock::<u8>(patience()).unwrap();
        assert!(guard[1..] == guard[..len - 1]);
        (guard[0] == 8).then_some(())
    });
    world.successes(&a, 8);
}

fn a_guard_and_a_span_exclude_each_other(world: &World) {
    let (a, b) = world.pair();
    let mut region = open_region(&b, Buffer::zeroed(4));
    let (early, late) = (region.span(0..4).unwrap(), region.span(0..4).unwrap());
    b.endpoint.receive(region.span(0..4).unwrap()).go(1);
    assert!(matches!(region.lock::<u8>(Duration::ZERO), Err(Error::Wait(WaitError::TimedOut))));
    a.endpoint.send(a.peer, "four").go(2);
    world.reach(&b.receives, 1);
    // The receive has ended, though its completion has not been read.
    let guard = region.lock::<u8>(patience()).unwrap();
    assert_eq!(&guard[..], b"four");
    assert_eq!(b.endpoint.send(b.peer, early).try_post(3).unwrap_err().error(), &PostError::RegionLocked);
    drop(guard);
    b.endpoint.send(b.peer, late).go(4);
    world.successes(&b, 2);
}

fn a_forgotten_guard_ends_with_the_next_or_the_region(world: &World) {
    let (a, b) = world.pair();
    world.exchange(&a, &b);
    let mut region = open_region(&b, Buffer::zeroed(4));
    std::mem::forget(region.lock::<u8>(patience()).unwrap());
    a.endpoint.write(a.peer, region.remote(), "four").go(1);
    world.assert_quiet(&a);
    assert_eq!(region.lock::<u8>(patience()).unwrap()[..], [0; 4]);
    world.success(&a, 1);
    std::mem::forget(region.lock::<u8>(patience()).unwrap());
    a.endpoint.write(a.peer, region.remote(), "more").go(2);
    world.assert_quiet(&a);
    assert_eq!(&region.close()[..], b"four");
    world.failure(&a, 2, Fault::BadKey);
    world.exchange(&a, &b);
}

fn blocking_calls_borrow_slices(world: &World) {
    let (a, b) = world.automatic_pair();
    for len in [0, 3, LONG / 4] {
        let (words, mut got) = (Vec::from_iter(0..len as u32), vec![0u32; len + 1]);
        let message = std::thread::scope(|scope| {
            scope.spawn(|| a.endpoint.send_slice(a.peer, &words).tag(3).data(4).wait(patience()).unwrap());
            b.endpoint.receive_slice(&mut got).tag(3).wait(patience()).unwrap()
        });
        assert_eq!((message.len(), message.data(), message.bytes()), (len * 4, Some(4), &[][..]));
        assert!(got[..len] == words);

        let region = open_region(&b, Buffer::zeroed(len * 4));
        got.fill(0);
        a.endpoint.write_slice(a.peer, region.remote(), &words).wait(patience()).unwrap();
        a.endpoint.read_slice(a.peer, region.remote(), &mut got[..len]).wait(patience()).unwrap();
        assert!(got[..len] == words);
    }

    // No way out hands over a buffer that points at the slice.
    let mut short = [0u8; 2];
    a.endpoint.send_slice(a.peer, b"four").wait(patience()).unwrap();
    let cut = b.endpoint.receive_slice(&mut short).wait(patience()).unwrap_err();
    assert_eq!((cut.completion().unwrap().overflow(), &short), (2, b"fo"));
    let late = b.endpoint.receive_slice(&mut short).wait(Duration::ZERO).unwrap_err();
    let refused = a.endpoint.write_slice(a.peer, &[(Remote::new(0, 0), 1)], &short).wait(patience()).unwrap_err();
    assert_eq!([cut, late, refused].map(|failed| failed.into_buffer().capacity()), [0; 3]);
    assert!(a.domain.reclaim().is_none() && b.domain.reclaim().is_none());
}

/// The peer moves only as far as the case lets it, and is as good as stopped during each wait.
fn a_slice_is_free_after_a_time_out_in_mid_transfer(world: &World) {
    let (len, brief) = (scaled(16 << 20), Duration::from_millis(20));
    let (a, b) = world.pair();
    world.exchange(&a, &b);
    let (region, mut slice) = (open_region(&b, Buffer::zeroed(len)), vec![1u8; len]);
    let is_all = |bytes: &[u8], value| bytes == vec![value; len];

    // The faults hook may push back until the time is up.
    while a.endpoint.write_slice(a.peer, region.remote(), &slice).wait(brief).unwrap_err().completion().is_none() {}
    slice.fill(2);
    a.endpoint.read_slice(a.peer, region.remote(), &mut slice).wait(brief).unwrap_err();
    a.endpoint.send_slice(a.peer, &slice).tag(1).wait(brief).unwrap_err();
    slice.fill(3);
    // A device that is moving bytes can be stopped only with its link.
    if world.link == Transport::Verbs {
        world.settle();
        return assert!(is_all(&slice, 3));
    }
    a.endpoint.read(a.peer, region.remote(), Buffer::zeroed(len)).go(1);
    assert!(is_all(world.success(&a, 1).bytes(), 1) && is_all(&slice, 3));

    a.endpoint.read_slice(a.peer, region.remote(), &mut slice).wait(brief).unwrap_err();
    b.endpoint.send(b.peer, vec![4; len]).tag(2).go(2);
    b.domain.progress();
    a.endpoint.receive_slice(&mut slice).tag(2).wait(brief).unwrap_err();
    slice.fill(5);
    a.endpoint.receive(Buffer::zeroed(len)).tag(2).go(3);
    assert!(is_all(world.success(&a, 3).bytes(), 4) && is_all(&slice, 5));
    world.success(&b, 2);
    assert!(a.domain.reclaim().is_none());
}
