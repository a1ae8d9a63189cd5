//! Brief frames, written out from `docs/protocol.md`: none may ever change. And the fast path that serves them, held
//! against the general one.
#![allow(unsafe_code)]

use ringfab_core::{Completion, Fault};
use ringfab_providers::{
    Access, Atomic, AtomicOp, CounterSink, Datatype, Flags, Limits, Operation, RegionConfig, RemoteRange, Segment, Work,
};

use crate::elastic::Scene;
use crate::hostile::mock::{MOCK, credit, header};
use crate::seeds::for_each_seed;
use crate::sim::{Counter, Node, Random, Weather, World};

/// The dials after which the mock is elastic, and after which it speaks briefly too.
const ELASTIC: u64 = 1;
const BRIEF: u64 = 3;
const KEY: u64 = 0x4b;
const READ_ONLY_KEY: u64 = 0x4c;
const RANGE: RemoteRange = RemoteRange { address: 0x10, len: 2, key: KEY };

fn frame(header: Vec<u8>, words: &[u64], body: &[u8]) -> Vec<u8> {
    header.into_iter().chain(words.iter().flat_map(|word| word.to_le_bytes())).chain(body.iter().copied()).collect()
}

fn answer(id: u64, bytes: &[u8]) -> Vec<u8> {
    frame(header([18, 0, 0, 0], bytes.len() as u32, id, 0), &[], bytes)
}

fn acknowledgement(count: u32) -> Vec<u8> {
    header([6, 0, 0, 0], count, 0, 0)
}

fn asker(dials: u64) -> Scene {
    let world = World::new(1, Weather::CALM);
    Scene::greet(Node::new(&world, 0), world, dials).0
}

/// Returns what the node writes.
fn post(scene: &mut Scene, flags: Flags, work: Work<'_>) -> Vec<u8> {
    let mut operation = Operation::new(scene.node.insert(MOCK), 7);
    (operation.flags, operation.data) = (flags, 0xda7a);
    // SAFETY: each test's buffers outlive its operations.
    unsafe { scene.node.engine.post(scene.node.endpoint, &operation, work) }.unwrap();
    scene.answer(&[])
}

fn outcomes(scene: &Scene) -> Vec<Option<Fault>> {
    scene.node.queue.take_all().iter().map(|entry| entry.fault).collect()
}

#[test]
fn golden_brief_requests_of_ours() {
    let (mut into, mut scene) = ([0; 2], asker(BRIEF));
    let (ab, results) = ([Segment::of(b"ab")], [Segment::of_mut(&mut into)]);
    let write = post(&mut scene, Flags::HAS_DATA | Flags::INJECT, Work::Write(&ab, &[RANGE]));
    assert_eq!(write, frame(header([15, 2, 0, 0], 2, 0, 0xda7a), &[0x10, KEY], b"ab"));
    assert_eq!((scene.node.engine.usage().copied_bytes, outcomes(&scene)), (0, vec![]));
    scene.answer(&acknowledgement(1));
    assert_eq!(outcomes(&scene), [None]);

    let read = post(&mut scene, Flags::empty(), Work::Read(&results, &[RANGE]));
    assert_eq!(read, frame(header([16, 0, 0, 0], 2, 1 << 32, 0), &[0x10, KEY], b""));
    scene.answer(&answer(1 << 32, b"cd"));
    assert_eq!((outcomes(&scene), &into), (vec![None], b"cd"));

    let (op, datatype, compare) = (AtomicOp::SwapIfEqual, Datatype::U16, &[Segment::of(b"cd")]);
    let swap = Atomic { op, datatype, ranges: &[RANGE], operands: &ab, compare, results: Some(&results) };
    let atomic = post(&mut scene, Flags::empty(), Work::Atomic(swap));
    assert_eq!(atomic, frame(header([17, 16, 0, 2], 0x030c_0002, 2 << 32, 0), &[0x10, KEY], b"abcd"));
    for byte in answer(2 << 32, b"ef") {
        assert_eq!(outcomes(&scene), []);
        scene.answer(&[byte]);
    }
    assert_eq!((outcomes(&scene), &into), (vec![None], b"ef"));
}

