//! What happens to an operation that has ended: its report, and the return of all that it holds.

use ringfab_core::link::Inbound;
use ringfab_core::{Completion, CompletionFlags, Fault};

use super::Engine;
use crate::config::MatchQueueId;
use crate::engine::budget::{Account, Credit};
use crate::engine::directory::{Endpoints, Life};
use crate::engine::op::{Action, Arrival, List, MAIN, Mode, OpId, Payer, PeerId, Role, SHORT, Stage};
use crate::engine::report::Report;
use crate::engine::tx::release_copies;
use crate::table::Cursor;
use crate::{Bindings, CounterSink, EndpointId, Platform, QueueId, Storage};

/// Where the results of a lane go. Those of a closing one go nowhere, but a receive on a `shared`
/// queue reports to any endpoint of that queue.
#[inline]
fn bindings<S: Storage>(endpoints: &Endpoints<S>, lane: Option<EndpointId>, shared: Option<MatchQueueId>) -> &Bindings {
    let own = lane.map(|lane| &endpoints[lane]).filter(|endpoint| endpoint.life != Life::Closing);
    let stand_in = || {
        if S::PLAIN {
            return None;
        }
        let sharers = endpoints.iter().map(|(_, endpoint)| endpoint).filter(|endpoint| Some(endpoint.queue) == shared);
        sharers.min_by_key(|endpoint| endpoint.life == Life::Closing)
    };
    own.or_else(stand_in).map_or(&Bindings::NONE, |endpoint| &endpoint.bindings)
}

impl<P: Platform> Engine<P> {
    /// Offers again the completions and events that found their queues full. Call it after a read
    /// has made room; it costs next to nothing when none wait.
    #[inline]
    pub fn retry_completions(&mut self) {
        if self.is_holding() {
            self.offer_held();
        }
    }

    /// Whether any completion or event waits for room.
    #[inline]
    pub fn is_holding(&self) -> bool {
        self.reporter.is_holding()
    }

    #[cold]
    fn offer_held(&mut self) {
        let pushed = self.reporter.retry(&mut self.ops);
        self.free_all(pushed);
        if self.reporter.take_pending_events() {
            self.tell_all();
        }
    }

    pub(super) fn free_all(&mut self, mut records: List<MAIN>) {
        while let Some(id) = records.pop_front(&mut self.ops) {
            self.free(id, 0);
        }
    }

    /// Reports every operation that has ended, and has the senders of matched messages cleared to send.
    #[inline]
    pub(super) fn settle(&mut self) {
        if self.ops.has_ended() | self.matcher.has_any_to_clear() {
            self.finish_ended();
        }
        self.watch_for_stalls();
    }

    #[inline(never)]
    fn finish_ended(&mut self) {
        self.note_room();
        loop {
            if let Some(id) = self.ops.next_ended() {
                self.finish(id);
            } else if self.clear_next_sender().is_none() {
                break;
            }
        }
    }

    /// Has the link of the next matched rendezvous send its clear to send.
    pub(super) fn clear_next_sender(&mut self) -> Option<PeerId> {
        let id = self.matcher.next_to_clear(&mut self.ops)?;
        let peer = self.ops[id].peer?;
        let session = self.directory.peer_mut(peer).open_mut()?.session;
        session.pending.enter(&mut self.ops, id, Stage::Replying);
        self.schedule.touch(session.link);
        Some(peer)
    }

    /// Ends and reports an operation that is in no list.
    pub(super) fn fail(&mut self, id: OpId, fault: Fault) {
        self.ops.end(id, Some(fault));
        self.settle();
    }

