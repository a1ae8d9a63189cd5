//! Credits: how much a peer may send ahead of our receives, and we ahead of its.

use ringfab_core::Fault;

use crate::engine::budget::{Credit, FLOOR};

#[inline(always)]
fn covers(credit: &Credit, cells: u32) -> bool {
    credit.records > 0 && credit.cells >= cells
}

#[inline(always)]
fn spend(credit: &mut Credit, cells: u32) {
    credit.records -= 1;
    credit.cells -= cells;
}

/// What a credit frame says of the credit to come. A peer of the first release says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outlook {
    /// Another frame follows once the sender has fewer cells than half of 2 to this power.
    pub(crate) cells: u8,
    /// The budget has no record for the sender, or too few cells for an inject.
    pub(crate) is_stalled: bool,
}

/// What the peer may still send never exceeds what the budget has `promised` it.
pub(crate) struct Flow {
    ours: Credit,
    theirs: Credit,
    promised: Credit,
    /// What the budget last promised, and the level at which the peer is given more.
    share: Credit,
    low: Credit,
    /// The budget may give another share now.
    is_stale: bool,
    /// Frames that are in, and that the peer wants acknowledged.
    acks: u32,
    told: Outlook,
    /// The cells that we can wait for, since they are sure to come.
    coming: u32,
}

impl Flow {
    pub(crate) const NEW: Self = Self {
        ours: Credit::NONE,
        theirs: Credit::NONE,
        promised: Credit::NONE,
        share: Credit::NONE,
        low: Credit::NONE,
        is_stale: true,
        acks: 0,
        told: Outlook { cells: 0, is_stalled: false },
        coming: 0,
    };

    #[inline]
    pub(crate) fn promised(&self) -> Credit {
        self.promised
    }

    /// The peer has spent this credit on something that we keep.
    #[inline]
    pub(crate) fn hold(&mut self, credit: Credit) {
        (self.promised, self.is_stale) = (self.promised - credit, true);
    }

    /// What we kept is free again. It goes back to the peer, up to its share.
    #[inline]
    pub(crate) fn release(&mut self, credit: Credit) {
        self.promised = (self.promised + credit).min(self.share);
        self.is_stale = true;
    }

    pub(crate) fn ask_again(&mut self) {
        self.is_stale = true;
    }

    #[inline(always)]
    fn is_low(&self) -> [bool; 2] {
        [self.theirs.records <= self.low.records, self.theirs.cells <= self.low.cells]
    }

    /// Credit goes back in batches, but a peer that runs low gets every unit at once.
    #[inline(always)]
    pub(crate) fn is_due(&self) -> bool {
        self.acks != 0 || self.wants_credit()
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn wants_credit(&self) -> bool {
        let is_low = self.is_low();
        if is_low[0] || is_low[1] {
            core::hint::cold_path();
            let owed = self.promised - self.theirs;
            return self.is_stale || (is_low[0] && owed.records > 0) || (is_low[1] && owed.cells > 0);
        }
        false
    }

    /// Whether a grant can be made from the present share, and will not leave the peer stalled.
    #[inline(always)]
    pub(crate) fn is_ample(&self) -> bool {
        !self.wants_credit() && covers(&self.promised, FLOOR.cells)
    }

    /// Takes a new share. More is given once half is left of that and `beside` together, or no more than `least_cells`.
    pub(crate) fn set_share(&mut self, share: Credit, beside: Credit, least_cells: u32) {
        self.share = share.max(self.theirs);
        let whole = self.share + beside;
        self.low = Credit { records: whole.records / 2, cells: (whole.cells / 2).max(least_cells) };
        (self.promised, self.is_stale) = (self.share, false);
    }

    /// The credit, the acknowledgements and the outlook for a credit frame, unless there is no news.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn grant(&mut self, tells_outlook: bool) -> Option<(Credit, u32, Outlook)> {
        let owed = self.promised - core::mem::replace(&mut self.theirs, self.promised);
        let cells = (u32::BITS - (self.share.cells / 2).leading_zeros()) as u8;
        let outlook = if tells_outlook { Outlook { cells, is_stalled: self.is_peer_stalled() } } else { self.told };
        let is_news = core::mem::replace(&mut self.told, outlook) != outlook || owed != Credit::NONE || self.acks != 0;
        is_news.then_some((owed, core::mem::take(&mut self.acks), outlook))
    }

    /// Asked after a grant.
    pub(crate) fn is_peer_stalled(&self) -> bool {
        !covers(&self.theirs, FLOOR.cells)
    }

    /// What we may still send.
    pub(crate) fn ours(&self) -> Credit {
        self.ours
    }

    /// Takes in what a credit frame grants.
    pub(crate) fn receive_grant(&mut self, records: u64, cells: u64, outlook: u8) -> Result<(), Fault> {
        let add = |have: u32, more: u64| have.checked_add(more.try_into().ok()?);
        let (records, cells) =
            add(self.ours.records, records).zip(add(self.ours.cells, cells)).ok_or(Fault::Protocol)?;
        (self.ours, self.coming) = (Credit { records, cells }, (1 << outlook.min(31)) >> 1);
        Ok(())
    }

    /// A peer that never reads its acknowledgements cannot make the count wrap.
    #[inline]
    pub(crate) fn acknowledge(&mut self) {
        self.acks = self.acks.saturating_add(1);
    }

    #[inline(always)]
    pub(crate) fn owes_acks(&self) -> bool {
        self.acks != 0
    }

    /// How many more messages and requests the peer may send.
    #[inline(always)]
    pub(crate) fn their_records(&self) -> u32 {
        self.theirs.records
    }

    #[inline(always)]
    pub(crate) fn can_charge(&self, cells: u32) -> bool {
        covers(&self.theirs, cells)
    }

    /// Charges the peer for a message or request, after [`Flow::can_charge`].
    #[inline(always)]
    pub(crate) fn charge(&mut self, cells: u32) {
        spend(&mut self.theirs, cells);
    }

    #[inline(always)]
    pub(crate) fn can_spend(&self, cells: u32) -> bool {
        covers(&self.ours, cells)
    }

    /// Whether a frame that would like this many cells can leave. It waits for cells that are sure to come.
    #[inline]
    pub(crate) fn lets_out(&self, cells: u32) -> bool {
        self.can_spend(if cells <= self.coming { cells } else { 0 })
    }

    #[inline(always)]
    pub(crate) fn spend(&mut self, cells: u32) {
        spend(&mut self.ours, cells);
    }
}
