//! Work that starts when a counter reaches a threshold.

use ringfab_core::Fault;

use super::op::{Kind, Marks, OpId, Stage};
use super::transmit::Operands;
use super::{Engine, State};
use crate::table::NIL;
use crate::{CounterId, CounterSink, CounterUpdate, Platform, PostError, Trigger};

impl<P: Platform> Engine<P> {
    /// Changes `target` when a counter reaches a threshold. `context` serves to cancel it.
    ///
    /// # Errors
    /// If the work was not accepted.
    pub fn defer_update(
        &mut self,
        target: CounterId,
        update: CounterUpdate,
        context: u64,
        trigger: &Trigger,
    ) -> Result<(), PostError> {
        let state = &mut self.state;
        state.check_trigger(trigger)?;
        state.counters.get(target.0).ok_or(PostError::Closed)?;
        let (kind, value) = match update {
            CounterUpdate::Add(amount) => (Kind::CounterAdd, amount),
            CounterUpdate::Set(value) => (Kind::CounterSet, value),
        };
        let id = state.new_op(kind)?;
        let op = &mut state.ops[id];
        (op.context, op.data, op.queue) = (context, value, target.0);
        state.counters[target.0].users += 1;
        state.add_deferred(id, trigger);
        self.run_deferred();
        Ok(())
    }

    /// Starts the deferred work that is due, and says whether there was any. Progress does this
    /// too; call it after changing a counter from outside.
    #[inline]
    pub fn run_deferred(&mut self) -> bool {
        P::DEFERRED && self.state.deferring != NIL && self.run_due_work()
    }

    /// Whether work waits on this counter.
    pub fn has_deferred(&self, counter: CounterId) -> bool {
        self.state.counters.get(counter.0).is_some_and(|counter| counter.deferred.iter().any(|list| !list.is_empty()))
    }

    /// Drops one piece of work that has not started. With `report`, it ends as cancelled.
    pub fn cancel_deferred(&mut self, context: u64, report: bool) -> bool {
        let state = &mut self.state;
        let found =
            state.op_ids().find(|id| state.ops[*id].state == Stage::Deferred && state.ops[*id].context == context);
        found.inspect(|id| state.drop_deferred(*id, report)).is_some()
    }

    /// Drops all work that waits on `counter`, or on any, and says how much that was. With
    /// `report`, each ends as cancelled.
    pub fn flush_deferred(&mut self, counter: Option<CounterId>, report: bool) -> usize {
        let (state, mut count) = (&mut self.state, 0);
        for id in state.op_ids() {
            if state.ops[id].state == Stage::Deferred && counter.is_none_or(|counter| counter.0 == state.ops[id].hash) {
                state.drop_deferred(id, report);
                count += 1;
            }
        }
        count
    }

    #[inline(never)]
    fn run_due_work(&mut self) -> bool {
        let mut has_run = false;
        while let Some(id) = self.state.next_due() {
            has_run = true;
            self.state.remove_deferred(id);
            self.start_work(id);
        }
        if has_run {
            self.state.prune_deferring();
            self.flush_links();
        }
        has_run
    }

    fn start_work(&mut self, id: OpId) {
        let state = &mut self.state;
        let op = &state.ops[id];
        if matches!(op.kind, Kind::CounterAdd | Kind::CounterSet) {
            let sink = &mut state.counters[op.queue].sink;
            if op.kind == Kind::CounterAdd {
                sink.add(op.data)
            } else {
                sink.set(op.data)
            }
            state.count(op.completion_counter, false);
            return state.free_op(id);
        }
        if let Some(first) = op.parent.get() {
            let operands = [state.ops[first].buffer, state.ops[state.ops[first].parent].buffer];
            state.copy_operands(id, &operands);
            state.release_operands(id);
        }
        if let Err(error) = self.launch(id) {
            self.state.finish(id, Some(if error == PostError::Busy { Fault::NoResources } else { Fault::Unreachable }));
        }
    }
}

