//! Which links are polled, so that the cost of progress follows the busy ones.
//!
//! A hot link is polled in every round. An idle link that is cheap to poll is warm: one of them is
//! polled in each round, so its peer never has to ring. An idle link that needs a system call is
//! parked: it is armed, and the network reports it. A warm link stays armed from one sleep to the next, so going to
//! sleep costs only what has been busy since.

use ringfab_core::link::{Link, Network};

use super::debts::Debts;
use super::op::PeerId;
use super::peer::LinkId;
use crate::config::HandshakeId;
use crate::table::{Aid, Id, PerPeer, place_in};
use crate::{Flags, Storage, Store};

/// Up to this many links stay hot through a round trip's worth of idle rounds; more do not.
const FEW_WITH_SYSCALLS: u32 = 2;
const FEW_CHEAP: u32 = 4;
const PATIENCE: u32 = 256;
/// The most rounds between two looks at the parked links, when a round takes a system call and when not.
const SLOW_ROUNDS_PER_COLLECT: u32 = 32;
const CHEAP_ROUNDS_PER_COLLECT: u32 = 1024;
const ROUNDS_PER_CLOCK: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Nobody,
    Handshake(HandshakeId),
    Peer(PeerId),
}

/// Padded on a host, where finding one is then a shift.
#[cfg_attr(target_pointer_width = "64", repr(align(32)))]
struct Watch {
    owner: Owner,
    /// Its place in `order`.
    position: u32,
    /// Rounds since it last had work.
    idle: u32,
    needs_syscall: bool,
    is_armed: bool,
    /// Its owner may have something to write.
    is_touched: bool,
    /// It has bytes that no flush has sent on.
    is_dirty: bool,
    /// Some of those are held by something else than [`Flags::MORE`], and count as a debt.
    is_owing: bool,
    /// Its owner waits for room to write.
    wants_room: bool,
}

impl Watch {
    /// Notes the outcome of a flush.
    #[inline(always)]
    fn set_dirty(&mut self, is_dirty: bool, debts: &mut Debts) {
        self.is_dirty = is_dirty;
        debts.set(&mut self.is_owing, is_dirty);
    }
}

/// - A link that is touched or dirty is hot, unless it is armed.
/// - `is_armed` is cleared by whatever undoes the arming of a link.
/// - The one link of a [minimal](Storage::MINIMAL) engine is always hot, and `order` is not kept.
pub(super) struct Schedule<S: Storage> {
    watches: PerPeer<S, Watch>,
    /// The hot links, then the warm ones, then all others.
    order: PerPeer<S, LinkId>,
    hot: u32,
    /// The warm links from here on are armed.
    unarmed_end: Aid<S, u32>,
    warm_end: u32,
    warm_turn: u32,
    /// The links that need a system call, and those of them that are hot.
    with_syscalls: u32,
    hot_with_syscalls: u32,
    /// Rounds since the network was last asked, and the number at which it is asked again.
    since_collect: u32,
    collect_every: u32,
    /// Every link is armed, and the alarm is set.
    is_armed: bool,
    /// The owner may have slept since the network was last asked.
    may_have_slept: bool,
    pub(super) debts: Debts,
}

impl<S: Storage> Schedule<S> {
    pub(super) const fn new() -> Self {
        Self {
            watches: Store::EMPTY,
            order: Store::EMPTY,
            hot: 0,
            unarmed_end: Aid::new(0),
            warm_end: 0,
            warm_turn: 0,
            with_syscalls: 0,
            hot_with_syscalls: 0,
            since_collect: 0,
            collect_every: 0,
            is_armed: false,
            may_have_slept: false,
            debts: Debts::NONE,
        }
    }

    #[inline(always)]
    fn watch(&mut self, id: LinkId) -> &mut Watch {
        let place = place_in(&self.watches, id);
        &mut self.watches[place]
    }

    /// Starts watching a link, as hot. `false` if there is no memory.
    pub(super) fn add(&mut self, id: LinkId, owner: Owner, needs_syscall: bool) -> bool {
        let (is_armed, is_touched, is_dirty, wants_room) = (false, false, false, false);
        let watch = |owner, position| Watch {
            owner,
            position,
            idle: 0,
            needs_syscall,
            is_armed,
            is_touched,
            is_dirty,
            is_owing: false,
            wants_room,
        };
        if S::MINIMAL {
            (self.hot, self.warm_end) = (1, 1);
            let Some(own) = crate::table::grow_to(&mut self.watches, 0, || watch(owner, 0)) else { return false };
            *own = watch(owner, 0);
            self.touch(id);
            return true;
        }
        while self.watches.len() <= id.index() {
            let next = self.watches.len();
            let is_ordered = self.order.len() > next || self.order.try_push(LinkId::at(next));
            if !is_ordered || !self.watches.try_push(watch(Owner::Nobody, next as u32)) {
                return false;
            }
        }
        *self.watch(id) = watch(owner, self.watch(id).position);
        self.with_syscalls += u32::from(needs_syscall);
        self.touch(id);
        true
    }

