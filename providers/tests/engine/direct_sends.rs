//! Messages that a device moves, and when their senders may call them delivered.
#![allow(unsafe_code)]

use ringfab_providers::{Flags, Operation, Segment, Work};

use crate::elastic::Scene;
use crate::hostile::mock::{MOCK, header};
use crate::sim::{Node, Weather, World, settle};

const WEATHER: Weather = Weather { direct_from: Some(2), ..Weather::CALM };

fn deliver(node: &mut Node, to: usize, bytes: &'static [u8]) {
    let mut operation = Operation::new(node.insert(to), 7);
    operation.flags = Flags::DELIVERY_COMPLETE | Flags::MATCH_COMPLETE;
    // SAFETY: the bytes are static.
    unsafe { node.engine.post(node.endpoint, &operation, Work::Send(&[Segment::of(bytes)])) }.unwrap();
}

#[test]
fn a_send_is_delivered_only_once_its_receive_has_ended() {
    let (mut memory, world) = ([0; 4], World::new(1, WEATHER));
    let (mut sender, mut receiver) = (Node::new(&world, 0), Node::new(&world, 1));
    let (operation, into) = (Operation::new(ringfab_core::Addr::ANY, 8), [Segment::of_mut(&mut memory)]);
    // SAFETY: the memory outlives the node.
    unsafe { receiver.engine.post(receiver.endpoint, &operation, Work::Receive(&into)) }.unwrap();
    deliver(&mut sender, 1, b"abcd");
    let received = (0..20).find_map(|_| {
        settle(&world, &mut [&mut sender]);
        assert!(sender.queue.take_all().is_empty());
        settle(&world, &mut [&mut receiver]);
        receiver.queue.take_all().pop()
    });
    settle(&world, &mut [&mut sender]);
    assert_eq!([received.unwrap().fault, sender.queue.take_all()[0].fault], [None; 2]);
    drop(receiver);
    assert_eq!(&memory, b"abcd");
}

#[test]
fn a_peer_that_acknowledges_no_done_frame_gets_data_frames() {
    let mut scene = Scene::greet_in(WEATHER, 11).0;
    deliver(&mut scene.node, MOCK, b"ab");
    let id = u64::from_le_bytes(scene.answer(&[])[24..32].try_into().unwrap());
    let direct_clearance = [header([3, 8, 0, 0], 0, id, 9), [2_u64, 0x1000, 1].map(u64::to_le_bytes).concat()];
    assert_eq!(scene.answer(&direct_clearance.concat()), [&header([4, 4, 0, 0], 2, 9, 0)[..], b"ab"].concat());
}
