//! Which pages of a pool hold runs for which reader. It takes `Lease` from its parent, so that loom can include it.
//!
//! A reader gives nothing back but its count of slots, which any link of the sender may look at. So an idle link holds
//! no pages against the others. A stopped reader does, but a link never gets more than it leaves free.

use super::Lease;

pub(super) const PAGE: u32 = 4096;
pub(super) const PAGES: usize = 192;
/// A link that holds this many pages gets no more. It keeps a stream within the processors' caches.
const MOST_HELD: u32 = 64;
/// A link that holds fewer than this does not wait for its reader: its slots would carry as much.
const WORTH_WAITING: u32 = 4;
/// No more runs than this are unread on a link.
const SLOTS: u32 = 256;
const LINE: u32 = 64;

/// The reader of a link.
pub(super) trait Tenant: Clone {
    fn is(&self, other: &Self) -> bool;

    /// How many slots it is done with, or `None` if it will read no more. A lie frees only its own pages.
    fn slots_done(&self) -> Option<u32>;
}

#[derive(Clone, Copy, Default)]
struct Pages {
    words: [u64; PAGES / 64],
    /// Kept beside the bits, which the baseline x86-64 has no instruction to count.
    count: u32,
}

impl Pages {
    fn insert(&mut self, page: u32) {
        self.words[page as usize / 64] |= 1 << (page % 64);
        self.count += 1;
    }

    fn remove(&mut self, page: u32) {
        self.words[page as usize / 64] &= !(1 << (page % 64));
        self.count -= 1;
    }

    /// The lowest of the first `count` pages in a row, within one word.
    fn find_row(&self, count: u32) -> Option<u32> {
        (0..).zip(self.words).find_map(|(index, word)| {
            let starts = (1..count).fold(word, |starts, _| starts & (starts >> 1));
            (starts != 0).then(|| 64 * index + starts.trailing_zeros())
        })
    }

    fn iter(self) -> impl Iterator<Item = u32> {
        (0..).zip(self.words).flat_map(|(index, word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| 64 * index + rest.trailing_zeros())
        })
    }
}

/// The page that a link has partly filled, and goes on filling with no lock. The ledger does not list it.
#[derive(Default)]
pub(super) struct Remnant {
    page: Option<u32>,
    left: u32,
    last_slot: u32,
}

impl Remnant {
    #[inline]
    pub(super) fn take(&mut self, slot: u32, len: u32) -> Option<Lease> {
        let offset = (self.page.filter(|_| len <= self.left)? + 1) * PAGE - self.left;
        (self.left, self.last_slot) = (self.left - len.next_multiple_of(LINE), slot);
        Some(Lease::Granted { offset, len })
    }
}

struct Account<T> {
    tenant: T,
    pages: Pages,
    /// The tenant's count when we last went through its pages.
    settled_at: Option<u32>,
}

pub(super) struct Ledger<T> {
    free: Pages,
    /// For each page in an account, the slot of the last run in it.
    last_slots: [u32; PAGES],
    /// Each has at least one page.
    accounts: Vec<Account<T>>,
    /// How many more links may have a remnant. It is bounded, because idle links keep theirs.
    spare_remnants: usize,
}

impl<T: Tenant> Ledger<T> {
    pub(super) fn new(pages: usize) -> Self {
        let mut free = Pages::default();
        (0..pages as u32).for_each(|page| free.insert(page));
        Self { free, last_slots: [0; PAGES], accounts: Vec::with_capacity(pages), spare_remnants: pages / 3 }
    }

    /// Finds `least` to `most` bytes for the run in `slot`.
    pub(super) fn lease(&mut self, tenant: &T, remnant: &mut Remnant, slot: u32, least: u32, most: u32) -> Lease {
        let Some((first, count)) = self.find(tenant, least.div_ceil(PAGE), most.div_ceil(PAGE)) else {
            return if self.held_by(tenant) < WORTH_WAITING { Lease::UseSlots } else { Lease::Wait };
        };
        let (len, mut end) = (most.min(count * PAGE), first + count);
        (first..end).for_each(|page| self.free.remove(page));
        let left = count * PAGE - len.next_multiple_of(LINE);
        if left > remnant.left && (remnant.page.is_some() || self.spare_remnants > 0) {
            end -= 1;
            match std::mem::replace(remnant, Remnant { page: Some(end), left, last_slot: slot }) {
                Remnant { page: Some(page), last_slot, .. } => self.charge(tenant, page, last_slot),
                _ => self.spare_remnants -= 1,
            }
        }
        (first..end).for_each(|page| self.charge(tenant, page, slot));
        Lease::Granted { offset: first * PAGE, len }
    }

    /// Whether a lease of one page would be told to wait.
    pub(super) fn must_wait(&mut self, tenant: &T) -> bool {
        self.find(tenant, 1, 1).is_none() && self.held_by(tenant) >= WORTH_WAITING
    }

    /// A link will write no more. Its pages stay until they are read, or their reader has gone.
    pub(super) fn leave(&mut self, tenant: &T, remnant: &mut Remnant) {
        if let Remnant { page: Some(page), last_slot, .. } = std::mem::take(remnant) {
            self.charge(tenant, page, last_slot);
            self.spare_remnants += 1;
        }
        self.settle(|_| true);
    }

    /// The first page and the count. Readers' counts are in their caches, so they are looked at only in need.
    fn find(&mut self, tenant: &T, least: u32, most: u32) -> Option<(u32, u32)> {
        if let Some(found) = self.find_free(tenant, most, most) {
            return Some(found);
        }
        self.settle(|other| other.is(tenant));
        let found = self.find_free(tenant, most, most);
        if found.is_some() || self.held_by(tenant) >= MOST_HELD {
            return found;
        }
        self.settle(|_| true);
        self.find_free(tenant, least, most)
    }

    fn find_free(&self, tenant: &T, least: u32, most: u32) -> Option<(u32, u32)> {
        let held = self.held_by(tenant);
        let allowed = if held < MOST_HELD { self.free.count.saturating_sub(held).div_ceil(2) } else { 0 };
        (least..=most.min(allowed)).rev().find_map(|count| Some((self.free.find_row(count)?, count)))
    }

    fn held_by(&self, tenant: &T) -> u32 {
        self.accounts.iter().find(|account| account.tenant.is(tenant)).map_or(0, |account| account.pages.count)
    }

    fn charge(&mut self, tenant: &T, page: u32, last_slot: u32) {
        let index = self.accounts.iter().position(|account| account.tenant.is(tenant)).unwrap_or_else(|| {
            self.accounts.push(Account { tenant: tenant.clone(), pages: Pages::default(), settled_at: None });
            self.accounts.len() - 1
        });
        self.accounts[index].pages.insert(page);
        (self.accounts[index].settled_at, self.last_slots[page as usize]) = (None, last_slot);
    }

    /// Frees the pages that the chosen readers are done with.
    fn settle(&mut self, is_chosen: impl Fn(&T) -> bool) {
        self.accounts.retain_mut(|account| {
            if !is_chosen(&account.tenant) {
                return true;
            }
            let done = account.tenant.slots_done();
            if done.is_some() && done == std::mem::replace(&mut account.settled_at, done) {
                return true;
            }
            for page in account.pages.iter() {
                if done.is_none_or(|done| self.last_slots[page as usize].wrapping_sub(done) >= SLOTS) {
                    account.pages.remove(page);
                    self.free.insert(page);
                }
            }
            account.pages.count > 0
        });
    }
}