    #[inline]
    pub(super) fn is_costly(&self, id: LinkId) -> bool {
        self.watches[id.index()].needs_syscall
    }

    pub(super) fn set_cost(&mut self, id: LinkId, needs_syscall: bool) {
        if !S::MINIMAL {
            self.park(id);
            self.with_syscalls -= u32::from(self.watch(id).needs_syscall);
            self.with_syscalls += u32::from(needs_syscall);
        }
        self.watch(id).needs_syscall = needs_syscall;
        self.touch(id);
    }

    /// Returns its owner.
    pub(super) fn remove(&mut self, id: LinkId) -> Owner {
        if S::MINIMAL {
            (self.hot, self.warm_end) = (0, 0);
            return core::mem::replace(&mut self.watch(id).owner, Owner::Nobody);
        }
        self.park(id);
        self.debts.set(&mut self.watches[id.index()].is_owing, false);
        self.with_syscalls -= u32::from(self.watch(id).needs_syscall);
        core::mem::replace(&mut self.watch(id).owner, Owner::Nobody)
    }

    #[inline]
    pub(super) fn owner(&self, id: LinkId) -> Owner {
        self.watches.get(id.index()).map_or(Owner::Nobody, |watch| watch.owner)
    }

    /// The link at a place in the order: below `hot` the hot ones, below `polled` the warm ones.
    #[inline]
    pub(super) fn link_at(&self, position: u32) -> LinkId {
        if S::MINIMAL { LinkId::FIRST } else { self.order[position as usize] }
    }

    #[inline]
    pub(super) fn hot(&self) -> u32 {
        self.hot
    }

    #[inline]
    pub(super) fn polled(&self) -> u32 {
        self.warm_end
    }

    /// The polled links from this place on are known to be armed.
    #[inline]
    pub(super) fn unarmed(&self) -> u32 {
        self.unarmed_end.get().map_or(self.warm_end, |end| *end)
    }

    #[inline]
    fn set_unarmed(&mut self, end: u32) {
        self.unarmed_end.get_mut().into_iter().for_each(|it| *it = end);
    }

    #[inline]
    pub(super) fn next_warm(&mut self) -> Option<LinkId> {
        if S::MINIMAL || self.warm_end == self.hot {
            return None;
        }
        self.warm_turn =
            if (self.hot..self.warm_end - 1).contains(&self.warm_turn) { self.warm_turn + 1 } else { self.hot };
        Some(self.link_at(self.warm_turn))
    }

    /// The peer of a link that is cheap to poll and has nothing to write.
    #[inline(always)]
    pub(super) fn plain_peer(&mut self, id: LinkId) -> Option<PeerId> {
        let watch = self.watch(id);
        let is_plain = !(watch.needs_syscall | watch.is_dirty | watch.is_touched | watch.wants_room);
        if is_plain && let Owner::Peer(peer) = watch.owner { Some(peer) } else { None }
    }

    /// Whether its owner has asked to write.
    #[inline]
    pub(super) fn is_due_to_write(&mut self, id: LinkId) -> bool {
        self.watch(id).is_touched || self.watch(id).wants_room
    }

    /// Whether its owner has something to do that needs no news from the link.
    pub(super) fn is_touched(&self, id: LinkId) -> bool {
        self.watches[id.index()].is_touched
    }

    fn move_to(&mut self, id: LinkId, position: u32) {
        let (other, from) = (self.link_at(position), self.watch(id).position);
        self.order.swap(position as usize, from as usize);
        self.watch(other).position = from;
        self.watch(id).position = position;
    }

