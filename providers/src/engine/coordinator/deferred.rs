//! Adding, starting and dropping deferred work.

use ringfab_core::Fault;

use super::Engine;
use super::send::Refusal;
use crate::engine::op::{Action, Mode, OpId, Posting, Role, Update};
use crate::table::Id;
use crate::{CounterId, CounterSink, CounterUpdate, Flags, Platform, PostError, Trigger};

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
        self.check_trigger(trigger)?;
        self.reporter.has_counter(target).then_some(()).ok_or(PostError::Closed)?;
        let id = self.ops.post(Role::Update(Update {
            posting: Posting::new(context, None, Flags::empty()),
            target,
            change: update,
        }))?;
        self.reporter.count_counter_users(Some(target), 1);
        self.add_deferred(id, trigger);
        Ok(())
    }

    /// Starts the deferred work that is due, and says whether there was any. Progress does this too.
    #[inline]
    pub fn run_deferred(&mut self) -> bool {
        let may_be_due = self.reporter.moved().map_or(!self.triggers.is_empty(), |moved| !moved.is_empty());
        P::DEFERRED && may_be_due && self.run_due_work()
    }

    /// Starts the work that a change to this counter, from outside, has made due.
    pub fn counter_changed(&mut self, counter: CounterId) {
        self.reporter.note_move(counter);
        self.run_deferred();
    }

    /// Whether a counter has moved since the last look at its work.
    #[inline(always)]
    pub(super) fn has_moved_counters(&self) -> bool {
        self.reporter.moved().is_some_and(|moved| !moved.is_empty())
    }

    /// Whether work waits on this counter.
    pub fn has_deferred(&self, counter: CounterId) -> bool {
        self.triggers.any_on(counter).is_some()
    }

    /// Drops one piece of work that has not started. With `report`, it ends as cancelled.
    pub fn cancel_deferred(&mut self, context: u64, report: bool) -> bool {
        let found = self.ops.find(context, |op| op.trigger.is_some());
        found.inspect(|id| self.drop_deferred(*id, report)).is_some()
    }

    /// Drops all work that waits on `counter`, or on any, and says how much that was. With
    /// `report`, each ends as cancelled.
    pub fn flush_deferred(&mut self, counter: Option<CounterId>, report: bool) -> usize {
        let mut count = 0;
        for counter in counter.into_iter().chain(self.triggers.counters().take_while(|_| counter.is_none())) {
            while let Some(id) = self.triggers.any_on(counter) {
                self.drop_deferred(id, report);
                count += 1;
            }
        }
        count
    }

    pub(super) fn check_trigger(&mut self, trigger: &Trigger) -> Result<(), PostError> {
        let is_open = |counter| self.reporter.has_counter(counter);
        match () {
            () if !P::DEFERRED => Err(PostError::Unsupported),
            () if !is_open(trigger.counter) || !trigger.completion_counter.is_none_or(is_open) => {
                Err(PostError::Closed)
            }
            () if self.reporter.moved_mut().is_some_and(|moved| !moved.watch(trigger.counter)) => Err(PostError::Busy),
            () if self.triggers.reserve(trigger.counter) => Ok(()),
            () => Err(PostError::Busy),
        }
    }

    pub(super) fn add_deferred(&mut self, id: OpId, trigger: &Trigger) {
        if let Some(posting) = self.ops[id].posting() {
            posting.completion_counter = trigger.completion_counter;
            posting.skip_endpoint_counters(trigger.skips_endpoint_counters);
        }
        if let Role::Receive(receive) = &mut self.ops[id].role
            && receive.mode == Mode::Plain
        {
            receive.mode = Mode::Triggered;
        }
        self.reporter.count_counter_users(trigger.completion_counter, 1);
        self.reporter.count_counter_users(Some(trigger.counter), 1);
        self.triggers.add(&mut self.ops, id, trigger);
        self.counter_changed(trigger.counter);
    }

    fn remove_deferred(&mut self, id: OpId) {
        self.reporter.count_counter_users(self.triggers.remove(&mut self.ops, id), -1);
        if let Role::Update(update) = &self.ops[id].role {
            self.reporter.count_counter_users(Some(update.target), -1);
        }
    }

    pub(super) fn drop_deferred(&mut self, id: OpId, report: bool) {
        self.remove_deferred(id);
        if report { self.fail(id, Fault::Canceled) } else { self.discard(id) }
    }

    #[inline(never)]
    fn run_due_work(&mut self) -> bool {
        let mut has_run = false;
        while let Some(counter) = self.reporter.moved_mut().and_then(|moved| moved.take()) {
            has_run |= self.run_work_on(counter);
            if let Some(moved) = self.reporter.moved_mut().filter(|_| self.triggers.any_on(counter).is_none()) {
                moved.unwatch(counter);
            }
        }
        for at in self.meter.in_turn(if P::METERED { self.triggers.counters().count() } else { 0 }) {
            has_run |= self.run_work_on(CounterId::at(at));
        }
        while self.reporter.moved().is_none() && self.triggers.counters().any(|counter| self.run_work_on(counter)) {
            has_run = true;
        }
        if has_run {
            self.flush();
        }
        has_run
    }

    fn run_work_on(&mut self, counter: CounterId) -> bool {
        let mut has_run = false;
        while let Some(id) = self.triggers.next_due(&self.ops, counter, |errors| self.reporter.read(counter, errors))
            && (!P::METERED || self.meter.take_trigger())
        {
            has_run = true;
            self.remove_deferred(id);
            self.start_work(id);
        }
        has_run
    }

    fn start_work(&mut self, id: OpId) {
        if let Role::Update(Update { posting, target, change }) = self.ops[id].role {
            match change {
                CounterUpdate::Add(amount) => self.reporter.counter(target).add(amount),
                CounterUpdate::Set(value) => self.reporter.counter(target).set(value),
            }
            posting.completion_counter.into_iter().for_each(|counter| self.reporter.counter(counter).add(1));
            return self.discard(id);
        }
        if let Role::Request(request) = &self.ops[id].role
            && let Action::OneSided { operands: Some(holder), .. } = request.action
            && let Role::Operands(operands) = &self.ops[holder].role
        {
            request.body.fill_copy(self.budget.cells_mut(), operands);
        }
        if let Err(error) = self.launch(id, Refusal::Never) {
            self.fail(id, self.cause_of_refusal(id, error));
        }
    }

    /// Why work that was accepted could not start when it fell due.
    fn cause_of_refusal(&self, id: OpId, error: PostError) -> Fault {
        let connection = || self.directory.endpoints()[self.ops[id].request().posting.endpoint?].connection;
        match error {
            PostError::Busy => Fault::NoResources,
            PostError::UnknownAddress => Fault::UnknownAddress,
            PostError::NotConnected if P::CONNECTIONS => {
                connection().and_then(|peer| self.directory.peer(peer).loss()).unwrap_or(Fault::Closed)
            }
            PostError::Closed => Fault::Closed,
            _ => Fault::Unsupported,
        }
    }
}