    #[inline]
    fn finish(&mut self, id: OpId) {
        let (op, endpoints) = (&self.ops[id], self.directory.endpoints());
        let report = match &op.role {
            Role::Request(request) => {
                Report::of_request::<P::Storage>(request, op.fault, bindings(endpoints, request.posting.endpoint, None))
            }
            Role::Receive(receive) => {
                let shared = receive.is_shared.then_some(receive.filter.wanted.queue);
                let to = bindings(endpoints, receive.posting.endpoint, shared);
                self.with_fallback(Report::of_receive::<P::Storage>(receive, op.fault, to), to, shared)
            }
            // It wanted no bytes, so no frame has completed it.
            Role::Message(message) if message.arrival != Arrival::Whole && op.fault.is_none() => {
                self.ops[id].stage = Stage::Loose;
                return self.matcher.complete(&mut self.ops, id, None);
            }
            Role::Message(message) if let Some(receive) = message.receive => return self.deliver(id, receive),
            Role::Service(service) if (P::RMA || P::ATOMICS) && op.fault.is_none() => {
                self.regions.count_service(service, |counter| self.reporter.counter(counter).add(1));
                Report::of_service(service, bindings(endpoints, Some(service.endpoint), None))
            }
            _ => return self.discard(id),
        };
        self.report(id, &report);
    }

    pub(super) fn report_of_message(&self, receive: OpId, id: OpId, stored: usize) -> Report {
        let (receive, message, endpoints) =
            (self.ops[receive].receive(), self.ops[id].message(), self.directory.endpoints());
        let flags_sender =
            |lane| !Self::PLAIN && message.envelope.sender.index().is_none() && endpoints[lane].flags_unknown_senders;
        let fault = self.ops[id].fault.or(message.endpoint.is_some_and(flags_sender).then_some(Fault::UnknownSender));
        let shared = receive.is_shared.then_some(message.envelope.queue);
        let to = bindings(endpoints, message.endpoint, shared);
        self.with_fallback(Report::of_message::<P::Storage>(receive, message, (stored, fault), to), to, shared)
    }

    #[inline(always)]
    fn with_fallback(&self, mut report: Report, to: &Bindings, shared: Option<MatchQueueId>) -> Report {
        if let Some(queue) = shared.filter(|_| Self::GROWS && to.receive.is_none()) {
            report.queue = self.matcher.fallback(queue);
        }
        report
    }

    /// Moves a payload that waited elsewhere into its receive's buffer, and reports that.
    fn deliver(&mut self, id: OpId, receive: OpId) {
        let message = self.ops[id].message();
        let (body, mut room) = (&message.body, self.ops[receive].receive().room::<P::Storage>(message));
        let short: Option<&[u8; SHORT]> =
            cfg_select! { target_os = "none" => None, _ => message.short.as_ref().filter(|_| Self::GROWS), };
        let has_bytes = match body.copy() {
            Some(_) => body.done(),
            None if short.is_some() => body.len,
            None => body.stored_len(),
        };
        let (stored, holder) = (has_bytes.min(room.len() as u64) as usize, message.holder.filter(|_| Self::GROWS));
        if let Some(short) = short {
            room.scatter(0, Inbound::new(&short[..stored]));
        } else if body.copy().is_some() {
            let mut at = Cursor::at_start(body.copy());
            self.budget.cells_mut().walk(&mut at, stored, |offset, piece| room.scatter(offset, Inbound::new(piece)));
        } else if holder.is_some() {
            room.copy_from(&body.buffer, stored);
        }
        let report = self.report_of_message(receive, id, stored);
        if holder.is_some() {
            self.ops[id].message_mut().holder = None;
        }
        self.report_delivery(id, receive, report);
        // Straight after, so that the caller can tell whose message that was.
        if let Some(holder) = holder {
            self.ops[holder].fault = Some(Fault::Canceled);
            self.finish_receive(holder);
        }
    }

    #[inline(always)]
    fn report_delivery(&mut self, id: OpId, receive: OpId, mut report: Report) {
        let taker = &mut self.ops[receive];
        let (false, Mode::Multi { arriving, .. }) = (Self::PLAIN, &mut taker.receive_mut().mode) else {
            self.report(receive, &report);
            return self.discard(id);
        };
        // The last message of a multi-receive buffer carries its release, if it has a good entry.
        *arriving -= 1;
        let is_last = *arriving == 0 && taker.stage == Stage::Loose;
        let carries_release = is_last && report.queue.is_some() && report.entry.fault.or(taker.fault).is_none();
        report.entry.flags.set(CompletionFlags::RELEASED, carries_release);
        let counters = [None, taker.receive().posting.completion_counter];
        self.report(id, &report);
        if carries_release {
            self.report(receive, &Report { queue: None, counters, ..report });
        } else if is_last {
            self.finish_receive(receive);
        }
    }

