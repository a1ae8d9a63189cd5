//! One round of work, and getting ready to sleep.

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network, Token};

use super::Engine;
use super::send::log_stall;
use crate::engine::directory::PortId;
use crate::engine::op::PeerId;
use crate::engine::peer::{LinkId, State};
use crate::engine::report::Reporter;
use crate::engine::rx::{self, Delivered, Inbox};
use crate::engine::schedule::Owner;
use crate::table::Id;
use crate::wire::frame;
use crate::{EndpointKind, Platform};

/// The frames or pieces that one call reads before other links get their turn.
pub(super) const STEPS_PER_TURN: u32 = 512;
/// Enough turns for all that a kernel can hold of a link. A peer that only claims to have gone gets no more.
pub(super) const LAST_TURNS: u32 = 4096;

impl<P: Platform> Engine<P> {
    /// Does what can be done without waiting, and says whether there was anything.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn progress(&mut self) -> bool {
        if P::METERED {
            return self.progress_metered();
        }
        self.schedule.start_round();
        self.retry_completions();
        let mut is_busy = if P::Network::REPORTS_READY || Self::MINIMAL { false } else { self.collect() };
        // Backwards, because a link that leaves the hot ones swaps places with the last of them.
        let mut position = self.schedule.hot();
        while position > 0 {
            is_busy |= self.poll_link(self.schedule.link_at(position - 1));
            position = (position - 1).min(self.schedule.hot());
        }
        if let Some(link) = self.schedule.next_warm() {
            is_busy |= self.poll_link(link);
        }
        if P::Network::REPORTS_READY && self.schedule.should_collect(is_busy, &mut self.network) {
            is_busy |= self.collect();
        }
        // Last, since taking a caller may end the only link with some of it unread.
        if Self::MINIMAL && !P::Network::REPORTS_READY {
            is_busy |= self.collect();
        }
        if !Self::MINIMAL && !self.timers.is_empty() {
            is_busy |= self.run_timers();
        }
        self.run_deferred() | is_busy
    }

    /// Makes progress, then arms every link. After `true` the owner may sleep on the network, once
    /// it has looked at its queues again. `false` means that there is more to do first.
    pub fn arm(&mut self) -> bool {
        if P::Network::REPORTS_READY && !P::METERED {
            self.collect();
        }
        self.progress();
        if self.is_behind() {
            return false;
        }
        if P::Network::REPORTS_READY {
            self.begin_arming();
        }
        for position in 0..self.schedule.unarmed() {
            let id = self.schedule.link_at(position);
            if !self.schedule.arm(id, &mut self.links[id], P::Network::REPORTS_READY) {
                return false;
            }
        }
        if !Self::MINIMAL {
            self.timers.set_alarm(&self.ops, |time| self.network.wake_at(time));
        }
        self.schedule.note_armed();
        !self.has_moved_counters()
    }

    /// Runs one barrier for all the links that need one.
    fn begin_arming(&mut self) {
        let links = (0..self.schedule.unarmed()).map(|position| self.schedule.link_at(position));
        if links.fold(false, |is_due, id| self.links[id].begin_arming() | is_due) {
            self.network.barrier();
        }
    }

    /// Whether the last [`Engine::arm`] still holds. Once it does not, sleepers must be woken.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.schedule.is_armed() && !self.has_moved_counters()
    }

    /// Ends the sends whose time is up, and dials the peers whose pause is over. Says whether there were any.
    #[inline(never)]
    pub(super) fn run_timers(&mut self) -> bool {
        let (now, mut is_busy) = (self.network.now(), false);
        if self.timers.has_rung(now) {
            self.schedule.disarm();
        }
        while !Self::PLAIN
            && let Some(id) = self.timers.first_expired(&self.ops, now)
        {
            is_busy = true;
            self.withdraw(id, Fault::TimedOut);
        }
        if Self::GROWS && self.timers.take_stall_check(now) {
            self.end_stalls();
            is_busy = true;
        }
        if !self.timers.take_redial(now) {
            return is_busy;
        }
        self.note_room();
        for id in self.directory.peer_ids() {
            match *self.directory.peer(id).state() {
                State::Pausing(until) if until <= now => self.dial(id),
                State::Pausing(until) => self.pause(id, until),
                _ => {}
            }
        }
        true
    }

    /// Serves what the network reports, and every warm link.
    #[inline(never)]
    fn collect(&mut self) -> bool {
        self.network.collect();
        #[cfg(not(target_os = "none"))]
        if Self::GROWS {
            self.renew_grant();
        }
        if !P::Network::REPORTS_READY {
            // With no tokens, any round may follow a wake-up that has used up a link's arming.
            self.schedule.disarm();
            return self.ports.ids().fold(false, |is_busy, port| self.service_port(port) | is_busy);
        }
        let mut is_busy = false;
        while let Some(token) = self.network.next_ready() {
            is_busy |= match token {
                Token::Port(number) => self.service_port(PortId::at(number as usize)),
                Token::Link(number) => {
                    let id = LinkId::at(number as usize);
                    self.notify_link(id) && self.service(id)
                }
            };
        }
        for _ in 0..self.schedule.after_collect(is_busy) {
            is_busy |= self.schedule.next_warm().is_some_and(|link| self.service(link));
        }
        is_busy
    }

    /// Passes on the network's report, and says whether the link is still there.
    #[inline(always)]
    pub(super) fn notify_link(&mut self, id: LinkId) -> bool {
        let Some(link) = self.links.get_mut(id) else { return false };
        link.notify();
        if self.schedule.is_costly(id) != link.is_costly() {
            self.follow_link(id);
        }
        self.schedule.activate(id);
        true
    }

    /// Charges the budget for what links keep to send again.
    #[cfg(not(target_os = "none"))]
    #[inline(always)]
    pub(super) fn renew_grant(&mut self) {
        let (Self { network, budget, limits, .. }, mut has_relief) = (&mut *self, false);
        network.renew_grant(|kept| {
            let granted = budget.grant_to_links(limits, kept);
            has_relief = budget.take_relief(limits);
            granted
        });
        if has_relief {
            self.offer_credit();
        }
    }

    pub(super) fn service_port(&mut self, port: PortId) -> bool {
        let Some(&(_, Some(root))) = self.ports.get(port) else { return false };
        match self.directory.endpoints()[root].kind::<P::Storage>() {
            EndpointKind::Datagram => P::DATAGRAMS && self.receive_datagrams(port, root),
            _ => self.accept_links(port, root),
        }
    }

    /// Serves a link, at little cost if it is quiet or has only short messages for posted receives.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn poll_link(&mut self, id: LinkId) -> bool {
        if P::Network::REPORTS_READY
            && !Self::MINIMAL
            && let Some(peer) = self.schedule.plain_peer(id)
        {
            let link = &mut self.links[id];
            if link.is_quiet() {
                self.schedule.note_idle(id, link);
                return false;
            }
            if Self::IS_BRIEF && link.input().first().is_some_and(|[kind]| rx::is_one_sided_at_once(kind)) {
                return self.poll_brief(id, peer);
            }
            let delivered = self.deliver_run(id, peer, STEPS_PER_TURN);
            if delivered.count > 0 {
                if delivered.is_settled {
                    self.schedule.after_input(id, &mut self.links[id]);
                } else {
                    self.schedule.touch(id);
                    self.service(id);
                }
                return true;
            }
            return self.serve_link(id, !delivered.is_drained);
        }
        self.service(id)
    }

    #[inline]
    pub(super) fn service(&mut self, id: LinkId) -> bool {
        self.serve_link(id, false)
    }

    /// Takes in all that a departed peer has left in its link, and says whether that ended the link.
    #[cold]
    pub(super) fn read_out(&mut self, id: LinkId) -> bool {
        let owner = self.schedule.owner(id);
        self.links[id].notify();
        (0..LAST_TURNS).all(|_| self.service(id));
        self.schedule.owner(id) != owner
    }

    /// If the next frame `was_declined` by the fast path, it is not offered there again.
    #[inline(never)]
    fn serve_link(&mut self, id: LinkId, was_declined: bool) -> bool {
        let outcome = match self.schedule.owner(id) {
            Owner::Peer(peer) => self.service_peer(id, peer, was_declined),
            Owner::Handshake(call) => self.service_handshake(call),
            Owner::Nobody => return false,
        };
        match outcome {
            Ok(true) => self.schedule.activate(id),
            Ok(false) if P::Network::REPORTS_READY => self.schedule.note_idle(id, &mut self.links[id]),
            Ok(false) => {}
            Err(fault) => self.drop_link(id, fault),
        }
        outcome != Ok(false)
    }

    #[inline]
    fn service_peer(&mut self, id: LinkId, peer: PeerId, was_declined: bool) -> Result<bool, Fault> {
        self.schedule.flush_if_dirty(id, &mut self.links[id], P::GATHERS);
        let mut is_busy = self.read_input(id, peer, was_declined)?;
        if P::DIRECT && self.directory.peer(peer).session().is_some_and(|session| session.pending.has_transfers()) {
            is_busy |= self.reader(id, peer).is_some_and(|mut reader| reader.collect_transfers());
        }
        let must_pump = self.schedule.is_due_to_write(id)
            || (is_busy && self.directory.peer_mut(peer).open_mut().is_some_and(|peer| peer.may_have_output()));
        if must_pump {
            is_busy |= self.pump(peer);
        }
        if is_busy || must_pump {
            self.schedule.flush(id, &mut self.links[id]);
            self.settle();
        }
        Ok(is_busy)
    }

    /// Handles what has come from a peer, and says whether anything had.
    #[inline(always)]
    fn read_input(&mut self, id: LinkId, peer: PeerId, mut was_declined: bool) -> Result<bool, Fault> {
        let is_spent = |engine: &Self| P::METERED && engine.meter.input.is_spent();
        let Some(session) = self.directory.peer(peer).session().filter(|_| !is_spent(self)) else { return Ok(false) };
        let (mut steps, mut is_between_frames) = (0, session.reader.is_between_frames());
        if session.reader.body().is_none()
            && let Err(fault) = self.links[id].fetch()
            // A request that waits for a region came before the failure.
            && !session.reader.is_diverted()
        {
            return Err(fault);
        }
        while steps < STEPS_PER_TURN && !is_spent(self) {
            if is_between_frames {
                match self.links[id].input().first() {
                    None => break,
                    Some([frame::MESSAGE]) if !P::METERED && !Self::MINIMAL && !core::mem::take(&mut was_declined) => {
                        let delivered = self.deliver_run(id, peer, STEPS_PER_TURN - steps);
                        steps += delivered.count;
                        if delivered.is_drained {
                            break;
                        }
                    }
                    Some([kind]) if Self::IS_BRIEF && rx::is_one_sided_at_once(kind) => {
                        if let count @ 1.. = self.take_brief_run(id, peer, STEPS_PER_TURN - steps)? {
                            steps += count;
                            continue;
                        }
                    }
                    Some(_) => was_declined = false,
                }
            }
            let Some(has_ended) = self.read_frame(id, peer)? else { break };
            (steps, is_between_frames) = (steps + 1, has_ended);
        }
        Ok(steps > 0)
    }

    #[inline(never)]
    fn read_frame(&mut self, id: LinkId, peer: PeerId) -> Result<Option<bool>, Fault> {
        if !Self::GROWS && !self.ops.reserve() && self.reader(id, peer).is_some_and(|mut reader| reader.needs_record())
        {
            self.trim_departed(0);
        }
        let mut left = self.meter.input;
        let Some(mut reader) = self.reader(id, peer) else { return Ok(None) };
        let outcome = reader.read_frame(&mut left);
        let stall = if Self::GROWS { reader.peer.session.take_stall() } else { None };
        if P::METERED {
            self.meter.input = left;
        }
        self.settle();
        stall.into_iter().for_each(|are_we_stalled| log_stall(are_we_stalled, self.directory.identity(peer).name));
        outcome
    }

    #[inline(always)]
    fn reader(&mut self, link: LinkId, id: PeerId) -> Option<rx::Receiver<'_, P>> {
        self.reader_and_reporter(link, id).map(|(reader, _)| reader)
    }

    #[inline(always)]
    pub(super) fn reader_and_reporter(
        &mut self,
        link: LinkId,
        id: PeerId,
    ) -> Option<(rx::Receiver<'_, P>, &mut Reporter<P>)> {
        let Self { links, directory, ops, budget, matcher, regions, timers, traffic, limits, reporter, .. } = self;
        let (peer, identity, endpoints) = directory.peer_in_context(id);
        let (peer, inbox) = (peer.open_mut()?, Inbox { ops, budget, matcher });
        let traffic = traffic.of(peer.session.transport);
        let link = &mut links[link];
        Some((rx::Receiver { link, id, peer, identity, endpoints, inbox, regions, timers, traffic, limits }, reporter))
    }

    #[inline(never)]
    fn deliver_run(&mut self, link: LinkId, id: PeerId, most: u32) -> Delivered {
        let Self { links, directory, ops, matcher, reporter, traffic, .. } = self;
        let (peer, identity, endpoints) = directory.peer_in_context(id);
        let Some(peer) = peer.open_mut() else { return Delivered::NONE };
        let traffic = traffic.of(peer.session.transport);
        let from = (&mut links[link], peer, id, identity.address);
        rx::deliver_run(from, &endpoints[identity.endpoint], (ops, matcher, reporter), traffic, most)
    }
}
