//! The bound on what dropped futures hold.

use std::collections::{BTreeMap, BTreeSet};

use ringfab_providers::Receiver;

use super::Scope;
use crate::{Addr, Limits};

/// The most bytes, and the most operations, of each [`Kind`].
const MOST_BYTES: usize = 256 << 20;
const MOST_OPERATIONS: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::safe) enum Kind {
    /// On its way to a peer. The newest gives way, so the peer gets the earlier ones with no gap.
    Request,
    /// A message that its receive gave back. The oldest gives way, which is the least likely to be wanted.
    Message,
}

/// What one endpoint has for one peer, or the messages of one receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::safe) struct Group(Kind, Scope, u64);

impl Group {
    pub(in crate::safe) fn new(kind: Kind, scope: Scope, peer: Addr) -> Self {
        Self(kind, scope, if kind == Kind::Request { peer.to_raw() } else { 0 })
    }
}

/// An operation whose future has gone, and which the engine still has.
#[derive(Clone, Copy, Debug)]
pub(in crate::safe) struct Orphan {
    pub(in crate::safe) id: u64,
    pub(in crate::safe) receiver: Receiver,
    weight: usize,
}

impl Orphan {
    /// A short one weighs as much as its share of the operations, so that one sum bounds both.
    pub(super) fn new(id: u64, receiver: Receiver, bytes: usize, limits: &Limits) -> Self {
        // Requests take a record each and messages two, so a quarter of the operations always stays free.
        let most = (limits.operations / 4).clamp(1, MOST_OPERATIONS);
        // A very long one does not outweigh the bound alone, and leaves room for others.
        Self { id, receiver, weight: bytes.min(MOST_BYTES / 4).max(MOST_BYTES / most as usize) }
    }
}

/// Each kind weighs at most [`MOST_BYTES`]. The heaviest group gives way, so one peer's
/// trouble costs no other peer an operation.
#[derive(Default)]
pub(super) struct Orphans {
    /// In each group by posting order.
    all: BTreeMap<(Group, u64), Orphan>,
    /// The weight of each group.
    groups: BTreeMap<Group, usize>,
    /// The groups of each kind, by their weights.
    ranking: [BTreeSet<(usize, Group)>; 2],
    weights: [usize; 2],
}

impl Orphans {
    pub(super) fn add(&mut self, group: Group, serial: u64, orphan: Orphan) {
        self.reweigh(group, |weight| weight + orphan.weight);
        self.all.insert((group, serial), orphan);
    }

    pub(super) fn remove(&mut self, group: Group, serial: u64) -> Option<Orphan> {
        let orphan = self.all.remove(&(group, serial))?;
        self.reweigh(group, |weight| weight - orphan.weight);
        Some(orphan)
    }

    fn reweigh(&mut self, group: Group, change: impl Fn(usize) -> usize) {
        let (kind, old) = (group.0 as usize, self.groups.remove(&group).unwrap_or(0));
        self.weights[kind] = change(self.weights[kind]);
        self.ranking[kind].remove(&(old, group));
        if let new @ 1.. = change(old) {
            self.groups.insert(group, new);
            self.ranking[kind].insert((new, group));
        }
    }

    /// Takes out the one that is to give way, if there is too much of `kind`.
    pub(super) fn take_excess(&mut self, kind: Kind) -> Option<Orphan> {
        if self.weights[kind as usize] <= MOST_BYTES {
            return None;
        }
        let &(_, group) = self.ranking[kind as usize].last()?;
        let mut members = self.all.range((group, 0)..=(group, u64::MAX));
        let (&(_, serial), _) = if kind == Kind::Request { members.next_back() } else { members.next() }?;
        self.remove(group, serial)
    }
}
