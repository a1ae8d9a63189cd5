//! The device's own reads and writes.

use std::ops::Range;

use ringfab_core::Fault;
use ringfab_core::link::{Direction, Exposure, Link, Start, Transfer};

use super::harness::{Fabric, Side, linked, pattern};
use super::soft_mlx5::{Geometry, SoftMlx5};
use crate::verbs::link::transfers::MAX_TRANSFERS;

/// Memory that is declared before the links that use it, and so outlives them.
pub(super) struct Memory(pub(super) Vec<u8>);

impl Memory {
    pub(super) fn register(&mut self, side: &mut Side, range: Range<usize>, direction: Direction) -> Option<Exposure> {
        // SAFETY: the memory outlives the link.
        unsafe { side.link.direct().unwrap().expose(self.0.as_mut_ptr().add(range.start), range.len(), direction) }
    }

    pub(super) fn start(
        &mut self,
        side: &mut Side,
        range: Range<usize>,
        direction: Direction,
        remote: Exposure,
    ) -> Start {
        let local = self.0.as_mut_ptr().wrapping_add(range.start);
        let transfer = Transfer { direction, local, len: range.len(), remote, ticket: range.start as u32 };
        // SAFETY: the memory outlives the link.
        unsafe { side.link.direct().unwrap().start(transfer) }
    }
}

pub(super) fn finish(fabric: &Fabric, side: &mut Side) -> u32 {
    fabric.until(|| {
        side.sleep(false);
        side.link.fetch().unwrap();
        side.link.direct().unwrap().finished()
    })
}

#[test]
fn reads_and_writes_move_exactly_their_bytes() {
    // The longest is more than Soft-RoCE moves at once, and more pieces than the software device's ring holds.
    for (len, direction) in
        [1, 70_001, (8 << 20) + 5].into_iter().flat_map(|len| [(len, Direction::Read), (len, Direction::Write)])
    {
        let (mut source, mut target) = (Memory(pattern(5, len + 2)), Memory(vec![0xee; len + 2]));
        let fabric = Fabric::from_env();
        let [mut near, mut far] = linked(&fabric);
        let (registered, local) =
            if direction == Direction::Read { (&mut source, &mut target) } else { (&mut target, &mut source) };
        let remote = registered.register(&mut near, 1..len + 1, direction).unwrap();
        assert_eq!(local.start(&mut far, 1..len + 1, direction, remote), Start::Started);
        assert_eq!(finish(&fabric, &mut far), 1);
        assert!(target.0[1..=len] == source.0[1..=len] && target.0[0] == 0xee && target.0[len + 1] == 0xee);
        assert!(far.link.is_drained());
    }
}

#[test]
fn a_full_list_is_busy_and_shares_the_ring_with_the_stream() {
    let (mut source, mut target) = (Memory(pattern(6, 100)), Memory(vec![0; 100]));
    let fabric = Fabric::from_env();
    let [mut near, mut far] = linked(&fabric);
    let whole = source.register(&mut far, 0..100, Direction::Read).unwrap();
    let mut start = |side: &mut Side, index: usize| {
        let remote = Exposure { address: whole.address + index as u64, ..whole };
        target.start(side, index..index + 1, Direction::Read, remote)
    };
    assert!(near.link.write_whole(b"between", b""));
    (0..MAX_TRANSFERS).for_each(|index| assert_eq!(start(&mut near, index), Start::Started));
    assert_eq!(start(&mut near, MAX_TRANSFERS), Start::Busy);
    for index in 0..100 {
        assert_eq!(finish(&fabric, &mut near), index as u32);
        assert!(index + MAX_TRANSFERS >= 100 || start(&mut near, index + MAX_TRANSFERS) == Start::Started);
    }
    assert_eq!(far.receive(7), b"between");
    assert_eq!(target.0, source.0);
}

