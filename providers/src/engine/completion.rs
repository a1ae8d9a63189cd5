//! Ending an operation: its entry, its counters, and the wait for room in a full queue.

use ringfab_core::{Completion, CompletionFlags, Fault};

use super::endpoint::Life;
use super::op::{Kind, Marks, Op, OpId, Stage};
use super::{Engine, State};
use crate::table::NIL;
use crate::{Bindings, CompletionSink, Counted, CounterSink, Flags, Platform, QueueBinding};

impl<P: Platform> Engine<P> {
    /// Offers again the completions and events that found their queues full. Call it after a read
    /// has made room; it costs next to nothing when none wait.
    #[inline]
    pub fn retry_completions(&mut self) {
        if self.is_holding() {
            self.state.offer_held();
        }
    }

    /// Whether any completion or event waits for room.
    #[inline]
    pub fn is_holding(&self) -> bool {
        self.state.held_completions != 0 || self.state.has_untold_events
    }
}

/// The queue that gets an entry for this outcome.
#[inline]
pub(super) fn queue_for(binding: Option<QueueBinding>, flags: Flags, has_failed: bool) -> Option<u32> {
    let binding = binding?;
    let is_wanted = !flags.contains(Flags::SILENT) && (!binding.selective || flags.contains(Flags::COMPLETION));
    (has_failed || is_wanted).then_some(binding.queue.0)
}

#[inline]
pub(super) fn message_kind(flags: Flags) -> CompletionFlags {
    if flags.contains(Flags::TAGGED) { CompletionFlags::TAGGED } else { CompletionFlags::MESSAGE }
}

#[inline]
fn has_data(op: &Op) -> CompletionFlags {
    if op.flags.contains(Flags::HAS_DATA) { CompletionFlags::HAS_DATA } else { CompletionFlags::empty() }
}

impl<P: Platform> State<P> {
    /// Ends an operation that is in no list. A fault that it already carries comes first.
    pub(super) fn finish(&mut self, id: OpId, fault: Option<Fault>) {
        self.land(id);
        let op = &mut self.ops[id];
        op.fault = op.fault.or(fault);
        let (flags, counted) = match op.kind {
            Kind::Receive if op.is_multi_receive() => return self.release_buffer(id),
            Kind::Receive if op.parent != OpId::NONE => return self.finish_part(id),
            Kind::Receive => {
                let fault = op.fault;
                return self.finish_receive(id, fault);
            }
            Kind::Send => (CompletionFlags::SEND | message_kind(op.flags), Counted::Send),
            Kind::Write => (CompletionFlags::RMA | CompletionFlags::WRITE, Counted::Write),
            Kind::Read => (CompletionFlags::RMA | CompletionFlags::READ, Counted::Read),
            Kind::Atomic => (CompletionFlags::ATOMIC | CompletionFlags::WRITE, Counted::Write),
            Kind::Fetch => (CompletionFlags::ATOMIC | CompletionFlags::READ, Counted::Read),
            _ if (P::RMA || P::ATOMICS) && op.is_remote() && op.fault.is_none() => return self.finish_remote(id),
            _ => return self.free_op(id),
        };
        let mut entry = Completion::new(op.context, flags);
        (entry.tag, entry.fault) = (op.tag, op.fault);
        let bindings = self.bindings_of(id);
        let queue = queue_for(bindings.transmit, self.ops[id].flags, entry.fault.is_some());
        self.report(id, &entry, queue, bindings.counters[counted as usize].map_or(NIL, |counter| counter.0));
    }

    /// Takes an operation out of the counts that hold later ones back, and off the clock.
    pub(super) fn land(&mut self, id: OpId) {
        self.stop_clock(id);
        let op = &mut self.ops[id];
        if op.marks.contains(Marks::IN_FLIGHT) {
            op.marks -= Marks::IN_FLIGHT;
            let peer = &mut self.peers[op.peer];
            peer.in_flight -= 1;
            peer.reads_in_flight -= u32::from(op.kind == Kind::Read);
            // Nothing leaves after a direct write, so it is the last in flight or there is none.
            peer.has_direct_write &= !(op.kind == Kind::Write && op.marks.contains(Marks::ANNOUNCED));
        }
    }

