//! Credits: how much a peer may send ahead of our receives, and we ahead of its.

use ringfab_core::Fault;

use super::State;
use super::peer::{PeerId, Phase};
use crate::Platform;
use crate::limits::cells_in;

/// One resource that we lend to a peer.
#[derive(Clone, Copy)]
pub(super) struct Window {
    size: u32,
    /// In use here.
    pub(super) held: u32,
    /// What the peer may still spend.
    left: u32,
}

impl Window {
    const SHUT: Self = Self { size: 0, held: 0, left: 0 };

    #[inline]
    fn owed(&self) -> u32 {
        self.size - self.held - self.left
    }

    /// Credit goes back in batches, but a peer that runs low gets every unit at once.
    #[inline]
    fn is_due(&self) -> bool {
        self.left <= self.size / 2 && self.owed() > 0
    }

    fn grant(&mut self) -> u32 {
        let owed = self.owed();
        self.left += owed;
        owed
    }
}

#[derive(Clone, Copy)]
pub(super) struct Flow {
    /// Messages and requests that we may send.
    pub(super) send_slots: u32,
    /// Cells of eager payload that we may send.
    pub(super) send_cells: u32,
    pub(super) slots: Window,
    pub(super) cells: Window,
    /// Frames that are in, and that the peer wants acknowledged.
    pub(super) acks: u32,
}

impl Flow {
    pub(super) const SHUT: Self =
        Self { send_slots: 0, send_cells: 0, slots: Window::SHUT, cells: Window::SHUT, acks: 0 };

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn is_due(&self) -> bool {
        self.acks != 0 || self.slots.is_due() || self.cells.is_due()
    }

    /// The slots, cells and acknowledgements for a credit frame.
    pub(super) fn grant(&mut self) -> (u32, u32, u32) {
        (self.slots.grant(), self.cells.grant(), core::mem::take(&mut self.acks))
    }

    /// A peer that never reads its acknowledgements cannot make the count wrap.
    #[inline]
    pub(super) fn acknowledge(&mut self, is_wanted: bool) {
        self.acks = self.acks.saturating_add(is_wanted.into());
    }

    /// How many more messages and requests the peer may send.
    #[inline]
    pub(super) fn slots_left(&self) -> u32 {
        self.slots.left
    }

    #[inline]
    pub(super) fn can_charge(&self, cells: u32) -> bool {
        self.slots.left > 0 && self.cells.left >= cells
    }

    /// Charges the peer for a message or request.
    #[inline]
    pub(super) fn charge(&mut self, cells: u32) -> Result<(), Fault> {
        if !self.can_charge(cells) {
            return Err(Fault::Protocol);
        }
        self.take_charge(cells);
        Ok(())
    }

    /// Like [`Flow::charge`], after [`Flow::can_charge`].
    #[inline]
    pub(super) fn take_charge(&mut self, cells: u32) {
        self.slots.left -= 1;
        self.cells.left -= cells;
    }

    #[inline]
    pub(super) fn spend(&mut self, cells: u32) {
        self.send_slots -= 1;
        self.send_cells -= cells;
    }

    #[inline]
    pub(super) fn can_spend(&self, cells: u32) -> bool {
        self.send_slots > 0 && self.send_cells >= cells
    }
}

impl<P: Platform> State<P> {
    /// Sizes the windows of a new link. Peers get the full window until half the budget is out, and
    /// then ever smaller ones, so there is some left for thousands; one with none only announces.
    pub(super) fn open_flow(&mut self, peer: PeerId) {
        let budget = cells_in(self.limits.unexpected_bytes);
        let full = cells_in(self.limits.peer_window).min(budget / self.limits.peers.clamp(1, 4));
        let is_plentiful = self.spare_cells >= budget / 2 || full.saturating_mul(self.limits.peers) <= budget;
        let share = if is_plentiful { full } else { full.min(self.spare_cells / 256) };
        let flow = &mut self.peers[peer].flow;
        let added = share.saturating_sub(flow.cells.held).min(self.spare_cells);
        self.spare_cells -= added;
        flow.cells.size += added;
        flow.slots.size = self.limits.announcements.max(1).max(flow.slots.held);
    }

    /// Takes back all credit that a peer with no link is not using.
    pub(super) fn shut_flow(&mut self, peer: PeerId) {
        let flow = &mut self.peers[peer].flow;
        self.spare_cells += flow.cells.size - flow.cells.held;
        let shrunk = |window: Window| Window { size: window.held, held: window.held, left: 0 };
        *flow = Flow { slots: shrunk(flow.slots), cells: shrunk(flow.cells), ..Flow::SHUT };
    }

    /// Takes cells from the budget for a datagram, whose sender has no credits. Datagrams are held
    /// to the first half of the budget.
    pub(super) fn lend_to_datagram(&mut self, peer: PeerId, cells: u32) -> bool {
        let reserve = cells_in(self.limits.unexpected_bytes) / 2;
        if self.spare_cells < reserve + cells {
            return false;
        }
        self.spare_cells -= cells;
        self.peers[peer].flow.cells.size += cells;
        true
    }

    pub(super) fn release_eager_cells(&mut self, peer: PeerId, count: u32) {
        self.peers[peer].flow.cells.held -= count;
        self.return_credit(peer);
    }

    pub(super) fn release_slot(&mut self, peer: PeerId) {
        let record = &mut self.peers[peer];
        record.flow.slots.held -= 1;
        self.held_datagrams -= u32::from(record.is_datagram());
        self.return_credit(peer);
        self.reap_peer(peer);
    }

    fn return_credit(&mut self, peer: PeerId) {
        let record = &self.peers[peer];
        if record.phase != Phase::Open {
            self.shut_flow(peer);
        } else if record.flow.is_due() {
            self.schedule.touch(record.link);
        }
    }
}
