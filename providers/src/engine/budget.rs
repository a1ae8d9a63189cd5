//! The memory for bytes that the engine has to copy, and who may use how much of it.

use crate::limits::{cells_for, cells_in};
use crate::table::{CellId, Cells, CellsOf};
use crate::{Limits, Storage};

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

/// - No account goes past its limit.
/// - Credit that is lent to peers, and `spare`, add up to the budget for unexpected messages.
pub(super) struct Budget<S: Storage> {
    cells: CellsOf<S>,
    /// The cells that each account may still take.
    left: [u32; 3],
    spare: u32,
}

impl<S: Storage> Budget<S> {
    pub(super) const fn new(limits: &Limits) -> Self {
        let left = [cells_in(limits.copy_bytes), cells_in(limits.atomic_bytes), u32::MAX];
        Self { cells: Cells::new(), left, spare: cells_in(limits.unexpected_bytes) }
    }

    /// The bytes in the chains that it has given out.
    pub(super) fn cells(&self) -> &CellsOf<S> {
        &self.cells
    }

    pub(super) fn cells_mut(&mut self) -> &mut CellsOf<S> {
        &mut self.cells
    }

    /// A chain for `bytes` bytes, or `None` if the account or the memory is used up.
    pub(super) fn take(&mut self, account: Account, bytes: usize) -> Option<Option<CellId>> {
        let left = self.left[account as usize].checked_sub(cells_for(bytes))?;
        self.cells.take(cells_for(bytes)).inspect(|_| self.left[account as usize] = left)
    }

    /// Frees a chain, and says how many cells it had.
    pub(super) fn give_back(&mut self, account: Account, chain: Option<CellId>) -> u32 {
        let count = self.cells.give_back(chain);
        self.left[account as usize] += count;
        count
    }

    /// The cells that peers hold or may use.
    pub(super) fn lent(&self, limits: &Limits) -> u32 {
        cells_in(limits.unexpected_bytes) - self.spare
    }

    /// The cells for a new link, beyond the `held` ones of its peer. Peers get a full share until half
    /// the budget is out, and then ever smaller ones, so there is some left for thousands.
    pub(super) fn lend_to_link(&mut self, limits: &Limits, held: u32) -> u32 {
        let budget = cells_in(limits.unexpected_bytes);
        let full = cells_in(limits.peer_window).min(budget / limits.peers.clamp(1, 4));
        let is_plentiful = self.spare >= budget / 2 || full.saturating_mul(limits.peers) <= budget;
        let share = if is_plentiful { full } else { full.min(self.spare / 256) };
        let added = share.saturating_sub(held).min(self.spare);
        self.spare -= added;
        added
    }

    /// Datagrams have no credits, and are held to the first half of the budget.
    pub(super) fn lend_to_datagram(&mut self, limits: &Limits, cells: u32) -> bool {
        let fits = self.spare >= cells_in(limits.unexpected_bytes) / 2 + cells;
        self.spare -= if fits { cells } else { 0 };
        fits
    }

    /// Takes back cells that were lent.
    pub(super) fn reclaim(&mut self, cells: u32) {
        self.spare += cells;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CELL;
    use crate::engine::fixtures::Small;

    #[test]
    fn one_account_cannot_use_up_another() {
        let mut budget = Budget::<Small>::new(&Small::LIMITS);
        let copy = budget.take(Account::Copies, 2 * CELL).unwrap();
        assert_eq!(budget.take(Account::Copies, 1), None);
        assert!(budget.take(Account::Atomics, CELL + 1).is_some());
        assert_eq!(budget.give_back(Account::Copies, copy), 2);
        assert!(budget.take(Account::Copies, 1).is_some());
    }

    #[test]
    fn thousands_of_links_each_get_some_and_none_overdraws() {
        let (limits, mut budget) = (Limits::HOST, Budget::<Small>::new(&Limits::HOST));
        let shares = [(); 1500].map(|()| budget.lend_to_link(&limits, 0));
        assert_eq!(shares[0], cells_in(limits.peer_window));
        assert!(shares.iter().all(|share| *share > 0) && budget.lent(&limits) <= cells_in(limits.unexpected_bytes));
        assert!(!budget.lend_to_datagram(&limits, 1));
        shares.into_iter().for_each(|share| budget.reclaim(share));
        assert_eq!(budget.lent(&limits), 0);
    }
}
