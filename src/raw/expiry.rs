//! The deadlines of a domain's operations, and the memory in which those that ran out go on.
#![allow(unsafe_code)]

use std::time::Instant;

use ringfab_providers::{Engine, Receiver, Segment};
use zerocopy::FromZeros;

use super::platform::Host;

/// The most bytes of stand-ins. Past that, an operation that cannot be stopped costs its link.
const MOST_BYTES: usize = 1 << 30;
/// The deadlines of operations that have ended are weeded out when there are this many more than twice the others.
const SLACK: usize = 32;

#[derive(Default)]
pub(super) struct Expiry {
    /// The earliest first. Most are set in that order, and the room is used again.
    deadlines: std::collections::VecDeque<(Instant, Receiver, u64)>,
    /// How many of them were of use when they were last weeded.
    live: usize,
    /// Each with the engine's number for it.
    stand_ins: Vec<(u64, Vec<u8>)>,
}

impl Expiry {
    pub(super) fn is_set(&self) -> bool {
        !self.deadlines.is_empty() || !self.stand_ins.is_empty()
    }

    /// No other operation may ever have this context.
    pub(super) fn set(&mut self, engine: &mut Engine<Host>, deadline: Instant, receiver: Receiver, context: u64) {
        if self.deadlines.len() >= 2 * self.live + SLACK {
            self.deadlines.retain(|&(_, receiver, context)| engine.is_pending(receiver, context));
            self.live = self.deadlines.len();
        }
        let place = self.deadlines.partition_point(|(other, ..)| *other <= deadline);
        self.deadlines.insert(place, (deadline, receiver, context));
    }

    pub(super) fn expire(&mut self, engine: &mut Engine<Host>, receiver: Receiver, context: u64) {
        let stand_in = |number, len| {
            let held: usize = self.stand_ins.iter().map(|(_, bytes)| bytes.len()).sum();
            let mut bytes = u8::new_vec_zeroed(Some(len).filter(|len| *len <= MOST_BYTES - held)?).ok()?;
            let start = bytes.as_mut_ptr();
            self.stand_ins.push((number, bytes));
            Some(Segment { start, len })
        };
        // SAFETY: nothing else touches the bytes, and `check` frees them only once the engine has let go.
        unsafe { engine.expire(receiver, context, stand_in) }
    }

    /// Ends what is due, and has the engine wake its owner for the rest.
    pub(super) fn check(&mut self, engine: &mut Engine<Host>) {
        self.stand_ins.retain(|(number, _)| engine.uses_stand_in(*number));
        while let Some(&(deadline, receiver, context)) = self.deadlines.front() {
            let left = deadline.saturating_duration_since(Instant::now());
            if !left.is_zero() {
                return engine.wake_within(left);
            }
            self.deadlines.pop_front();
            self.expire(engine, receiver, context);
        }
    }
}
