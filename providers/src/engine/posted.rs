//! Posted receives, and finding the one that a message belongs to.
//!
//! A new receive joins a plain line. While messages suit the first in line, that is all there is to
//! it. A receive that a message passes over is hashed, once, so matching takes constant time on
//! average however many wait.
//!
//! Receives that ignore the same bits, and agree on whether they name a sender, form a class. A
//! message looks once in each class and takes the earliest hit. MPI libraries always ignore a few
//! protocol bits, so this serves them as well as exact tags.

use core::hint::cold_path;

use ringfab_core::Addr;

use super::buckets::Buckets;
use super::list::{List, MAIN};
use super::matching::Envelope;
use super::op::{Op, OpId, Stage};
use crate::Platform;

const CLASSES: usize = 4;
/// The class of receives for which there is no other; they go in a list.
const UNCLASSED: u8 = CLASSES as u8;
/// The class of receives that are still in line.
const IN_LINE: u8 = u8::MAX;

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
    unclassed: List<MAIN>,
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
            || self.line.iter(ops).chain(self.unclassed.iter(ops)).any(|id| ops[id].address != Addr::ANY)
    }

    /// Adds the latest receive.
    #[inline(always)]
    pub(super) fn add(&mut self, ops: &mut [Op], id: OpId) {
        (ops[id].class, ops[id].state) = (IN_LINE, Stage::Posted);
        self.line.push_back(ops, id);
    }

    /// Puts a receive back in its old place in posting order.
    pub(super) fn restore<P: Platform>(&mut self, ops: &mut [Op], buckets: &mut Buckets<P>, id: OpId) {
        while let Some(first) = self.line.first().filter(|first| ops[*first].order < ops[id].order) {
            self.line.remove(ops, first);
            self.index(ops, buckets, first);
        }
        ops[id].state = Stage::Posted;
        self.index(ops, buckets, id);
    }

    #[inline(always)]
    pub(super) fn remove<P: Platform>(&mut self, ops: &mut [Op], buckets: &mut Buckets<P>, id: OpId) {
        ops[id].state = Stage::Loose;
        if ops[id].class == IN_LINE { self.line.remove(ops, id) } else { self.unindex(ops, buckets, id) }
    }

    /// Removes the receive that [`Posted::find`] just gave, and leaves its stage to the caller.
    #[inline(always)]
    pub(super) fn remove_found<P: Platform>(&mut self, ops: &mut [Op], buckets: &mut Buckets<P>, id: OpId) {
        if ops[id].class == IN_LINE {
            self.line.remove_first(ops, id);
        } else {
            cold_path();
            self.unindex(ops, buckets, id);
        }
    }

    /// The earliest receive that suits a message.
    #[inline(always)]
    pub(super) fn find<P: Platform>(
        &mut self,
        ops: &mut [Op],
        buckets: &mut Buckets<P>,
        message: Envelope,
    ) -> Option<OpId> {
        if self.passed_over == 0 && message.is_wanted_by(ops.get(self.line.head.0 as usize)?) {
            return Some(self.line.head);
        }
        cold_path();
        // Taken apart, so that the path above keeps it in registers.
        self.search(ops, buckets, (message.queue, message.is_tagged), (message.tag, message.sender))
    }

    #[inline(never)]
    fn search<P: Platform>(
        &mut self,
        ops: &mut [Op],
        buckets: &mut Buckets<P>,
        (queue, is_tagged): (u32, bool),
        (tag, sender): (u64, Addr),
    ) -> Option<OpId> {
        let message = Envelope { queue, is_tagged, tag, sender };
        let first_in = |list: List<MAIN>| list.iter(ops).find(|id| message.suits(&ops[*id]));
        let mut earliest = first_in(self.unclassed);
        let mut active = self.active;
        while let Some(class) = self.classes.get(active.trailing_zeros() as usize) {
            active &= active - 1;
            let sender = if class.is_directed { message.sender } else { Addr::ANY };
            if let Some(id) = first_in(buckets.bucket(message.hash(class.ignore, sender)))
                && earliest.is_none_or(|earliest| ops[id].order < ops[earliest].order)
            {
                earliest = Some(id);
            }
        }
        while earliest.is_none() {
            let first = self.line.first()?;
            if message.is_wanted_by(&ops[first]) {
                return Some(first);
            }
            self.line.remove(ops, first);
            self.index(ops, buckets, first);
        }
        earliest
    }

    fn index<P: Platform>(&mut self, ops: &mut [Op], buckets: &mut Buckets<P>, id: OpId) {
        let op = &mut ops[id];
        let (ignore, is_directed) = (op.ignore, op.address != Addr::ANY);
        let is_same = |class: &Class| class.ignore == ignore && class.is_directed == is_directed;
        let at = self.classes.iter().position(is_same).unwrap_or(self.active.trailing_ones() as usize);
        self.passed_over += 1;
        let Some(class) = self.classes.get_mut(at) else {
            op.class = UNCLASSED;
            return self.unclassed.insert_in_order(ops, id);
        };
        *class = Class { ignore, is_directed, receives: class.receives + 1 };
        self.active |= 1 << at;
        (op.class, op.hash) = (at as u8, Envelope::of(op, Addr::ANY).hash(ignore, op.address));
        buckets.insert(ops, id);
    }

    #[inline(never)]
    fn unindex<P: Platform>(&mut self, ops: &mut [Op], buckets: &mut Buckets<P>, id: OpId) {
        self.passed_over -= 1;
        let at = ops[id].class;
        let Some(class) = self.classes.get_mut(usize::from(at)) else { return self.unclassed.remove(ops, id) };
        class.receives -= 1;
        if class.receives == 0 {
            self.active &= !(1 << at);
        }
        buckets.remove(ops, id);
    }
}
