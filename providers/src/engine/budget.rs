//! The memory for what peers make us hold and for copies, and who may use how much of it.

use core::ops::{Add, Sub};

use super::op::Op;
use crate::limits::{cells_for, cells_in};
use crate::table::{Cell, CellId, Cells, CellsOf};
use crate::{CELL, Limits, Storage};

/// The most records that a peer is promised at once.
const MAX_PROMISED_RECORDS: u32 = 4096;
/// What a peer can always have where tables grow, held and promised together. The cells take the longest inject.
pub(super) const FLOOR: Credit = Credit { records: 8, cells: 16 };
/// The cells for the answers to its atomic operations that a peer can count on, where tables grow.
const ATOMIC_CELLS: u32 = 256;

/// A record for each message or request, and a cell for each [`CELL`] bytes of eager payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Credit {
    pub(crate) records: u32,
    pub(crate) cells: u32,
}

impl Credit {
    pub(super) const NONE: Self = Self { records: 0, cells: 0 };
    pub(super) const RECORD: Self = Self { records: 1, cells: 0 };

    #[inline(always)]
    fn zip(self, other: Self, join: impl Fn(u32, u32) -> u32) -> Self {
        Self { records: join(self.records, other.records), cells: join(self.cells, other.cells) }
    }

    pub(super) fn min(self, other: Self) -> Self {
        self.zip(other, u32::min)
    }

    pub(super) fn max(self, other: Self) -> Self {
        self.zip(other, u32::max)
    }
}

impl Add for Credit {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.zip(other, u32::wrapping_add)
    }
}

/// It stops at none.
impl Sub for Credit {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self.zip(other, u32::saturating_sub)
    }
}

/// What a copy is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Account {
    /// Our injects, operands and remote ranges.
    Copies,
    /// The operands of peers' atomic operations.
    Atomics,
    /// Bounded elsewhere: an unexpected message by its peer's credit, private data by its endpoint.
    Prepaid,
}

/// - What peers hold here, and what they are promised, stays within [`Limits::unexpected_bytes`], but for
///   each peer's floor.
/// - The last eighth of that is only for floors, and the last quarter of the copies only for short backlogs.
/// - In fixed tables the records are set aside, so only cells count, and each peer has a fixed share.
pub(super) struct Budget<S: Storage> {
    cells: CellsOf<S>,
    /// The cells that each account may still take.
    left: [i32; 2],
    held: usize,
    promised: usize,
    /// The part of `held` that links may use for bytes to send again.
    #[cfg(not(target_os = "none"))]
    for_links: usize,
    /// A peer has got less than its share.
    is_short: bool,
}

impl<S: Storage> Budget<S> {
    /// A record takes a bucket of the matcher too.
    const RECORD_BYTES: usize = if S::GROWS { size_of::<Op>() + 16 } else { 0 };
    const CELL_BYTES: usize = if S::GROWS { size_of::<Cell>() } else { CELL };

    pub(super) const fn new(limits: &Limits) -> Self {
        let left = [cells_in(limits.copy_bytes) as i32, cells_in(limits.atomic_bytes) as i32];
        Self {
            cells: Cells::new(),
            left,
            held: 0,
            promised: 0,
            #[cfg(not(target_os = "none"))]
            for_links: 0,
            is_short: false,
        }
    }

    /// The bytes in the chains that it has given out.
    pub(super) fn cells(&self) -> &CellsOf<S> {
        &self.cells
    }

    pub(super) fn cells_mut(&mut self) -> &mut CellsOf<S> {
        &mut self.cells
    }

    /// A chain for `bytes` bytes, or `None` if the memory is used up, or the account is and it may not be overdrawn.
    pub(super) fn take(&mut self, account: Account, bytes: usize, may_overdraw: bool) -> Option<Option<CellId>> {
        let (count, left) = (cells_for(bytes), self.left.get_mut(account as usize));
        if !may_overdraw && count > 0 && left.as_ref().is_some_and(|left| **left < count as i32) {
            return None;
        }
        self.cells.take(count).inspect(|_| left.into_iter().for_each(|left| *left -= count as i32))
    }

