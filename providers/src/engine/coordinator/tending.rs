//! Keeping links alive for an owner that is away.

use ringfab_core::link::{Link, Network, Token};

use super::Engine;
use super::progress::LAST_TURNS;
use crate::Platform;
use crate::engine::directory::PortId;
use crate::engine::peer::LinkId;
use crate::table::Id;

impl<P: Platform> Engine<P> {
    /// Takes callers, and serves the links that are [urgent](Link::is_urgent). All other input is left for
    /// [`progress`](Engine::progress). Says whether to call again soon, even if the network reports nothing.
    pub fn tend(&mut self) -> bool {
        self.network.collect();
        self.renew_grant();
        // The report may have been a sleeper's alarm.
        self.schedule.disarm();
        let mut is_due = false;
        while let Some(token) = self.network.next_ready() {
            match token {
                Token::Port(number) => is_due |= self.service_port(PortId::at(number as usize)),
                Token::Link(number) => {
                    let id = LinkId::at(number as usize);
                    if self.notify_link(id) {
                        // What a link cannot send at once becomes a debt.
                        self.schedule.flush(id, &mut self.links[id]);
                    }
                }
            }
        }
        // Backwards, as in a round of progress.
        let mut position = self.schedule.hot();
        while position > 0 {
            let id = self.schedule.link_at(position - 1);
            if self.links[id].is_urgent() {
                is_due = true;
                (0..LAST_TURNS).all(|_| self.service(id));
            }
            position = (position - 1).min(self.schedule.hot());
        }
        is_due
    }
}
