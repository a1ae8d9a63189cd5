//! Actions that run when a counter reaches a threshold.
//!
//! One context at a time, the runner, owns a counter's sorted list. A context that finds a runner at work leaves a note
//! and goes on, and the runner looks again before it stops.
#![allow(unsafe_code)]

use super::Counter;
use crate::TriggerError;
use crate::shared::StaticRef;
use crate::sync::{AcqRel, Acquire, AtomicU32, Relaxed, Release, UnsafeCell, const_fn};
use crate::watch::Urgency;

/// When a [`Trigger`] fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Threshold {
    /// The counter's value is at least this.
    Successes(u64),
    /// Its value plus its errors is at least this.
    Outcomes(u64),
}

impl Threshold {
    fn count(self) -> u64 {
        let (Self::Successes(count) | Self::Outcomes(count)) = self;
        count
    }

    fn value_needed(self, errors: u64) -> u64 {
        match self {
            Self::Successes(count) => count,
            Self::Outcomes(count) => count.saturating_sub(errors),
        }
    }
}

// The states of a trigger. Only a runner makes it idle again, once it is off the list.
const IDLE: u32 = 0;
const SUBMITTING: u32 = 1;
const PENDING: u32 = 2;
const FIRING: u32 = 3;
const CANCELED: u32 = 4;

/// An action that can wait on one counter at a time, again and again.
///
/// The action runs inside whichever call on the counter finds it due, so perhaps in an interrupt. It should only queue
/// work. It may add to the counter, and submit or cancel triggers, itself included.
///
/// ```
/// use ringfab_core::{Counter, StaticRing, Threshold, Trigger};
///
/// static BLOCKS: Counter = Counter::new();
/// static JOBS: StaticRing<u64, 4> = StaticRing::new();
/// static BATCH_DONE: Trigger = Trigger::new(|job| JOBS.push(job).unwrap());
///
/// BLOCKS.submit(&BATCH_DONE, Threshold::Successes(8), 42).unwrap();
/// BLOCKS.add(8);
/// assert_eq!(JOBS.pop(), Some(42));
/// ```
pub struct Trigger {
    action: fn(u64),
    state: AtomicU32,
    next: StaticRef<Trigger>,
    request: UnsafeCell<(Threshold, u64)>,
}

// SAFETY: `request` is written only while SUBMITTING, and read only by the runner of the list that holds the trigger.
unsafe impl Sync for Trigger {}

impl Trigger {
    const_fn! {
        /// An idle trigger. `action` gets the context that it was submitted with.
        pub fn new(action: fn(u64)) -> Self {
            let request = UnsafeCell::new((Threshold::Successes(0), 0));
            Self { action, state: AtomicU32::new(IDLE), next: StaticRef::none(), request }
        }
    }

    /// Whether it can be submitted.
    pub fn is_idle(&self) -> bool {
        self.state.load(Acquire) == IDLE
    }

    /// # Safety
    /// The caller is the runner of the list that holds this trigger.
    unsafe fn request(&self) -> (Threshold, u64) {
        // SAFETY: a trigger on a list is not idle, so nobody writes.
        self.request.with(|request| unsafe { *request })
    }
}

// The bits of `Triggers::turn`.
const RUNNING: u32 = 1;
const LOOK_AGAIN: u32 = 2;
const PURGE: u32 = 4;

/// The counter's way to the code for triggers, so that a program which submits none links none of it.
struct Calls {
    run: fn(&Counter, bool),
    abandon: fn(&mut Triggers),
}

static CALLS: Calls = Calls { run: Counter::run_triggers, abandon: Triggers::abandon };

pub(super) struct Triggers {
    /// Set by the first submission.
    calls: StaticRef<Calls>,
    turn: AtomicU32,
    /// Not yet sorted in, newest first.
    inbox: StaticRef<Trigger>,
    /// By threshold, then by submission. The runner's alone.
    sorted: StaticRef<Trigger>,
}

impl Triggers {
    const_fn! {
        pub(super) fn new() -> Self {
            Self { calls: StaticRef::none(), turn: AtomicU32::new(0), inbox: StaticRef::none(), sorted: StaticRef::none() }
        }
    }

    /// # Safety
    /// The caller is the runner.
    unsafe fn sort_in_new(&self) {
        let (mut newest, mut oldest) = (self.inbox.take(), None);
        while let Some(trigger) = newest {
            newest = trigger.next.get();
            trigger.next.set(oldest);
            oldest = Some(trigger);
        }
        while let Some(trigger) = oldest {
            oldest = trigger.next.get();
            // SAFETY: we are the runner, and these triggers are on our lists.
            let count = |trigger: &Trigger| unsafe { trigger.request() }.0.count();
            let mut link = &self.sorted;
            while let Some(earlier) = link.get().filter(|other| count(other) <= count(trigger)) {
                link = &earlier.next;
            }
            trigger.next.set(link.get());
            link.set(Some(trigger));
        }
    }

