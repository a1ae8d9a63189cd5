//! The [`Matcher`]: which message goes to which receive. It moves no bytes.

mod announced;
mod buckets;
mod capture;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;
mod views;

use ringfab_core::{Addr, Fault};

use self::announced::Announced;
use self::buckets::Buckets;
use self::posted::Posted;
use self::unexpected::{ARRIVED, Indices, Unexpected};
use super::op::{
    Arrival, Envelope, FROM_PEER, FreeList, List, MAIN, Mode, ORDER, Op, OpId, PeerId, Pool, Receive, Role, Sorter,
    Stage,
};
use crate::config::MatchQueueId;
use crate::table::{EndpointSlab, Id, PerPeer, Slab, grow_to, index_of, mix};
use crate::{Flags, QueueId, SetupError, Storage, Store};

/// The tagged or the untagged half of a queue.
#[derive(Clone, Copy)]
struct Half {
    posted: Posted,
    unexpected: Unexpected,
}

struct Queue {
    halves: [Half; 2],
    min_multi_receive: usize,
    users: u32,
    /// Where the receives of a shared queue are reported while it has no endpoint.
    fallback: Option<QueueId>,
}

#[derive(Clone, Copy)]
struct Sender {
    /// Its unexpected and claimed messages.
    messages: List<FROM_PEER>,
    /// Those whose match may be undone.
    captures: List<ORDER>,
    capture_count: u32,
}

/// - No posted receive could take an unexpected message.
/// - A message goes to the earliest receive that takes it, and a receive gets the oldest such message.
/// - A message that is matched and whole is ended in the pool, to be delivered. One that needs a
///   clear to send waits in [`Matcher::next_to_clear`].
pub(super) struct Matcher<S: Storage> {
    queues: EndpointSlab<S, MatchQueueId, Queue>,
    posted: Buckets<S>,
    unexpected: Indices<S>,
    announced: Announced<S>,
    /// A minimal engine does without.
    by_peer: PerPeer<S, Sender>,
    /// For each sender's `messages`.
    sorter: Sorter<S>,
    /// The captures of all senders. A matched message is in no sender's `messages`, so those links are free.
    captures: List<FROM_PEER>,
    /// How many messages are withheld, or have a match that may be undone.
    unsettled: u32,
    /// A capture or a message that it may starve has come since the last question.
    has_contest: bool,
    to_clear: List<MAIN>,
    serial: u64,
}

/// The posted receives of one queue, for a run of short messages.
pub(super) struct Receives<'a, S: Storage> {
    halves: &'a mut [Half; 2],
    buckets: &'a mut Buckets<S>,
}

impl<S: Storage> Receives<'_, S> {
    /// The receive for a message that has no record.
    #[inline(always)]
    pub(super) fn find<'o>(&mut self, ops: &'o mut [Op], message: Envelope) -> Option<(OpId, &'o mut Receive)> {
        let Envelope { queue, is_tagged, tag, sender } = message;
        match self.halves[usize::from(is_tagged)].posted.first() {
            Some(id) if ops[id].receive().filter.takes_in_half(&message) => Some((id, ops[id].receive_mut())),
            _ => {
                core::hint::cold_path();
                // Taken apart, so that the path above keeps it in registers.
                let id = Self::search(self.halves, self.buckets, ops, (queue, is_tagged), (tag, sender))?;
                Some((id, ops[id].receive_mut()))
            }
        }
    }

    #[inline(never)]
    fn search(
        halves: &mut [Half; 2],
        buckets: &mut Buckets<S>,
        ops: &mut [Op],
        (queue, is_tagged): (MatchQueueId, bool),
        (tag, sender): (u64, Addr),
    ) -> Option<OpId> {
        halves[usize::from(is_tagged)].find_posted(ops, buckets, &Envelope { queue, is_tagged, tag, sender }, None)
    }

    /// Frees the receive that [`Receives::find`] gave.
    #[inline(always)]
    pub(super) fn free(&mut self, ops: &mut [Op], free: &mut FreeList, is_tagged: bool, id: OpId) {
        let posted = &mut self.halves[usize::from(is_tagged)].posted;
        if posted.remove_if_first(ops, id) {
            free.give_back(ops, id);
        } else {
            core::hint::cold_path();
            Self::free_passed_over(posted, self.buckets, ops, free, id);
        }
    }

    #[inline(never)]
    fn free_passed_over(posted: &mut Posted, buckets: &mut Buckets<S>, ops: &mut [Op], free: &mut FreeList, id: OpId) {
        posted.remove(ops, buckets, id);
        free.give_back(ops, id);
    }
}

