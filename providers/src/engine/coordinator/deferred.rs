//! Adding, starting and dropping deferred work.

use ringfab_core::Fault;

use super::Engine;
use super::send::Refusal;
use crate::engine::op::{Action, Mode, OpId, Posting, Role, Update};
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

    /// Starts the deferred work that is due, and says whether there was any. Progress does this
    /// too; call it after changing a counter from outside.
    #[inline]
    pub fn run_deferred(&mut self) -> bool {
        P::DEFERRED && self.triggers.may_have_work() && self.run_due_work()
    }

    /// Whether work waits on this counter.
    pub fn has_deferred(&self, counter: CounterId) -> bool {
        self.triggers.has_work(counter)
    }

    /// Drops one piece of work that has not started. With `report`, it ends as cancelled.
    pub fn cancel_deferred(&mut self, context: u64, report: bool) -> bool {
        let mut deferred = self.ops.ids();
        let found = deferred.find(|id| {
            self.ops[*id].trigger.is_some() && self.ops[*id].posting().is_some_and(|it| it.context == context)
        });
        found.inspect(|id| self.drop_deferred(*id, report)).is_some()
    }

    /// Drops all work that waits on `counter`, or on any, and says how much that was. With
    /// `report`, each ends as cancelled.
    pub fn flush_deferred(&mut self, counter: Option<CounterId>, report: bool) -> usize {
        let mut count = 0;
        for id in self.ops.ids() {
            if self.ops[id].trigger.is_some_and(|(watched, _)| counter.is_none_or(|counter| counter == watched)) {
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
            () => self.triggers.reserve(trigger.counter).then_some(()).ok_or(PostError::Busy),
        }
    }

    pub(super) fn add_deferred(&mut self, id: OpId, trigger: &Trigger) {
        if let Some(posting) = self.ops[id].posting() {
            posting.completion_counter = trigger.completion_counter;
            posting.skips_endpoint_counters = trigger.skips_endpoint_counters;
        }
        if let Role::Receive(receive) = &mut self.ops[id].role
            && receive.mode == Mode::Plain
        {
            receive.mode = Mode::Triggered;
        }
        self.reporter.count_counter_users(trigger.completion_counter, 1);
        self.reporter.count_counter_users(Some(trigger.counter), 1);
        self.triggers.add(&mut self.ops, id, trigger);
        self.run_deferred();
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
        while let Some(id) =
            self.triggers.next_due(&self.ops, |counter, with_errors| self.reporter.read(counter, with_errors))
        {
            has_run = true;
            self.remove_deferred(id);
            self.start_work(id);
        }
        if has_run {
            self.triggers.prune();
            self.flush();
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
            self.fail(id, if error == PostError::Busy { Fault::NoResources } else { Fault::Unreachable });
        }
    }
}
