//! The shared-memory ring pair: its data, its room, and arming against ringing.
#![allow(unsafe_code)]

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
}

impl Half {
    fn new() -> Self {
        Self(Rc::new(Content {
            words: [0, 4, 128, 316, 380].map(|at| (at, AtomicU32::new(0))).into(),
            bytes: vec![Cell::new(0); Self::LEN],
            lines: (0..Self::LEN / 64).map(|_| UnsafeCell::new(())).collect(),
        }))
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
}

/// A side that waits only by sleeping, so a lost wake-up is a deadlock.
struct Side {
    ring: RingPair<Half>,
    ours: Rc<Sleeper>,
    theirs: Rc<Sleeper>,
}

fn pair() -> (Side, Side) {
    let (east, west, left, right) = (Half::new(), Half::new(), Rc::default(), Rc::default());
    (
        Side { ring: RingPair::new(east.clone(), west.clone()), ours: Rc::clone(&left), theirs: Rc::clone(&right) },
        Side { ring: RingPair::new(west, east), ours: right, theirs: left },
    )
}

impl Side {
    fn flush(&mut self) {
        if self.ring.must_wake_peer() {
            self.theirs.waker().wake();
        }
    }

    fn sleep(&mut self, wants_room: bool) {
        assert!(!self.ring.is_broken());
        if self.ring.arm(wants_room) {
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
    check(2, move || {
        let (mut writer, mut reader) = pair();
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
    check(2, || {
        let (mut asker, mut answerer) = pair();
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
    check(2, || {
        let (mut sleeper, mut writer) = pair();
        let thread = spawn(move || writer.send(b"in"));
        if sleeper.ring.arm(false) {
            sleeper.send(b"out");
            if !sleeper.ring.has_input() {
                sleeper.ours.sleep(None);
            }
        }
        assert_eq!(sleeper.ring.input().first(), Some(*b"in"));
        thread.join().unwrap();
    });
}