impl Half {
    #[inline(always)]
    fn add_receive<S: Storage>(&mut self, ops: &mut [Op], id: OpId, ignore: u64, serial: &mut u64) {
        *serial += 1;
        ops[id].order = *serial;
        self.posted.add(ops, id);
        if !S::WALKS {
            self.unexpected.expect_ignored(ignore);
        }
    }

    #[inline]
    fn find_posted<S: Storage>(
        &mut self,
        ops: &mut [Op],
        buckets: &mut Buckets<S>,
        envelope: &Envelope,
        message: Option<OpId>,
    ) -> Option<OpId> {
        let is_free =
            |ops: &[Op], filter: &_| S::PLAIN || message.is_none_or(|id| self.unexpected.is_in_turn(ops, id, filter));
        if self.posted.is_empty() { None } else { self.posted.find(ops, buckets, envelope, is_free) }
    }
}

#[inline(always)]
fn half<'a, S: Storage>(queues: &'a mut EndpointSlab<S, MatchQueueId, Queue>, of: &Envelope) -> &'a mut Half {
    &mut queues[of.queue].halves[usize::from(of.is_tagged)]
}

impl<S: Storage> Matcher<S> {
    pub(super) const fn new() -> Self {
        Self {
            queues: Slab::new(),
            posted: Buckets::new(),
            unexpected: Indices::new(),
            announced: Announced::new(),
            by_peer: Store::EMPTY,
            sorter: Sorter::new(),
            captures: List::EMPTY,
            unsettled: 0,
            has_contest: false,
            to_clear: List::EMPTY,
            serial: 0,
        }
    }

    pub(super) fn open_queue(&mut self) -> Result<MatchQueueId, SetupError> {
        let halves = [Half { posted: Posted::EMPTY, unexpected: Unexpected::EMPTY }; 2];
        let queue = Queue { halves, min_multi_receive: 64, users: 0, fallback: None };
        let has_buckets = (S::WALKS && S::PLAIN) || (self.posted.reserve() && self.unexpected.buckets.reserve());
        has_buckets.then(|| self.queues.insert(queue)).flatten().ok_or(SetupError::NoResources)
    }

    /// The queue must hold no operation.
    pub(super) fn close_queue(&mut self, queue: MatchQueueId) {
        self.queues.remove(queue);
    }

    /// How many endpoints take from a queue, if it is open.
    pub(super) fn users(&mut self, queue: MatchQueueId) -> Option<&mut u32> {
        Some(&mut self.queues.get_mut(queue)?.users)
    }

    pub(super) fn fallback(&self, queue: MatchQueueId) -> Option<QueueId> {
        self.queues[queue].fallback
    }

    /// Returns the one that it had.
    pub(super) fn set_fallback(&mut self, queue: MatchQueueId, fallback: Option<QueueId>) -> Option<QueueId> {
        core::mem::replace(&mut self.queues[queue].fallback, fallback)
    }

    /// Whether a queue has messages whose sender's record has gone.
    pub(super) fn has_strays(&self, ops: &[Op], queue: MatchQueueId) -> bool {
        if S::MINIMAL {
            return ops.iter().any(|op| op.stage == Stage::Unexpected && op.peer.is_none());
        }
        self.queues[queue].halves.iter().any(|half| half.unexpected.has_strays())
    }

    pub(super) fn min_multi_receive(&self, queue: MatchQueueId) -> Option<usize> {
        Some(self.queues.get(queue)?.min_multi_receive)
    }

    pub(super) fn set_min_multi_receive(&mut self, queue: MatchQueueId, bytes: usize) {
        self.queues[queue].min_multi_receive = bytes;
    }

