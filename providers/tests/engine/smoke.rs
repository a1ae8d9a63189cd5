//! The shortest way from a send to a receive, and cases that are too rare for the seeded runs to hold.
#![allow(unsafe_code)]

use ringfab_core::{Addr, Fault};
use ringfab_providers::{Flags, Operation, Segment};

use crate::sim::{Node, Weather, World, name, settle};

#[test]
fn a_message_reaches_a_posted_receive() {
    for len in [0, 8, 3 << 20] {
        let world = World::new(1, Weather::CALM);
        let (sent, mut received) = (vec![7; len], vec![0; len]);
        let (mut sender, mut receiver) = (Node::new(&world, 0), Node::new(&world, 1));
        let (send, receive) = (Operation::new(sender.insert(1), 1), Operation::new(Addr::ANY, 2));
        // SAFETY: the buffers outlive the engines.
        unsafe {
            receiver.engine.receive(receiver.receiver(), &receive, &[Segment::of_mut(&mut received)]).unwrap();
            sender.engine.send(sender.endpoint, &send, &[Segment::of(&sent)]).unwrap();
        }
        settle(&world, &mut [&mut sender, &mut receiver]);
        let [sent_entry, received_entry] = [&sender, &receiver].map(|node| node.queue.pop().unwrap());
        assert_eq!((sent_entry.context, sent_entry.fault), (1, None));
        assert_eq!((received_entry.context, received_entry.len, received_entry.fault), (2, len, None));
        assert_eq!(sent, received);
    }
}

#[test]
fn a_sleeper_gets_its_next_time_out_although_another_call_took_the_first() {
    let world = World::new(1, Weather::CALM);
    let (mut node, _mute_peer) = (Node::new(&world, 0), world.listen(name(1)));
    let mut send = Operation::new(node.insert(1), 0);
    for timeout in [100, 200] {
        send.timeout = timeout;
        node.engine.inject(node.endpoint, &send, b"late").unwrap();
    }
    node.run();
    world.advance(100);
    // Enough rounds to ask the network, which takes the alarm.
    (0..64).for_each(|_| _ = node.engine.progress());
    node.run();
    world.advance(100);
    node.run();
    assert_eq!(node.queue.take_all().iter().map(|entry| entry.fault).collect::<Vec<_>>(), [Some(Fault::TimedOut); 2]);
}

/// Two receives for any sender are posted. A stalled sender takes the first, and another then sends two messages.
#[test]
fn a_receive_that_was_passed_over_never_gets_a_later_message_of_the_same_sender() {
    let world = World::new(1, Weather::CALM);
    let (long, mut buffers) = (vec![7; 1 << 20], [(); 3].map(|()| vec![0; 1 << 20]));
    let [mut server, mut stalled, mut healthy] = [0, 1, 2].map(|number| Node::new(&world, number));
    let [from_stalled, from_healthy] = [&mut stalled, &mut healthy].map(|node| Operation::new(node.insert(0), 0));
    let mut receive = |server: &mut Node, context: usize| {
        let (operation, into) = (Operation::new(Addr::ANY, context as u64), [Segment::of_mut(&mut buffers[context])]);
        // SAFETY: the buffers outlive the engines.
        unsafe { server.engine.receive(server.receiver(), &operation, &into) }.unwrap();
    };
    let mut greeting = from_healthy;
    greeting.flags = Flags::TAGGED;
    healthy.engine.inject(healthy.endpoint, &greeting, b"").unwrap();
    settle(&world, &mut [&mut server, &mut healthy]);
    // SAFETY: the buffer outlives the engines.
    unsafe { stalled.engine.send(stalled.endpoint, &from_stalled, &[Segment::of(&long)]) }.unwrap();
    settle(&world, &mut [&mut server, &mut stalled]);
    (0..2).for_each(|context| receive(&mut server, context));
    for message in [&b"1"[..], b"22"] {
        healthy.engine.inject(healthy.endpoint, &from_healthy, message).unwrap();
    }
    for _ in 0..10 {
        settle(&world, &mut [&mut server, &mut healthy]);
        world.advance(1_000_000_000);
    }
    receive(&mut server, 2);
    settle(&world, &mut [&mut server, &mut stalled, &mut healthy]);
    let ended: Vec<_> = server.queue.take_all().iter().map(|entry| (entry.context, entry.len)).collect();
    assert_eq!(ended, [(1, 1), (2, 2), (0, long.len())]);
}