    /// Where an operation's results go. Those of a closing endpoint go nowhere.
    #[inline]
    fn bindings_of(&self, id: OpId) -> &Bindings {
        match self.endpoints.get(self.ops[id].endpoint) {
            Some(endpoint) if endpoint.life != Life::Closing => &endpoint.bindings,
            _ => self.stand_in_bindings(id),
        }
    }

    /// A shared receive with no open endpoint of its own reports to any that shares its queue.
    #[cold]
    fn stand_in_bindings(&self, id: OpId) -> &Bindings {
        const NOWHERE: Bindings = Bindings { transmit: None, receive: None, counters: [None; 6], events: None };
        let op = &self.ops[id];
        let sharers =
            || self.endpoints.iter().map(|(_, endpoint)| endpoint).filter(|endpoint| endpoint.queue == op.queue);
        let stand_in = sharers().find(|endpoint| endpoint.life != Life::Closing).or_else(|| sharers().next());
        stand_in.filter(|_| op.marks.contains(Marks::SHARED)).map_or(&NOWHERE, |endpoint| &endpoint.bindings)
    }

    #[inline]
    fn receive_entry(&self, id: OpId, fault: Option<Fault>) -> Completion {
        let op = &self.ops[id];
        let mut entry = Completion::new(op.context, CompletionFlags::RECEIVE | message_kind(op.flags) | has_data(op));
        (entry.tag, entry.data, entry.source, entry.fault) = (op.tag, op.data, op.sender, fault);
        if fault.is_some() {
            return entry;
        }
        if op.marks.contains(Marks::LOOKS) {
            entry.len = usize::try_from(op.len).unwrap_or(usize::MAX);
        } else if op.len > op.buffer.len() as u64 {
            (entry.len, entry.overflow, entry.fault) =
                (op.buffer.len(), op.len - op.stored_len(), Some(Fault::Truncated));
        } else {
            entry.len = op.len as usize;
            if op.sender.index().is_none() && self.endpoints[op.endpoint].flags_unknown_senders {
                entry.fault = Some(Fault::UnknownSender);
            }
        }
        entry
    }

    /// The queue and the counter for the entry of a receive. A peek is not counted.
    #[inline]
    fn receive_route(&self, id: OpId, entry: &Completion) -> (Option<u32>, u32) {
        let (op, bindings) = (&self.ops[id], self.bindings_of(id));
        let counter = bindings.counters[Counted::Receive as usize].filter(|_| !op.marks.contains(Marks::LOOKS));
        (queue_for(bindings.receive, op.flags, entry.fault.is_some()), counter.map_or(NIL, |counter| counter.0))
    }

    /// Ends a plain receive, a peek or a claim.
    #[inline]
    pub(super) fn finish_receive(&mut self, id: OpId, fault: Option<Fault>) {
        let entry = self.receive_entry(id, fault);
        let (queue, counter) = self.receive_route(id, &entry);
        self.report(id, &entry, queue, counter);
    }

    /// Ends one message of a multi-receive buffer. The last carries the release, if it has a good entry.
    fn finish_part(&mut self, id: OpId) {
        let parent = core::mem::replace(&mut self.ops[id].parent, OpId::NONE);
        let mut entry = self.receive_entry(id, self.ops[id].fault);
        entry.buffer = self.ops[id].buffer.address();
        let (queue, counter) = self.receive_route(id, &entry);
        let whole = &mut self.ops[parent];
        whole.remote -= 1;
        let is_last = whole.remote == 0 && whole.state == Stage::Loose;
        let carries_release = is_last && queue.is_some() && entry.fault.or(whole.fault).is_none();
        entry.flags.set(CompletionFlags::RELEASED, carries_release);
        self.report(id, &entry, queue, counter);
        if carries_release {
            self.report(parent, &entry, None, NIL);
        } else if is_last {
            self.release_buffer(parent);
        }
    }

