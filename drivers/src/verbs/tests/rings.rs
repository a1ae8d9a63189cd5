//! The queue pair and the completion ring in the mlx5 format, against the software device.

use std::collections::VecDeque;
use std::sync::Arc;

use super::harness::{Random, pattern};
use super::soft_mlx5::{Geometry, SoftMlx5};
use crate::verbs::device::{Access, Device, Queues, Registration, Route, Transition};
use crate::verbs::{
    BadLayout, MmioDoorbell, Outcome, Payload, PostError, Remote, Request, Segment, Status, Ticket, mlx5, rxe,
};

const SLOT: usize = 256;

struct Bench {
    sender: Queues,
    receiver: Queues,
    registration: Registration,
    memory: *mut u8,
    device: Arc<SoftMlx5>,
}

impl Bench {
    fn new(geometry: Geometry) -> Self {
        let device = SoftMlx5::new(geometry);
        let [mut sender, mut receiver] = [(); 2].map(|()| device.clone().create_queues().unwrap());
        let to = |number| {
            let route = Route { port: 1, lid: 1, global: None, number, sequence: 0 };
            Transition::start_receiving(route, device.limits(1).unwrap())
        };
        sender.control.modify(&to(receiver.control.number())).unwrap();
        receiver.control.modify(&to(sender.control.number())).unwrap();
        let memory = Box::into_raw(Box::new([0_u8; 33 * SLOT])).cast();
        // SAFETY: the memory is freed last.
        let registration = unsafe { Registration::new(&(device.clone() as _), memory, 33 * SLOT, Access::RemoteWrite) };
        Self { sender, receiver, registration: registration.unwrap(), memory, device }
    }

    fn segment(&self, slot: usize) -> Segment {
        self.registration.segment((self.memory.addr() + slot * SLOT) as u64, SLOT as u32)
    }

    fn contents(&self, slot: usize, len: usize) -> Vec<u8> {
        // SAFETY: the slot is in the memory, and the device is not running.
        unsafe { std::slice::from_raw_parts(self.memory.add(slot * SLOT), len) }.to_vec()
    }

    fn post_receive(&mut self, slot: usize) -> Result<(), PostError> {
        // SAFETY: the memory outlives the queue pairs' use.
        unsafe { self.receiver.rings.post_receive(self.segment(slot)) }
    }

    fn post(&mut self, request: Request<'_>, signal: bool) -> Result<Ticket, PostError> {
        // SAFETY: as for receives.
        unsafe { self.sender.rings.post(&request, signal) }
    }

    fn send(&mut self, bytes: &[u8], signal: bool) -> Result<Ticket, PostError> {
        self.post(Request::Send { payload: Payload::Inline(bytes), immediate: None }, signal)
    }

    fn ring_and_run(&mut self) {
        self.sender.rings.ring().unwrap();
        self.device.run();
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        // SAFETY: `new` boxed it, and the device will not run again.
        drop(unsafe { Box::from_raw(self.memory.cast::<[u8; 33 * SLOT]>()) });
    }
}

/// Sends of every inline size, in bursts of any length, with nobody asking for a completion.
fn exchange(geometry: Geometry, messages: u32) {
    let (mut bench, mut random) = (Bench::new(geometry), Random(messages.into()));
    (0..32).for_each(|slot| bench.post_receive(slot).unwrap());
    let (mut expected, mut sent, mut received) = (VecDeque::new(), 0, 0);
    while received < messages {
        let before = sent;
        for _ in 0..1 + random.below(geometry.completions.min(32) as usize) {
            let (bytes, immediate) = (pattern(sent, random.below(201)), (sent % 3 == 0).then_some(sent));
            match bench.post(Request::Send { payload: Payload::Inline(&bytes), immediate }, false) {
                Ok(_) => expected.push_back((bytes, immediate)),
                Err(PostError::Full) => break,
                Err(error) => panic!("{error}"),
            }
            sent += 1;
        }
        assert!(sent > before, "the send ring is stuck");
        bench.ring_and_run();
        while bench.sender.rings.poll().unwrap().is_some() {}
        while let Some(outcome) = bench.receiver.rings.poll().unwrap() {
            let ((bytes, immediate), slot) = (expected.pop_front().unwrap(), received as usize % 32);
            assert_eq!(outcome, Outcome::Received { len: bytes.len() as u32, immediate });
            assert_eq!(bench.contents(slot, bytes.len()), bytes);
            bench.post_receive(slot).unwrap();
            received += 1;
        }
        assert_eq!(received, sent);
    }
    assert!(bench.device.counts().wrapped_requests > 0);
}

