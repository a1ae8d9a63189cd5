//! Operations that have been described and not yet started.
//!
//! An [`Endpoint`](crate::Endpoint)'s methods return an [`Operation`]. Options are chained onto it,
//! and then it is started in one of four ways:
//!
//! | | waits for | the completion goes to |
//! |---|---|---|
//! | [`try_post(context)`](Operation::try_post) | nothing | the endpoint's queue |
//! | [`post(context, deadline)`](Operation::post) | room, under back-pressure | the endpoint's queue |
//! | [`wait(deadline)`](Operation::wait) | its end | the caller |
//! | [`.await`](Pending) | its end | the caller |
//!
//! Counters count it in every case.

mod borrowing;
mod inject;
mod kinds;
mod options;
mod pending;
mod probe;
mod start;

use std::fmt;

use super::payload::{Held, Part, Payload};
use super::receiver::Outlet;
use crate::{Buffer, ThreadSafe, Threading, raw};

pub use borrowing::Borrowing;
pub use inject::Injection;
pub use kinds::{
    Atomic, Claimed, Kind, Matching, Outgoing, Read, Receive, ReceiveMany, ReceiveUpTo, Send, Single, Write,
};
pub use pending::Pending;
pub use probe::{Claim, Envelope, Probe};

/// An operation of the kind `K`, with its buffer and options. The [module](self) says how to start it.
///
/// ```
/// use std::time::Duration;
/// use ringfab::{Buffer, Domain};
///
/// let endpoint = Domain::open()?.endpoint().bind(([127, 0, 0, 1], 0)).open()?;
/// let (myself, patience) = (endpoint.insert(endpoint.name())?, Duration::from_secs(30));
/// endpoint.send(myself, "hello").tag(0x1234).data(5).try_post(0)?;
///
/// let message = endpoint.receive(Buffer::zeroed(16)).tag(0x1200).ignore(0xff).wait(patience)?;
/// assert_eq!((message.bytes(), message.tag(), message.data()), (&b"hello"[..], 0x1234, Some(5)));
/// # Ok::<(), ringfab::Error>(())
/// ```
#[must_use = "an operation does nothing until it is posted, waited for or awaited"]
pub struct Operation<'a, K, T: Threading = ThreadSafe> {
    outlet: &'a Outlet<T>,
    /// Present for what is not a receive.
    endpoint: Option<&'a raw::Endpoint<T>>,
    request: raw::Operation,
    held: Held,
    part: Option<Part>,
    is_quiet: bool,
    trigger: Option<raw::Trigger<'a, T>>,
    deadline: Option<std::time::Instant>,
    kind: K,
}

impl<'a, K, T: Threading> Operation<'a, K, T> {
    #[inline]
    fn new(outlet: &'a Outlet<T>, Payload(held, part): Payload, kind: K) -> Self {
        let request = raw::Operation::new(raw::Addr::ANY, 0);
        Self { outlet, endpoint: None, request, held, part, is_quiet: false, trigger: None, deadline: None, kind }
    }

    /// An operation towards `peer`, with the endpoint's defaults.
    #[inline]
    pub(super) fn outgoing(
        outlet: &'a Outlet<T>,
        endpoint: &'a raw::Endpoint<T>,
        peer: raw::Addr,
        payload: impl Into<Payload>,
        kind: K,
    ) -> Self {
        let defaults = endpoint.transmit_flags();
        let mut operation = Self::new(outlet, payload.into(), kind);
        (operation.endpoint, operation.request.peer) = (Some(endpoint), peer);
        (operation.request.flags, operation.is_quiet) = (defaults - QUIET, defaults.contains(QUIET));
        operation
    }
}

/// Stands for [`Operation::quiet`] among an endpoint's default flags. It never reaches the engine,
/// which must report every operation that holds a buffer.
pub(super) const QUIET: raw::Flags = raw::Flags::SILENT;

impl<'a, T: Threading> Operation<'a, Receive, T> {
    #[inline]
    pub(super) fn receive(outlet: &'a Outlet<T>, payload: Payload, is_quiet: bool) -> Self {
        Self { is_quiet, ..Self::new(outlet, payload, Receive(())) }
    }

    /// Lets a receive be triggered, which only an endpoint can do.
    #[inline]
    pub(super) fn through(self, endpoint: &'a raw::Endpoint<T>) -> Self {
        Self { endpoint: Some(endpoint), ..self }
    }
}

impl<'a, T: Threading> Operation<'a, ReceiveUpTo, T> {
    pub(super) fn receive_up_to(
        outlet: &'a Outlet<T>,
        endpoint: Option<&'a raw::Endpoint<T>>,
        cap: usize,
        is_quiet: bool,
    ) -> Self {
        let mut operation = Self { endpoint, is_quiet, ..Self::new(outlet, Buffer::new().into(), ReceiveUpTo { cap }) };
        operation.request.flags = raw::Flags::SIZED_ON_ARRIVAL;
        operation
    }
}

impl<'a, T: Threading> Operation<'a, ReceiveMany, T> {
    pub(super) fn receive_many(outlet: &'a Outlet<T>, buffer: Buffer, min_free: usize) -> Self {
        let capacity = buffer.capacity();
        let block = super::payload::Block::new(buffer, capacity);
        let mut operation = Self::new(outlet, Payload(Held::Messages(block), None), ReceiveMany { min_free });
        operation.request.flags = raw::Flags::MULTI_RECEIVE;
        operation
    }
}

impl<K: fmt::Debug, T: Threading> fmt::Debug for Operation<'_, K, T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Operation").field("kind", &self.kind).field("request", &self.request).finish_non_exhaustive()
    }
}
