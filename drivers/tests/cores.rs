//! Firmware endpoints that talk over shared RAM.

#[path = "support/firmware.rs"]
mod firmware;

use std::net::SocketAddr;

use firmware::{Board, Core, Run, SECOND, World, name};
use ringfab::device::link::{Network, Port};
use ringfab::device::{Bus, CoreNetwork, DeviceNetwork, Fault, Sibling, Window, WindowNetwork};
use ringfab_drivers::window::WindowLink;

const LONGEST: usize = 5000;

fn boot<'w, const N: usize, const PEERS: usize>(
    world: &'w World,
    number: usize,
    siblings: [&'w Sibling<Board<'w>>; N],
    timeout: Option<u64>,
) -> Core<'w, CoreNetwork<'w, Board<'w>, N>, PEERS> {
    let network = CoreNetwork::new(name(number), siblings);
    let network = timeout.into_iter().fold(network, CoreNetwork::with_peer_timeout);
    Core::boot(world, number, network.port(), network, LONGEST)
}

fn settle(world: &World, cores: &mut [&mut dyn Run]) {
    assert_eq!(world.run(cores, 10 * SECOND, || ()), None);
}

#[test]
fn either_core_may_start_first_and_send_first() {
    for (early, sender) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let (world, late) = (World::new(1), 1 - early);
        let siblings = [world.sibling(0, 1), world.sibling(0, 0)];
        let mut first: Core<_> = boot(&world, early, [&siblings[early]], None);
        if sender == early {
            first.post_round(late);
        }
        settle(&world, &mut [&mut first]);
        let mut second: Core<_> = boot(&world, late, [&siblings[late]], None);
        if sender == late {
            second.post_round(early);
        }
        settle(&world, &mut [&mut first, &mut second]);
        let (sender_core, other) = if sender == early { (&mut first, &mut second) } else { (&mut second, &mut first) };
        sender_core.check(&[]);
        other.check(&[sender]);
        assert_eq!([first.due(), second.due()], [u64::MAX; 2], "idle cores sleep with no timer");
    }
}

#[test]
fn both_may_send_first_even_with_room_for_one_link() {
    fn cross<const PEERS: usize>(seed: u64) {
        let world = World::new(seed);
        let siblings = [world.sibling(0, 1), world.sibling(0, 0)];
        let [mut a, mut b] = [0, 1].map(|core| boot::<1, PEERS>(&world, core, [&siblings[core]], None));
        a.post_round(1);
        b.post_round(0);
        settle(&world, &mut [&mut a, &mut b]);
        a.check(&[1]);
        b.check(&[0]);
    }
    (0..30).for_each(cross::<2>);
    (0..30).for_each(cross::<1>);
}

/// Every barrier of the handshake gets its turn, and a sample of the later ones.
#[test]
fn a_reset_at_any_step_ends_each_operation_and_the_next_ones_succeed() {
    let mut resets = 0;
    for step in (0..500).chain((500..6000).step_by(23)) {
        let world = World::new(step.into());
        let siblings = [world.sibling(0, 1), world.sibling(0, 0)];
        let start = |core: usize| boot::<1, 2>(&world, core, [&siblings[core]], None);
        let mut cores = [0, 1].map(start);
        for &core in [&[0][..], &[1], &[0, 1]][world.below(3)] {
            cores[core].post_round(1 - core);
        }
        world.reset_in.set(Some(step));
        let [a, b] = &mut cores;
        let Some(core) = world.run(&mut [a, b], SECOND, || ()) else { continue };
        resets += 1;
        if world.below(2) == 0 {
            settle(&world, &mut [&mut cores[1 - core]]);
        }
        cores[core] = start(core);
        // A core that comes back in silence must be noticed too.
        if world.below(2) == 0 {
            cores[core].post_round(1 - core);
        }
        let [a, b] = &mut cores;
        settle(&world, &mut [a, b]);
        assert_eq!(cores[core].take_faults(), [], "step {step}");
        assert!(cores[1 - core].take_faults().iter().all(|&fault| fault == Fault::Reset), "step {step}");

        let [a, b] = &mut cores;
        a.post_round(1);
        b.post_round(0);
        settle(&world, &mut [a, b]);
        a.check(&[1]);
        b.check(&[0]);
    }
    assert!(resets > 500, "only {resets} runs came to their reset");
}