#[test]
fn messages_survive_wrapping_entries_owner_laps_and_the_16_bit_counters() {
    exchange(Geometry::USUAL, 70_000);
}

#[test]
fn small_rings_and_wide_entries_work() {
    for send_blocks in [4, 8, 16] {
        exchange(Geometry { send_blocks, receive_stride: 64, completions: 4, completion_size: 128 }, 1000);
    }
}

#[test]
fn a_batch_takes_one_doorbell_and_few_completions() {
    let mut bench = Bench::new(Geometry::USUAL);
    (0..32).for_each(|slot| bench.post_receive(slot).unwrap());
    assert_eq!(bench.post_receive(32), Err(PostError::Full));
    let tickets: Vec<_> = (0..32).map(|_| bench.send(b"8 bytes.", false).unwrap()).collect();
    bench.device.run();
    assert_eq!(bench.device.counts().requests, 0);

    bench.sender.rings.ring().unwrap();
    bench.ring_and_run();
    let counts = bench.device.counts();
    assert_eq!((counts.doorbells, counts.requests, counts.request_completions), (1, 32, 2));
    assert_eq!(bench.sender.rings.poll(), Ok(Some(Outcome::Sent { position: 15 })));
    assert!(bench.sender.rings.is_done(tickets[15]) && !bench.sender.rings.is_done(tickets[16]));
}

#[test]
fn payloads_that_cannot_be_encoded_are_refused() {
    let mut bench = Bench::new(Geometry::USUAL);
    assert_eq!(bench.send(&[0; 201], false), Err(PostError::TooLong));
    let into = Segment { len: 1 << 31, ..bench.segment(0) };
    assert_eq!(bench.post(Request::Read { into, from: Remote::default() }, false), Err(PostError::TooLong));
}

#[test]
fn an_inline_write_lands_at_its_address() {
    let mut bench = Bench::new(Geometry::USUAL);
    let to = Remote { address: bench.segment(3).address, key: bench.registration.remote_key() };
    for len in [1, 8, 28, 29, 200] {
        let bytes = pattern(len as u32, len);
        let ticket = bench.post(Request::Write { payload: Payload::Inline(&bytes), to }, true).unwrap();
        bench.ring_and_run();
        bench.sender.rings.poll().unwrap();
        assert!(bench.sender.rings.is_done(ticket));
        assert_eq!(bench.contents(3, len + 1), [&bytes[..], &[0]].concat());
    }
}