    /// Frees a chain, and says how many cells it had.
    #[inline]
    pub(super) fn give_back(&mut self, account: Account, chain: Option<CellId>) -> u32 {
        let count = if chain.is_some() { self.cells.give_back(chain) } else { 0 };
        self.left.get_mut(account as usize).into_iter().for_each(|left| *left += count as i32);
        count
    }

    pub(super) fn is_down_to_last_copies(&self, limits: &Limits) -> bool {
        self.left[Account::Copies as usize] < cells_in(limits.copy_bytes) as i32 / 4
    }

    /// The cells that the answers to one peer's atomic operations may take at once.
    pub(super) fn atomic_share(limits: &Limits) -> u32 {
        if S::GROWS { ATOMIC_CELLS } else { (cells_in(limits.atomic_bytes) / limits.peers).max(1) }
    }

    #[inline(always)]
    fn cost(credit: Credit) -> usize {
        credit.records as usize * Self::RECORD_BYTES + credit.cells as usize * Self::CELL_BYTES
    }

    /// The bytes that peers hold or may use.
    pub(super) fn used(&self) -> usize {
        self.held + self.promised
    }

    /// What is free beyond the reserve.
    fn free(&self, limits: &Limits) -> usize {
        let total = limits.unexpected_bytes;
        (total - if S::GROWS { total / 8 } else { 0 }).saturating_sub(self.used())
    }

    #[inline]
    pub(super) fn hold(&mut self, credit: Credit) {
        self.held += Self::cost(credit);
    }

    #[inline]
    pub(super) fn release(&mut self, credit: Credit) {
        self.held -= Self::cost(credit);
    }

    #[inline]
    pub(super) fn change_promise(&mut self, old: Credit, new: Credit) {
        self.promised = self.promised - Self::cost(old) + Self::cost(new);
    }

    /// What links that have `kept` bytes to send again may have until the next grant: a sixteenth of the budget more, if
    /// that is free, and half of it at most.
    #[cfg(not(target_os = "none"))]
    pub(super) fn grant_to_links(&mut self, limits: &Limits, kept: usize) -> usize {
        let total = limits.unexpected_bytes;
        self.held -= self.for_links;
        let granted = (kept + total / 16).min(total / 2).min(self.free(limits));
        self.for_links = granted.max(kept);
        self.held += self.for_links;
        granted
    }

    /// Datagrams have no credits, and are held to the first half of the budget.
    pub(super) fn has_room_for_datagram(&self, limits: &Limits, cells: u32) -> bool {
        self.used() + Self::cost(Credit { records: 0, cells }) <= limits.unexpected_bytes / 2
    }

    /// What to promise a peer that holds `held`, in place of `promised`. A promise cannot be taken back from a
    /// peer that falls silent, so a new link, and any link while much is promised, gets a small one.
    pub(super) fn share(
        &mut self,
        limits: &Limits,
        held: Credit,
        promised: Credit,
        peers: u32,
        is_new: bool,
    ) -> Credit {
        let total = limits.unexpected_bytes;
        let records = limits.announcements.max(1).saturating_sub(held.records);
        let mut full = Credit { records, cells: cells_in(limits.peer_window) };
        let within_budget = self.free(limits) + Self::cost(promised);
        if !S::GROWS {
            full.cells = full.cells.saturating_sub(held.cells);
            self.is_short |= Self::cost(full) > within_budget;
            return Credit { cells: full.cells.min(cells_in(within_budget)), ..full };
        }
        full.records = records.min(MAX_PROMISED_RECORDS);
        let (others, peers) = (self.promised - Self::cost(promised), peers.max(1) as usize);
        let fair = match is_new {
            true => (total / 4).saturating_sub(others) / (peers + 7),
            false => ((total / 2).saturating_sub(others) / 16).max(total / 8 / peers),
        };
        // What the others' promises leave of the reserve counts too.
        let within_budget = (total - total / 8).saturating_sub(self.held + others);
        let bytes = fair.min(within_budget);
        self.is_short |= within_budget < fair.min(Self::cost(full));
        let for_cells = Self::cost(Credit { records: 0, ..full }).min(bytes / 2);
        let records = full.records.min(((bytes - for_cells) / Self::RECORD_BYTES.max(1)).min(u32::MAX as usize) as u32);
        let cells =
            ((bytes - records as usize * Self::RECORD_BYTES) / Self::CELL_BYTES).min(full.cells as usize) as u32;
        let with_floor = self.held + others + Self::cost(FLOOR);
        // Peers that come and go can leave behind no more than the most peers at once could hold.
        let overdraft = Self::cost(FLOOR).saturating_mul(limits.peers as usize);
        let floor = if with_floor <= total.saturating_add(overdraft) { FLOOR - held } else { Credit::NONE };
        Credit { records, cells }.max(Credit { records: floor.records.min(full.records), ..floor })
    }