    #[cold]
    fn finish_receive(&mut self, id: OpId) {
        self.finish(id);
    }

    /// An entry that finds its queue full waits in the operation's own record.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn report(&mut self, id: OpId, report: &Report) {
        let Some(queue) = self.reporter.submit(report) else { return self.discard(id) };
        self.hold(id, report.entry, queue);
    }

    #[cold]
    fn hold(&mut self, id: OpId, entry: Completion, queue: QueueId) {
        let cells = self.release_holdings(id);
        self.return_credit(self.ops.payer(id), Credit { records: 0, cells });
        self.reporter.hold(&mut self.ops, id, entry, queue);
    }

    /// Frees an operation that is in no list, and all that it holds, with no report.
    pub(super) fn discard(&mut self, id: OpId) {
        let cells = self.release_holdings(id);
        self.free(id, cells);
    }

    /// Returns the cells of its peer's credit that it held.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn release_holdings(&mut self, id: OpId) -> u32 {
        let op = &mut self.ops[id];
        if P::DEFERRED {
            self.reporter.count_counter_users(op.posting().and_then(|it| it.completion_counter), -1);
        }
        match &mut op.role {
            Role::Request(request) => {
                release_copies(request, &mut self.budget);
                if P::ATOMICS
                    && let Action::OneSided { operands: Some(holder), .. } = request.action
                {
                    self.ops.free(holder);
                }
                if !Self::PLAIN {
                    self.timers.stop(&mut self.ops, id);
                }
                self.end_debt(id);
            }
            Role::Message(message) => {
                let (cells, holder) =
                    (self.budget.give_back(Account::Prepaid, message.body.take_copy()), message.holder);
                holder
                    .filter(|_| Self::GROWS)
                    .into_iter()
                    .for_each(|holder| self.ops.end(holder, Some(Fault::Canceled)));
                return cells;
            }
            Role::Service(service) if P::RMA || P::ATOMICS => {
                if let (cells @ 1.., Some(peer)) =
                    (self.budget.give_back(Account::Atomics, service.body.take_copy()), op.peer)
                    && let Some(open) = self.directory.peer_mut(peer).open_mut()
                {
                    open.session.atomic_cells -= cells;
                }
                self.regions.release(service);
            }
            _ => {}
        }
        0
    }

    /// Whoever was charged for the record, and for these `cells`, no longer is.
    #[inline]
    fn free(&mut self, id: OpId, cells: u32) {
        match self.ops.free(id) {
            Payer::Caller => {}
            payer => self.return_credit(payer, Credit { records: 1, cells }),
        }
    }

    fn return_credit(&mut self, payer: Payer, credit: Credit) {
        if payer != Payer::Caller {
            self.budget.release(credit);
        }
        if let Payer::Peer(id) = payer {
            let peer = self.directory.peer_mut(id);
            *peer.held_mut() = *peer.held_mut() - credit;
            if let Some(session) = peer.open_mut().map(|open| open.session) {
                let promised = session.flow.promised();
                session.flow.release(credit);
                self.budget.change_promise(promised, session.flow.promised());
                if session.flow.wants_credit() {
                    self.schedule.touch(session.link);
                }
            } else {
                self.directory.reap(id);
            }
        }
        if self.budget.take_relief(&self.limits) {
            self.offer_credit();
        }
    }

    /// Has the peers that run low ask the budget again.
    #[cold]
    pub(super) fn offer_credit(&mut self) {
        for id in self.directory.peer_ids() {
            if let Some(session) = self.directory.peer_mut(id).open_mut().map(|open| open.session) {
                session.flow.ask_again();
                if session.flow.wants_credit() {
                    self.schedule.touch(session.link);
                }
            }
        }
    }
}
