//! Firmware endpoints whose links move from shared RAM to the software device.

#[path = "../../../tests/support/firmware.rs"]
mod board;

use std::sync::Arc;

use ringfab::device::{Access, Addr, CoreNetwork, DeviceNetwork, Remote, Request, Sibling};
use ringfab_core::Fault;

use self::board::{Board, Core, Run, SECOND, World, content, lend, name};
use super::soft_mlx5::{Geometry, SoftMlx5};
use super::soft_nic::{RUNS_AT_EACH_LOOK, SoftNic};
use crate::verbs::{Addressing, Limits, LocalPort, MAX_LINK_MEMORY, MIN_LINK_MEMORY, VerbsNetwork};

/// More than all the credits cover.
const LONG: usize = 300_000;

type Upgraded<'w, const REGISTERS: bool> = VerbsNetwork<'w, CoreNetwork<'w, Board<'w>, 1>, SoftNic<REGISTERS>>;

/// The facade knows this crate only as it is built without its tests.
impl<const REGISTERS: bool> DeviceNetwork for Upgraded<'_, REGISTERS> {
    fn wake_time(&self) -> Option<u64> {
        self.inner().wake_time()
    }
}

struct Rig<'w, const REGISTERS: bool = false> {
    world: &'w World,
    siblings: [Sibling<Board<'w>>; 2],
    device: Arc<SoftMlx5>,
    nics: [SoftNic<REGISTERS>; 2],
    longest: usize,
}

impl<'w, const REGISTERS: bool> Rig<'w, REGISTERS> {
    fn new(world: &'w World, memory_len: usize, longest: usize) -> Self {
        let device = SoftMlx5::new(Geometry::USUAL);
        let nics = [(); 2].map(|()| SoftNic::new(&device, memory_len));
        Self { world, siblings: [world.sibling(0, 1), world.sibling(0, 0)], device, nics, longest }
    }

    fn inner(&'w self, core: usize) -> CoreNetwork<'w, Board<'w>, 1> {
        CoreNetwork::new(name(core), [&self.siblings[core]])
    }

    fn boot_on(&'w self, core: usize, inner: CoreNetwork<'w, Board<'w>, 1>) -> Core<'w, Upgraded<'w, REGISTERS>> {
        self.nics[core].reset();
        Core::boot(self.world, core, inner.port(), VerbsNetwork::new(inner, &self.nics[core]), self.longest)
    }

    fn boot(&'w self, core: usize) -> Core<'w, Upgraded<'w, REGISTERS>> {
        self.boot_on(core, self.inner(core))
    }

    fn run(&self, cores: &mut [&mut dyn Run]) -> Option<usize> {
        self.world.run(cores, 2 * SECOND, || {
            self.device.run();
            for (nic, bell) in self.nics.iter().zip(&self.world.bells) {
                bell.update(|is_rung| is_rung || nic.is_interrupting());
            }
        })
    }

    /// A round in each direction at once. Says whether the device carried it.
    #[track_caller]
    fn exchange<A: DeviceNetwork, B: DeviceNetwork>(&self, a: &mut Core<'_, A>, b: &mut Core<'_, B>) -> bool {
        let before = self.device.counts().requests;
        a.post_round(1);
        b.post_round(0);
        assert_eq!(self.run(&mut [a, b]), None);
        a.check(&[1]);
        b.check(&[0]);
        self.device.counts().requests - before > 2 * self.longest / if REGISTERS { 1 << 16 } else { 8192 }
    }
}

#[test]
fn endpoints_talk_by_the_device_and_sleep_on_it() {
    for (seed, memory_len) in (0..).zip([MIN_LINK_MEMORY, MIN_LINK_MEMORY + 5 * 8192, MAX_LINK_MEMORY + 9000]) {
        let world = World::new(seed);
        let rig: Rig = Rig::new(&world, memory_len, LONG);
        let [mut a, mut b] = [0, 1].map(|core| rig.boot(core));
        assert!((0..3).all(|_| rig.exchange(&mut a, &mut b)));
        assert_eq!([a.due(), b.due()], [u64::MAX; 2], "idle cores sleep with no timer");
        assert_eq!(rig.nics.each_ref().map(|nic| nic.numbers().len()), [1, 1]);

        // The inner link shows that the peer has gone.
        a.close();
        rig.run(&mut [&mut b]);
        assert_eq!(rig.device.objects(), 0);
    }
}

