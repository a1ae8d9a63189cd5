//! Giving a message its record, and a place to wait. Links and datagrams share this.

use ringfab_core::{Addr, Fault};

use crate::buffer::Buffer;
use crate::config::MatchQueueId;
use crate::engine::budget::{Account, Budget, Credit};
use crate::engine::matching::Matcher;
use crate::engine::op::{Arrival, Body, Envelope, Message, OpId, PeerId, Pool, Role};
use crate::limits::cells_for;
use crate::wire::frame::{self, Header};
use crate::{EndpointId, Storage};

pub(crate) struct Inbox<'a, S: Storage> {
    pub(crate) ops: &'a mut Pool<S>,
    pub(crate) budget: &'a mut Budget<S>,
    pub(crate) matcher: &'a mut Matcher<S>,
}

#[inline(always)]
pub(super) fn envelope_of(header: &Header, queue: MatchQueueId, sender: Addr) -> Envelope {
    let is_tagged = header.has(frame::TAGGED);
    Envelope { queue, is_tagged, tag: if is_tagged { header.first.get() } else { 0 }, sender }
}

impl<S: Storage> Inbox<'_, S> {
    /// A record that `peer` is charged for.
    #[inline]
    pub(super) fn take_record(&mut self, held: &mut Credit, peer: PeerId, role: Role) -> Result<OpId, Fault> {
        if !self.ops.reserve() {
            return Err(Fault::NoResources);
        }
        held.records += 1;
        self.budget.hold(Credit::RECORD);
        Ok(self.ops.take(role, Some(peer)))
    }

    /// The record of a message whose header has come. With the sender's id for it, it is a rendezvous.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        held: &mut Credit,
        (peer, sender): (PeerId, Addr),
        (lane, queue): (EndpointId, MatchQueueId),
        header: &Header,
        (len, remote_id): (u64, Option<u64>),
    ) -> Result<OpId, Fault> {
        let data = header.has(frame::HAS_DATA).then_some(header.second.get());
        let mut message =
            Message::new(envelope_of(header, queue, sender), Some(lane), data, Body::new(Buffer::EMPTY, len, None));
        message.arrival = if remote_id.is_some() { Arrival::Rendezvous } else { Arrival::Eager };
        message.body.remote_id = remote_id.unwrap_or(0);
        self.matcher.reserve_peer(peer).then_some(()).ok_or(Fault::NoResources)?;
        self.take_record(held, peer, Role::Message(message))
    }

    /// Keeps a new message for a later receive, with cells for an eager payload, and says how many.
    /// If there are none, it is ended.
    pub(crate) fn keep(&mut self, held: &mut Credit, id: OpId) -> Result<u32, Fault> {
        let (message, mut cells) = (self.ops[id].message_mut(), 0);
        if message.arrival == Arrival::Eager {
            let Some(copy) = self.budget.take(Account::Prepaid, message.body.len as usize, false) else {
                self.ops.end(id, Some(Fault::NoResources));
                return Err(Fault::NoResources);
            };
            message.body.set_copy(copy);
            cells = cells_for(message.body.len as usize);
            held.cells += cells;
            self.budget.hold(Credit { records: 0, cells });
        }
        self.matcher.keep(self.ops, id);
        Ok(cells)
    }
}
