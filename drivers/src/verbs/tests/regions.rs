//! Transfers within regions: what they register, and what their keys open.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::{Direction, Exposure, Link, Start};

use super::harness::{Fabric, LOCALHOST, Side, linked, pattern, soft_adapter};
use super::soft_mlx5::{Geometry, SoftMlx5};
use super::soft_shared::Quirks;
use super::transfers::{Memory, finish};
use crate::verbs::Addressing;
use crate::verbs::device::{Device, try_windows};
use crate::verbs::regions::PAUSE;

fn windowed() -> Arc<SoftMlx5> {
    SoftMlx5::new(Geometry::USUAL).with_windows()
}

/// The host's device if a test run names one.
fn fabric_with_windows() -> Fabric {
    match Fabric::from_env() {
        Fabric::Soft(_) => Fabric::Soft(windowed()),
        real => real,
    }
}

impl Memory {
    fn open_region(&mut self, side: &mut Side, range: Range<usize>) {
        // SAFETY: the memory outlives the network.
        unsafe { side.network.register_region(self.0.as_mut_ptr().add(range.start), range.len()) }
    }

    /// Exposes the bytes, and has the peer hear of it.
    fn offer(&mut self, [near, far]: &mut [Side; 2], range: Range<usize>, direction: Direction) -> Exposure {
        let exposure = self.register(near, range, direction).unwrap();
        near.send(b"k");
        far.receive(1);
        exposure
    }
}

/// Sleeps until the exposure is closed, as the engine does.
fn close(side: &mut Side, exposure: Exposure) {
    while !side.link.direct().unwrap().prepare_to_conceal(exposure) {
        side.sleep(false);
    }
    side.link.direct().unwrap().conceal(exposure);
}

/// One whole operation between the same bytes of two memories. Returns its key.
fn transfer(
    fabric: &Fabric,
    sides: &mut [Side; 2],
    memory: &mut [Memory; 2],
    range: Range<usize>,
    way: Direction,
) -> u64 {
    let exposure = memory[0].offer(sides, range.clone(), way);
    memory[usize::from(way == Direction::Write)].0[range.clone()].fill(exposure.key as u8);
    assert_eq!(memory[1].start(&mut sides[1], range.clone(), way, exposure), Start::Started);
    finish(fabric, &mut sides[1]);
    close(&mut sides[0], exposure);
    assert_eq!(memory[0].0[range.clone()], memory[1].0[range]);
    exposure.key
}

fn memories(len: usize) -> [Memory; 2] {
    [1, 2].map(|seed| Memory(pattern(seed, len)))
}

#[test]
fn in_steady_state_neither_side_registers_among_many_overlapping_regions() {
    for (device, windows) in [(windowed(), 1), (SoftMlx5::new(Geometry::USUAL), 0)] {
        let (mut memory, fabric) = (memories(20_000), Fabric::Soft(device.clone()));
        let mut sides = linked(&fabric);
        for (memory, side) in memory.iter_mut().zip(&mut sides) {
            memory.open_region(side, 0..20_000);
            (0..2000).for_each(|index| memory.open_region(side, index * 9..index * 9 + 10 + index % 80));
        }
        let mut registrations = |count: usize| {
            let before = device.counts().registrations;
            for index in 0..count {
                let way = [Direction::Read, Direction::Write][index % 2];
                transfer(&fabric, &mut sides, &mut memory, index * 31..index * 31 + 100, way);
            }
            device.counts().registrations - before
        };
        assert_eq!([registrations(2), registrations(600)], [3 - windows, 0]);
        assert_eq!(device.windows(), (windows, 0));
    }
}

#[test]
fn a_device_whose_windows_do_not_work_does_without() {
    for (makes_no_windows, binds_no_windows) in [(false, false), (true, false), (false, true)] {
        let device = SoftMlx5::with_quirks(Quirks { makes_no_windows, binds_no_windows, ..Quirks::default() });
        let adapter = soft_adapter(&device.clone().with_windows(), Addressing::InfiniBand);
        // A lack of locked memory says nothing about windows.
        for (lockable, has_windows) in [(Some(0), true), (None, !makes_no_windows && !binds_no_windows)] {
            device.set_lockable(lockable);
            try_windows(&adapter.device, "soft", adapter.port(), || device.run());
            assert_eq!((device.has_windows(), device.objects(), device.windows().1), (has_windows, 0, 0));
        }
        let (mut memory, fabric) = (memories(100), Fabric::Soft(device.clone()));
        let mut sides = linked(&fabric);
        memory.iter_mut().zip(&mut sides).for_each(|(memory, side)| memory.open_region(side, 0..100));
        let registrations = [(); 2].map(|()| {
            transfer(&fabric, &mut sides, &mut memory, 1..99, Direction::Write);
            device.counts().registrations
        });
        assert_eq!(registrations[0], registrations[1]);
    }
}

#[test]
fn a_window_gets_a_new_key_each_time_and_works_once_those_come_round() {
    let (mut memory, fabric) = (memories(100), fabric_with_windows());
    let mut sides = linked(&fabric);
    memory[0].open_region(&mut sides[0], 0..100);
    assert!(sides[0].network.verbs.adapter(LOCALHOST, false).unwrap().device.has_windows());
    let way = |index: usize| [Direction::Read, Direction::Write][index % 2];
    let keys: Vec<_> = (0..258).map(|index| transfer(&fabric, &mut sides, &mut memory, 1..99, way(index))).collect();
    assert!(keys[0] == keys[256] && !keys[1..256].contains(&keys[0]));
}

