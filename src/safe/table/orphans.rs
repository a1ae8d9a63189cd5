//! Messages whose receive was abandoned too late to be cancelled, and the receives that inherit them.
//!
//! Such a receive stays in its slot as an orphan. An heir gets a copy of its message in one of three ways:
//! - a new receive finds the orphan finished, and ends at once;
//! - a new receive finds it still filling, and waits behind it, unknown to the engine;
//! - a receive that the engine holds is recalled, and the message takes the place of its cancellation.

use std::task::Waker;

use super::super::payload::Held;
use super::{Route, Scope, Slot, Table};
use crate::{Addr, CompletionFlags, Fault, raw};

/// The messages that a receive takes.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    is_tagged: bool,
    tag: u64,
    ignore: u64,
    source: Addr,
}

impl Filter {
    #[inline]
    pub fn of(operation: &raw::Operation) -> Self {
        let &raw::Operation { tag, ignore, peer, flags, .. } = operation;
        Self { is_tagged: flags.contains(raw::Flags::TAGGED), tag, ignore, source: peer }
    }

    /// Whether it takes every message that `other` does.
    fn covers(self, other: Self) -> bool {
        let tags_agree = !self.is_tagged || (self.tag ^ other.tag | other.ignore) & !self.ignore == 0;
        self.is_tagged == other.is_tagged && tags_agree && (self.source == Addr::ANY || self.source == other.source)
    }
}

/// The tie between an orphan and its heir, which each of the two holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kin {
    #[default]
    None,
    Heir(u64),
    WaitsBehind(u64),
    RecalledFor(u64),
    /// A recall of this receive has failed, so the search for an heir moves on.
    PastRecall,
}

/// What a new receive gets from the orphans.
pub enum Inheritance {
    /// This completion, which must be routed.
    Now(raw::Completion),
    Later,
}

fn has_message(record: &raw::Completion) -> bool {
    matches!(record.fault, None | Some(Fault::Truncated))
}

impl Slot {
    /// What is known of an orphan's message.
    fn known(&self) -> Option<Filter> {
        let Some(record) = &self.outcome else { return self.entry.filter };
        let is_tagged = record.flags.contains(CompletionFlags::TAGGED);
        Some(Filter { is_tagged, tag: record.tag, ignore: 0, source: record.source })
    }
}

impl Table {
    #[inline]
    pub fn has_orphans(&self) -> bool {
        !self.orphans.is_empty()
    }

    /// Lets go of an operation whose caller has gone. The result says whether it is still under way.
    /// If so, and it is a receive, the caller must cancel it or else [`adopt`](Self::adopt).
    pub fn abandon(&mut self, id: u64) -> (bool, Option<Waker>) {
        let Some(slot) = self.slots.get(id) else { return (false, None) };
        slot.entry.route = Route::Abandoned;
        let result = (!slot.has_ended, slot.waker.take());
        if slot.has_ended {
            self.end_abandoned(id);
        }
        result
    }

    /// Lists an abandoned receive as an orphan.
    pub fn adopt(&mut self, id: u64) {
        if self.slots.get(id).is_some_and(|slot| slot.entry.filter.is_some()) && !self.orphans.contains(&id) {
            self.orphans.push(id);
            self.orphans.sort_unstable_by_key(|&id| self.slots.get(id).map(|slot| slot.serial));
        }
    }

    pub(super) fn end_abandoned(&mut self, id: u64) {
        let Some(slot) = self.slots.get(id) else { return };
        if slot.entry.filter.is_none() || !slot.outcome.as_ref().is_some_and(has_message) {
            return self.bury(id);
        }
        self.adopt(id);
        // A recall cannot be made from here, under the domain's lock. The heir's next poll makes it.
        if let Some(waker) = self.first_heir(id).and_then(|heir| self.slots.get(heir)?.waker.as_ref()) {
            waker.wake_by_ref();
        }
    }

    /// Frees an abandoned operation's slot.
    pub fn bury(&mut self, id: u64) {
        self.orphans.retain(|&orphan| orphan != id);
        self.retire(id);
    }

    /// The first free orphan whose message `filter` is sure to take, and its completion if it has ended.
    pub fn find_orphan(&mut self, scope: Scope, filter: Filter) -> Option<(u64, Option<raw::Completion>)> {
        self.orphans.iter().find_map(|&id| {
            let slot = self.slots.get(id).filter(|slot| slot.entry.scope == scope && slot.kin == Kin::None)?;
            filter.covers(slot.known()?).then_some((id, slot.outcome))
        })
    }

    /// Keeps a finished orphan from all heirs but the one that will be named to [`inherit`](Self::inherit).
    pub fn reserve_orphan(&mut self, id: u64) {
        self.orphans.retain(|&orphan| orphan != id);
    }

