//! The record of one pending operation, the [`Pool`] of them, and the [`List`]s that run through them.

mod body;
mod contexts;
mod list;
mod pool;
mod role;
mod sorter;
#[cfg(test)]
mod tests;

pub(super) use body::{Body, Packed, Path};
pub(super) use list::{Chain, FROM_PEER, List, MAIN, ORDER, VIEWS};
pub(super) use pool::{FreeList, Payer, Pool};
use ringfab_core::Fault;
pub(super) use role::{
    Action, Arrival, Clearance, Envelope, Filter, Form, Message, Mode, OneSided, Posting, Receive, Request, Role,
    SHORT, Service, Update,
};
pub(super) use sorter::Sorter;

use crate::table::{Id, ids};
use crate::{CounterId, EndpointId};

ids! {
    pub(super) OpId,
    pub(super) PeerId,
}

/// The list that an operation's [`MAIN`] links are in. Only that list's owner changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// In none: its frame is being written or read, or it waits for another record.
    Loose,
    /// A request that has not left.
    Queued,
    /// Owes the peer a frame with no body.
    Replying,
    /// Owes the peer its data.
    Streaming,
    /// Waits for a frame that names it, for the rest of its frame, or for its transfer.
    Awaiting,
    /// Ends when the peer has acknowledged it; those come in order.
    Unacknowledged,
    Posted,
    Unexpected,
    Claimed,
    Deferred,
    /// Waits for its report.
    Ended,
}

pub(crate) struct Op {
    links: [list::Links; list::THREADS],
    generation: u32,
    /// It counts against the caller's limit. If not, it is charged to the budget, and to its peer if it has one.
    is_own: bool,
    pub(super) stage: Stage,
    /// The first thing that went wrong with it.
    pub(super) fault: Option<Fault>,
    /// The other side, once that is known.
    pub(super) peer: Option<PeerId>,
    /// The key by which a sorted list holds it.
    pub(super) order: u64,
    /// The keys by which hash tables hold it: that of its [`MAIN`] links, and those of the [`VIEWS`].
    pub(super) hashes: [u32; 1 + list::THREADS - VIEWS],
    /// The counter that deferred work waits for, and whether its errors count too.
    pub(super) trigger: Option<(CounterId, bool)>,
    pub(super) role: Role,
}

#[cold]
fn wrong_role() -> ! {
    unreachable!("an operation is not in the role that its list is for")
}

macro_rules! role_accessors {
    ($($role:ident: $get:ident, $get_mut:ident;)*) => {$(
        #[cfg_attr(not(target_os = "none"), inline(always))]
        pub(super) fn $get(&self) -> &$role {
            if let Role::$role(role) = &self.role { role } else { wrong_role() }
        }

        #[cfg_attr(not(target_os = "none"), inline(always))]
        pub(super) fn $get_mut(&mut self) -> &mut $role {
            if let Role::$role(role) = &mut self.role { role } else { wrong_role() }
        }
    )*};
}

impl Op {
    role_accessors! {
        Request: request, request_mut;
        Receive: receive, receive_mut;
        Message: message, message_mut;
    }

    pub(super) fn service_mut(&mut self) -> &mut Service {
        if let Role::Service(service) = &mut self.role { service } else { wrong_role() }
    }

    /// What the caller said of it, if the caller posted it.
    pub(super) fn posting(&mut self) -> Option<&mut Posting> {
        match &mut self.role {
            Role::Request(Request { posting, .. })
            | Role::Receive(Receive { posting, .. })
            | Role::Update(Update { posting, .. }) => Some(posting),
            _ => None,
        }
    }

    #[inline]
    fn context(&self) -> Option<u64> {
        match &self.role {
            Role::Request(Request { posting, .. })
            | Role::Receive(Receive { posting, .. })
            | Role::Update(Update { posting, .. }) => Some(posting.context),
            _ => None,
        }
    }

    /// The lane that it was posted on, or came to.
    pub(super) fn endpoint(&mut self) -> Option<EndpointId> {
        match &self.role {
            Role::Message(message) => message.endpoint,
            Role::Service(service) => Some(service.endpoint),
            _ => self.posting()?.endpoint,
        }
    }

    pub(super) fn forget_endpoint(&mut self) {
        match &mut self.role {
            Role::Message(message) => message.endpoint = None,
            _ => self.posting().into_iter().for_each(|posting| posting.endpoint = None),
        }
    }

    /// The bytes that it moves over a link.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn body(&mut self) -> &mut Body {
        match &mut self.role {
            Role::Request(Request { body, .. })
            | Role::Message(Message { body, .. })
            | Role::Service(Service { body, .. }) => body,
            _ => wrong_role(),
        }
    }
}

impl core::ops::Index<OpId> for [Op] {
    type Output = Op;

    #[inline]
    fn index(&self, id: OpId) -> &Op {
        &self[id.index()]
    }
}

impl core::ops::IndexMut<OpId> for [Op] {
    #[inline]
    fn index_mut(&mut self, id: OpId) -> &mut Op {
        &mut self[id.index()]
    }
}
