//! Looking for a tagged message that has arrived before its receive.
#![allow(unsafe_code)]

use std::task::Poll;

use super::super::receiver::Outlet;
use super::super::table::{Entry, Route};
use super::start::while_busy;
use super::{Claimed, Operation};
use crate::raw::{self, Peek};
use crate::{Addr, Buffer, CompletionFlags, Deadline, Error, Fault, ThreadSafe, Threading};

/// A search among the tagged messages that no receive has taken. It finds the earliest that matches.
///
/// ```
/// use std::time::Duration;
/// use ringfab::{Buffer, Domain};
///
/// let endpoint = Domain::open()?.endpoint().bind(([127, 0, 0, 1], 0)).open()?;
/// endpoint.send(endpoint.insert(endpoint.name())?, "of some length").tag(7).try_post(0)?;
/// let claim = loop {
///     if let Some(claim) = endpoint.probe(7).claim()? {
///         break claim;
///     }
/// };
/// let buffer = Buffer::zeroed(claim.envelope().len);
/// assert_eq!(claim.receive(buffer).wait(Duration::from_secs(30))?.bytes(), b"of some length");
/// # Ok::<(), ringfab::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a probe does nothing until it peeks, claims or discards"]
pub struct Probe<'a, T: Threading = ThreadSafe> {
    outlet: &'a Outlet<T>,
    request: raw::Operation,
}

/// What is known of a message before it is received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// Its length.
    pub len: usize,
    /// Its tag.
    pub tag: u64,
    /// Its remote completion data.
    pub data: Option<u64>,
    /// Its sender.
    pub source: Addr,
}

impl Envelope {
    fn of(record: &raw::Completion) -> Self {
        let data = record.flags.contains(CompletionFlags::HAS_DATA).then_some(record.data);
        Self { len: record.len, tag: record.tag, data, source: record.source }
    }
}

impl<'a, T: Threading> Probe<'a, T> {
    pub(in super::super) fn new(outlet: &'a Outlet<T>, tag: u64) -> Self {
        let mut request = raw::Operation::new(Addr::ANY, 0);
        (request.tag, request.flags) = (tag, raw::Flags::TAGGED);
        Self { outlet, request }
    }

    /// Does not compare these bits of the tag.
    pub fn ignore(mut self, bits: u64) -> Self {
        self.request.ignore = bits;
        self
    }

    /// Looks only at messages from `source`.
    pub fn from(mut self, source: Addr) -> Self {
        self.request.peer = source;
        self
    }

    /// Describes the message, and leaves it for any receive.
    ///
    /// # Errors
    /// If the source is unknown or dead, or the endpoint has no tagged messages.
    pub fn peek(self) -> Result<Option<Envelope>, Error> {
        Ok(self.look(Peek::Look)?.map(|(envelope, _)| envelope))
    }

    /// Describes the message, and drops it.
    ///
    /// # Errors
    /// As for [`peek`](Self::peek).
    pub fn discard(self) -> Result<Option<Envelope>, Error> {
        Ok(self.look(Peek::Discard)?.map(|(envelope, _)| envelope))
    }

    /// Sets the message aside, so that no other receive can take it.
    ///
    /// # Errors
    /// As for [`peek`](Self::peek).
    pub fn claim(self) -> Result<Option<Claim<'a, T>>, Error> {
        let claim = |(envelope, reserved)| Claim { outlet: self.outlet, envelope, reserved: Some(reserved) };
        Ok(self.look(Peek::Claim)?.map(claim))
    }

    /// The slot in the result is still there only after a claim.
    fn look(mut self, peek: Peek) -> Result<Option<(Envelope, u64)>, Error> {
        let (outlet, domain) = (self.outlet, self.outlet.domain());
        let id = domain.lock().table().insert(Entry { scope: outlet.scope, route: Route::Caller, ..Entry::default() });
        self.request.context = id;
        let posted = while_busy(domain, None, BRIEFLY, || outlet.raw.peek(&self.request, peek));
        // The discard of a long message ends only once its sender has been told.
        let outcome = || domain.lock().table().outcome(id).map_or(Poll::Pending, Poll::Ready);
        let answer = posted.map_err(Error::from).and_then(|()| match outcome() {
            Poll::Ready(record) => Ok(record),
            Poll::Pending => Ok(domain.raw.block_on(Deadline::Never, |_| outcome())?),
        });
        let answer = answer.and_then(|record| match record.fault {
            None => Ok(Some((Envelope::of(&record), id))),
            Some(Fault::NoMessage) => Ok(None),
            Some(fault) => Err(fault.into()),
        });
        if peek != Peek::Claim || !matches!(answer, Ok(Some(_))) {
            domain.lock().table().remove(id);
        }
        answer
    }
}

/// How long a probe puts up with back-pressure.
const BRIEFLY: Deadline = Deadline::After(std::time::Duration::from_secs(1));

/// A message that is set aside for its holder. Dropping the claim discards the message.
#[derive(Debug)]
pub struct Claim<'a, T: Threading = ThreadSafe> {
    outlet: &'a Outlet<T>,
    envelope: Envelope,
    pub(super) reserved: Option<u64>,
}

impl<'a, T: Threading> Claim<'a, T> {
    /// What is known of the message.
    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// Receives the message. If the operation is refused, or never started, the message is discarded.
    pub fn receive(self, buffer: Buffer) -> Operation<'a, Claimed<'a, T>, T> {
        let Envelope { tag, source, .. } = self.envelope;
        let mut operation = Operation::new(self.outlet, buffer.into(), Claimed(self));
        (operation.request.tag, operation.request.peer, operation.request.flags) = (tag, source, raw::Flags::TAGGED);
        operation
    }
}

impl<T: Threading> Drop for Claim<'_, T> {
    fn drop(&mut self) {
        let domain = self.outlet.domain();
        let Some(id) = self.reserved else { return };
        let entry = Entry { scope: self.outlet.scope, route: Route::Abandoned, ..Entry::default() };
        let mut request = raw::Operation::new(Addr::ANY, domain.lock().table().reuse(id, entry));
        request.flags = raw::Flags::TAGGED;
        // SAFETY: a discard lends no memory.
        if while_busy(domain, None, BRIEFLY, || unsafe { self.outlet.raw.claim(&request, None) }).is_err() {
            domain.lock().table().remove(id);
        }
    }
}