#[test]
fn a_failure_names_its_cause_and_flushes_the_rest() {
    type Case = fn(Segment, u32) -> Request<'static>;
    fn send(segment: Segment) -> Request<'static> {
        Request::Send { payload: Payload::Registered(segment), immediate: None }
    }
    let cases: [(Case, Status, Option<Status>); 4] = [
        (|local, _| send(Segment { key: 1, ..local }), Status::Protection, None),
        (|local, _| send(Segment { len: local.len + 1, ..local }), Status::RemoteFailure, Some(Status::Length)),
        (
            |local, key| Request::Read { into: local, from: Remote { address: local.address, key } },
            Status::RemoteAccess,
            Some(Status::Flushed),
        ),
        (
            |local, _| Request::Write { payload: Payload::Registered(local), to: Remote::default() },
            Status::RemoteAccess,
            Some(Status::Flushed),
        ),
    ];
    for (request, at_sender, at_receiver) in cases {
        let mut bench = Bench::new(Geometry::USUAL);
        bench.post_receive(0).unwrap();
        let ticket = bench.post(request(bench.segment(1), bench.registration.remote_key()), false).unwrap();
        bench.send(b"next", false).unwrap();
        bench.ring_and_run();
        assert_eq!([(); 3].map(|()| bench.sender.rings.poll()), [Err(at_sender), Err(Status::Flushed), Ok(None)]);
        assert_eq!(bench.receiver.rings.poll().err(), at_receiver);
        assert!(!bench.sender.rings.is_done(ticket));
    }

    let mut bench = Bench::new(Geometry::USUAL);
    bench.send(b"unwanted", false).unwrap();
    bench.ring_and_run();
    assert_eq!(bench.sender.rings.poll(), Err(Status::NoReceive));
}

#[test]
fn arming_loses_no_event_wherever_the_completion_falls() {
    let mut bench = Bench::new(Geometry::USUAL);
    // Enough rounds for the arming's 2-bit sequence number to wrap.
    for round in 0..12 {
        bench.post_receive(0).unwrap();
        bench.send(b"wake up", false).unwrap();
        if round % 3 == 0 {
            bench.ring_and_run();
            assert_eq!(bench.receiver.rings.arm(), Ok(false));
        } else {
            assert_eq!([(); 2].map(|()| bench.receiver.rings.arm()), [Ok(true); 2]);
            bench.device.run();
            assert!(!bench.receiver.control.take_event());
            bench.ring_and_run();
            assert!(bench.receiver.control.take_event());
            bench.receiver.rings.acknowledge_event();
        }
        assert_eq!(bench.receiver.rings.poll(), Ok(Some(Outcome::Received { len: 7, immediate: None })));
        assert_eq!(bench.receiver.rings.poll(), Ok(None));
    }
}

#[test]
fn impossible_layouts_and_completions_are_refused() {
    let mut memory = [0_u64; 512];
    let start = memory.as_mut_ptr().cast::<u8>();
    let good = mlx5::WorkLayout {
        number: 1,
        send_ring: start,
        send_blocks: 8,
        max_inline: 4096,
        receive_ring: start.wrapping_add(512),
        receive_entries: 8,
        receive_stride: 16,
        record: start.wrapping_add(1024).cast(),
    };
    // SAFETY: all that the layouts name lies in `memory`.
    let work = |layout| unsafe { mlx5::Work::new(layout, MmioDoorbell::new(start.add(1032), 0)) };
    for bad in [
        mlx5::WorkLayout { send_blocks: 6, ..good },
        mlx5::WorkLayout { receive_stride: 8, ..good },
        mlx5::WorkLayout { number: 1 << 24, ..good },
        mlx5::WorkLayout { send_ring: start.wrapping_add(1), ..good },
    ] {
        assert_eq!(work(bad).err(), Some(BadLayout));
    }
    let mut pair = crate::verbs::QueuePair::new(work(good).unwrap());
    assert_eq!(pair.max_inline(), 8 * 64 - 36);
    assert_eq!(pair.retire(Outcome::Sent { position: 0 }), Err(Status::Device));
    assert_eq!(pair.retire(Outcome::Received { len: 0, immediate: None }), Err(Status::Device));

    for (slot_shift, mask, fits) in [(6, 31, true), (6, 63, false), (6, 30, false), (40, 0, false), (6, !0, false)] {
        // SAFETY: the header and the length lie in `memory`.
        let ring = unsafe {
            start.cast::<[u32; 2]>().write([slot_shift, mask]);
            rxe::Ring::new(start, 4096)
        };
        assert_eq!(ring.is_ok(), fits);
    }
}
