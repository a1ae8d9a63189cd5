//! Registered regions, and remote reads and writes.

use ringfab::{Access, Buffer, CompletionFlags, Fault, Level, Region, Remote, SetupError};

use crate::world::{Go, LONG, Parts, World, assert_pattern, patience, pattern, scaled};

crate::cases! {
    LINKED: writes_and_reads_of_every_size, vectors_on_both_sides, a_write_with_data_tells_the_target,
        an_injected_write_needs_no_buffer, counters_at_the_target, keys_and_addressing,
        a_bad_key_range_or_right_touches_nothing, a_closed_region_is_never_written,
        a_span_stands_in_for_a_buffer;
}

pub fn open_region(side: &Parts, memory: Buffer) -> Region {
    side.domain.region(memory).access(Access::READ | Access::WRITE).register().unwrap()
}

pub fn contents(region: &Region) -> Buffer {
    let mut bytes = Buffer::zeroed(region.len());
    region.read(0, &mut bytes).unwrap();
    bytes
}

fn writes_and_reads_of_every_size(world: &World) {
    let (a, b) = world.pair();
    for len in [0, 1, 8, 4097, 70_000, LONG, scaled(3 << 20) + 1] {
        let region = open_region(&b, Buffer::zeroed(len + 10));
        let target = region.remote().offset(3);
        a.endpoint.write(a.peer, target, pattern(len, 1)).level(Level::Delivery).go(1);
        assert_eq!(world.success(&a, 1).flags(), CompletionFlags::RMA | CompletionFlags::WRITE);
        let stored = contents(&region);
        assert_pattern(&stored[3..len + 3], len, 1);
        assert_eq!((&stored[..3], &stored[len + 3..]), (&[0; 3][..], &[0; 7][..]));

        region.write(3, &pattern(len, 2)).unwrap();
        a.endpoint.read(a.peer, target, Buffer::zeroed(len)).go(2);
        let read = world.success(&a, 2);
        assert_eq!(read.flags(), CompletionFlags::RMA | CompletionFlags::READ);
        assert_pattern(read.bytes(), len, 2);
    }
    assert_eq!((a.writes.value(), a.reads.value()), (7, 7));
    world.assert_quiet(&b);
}

fn vectors_on_both_sides(world: &World) {
    let (a, b) = world.pair();
    let [first, second] = [(); 2].map(|()| open_region(&b, "........".into()));
    let ranges = [(second.remote().offset(6), 2), (first.remote(), 3), (first.remote().offset(7), 1)];
    a.endpoint.write(a.peer, &ranges, Buffer::from("abc").chain("def".into())).go(1);
    a.endpoint.read(a.peer, &ranges, Buffer::zeroed(1).chain(Buffer::zeroed(5))).go(2);
    let read = world.successes(&a, 2).remove(1).into_buffer();
    assert_eq!(read.segments().collect::<Vec<_>>(), [&b"a"[..], b"bcdef"]);
    assert_eq!((&first.close()[..], &second.close()[..]), (&b"cde....f"[..], &b"......ab"[..]));
    let refused = a.endpoint.write(a.peer, &ranges, "short").post(3, patience()).unwrap_err();
    assert!(refused.to_string().contains("differ in length"), "{refused}");
}

fn a_write_with_data_tells_the_target(world: &World) {
    let (a, b) = world.pair();
    b.endpoint.receive(Buffer::zeroed(8)).go(5);
    for len in [0, 16, LONG] {
        let region = open_region(&b, Buffer::zeroed(len));
        a.endpoint.write(a.peer, region.remote(), pattern(len, 1)).data(0xd00d).go(1);
        let notice = world.success(&b, 0);
        assert!(notice.flags().contains(CompletionFlags::REMOTE_WRITE));
        assert_eq!((notice.data(), notice.len()), (Some(0xd00d), len));
        assert_pattern(&contents(&region), len, 1);
        world.success(&a, 1);
    }
    a.endpoint.send(a.peer, "unspent").go(2);
    assert_eq!(world.success(&b, 5).bytes(), b"unspent");
}

fn an_injected_write_needs_no_buffer(world: &World) {
    let (a, b) = world.pair();
    let region = open_region(&b, Buffer::zeroed(4));
    a.endpoint.inject_write(a.peer, region.remote(), b"ab").post(patience()).unwrap();
    a.endpoint.inject_write(a.peer, region.remote().offset(2), b"cd").data(9).post(patience()).unwrap();
    assert_eq!(world.success(&b, 0).data(), Some(9));
    assert_eq!(&contents(&region)[..], b"abcd");
    world.reach(&a.writes, 2);
    world.assert_quiet(&a);

    a.endpoint.inject_write(a.peer, region.remote().offset(3), b"ef").post(patience()).unwrap();
    world.failure(&a, 0, Fault::BadRange);
}

fn counters_at_the_target(world: &World) {
    let (near, far) = (world.parts(), world.parts());
    let [written, fetched, in_region] = [(); 3].map(|()| far.domain.counter().unwrap());
    let target =
        far.endpoint().counter(&written, CompletionFlags::REMOTE_WRITE).counter(&fetched, CompletionFlags::REMOTE_READ);
    let ((a, peer), _b) = world.link_up((&near, near.endpoint()), (&far, target));
    let counted = far.domain.region(Buffer::zeroed(LONG)).access(Access::WRITE).counter(&in_region).register().unwrap();
    let other = open_region(&far, Buffer::zeroed(LONG));
    for len in [8, LONG] {
        a.write(peer, counted.remote(), pattern(len, 1)).go(0);
        a.write(peer, other.remote(), pattern(len, 1)).go(0);
        a.read(peer, other.remote(), Buffer::zeroed(len)).go(0);
    }
    world.successes(&near, 6);
    for (counter, value) in [(&written, 4), (&fetched, 2), (&in_region, 2)] {
        world.reach(counter, value);
    }
    assert_pattern(&contents(&counted), LONG, 1);
}