#[test]
fn a_stopped_core_is_given_up_only_with_a_timeout() {
    for (timeout, dialler) in [None, Some(SECOND)].into_iter().flat_map(|it| [(it, None), (it, Some(0)), (it, Some(1))])
    {
        let world = World::new(2);
        let siblings = [world.sibling(0, 1), world.sibling(0, 0)];
        let mut cores = [0, 1].map(|core| boot::<1, 2>(&world, core, [&siblings[core]], timeout));
        dialler.into_iter().for_each(|core: usize| cores[core].post_round(1 - core));
        let [a, b] = &mut cores;
        // A core that only sleeps is not given up.
        settle(&world, &mut [a, b]);
        assert_eq!([a.take_faults(), b.take_faults()], [[]; 2]);

        a.post_round(1);
        assert_eq!(world.run(&mut [a], SECOND, || ()), None);
        if timeout.is_some() {
            let faults = a.take_faults();
            assert!(faults.len() >= 2 && faults.iter().all(|&fault| fault == Fault::Unreachable), "{faults:?}");
            settle(&world, &mut [a, b]);
            b.take_faults();
            a.post_round(1);
        }
        settle(&world, &mut [a, b]);
        a.check(&[]);
        b.check(&[0]);
    }
}

#[test]
fn three_cores_talk_and_a_reset_of_one_spares_the_others() {
    for seed in 0..20 {
        let world = World::new(seed);
        let others = |core: usize| [(core + 1) % 3, (core + 2) % 3];
        let siblings = [0, 1, 2].map(|core| others(core).map(|peer| world.sibling(core + peer, peer)));
        let start = |core: usize| boot::<2, 4>(&world, core, siblings[core].each_ref(), None);
        let mut cores = [0, 1, 2].map(start);
        (0..3).for_each(|core| others(core).into_iter().for_each(|peer| cores[core].post_round(peer)));
        let [a, b, c] = &mut cores;
        settle(&world, &mut [a, b, c]);
        (0..3).for_each(|core| cores[core].check(&others(core)));

        let [a, b, c] = &mut cores;
        a.post_round(1);
        *c = start(2);
        settle(&world, &mut [a, b, c]);
        a.check(&[]);
        b.check(&[0]);
    }
}

/// The host's side of a window.
struct Host<'w>(&'w Window<Board<'w>>);

struct HostPort;

impl Port for HostPort {
    fn name(&self) -> SocketAddr {
        name(2)
    }
}

impl<'w> Network for Host<'w> {
    type Link = ringfab_drivers::EitherLink<WindowLink<Board<'w>, &'w Window<Board<'w>>>, ringfab_drivers::Loopback<1>>;
    type Port = HostPort;

    const REPORTS_READY: bool = false;

    fn dial(&mut self, _: &mut HostPort, _: SocketAddr, _: u32) -> Result<Self::Link, Fault> {
        Ok(Self::Link::First(WindowLink::dial(self.0, u64::MAX)))
    }

    fn loopback(&mut self) -> Result<Self::Link, Fault> {
        Err(Fault::Unsupported)
    }

    fn accept(&mut self, _: &mut HostPort) -> Option<Self::Link> {
        None
    }

    fn now(&mut self) -> u64 {
        self.0.bus().now()
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.0.bus().random(bytes);
    }
}

impl DeviceNetwork for Host<'_> {
    fn wake_time(&self) -> Option<u64> {
        None
    }
}

#[test]
fn a_core_has_a_host_on_one_window_and_a_sibling_on_another() {
    let world = World::new(3);
    let (to_sibling, to_first) = (world.sibling(0, 1), world.sibling(0, 0));
    let (to_host, to_device) = (world.window(1, 2), world.window(1, 0));
    let hosts = WindowNetwork::new([&to_host]).with_peer_timeout(SECOND);
    let port = hosts.port(name(0));
    let mut first: Core<_> =
        Core::boot(&world, 0, port, CoreNetwork::new(name(0), [&to_sibling]).beside(hosts), LONGEST);
    let mut second: Core<_> = boot(&world, 1, [&to_first], None);
    let mut host: Core<_> = Core::boot(&world, 2, HostPort, Host(&to_device), LONGEST);

    host.post_round(0);
    first.post_round(1);
    settle(&world, &mut [&mut first, &mut second, &mut host]);
    first.check(&[2]);
    second.check(&[0]);
    first.post_round(2);
    second.post_round(0);
    settle(&world, &mut [&mut first, &mut second, &mut host]);
    first.check(&[1]);
    host.check(&[0]);

    // A host that has stopped runs into its time-out, and neither network has the last name.
    for peer in [2, 3] {
        first.post_round(peer);
        settle(&world, &mut [&mut first, &mut second]);
        assert!(first.take_faults().contains(&Fault::Unreachable));
    }
}

#[test]
#[should_panic = "each core needs a name of its own"]
fn two_cores_of_one_name_are_refused() {
    let world = World::new(4);
    CoreNetwork::new(name(0), [&world.sibling(0, 0)]);
}