#[test]
fn a_window_opens_only_its_bytes_in_its_way_to_its_link_until_it_is_shut() {
    let fabric = fabric_with_windows();
    // Soft-RoCE holds an access against the registration's bounds, and not against the window's.
    let bounds: &[&str] = if matches!(fabric, Fabric::Soft(_)) { &["before", "beyond"] } else { &[] };
    for &misuse in ["way", "link", "shut", "unprepared"].iter().chain(bounds) {
        let mut memory = memories(300);
        let (mut sides, mut others) = (linked(&fabric), linked(&fabric));
        memory[0].open_region(&mut sides[0], 0..300);
        let way = if misuse == "way" { Direction::Read } else { Direction::Write };
        let mut exposure = memory[0].offer(&mut sides, 100..200, way);
        match misuse {
            "before" => exposure.address -= 1,
            "beyond" => exposure.address += 1,
            "shut" => close(&mut sides[0], exposure),
            "unprepared" => sides[0].link.direct().unwrap().conceal(exposure),
            _ => {}
        }
        let far = if misuse == "link" { &mut others[1] } else { &mut sides[1] };
        assert_eq!(memory[1].start(far, 0..100, Direction::Write, exposure), Start::Started);
        assert_eq!((far.fault(), &memory[0].0), (Fault::BadKey, &pattern(1, 300)), "{misuse}");
    }
}

#[test]
fn no_key_leaves_before_its_bind_however_full_the_ring_is() {
    let (mut memory, fabric) = (memories(200), fabric_with_windows());
    let [mut near, mut far] = linked(&fabric);
    memory[0].open_region(&mut near, 0..200);
    let exposures: Vec<_> =
        (0..200).map(|at| memory[0].register(&mut near, at..at + 1, Direction::Read).unwrap()).collect();
    while !near.link.write_whole(b"k", b"") {
        near.sleep(true);
    }
    near.link.flush();
    far.receive(1);
    for (at, exposure) in exposures.into_iter().enumerate().rev() {
        assert_eq!(memory[1].start(&mut far, at..at + 1, Direction::Read, exposure), Start::Started);
        finish(&fabric, &mut far);
    }
    assert_eq!(memory[0].0, memory[1].0);
}

#[test]
fn a_link_sleeps_past_input_until_its_window_is_shut_and_a_failure_ends_the_wait() {
    let (mut memory, device) = (memories(100), windowed());
    let mut sides = linked(&Fabric::Soft(device.clone()));
    memory[0].open_region(&mut sides[0], 0..100);
    let exposures = [0..50, 50..100].map(|range| memory[0].offer(&mut sides, range, Direction::Write));
    let [mut near, mut far] = sides;
    far.send(b"later");
    device.run();
    assert!(!near.link.direct().unwrap().prepare_to_conceal(exposures[0]));
    assert!(near.link.arm(false) && device.windows().1 == 2);
    assert!(near.is_woken_within(Duration::from_secs(60)) && device.windows().1 == 1);
    close(&mut near, exposures[0]);
    assert_eq!(near.receive(5), b"later");
    drop(far);
    close(&mut near, exposures[1]);
    assert_eq!(device.windows().1, 0);
}

#[test]
fn without_windows_a_key_has_one_right_and_ends_with_its_region() {
    let fabric = Fabric::Soft(SoftMlx5::new(Geometry::USUAL));
    for misuse in ["outside", "way", "closed"] {
        let mut memory = memories(300);
        let mut sides = linked(&fabric);
        memory[0].open_region(&mut sides[0], 100..250);
        let written = memory[0].offer(&mut sides, 100..200, Direction::Write);
        let mut exposure = memory[0].offer(&mut sides, 100..200, Direction::Read);
        [written, exposure].into_iter().for_each(|exposure| close(&mut sides[0], exposure));
        match misuse {
            "outside" => exposure = Exposure { address: written.address + 51, ..written },
            "closed" => {
                sides[0].network.deregister_region(memory[0].0.as_mut_ptr().wrapping_add(100), 150);
                exposure = written;
            }
            _ => {}
        }
        assert_eq!(memory[1].start(&mut sides[1], 0..100, Direction::Write, exposure), Start::Started);
        assert_eq!((sides[1].fault(), &memory[0].0), (Fault::BadKey, &pattern(1, 300)), "{misuse}");
    }
}

#[test]
fn a_region_that_lacked_locked_memory_is_tried_again_and_yields_to_a_link() {
    const LEN: usize = 4 << 20;
    let (mut memory, device) = (memories(LEN), windowed());
    let fabric = Fabric::Soft(device.clone());
    let mut sides = linked(&fabric);
    memory[0].open_region(&mut sides[0], 0..LEN);
    let mut registrations = || {
        let before = device.counts().registrations;
        (0..3).for_each(|_| _ = transfer(&fabric, &mut sides, &mut memory, 0..100, Direction::Read));
        // The other side has no region.
        device.counts().registrations - before - 3
    };
    device.limit_locked_memory(1000);
    assert_eq!(registrations(), 3);
    device.limit_locked_memory(LEN + 1000);
    std::thread::sleep(PAUSE);
    assert_eq!([registrations(), registrations()], [1, 0]);
    let _another = linked(&fabric);
    assert_eq!(registrations(), 3);
}
