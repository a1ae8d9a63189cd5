//! The bytes that only elastic peers exchange, written out from `docs/protocol.md`. None may ever change.
#![allow(unsafe_code)]

use ringfab_core::Addr;
use ringfab_core::link::Link;
use ringfab_providers::{Operation, Segment};

use crate::hostile::mock::{HELLO, MOCK, credit, greeting, header, say};
use crate::sim::{Node, SimLink, Weather, World, name, settle};

const PROVISIONAL: u8 = 32;
/// Past the mock's limit for eager messages.
const LEN: usize = 1001;

pub struct Scene {
    world: World,
    pub node: Node,
    link: SimLink,
}

impl Scene {
    /// With the node's first credit frame.
    fn open(is_elastic: bool) -> (Self, Vec<u8>) {
        let world = World::new(1, Weather::CALM);
        Self::greet(Node::new(&world, 0), world, is_elastic.into())
    }

    /// The mock's features follow from its `dials`.
    pub fn greet(node: Node, world: World, dials: u64) -> (Self, Vec<u8>) {
        let mut scene = Self { node, link: world.dial(name(0)), world };
        let mut welcome = scene.answer(&[greeting(HELLO, dials), credit(8, 8)].concat());
        assert_eq!(welcome[12], 219, "a host's features");
        (scene, welcome.split_off(128))
    }

    /// On a link that can map regions, with a mock that has these features.
    pub fn greet_with_mapper(features: u8) -> Self {
        let (scene, ours) = Self::greet_in(Weather { has_mapper: true, ..Weather::CALM }, features);
        assert_eq!(ours, 251, "a host's features on such a link");
        scene
    }

    /// With the node's own features.
    pub fn greet_in(weather: Weather, features: u8) -> (Self, u8) {
        let world = World::new(1, weather);
        let (mut scene, mut hello) =
            (Self { node: Node::new(&world, 0), link: world.dial(name(0)), world }, greeting(HELLO, 0));
        hello[12] = features;
        let ours = scene.answer(&[hello, credit(8, 8)].concat())[12];
        (scene, ours)
    }

    pub fn answer(&mut self, bytes: &[u8]) -> Vec<u8> {
        say(&self.world, &mut self.link, bytes, || _ = self.node.run());
        settle(&self.world, &mut [&mut self.node]);
        let mut answer = vec![0; 4096];
        self.link.notify();
        let len = self.link.read(&mut answer).unwrap();
        answer[..len].to_vec()
    }

    /// Whether the node has dropped the link by the end of these bytes.
    pub fn hangs_up_on(&mut self, bytes: &[u8]) -> bool {
        say(&self.world, &mut self.link, bytes, || _ = self.node.run());
        settle(&self.world, &mut [&mut self.node]);
        self.link.take_input().is_err()
    }

    fn send(&mut self) -> Vec<u8> {
        let operation = Operation::new(self.node.insert(MOCK), 7);
        // SAFETY: the bytes are static.
        unsafe { self.node.engine.send(self.node.endpoint, &operation, &[Segment::of(&[5; LEN])]) }.unwrap();
        self.answer(&[])
    }
}

fn frame(start: [u8; 4], first: u64, second: u64, words: &[u64]) -> Vec<u8> {
    header(start, 0, first, second).into_iter().chain(words.iter().flat_map(|word| word.to_le_bytes())).collect()
}

fn data(flags: u8, id: u64) -> Vec<u8> {
    [header([4, flags, 0, 0], LEN as u32, id, 0), vec![5; LEN]].concat()
}

#[test]
fn only_an_elastic_peer_is_told_the_outlook_and_its_atomic_share() {
    assert_eq!(Scene::open(true).1, header([6, 0, 9, 11], 0, 4096, 2048));
    assert_eq!(Scene::open(false).1, header([6, 0, 0, 0], 0, 4096, 2048));
    assert_eq!(Scene::open(false).0.send(), frame([2, 0, 0, 0], 0, 0, &[0, LEN as u64]));
}

#[test]
fn a_retracted_send_resumes_from_its_first_byte() {
    let (mut scene, _) = Scene::open(true);
    assert_eq!(scene.send(), frame([2, PROVISIONAL, 0, 0], 0, 0, &[0, LEN as u64]));
    assert_eq!(scene.answer(&frame([3, PROVISIONAL, 0, 0], 0, 0x99, &[LEN as u64])), data(4, 0x99));
    assert_eq!(scene.answer(&frame([12, 0, 0, 0], 0, 0, &[])), frame([13, 0, 0, 0], 0, 0, &[]));
    assert!(scene.node.queue.pop().is_none());
    assert_eq!(scene.answer(&frame([3, 0, 0, 0], 0, 0x98, &[LEN as u64])), data(0, 0x98));
    assert_eq!(scene.node.queue.pop().map(|entry| (entry.context, entry.fault)), Some((7, None)));
}

#[test]
fn a_provisional_match_is_retracted_for_another_senders_message() {
    let mut into = vec![0; LEN];
    let (mut scene, _) = Scene::open(true);
    let receive = Operation::new(Addr::ANY, 1);
    // SAFETY: the buffer outlives the engine.
    unsafe { scene.node.engine.receive(scene.node.receiver(), &receive, &[Segment::of_mut(&mut into)]) }.unwrap();
    let request = frame([2, PROVISIONAL, 0, 0], 0, 0, &[0x77, LEN as u64]);
    assert_eq!(scene.answer(&request), frame([3, PROVISIONAL, 0, 0], 0x77, 1, &[LEN as u64]));

    let mut other = Node::new(&scene.world, 2);
    let operation = Operation::new(other.insert(0), 0);
    other.engine.inject(other.endpoint, &operation, b"hi").unwrap();
    for _ in 0..5 {
        settle(&scene.world, &mut [&mut other, &mut scene.node]);
        scene.world.advance(100_000_000);
    }
    assert_eq!(scene.answer(&[]), frame([12, 0, 0, 0], 0x77, 0, &[]));
    assert_eq!(scene.node.queue.pop().map(|entry| (entry.context, entry.len)), Some((1, 2)));
}

#[test]
fn only_an_elastic_peer_is_told_of_a_close_that_has_to_wait() {
    for (is_elastic, told) in [(true, frame([14, 0, 0, 0], 0, 0, &[])), (false, Vec::new())] {
        let (mut scene, _) = Scene::open(is_elastic);
        let operation = Operation::new(scene.node.insert(MOCK), 0);
        scene.node.engine.inject(scene.node.endpoint, &operation, &[5; LEN]).unwrap();
        assert_eq!(scene.answer(&[]), frame([2, 0, 0, 0], 0, 0, &[0, LEN as u64]));
        (0..2).for_each(|_| assert!(!scene.node.engine.drain(scene.node.endpoint)));
        assert_eq!(scene.answer(&[]), told);
    }
}
