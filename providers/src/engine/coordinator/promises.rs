//! What the caller takes for sent and the peer does not have yet.

use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::Engine;
use crate::engine::debts::{KEEPS_DEBTS, Outstanding, Promised};
use crate::engine::op::{OneSided, OpId, PeerId, Role, Stage};
use crate::{EndpointId, Flags, Platform};

impl<P: Platform> Engine<P> {
    /// Whether [`Engine::owes`] may have another answer than it last gave.
    #[inline(always)]
    pub fn has_news_of_debts(&self) -> bool {
        self.schedule.debts.has_news()
    }

    /// Whether something that was reported as over needs a [flush](Engine::flush) or progress to
    /// leave. What [`Flags::MORE`] holds does not count. Always `false` on a target with no OS.
    pub fn owes(&mut self) -> bool {
        self.schedule.debts.review()
    }

    /// What one endpoint, or all, have yet to get to their peers. The cost follows the size of the tables.
    pub fn outstanding(&mut self, endpoint: Option<EndpointId>) -> Outstanding {
        let root = endpoint.and_then(|id| self.directory.endpoints().get(id)).map(|lane| lane.root);
        let is_meant = |other| endpoint.is_none() || root == Some(other);
        let sum = self.outstanding_where(|engine, id| is_meant(engine.directory.identity(id).endpoint));
        let roots = self.directory.endpoints().iter().filter(|(id, lane)| lane.root == *id && is_meant(*id));
        Outstanding { lost: roots.fold(Promised::NONE, |lost, (_, root)| lost.plus(root.lost())), ..sum }
    }

    pub(super) fn outstanding_where(&mut self, is_meant: impl Fn(&Self, PeerId) -> bool) -> Outstanding {
        let mut sum = Outstanding::default();
        for id in self.directory.peer_ids() {
            if is_meant(self, id) {
                sum.promised = sum.promised.plus(self.promised_on_link(id));
                let credit = self.directory.peer(id).session().map(|session| session.flow.ours());
                sum.credit += credit.map_or(0, |credit| u64::from(credit.records) + u64::from(credit.cells));
            }
        }
        for id in self.ops.ids() {
            let op = &self.ops[id];
            if let (Role::Request(request), Some(peer)) = (&op.role, op.peer)
                && op.stage != Stage::Unacknowledged
                && is_meant(self, peer)
            {
                sum.promised.injects += u32::from(request.is_owed);
                let is_closing = self.directory.peer(peer).session().is_some_and(|session| session.is_closing);
                sum.injects_to_closing += u32::from(request.is_owed && is_closing);
                sum.unwritten += 1 + request.body.len.saturating_sub(request.body.done());
            }
        }
        sum
    }

    fn promised_on_link(&mut self, id: PeerId) -> Promised {
        let Some(open) = self.directory.peer_mut(id).open_mut() else { return Promised::NONE };
        let undelivered = self.links[open.session.link].undelivered();
        // Its writer must remember the last promise until the peer has read it, or a mapped access would pass that.
        if Self::IS_BRIEF && undelivered == Some(0) && self.links[open.session.link].mapper().is_some() {
            return Promised::NONE;
        }
        Promised { injects: 0, bytes: open.session.writer.promised_among(undelivered) }
    }

    /// Makes a debt of a request that has just been launched, if it is an inject that has to wait.
    #[inline]
    pub(super) fn owe_if_waiting(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        if KEEPS_DEBTS
            && let Role::Request(request) = &mut op.role
            && request.posting.flags.contains(Flags::INJECT | Flags::SILENT)
            && !request.one_sided().is_some_and(OneSided::returns_data)
            && op.stage != Stage::Unacknowledged
        {
            self.schedule.debts.set(&mut request.is_owed, true);
        }
    }

    /// An inject that the link has taken whole is counted with the link's bytes, and is not lost for want of an acknowledgement.
    pub(super) fn end_debt_if_written(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        if let (Role::Request(request), Stage::Unacknowledged) = (&mut op.role, op.stage) {
            self.schedule.debts.set(&mut request.is_owed, false);
        }
    }

    /// A request has ended. If it is an inject that fails in a drain, nobody may be left to read its entry.
    #[inline]
    pub(super) fn end_debt(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        if KEEPS_DEBTS
            && let Role::Request(request) = &mut op.role
            && request.is_owed
        {
            self.schedule.debts.set(&mut request.is_owed, false);
            if let (Some(_), Some(lane)) = (op.fault, request.posting.endpoint) {
                self.directory.count_loss(lane, Promised { injects: 1, bytes: 0 });
            }
        } else if KEEPS_DEBTS && op.fault.is_some() {
            self.count_failure(id);
        }
    }

    /// A flush answers for a request that has failed too, unless its caller took it back.
    #[cold]
    fn count_failure(&mut self, id: OpId) {
        let (fault, request) = (self.ops[id].fault, self.ops[id].request());
        if let Some(lane) = request.posting.endpoint
            && !matches!(fault, Some(Fault::Canceled | Fault::TimedOut))
            && !request.one_sided().is_some_and(OneSided::returns_data)
        {
            self.directory.count_failure(lane, Promised::of_bytes(request.body.len));
        }
    }

    /// A peer's link is about to go. One that said goodbye wants nothing more.
    pub(super) fn count_loss_of_link(&mut self, id: PeerId, fault: Fault) {
        if KEEPS_DEBTS && !matches!(fault, Fault::Closed | Fault::Canceled) {
            let lost = self.promised_on_link(id);
            self.directory.count_loss(self.directory.identity(id).endpoint, lost);
        }
    }
}
