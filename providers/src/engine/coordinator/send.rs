//! Starting requests, and having a peer's link written to.

use ringfab_core::link::{Link, Network};
use ringfab_core::{Fault, log};
use zerocopy::IntoBytes;

use super::{Engine, decline};
use crate::engine::op::{Action, OpId, PeerId, Role};
use crate::engine::peer::State;
use crate::engine::report::entry;
use crate::engine::tx::{Transmitter, may_leave_whole};
use crate::limits::cells_for;
use crate::wire::frame::{self, Header};
use crate::{CounterSink, EndpointId, EndpointKind, Flags, Operation, Platform, PostError, QueueBinding, QueueId};

/// Whether an inject that would have to wait may be refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Refusal {
    Never,
    AfterALook,
    AtOnce,
}

impl<P: Platform> Engine<P> {
    /// Hands a plain, short message straight to an open link, with no record. `false` if that
    /// cannot be done, and nothing has changed.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn send_at_once(&mut self, endpoint: EndpointId, operation: &Operation, bytes: &[u8]) -> bool {
        const NOT_PLAIN: Flags = Flags::WANTS_ACK.union(Flags::MATCH_COMPLETE).union(Flags::FENCE).union(Flags::FAIL);
        let &Operation { peer: address, lane, flags, context, .. } = operation;
        if flags.intersects(NOT_PLAIN) || operation.timeout != 0 {
            return decline();
        }
        if P::METERED && (self.meter.output.is_spent() || bytes.len() > self.meter.output.bytes()) {
            return decline();
        }
        let Some(route) = self.routes.get(&self.directory, &self.limits, (endpoint, address, lane)) else {
            return decline();
        };
        let queue = route.queue.filter(|binding| entry::is_wanted(*binding, flags));
        // An entry that finds its queue full needs a record to wait in.
        if queue.is_some() && !self.ops.has_room() {
            return decline();
        }
        let Some(peer) = self.directory.peer_mut(route.peer).open_mut() else { return decline() };
        let cells = cells_for(bytes.len());
        let longest = if flags.contains(Flags::INJECT) { route.longest_inject } else { route.longest };
        if bytes.len() > longest as usize || !peer.session.flow.can_spend(cells) || !peer.is_clear() {
            return decline();
        }
        let tag = if flags.contains(Flags::TAGGED) { operation.tag } else { 0 };
        let mut header = Header::request(frame::MESSAGE, flags, lane, tag, operation.data);
        header.len.set(bytes.len() as u32);
        let link = &mut self.links[route.link];
        if !link.write_whole(header.to_words().as_bytes(), bytes) {
            return decline();
        }
        if P::METERED {
            self.meter.output.spend(bytes.len());
        }
        peer.session.flow.spend(cells);
        peer.session.writer.promise();
        self.traffic.of(route.transport).count_sent(bytes.len() as u64);
        self.schedule.after_post(route.link, flags, link, P::GATHERS);
        let counter = route.counter;
        if let Some(QueueBinding { queue, .. }) = queue
            && !self.reporter.offer(queue, &entry::sent(context, flags, tag))
        {
            self.hold_sent(context, flags, tag, queue);
        }
        if let Some(counter) = counter {
            self.reporter.counter(counter).add(1);
        }
        true
    }

    /// Keeps the entry of a send that had no record, until its queue has room.
    #[cold]
    fn hold_sent(&mut self, context: u64, flags: Flags, tag: u64, queue: QueueId) {
        let id = self.ops.take(Role::Free, None);
        self.reporter.hold(&mut self.ops, id, entry::sent(context, flags, tag), queue);
    }

    /// Starts a prepared operation. After an error it is still loose, and the caller's to end.
    pub(super) fn launch(&mut self, id: OpId, refusal: Refusal) -> Result<(), PostError> {
        let Role::Request(request) = &self.ops[id].role else {
            self.launch_receive(id);
            return Ok(());
        };
        let (to, flags, action) = (request.to, request.posting.flags, request.action);
        if !Self::PLAIN && flags.contains(Flags::FAIL) {
            self.fail(id, Fault::Injected);
            return Ok(());
        }
        let endpoint = &self.directory.endpoints()[request.posting.endpoint.ok_or(PostError::Closed)?];
        let known = self.directory.destination(endpoint, to)?;
        if P::DATAGRAMS && endpoint.kind == EndpointKind::Datagram {
            return self.send_datagram(id);
        }
        let must_leave_now = refusal != Refusal::Never
            && endpoint.refuses_waiting_injects
            && flags.contains(Flags::INJECT | Flags::SILENT);
        let (root, vector) = (endpoint.root, endpoint.vector);
        // The peer may have restarted while our caller made no progress. A device polls too often for that.
        if P::Network::REPORTS_READY
            && let Some(link) = known.and_then(|peer| Some(self.directory.peer(peer).session()?.link))
            && self.links[link].has_hung_up()
            && self.directory.name_at(vector, to).is_some()
        {
            if self.read_out(link) {
                return self.launch(id, refusal);
            }
            self.ops[id].request_mut().note_break();
        }
        let Some(peer) =
            known.or_else(|| self.add_peer(root, self.directory.name_at(vector.filter(|_| !Self::MINIMAL), to)?).ok())
        else {
            self.fail(id, Fault::NoResources);
            return Ok(());
        };
        if Self::GROWS && must_leave_now {
            return self.inject_or_refuse(id, peer).or_else(|busy| self.look_and_relaunch(id, peer, refusal, busy));
        }
        self.enqueue(id, peer, flags, action);
        Ok(())
    }

    /// An inject is over for its caller once it is accepted, so it must need nothing more from the peer. While a link is
    /// being made it is refused. If that fails, the next one is accepted and fails too, so that its caller hears.
    #[inline(never)]
    fn inject_or_refuse(&mut self, id: OpId, peer: PeerId) -> Result<(), PostError> {
        let (request, record) = (self.ops[id].request(), self.directory.peer_mut(peer));
        let (flags, action) = (request.posting.flags, request.action);
        if let Some(fault) = record.take_failed_dial() {
            self.fail(id, fault);
            self.directory.reap(peer);
        } else if record
            .open_mut()
            .is_some_and(|open| open.is_clear() && may_leave_whole::<P::Storage>(request, open.session))
        {
            self.enqueue(id, peer, flags, action);
        } else {
            if record.want_for_inject() {
                self.dial(peer);
            }
            return Err(PostError::Busy);
        }
        Ok(())
    }

    /// A caller that only injects makes no progress, so the welcome or the credit may be there unread.
    #[cold]
    fn look_and_relaunch(
        &mut self,
        id: OpId,
        peer: PeerId,
        refusal: Refusal,
        busy: PostError,
    ) -> Result<(), PostError> {
        if refusal == Refusal::AtOnce {
            return Err(busy);
        }
        match self.directory.peer(peer).session().map(|session| session.link) {
            Some(link) => {
                self.links[link].notify();
                self.service(link)
            }
            None => self.progress(),
        };
        self.launch(id, Refusal::AtOnce)
    }

    #[inline]
    fn enqueue(&mut self, id: OpId, peer: PeerId, flags: Flags, action: Action) {
        self.ops[id].peer = Some(peer);
        if !Self::PLAIN
            && let Action::Send { timeout: timeout @ 1.., .. } = action
        {
            self.timers.start(&mut self.ops, id, self.network.now().saturating_add(timeout));
            self.schedule.disarm();
        }
        let record = self.directory.peer_mut(peer);
        record.backlog.add(&mut self.ops, id, false);
        if !Self::MINIMAL && matches!(record.state(), State::Idle) {
            self.dial(peer)
        } else {
            self.kick(peer, flags)
        }
        self.owe_if_waiting(id);
    }

    /// Writes what a post has queued for a peer, if its link is open.
    pub(super) fn kick(&mut self, peer: PeerId, flags: Flags) {
        if let Some(link) = self.directory.peer(peer).session().map(|session| session.link) {
            self.pump(peer);
            self.schedule.after_post(link, flags, &mut self.links[link], P::GATHERS);
        }
        self.settle();
    }

    /// Says whether it wrote any bytes.
    #[inline(never)]
    pub(super) fn pump(&mut self, id: PeerId) -> bool {
        let Self { links, directory, ops, budget, matcher, traffic, limits, meter, .. } = self;
        let peers = directory.peer_count();
        let Some(peer) = directory.peer_mut(id).open_mut() else { return false };
        let (link, traffic) = (peer.session.link, traffic.of(peer.session.transport));
        let mut transmitter =
            Transmitter::<P> { link: &mut links[link], peer, ops, budget, matcher, traffic, limits, peers };
        let written = transmitter.pump(&mut meter.output);
        self.schedule.after_writing(link, written.wants_room, written.has_more);
        if Self::GROWS
            && let Some(are_we_stalled) = transmitter.peer.session.take_stall()
        {
            log_stall(are_we_stalled, self.directory.identity(id).name);
        }
        if written.any {
            self.note_room();
        }
        written.any
    }

    /// Sends on every byte that a burst has held back.
    pub fn flush(&mut self) {
        for position in 0..self.schedule.hot() {
            let id = self.schedule.link_at(position);
            self.schedule.flush_if_dirty(id, &mut self.links[id], false);
        }
    }
}

#[cold]
pub(super) fn log_stall(are_we_stalled: bool, peer: core::net::SocketAddr) {
    const SETTING: &str = "FI_RINGFAB_UNEXPECTED_BYTES";
    if are_we_stalled {
        log::warn!("sends to {peer} wait: it holds all the unmatched messages that its {SETTING} allows");
    } else {
        log::warn!("{peer} has to wait until receives take some of the unmatched messages here: see {SETTING}");
    }
}