#[test]
fn a_wrong_key_range_or_right_is_refused_and_touches_nothing() {
    type Misuse = fn(&mut Side, Exposure) -> Exposure;
    let deregistered: Misuse = |owner, remote| {
        owner.link.direct().unwrap().conceal(remote);
        remote
    };
    let cases: [(Direction, Direction, Misuse); 6] = [
        (Direction::Write, Direction::Write, |_, remote| Exposure { key: remote.key ^ 0x40, ..remote }),
        (Direction::Write, Direction::Write, |_, remote| Exposure { address: remote.address + 1, ..remote }),
        (Direction::Read, Direction::Read, |_, remote| Exposure { address: remote.address - 1, ..remote }),
        (Direction::Read, Direction::Write, |_, remote| remote),
        (Direction::Write, Direction::Read, |_, remote| remote),
        (Direction::Write, Direction::Write, deregistered),
    ];
    let fabric = Fabric::from_env();
    for (registered_for, used_for, misuse) in cases {
        let (mut owned, mut local) = (Memory(vec![1; 300]), Memory(vec![2; 100]));
        let [mut near, mut far] = linked(&fabric);
        let remote = owned.register(&mut near, 100..200, registered_for).unwrap();
        assert_eq!(local.start(&mut far, 0..100, used_for, misuse(&mut near, remote)), Start::Started);
        assert_eq!(far.fault(), Fault::BadKey);
        assert_eq!(far.link.direct().unwrap().finished(), None);
        drop(far);
        assert_eq!(near.fault(), Fault::Reset);
        assert!(owned.0 == [1; 300] && local.0 == [2; 100]);
    }
}

#[test]
fn a_remote_key_that_no_device_could_have_made_is_left_to_frames() {
    let mut local = Memory(vec![0; 8]);
    let [mut near, _far] = linked(&Fabric::from_env());
    for remote in [Exposure { address: 0, key: 1 << 32 }, Exposure { address: u64::MAX - 3, key: 1 }] {
        assert_eq!(local.start(&mut near, 0..8, Direction::Read, remote), Start::Refused);
    }
    assert_eq!(local.register(&mut near, 0..0, Direction::Read), None);
}

#[test]
fn a_region_is_registered_once_and_other_memory_for_each_transfer() {
    let (mut source, mut target) = (Memory(pattern(7, 1000)), Memory(vec![0; 1000]));
    let device = SoftMlx5::new(Geometry::USUAL);
    let fabric = Fabric::Soft(device.clone());
    let [mut near, mut far] = linked(&fabric);
    let remote = source.register(&mut far, 0..1000, Direction::Read).unwrap();
    let (region, objects) = (target.0.as_mut_ptr().wrapping_add(100), device.objects());
    let mut registrations_for = |near: &mut Side, range: Range<usize>| {
        let before = device.counts().registrations;
        assert_eq!(target.start(near, range.clone(), Direction::Read, remote), Start::Started);
        finish(&fabric, near);
        assert_eq!(target.0[range.clone()], source.0[..range.len()]);
        device.counts().registrations - before
    };
    // SAFETY: the memory outlives the network.
    (0..2).for_each(|_| unsafe { near.network.register_region(region, 500) });
    assert_eq!([100..600, 200..300, 99..200, 500..601].map(|range| registrations_for(&mut near, range)), [1, 0, 1, 1]);
    near.network.deregister_region(region, 500);
    assert_eq!(registrations_for(&mut near, 200..300), 0);
    near.network.deregister_region(region, 500);
    assert_eq!(registrations_for(&mut near, 200..300), 1);
    assert_eq!(device.objects(), objects);
}

#[test]
fn memory_that_cannot_be_locked_is_left_to_frames() {
    let mut memory = Memory(vec![0; 1000]);
    let device = SoftMlx5::new(Geometry::USUAL);
    let [mut near, mut far] = linked(&Fabric::Soft(device.clone()));
    device.limit_registrations(999);
    assert_eq!(memory.register(&mut near, 0..1000, Direction::Write), None);
    assert_eq!(memory.start(&mut near, 0..1000, Direction::Write, Exposure::default()), Start::Refused);
    near.send(b"still here");
    assert_eq!(far.receive(10), b"still here");
}