    /// Posts a receive, for which the pool has room, unless a message may be waiting for it.
    #[inline(always)]
    pub(super) fn post_at_once(&mut self, ops: &mut Pool<S>, receive: Receive) -> bool {
        let (half, ignore) = (half::<S>(&mut self.queues, &receive.filter.wanted), receive.filter.ignore);
        if half.unexpected.first().is_some() {
            return false;
        }
        let (ops, free) = ops.split();
        let id = free.take(ops, Role::Receive(receive), None);
        half.add_receive::<S>(ops, id, ignore, &mut self.serial);
        true
    }

    /// Posts a receive, and gives it what has arrived. Only messages of `only_from` can suit it, if that is given.
    pub(super) fn post(&mut self, ops: &mut Pool<S>, id: OpId, only_from: Option<PeerId>) {
        if !ops[id].receive().is_multi::<S>()
            && let Some(message) = self.find_unexpected(ops, id, only_from)
        {
            self.serial += 1;
            ops[id].order = self.serial;
            return self.take(ops, id, message);
        }
        let filter = ops[id].receive().filter;
        half::<S>(&mut self.queues, &filter.wanted).add_receive::<S>(ops, id, filter.ignore, &mut self.serial);
        if ops[id].receive().is_multi::<S>() {
            self.fill(ops, id, only_from);
        }
    }

    fn fill(&mut self, ops: &mut Pool<S>, id: OpId, only_from: Option<PeerId>) {
        while ops[id].stage == Stage::Posted
            && let Some(message) = self.find_unexpected(ops, id, only_from)
            && !self.makes_way(ops, id, message)
        {
            self.take(ops, id, message);
        }
    }

    /// The oldest message that a receive would get.
    pub(super) fn find_unexpected(&mut self, ops: &mut [Op], receive: OpId, only_from: Option<PeerId>) -> Option<OpId> {
        let filter = &ops[receive].receive().filter;
        let unexpected = &self.queues[filter.wanted.queue].halves[usize::from(filter.wanted.is_tagged)].unexpected;
        if S::WALKS && S::PLAIN {
            return unexpected.messages().iter(ops).find(|id| filter.takes(&ops[*id].message().envelope));
        }
        unexpected.first()?;
        let mut candidates = unexpected.candidates(&self.unexpected, filter);
        if let Some(views) = self.unexpected.views.get_mut().filter(|_| unexpected.needs_view(ops, filter)) {
            let all = self.queues.iter().flat_map(|(_, queue)| &queue.halves).map(|half| half.unexpected.messages());
            let filter = *filter;
            candidates = views.look(ops, (&filter.wanted, filter.ignore), all).unwrap_or(candidates);
        }
        let from_peer =
            only_from.map(|peer| self.by_peer.get(peer.index()).map_or(List::EMPTY, |sender| sender.messages));
        unexpected.find(ops, candidates, &ops[receive].receive().filter, from_peer)
    }

    /// The message that `peer` announced under this id, if it `is_wanted`.
    pub(super) fn find_announced(
        &self,
        ops: &[Op],
        peer: PeerId,
        remote_id: u64,
        is_wanted: impl Fn(&Op) -> bool,
    ) -> Option<OpId> {
        self.announced.find(ops, peer, remote_id, is_wanted)
    }

