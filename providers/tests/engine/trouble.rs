//! One peer's trouble is its own.
#![allow(unsafe_code)]

use std::cell::RefCell;

use ringfab_core::{Addr, Completion};
use ringfab_providers::{Fixed, Limits, Operation, Segment};

use crate::sim::{Firmware, Node, SimPlatform, Weather, World, settle};

thread_local! {
    /// They outlive the test, and so its engines.
    static BUFFERS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

fn receive<P: SimPlatform>(node: &mut Node<P>, len: usize) -> Segment {
    let into = BUFFERS.with_borrow_mut(|buffers| Segment::of_mut(buffers.push_mut(vec![0; len])));
    // SAFETY: the buffer outlives the engine.
    unsafe { node.engine.receive(node.receiver(), &Operation::new(Addr::ANY, 0), &[into]) }.unwrap();
    into
}

fn received(entry: Option<Completion>, into: Segment) -> Vec<u8> {
    let entry = entry.expect("a receive is starved");
    assert_eq!(entry.fault, None);
    // SAFETY: the receive has ended.
    unsafe { std::slice::from_raw_parts(into.start, entry.len) }.to_vec()
}

fn inject<P: SimPlatform>(node: &mut Node<P>, bytes: &[u8]) {
    let operation = Operation::new(node.insert(0), 0);
    node.engine.inject(node.endpoint, &operation, bytes).unwrap();
}

#[test]
fn a_stalled_sender_gives_up_its_receives_and_loses_nothing() {
    // One that stalls in an eager payload, and one that stalls in a rendezvous.
    for len in [100_000, 1 << 20] {
        let messages = [1, 2].map(|number| (0..len).map(|at| (at / 7 + number) as u8).collect::<Vec<_>>());
        let world = World::new(1, Weather { capacity: 4096, ..Weather::CALM });
        let [mut server, mut stalled, mut other] = [0, 1, 2].map(|number| Node::new(&world, number));
        inject(&mut stalled, b"");
        receive(&mut server, 0);
        settle(&world, &mut [&mut server, &mut stalled]);
        server.queue.pop().unwrap();

        let mut into = receive(&mut server, len);
        for message in &messages {
            let operation = Operation::new(stalled.insert(0), 0);
            // SAFETY: the messages outlive the engine.
            unsafe { stalled.engine.send(stalled.endpoint, &operation, &[Segment::of(message)]) }.unwrap();
        }
        settle(&world, &mut [&mut server]);
        for number in 0..3 {
            inject(&mut other, &[number]);
            for _ in 0..20 {
                settle(&world, &mut [&mut server, &mut other]);
                world.advance(100_000_000);
            }
            assert_eq!(received(server.queue.pop(), into), [number]);
            // SAFETY: the receive has ended.
            assert!(unsafe { std::slice::from_raw_parts(into.start, len) }[1..].iter().all(|byte| *byte == 0));
            into = receive(&mut server, len);
        }
        for message in &messages {
            settle(&world, &mut [&mut server, &mut stalled]);
            assert!(received(server.queue.pop(), into) == *message);
            into = receive(&mut server, len);
        }
        assert_eq!(stalled.queue.take_all().iter().map(|entry| entry.fault).collect::<Vec<_>>(), [None; 2]);
    }
}

#[test]
fn a_stalled_sender_that_starves_nobody_keeps_nobody_awake() {
    let (world, long) = (World::new(1, Weather::CALM), vec![1; 1 << 20]);
    let [mut server, mut stalled] = [0, 1].map(|number| Node::new(&world, number));
    let operation = Operation::new(stalled.insert(0), 0);
    // SAFETY: the message outlives the engine.
    unsafe { stalled.engine.send(stalled.endpoint, &operation, &[Segment::of(&long)]) }.unwrap();
    inject(&mut stalled, b"behind");
    settle(&world, &mut [&mut server, &mut stalled]);
    receive(&mut server, long.len());
    let wakes = [(); 3].map(|()| {
        settle(&world, &mut [&mut server]);
        world.advance(100_000_000);
        !server.is_asleep()
    });
    assert_eq!(wakes, [true, false, false]);
}

#[test]
fn many_stalled_senders_cost_no_more_time_than_one() {
    let (world, long) = (World::new(1, Weather::CALM), vec![1; 1 << 20]);
    let mut nodes: Vec<_> = (0..20).map(|number| Node::new(&world, number)).collect();
    for node in &mut nodes[1..] {
        let operation = Operation::new(node.insert(0), 0);
        // SAFETY: the message outlives the engines.
        unsafe { node.engine.send(node.endpoint, &operation, &[Segment::of(&long)]) }.unwrap();
    }
    nodes.iter_mut().skip(1).for_each(|node| inject(node, b"behind"));
    let mut everyone: Vec<_> = nodes.iter_mut().collect();
    settle(&world, &mut everyone);
    let mut healthy = Node::new(&world, 20);
    inject(&mut healthy, b"healthy");
    let into = receive(everyone[0], long.len());
    for _ in 0..6 {
        settle(&world, &mut [everyone[0], &mut healthy]);
        world.advance(100_000_000);
    }
    assert_eq!(received(everyone[0].queue.pop(), into), b"healthy");

    let buffers: Vec<_> = (1..20).map(|_| [(); 2].map(|()| receive(everyone[0], long.len()))).collect();
    settle(&world, &mut everyone);
    let entries = everyone[0].queue.take_all();
    assert_eq!(entries.iter().filter(|entry| entry.len == long.len() && entry.fault.is_none()).count(), buffers.len());
    assert_eq!(entries.len(), 2 * buffers.len());
}

#[test]
fn an_inject_that_is_not_refused_needs_no_more_of_its_sender() {
    let (world, mut limits) = (World::new(1, Weather::CALM), Limits::HOST);
    limits.unexpected_bytes = 64 << 10;
    let node = |number| Node::with(&world, number, limits, 64, |_, config| config.refuse_waiting_injects = true);
    let (mut server, mut accepted): (Node, _) = (node(0), Vec::new());
    for number in 1..40 {
        let (mut client, before) = (node(number), accepted.len());
        let (operation, bytes) = (Operation::new(client.insert(0), 0), vec![number as u8; [4096, 8, 1000][number % 3]]);
        for _ in 0..100 {
            accepted.extend(client.engine.inject(client.endpoint, &operation, &bytes).map(|()| bytes.clone()));
            settle(&world, &mut [&mut server, &mut client]);
        }
        assert!((1..100).contains(&(accepted.len() - before)), "client {number}");
    }
    settle(&world, &mut [&mut server]);
    for bytes in accepted {
        let into = receive(&mut server, 4096);
        assert_eq!(received(server.queue.pop(), into), bytes);
    }
}

#[test]
fn what_dead_hosts_left_in_firmware_keeps_no_new_host_out() {
    let (world, mut limits) = (World::new(1, Weather::CALM), Fixed::<12, 96, 64, 4, 8>::LIMITS);
    (limits.peers, limits.announcements) = (2, 2);
    let node = |number| Node::<Firmware>::with(&world, number, limits, 64, |_, _| {});
    let mut device = node(0);
    for number in 1..6 {
        let mut host = node(number);
        inject(&mut host, &[number as u8]);
        settle(&world, &mut [&mut device, &mut host]);
        assert!(host.queue.pop().is_none(), "host {number} was turned away");
        drop(host);
        settle(&world, &mut [&mut device]);
    }
    let into = receive(&mut device, 1);
    assert_eq!(received(device.queue.pop(), into), [2], "there is room for the latest four");
    assert_eq!(device.engine.discard_departed(device.endpoint), 3);
    assert_eq!(device.engine.usage().announcements, 0);
}