    /// Makes a link hot.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn heat(&mut self, id: LinkId) {
        if S::MINIMAL {
            return;
        }
        let watch = &mut self.watches[id.index()];
        watch.idle = 0;
        if !S::MINIMAL && watch.position >= self.hot {
            self.promote(id);
        }
    }

    #[cold]
    fn promote(&mut self, id: LinkId) {
        if self.watch(id).position >= self.warm_end {
            self.move_to(id, self.warm_end);
            self.warm_end += 1;
        }
        if let Some(&end) = self.unarmed_end.get()
            && self.watch(id).position >= end
        {
            self.move_to(id, end);
            self.set_unarmed(end + 1);
        }
        self.move_to(id, self.hot);
        self.hot += 1;
        self.hot_with_syscalls += u32::from(self.watch(id).needs_syscall);
    }

    /// Makes a hot link warm.
    fn cool(&mut self, id: LinkId) {
        if self.watch(id).position < self.hot {
            self.hot -= 1;
            self.move_to(id, self.hot);
            self.hot_with_syscalls -= u32::from(self.watch(id).needs_syscall);
        }
    }

    fn park(&mut self, id: LinkId) {
        self.cool(id);
        if let Some(&end) = self.unarmed_end.get()
            && self.watch(id).position < end
        {
            self.move_to(id, end - 1);
            self.set_unarmed(end - 1);
        }
        if self.watch(id).position < self.warm_end {
            self.warm_end -= 1;
            self.move_to(id, self.warm_end);
        }
    }

    /// A link has had work, or has some: it is hot, and must be armed again before anyone sleeps.
    #[inline]
    pub(super) fn activate(&mut self, id: LinkId) {
        self.heat(id);
        (self.watch(id).is_armed, self.is_armed) = (false, false);
    }

    /// A link's owner has something to write in the next round.
    pub(super) fn touch(&mut self, id: LinkId) {
        self.watch(id).is_touched = true;
        self.activate(id);
    }

    /// A poll has found nothing.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn note_idle(&mut self, id: LinkId, link: &mut impl Link) {
        if S::MINIMAL {
            return;
        }
        let watch = &mut self.watches[id.index()];
        watch.idle = watch.idle.saturating_add(1);
        if !watch.needs_syscall {
            if self.hot > FEW_CHEAP && watch.idle > PATIENCE / self.hot {
                self.cool(id);
            }
        } else if (watch.idle > PATIENCE || self.hot_with_syscalls > FEW_WITH_SYSCALLS) && self.arm(id, link, true) {
            self.park(id);
        }
    }

    /// An earlier arming holds only if the network `reports_ready`: if not, a wake-up may have used it up unseen.
    #[inline(never)]
    pub(super) fn arm(&mut self, id: LinkId, link: &mut impl Link, reports_ready: bool) -> bool {
        let watch = &mut self.watches[id.index()];
        watch.is_armed &= reports_ready;
        if !watch.is_armed && !watch.is_touched {
            watch.set_dirty(watch.is_dirty && !link.flush(), &mut self.debts);
            watch.is_armed = link.arm(watch.wants_room);
        }
        let is_armed = watch.is_armed;
        if !is_armed && watch.position >= self.hot {
            self.heat(id);
        }
        is_armed
    }

    #[inline]
    pub(super) fn is_armed(&self) -> bool {
        self.is_armed
    }

    /// Every link has been armed.
    pub(super) fn note_armed(&mut self) {
        self.set_unarmed(self.hot);
        (self.is_armed, self.may_have_slept) = (true, true);
    }

    /// The alarm has to move, or has rung.
    pub(super) fn disarm(&mut self) {
        self.is_armed = false;
    }

    #[inline(always)]
    pub(super) fn flush(&mut self, id: LinkId, link: &mut impl Link) {
        self.watches[id.index()].set_dirty(!link.flush(), &mut self.debts);
    }

    /// Input was taken that needs no answer.
    #[inline(always)]
    pub(super) fn after_input(&mut self, id: LinkId, link: &mut impl Link) {
        let is_dirty = !link.flush();
        let watch = &mut self.watches[id.index()];
        watch.set_dirty(is_dirty, &mut self.debts);
        (watch.is_armed, self.is_armed) = (false, false);
        watch.idle = 0;
        if !S::MINIMAL && watch.position >= self.hot {
            self.promote(id);
        }
    }

    /// A link that `may_gather` can keep a burst that is still growing.
    #[inline]
    pub(super) fn flush_if_dirty(&mut self, id: LinkId, link: &mut impl Link, may_gather: bool) {
        let watch = &mut self.watches[id.index()];
        if watch.is_dirty {
            watch.set_dirty(!if may_gather { link.flush_or_gather(false) } else { link.flush() }, &mut self.debts);
        }
    }

    /// A link's owner has written what it could.
    pub(super) fn after_writing(&mut self, id: LinkId, wants_room: bool, has_more: bool) {
        let watch = self.watch(id);
        let is_newly_blocked = wants_room && !watch.wants_room;
        (watch.wants_room, watch.is_touched) = (wants_room, has_more);
        if is_newly_blocked || has_more {
            self.activate(id);
        }
    }

    /// A post leaves in its call, unless it says that more follow, or its link `may_gather` and does.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn after_post(&mut self, id: LinkId, flags: Flags, link: &mut impl Link, may_gather: bool) {
        let watch = &mut self.watches[id.index()];
        if flags.contains(Flags::MORE) {
            watch.is_dirty = true;
        } else {
            watch.set_dirty(!if may_gather { link.flush_or_gather(true) } else { link.flush() }, &mut self.debts);
        }
        if watch.is_dirty || watch.wants_room {
            (watch.is_armed, self.is_armed) = (false, false);
        }
        watch.idle = 0;
        if !S::MINIMAL && watch.position >= self.hot {
            self.promote(id);
        }
    }

    #[inline(always)]
    pub(super) fn start_round(&mut self) {
        self.since_collect += 1;
    }

    /// Whether to ask the network about the parked links and the ports.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn should_collect(&self, is_busy: bool, network: &mut impl Network) -> bool {
        if self.with_syscalls > self.hot_with_syscalls && self.since_collect > self.collect_every {
            return true;
        }
        if is_busy {
            return self.since_collect.is_multiple_of(64) && network.is_collect_due();
        }
        // An owner that polls many times between two collects can spare most readings of the clock.
        let reads_clock = self.since_collect < ROUNDS_PER_CLOCK || self.since_collect.is_multiple_of(ROUNDS_PER_CLOCK);
        self.may_have_slept || self.polled() == 0 || (reads_clock && network.is_collect_due())
    }

    /// Says how many warm links are still to be polled: after a long pause, a caller expects one
    /// round to find whatever has come.
    pub(super) fn after_collect(&mut self, is_busy: bool) -> u32 {
        let most = if self.hot_with_syscalls > 0 { SLOW_ROUNDS_PER_COLLECT } else { CHEAP_ROUNDS_PER_COLLECT };
        self.collect_every = if is_busy { 0 } else { (2 * self.collect_every + 1).min(most) };
        let unvisited = (self.polled() - self.hot).saturating_sub(core::mem::take(&mut self.since_collect));
        match self.unarmed() - self.hot {
            _ if core::mem::take(&mut self.may_have_slept) => 0,
            // The network has just spoken for those that are armed.
            unarmed if S::GROWS && unarmed < unvisited => {
                self.warm_turn = self.warm_end;
                unarmed
            }
            _ => unvisited,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::{Bench, Small};

    #[test]
    fn an_idle_link_is_parked_only_if_polling_it_needs_a_system_call() {
        let (mut schedule, mut link) = (Schedule::<Small>::new(), Bench::default());
        let [cheap, costly] = [0, 1].map(LinkId::at);
        for id in [cheap, costly] {
            assert!(schedule.add(id, Owner::Nobody, id == costly));
            schedule.after_writing(id, false, false);
            (0..=PATIENCE).for_each(|_| schedule.note_idle(id, &mut link));
        }
        assert_eq!((schedule.polled(), schedule.link_at(0)), (1, cheap));
        schedule.note_armed();
        schedule.touch(costly);
        assert_eq!((schedule.hot(), schedule.is_armed(), schedule.arm(costly, &mut link, true)), (2, false, false));
    }

    #[test]
    fn a_post_with_more_to_follow_is_flushed_later() {
        let (mut schedule, mut link) = (Schedule::<Small>::new(), Bench::default());
        schedule.add(LinkId::FIRST, Owner::Nobody, false);
        schedule.after_post(LinkId::FIRST, Flags::MORE, &mut link, true);
        assert_eq!((link.flushes, schedule.debts.review()), (0, false));
        (0..2).for_each(|_| schedule.flush_if_dirty(LinkId::FIRST, &mut link, true));
        assert_eq!(link.flushes, 1);
    }

    #[test]
    fn every_post_of_a_burst_is_flushed_in_its_call() {
        let (mut schedule, mut link) = (Schedule::<Small>::new(), Bench::default());
        schedule.add(LinkId::FIRST, Owner::Nobody, false);
        (0..3).for_each(|_| schedule.after_post(LinkId::FIRST, Flags::empty(), &mut link, true));
        assert_eq!(link.flushes, 3);
    }
}