fn keys_and_addressing(world: &World) {
    let (a, b) = world.pair();
    let region = || b.domain.region("0123456789".into()).access(Access::READ);
    let chosen = region().key(42).register().unwrap();
    assert_eq!(chosen.remote(), Remote::new(42, 0));
    let refused = region().key(42).register().unwrap_err();
    assert!(matches!(refused.error(), SetupError::KeyInUse));
    assert_eq!(&refused.into_buffer()[..], b"0123456789");

    let (first, by_address) = (region().register().unwrap(), region().virtual_addresses().register().unwrap());
    assert!(first.remote().key.abs_diff(by_address.remote().key) > 1 << 20, "generated keys are not sequential");
    for remote in [&chosen, &first, &by_address].map(|region| Remote::from_bytes(region.remote().to_bytes())) {
        a.endpoint.read(a.peer, remote.offset(4), Buffer::zeroed(2)).go(1);
        assert_eq!(world.success(&a, 1).bytes(), b"45");
    }
    let address = by_address.remote().address;
    assert_eq!(by_address.close().as_ptr() as u64, address);
    drop(chosen);
    region().key(42).register().unwrap();
}

fn a_bad_key_range_or_right_touches_nothing(world: &World) {
    let (a, b) = world.pair();
    for len in [8, LONG] {
        let register = |access| b.domain.region(pattern(len, 1)).access(access).register().unwrap();
        let (readable, writable) = (register(Access::READ), register(Access::WRITE));
        let stranger = Remote::new(readable.remote().key ^ 1, 0);
        for (remote, fault) in [
            (stranger, Fault::BadKey),
            (writable.remote().offset(1), Fault::BadRange),
            (writable.remote().offset(u64::MAX - 3), Fault::BadRange),
            (readable.remote(), Fault::AccessDenied),
        ] {
            a.endpoint.write(a.peer, remote, pattern(len, 2)).go(1);
            world.failure(&a, 1, fault);
        }
        for (remote, fault) in [
            (stranger, Fault::BadKey),
            (readable.remote().offset(1), Fault::BadRange),
            (writable.remote(), Fault::AccessDenied),
        ] {
            a.endpoint.read(a.peer, remote, pattern(len, 3)).go(2);
            assert_pattern(world.failure(&a, 2, fault).bytes(), len, 3);
        }
        // One bad range spoils the whole operation.
        a.endpoint.write(a.peer, &[(writable.remote(), len - 1), (stranger, 1)], pattern(len, 2)).go(3);
        world.failure(&a, 3, Fault::BadKey);
        assert_pattern(&readable.close(), len, 1);
        assert_pattern(&writable.close(), len, 1);
    }
    assert_eq!((a.writes.errors(), a.reads.errors()), (10, 6));
    world.exchange(&a, &b);
}

fn a_closed_region_is_never_written(world: &World) {
    let (a, b) = world.automatic_pair();
    let len = scaled(8 << 20);
    for head_start in [0, 1, 2] {
        let region = open_region(&b, Buffer::zeroed(len));
        let remote = region.remote();
        a.endpoint.write(a.peer, remote, pattern(len, 1)).level(Level::Delivery).go(1);
        (0..head_start).for_each(|_| world.progress());
        let memory = region.close();
        let at_close = memory.to_vec();
        match world.next(&a.queue).fault() {
            None => assert_pattern(&memory, len, 1),
            fault => assert_eq!(fault, Some(Fault::BadKey)),
        }
        a.endpoint.write(a.peer, remote, "late").go(2);
        world.failure(&a, 2, Fault::BadKey);
        assert!(memory[..] == at_close[..]);
    }
}

fn a_span_stands_in_for_a_buffer(world: &World) {
    let (a, b) = world.pair();
    let (near, far) = (open_region(&a, "abcdef".into()), open_region(&b, "......".into()));
    b.endpoint.receive(far.span(4..6).unwrap()).go(1);
    a.endpoint.send(a.peer, near.span(0..2).unwrap()).go(1);
    a.endpoint.write(a.peer, far.remote(), near.span(3..6).unwrap()).level(Level::Delivery).go(2);
    let received = world.success(&b, 1);
    assert_eq!((received.len(), received.bytes()), (2, &[][..]));
    world.successes(&a, 2);
    assert_eq!(&contents(&far)[..], b"def.ab");

    assert!(near.span(3..7).is_err() && near.read(6, &mut [0]).is_err() && near.write(usize::MAX, &[0, 0]).is_err());
    let foreign = a.endpoint.send(a.peer, far.span(0..1).unwrap()).post(3, patience()).unwrap_err();
    assert!(foreign.to_string().contains("another domain"), "{foreign}");

    // The memory outlives its region for as long as an operation holds a span of it.
    b.endpoint.receive(far.span(0..6).unwrap()).go(4);
    let copy = far.close();
    a.endpoint.send(a.peer, "ghosts").go(4);
    assert_eq!((world.success(&b, 4).len(), &copy[..]), (6, &b"def.ab"[..]));
}
