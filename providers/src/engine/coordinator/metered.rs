//! A round of work within a [`Budget`].

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network, Token};

use super::Engine;
use super::dial::caller_name;
use crate::config::HandshakeId;
use crate::engine::connect::Step;
use crate::engine::meter::Allowance;
use crate::engine::peer::LinkId;
use crate::engine::schedule::Owner;
use crate::table::Id;
use crate::{Budget, Platform};

impl<P: Platform> Engine<P> {
    /// Gives the calls that follow this budget between them, in place of what was left. It has an effect only on a
    /// platform that is [metered](Platform::METERED).
    #[inline]
    pub fn allow(&mut self, budget: Budget) {
        if P::METERED {
            self.meter.refill(budget);
        }
    }

    /// Whether the last round has left work for want of budget. One that has used up its budget for input says so
    /// without looking.
    pub fn is_behind(&self) -> bool {
        let is_due = |counter| self.triggers.next_due(&self.ops, counter, |errors| self.reporter.read(counter, errors));
        P::METERED
            && (self.meter.input.is_spent()
                || self.links.iter().any(|(id, _)| self.schedule.is_touched(id))
                || (P::DEFERRED && self.triggers.counters().any(|counter| is_due(counter).is_some())))
    }

    /// Each link is first in turn, and so are the ports. The tables are small, so it visits all of them.
    pub(super) fn progress_metered(&mut self) -> bool {
        self.meter.start_round();
        self.retry_completions();
        self.network.collect();
        self.schedule.disarm();
        while P::Network::REPORTS_READY
            && let Some(token) = self.network.next_ready()
        {
            if let Token::Link(number) = token
                && let id = LinkId::at(number as usize)
                && let Some(link) = self.links.get_mut(id)
            {
                link.notify();
                self.schedule.activate(id);
            }
        }
        let (links, mut is_busy) = (self.links.ids().count(), false);
        for at in self.meter.in_turn(links + 1) {
            is_busy |= if at < links { self.serve_in_turn(LinkId::at(at)) } else { self.accept_in_turn() };
        }
        if !Self::MINIMAL && !self.timers.is_empty() {
            is_busy |= self.run_timers();
        }
        self.run_deferred() | is_busy
    }

    fn serve_in_turn(&mut self, id: LinkId) -> bool {
        let owner = self.schedule.owner(id);
        if matches!(owner, Owner::Handshake(_)) {
            let has_moved = !self.meter.input.is_spent() && self.service(id);
            return self.end_input_if(has_moved);
        }
        let mut is_busy = false;
        // Each service that does anything spends some of the budget.
        while self.service(id) {
            is_busy = true;
            if self.end_input_if(self.schedule.owner(id) != owner) {
                break;
            }
        }
        is_busy
    }

    fn accept_in_turn(&mut self) -> bool {
        let has_accepted = !self.meter.input.is_spent() && self.ports.ids().any(|port| self.service_port(port));
        self.end_input_if(has_accepted)
    }

    /// Making or losing a link costs many frames' worth, so a round has at most one such step.
    fn end_input_if(&mut self, has_link_changed: bool) -> bool {
        if has_link_changed {
            self.meter.input = Allowance::NONE;
        }
        has_link_changed
    }

    /// A caller is judged only once the link that has its name has been read out, which may take many budgets. Says
    /// whether this one has to wait.
    pub(super) fn waits_for_old_link(&mut self, id: HandshakeId) -> Result<bool, Fault> {
        let call = &self.calls[id];
        let (link, name) = (call.link, caller_name(&call.handshake, &self.links[call.link])?);
        let old = self.directory.find_peer(call.endpoint, name);
        let Some(old) = old.and_then(|peer| Some(self.directory.peer(peer).session()?.link)) else { return Ok(false) };
        let is_busy = self.service(old);
        let waits = self.meter.delay_caller(is_busy);
        if waits {
            self.calls[id].handshake.keep_waiting(Step::Proved);
            self.schedule.touch(link);
        }
        Ok(waits)
    }
}