    /// Makes `heir`, which the engine does not know, the heir of `orphan`.
    pub fn inherit(&mut self, heir: u64, orphan: u64) -> Inheritance {
        match self.slots.get(orphan).and_then(|slot| slot.outcome) {
            Some(record) => Inheritance::Now(self.hand_down(record, heir)),
            None => {
                self.tie(orphan, heir, Kin::WaitsBehind(orphan));
                Inheritance::Later
            }
        }
    }

    /// Frees `id` from the orphan that it waits behind, if it does, and returns its cancellation.
    pub fn stop_waiting(&mut self, id: u64) -> Option<raw::Completion> {
        let slot = self.slots.get(id)?;
        let Kin::WaitsBehind(orphan) = slot.kin else { return None };
        let kind = if slot.entry.filter?.is_tagged { CompletionFlags::TAGGED } else { CompletionFlags::MESSAGE };
        self.untie(orphan, id);
        let mut record = raw::Completion::new(id, kind | CompletionFlags::RECEIVE);
        record.fault = Some(Fault::Canceled);
        Some(record)
    }

    /// Picks a posted receive for a finished orphan. The caller must cancel it, or else call
    /// [`give_up_recall`](Self::give_up_recall).
    pub fn next_recall(&mut self, scope: Scope) -> Option<u64> {
        let (orphan, heir) = (0..self.orphans.len()).find_map(|at| {
            let orphan = self.orphans[at];
            self.slots
                .get(orphan)
                .filter(|slot| slot.entry.scope == scope && slot.has_ended && slot.kin == Kin::None)?;
            Some((orphan, self.first_heir(orphan)?))
        })?;
        self.tie(orphan, heir, Kin::RecalledFor(orphan));
        Some(heir)
    }

    /// The engine has matched `heir` already, or has not yet been given it.
    pub fn give_up_recall(&mut self, heir: u64) {
        if let Some(slot) = self.slots.get(heir)
            && let Kin::RecalledFor(orphan) = slot.kin
        {
            self.untie(orphan, heir);
            self.set_kin(heir, Kin::PastRecall);
        }
    }

    pub fn allow_recall(&mut self, id: u64) {
        if self.slots.get(id).is_some_and(|slot| slot.kin == Kin::PastRecall) {
            self.set_kin(id, Kin::None);
        }
    }

    fn first_heir(&mut self, orphan: u64) -> Option<u64> {
        let slot = self.slots.get(orphan)?;
        let (scope, message) = (slot.entry.scope, slot.known()?);
        let can_inherit = |slot: &Slot| {
            let is_waiting = !slot.has_ended && slot.kin == Kin::None && slot.entry.route != Route::Abandoned;
            is_waiting && slot.entry.scope == scope && slot.entry.filter.is_some_and(|filter| filter.covers(message))
        };
        self.slots.iter().filter(|(_, slot)| can_inherit(slot)).min_by_key(|(_, slot)| slot.serial).map(|(id, _)| id)
    }

    /// Turns the end of an orphan, or the cancellation of a recalled heir, into the heir's completion.
    pub(super) fn pass_between_kin(&mut self, record: raw::Completion) -> raw::Completion {
        let id = record.context;
        let Some(slot) = self.slots.get(id) else { return record };
        match std::mem::take(&mut slot.kin) {
            Kin::Heir(heir) => {
                slot.note(&record);
                self.hand_down(record, heir)
            }
            Kin::RecalledFor(orphan) => {
                self.untie(orphan, id);
                let message = self.outcome(orphan).filter(|_| record.fault == Some(Fault::Canceled));
                message.map_or(record, |message| self.hand_down(message, id))
            }
            _ => record,
        }
    }

    /// Copies the message of the orphan that `record` is about, and frees that orphan.
    fn hand_down(&mut self, mut record: raw::Completion, heir: u64) -> raw::Completion {
        let orphan = std::mem::replace(&mut record.context, heir);
        let message = self.take_held(orphan).into_buffer();
        if let Some(slot) = self.slots.get(heir) {
            slot.kin = Kin::None;
            let fitted = if let Held::Buffer(buffer) = &mut slot.entry.held { buffer.fill_from(&message) } else { 0 };
            if fitted < record.len {
                record.overflow += (record.len - fitted) as u64;
                (record.len, record.fault) = (fitted, Some(Fault::Truncated));
            }
        }
        self.bury(orphan);
        self.spares.keep(message);
        record
    }

    fn tie(&mut self, orphan: u64, heir: u64, kin: Kin) {
        self.set_kin(orphan, Kin::Heir(heir));
        self.set_kin(heir, kin);
    }

    fn untie(&mut self, orphan: u64, heir: u64) {
        self.set_kin(orphan, Kin::None);
        self.set_kin(heir, Kin::None);
    }

    fn set_kin(&mut self, id: u64, kin: Kin) {
        if let Some(slot) = self.slots.get(id) {
            slot.kin = kin;
        }
    }
}
