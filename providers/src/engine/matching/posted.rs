//! Posted receives, and finding the one that a message belongs to.
//!
//! A new receive joins a plain line. While messages suit the first in line, that is all there is to
//! it. A receive that a message passes over is hashed, once, so matching takes constant time on
//! average however many wait.
//!
//! Receives that ignore the same bits, and agree on whether they name a sender, form a class. A
//! message looks once in each class and takes the earliest hit. MPI libraries always ignore a few
//! protocol bits, so this serves them as well as exact tags.

use ringfab_core::Addr;

use super::buckets::{Buckets, hash_of};
use crate::Storage;
use crate::engine::op::{Envelope, Filter, List, MAIN, Op, OpId, Stage};

const CLASSES: usize = if cfg!(all(target_os = "none", target_pointer_width = "32")) { 1 } else { 4 };

#[derive(Clone, Copy)]
struct Class {
    ignore: u64,
    receives: u32,
    is_directed: bool,
}

/// The tagged or the untagged receives of one queue.
#[derive(Clone, Copy)]
pub(super) struct Posted {
    /// Each was posted after every receive that was passed over.
    line: List<MAIN>,
    passed_over: u32,
    /// A bit for each class that has receives.
    active: u8,
    classes: [Class; CLASSES],
    /// Those for which there was no class left.
    unclassed: List<MAIN>,
}

fn is_directed(filter: &Filter) -> bool {
    filter.wanted.sender != Addr::ANY
}

impl Posted {
    pub(super) const EMPTY: Self = Self {
        line: List::EMPTY,
        passed_over: 0,
        active: 0,
        classes: [Class { ignore: 0, receives: 0, is_directed: false }; CLASSES],
        unclassed: List::EMPTY,
    };

    /// `false` if no receive names its sender.
    pub(super) fn may_have_directed(&self, ops: &[Op]) -> bool {
        self.classes.iter().any(|class| class.is_directed && class.receives > 0)
            || self.line.iter(ops).chain(self.unclassed.iter(ops)).any(|id| is_directed(&ops[id].receive().filter))
    }

    /// Adds the latest receive.
    #[inline(always)]
    pub(super) fn add(&mut self, ops: &mut [Op], id: OpId) {
        ops[id].stage = Stage::Posted;
        self.line.push_back(ops, id);
    }

    /// Puts a receive back in its old place in posting order.
    pub(super) fn restore<S: Storage>(&mut self, ops: &mut [Op], buckets: &mut Buckets<S>, id: OpId) {
        if S::WALKS {
            ops[id].stage = Stage::Posted;
            return self.line.insert_in_order(ops, id);
        }
        while self.line.first().is_some_and(|first| ops[first].order < ops[id].order) {
            self.pass_over(ops, buckets);
        }
        ops[id].stage = Stage::Posted;
        self.index(ops, buckets, id);
    }

    pub(super) fn remove<S: Storage>(&mut self, ops: &mut [Op], buckets: &mut Buckets<S>, id: OpId) {
        ops[id].stage = Stage::Loose;
        let class = if S::WALKS { None } else { ops[id].receive_mut().class.take() };
        let Some(at) = class else { return self.line.remove(ops, id) };
        self.passed_over -= 1;
        let Some(class) = self.classes.get_mut(usize::from(at)) else { return self.unclassed.remove(ops, id) };
        class.receives -= 1;
        if class.receives == 0 {
            self.active &= !(1 << at);
        }
        buckets.remove(ops, id);
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.passed_over == 0 && self.line.is_empty()
    }

    /// The earliest receive, if that is known at no cost.
    #[inline(always)]
    pub(super) fn first(&self) -> Option<OpId> {
        if self.passed_over != 0 {
            core::hint::cold_path();
            return None;
        }
        self.line.first()
    }

    /// Removes a receive if it is the first in line, and leaves its stage to the caller.
    #[inline(always)]
    pub(super) fn remove_if_first(&mut self, ops: &mut [Op], id: OpId) -> bool {
        (self.line.first() == Some(id)).then(|| self.line.remove_first(ops, id)).is_some()
    }

    /// The earliest receive that takes a message, and `is_free` to.
    pub(super) fn find<S: Storage>(
        &mut self,
        ops: &mut [Op],
        buckets: &mut Buckets<S>,
        message: &Envelope,
        is_free: impl Fn(&[Op], &Filter) -> bool,
    ) -> Option<OpId> {
        let takes = |ops: &[Op], id: OpId| {
            let filter = &ops[id].receive().filter;
            filter.takes(message) && is_free(ops, filter)
        };
        let first_in = |list: List<MAIN>| list.iter(ops).find(|id| takes(ops, *id));
        if S::WALKS {
            return first_in(self.line);
        }
        let mut earliest = first_in(self.unclassed);
        let mut active = self.active;
        while let Some(class) = self.classes.get(active.trailing_zeros() as usize) {
            active &= active - 1;
            let sender = if class.is_directed { message.sender } else { Addr::ANY };
            if let Some(id) = first_in(buckets.bucket(hash_of(message, class.ignore, sender)))
                && earliest.is_none_or(|earliest| ops[id].order < ops[earliest].order)
            {
                earliest = Some(id);
            }
        }
        if earliest.is_some() {
            return earliest;
        }
        while !takes(ops, self.line.first()?) {
            self.pass_over(ops, buckets);
        }
        self.line.first()
    }

    fn pass_over<S: Storage>(&mut self, ops: &mut [Op], buckets: &mut Buckets<S>) {
        if let Some(first) = self.line.pop_front(ops) {
            self.index(ops, buckets, first);
        }
    }

    fn index<S: Storage>(&mut self, ops: &mut [Op], buckets: &mut Buckets<S>, id: OpId) {
        let receive = ops[id].receive_mut();
        let (Filter { wanted, ignore }, is_directed) = (receive.filter, is_directed(&receive.filter));
        let is_same = |class: &Class| class.ignore == ignore && class.is_directed == is_directed;
        let at = self.classes.iter().position(is_same).unwrap_or(self.active.trailing_ones() as usize);
        self.passed_over += 1;
        receive.class = Some(at as u8);
        let Some(class) = self.classes.get_mut(at) else { return self.unclassed.insert_in_order(ops, id) };
        *class = Class { ignore, is_directed, receives: class.receives + 1 };
        self.active |= 1 << at;
        buckets.insert(ops, id, hash_of(&wanted, ignore, wanted.sender));
    }
}
