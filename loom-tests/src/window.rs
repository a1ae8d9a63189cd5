//! The window link: its stream, arming against ringing, and how the two sides pair up.
//!
//! Each side's window lies in a private cache. Cleaning and invalidating it are relaxed accesses to loom's words, so
//! only the link's own barriers order them.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use loom::sync::atomic::Ordering::{Relaxed, SeqCst};
use loom::sync::atomic::{AtomicU32, fence};
use ringfab_core::link::{Link, Network};
use ringfab_core::{Fault, Signal};
use ringfab_drivers::window::{Bus, DeviceLink, MIN_WINDOW, Window, WindowLink, WindowNetwork};

use crate::support::{Sleeper, check, leak, spawn};

const WORDS: usize = MIN_WINDOW / 4;

struct Board {
    shared: Rc<[AtomicU32]>,
    cache: Rc<[Cell<u32>]>,
    /// Loom never preempts at a fence. Both sides change this before each, so that it does.
    turn: Rc<AtomicU32>,
    ours: Rc<Sleeper>,
    theirs: Rc<Sleeper>,
}

impl Board {
    fn words(&self, start: *const u8, len: usize) -> Range<usize> {
        let offset = start.addr() - self.cache.as_ptr().addr();
        offset / 4..(offset + len).div_ceil(4)
    }

    /// A side waits only by sleeping, so a lost wake-up is a deadlock.
    fn sleep(&self) {
        self.ours.sleep(None);
        self.ours.clear();
    }
}

impl Bus for Board {
    fn now(&self) -> u64 {
        0
    }

    fn random(&self, bytes: &mut [u8]) {
        bytes.fill(0);
    }

    fn barrier(&self) {
        self.turn.fetch_add(1, Relaxed);
        fence(SeqCst);
    }

    fn clean(&self, start: *const u8, len: usize) {
        self.words(start, len).for_each(|at| self.shared[at].store(self.cache[at].get(), Relaxed));
    }

    fn invalidate(&self, start: *const u8, len: usize) {
        self.words(start, len).for_each(|at| self.cache[at].set(self.shared[at].load(Relaxed)));
    }

    fn ring_doorbell(&self) {
        self.theirs.waker().wake();
    }
}

type Side = &'static Window<Board>;
type Host = WindowLink<Board, Side>;
type Device = WindowNetwork<'static, Board, 1>;

/// The host's window and the device's.
fn windows() -> [Side; 2] {
    let shared: Rc<[_]> = (0..WORDS).map(|_| AtomicU32::new(0)).collect();
    let (left, right, turn) = (Rc::default(), Rc::default(), Rc::new(AtomicU32::new(0)));
    [(&left, &right), (&right, &left)].map(|(ours, theirs)| {
        let cache: Rc<[_]> = vec![Cell::new(0); WORDS].into();
        let start = cache.as_ptr().cast_mut().cast();
        let (ours, theirs) = (Rc::clone(ours), Rc::clone(theirs));
        let board = Board { shared: shared.clone(), cache, turn: turn.clone(), ours, theirs };
        // SAFETY: the cache is aligned, may change behind a reference, and lives as long as the window.
        leak(unsafe { Window::new(start, MIN_WINDOW, board) })
    })
}

fn dial(window: Side) -> Host {
    WindowLink::dial(window, u64::MAX)
}

fn accept(network: &mut Device, window: Side) -> DeviceLink<'static, Board> {
    loop {
        match network.accept(&mut network.port(([192, 0, 2, 1], 1).into())) {
            Some(link) => return link,
            None => window.bus().sleep(),
        }
    }
}

/// An open link, with no ring left over.
fn connect([host, device]: [Side; 2]) -> (Host, DeviceLink<'static, Board>, Device) {
    let mut network = WindowNetwork::new([device]);
    let (mut near, far) = (dial(host), accept(&mut network, device));
    near.fetch().unwrap();
    [host, device].iter().for_each(|window| window.bus().ours.clear());
    (near, far, network)
}

fn send(link: &mut impl Link, window: Side, bytes: &[u8]) {
    while !link.write_whole(bytes, &[]) {
        if link.arm(true) {
            window.bus().sleep();
        }
    }
    link.flush();
}

fn receive(link: &mut impl Link, window: Side) -> Result<[u8; 4], Fault> {
    let mut word = [0; 4];
    while link.read(&mut word)? == 0 {
        if link.arm(false) {
            window.bus().sleep();
        }
    }
    link.flush();
    Ok(word)
}

#[test]
fn a_sleeper_gets_the_bytes_whole() {
    check(2, || {
        let windows @ [host, device] = windows();
        let (mut near, mut far, _) = connect(windows);
        // The link is handed back, because its close would ring.
        let thread = spawn(move || {
            send(&mut near, host, b"word");
            near
        });
        assert_eq!(receive(&mut far, device), Ok(*b"word"));
        thread.join().unwrap();
    });
}

#[test]
fn a_writer_waits_for_room() {
    check(2, || {
        let windows @ [host, device] = windows();
        let (mut near, mut far, _) = connect(windows);
        send(&mut near, host, &[1; 252]);
        let thread = spawn(move || {
            send(&mut near, host, b"more");
            near
        });
        assert_eq!(receive(&mut far, device), Ok([1; 4]));
        thread.join().unwrap();
    });
}

#[test]
fn the_last_bytes_come_before_the_close() {
    check(2, || {
        let windows @ [host, device] = windows();
        let (mut near, mut far, _) = connect(windows);
        let thread = spawn(move || send(&mut near, host, b"last"));
        assert_eq!([(); 2].map(|()| receive(&mut far, device)), [Ok(*b"last"), Err(Fault::Reset)]);
        thread.join().unwrap();
    });
}

#[test]
fn the_sides_pair_up_whichever_starts_first() {
    check(2, || {
        let [host, device] = windows();
        let thread = spawn(move || {
            let mut near = dial(host);
            send(&mut near, host, b"here");
            near
        });
        let mut far = accept(&mut WindowNetwork::new([device]), device);
        assert_eq!(receive(&mut far, device), Ok(*b"here"));
        thread.join().unwrap();
    });
}

#[test]
fn an_old_link_does_not_take_the_offsets_of_the_next_session() {
    check(2, || {
        let windows @ [host, device] = windows();
        let (mut near, mut far, _) = connect(windows);
        send(&mut far, device, b"old!");
        assert_eq!(receive(&mut near, host), Ok(*b"old!"));
        assert!(far.is_drained());
        send(&mut far, device, b"next");
        let thread = spawn(move || {
            // The host has been killed, and its successor resets the offsets.
            std::mem::forget(near);
            dial(host)
        });
        // An offset of the new session would look like corruption.
        assert!(!far.write_whole(&[0; 252], &[]));
        assert!(matches!(far.read(&mut [0; 4]), Ok(0) | Err(Fault::Reset)));
        thread.join().unwrap();
    });
}
