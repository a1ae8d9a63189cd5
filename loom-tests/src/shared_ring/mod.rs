//! The shared-memory ring pair: its data, its room, and arming against ringing, with fences and with barriers.
#![allow(unsafe_code)]

mod pooled;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU32, Ordering, fence};
use ringfab_core::Signal;
use ringfab_core::link::Inbound;
use ringfab_drivers::ring::{Memory, RingPair};

use crate::support::{Sleeper, check, spawn};

/// One direction, with two slots and two lines of bulk.
#[derive(Clone)]
struct Half(Rc<Content>);

struct Content {
    words: BTreeMap<u32, AtomicU32>,
    bytes: Vec<Cell<u8>>,
    /// One for each cache line of `bytes`, so that loom sees a race on them.
    lines: Vec<UnsafeCell<()>>,
    /// Stands for the writer's processor. Its flushes and its peer's barriers both change this, so each flush lies
    /// wholly before a barrier or wholly after it, and nothing else is ordered.
    processor: AtomicU32,
}

impl Half {
    fn new() -> Self {
        Self(Rc::new(Content {
            words: [0, 4, 128, 132, 256, 316, 320, 380].map(|at| (at, AtomicU32::new(0))).into(),
            bytes: vec![Cell::new(0); Self::LEN],
            lines: (0..Self::LEN / 64).map(|_| UnsafeCell::new(())).collect(),
            processor: AtomicU32::new(0),
        }))
    }

    fn interrupt_writer(&self) {
        self.0.processor.fetch_add(1, Ordering::AcqRel);
    }
}

fn lines(at: u32, len: usize) -> Range<usize> {
    at as usize / 64..(at as usize + len).div_ceil(64)
}

impl Memory for Half {
    const CELLS: u32 = 2;
    const BULK: u32 = 128;

    fn load(&self, at: u32, order: Ordering) -> u32 {
        self.0.words[&at].load(order)
    }

    fn store(&mut self, at: u32, value: u32, order: Ordering) {
        self.0.words[&at].store(value, order);
    }

    fn put(&mut self, at: u32, head: &[u8], body: &[u8]) {
        self.0.lines[lines(at, head.len() + body.len())].iter().for_each(|line| line.with_mut(|_| ()));
        self.0.bytes[at as usize..].iter().zip(head.iter().chain(body)).for_each(|(place, &byte)| place.set(byte));
    }

    fn view(&mut self, at: u32, len: u32) -> Inbound<'_> {
        self.0.lines[lines(at, len as usize)].iter().for_each(|line| line.with(|_| ()));
        let run = &self.0.bytes[at as usize..][..len as usize];
        // SAFETY: the run lives as long as `self`, and cells are never covered by a `&mut`.
        unsafe { Inbound::shared(run.as_ptr().cast(), run.len()) }
    }

    fn fence(&self) {
        fence(Ordering::SeqCst);
    }

    fn fence_against_barrier(&self) {
        self.interrupt_writer();
    }
}

/// A side that waits only by sleeping, so a lost wake-up is a deadlock.
struct Side {
    ring: RingPair<Half>,
    incoming: Half,
    ours: Rc<Sleeper>,
    theirs: Rc<Sleeper>,
}

fn pair() -> (Side, Side) {
    let (east, west, left, right) = (Half::new(), Half::new(), Rc::default(), Rc::default());
    let side = |outgoing: &Half, incoming: &Half, ours, theirs| Side {
        ring: RingPair::new(outgoing.clone(), incoming.clone()),
        incoming: incoming.clone(),
        ours: Rc::clone(ours),
        theirs: Rc::clone(theirs),
    };
    (side(&east, &west, &left, &right), side(&west, &east, &right, &left))
}

/// Sides that take barriers, after so many messages each way. With eight, both have waived the other's fence.
fn pair_after(messages: usize) -> (Side, Side) {
    let (mut left, mut right) = pair();
    left.ring.take_barriers();
    right.ring.take_barriers();
    for _ in 0..messages {
        left.send(b"?");
        right.expect(b"?");
        right.send(b"!");
        left.expect(b"!");
    }
    assert_eq!(left.incoming.load(132, Ordering::Relaxed), if messages < 8 { 1 } else { 3 });
    (left, right)
}

/// Runs `model` with fences alone, with a waiver about to be made, and with one in force.
fn check_each_mode(model: impl Fn(Side, Side) + Copy + Send + Sync + 'static) {
    for start in [pair, || pair_after(7), || pair_after(8)] {
        check(2, move || {
            let (left, right) = start();
            model(left, right);
        });
    }
}

impl Side {
    fn flush(&mut self) {
        if self.ring.must_wake_peer() {
            self.theirs.waker().wake();
        }
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        if self.ring.begin_arming() {
            self.incoming.interrupt_writer();
        }
        self.ring.arm(wants_room)
    }

    fn sleep(&mut self, wants_room: bool) {
        assert!(!self.ring.is_broken());
        if self.arm(wants_room) {
            self.ours.sleep(None);
            self.ours.clear();
        }
    }

    fn send(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let count = self.ring.write(&[], bytes);
            self.flush();
            if count == 0 {
                self.sleep(true);
            }
            bytes = &bytes[count..];
        }
    }

    fn expect(&mut self, bytes: &[u8]) {
        let (mut found, mut filled) = (vec![0; bytes.len()], 0);
        while filled < found.len() {
            let count = self.ring.read(&mut found[filled..]);
            self.flush();
            if count == 0 {
                self.sleep(false);
            }
            filled += count;
        }
        assert_eq!(found, bytes);
    }
}

fn stream(messages: &'static [&[u8]]) {
    check_each_mode(move |mut writer, mut reader| {
        let thread = spawn(move || messages.iter().for_each(|message| writer.send(message)));
        messages.iter().for_each(|message| reader.expect(message));
        thread.join().unwrap();
    });
}

#[test]
fn a_writer_waits_for_a_slot() {
    stream(&[b"one", b"two", b"three"]);
}

#[test]
fn a_writer_waits_for_the_bulk_area() {
    stream(&[&[1; 128], &[2; 100]]);
}

#[test]
fn each_arming_is_answered_in_a_conversation() {
    check_each_mode(|mut asker, mut answerer| {
        let thread = spawn(move || {
            for turn in 0..2 {
                answerer.expect(&[turn]);
                answerer.send(&[!turn]);
            }
        });
        for turn in 0..2 {
            asker.send(&[turn]);
            asker.expect(&[!turn]);
        }
        thread.join().unwrap();
    });
}

#[test]
fn an_arming_outlasts_empty_polls_and_writes() {
    check_each_mode(|mut sleeper, mut writer| {
        let thread = spawn(move || writer.send(b"in"));
        if sleeper.arm(false) {
            sleeper.send(b"out");
            if !sleeper.ring.has_input() {
                sleeper.ours.sleep(None);
            }
        }
        assert_eq!(sleeper.ring.input().first(), Some(*b"in"));
        thread.join().unwrap();
    });
}

#[test]
fn a_write_is_published_with_no_flush_and_before_the_close() {
    check(2, || {
        let (mut writer, mut reader) = pair();
        let thread = spawn(move || {
            assert!(writer.ring.write_whole(b"one", &[]) && writer.ring.write_whole(b"two", &[]));
            writer.ring.close();
        });
        if reader.ring.has_peer_closed() {
            let mut found = [0; 6];
            assert_eq!((reader.ring.read(&mut found), &found), (6, b"onetwo"));
        }
        thread.join().unwrap();
    });
}