    fn release_buffer(&mut self, id: OpId) {
        let mut entry = Completion::new(self.ops[id].context, CompletionFlags::RELEASED);
        entry.fault = self.ops[id].fault;
        if entry.fault.is_some() {
            entry.flags |= CompletionFlags::RECEIVE | message_kind(self.ops[id].flags);
        }
        let queue = self.bindings_of(id).receive.map(|binding| binding.queue.0);
        self.report(id, &entry, queue, NIL);
    }

    /// Counts a peer's request that succeeded, and reports its data if it has any.
    fn finish_remote(&mut self, id: OpId) {
        let op = &self.ops[id];
        let is_write = matches!(op.kind, Kind::RemoteWrite | Kind::RemoteAtomic);
        let kind = if op.kind == Kind::RemoteWrite { CompletionFlags::RMA } else { CompletionFlags::ATOMIC };
        let mut entry = Completion::new(0, kind | CompletionFlags::REMOTE_WRITE | CompletionFlags::HAS_DATA);
        (entry.len, entry.data, entry.source) = (op.buffer.len(), op.data, op.sender);
        let bindings = self.bindings_of(id);
        let queue = bindings.receive.filter(|_| op.flags.contains(Flags::HAS_DATA)).map(|binding| binding.queue.0);
        let counter = bindings.counters[if is_write { Counted::RemoteWrite } else { Counted::RemoteRead } as usize];
        self.count_at_regions(id, is_write);
        self.report(id, &entry, queue, counter.map_or(NIL, |counter| counter.0));
    }

    /// The entry goes first, so that whoever sees a counter move finds it.
    #[inline]
    fn report(&mut self, id: OpId, entry: &Completion, queue: Option<u32>, counter: u32) {
        let Op { marks, completion_counter, .. } = self.ops[id];
        let full_queue = queue.filter(|queue| !self.offer(*queue, entry));
        if counter & completion_counter != NIL {
            let has_failed = entry.fault.is_some_and(|fault| fault != Fault::UnknownSender);
            self.count(if marks.contains(Marks::SKIPS_COUNTERS) { NIL } else { counter }, has_failed);
            self.count(completion_counter, has_failed);
        }
        match full_queue {
            Some(queue) => self.hold(id, entry, queue),
            None => self.free_op(id),
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn offer(&mut self, queue: u32, entry: &Completion) -> bool {
        let queue = &mut self.queues[queue];
        queue.held.is_empty() && queue.sink.push(entry)
    }

    #[inline]
    pub(super) fn count(&mut self, counter: u32, has_failed: bool) {
        match self.counters.get_mut(counter) {
            Some(counter) if has_failed => counter.sink.add_errors(1),
            Some(counter) => counter.sink.add(1),
            None => {}
        }
    }

    /// Keeps an entry in the record of its own operation, which has no other use for these fields.
    #[cold]
    pub(super) fn hold(&mut self, id: OpId, entry: &Completion, queue: u32) {
        self.release_storage(id);
        let op = &mut self.ops[id];
        (op.context, op.tag, op.data, op.sender, op.fault) =
            (entry.context, entry.tag, entry.data, entry.source, entry.fault);
        (op.done, op.remote, op.len, op.hash) =
            (entry.len as u64, entry.buffer as u64, entry.overflow, entry.flags.bits());
        op.state = Stage::Held;
        self.queues[queue].held.push_back(&mut self.ops, id);
        self.held_completions += 1;
    }

    #[cold]
    fn offer_held(&mut self) {
        for number in 0..self.queues.end() {
            while let Some(queue) = self.queues.get_mut(number)
                && let Some(id) = queue.held.first()
            {
                let op = &self.ops[id];
                let mut entry = Completion::new(op.context, CompletionFlags::from_bits_retain(op.hash));
                (entry.tag, entry.data, entry.source, entry.fault) = (op.tag, op.data, op.sender, op.fault);
                (entry.len, entry.buffer, entry.overflow) = (op.done as usize, op.remote as usize, op.len);
                if !queue.sink.push(&entry) {
                    break;
                }
                queue.held.remove(&mut self.ops, id);
                self.held_completions -= 1;
                self.free_op(id);
            }
        }
        if core::mem::take(&mut self.has_untold_events) {
            self.tell_all();
        }
    }
}
