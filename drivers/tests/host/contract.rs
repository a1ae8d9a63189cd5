//! What every reliable link owes the engine.

use std::time::{Duration, Instant};

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network, Token, Transport};
use ringfab_drivers::{HostLink, HostNetwork, HostPort, PortKind};

use crate::support::*;

macro_rules! on_each_transport {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use ringfab_core::link::Transport;
            #[test]
            fn tcp() { super::$test(Transport::Tcp) }
            #[test]
            fn shm() { super::$test(Transport::Shm) }
            #[test]
            fn local() { super::$test(Transport::Local) }
        }
    )*};
}

on_each_transport! {
    bytes_arrive_whole_and_in_order,
    sleeping_round_trips_never_stall,
    the_descriptor_is_readable_only_for_work,
    a_full_link_sleeps_until_there_is_room,
    the_last_bytes_come_before_the_hang_up,
    a_link_whose_peer_has_gone_takes_nothing,
    bytes_outlive_a_sender_that_was_never_accepted,
    a_sleeper_is_woken_after_a_long_spell_awake,
    a_hang_up_wakes_a_stalled_writer,
    a_refused_dial_does_not_spoil_the_next,
    a_link_that_is_never_accepted_is_reset,
    a_link_moves_to_another_network,
    every_ready_link_is_reported,
}

fn bytes_arrive_whole_and_in_order(transport: Transport) {
    let (mut near, mut far) = pair(transport);
    check_stream(&mut near, &mut far, 24 << 20, 1);
    check_stream(&mut far, &mut near, 24 << 20, 2);
}

fn sleeping_round_trips_never_stall(transport: Transport) {
    let (near, far) = pair(transport);
    let play = |mut end: End, serves: bool| {
        let mut random = fastrand::Rng::with_seed(serves.into());
        for turn in 0..10_000u32 {
            (0..any_len(&mut random, 8)).for_each(|_| std::hint::spin_loop());
            if turn.is_multiple_of(2) == serves {
                end.say(&turn.to_le_bytes());
            } else {
                assert_eq!(end.receive(4), turn.to_le_bytes());
            }
        }
        end
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| play(far, false));
        (play(near, true), other.join().unwrap())
    });
}

fn the_descriptor_is_readable_only_for_work(transport: Transport) {
    let (mut near, mut far) = pair(transport);
    for _ in 0..2 {
        far.settle(false);
        // Neither an empty poll nor a write undoes the arming.
        far.link.fetch().unwrap();
        far.say(b"out");
        assert_eq!(near.receive(3), b"out");
        assert!(is_quiet(&far.node.network));
        near.say(b"in");
        assert!(is_readable(&far.node.network, PATIENCE) && far.collect());
        far.link.fetch().unwrap();
        assert!(!far.link.arm(false), "input is at hand");
        assert_eq!(far.receive(2), b"in");
    }
    far.settle(false);
    drop(near);
    assert!(is_readable(&far.node.network, PATIENCE) && far.collect());
    assert_eq!(far.link.fetch(), Err(Fault::Reset));
    assert!(!far.link.arm(false), "a failure is work");
    drop(far.link);
    assert!(is_quiet(&far.node.network));
}

fn a_full_link_sleeps_until_there_is_room(transport: Transport) {
    let (mut near, mut far) = pair(transport);
    let len = near.fill();
    assert!(far.receive(len - 20_000) == pattern(len - 20_000));
    far.link.fetch().unwrap();
    assert!(is_readable(&near.node.network, PATIENCE) && near.collect());
    near.say(b"more");
    assert!(far.receive(20_004).ends_with(b"more"));
    near.settle(false);
    assert!(is_quiet(&near.node.network), "nobody wants the room any more");
}

fn the_last_bytes_come_before_the_hang_up(transport: Transport) {
    let (mut near, mut far) = pair(transport);
    // Input that is never read makes TCP close with a reset.
    far.say(b"unread");
    near.say(&pattern(20_000));
    let deadline = Instant::now() + PATIENCE;
    while !near.link.is_drained() {
        assert!(is_readable(&near.node.network, deadline - Instant::now()));
        near.collect();
    }
    drop(near);
    // A write to a peer that has gone must neither raise a signal nor cost us what it sent.
    for _ in 0..20 {
        far.collect();
        far.link.write(b"late", &[]);
        far.link.flush();
    }
    assert!(!far.link.write_whole(b"late", &[]));
    assert_eq!(far.read_to_fault(), (pattern(20_000), Fault::Reset));
    assert_eq!(far.link.read(&mut [0]), Err(Fault::Reset));
}

fn a_link_whose_peer_has_gone_takes_nothing(transport: Transport) {
    let refusals: [fn(&mut HostLink) -> bool; 3] =
        [|link| !link.write_whole(b"late", &[]), |link| link.write(b"late", &[]) == 0, HostLink::has_hung_up];
    for refuses in refusals {
        let (mut near, End { link: mut far, node: _node }) = pair(transport);
        near.say(b"first");
        assert!(far.write(b"last", &[]) == 4 && far.flush() && !near.link.has_hung_up());
        // No report is collected, and no time passes.
        drop(far);
        assert!(refuses(&mut near.link));
        assert_eq!(near.read_to_fault(), (b"last".to_vec(), Fault::Reset));
    }
}

