//! The operations that wait for one peer.

use ringfab_core::Fault;

use super::write_runs::WriteRuns;
use crate::engine::op::{List, MAIN, OneSided, Op, OpId, Path, Pool, Request, Role, Stage};
use crate::limits::cells_for;
use crate::{Flags, Storage};

/// Requests that have not left. They outlast a dial that has to be repeated.
pub(crate) struct Backlog {
    requests: List<MAIN>,
    len: u32,
}

impl Backlog {
    pub(super) const EMPTY: Self = Self { requests: List::EMPTY, len: 0 };

    #[inline]
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<OpId> {
        self.requests.first()
    }

    pub(crate) fn add(&mut self, ops: &mut [Op], id: OpId, is_first: bool) {
        (ops[id].stage, self.len) = (Stage::Queued, self.len + 1);
        if is_first { self.requests.push_front(ops, id) } else { self.requests.push_back(ops, id) }
    }

    /// Puts a write that must be sent again ahead of all but those that were refused before it.
    pub(crate) fn put_back(&mut self, ops: &mut [Op], id: OpId) {
        let is_refused = |id: &OpId| ops[*id].request().body.path == Path::Declined;
        let previous = self.requests.iter(ops).take_while(is_refused).last();
        (ops[id].stage, self.len) = (Stage::Queued, self.len + 1);
        self.requests.insert_after(ops, previous, id);
    }

    #[cfg(not(target_os = "none"))]
    pub(crate) fn forget_break(&self, ops: &mut [Op]) {
        let mut next = self.first();
        while let Some(id) = next {
            ops[id].request_mut().follows_break = false;
            next = List::<MAIN>::after(ops, id);
        }
    }

    pub(crate) fn remove(&mut self, ops: &mut [Op], id: OpId) {
        (ops[id].stage, self.len) = (Stage::Loose, self.len - 1);
        self.requests.remove(ops, id);
    }
}

/// The operations that are under way on an open link, by their stage.
///
/// The counts are those of requests that have [left](Self::launch) and not [landed](Self::land).
pub(crate) struct Pending {
    lists: [List<MAIN>; 4],
    in_flight: u32,
    reads_in_flight: u32,
    /// The cells that the answers to our atomic operations take at the peer, and how many they may.
    fetch_cells: u32,
    fetch_share: u32,
    pub(crate) write_runs: WriteRuns,
    /// What our device is moving.
    transfers: u32,
}

#[inline]
fn list_of(stage: Stage) -> usize {
    (stage as usize).wrapping_sub(Stage::Replying as usize)
}

impl Pending {
    pub(super) const NONE: Self = Self {
        lists: [List::EMPTY; 4],
        in_flight: 0,
        reads_in_flight: 0,
        fetch_cells: 0,
        fetch_share: u32::MAX,
        write_runs: WriteRuns::NONE,
        transfers: 0,
    };

    #[inline]
    pub(crate) fn list(&self, stage: Stage) -> List<MAIN> {
        self.lists[list_of(stage)]
    }

    /// Takes an operation out of its list, if it is in one of ours.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn leave(&mut self, ops: &mut [Op], id: OpId) {
        if let Some(list) = self.lists.get_mut(list_of(ops[id].stage)) {
            ops[id].stage = Stage::Loose;
            list.remove(ops, id);
        }
    }

    /// Moves an operation to the end of the list for `stage`.
    pub(crate) fn enter(&mut self, ops: &mut [Op], id: OpId, stage: Stage) {
        self.leave(ops, id);
        self.add(ops, id, stage);
    }

    /// Puts a loose operation at the end of the list for `stage`.
    #[inline(always)]
    pub(crate) fn add(&mut self, ops: &mut [Op], id: OpId, stage: Stage) {
        ops[id].stage = stage;
        self.lists[list_of(stage)].push_back(ops, id);
    }

    /// Has a loose operation go on with its data before any other.
    pub(crate) fn resume_streaming(&mut self, ops: &mut [Op], id: OpId) {
        ops[id].stage = Stage::Streaming;
        self.lists[list_of(Stage::Streaming)].push_front(ops, id);
    }

    /// A write waits for earlier reads, whose data leaves the target long after their requests. An atomic
    /// operation waits until the target is sure to have room for it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn may_launch<S: Storage>(&self, request: &Request) -> bool {
        let is_fenced = request.posting.flags.contains(Flags::FENCE) && self.in_flight > 0;
        if S::MINIMAL {
            return !is_fenced;
        }
        let changes_memory = request.one_sided().is_some_and(|kind| kind != OneSided::Read);
        let is_atomic = request.one_sided().is_some_and(OneSided::is_atomic);
        let lacks_room = is_atomic
            && self.fetch_cells > 0
            && self.fetch_cells + request.fetch_cells().max(cells_for(request.body.len as usize)) > self.fetch_share;
        !(self.holds_all_back() || is_fenced || lacks_room || (changes_memory && self.reads_in_flight > 0))
    }

    #[inline(always)]
    pub(crate) fn holds_all_back(&self) -> bool {
        self.write_runs.is_under_way()
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn launch(&mut self, request: &mut Request) {
        request.is_in_flight = true;
        self.in_flight += 1;
        self.fetch_cells += request.fetch_cells();
        self.reads_in_flight += u32::from(request.one_sided() == Some(OneSided::Read));
    }

    /// A credit frame gives the share as half of 2 to a power, or 0 for no limit.
    pub(crate) fn set_fetch_share(&mut self, power: u8) {
        self.fetch_share = power.checked_sub(1).map_or(u32::MAX, |power| 1 << power.min(31));
    }

    #[inline]
    pub(crate) fn in_flight(&self) -> u32 {
        self.in_flight
    }

    /// Takes an operation out of its list, and out of the counts that hold later ones back.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn land(&mut self, ops: &mut [Op], id: OpId) {
        self.leave(ops, id);
        if let Role::Request(request) = &mut ops[id].role
            && core::mem::take(&mut request.is_in_flight)
        {
            self.in_flight -= 1;
            self.fetch_cells -= request.fetch_cells();
            self.reads_in_flight -= u32::from(request.one_sided() == Some(OneSided::Read));
        }
    }

    pub(crate) fn end(&mut self, ops: &mut Pool<impl Storage>, id: OpId, fault: Option<Fault>) {
        self.land(ops, id);
        ops.end(id, fault);
    }

    #[inline]
    pub(crate) fn has_transfers(&self) -> bool {
        self.transfers > 0
    }

    pub(crate) fn start_transfer(&mut self, ops: &mut [Op], id: OpId) {
        ops[id].body().path = Path::Moving;
        self.transfers += 1;
        self.enter(ops, id, Stage::Awaiting);
    }

    pub(crate) fn finish_transfer(&mut self, ops: &mut [Op], id: OpId) {
        ops[id].body().path = Path::Frames;
        self.transfers -= 1;
        self.enter(ops, id, Stage::Replying);
    }
}