#[test]
fn a_link_stays_on_the_inner_network_if_a_side_has_no_queue_pair() {
    fn change_port(nic: &SoftNic, change: fn(LocalPort) -> LocalPort) {
        nic.port.set(nic.port.get().map(change));
    }
    let troubles: [fn(&mut SoftNic, &Arc<SoftMlx5>); _] = [
        |nic, _| nic.port.set(None),
        |nic, _| nic.can_create.set(false),
        |nic, _| change_port(nic, |port| LocalPort { addressing: Addressing::RoceV1, ..port }),
        |nic, _| change_port(nic, |port| LocalPort { limits: Limits { max_message: 4096, ..port.limits }, ..port }),
        |nic, device| *nic = SoftNic::new(device, MIN_LINK_MEMORY - 1),
        |nic, _| *nic = SoftNic::new(&SoftMlx5::new(Geometry { send_blocks: 8, ..Geometry::USUAL }), MIN_LINK_MEMORY),
    ];
    for (trouble, side) in troubles.into_iter().flat_map(|trouble| [(trouble, 0), (trouble, 1)]) {
        let world = World::new(1);
        let mut rig: Rig = Rig::new(&world, MIN_LINK_MEMORY, 5000);
        trouble(&mut rig.nics[side], &rig.device);
        let [mut a, mut b] = [0, 1].map(|core| rig.boot(core));
        a.post_round(1);
        rig.run(&mut [&mut a, &mut b]);
        a.check(&[]);
        b.check(&[0]);
        assert_eq!((rig.device.counts().requests, rig.device.objects()), (0, 0));
        assert_eq!(rig.nics[side].numbers(), []);
    }
}

#[test]
fn a_peer_with_no_verbs_is_served_in_both_roles() {
    for dialler in [0, 1] {
        let world = World::new(2);
        let rig: Rig = Rig::new(&world, MIN_LINK_MEMORY, 5000);
        let (mut a, plain) = (rig.boot(0), rig.inner(1));
        let mut b: Core<_> = Core::boot(&world, 1, plain.port(), plain, rig.longest);
        if dialler == 0 {
            a.post_round(1)
        } else {
            b.post_round(0)
        }
        rig.run(&mut [&mut a, &mut b]);
        assert_eq!([a.take_faults(), b.take_faults()], [[]; 2]);
        assert!(!rig.exchange(&mut a, &mut b) && rig.device.objects() == 0);
    }
}

#[test]
fn a_device_that_refuses_to_connect_leaves_nothing_behind() {
    for (side, faults) in [(0, 5), (1, 0)] {
        let world = World::new(3);
        let rig: Rig = Rig::new(&world, MIN_LINK_MEMORY, 5000);
        rig.nics[side].can_connect.set(false);
        let [mut a, mut b] = [0, 1].map(|core| rig.boot(core));
        a.post_round(1);
        rig.run(&mut [&mut a, &mut b]);
        // In version 1 only the accepting side can still decide against verbs.
        assert_eq!((a.take_faults(), rig.device.objects()), (vec![Fault::Unreachable; faults], 0));
    }
}

#[test]
fn a_stopped_peer_is_waited_for_or_given_up_by_the_inner_network() {
    for timeout in [None, Some(SECOND)] {
        let world = World::new(4);
        let rig: Rig = Rig::new(&world, MAX_LINK_MEMORY, LONG);
        let inner = |core| timeout.into_iter().fold(rig.inner(core), CoreNetwork::with_peer_timeout);
        let [mut a, mut b] = [0, 1].map(|core| rig.boot_on(core, inner(core)));
        assert!(rig.exchange(&mut a, &mut b));
        a.post_round(1);
        rig.run(&mut [&mut a]);
        if timeout.is_some() {
            assert!(a.take_faults().contains(&Fault::Unreachable) && rig.nics[0].numbers().is_empty());
            rig.run(&mut [&mut a, &mut b]);
            b.take_faults();
        } else {
            rig.run(&mut [&mut a, &mut b]);
            a.check(&[]);
            b.check(&[0]);
        }
        assert!(rig.exchange(&mut a, &mut b));
    }
}