#[test]
fn a_peer_without_the_feature_gets_full_frames() {
    let write = post(&mut asker(ELASTIC), Flags::empty(), Work::Write(&[Segment::of(b"ab")], &[RANGE]));
    assert_eq!(write, frame(header([9, 0, 0, 1], 0, 0, 0), &[0x10, 2, KEY], b"ab"));
}

#[test]
fn a_short_write_waits_for_a_read_a_fence_and_credit() {
    let (mut into, mut scene, ab) = ([0; 2], asker(BRIEF), [Segment::of(b"ab")]);
    let write = |scene: &mut Scene, flags| post(scene, flags, Work::Write(&ab, &[RANGE])).len();
    post(&mut scene, Flags::empty(), Work::Read(&[Segment::of_mut(&mut into)], &[RANGE]));
    assert_eq!(write(&mut scene, Flags::empty()), 0);
    assert_eq!(scene.answer(&answer(0, b"cd"))[0], 9);
    assert_eq!(write(&mut scene, Flags::FENCE), 0);
    assert_eq!(scene.answer(&acknowledgement(1))[0], 9);
    assert_eq!([(); 6].map(|()| write(&mut scene, Flags::empty())), [42, 42, 42, 42, 42, 0]);
    assert_eq!(scene.answer(&credit(1, 0))[0], 9);
}

#[test]
fn an_answer_that_does_not_fit_its_request_closes_the_link() {
    for (is_read, bad) in
        [(true, answer(0, b"c")), (true, answer(0, b"cde")), (true, answer(1, b"cd")), (false, answer(0, b""))]
    {
        let (mut memory, mut scene) = (*b"ab", asker(BRIEF));
        let local = [Segment::of_mut(&mut memory)];
        post(
            &mut scene,
            Flags::empty(),
            if is_read { Work::Read(&local, &[RANGE]) } else { Work::Write(&local, &[RANGE]) },
        );
        assert!(scene.hangs_up_on(&bad));
        assert_eq!((outcomes(&scene), &memory), (vec![Some(Fault::Protocol)], b"ab"));
    }
}

/// A node with 128 bytes open under both keys, a counter for everything, and room for two entries.
struct Target {
    scene: Scene,
    counters: [Counter; 8],
    memory: Vec<u8>,
}

impl Target {
    fn new() -> Self {
        let (world, counters) = (World::new(1, Weather::CALM), <[Counter; 8]>::default());
        let (mut memory, mut ids) = ((0..128).collect::<Vec<u8>>(), Vec::new());
        let mut node = Node::with(&world, 0, Limits::HOST, 2, |engine, config| {
            ids.extend(counters.iter().map(|counter| engine.add_counter(counter.clone()).unwrap()));
            config.bindings.counters = std::array::from_fn(|place| Some(ids[place]));
        });
        for (key, access) in [(KEY, Access::all()), (READ_ONLY_KEY, Access::READ)] {
            let mut config = RegionConfig::default();
            (config.key, config.access) = (Some(key), access);
            // SAFETY: the memory outlives the engine.
            let (region, _) = unsafe { node.engine.register(memory.as_mut_ptr(), memory.len(), &config) }.unwrap();
            node.engine.bind_region(region, Access::READ, ids[6]).unwrap();
            node.engine.bind_region(region, Access::WRITE, ids[7]).unwrap();
        }
        Self { scene: Scene::greet(node, world, BRIEF).0, counters, memory }
    }

    /// All that the requests so far have left behind. The queue is read to its end.
    fn effects(&mut self) -> (Vec<u8>, [u64; 8], u32, Vec<Completion>) {
        let (node, mut entries) = (&mut self.scene.node, Vec::new());
        let held = node.engine.usage().announcements;
        while let Some(entry) = node.queue.pop() {
            entries.push(entry);
            node.engine.retry_completions();
        }
        (self.memory.clone(), self.counters.each_ref().map(Counter::value), held, entries)
    }
}

