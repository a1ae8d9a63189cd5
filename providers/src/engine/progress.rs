//! One round of work, and getting ready to sleep.

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network, Token};

use super::Engine;
use super::input::STEPS_PER_TURN;
use super::peer::PeerId;
use super::schedule::Owner;
use crate::{EndpointKind, Platform};

/// Up to this many links stay hot through a round trip's worth of idle rounds; more do not.
const FEW_COSTLY: u32 = 2;
const FEW_CHEAP: u32 = 4;
const PATIENCE: u32 = 256;
/// The most rounds between two looks at the cold links, when a round takes a system call and when not.
const COSTLY_ROUNDS_PER_COLLECT: u32 = 32;
const CHEAP_ROUNDS_PER_COLLECT: u32 = 1024;
const ROUNDS_PER_CLOCK: u32 = 16;

impl<P: Platform> Engine<P> {
    /// Does what can be done without waiting, and says whether there was anything.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn progress(&mut self) -> bool {
        let schedule = &mut self.state.schedule;
        schedule.round = schedule.round.wrapping_add(1);
        schedule.since_collect += 1;
        self.retry_completions();
        let mut is_busy = if P::Network::REPORTS_READY { false } else { self.collect() };
        // Backwards, because a link that leaves the hot ones swaps places with the last of them.
        let mut position = self.state.schedule.hot;
        while position > 0 {
            is_busy |= self.poll_link(self.state.schedule.link_at(position - 1));
            position = (position - 1).min(self.state.schedule.hot);
        }
        if let Some(link) = self.state.schedule.next_warm() {
            is_busy |= self.poll_link(link);
        }
        if P::Network::REPORTS_READY && self.should_collect(is_busy) {
            is_busy |= self.collect();
        }
        if !self.state.timed.is_empty() {
            is_busy |= self.expire_sends();
        }
        if self.state.next_redial.is_some() {
            is_busy |= self.end_pauses();
        }
        self.run_deferred() | is_busy
    }

    /// Makes progress, then arms every link. After `true` the owner may sleep on the network, once
    /// it has looked at its queues again. `false` means that there is more to do first.
    pub fn arm(&mut self) -> bool {
        if P::Network::REPORTS_READY {
            self.collect();
        }
        self.progress();
        for position in 0..self.state.schedule.polled() {
            if !self.arm_link(self.state.schedule.link_at(position)) {
                return false;
            }
        }
        self.set_alarm();
        (self.state.schedule.is_armed, self.state.schedule.may_have_slept) = (true, true);
        true
    }

    /// Whether the last [`Engine::arm`] still holds. Once it does not, sleepers must be woken.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.state.schedule.is_armed
    }

    fn arm_link(&mut self, number: u32) -> bool {
        let watch = &mut self.state.schedule.watches[number as usize];
        // A network with no tokens cannot tell us that a wake-up which found nothing has used up the arming.
        watch.is_armed &= P::Network::REPORTS_READY;
        if !watch.is_armed && !watch.is_touched {
            let link = &mut self.links[number];
            watch.is_dirty = watch.is_dirty && !link.flush();
            watch.is_armed = link.arm(watch.wants_room);
        }
        let is_armed = watch.is_armed;
        if !is_armed && !self.state.schedule.is_hot(number) {
            self.state.schedule.heat(number);
        }
        is_armed
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn should_collect(&mut self, is_busy: bool) -> bool {
        let schedule = &self.state.schedule;
        if schedule.costly > schedule.costly_hot && schedule.since_collect > schedule.collect_every {
            return true;
        }
        if is_busy {
            return schedule.since_collect.is_multiple_of(64) && self.network.is_collect_due();
        }
        // An owner that polls many times between two collects can spare most readings of the clock.
        let reads_clock =
            schedule.since_collect < ROUNDS_PER_CLOCK || schedule.since_collect.is_multiple_of(ROUNDS_PER_CLOCK);
        schedule.may_have_slept || schedule.polled() == 0 || (reads_clock && self.network.is_collect_due())
    }

    /// Serves what the network reports, and every warm link.
    #[inline(never)]
    fn collect(&mut self) -> bool {
        self.network.collect();
        let mut is_busy = false;
        if !P::Network::REPORTS_READY {
            // With no tokens, any round may follow a wake-up that has used up a link's arming.
            (self.state.schedule.since_collect, self.state.schedule.is_armed) = (0, false);
            return (0..self.ports.end()).fold(false, |is_busy, port| self.service_port(port) | is_busy);
        }
        while let Some(token) = self.network.next_ready() {
            is_busy |= match token {
                Token::Port(port) => self.service_port(port),
                Token::Link(number) => self.links.get_mut(number).map(Link::notify).is_some_and(|()| {
                    self.state.schedule.stir(number);
                    self.service(number)
                }),
            };
        }
        let schedule = &mut self.state.schedule;
        let most = if schedule.costly_hot > 0 { COSTLY_ROUNDS_PER_COLLECT } else { CHEAP_ROUNDS_PER_COLLECT };
        schedule.collect_every = if is_busy { 0 } else { (2 * schedule.collect_every + 1).min(most) };
        // After a long pause, a caller expects one round to find whatever has come.
        let warm = schedule.polled() - schedule.hot;
        let unvisited = warm.saturating_sub(core::mem::take(&mut schedule.since_collect));
        let sweep = if core::mem::take(&mut schedule.may_have_slept) { 0 } else { unvisited };
        for _ in 0..sweep {
            is_busy |= self.state.schedule.next_warm().is_some_and(|link| self.service(link));
        }
        is_busy
    }

    fn service_port(&mut self, number: u32) -> bool {
        let Some(endpoint) = self.ports.get(number).map(|port| port.endpoint) else { return false };
        match self.state.endpoints[endpoint].kind {
            EndpointKind::Datagram => P::DATAGRAMS && self.receive_datagrams(number),
            _ => self.accept_links(number),
        }
    }

    /// Serves a link, at little cost if it is quiet or has only short messages for posted receives.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn poll_link(&mut self, number: u32) -> bool {
        let watch = &self.state.schedule.watches[number as usize];
        if P::Network::REPORTS_READY
            && !(watch.is_costly | watch.is_dirty | watch.is_touched | watch.wants_room)
            && let Owner::Peer(peer) = watch.owner
        {
            let link = &mut self.links[number];
            if link.is_quiet() {
                self.note_idle(number);
                return false;
            }
            let delivered = self.state.deliver_run(link, peer, STEPS_PER_TURN);
            if delivered.count > 0 {
                let schedule = &mut self.state.schedule;
                if delivered.is_settled {
                    schedule.watches[number as usize].is_dirty = !link.flush();
                    schedule.stir(number);
                } else {
                    schedule.touch(number);
                    self.service(number);
                }
                return true;
            }
        }
        self.service(number)
    }

    #[inline(never)]
    pub(super) fn service(&mut self, number: u32) -> bool {
        let outcome = match self.state.schedule.watches[number as usize].owner {
            Owner::Peer(peer) => self.service_peer(number, peer),
            Owner::Handshake(slot) => self.service_handshake(slot),
            Owner::Nobody => return false,
        };
        match outcome {
            Ok(true) => self.state.schedule.stir(number),
            Ok(false) if P::Network::REPORTS_READY => self.note_idle(number),
            Ok(false) => {}
            Err(fault) => self.drop_link(number, fault),
        }
        outcome != Ok(false)
    }

    #[inline]
    fn service_peer(&mut self, number: u32, peer: PeerId) -> Result<bool, Fault> {
        let (state, link) = (&mut self.state, &mut self.links[number]);
        let watch = &mut state.schedule.watches[number as usize];
        if watch.is_dirty {
            watch.is_dirty = !link.flush();
        }
        let mut is_busy = state.read_input(link, peer)?;
        if P::DIRECT && state.peers[peer].transfers > 0 {
            is_busy |= state.collect_transfers(link, peer);
        }
        let watch = &state.schedule.watches[number as usize];
        let must_pump = watch.is_touched || watch.wants_room || (is_busy && state.peers[peer].may_have_output());
        if must_pump {
            is_busy |= state.pump(link, peer);
        }
        if is_busy || must_pump {
            state.schedule.watches[number as usize].is_dirty = !link.flush();
        }
        Ok(is_busy)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn note_idle(&mut self, number: u32) {
        let schedule = &mut self.state.schedule;
        let watch = &mut schedule.watches[number as usize];
        watch.idle = watch.idle.saturating_add(1);
        if !watch.is_costly {
            if schedule.hot > FEW_CHEAP && watch.idle > PATIENCE / schedule.hot {
                schedule.cool(number);
            }
        } else if (watch.idle > PATIENCE || schedule.costly_hot > FEW_COSTLY) && self.arm_link(number) {
            self.state.schedule.chill(number);
        }
    }

    /// Sends on every byte that a burst has held back.
    pub(super) fn flush_links(&mut self) {
        let schedule = &mut self.state.schedule;
        for position in 0..schedule.hot {
            let number = schedule.link_at(position);
            let watch = &mut schedule.watches[number as usize];
            watch.is_dirty = watch.is_dirty && !self.links[number].flush();
        }
    }
}