#[test]
fn a_queue_pair_error_ends_each_operation_and_the_next_makes_a_new_link() {
    for side in [0, 1] {
        let world = World::new(5);
        let rig: Rig = Rig::new(&world, MIN_LINK_MEMORY, LONG);
        let [mut a, mut b] = [0, 1].map(|core| rig.boot(core));
        assert!(rig.exchange(&mut a, &mut b));
        a.post_round(1);
        rig.device.fail(rig.nics[side].numbers()[0]);
        rig.run(&mut [&mut a, &mut b]);
        assert!(!a.take_faults().is_empty());
        b.take_faults();
        assert_eq!(rig.device.objects(), 0);
        assert!(rig.exchange(&mut a, &mut b));
    }
}

#[test]
fn after_a_reset_at_any_step_the_same_memory_serves_a_new_link() {
    let mut resets = 0;
    for step in (0..900).step_by(7) {
        let world = World::new(step.into());
        let rig: Rig = Rig::new(&world, MIN_LINK_MEMORY, 30_000);
        let mut cores = [0, 1].map(|core| rig.boot(core));
        (0..=world.below(2)).for_each(|core| cores[core].post_round(1 - core));
        world.reset_in.set(Some(step));
        let [a, b] = &mut cores;
        let Some(core) = rig.run(&mut [a, b]) else { continue };
        resets += 1;
        cores[core] = rig.boot(core);
        let [a, b] = &mut cores;
        rig.run(&mut [a, b]);
        _ = (a.take_faults(), b.take_faults());
        assert!(rig.exchange(a, b), "step {step}");
        assert_eq!(rig.device.objects(), 4, "a queue pair and its memory on each side");
    }
    assert!(resets > 80, "only {resets} runs came to their reset");
}

#[test]
fn a_device_that_registers_memory_moves_long_messages_itself() {
    for refuses in [false, true] {
        let world = World::new(6);
        let rig = Rig::<true>::new(&world, MIN_LINK_MEMORY, LONG);
        if refuses {
            rig.device.limit_registrations(MIN_LINK_MEMORY);
        }
        let [mut a, mut b] = [0, 1].map(|core| rig.boot(core));
        assert!(rig.exchange(&mut a, &mut b));
        let before = rig.device.counts().registrations;
        assert!(rig.exchange(&mut a, &mut b));
        let registrations = rig.device.counts().registrations - before;
        assert_eq!((registrations, rig.device.objects()), (if refuses { 0 } else { 4 }, 4));

        a.post_round(1);
        rig.device.fail(rig.nics[0].numbers()[0]);
        rig.run(&mut [&mut a, &mut b]);
        assert!(!a.take_faults().is_empty() && rig.device.objects() == 0);
    }
}

#[test]
fn memory_is_lent_out_only_while_no_transfer_can_touch_it() {
    let world = World::new(7);
    let rig = Rig::<true>::new(&world, MIN_LINK_MEMORY, 5000);
    let [mut a, mut b] = [0, 1].map(|core| rig.boot(core));
    assert!(rig.exchange(&mut a, &mut b));
    let (writer, target) = (a.endpoint(), b.endpoint());
    target.deregister(1).unwrap();
    let key = target.register(lend(vec![0; LONG]), Access::WRITE, None).unwrap();
    let to = Request::new(writer.insert(name(1)).unwrap()).context(99);
    writer.write(to, lend(content(5, LONG)), LONG, Remote { key, address: 0 }).unwrap();
    writer.receive(Request::new(Addr::ANY).context(98), lend(vec![0; 8])).unwrap();
    assert!(writer.poll().is_none());
    assert!(writer.pending_buffer(99).is_none() && writer.pending_buffer(98).is_some());

    // The target starts its read, and the device stands still until the region is asked for.
    rig.device.run();
    assert!(target.poll().is_none());
    RUNS_AT_EACH_LOOK.set(Some(rig.device.clone()));
    assert!(*target.region(key).unwrap() == content(5, LONG));
    let done = (0..100).find_map(|_| target.poll().or_else(|| writer.poll())).unwrap();
    assert_eq!((done.completion.context, done.completion.fault, rig.device.objects()), (99, None, 4));
}
