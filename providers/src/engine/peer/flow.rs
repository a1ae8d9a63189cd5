//! Credits: how much a peer may send ahead of our receives, and we ahead of its.

use ringfab_core::Fault;

/// A record for each message or request, and a cell for each [`CELL`](crate::CELL) bytes of eager payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Credit {
    pub(crate) records: u32,
    pub(crate) cells: u32,
}

impl Credit {
    pub(crate) const NONE: Self = Self { records: 0, cells: 0 };

    /// Whether it covers one frame with this many cells.
    #[inline(always)]
    fn covers(&self, cells: u32) -> bool {
        self.records > 0 && self.cells >= cells
    }

    #[inline(always)]
    fn spend(&mut self, cells: u32) {
        self.records -= 1;
        self.cells -= cells;
    }
}

/// What the peer may still send, and what it has sent that is `held` here, never add up to more than `limit`.
pub(crate) struct Flow {
    ours: Credit,
    theirs: Credit,
    limit: Credit,
    /// Half of the limit.
    low: Credit,
    /// Frames that are in, and that the peer wants acknowledged.
    acks: u32,
}

impl Flow {
    pub(crate) fn new(limit: Credit) -> Self {
        let low = Credit { records: limit.records / 2, cells: limit.cells / 2 };
        Self { ours: Credit::NONE, theirs: Credit::NONE, limit, low, acks: 0 }
    }

    pub(crate) fn limit(&self) -> Credit {
        self.limit
    }

    #[inline(always)]
    fn owed(&self, held: Credit) -> Credit {
        let Self { limit, theirs, .. } = self;
        Credit {
            records: limit.records - held.records - theirs.records,
            cells: limit.cells - held.cells - theirs.cells,
        }
    }

    /// Credit goes back in batches, but a peer that runs low gets every unit at once.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn is_due(&self, held: Credit) -> bool {
        let is_low = [self.theirs.records <= self.low.records, self.theirs.cells <= self.low.cells];
        if is_low[0] || is_low[1] {
            core::hint::cold_path();
            let owed = self.owed(held);
            return self.acks != 0 || (is_low[0] && owed.records > 0) || (is_low[1] && owed.cells > 0);
        }
        self.acks != 0
    }

    /// The credit and the acknowledgements for a credit frame.
    pub(crate) fn grant(&mut self, held: Credit) -> (Credit, u32) {
        let owed = self.owed(held);
        self.theirs = Credit { records: self.theirs.records + owed.records, cells: self.theirs.cells + owed.cells };
        (owed, core::mem::take(&mut self.acks))
    }

    /// Takes in what a credit frame grants.
    pub(crate) fn receive_grant(&mut self, records: u64, cells: u64) -> Result<(), Fault> {
        let add = |have: u32, more: u64| have.checked_add(more.try_into().ok()?);
        let (records, cells) =
            add(self.ours.records, records).zip(add(self.ours.cells, cells)).ok_or(Fault::Protocol)?;
        self.ours = Credit { records, cells };
        Ok(())
    }

    /// A peer that never reads its acknowledgements cannot make the count wrap.
    #[inline]
    pub(crate) fn acknowledge(&mut self) {
        self.acks = self.acks.saturating_add(1);
    }

    /// How many more messages and requests the peer may send.
    #[inline(always)]
    pub(crate) fn their_records(&self) -> u32 {
        self.theirs.records
    }

    #[inline(always)]
    pub(crate) fn can_charge(&self, cells: u32) -> bool {
        self.theirs.covers(cells)
    }

    /// Charges the peer for a message or request, after [`Flow::can_charge`].
    #[inline(always)]
    pub(crate) fn charge(&mut self, cells: u32) {
        self.theirs.spend(cells);
    }

    #[inline(always)]
    pub(crate) fn can_spend(&self, cells: u32) -> bool {
        self.ours.covers(cells)
    }

    #[inline(always)]
    pub(crate) fn spend(&mut self, cells: u32) {
        self.ours.spend(cells);
    }
}