    /// Fires what is due, and returns the value at which the next trigger will be.
    ///
    /// # Safety
    /// The caller is the runner.
    unsafe fn fire_due(&self, value: u64, errors: u64, purge: bool) -> Option<u64> {
        let (mut link, mut next_due) = (&self.sorted, None::<u64>);
        while let Some(trigger) = link.get() {
            // SAFETY: we are the runner.
            let (threshold, context) = unsafe { trigger.request() };
            if !purge && next_due.is_some_and(|next| threshold.count().saturating_sub(errors) >= next) {
                break;
            }
            let needed = threshold.value_needed(errors);
            let fires = value >= needed && trigger.state.compare_exchange(PENDING, FIRING, AcqRel, Acquire).is_ok();
            if fires || trigger.state.load(Acquire) == CANCELED {
                link.set(trigger.next.get());
                // Release: we are done with it before anybody submits it again.
                trigger.state.store(IDLE, Release);
                if fires {
                    (trigger.action)(context);
                }
            } else {
                next_due = Some(next_due.map_or(needed, |next| next.min(needed)));
                link = &trigger.next;
            }
        }
        next_due
    }

    /// Pending triggers never fire, and can be submitted elsewhere.
    fn abandon(&mut self) {
        for mut next in [self.inbox.get(), self.sorted.get()] {
            while let Some(trigger) = next {
                next = trigger.next.get();
                trigger.state.swap(IDLE, AcqRel);
            }
        }
    }
}

impl Drop for Triggers {
    fn drop(&mut self) {
        if let Some(calls) = self.calls.get() {
            (calls.abandon)(self);
        }
    }
}

impl Counter {
    /// Has `trigger` fire once, with `context`, when `threshold` is met: at once, if it is already.
    ///
    /// Triggers that are due fire by rising threshold, and those with the same one in the order of submission.
    pub fn submit(&self, trigger: &'static Trigger, threshold: Threshold, context: u64) -> Result<(), TriggerError> {
        trigger.state.compare_exchange(IDLE, SUBMITTING, Acquire, Relaxed).map_err(|_| TriggerError::InUse)?;
        // SAFETY: SUBMITTING makes the trigger ours, and it is on no list.
        trigger.request.with_mut(|request| unsafe { *request = (threshold, context) });
        trigger.state.store(PENDING, Release);
        self.triggers.calls.set(Some(&CALLS));
        let mut newest = None;
        loop {
            trigger.next.set(newest);
            match self.triggers.inbox.replace(newest, trigger) {
                Ok(()) => break,
                Err(newer) => newest = newer,
            }
        }
        // A cancel that came before we reached the inbox found nothing to purge.
        self.run_triggers(trigger.state.load(Relaxed) == CANCELED);
        Ok(())
    }

    /// Stops a trigger that was submitted to this counter. After `true` it never fires; `false` means that it has
    /// fired, is about to, or was not pending.
    ///
    /// It is idle on return, unless another context is firing this counter's triggers: then once that has finished.
    pub fn cancel(&self, trigger: &'static Trigger) -> bool {
        let canceled = trigger.state.compare_exchange(PENDING, CANCELED, AcqRel, Relaxed).is_ok();
        if canceled {
            self.run_triggers(true);
        }
        canceled
    }

    #[inline]
    pub(super) fn run_triggers_at(&self, level: u64) {
        if let Some(calls) = self.triggers.calls.get()
            && self.watchers.trigger_urgency().is_met_by(level)
        {
            (calls.run)(self, false);
        }
    }

    #[inline(never)]
    fn run_triggers(&self, purge: bool) {
        let turn = &self.triggers.turn;
        // AcqRel on `turn` hands the list from runner to runner, and shows the runner what each note is about.
        if turn.fetch_or(RUNNING | LOOK_AGAIN | if purge { PURGE } else { 0 }, AcqRel) & RUNNING != 0 {
            return;
        }
        loop {
            let purge = turn.swap(RUNNING, AcqRel) & PURGE != 0;
            // The counts come first, so that every trigger submitted before they were reached is in the inbox.
            let (value, errors) = (self.value(), self.errors());
            // SAFETY: we set RUNNING.
            let next_due = unsafe {
                self.triggers.sort_in_new();
                self.triggers.fire_due(value, errors, purge)
            };
            self.watchers.set_trigger_urgency(next_due.map_or(Urgency::NOBODY, Urgency::of));
            let missed = next_due.is_some_and(|due| self.value() >= due || self.errors() != errors);
            if !missed && turn.compare_exchange(RUNNING, 0, AcqRel, Relaxed).is_ok() {
                return;
            }
        }
    }
}
