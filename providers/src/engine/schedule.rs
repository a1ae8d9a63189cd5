//! Which links are polled, so that the cost of progress follows the busy ones.
//!
//! A hot link is polled in every round. An idle link that is cheap to poll is warm: one of them is
//! polled in each round, so its peer never has to ring. An idle link that costs a system call is
//! cold: it is armed, and the network reports it.

use ringfab_core::link::Link;

use super::PerPeer;
use super::peer::PeerId;
use crate::{Flags, Platform, Store};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    Nobody,
    Handshake(u32),
    Peer(PeerId),
}

/// Padded on a host, where finding one is then a shift.
#[cfg_attr(target_pointer_width = "64", repr(align(32)))]
pub(super) struct Watch {
    pub(super) owner: Owner,
    /// Its place in `order`.
    position: u32,
    /// Rounds since it last had work.
    pub(super) idle: u32,
    /// The last round in which a post flushed it.
    flushed_in: u32,
    pub(super) is_costly: bool,
    pub(super) is_armed: bool,
    /// Its owner may have something to write.
    pub(super) is_touched: bool,
    /// It has bytes that no flush has sent on.
    pub(super) is_dirty: bool,
    /// Its owner waits for room to write.
    pub(super) wants_room: bool,
}

pub(super) struct Schedule<P: Platform> {
    pub(super) watches: PerPeer<P, Watch>,
    /// The numbers of the hot links, then of the warm ones, then all others.
    order: PerPeer<P, u32>,
    pub(super) hot: u32,
    warm_end: u32,
    warm_turn: u32,
    pub(super) costly_hot: u32,
    pub(super) costly: u32,
    pub(super) round: u32,
    /// Rounds since the network was last asked, and the number at which it is asked again.
    pub(super) since_collect: u32,
    pub(super) collect_every: u32,
    /// Every link is armed, and the alarm is set.
    pub(super) is_armed: bool,
    /// The owner may have slept since the network was last asked.
    pub(super) may_have_slept: bool,
}

impl<P: Platform> Schedule<P> {
    pub(super) const fn new() -> Self {
        Self {
            watches: Store::EMPTY,
            order: Store::EMPTY,
            hot: 0,
            warm_end: 0,
            warm_turn: 0,
            costly_hot: 0,
            costly: 0,
            round: 0,
            since_collect: 0,
            collect_every: 0,
            is_armed: false,
            may_have_slept: false,
        }
    }

    /// Starts watching a link, as hot. `false` if there is no memory.
    pub(super) fn add(&mut self, link: u32, owner: Owner, is_costly: bool) -> bool {
        let watch = |owner, position| Watch {
            owner,
            position,
            idle: 0,
            flushed_in: self.round.wrapping_sub(1),
            is_costly,
            is_armed: false,
            is_touched: false,
            is_dirty: false,
            wants_room: false,
        };
        while self.watches.len() <= link as usize {
            let number = self.watches.len() as u32;
            let is_ordered = self.order.len() > number as usize || self.order.try_push(number);
            if !is_ordered || !self.watches.try_push(watch(Owner::Nobody, number)) {
                return false;
            }
        }
        self.watches[link as usize] = watch(owner, self.watches[link as usize].position);
        self.costly += u32::from(is_costly);
        self.touch(link);
        true
    }

    /// A link's handshake is over. It may have moved to a path with another cost.
    pub(super) fn hand_over(&mut self, link: u32, peer: PeerId, is_costly: bool) {
        self.remove(link);
        self.add(link, Owner::Peer(peer), is_costly);
    }

    pub(super) fn remove(&mut self, link: u32) {
        self.chill(link);
        let watch = &mut self.watches[link as usize];
        watch.owner = Owner::Nobody;
        self.costly -= u32::from(watch.is_costly);
    }

    /// The link at a place in the order: below `hot` the hot ones, below `polled` the warm ones.
    #[inline]
    pub(super) fn link_at(&self, position: u32) -> u32 {
        self.order[position as usize]
    }

    #[inline]
    pub(super) fn polled(&self) -> u32 {
        self.warm_end
    }

    pub(super) fn is_hot(&self, link: u32) -> bool {
        self.watches[link as usize].position < self.hot
    }

    #[inline]
    pub(super) fn next_warm(&mut self) -> Option<u32> {
        if self.warm_end == self.hot {
            return None;
        }
        self.warm_turn =
            if (self.hot..self.warm_end - 1).contains(&self.warm_turn) { self.warm_turn + 1 } else { self.hot };
        Some(self.link_at(self.warm_turn))
    }

    fn move_to(&mut self, link: u32, position: u32) {
        let (other, from) = (self.link_at(position), self.watches[link as usize].position);
        self.order.swap(position as usize, from as usize);
        self.watches[other as usize].position = from;
        self.watches[link as usize].position = position;
    }

    /// Makes a link hot.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn heat(&mut self, link: u32) {
        let watch = &mut self.watches[link as usize];
        watch.idle = 0;
        if watch.position >= self.hot {
            self.promote(link);
        }
    }

    #[cold]
    fn promote(&mut self, link: u32) {
        if self.watches[link as usize].position >= self.warm_end {
            self.move_to(link, self.warm_end);
            self.warm_end += 1;
        }
        self.move_to(link, self.hot);
        self.hot += 1;
        self.costly_hot += u32::from(self.watches[link as usize].is_costly);
    }

    /// Makes a hot link warm.
    pub(super) fn cool(&mut self, link: u32) {
        if self.is_hot(link) {
            self.hot -= 1;
            self.move_to(link, self.hot);
            self.costly_hot -= u32::from(self.watches[link as usize].is_costly);
        }
    }

    /// Makes a link cold.
    pub(super) fn chill(&mut self, link: u32) {
        self.cool(link);
        if self.watches[link as usize].position < self.warm_end {
            self.warm_end -= 1;
            self.move_to(link, self.warm_end);
        }
    }

    /// A link has had work, or has some: it is hot, and must be armed again before anyone sleeps.
    #[inline]
    pub(super) fn stir(&mut self, link: u32) {
        self.heat(link);
        self.watches[link as usize].is_armed = false;
        self.is_armed = false;
    }

    /// A link's owner has something to write in the next round.
    pub(super) fn touch(&mut self, link: u32) {
        self.watches[link as usize].is_touched = true;
        self.stir(link);
    }

    pub(super) fn after_pump(&mut self, link: u32, wants_room: bool, has_more: bool) {
        let watch = &mut self.watches[link as usize];
        let is_newly_blocked = wants_room && !watch.wants_room;
        (watch.wants_room, watch.is_touched) = (wants_room, has_more);
        if is_newly_blocked || has_more {
            self.stir(link);
        }
    }

    /// An inject, and the first post since the last round, leave at once. Later posts of a burst
    /// share the flush of the next round.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn after_post(&mut self, link: u32, flags: Flags, carrier: &mut impl Link) {
        let watch = &mut self.watches[link as usize];
        let is_urgent =
            !flags.contains(Flags::MORE) && (flags.contains(Flags::INJECT) || watch.flushed_in != self.round);
        if is_urgent {
            watch.flushed_in = self.round;
        }
        watch.is_dirty = !(is_urgent && carrier.flush());
        if watch.is_dirty || watch.wants_room {
            (watch.is_armed, self.is_armed) = (false, false);
        }
        watch.idle = 0;
        if watch.position >= self.hot {
            self.promote(link);
        }
    }
}