    /// The receives of a queue, unless the messages of `peer` need more care than [`Receives`] takes.
    #[inline(always)]
    pub(super) fn receives(&mut self, ops: &[Op], queue: MatchQueueId, peer: PeerId) -> Option<Receives<'_, S>> {
        if S::GROWS && self.unsettled > 0 && self.is_unsettled(ops, queue, peer) {
            return None;
        }
        Some(Receives { halves: &mut self.queues[queue].halves, buckets: &mut self.posted })
    }

    #[cold]
    fn is_unsettled(&self, ops: &[Op], queue: MatchQueueId, peer: PeerId) -> bool {
        !self.captures.is_empty()
            || self.queues[queue].halves.iter().any(|half| half.unexpected.withholds_from(ops, peer))
    }

    /// Matches a new message with a posted receive. After `false`, [keep](Self::keep) or end it.
    pub(super) fn arrive(&mut self, ops: &mut Pool<S>, id: OpId) -> bool {
        self.serial += 1;
        ops[id].order = ARRIVED | self.serial;
        if S::GROWS && ops[id].message().arrival == Arrival::Rendezvous {
            self.announced.add(ops, id);
        }
        self.offer(ops, id)
    }

    fn offer(&mut self, ops: &mut Pool<S>, id: OpId) -> bool {
        let envelope = ops[id].message().envelope;
        while let Some(receive) =
            half::<S>(&mut self.queues, &envelope).find_posted(ops, &mut self.posted, &envelope, Some(id))
        {
            if !self.makes_way(ops, receive, id) {
                self.take(ops, receive, id);
                return true;
            }
        }
        false
    }

    /// Makes sure that the messages of a peer can be kept.
    pub(super) fn reserve_peer(&mut self, peer: PeerId) -> bool {
        S::MINIMAL
            || grow_to(&mut self.by_peer, peer.index(), || Sender {
                messages: List::EMPTY,
                captures: List::EMPTY,
                capture_count: 0,
            })
            .is_some()
    }

    /// Keeps a message for a later receive.
    pub(super) fn keep(&mut self, ops: &mut [Op], id: OpId) {
        self.note_contest();
        half::<S>(&mut self.queues, &ops[id].message().envelope).unexpected.add(ops, &mut self.unexpected, id);
        let peer = index_of(ops[id].peer);
        if !S::MINIMAL
            && let Some(sender) = self.by_peer.get_mut(peer)
        {
            self.sorter.insert(ops, &mut sender.messages, peer as u32, id);
        }
    }

    /// Hides an unexpected message from receives, until a claim with this context takes it.
    pub(super) fn claim(&mut self, ops: &mut [Op], id: OpId, context: u64) {
        let envelope = ops[id].message().envelope;
        half::<S>(&mut self.queues, &envelope).unexpected.remove(ops, &mut self.unexpected, id);
        (ops[id].message_mut().claimant, ops[id].stage) = (context, Stage::Claimed);
        self.unexpected.buckets.insert(ops, id, mix(context));
    }

    pub(super) fn find_claimed(&self, ops: &[Op], queue: MatchQueueId, context: u64) -> Option<OpId> {
        self.unexpected.buckets.bucket(mix(context)).iter(ops).find(|id| {
            let message = ops[*id].message();
            ops[*id].stage == Stage::Claimed && message.claimant == context && message.envelope.queue == queue
        })
    }

    /// Takes a message out of our lists, if it is unexpected or claimed.
    pub(super) fn unlist(&mut self, ops: &mut [Op], id: OpId) {
        let envelope = ops[id].message().envelope;
        match ops[id].stage {
            Stage::Claimed if !S::PLAIN => self.unexpected.buckets.remove(ops, id),
            Stage::Unexpected => {
                half::<S>(&mut self.queues, &envelope).unexpected.remove(ops, &mut self.unexpected, id)
            }
            _ => return,
        }
        ops[id].stage = Stage::Loose;
        if !S::MINIMAL
            && let Some(sender) = self.by_peer.get_mut(index_of(ops[id].peer))
        {
            sender.messages.remove(ops, id);
            self.sorter.forget(id);
        }
    }

    /// Gives a message to a receive, which need not be posted.
    pub(super) fn take(&mut self, ops: &mut Pool<S>, receive: OpId, id: OpId) {
        self.unlist(ops, id);
        let (len, endpoint) = (ops[id].message().body.len, ops[id].message().endpoint);
        let taker = ops[receive].receive_mut();
        let (mut offset, mut is_spent) = (0, true);
        if !S::PLAIN
            && let Mode::Multi { used, arriving } = &mut taker.mode
        {
            let left = (taker.buffer.len() - *used).saturating_sub(usize::try_from(len).unwrap_or(usize::MAX));
            offset = core::mem::replace(used, taker.buffer.len() - left);
            *arriving += 1;
            taker.posting.endpoint = endpoint.or(taker.posting.endpoint);
            is_spent = left < self.queues[taker.filter.wanted.queue].min_multi_receive.max(1);
        } else {
            taker.message = Some(id);
            // A peek or a claim may carry any flags.
            if S::GROWS
                && taker.posting.flags.contains(Flags::SIZED_ON_ARRIVAL)
                && matches!(taker.mode, Mode::Plain | Mode::Triggered)
            {
                taker.buffer.size_for(len);
            }
        }
        if is_spent && ops[receive].stage == Stage::Posted {
            self.unpost(ops, receive);
        }
        if !S::PLAIN {
            ops[id].message_mut().offset = offset;
        }
        let room = ops[receive].receive().room::<S>(ops[id].message());
        let message = ops[id].message_mut();
        message.receive = Some(receive);
        if S::PLAIN || message.holder.is_none() {
            message.body.buffer = room;
        }
        match message.arrival {
            Arrival::Eager | Arrival::Retracted => {}
            Arrival::Rendezvous => self.to_clear.push_back(ops, id),
            Arrival::Whole => ops.end(id, None),
        }
        if S::GROWS {
            self.note_match(ops, receive, id);
        }
    }

    #[inline]
    pub(super) fn has_any_to_clear(&self) -> bool {
        !self.to_clear.is_empty()
    }

    /// A matched message whose sender is to be cleared to send.
    pub(super) fn next_to_clear(&mut self, ops: &mut [Op]) -> Option<OpId> {
        self.to_clear.pop_front(ops)
    }

    fn unpost(&mut self, ops: &mut [Op], id: OpId) {
        half::<S>(&mut self.queues, &ops[id].receive().filter.wanted).posted.remove(ops, &mut self.posted, id);
    }

    /// Retires a multi-receive buffer that is in use and too full for `message`.
    fn makes_way(&mut self, ops: &mut Pool<S>, id: OpId, message: OpId) -> bool {
        if S::PLAIN {
            return false;
        }
        let (receive, len) = (ops[id].receive(), ops[message].message().body.len);
        let is_too_full = matches!(receive.mode, Mode::Multi { used: used @ 1.., .. }
            if len > (receive.buffer.len() - used) as u64);
        if is_too_full {
            self.retire(ops, id, None);
        }
        is_too_full
    }

    /// Ends a posted receive. A multi-receive buffer ends after its last message.
    pub(super) fn retire(&mut self, ops: &mut Pool<S>, id: OpId, fault: Option<Fault>) {
        self.unpost(ops, id);
        ops[id].fault = fault;
        if S::PLAIN || !matches!(ops[id].receive().mode, Mode::Multi { arriving: 1.., .. }) {
            ops.end(id, None);
        }
    }

    /// No more of a message will come, with a `fault` because its payload is lost. Its link has let go of it.
    pub(super) fn complete(&mut self, ops: &mut Pool<S>, id: OpId, fault: Option<Fault>) {
        self.finalize(ops, id);
        let was_withheld = self.stop_withholding(ops, id);
        ops[id].fault = fault;
        let message = ops[id].message_mut();
        message.arrival = Arrival::Whole;
        let (envelope, is_matched) = (message.envelope, message.receive.is_some());
        // Whoever has claimed a lost message is told when they come for it.
        if is_matched || (fault.is_some() && ops[id].stage != Stage::Claimed) {
            self.unlist(ops, id);
            ops.end(id, None);
        } else if was_withheld {
            self.keep(ops, id);
        }
        if was_withheld {
            self.offer_all(ops, envelope);
        }
    }

    fn withhold(&mut self, ops: &mut [Op], id: OpId) {
        ops[id].message_mut().is_withheld = true;
        half::<S>(&mut self.queues, &ops[id].message().envelope).unexpected.withhold(ops, id);
        self.unsettled += 1;
    }

    #[inline]
    fn stop_withholding(&mut self, ops: &mut [Op], id: OpId) -> bool {
        let was_withheld = S::GROWS && core::mem::take(&mut ops[id].message_mut().is_withheld);
        if was_withheld {
            half::<S>(&mut self.queues, &ops[id].message().envelope).unexpected.release(ops, id);
            self.unsettled -= 1;
            self.note_contest();
        }
        was_withheld
    }

    /// Matches the messages that a withheld one, which was like this, has kept from their receives.
    #[cold]
    fn offer_all(&mut self, ops: &mut Pool<S>, like: Envelope) {
        let mut next = half::<S>(&mut self.queues, &like).unexpected.first();
        while let Some(waiting) = next.filter(|_| !half::<S>(&mut self.queues, &like).posted.is_empty()) {
            next = List::<ORDER>::after(ops, waiting);
            self.offer(ops, waiting);
        }
    }

    /// The sender has taken a message back.
    pub(super) fn withdraw(&mut self, ops: &mut Pool<S>, id: OpId) {
        self.forget_capture(ops, id);
        self.restore_receive(ops, id);
        self.complete(ops, id, Some(Fault::Canceled));
    }

    /// Has the receive that matched a message wait again, if it can.
    fn restore_receive(&mut self, ops: &mut Pool<S>, id: OpId) {
        let may_wait =
            |receive: &OpId| S::PLAIN || matches!(ops[*receive].receive().mode, Mode::Plain | Mode::Triggered);
        if let Some(receive) = ops[id].message().receive.filter(may_wait) {
            (ops[id].message_mut().receive, ops[receive].receive_mut().message) = (None, None);
            let wanted = ops[receive].receive().filter.wanted;
            half::<S>(&mut self.queues, &wanted).posted.restore(ops, &mut self.posted, receive);
            self.fill(ops, receive, None);
        }
    }

    /// Takes a message from its receive, which keeps the payload until another has it. Such messages
    /// come before all others, by rising `rank`. The tables must be ones that grow.
    pub(super) fn take_back(&mut self, ops: &mut Pool<S>, receive: OpId, id: OpId, rank: u64) {
        self.forget_capture(ops, id);
        let holder = ops[receive].receive_mut();
        (holder.mode, holder.message) = (Mode::Abandoned, Some(id));
        ops[id].order = rank.min(ARRIVED - 1);
        let message = ops[id].message_mut();
        (message.receive, message.holder) = (None, Some(receive));
        if message.arrival != Arrival::Whole {
            self.withhold(ops, id);
        } else if !self.offer(ops, id) {
            self.keep(ops, id);
        }
    }

    /// [`take_back`](Self::take_back), with the message's arrival for its rank.
    #[cfg(not(target_os = "none"))]
    pub(super) fn take_back_in_turn(&mut self, ops: &mut Pool<S>, receive: OpId, id: OpId) {
        self.take_back(ops, receive, id, ops[id].order & !ARRIVED);
    }

    /// A peer's messages are about to lose it.
    pub(super) fn disown(&mut self, ops: &mut [Op], peer: PeerId) {
        if S::MINIMAL {
            return;
        }
        while let Some(id) = self.by_peer.get_mut(peer.index()).and_then(|sender| sender.messages.pop_front(ops)) {
            self.sorter.forget(id);
            if ops[id].stage == Stage::Unexpected {
                half::<S>(&mut self.queues, &ops[id].message().envelope).unexpected.count_stray();
            }
        }
    }

    /// The next of a peer's unexpected and claimed messages.
    pub(super) fn next_from(&self, ops: &[Op], peer: PeerId, after: Option<OpId>) -> Option<OpId> {
        if S::MINIMAL {
            let is_its = |id: &OpId| ops[*id].stage == Stage::Unexpected && ops[*id].peer == Some(peer);
            return (after.map_or(0, |id| id.index() + 1)..ops.len()).map(OpId::at).find(is_its);
        }
        after.map_or_else(|| self.first_from(peer), |id| List::<FROM_PEER>::after(ops, id))
    }

    fn first_from(&self, peer: PeerId) -> Option<OpId> {
        self.by_peer.get(peer.index())?.messages.first()
    }

    /// A peer's messages carry another address from now on.
    pub(super) fn readdress(&self, ops: &mut [Op], peer: PeerId, address: Addr) {
        let mut next = self.first_from(peer);
        while let Some(id) = next {
            (ops[id].message_mut().envelope.sender, next) = (address, List::<FROM_PEER>::after(ops, id));
        }
    }

    /// Ends the posted receives of a queue that want `sender`, or with `None` all of them.
    pub(super) fn fail_receives(&mut self, ops: &mut Pool<S>, queue: MatchQueueId, sender: Option<Addr>, fault: Fault) {
        let is_directed = sender.is_some_and(|sender| sender != Addr::ANY);
        if !S::WALKS && is_directed && !self.queues[queue].halves.iter().any(|half| half.posted.may_have_directed(ops))
        {
            return;
        }
        for id in ops.ids() {
            let is_meant = |wanted: Envelope| wanted.queue == queue && sender.is_none_or(|it| it == wanted.sender);
            if ops[id].stage == Stage::Posted && is_meant(ops[id].receive().filter.wanted) {
                self.retire(ops, id, Some(fault));
            }
        }
    }
}
