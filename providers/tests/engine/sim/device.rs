//! A device that moves memory by itself, some time after it was asked to.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};

use ringfab_core::link::{Direct, Direction, Exposure, Start, Transfer};

use super::SimLink;
use super::world::State;

const DEPTH: usize = 2;

/// The devices of some connections do their newest transfer first.
fn keeps_order(end: usize) -> bool {
    end / 2 % 3 != 2
}

#[derive(Default)]
pub(super) struct Device {
    exposed: BTreeMap<u64, (*mut u8, usize, Direction)>,
    started: VecDeque<Transfer>,
    finished: VecDeque<u32>,
    /// The engine was told to ask again whether an exposure is closed.
    is_closing: bool,
}

impl Device {
    pub(super) fn has_started(&self) -> bool {
        !self.started.is_empty()
    }

    /// A full device holds up writes too, so that room to write means room for a transfer.
    pub(super) fn is_full(&self) -> bool {
        self.started.len() >= DEPTH
    }

    pub(super) fn has_finished(&self) -> bool {
        !self.finished.is_empty() || self.is_closing
    }
}

impl State {
    pub(super) fn run_transfer(&mut self, end: usize) {
        let place = if keeps_order(end) { 0 } else { self.ends[end].device.started.len().saturating_sub(1) };
        let Some(transfer) = self.ends[end].device.started.remove(place) else { return };
        let other = &self.ends[self.ends[end].other];
        let exposed = other.device.exposed.get(&transfer.remote.key).filter(|(start, len, direction)| {
            start.addr() as u64 == transfer.remote.address && transfer.len <= *len && transfer.direction == *direction
        });
        let Some(&(remote, ..)) = exposed else {
            self.wild_transfers += usize::from(!other.is_dropped);
            self.ends[end].is_cut = true;
            return;
        };
        let (from, to) = match transfer.direction {
            Direction::Read => (remote, transfer.local),
            Direction::Write => (transfer.local, remote),
        };
        // SAFETY: both engines keep the memory valid while it is exposed or being transferred.
        unsafe { std::ptr::copy(from, to, transfer.len) };
        self.ends[end].device.finished.push_back(transfer.ticket);
    }
}

impl SimLink {
    /// Whether the device fails to take something, as one that is out of registrations does.
    fn is_moody(&self) -> bool {
        let state = &mut *self.world.state();
        state.weather.is_rough && state.random.one_in(6)
    }
}

impl Direct for SimLink {
    fn threshold(&self) -> usize {
        self.world.state().weather.direct_from.unwrap_or(usize::MAX)
    }

    fn keeps_order(&self) -> bool {
        keeps_order(self.end)
    }

    fn prepare_to_conceal(&mut self, _exposure: Exposure) -> bool {
        let is_closing = self.is_moody();
        self.world.state().ends[self.end].device.is_closing = is_closing;
        !is_closing
    }

    unsafe fn expose(&mut self, start: *mut u8, len: usize, direction: Direction) -> Option<Exposure> {
        if self.is_moody() {
            return None;
        }
        let state = &mut *self.world.state();
        let key = state.random.word();
        state.ends[self.end].device.exposed.insert(key, (start, len, direction));
        Some(Exposure { address: start.addr() as u64, key })
    }

    fn conceal(&mut self, exposure: Exposure) {
        let exposed = self.world.state().ends[self.end].device.exposed.remove(&exposure.key);
        assert!(exposed.is_some(), "memory was concealed that was not exposed");
    }

    unsafe fn start(&mut self, transfer: Transfer) -> Start {
        if self.is_moody() {
            return Start::Refused;
        }
        let state = &mut *self.world.state();
        let device = &mut state.ends[self.end].device;
        if device.is_full() {
            return Start::Busy;
        }
        device.started.push_back(transfer);
        state.hurry(self.end);
        Start::Started
    }

    fn finished(&mut self) -> Option<u32> {
        self.world.state().ends[self.end].device.finished.pop_front()
    }
}