#[test]
fn golden_brief_requests_of_a_peer() {
    let Target { scene, memory, .. } = &mut Target::new();
    let write = frame(header([15, 0, 0, 0], 2, 0x99, 0), &[0x10, KEY], &[1, 0]);
    let add = frame(header([17, 16, 0, 1], 0x0302_0002, 0x9a, 0), &[0x10, KEY], &[0xff, 0]);
    let read = |address| frame(header([16, 0, 0, 0], 2, 0x9b, 0), &[address, KEY], &[]);
    let replies = [header([6, 0, 9, 11], 2, 2, 0), answer(0x9a, &[1, 0]), answer(0x9b, &[0, 1])];
    assert_eq!(scene.answer(&[write.clone(), write, add, read(0x10)].concat()), replies.concat());
    assert_eq!(scene.answer(&read(127)), header([5, 0, 0, 7], 0, 0x9b, 0));
    assert_eq!(memory[0xf..0x13], [0xf, 0, 1, 0x12]);
}

/// A random request, good or bad: as a brief frame, and in full.
fn request(random: &mut Random) -> [Vec<u8>; 2] {
    let (kind, flags) = (random.pick(&[9, 10, 11, 11]), random.pick(&[0, 2]) | random.pick(&[0, 16]));
    let (op, datatype) = (random.below(20) as u64, random.below(16) as u64);
    let (len, address) = (random.pick(&[0, 1, 4, 8, 8, 16, 32, 64, 80]), random.pick(&[0, 3, 8, 16, 64, 124]));
    let key = random.pick(&[KEY, KEY, KEY, KEY, READ_ONLY_KEY, 0]);
    let operands = if random.one_in(10) { random.below(3) as u8 } else { u8::from(op != 10) + u8::from(op >= 12) };
    let (count, atomic) = if kind == 11 { (operands, op | datatype << 8) } else { (0, 0) };
    let (body, data) = (random.bytes(len * usize::from(count + u8::from(kind == 9))), random.below(100) as u64);
    let words = [atomic, address, len as u64, key];
    [
        frame(header([kind + 6, flags, 0, count], len as u32 | (atomic as u32) << 16, 1, data), &[address, key], &body),
        frame(header([kind, flags, 0, 1], body.len() as u32, 1, data), &words[usize::from(kind != 11)..], &body),
    ]
}

/// The acknowledgements, the status and the bytes of one request's reply, in whichever frames they came.
fn meaning(mut reply: &[u8]) -> (u8, Option<u8>, Vec<u8>) {
    let (mut acks, mut status, mut bytes) = (0, None, Vec::new());
    while let Some((&[kind, _, _, count, len, ..], rest)) = reply.split_first_chunk::<24>() {
        let (body, rest) = rest.split_at(if matches!(kind, 4 | 18) { len.into() } else { 0 });
        acks += if kind == 6 { len } else { 0 };
        status = status.or(matches!(kind, 5 | 18).then_some(count));
        bytes.extend(body);
        reply = rest;
    }
    (acks, status, bytes)
}

#[test]
fn a_brief_request_does_what_the_full_one_does_whole_or_in_pieces() {
    for_each_seed(40, |seed| {
        let (mut random, [mut whole, mut pieces, mut full]) = (Random::new(seed), [(); 3].map(|()| Target::new()));
        for _ in 0..5 {
            for _ in 0..40 {
                let [brief, in_full] = request(&mut random);
                let expected = meaning(&full.scene.answer(&in_full));
                let (start, end) = brief.split_at(1 + random.below(brief.len() - 1));
                assert_eq!(meaning(&whole.scene.answer(&brief)), expected, "{brief:?}");
                assert_eq!(meaning(&[start, end].map(|piece| pieces.scene.answer(piece)).concat()), expected);
            }
            let expected = full.effects();
            assert_eq!((whole.effects(), pieces.effects()), (expected.clone(), expected));
        }
    });
}
