//! The times at which the engine has something to do by itself.

use super::op::{List, ORDER, Op, OpId, Sorter};
use crate::Storage;
use crate::table::Aid;

/// [`Timers::next`] is never later than a send's deadline, the end of a pause between two dials, or a look for stalls.
pub(super) struct Timers<S: Storage> {
    /// Sends with a time-out, the earliest first.
    sends: List<ORDER>,
    sorter: Sorter<S>,
    next_redial: Option<u64>,
    next_stall_check: Aid<S, Option<u64>>,
    /// One of the two above is set.
    has_times: bool,
    /// The time at which the network was last asked to wake us.
    alarm: Option<u64>,
}

impl<S: Storage> Timers<S> {
    pub(super) const NONE: Self = Self {
        sends: List::EMPTY,
        sorter: Sorter::new(),
        next_redial: None,
        next_stall_check: Aid::new(None),
        has_times: false,
        alarm: None,
    };

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.sends.is_empty() && !self.has_times
    }

    pub(super) fn start(&mut self, ops: &mut [Op], id: OpId, deadline: u64) {
        (ops[id].request_mut().is_timed, ops[id].order) = (true, deadline);
        self.sorter.insert(ops, &mut self.sends, 0, id);
    }

    #[inline]
    pub(super) fn stop(&mut self, ops: &mut [Op], id: OpId) {
        if core::mem::take(&mut ops[id].request_mut().is_timed) {
            self.sends.remove(ops, id);
            self.sorter.forget(id);
        }
    }

    pub(super) fn first_expired(&self, ops: &[Op], now: u64) -> Option<OpId> {
        self.sends.first().filter(|id| ops[*id].order <= now)
    }

    pub(super) fn redial_at(&mut self, time: u64) {
        self.next_redial = Some(self.next_redial.map_or(time, |next| next.min(time)));
        self.has_times = true;
    }

    pub(super) fn redials_by(&self, time: u64) -> bool {
        self.next_redial.is_some_and(|next| next <= time)
    }

    /// Whether a pause has ended. The caller then names the end of every other again.
    pub(super) fn take_redial(&mut self, now: u64) -> bool {
        let is_due = self.next_redial.take_if(|next| *next <= now).is_some();
        self.has_times = self.next_redial.or(self.stall_check()).is_some();
        is_due
    }

    #[inline]
    pub(super) fn is_watching_stalls(&self) -> bool {
        self.stall_check().is_some()
    }

    #[inline]
    fn stall_check(&self) -> Option<u64> {
        self.next_stall_check.get().copied().flatten()
    }

    pub(super) fn watch_stalls_at(&mut self, time: u64) {
        if let Some(next) = self.next_stall_check.get_mut() {
            (*next, self.has_times) = (Some(time), true);
        }
    }

    /// To be asked before [`Timers::take_redial`].
    pub(super) fn take_stall_check(&mut self, now: u64) -> bool {
        self.next_stall_check.get_mut().is_some_and(|time| time.take_if(|next| *next <= now).is_some())
    }

    fn next(&self, ops: &[Op]) -> Option<u64> {
        self.sends.first().map(|id| ops[id].order).into_iter().chain(self.next_redial).chain(self.stall_check()).min()
    }

    /// Calls `wake_at` if the alarm has to move.
    pub(super) fn set_alarm(&mut self, ops: &[Op], wake_at: impl FnOnce(Option<u64>)) {
        let next = self.next(ops);
        if core::mem::replace(&mut self.alarm, next) != next {
            wake_at(next);
        }
    }

    /// The alarm rings once, so whoever still sleeps after that must set the next.
    pub(super) fn has_rung(&self, now: u64) -> bool {
        self.alarm.is_some_and(|alarm| alarm <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::{Small, Vec, pool, send};

    #[test]
    fn the_alarm_follows_the_earliest_time() {
        let (mut ops, mut timers, mut alarms) = (pool(), Timers::<Small>::NONE, Vec::new());
        let [late, early] = [30, 20].map(|deadline| {
            let id = send(&mut ops);
            timers.start(&mut ops, id, deadline);
            timers.set_alarm(&ops, |time| alarms.push(time));
            id
        });
        timers.redial_at(25);
        timers.set_alarm(&ops, |time| alarms.push(time));
        assert_eq!([19, 20].map(|now| timers.first_expired(&ops, now)), [None, Some(early)]);
        timers.stop(&mut ops, early);
        timers.set_alarm(&ops, |time| alarms.push(time));
        assert_eq!([24, 25].map(|now| timers.take_redial(now)), [false, true]);
        timers.stop(&mut ops, late);
        assert_eq!((alarms, timers.is_empty()), ([30, 20, 25].map(Some).into(), true));
    }
}