    /// Whether enough has come free to be worth offering to the peers that were short.
    #[inline]
    pub(super) fn take_relief(&mut self, limits: &Limits) -> bool {
        self.is_short && self.free(limits) > limits.unexpected_bytes / 64 && core::mem::take(&mut self.is_short)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::{Growing, Small};

    const HOST: Limits = Limits::HOST;

    #[test]
    fn one_account_cannot_use_up_another() {
        let mut budget = Budget::<Small>::new(&Small::LIMITS);
        let copy = budget.take(Account::Copies, 2 * CELL, false).unwrap();
        assert_eq!(budget.take(Account::Copies, 1, false), None);
        assert!(budget.take(Account::Atomics, CELL + 1, false).is_some());
        assert_eq!(budget.give_back(Account::Copies, copy), 2);
        assert!(budget.take(Account::Copies, 1, false).is_some());
    }

    fn open(budget: &mut Budget<Growing>, peers: u32) -> Credit {
        let share = budget.share(&HOST, Credit::NONE, Credit::NONE, peers, true);
        budget.change_promise(Credit::NONE, share);
        share
    }

    /// Has a peer send short messages that nobody receives, until it gets no more credit.
    fn flood(budget: &mut Budget<Growing>, peers: u32) -> u32 {
        let mut held = Credit::NONE;
        while let records @ 1.. = budget.share(&HOST, held, Credit::NONE, peers, false).records {
            held.records += records;
            budget.hold(Credit { records, cells: 0 });
        }
        held.records
    }

    #[test]
    fn idle_peers_leave_most_of_the_budget_to_a_busy_one() {
        let mut budget = Budget::new(&HOST);
        assert_eq!(open(&mut budget, 1), Credit { records: 4096, cells: cells_in(HOST.peer_window) });
        (2..1000).for_each(|peers| assert_eq!(open(&mut budget, peers).min(FLOOR), FLOOR));
        assert!(flood(&mut budget, 1000) > 100_000);
    }

    #[test]
    fn links_and_peers_share_one_budget() {
        let (mut budget, total) = (Budget::new(&HOST), HOST.unexpected_bytes);
        let kept = (0..20).fold(0, |kept, _| budget.grant_to_links(&HOST, kept));
        assert_eq!((kept, budget.used()), (total / 2, total / 2));
        flood(&mut budget, 1);
        assert!(budget.used() <= total && budget.grant_to_links(&HOST, kept) <= kept);
        assert_eq!(budget.grant_to_links(&HOST, 0), total / 16);
        assert!(budget.take_relief(&HOST));
    }

    #[test]
    fn what_departed_peers_leave_behind_is_bounded() {
        let mut budget = Budget::new(&HOST);
        let leaves_nothing = |_: &u32| flood(&mut budget, 1) == 0;
        assert!((0..4 * HOST.peers).find(leaves_nothing).is_some_and(|clients| clients > HOST.peers));
    }

    #[test]
    fn thousands_of_late_comers_get_their_floor_behind_a_flood() {
        let mut budget = Budget::new(&HOST);
        let records = flood(&mut budget, 1);
        (2..1200).for_each(|peers| assert_eq!(open(&mut budget, peers), FLOOR));
        assert!(budget.used() <= HOST.unexpected_bytes);
        (1200..5000).for_each(|peers| assert_eq!(open(&mut budget, peers), FLOOR));
        assert!(!budget.take_relief(&HOST));
        budget.release(Credit { records, cells: 0 });
        assert_eq!([(); 2].map(|()| budget.take_relief(&HOST)), [true, false]);
    }
}
