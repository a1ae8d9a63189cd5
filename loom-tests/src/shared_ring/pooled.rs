//! Ring pairs whose long runs lie in their sender's pool. A page that is used again too soon shows as a race.

#[path = "../../../drivers/src/shm/pool/ledger.rs"]
mod ledger;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use ledger::{Ledger, PAGE, Remnant, Tenant};
use loom::cell::UnsafeCell;
use loom::sync::Mutex;
use loom::sync::atomic::Ordering;
use ringfab_core::Signal;
use ringfab_core::link::Inbound;
use ringfab_drivers::ring::{self, Lease, Memory, RingPair};

use super::Half;
use crate::support::{Sleeper, check, spawn};

/// Where the slots end.
const POOL_AT: u32 = 256 + 64 * Half::CELLS;

struct Pool {
    ledger: Mutex<Ledger<Half>>,
    bytes: Vec<Cell<u8>>,
    pages: Vec<UnsafeCell<()>>,
}

impl Pool {
    fn new(pages: usize) -> Rc<Self> {
        let (ledger, bytes) = (Mutex::new(Ledger::new(pages)), vec![Cell::new(0); pages * PAGE as usize]);
        Rc::new(Self { ledger, bytes, pages: (0..pages).map(|_| UnsafeCell::new(())).collect() })
    }

    fn pages_of(&self, offset: u32, len: usize) -> &[UnsafeCell<()>] {
        &self.pages[(offset / PAGE) as usize..(offset + len as u32).div_ceil(PAGE) as usize]
    }
}

impl Tenant for Half {
    fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    fn slots_done(&self) -> Option<u32> {
        ring::slots_done(self)
    }
}

#[derive(Clone)]
struct Pooled {
    slots: Half,
    pool: Rc<Pool>,
    remnant: Rc<RefCell<Remnant>>,
}

impl Pooled {
    fn leave(&self) {
        self.pool.ledger.lock().unwrap().leave(&self.slots, &mut self.remnant.borrow_mut());
    }
}

impl Memory for Pooled {
    const CELLS: u32 = Half::CELLS;
    const BULK: u32 = Half::BULK;

    fn load(&self, at: u32, order: Ordering) -> u32 {
        self.slots.load(at, order)
    }

    fn store(&mut self, at: u32, value: u32, order: Ordering) {
        self.slots.store(at, value, order);
    }

    fn put(&mut self, at: u32, head: &[u8], body: &[u8]) {
        let Some(offset) = at.checked_sub(POOL_AT) else { return self.slots.put(at, head, body) };
        self.pool.pages_of(offset, head.len() + body.len()).iter().for_each(|page| page.with_mut(|_| ()));
        let places = self.pool.bytes[offset as usize..].iter();
        places.zip(head.iter().chain(body)).for_each(|(place, &byte)| place.set(byte));
    }

    fn view(&mut self, at: u32, len: u32) -> Inbound<'_> {
        let Some(offset) = at.checked_sub(POOL_AT) else { return self.slots.view(at, len) };
        self.pool.pages_of(offset, len as usize).iter().for_each(|page| page.with(|_| ()));
        let run = &self.pool.bytes[offset as usize..][..len as usize];
        // SAFETY: the run lives as long as `self`, and cells are never covered by a `&mut`.
        unsafe { Inbound::shared(run.as_ptr().cast(), run.len()) }
    }

    fn fence(&self) {
        self.slots.fence();
    }

    fn pool_len(&self) -> Option<u32> {
        Some(self.pool.bytes.len() as u32)
    }

    fn lease(&mut self, slots: u32, least: u32, most: u32) -> Lease {
        let remnant = &mut *self.remnant.borrow_mut();
        let from_ledger = |remnant| self.pool.ledger.lock().unwrap().lease(&self.slots, remnant, slots, least, most);
        remnant.take(slots, most).unwrap_or_else(|| from_ledger(remnant))
    }

    fn must_wait_for_pool(&mut self) -> bool {
        self.pool.ledger.lock().unwrap().must_wait(&self.slots)
    }
}

/// A writer, its reader, and the memory between them.
fn link(pool: &Rc<Pool>) -> (RingPair<Pooled>, RingPair<Pooled>, Pooled) {
    let [east, west] = [(); 2].map(|()| Pooled { slots: Half::new(), pool: pool.clone(), remnant: Rc::default() });
    (RingPair::new(east.clone(), west.clone()), RingPair::new(west, east.clone()), east)
}

fn expect(reader: &mut RingPair<Pooled>, byte: u8, len: usize) {
    let mut found = vec![0; len];
    assert!(reader.read(&mut found) == len && found == vec![byte; len]);
}

#[test]
fn a_page_passes_to_another_link_only_once_it_is_read_or_its_reader_has_closed() {
    for (has_left, closes) in [(false, false), (true, false), (true, true)] {
        check(3, move || {
            let pool = Pool::new(1);
            let ((mut first, mut reader, memory), (mut second, mut other_reader, _)) = (link(&pool), link(&pool));
            assert!(first.write_whole(&[], &[1; 100]));
            if has_left {
                memory.leave();
            }
            let thread = spawn(move || {
                expect(&mut reader, 1, if closes { 50 } else { 100 });
                if closes {
                    reader.close();
                }
            });
            // Through the page if that is free, and else through the slots.
            assert_eq!(second.write(&[], &[2; 100]), 100);
            expect(&mut other_reader, 2, 100);
            thread.join().unwrap();
            assert!(second.write_whole(&[], &[3; 100]), "the page is lost");
        });
    }
}

#[test]
fn a_reader_finds_a_runs_offset_with_its_stamp() {
    check(3, || {
        let pool = Pool::new(3);
        let ((mut first, ..), (mut writer, mut reader, _)) = (link(&pool), link(&pool));
        assert!(first.write_whole(&[], &[1; 100]));
        let thread = spawn(move || assert!(writer.write_whole(&[], &[2; 100])));
        assert!(!reader.is_broken());
        if reader.has_input() {
            expect(&mut reader, 2, 100);
        }
        thread.join().unwrap();
    });
}

#[test]
fn a_writer_that_waits_for_its_share_of_the_pool_is_woken() {
    const SHARE: usize = 4 * PAGE as usize;
    check(3, || {
        let ((mut writer, mut reader, _), sleeper) = (link(&Pool::new(8)), Sleeper::default());
        assert!(writer.write_whole(&[], &[1; SHARE]) && writer.write(&[], &[2; 100]) == 0);
        let waker = sleeper.waker();
        let thread = spawn(move || {
            expect(&mut reader, 1, SHARE);
            if reader.must_wake_peer() {
                waker.wake();
            }
        });
        if writer.arm(true) {
            sleeper.sleep(None);
        }
        assert_eq!(writer.write(&[], &[2; SHARE]), SHARE);
        thread.join().unwrap();
    });
}