fn bytes_outlive_a_sender_that_was_never_accepted(transport: Transport) {
    let server = Node::new(transport);
    Node::new(transport).dial(server.name()).say(&pattern(20_000));
    let mut far = server.accept();
    assert_eq!(far.link.write(b"late", &[]), 0);
    assert_eq!(far.read_to_fault(), (pattern(20_000), Fault::Reset));
}

/// On shared memory the sender has stopped fencing by then.
fn a_sleeper_is_woken_after_a_long_spell_awake(transport: Transport) {
    let (mut near, mut far) = pair(transport);
    for shares_barrier in [false, true] {
        for _ in 0..1100 {
            near.say(b"x");
            far.receive(1);
        }
        if shares_barrier {
            assert_eq!(far.link.begin_arming(), transport == Transport::Shm, "is `membarrier` refused here?");
            far.node.network.barrier();
        }
        far.settle(false);
        assert!(!far.link.begin_arming() && is_quiet(&far.node.network));
        near.say(b"wake");
        assert!(is_readable(&far.node.network, PATIENCE));
        assert_eq!(far.receive(4), b"wake");
    }
}

fn a_hang_up_wakes_a_stalled_writer(transport: Transport) {
    let (mut near, far) = pair(transport);
    near.fill();
    drop(far);
    assert!(is_readable(&near.node.network, PATIENCE));
    assert_eq!(near.read_to_fault(), (vec![], Fault::Reset));
    assert!(near.link.flush() && near.link.is_drained());
}

fn a_refused_dial_does_not_spoil_the_next(transport: Transport) {
    let holder = Node::open(settings(transport), PortKind::Dialler, own_address());
    let name = holder.name();
    assert_eq!(Node::new(transport).failed_dial(name), Fault::Refused);
    drop(holder);
    let server = Node::open(settings(transport), PortKind::Listener, Some(name));
    let (mut near, mut far) = (Node::new(transport).dial(name), server.accept());
    near.say(b"now");
    assert_eq!(far.receive(3), b"now");
}

fn a_link_that_is_never_accepted_is_reset(transport: Transport) {
    let server = Node::new(transport);
    let mut near = Node::new(transport).dial(server.name());
    near.say(b"hello");
    drop(server);
    assert_eq!(near.read_to_fault(), (vec![], Fault::Reset));
}

fn a_link_moves_to_another_network(transport: Transport) {
    let (mut near, mut far) = pair(transport);
    far.settle(false);
    let End { mut link, node: mut old } = far;
    old.network.unwatch_link(&mut link);
    near.say(b"meanwhile");
    let mut far = Node::new(transport).with(link);
    assert!(is_readable(&far.node.network, PATIENCE) && far.collect());
    assert_eq!(far.receive(9), b"meanwhile");
    far.settle(false);
    near.say(b"after");
    assert!(is_readable(&far.node.network, PATIENCE) && is_quiet(&old.network));
}

fn every_ready_link_is_reported(transport: Transport) {
    const PEERS: u32 = 66;
    let (mut server, mut client) = (Node::new(transport), Node::new(transport));
    let mut links: Vec<_> = (0..PEERS).map(|_| (client.try_dial(server.name()).unwrap(), server.next_link())).collect();
    for (number, (_, far)) in (0..).zip(&mut links) {
        server.network.watch_link(far, number).unwrap();
    }
    collect(&mut server.network);
    for (near, far) in &mut links {
        assert!(far.arm(false) && near.write(b"x", &[]) == 1 && near.flush());
    }
    // What one collection found is not lost by the next.
    server.network.collect();
    let (mut missing, deadline): (Vec<_>, _) = ((0..PEERS).map(Token::Link).collect(), Instant::now() + PATIENCE);
    while !missing.is_empty() {
        assert!(Instant::now() < deadline, "{missing:?} were never reported");
        let found = collect(&mut server.network);
        missing.retain(|token| !found.contains(token));
    }
}

#[test]
fn a_send_to_self_wakes_the_sleeper() {
    let mut node = Node::new(Transport::Tcp);
    let link = node.network.loopback().unwrap();
    let mut end = node.with(link);
    end.settle(false);
    assert!(is_quiet(&end.node.network));
    end.say(b"to me");
    assert!(is_readable(&end.node.network, Duration::ZERO) && end.collect());
    assert_eq!(end.receive(5), b"to me");
    let taken = end.link.write(b"", &pattern(1 << 20));
    assert!(taken > 0 && end.receive(taken) == pattern(taken));
}

#[test]
fn the_owner_is_woken_once_at_the_latest_time_asked_for() {
    let network = &mut Node::new(Transport::Tcp).network;
    let now = network.now();
    network.wake_at(Some(now));
    network.wake_at(None);
    assert!(is_quiet(network));
    let time = network.now() + 20_000_000;
    network.wake_at(Some(time + 3_600_000_000_000));
    network.wake_at(Some(time));
    assert!(is_readable(network, PATIENCE) && network.now() >= time);
    assert!(collect(network).is_empty() && is_quiet(network));
}

#[test]
fn a_collection_falls_due_with_time_or_on_demand() {
    let network = &mut Node::new(Transport::Tcp).network;
    let is_ever_not_due = (0..1000).any(|_| {
        network.collect();
        !network.is_collect_due()
    });
    assert!(is_ever_not_due);
    std::thread::sleep(Duration::from_millis(30));
    assert!(network.is_collect_due());
    network.collect();
    network.expect_work();
    assert!(network.is_collect_due());
}

const _: fn() = || {
    fn is_send<T: Send>() {}
    is_send::<(HostNetwork, HostPort, HostLink)>();
};
