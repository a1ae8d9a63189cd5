//! What the caller takes for sent and the peer does not have yet.

use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::Engine;
use crate::engine::debts::{KEEPS_DEBTS, Outstanding, Promised};
use crate::engine::directory::Life;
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
        let mut sum = Outstanding::default();
        let root = endpoint.and_then(|id| self.directory.endpoints().get(id)).map(|lane| lane.root);
        let is_meant = |other| endpoint.is_none() || root == Some(other);
        for id in self.directory.peer_ids() {
            if is_meant(self.directory.identity(id).endpoint) {
                sum.promised = sum.promised.plus(self.promised_on_link(id));
                let credit = self.directory.peer(id).session().map(|session| session.flow.ours());
                sum.credit += credit.map_or(0, |credit| u64::from(credit.records) + u64::from(credit.cells));
            }
        }
        for id in self.ops.ids() {
            let op = &self.ops[id];
            if let (Role::Request(request), Some(peer)) = (&op.role, op.peer)
                && op.stage != Stage::Unacknowledged
                && is_meant(self.directory.identity(peer).endpoint)
            {
                sum.promised.injects += u32::from(request.is_owed);
                let is_closing = self.directory.peer(peer).session().is_some_and(|session| session.is_closing);
                sum.injects_to_closing += u32::from(request.is_owed && is_closing);
                sum.unwritten += 1 + request.body.len.saturating_sub(request.body.done());
            }
        }
        let roots = self.directory.endpoints().iter().filter(|(id, lane)| lane.root == *id && is_meant(*id));
        Outstanding { lost: roots.fold(Promised::NONE, |lost, (_, root)| lost.plus(root.lost)), ..sum }
    }

    fn promised_on_link(&mut self, id: PeerId) -> Promised {
        let Some(open) = self.directory.peer_mut(id).open_mut() else { return Promised::NONE };
        let undelivered = self.links[open.session.link].undelivered();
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
        }
    }

    /// A peer's link is about to go. One that said goodbye wants nothing more.
    pub(super) fn count_loss_of_link(&mut self, id: PeerId, fault: Fault) {
        if KEEPS_DEBTS
            && !matches!(fault, Fault::Closed | Fault::Canceled)
            && self.directory.endpoint_of(id).life == Life::Draining
        {
            let lost = self.promised_on_link(id);
            self.directory.count_loss(self.directory.identity(id).endpoint, lost);
        }
    }
}
