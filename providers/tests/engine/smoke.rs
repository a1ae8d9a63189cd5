//! The shortest way from a send to a receive.
#![allow(unsafe_code)]

use ringfab_core::Addr;
use ringfab_providers::{Operation, Segment};

use crate::sim::{Node, Weather, World, settle};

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