impl<P: Platform> State<P> {
    pub(super) fn check_trigger(&self, trigger: &Trigger) -> Result<(), PostError> {
        let is_open = |counter: CounterId| self.counters.get(counter.0).is_some();
        match () {
            () if !P::DEFERRED => Err(PostError::Unsupported),
            () if is_open(trigger.counter) && trigger.completion_counter.is_none_or(is_open) => Ok(()),
            () => Err(PostError::Closed),
        }
    }

    /// Holds on to the operands of an atomic operation, in records of their own, until it starts.
    pub(super) fn keep_operands(&mut self, id: OpId, operands: Operands) -> Result<(), PostError> {
        let mut last = id;
        for buffer in operands {
            let holder = self.new_op(Kind::Operand)?;
            (self.ops[holder].buffer, self.ops[last].parent) = (buffer, holder);
            last = holder;
        }
        Ok(())
    }

    pub(super) fn release_operands(&mut self, id: OpId) {
        if let Some(holder) = core::mem::replace(&mut self.ops[id].parent, OpId::NONE).get() {
            self.free_op(holder);
        }
    }

    pub(super) fn add_deferred(&mut self, id: OpId, trigger: &Trigger) {
        let op = &mut self.ops[id];
        (op.state, op.order, op.hash) = (Stage::Deferred, trigger.threshold, trigger.counter.0);
        op.marks.set(Marks::COUNTS_ERRORS, trigger.counts_errors);
        op.marks.set(Marks::SKIPS_COUNTERS, trigger.skips_endpoint_counters);
        if let Some(counter) = trigger.completion_counter {
            op.completion_counter = counter.0;
            self.counters[counter.0].users += 1;
        }
        let counter = &mut self.counters[trigger.counter.0];
        counter.users += 1;
        counter.deferred[usize::from(trigger.counts_errors)].insert_in_order(&mut self.ops, id);
        if counter.next_deferring.is_none() {
            counter.next_deferring = Some(core::mem::replace(&mut self.deferring, trigger.counter.0));
        }
    }

    fn remove_deferred(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        op.state = Stage::Loose;
        if matches!(op.kind, Kind::CounterAdd | Kind::CounterSet) {
            self.counters[op.queue].users -= 1;
        }
        let counter = &mut self.counters[op.hash];
        counter.users -= 1;
        counter.deferred[usize::from(op.marks.contains(Marks::COUNTS_ERRORS))].remove(&mut self.ops, id);
    }

    pub(super) fn drop_deferred(&mut self, id: OpId, report: bool) {
        self.remove_deferred(id);
        if report { self.finish(id, Some(Fault::Canceled)) } else { self.free_op(id) }
    }

    /// On the first counter that has any, the due work with the lowest threshold.
    fn next_due(&self) -> Option<OpId> {
        let mut next = self.deferring;
        while let Some(counter) = self.counters.get(next) {
            let value = counter.sink.value();
            let [plain, with_errors] = counter.deferred.map(|list| list.first());
            let plain = plain.filter(|id| self.ops[*id].order <= value);
            let with_errors =
                with_errors.filter(|id| self.ops[*id].order <= value.saturating_add(counter.sink.errors()));
            if let Some(id) = plain.into_iter().chain(with_errors).min_by_key(|id| self.ops[*id].order) {
                return Some(id);
            }
            next = counter.next_deferring?;
        }
        None
    }

    /// Takes the counters with no work left out of the chain.
    pub(super) fn prune_deferring(&mut self) {
        let mut next = core::mem::replace(&mut self.deferring, NIL);
        while let Some(counter) = self.counters.get_mut(next) {
            let number = core::mem::replace(&mut next, counter.next_deferring.take().unwrap_or(NIL));
            if counter.deferred.iter().any(|list| !list.is_empty()) {
                counter.next_deferring = Some(core::mem::replace(&mut self.deferring, number));
            }
        }
    }
}
