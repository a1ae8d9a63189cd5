//! Who is told when an object changes: its sleepers, and the sets that it is in.
//!
//! The places belong to the object and not to the waiters, so a producer never follows a pointer into a stack frame or
//! a future. Forgetting a waiter leaks one place, and nothing worse.

mod gate;
mod place;
mod registration;

use core::task::Waker;

use crate::WatchError;
use crate::set::MarkTarget;
use crate::sync::{Acquire, AtomicUsize, Relaxed, const_fn};
use gate::Gate;
pub(crate) use gate::Urgency;
use place::{ARMED, IDLE, LINKED, PLACES, Place};
pub use place::{Spares, WatchBlock};
pub use registration::Registration;

/// A level that meets every threshold.
pub(crate) const EVERYONE: u64 = u64::MAX;

/// An object that can be slept on.
pub trait Waitable {
    /// Its list. A wrapper returns that of the object inside it.
    fn watchers(&self) -> &WatchList;
}

/// The waiters of one object and the sets that it is in: four, and more if it has [`Spares`].
pub struct WatchList {
    gate: Gate,
    /// The [`Urgency`] of a counter's triggers.
    triggers: AtomicUsize,
    first: WatchBlock,
    growth: Option<Growth>,
}

/// A list's way to its spares and to the code that uses them, so that a program with no spares links none of it.
#[derive(Clone, Copy)]
struct Growth {
    spares: &'static dyn Spares,
    append: fn(&WatchBlock, &'static dyn Spares),
    give_back: fn(&WatchBlock, &'static dyn Spares),
}

impl Waitable for WatchList {
    fn watchers(&self) -> &WatchList {
        self
    }
}

impl WatchList {
    const_fn! {
        pub(crate) fn new() -> Self {
            Self { gate: Gate::new(), triggers: AtomicUsize::new(0), first: WatchBlock::new(), growth: None }
        }
    }

    /// The first source stays, because blocks go back to where they came from.
    pub(crate) const fn set_spares(&mut self, spares: &'static dyn Spares) {
        if self.growth.is_none() {
            self.growth = Some(Growth { spares, append: WatchBlock::append, give_back: WatchBlock::give_back_rest });
        }
    }

    /// Wakes every armed waiter, so that each checks again. Sets are not marked.
    pub fn wake_all(&self) {
        crate::sync::full_fence();
        if !self.is_idle() {
            self.for_each_active(|place, mode, _| {
                if mode == ARMED {
                    place.fire();
                }
            });
        }
    }

    /// Whether a producer can skip [`notify`](Self::notify).
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.gate.is_idle()
    }

    /// Wakes the waiters and marks the sets whose threshold `level` meets, and says whether there was such a waiter.
    ///
    /// The caller has published its work and passed a full fence.
    #[inline(never)]
    pub(crate) fn notify(&self, level: u64) -> bool {
        let gate = self.gate.urgency();
        if !gate.is_met_by(level) {
            return false;
        }
        let (mut woke, mut gate_is_needed) = (false, false);
        self.for_each_active(|place, mode, threshold| {
            if level >= threshold {
                if mode == ARMED {
                    place.fire();
                    woke = true;
                    return;
                }
                place.target.mark();
            }
            gate_is_needed |= Urgency::of(threshold) >= gate;
        });
        if !gate_is_needed && self.trigger_urgency() < gate {
            self.raise_gate();
        }
        woke
    }

    #[cold]
    fn raise_gate(&self) {
        self.gate.raise(|| {
            let mut most = self.trigger_urgency();
            self.for_each_active(|_, _, threshold| most = most.max(Urgency::of(threshold)));
            most
        });
    }

    #[inline]
    pub(crate) fn trigger_urgency(&self) -> Urgency {
        Urgency(self.triggers.load(Relaxed))
    }

    /// Ends in a full fence.
    pub(crate) fn set_trigger_urgency(&self, urgency: Urgency) {
        self.triggers.store(urgency.0, Relaxed);
        self.gate.lower(urgency);
    }

    /// Takes a place for a set, which `aim` points at its mark.
    pub(crate) fn link(&self, aim: impl FnOnce(&MarkTarget)) -> Result<usize, WatchError> {
        let (number, place) = self.claim(Waker::noop())?;
        aim(&place.target);
        Ok(number)
    }

    /// Starts marking the set at `threshold`. Ends in a full fence.
    pub(crate) fn arm_link(&self, number: usize, threshold: u64) {
        self.arm(number, LINKED, threshold);
    }

    pub(crate) fn release(&self, number: usize) {
        if let Some(place) = self.place(number) {
            place.vacate();
        }
    }

    fn arm(&self, number: usize, mode: u32, threshold: u64) {
        if let Some(place) = self.place(number) {
            place.enter(mode, threshold);
            self.gate.lower(Urgency::of(threshold));
        }
    }

    fn claim(&self, waker: &Waker) -> Result<(usize, &Place), WatchError> {
        let (mut block, mut number) = (&self.first, 0usize);
        loop {
            for place in &block.places {
                if place.waker.fill(|| waker.clone()) {
                    return Ok((number, place));
                }
                number = number.wrapping_add(1);
            }
            if let (None, Some(growth)) = (block.next.get(), &self.growth) {
                (growth.append)(block, growth.spares);
            }
            block = block.next.get().ok_or(WatchError::TooManyWatchers)?;
        }
    }

    #[inline(never)]
    fn place(&self, number: usize) -> Option<&Place> {
        let mut block = &self.first;
        for _ in 0..number / PLACES {
            block = block.next.get()?;
        }
        block.places.get(number % PLACES)
    }

    /// Calls `visit` with each place that is armed or linked, its mode and its threshold.
    #[inline(always)]
    fn for_each_active(&self, mut visit: impl FnMut(&Place, u32, u64)) {
        let mut next = Some(&self.first);
        while let Some(block) = next {
            for place in &block.places {
                // Acquire: see the threshold that goes with the mode, and not an older, lower one.
                let mode = place.mode.load(Acquire);
                if mode != IDLE {
                    visit(place, mode, place.threshold());
                }
            }
            next = block.next.get();
        }
    }
}

impl Drop for WatchList {
    fn drop(&mut self) {
        if let Some(growth) = &self.growth {
            (growth.give_back)(&self.first, growth.spares);
        }
    }
}
