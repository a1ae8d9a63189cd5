//! What an operation is, and the fields that go with that.

use ringfab_core::{Addr, Completion};

use super::{Body, OpId};
use crate::buffer::Buffer;
use crate::config::MatchQueueId;
use crate::limits::cells_for;
use crate::table::CellId;
use crate::{CounterId, CounterUpdate, EndpointId, Flags, MAX_SEGMENTS, Operation, RegionId, Storage};

/// A tag of its own is quicker to test, and firmware has no room for it.
#[cfg_attr(not(target_os = "none"), repr(u8))]
pub(crate) enum Role {
    Free,
    /// Our send, write, read or atomic operation.
    Request(Request),
    Receive(Receive),
    /// A peer's message, from its header until it is delivered.
    Message(Message),
    /// A peer's write, read or atomic operation.
    Service(Service),
    /// Tells a peer that the send with this wire id was cancelled.
    Withdrawal(u64),
    /// A deferred change to a counter.
    Update(Update),
    /// The operands, and the values to compare, of a deferred atomic operation.
    Operands([Buffer; 2]),
    /// A completion that waits for room in its queue.
    Held(Completion),
}

/// What the caller says of every operation.
#[derive(Clone, Copy)]
pub(crate) struct Posting {
    pub(crate) context: u64,
    /// `None` on a shared queue, or once the endpoint has closed.
    pub(crate) endpoint: Option<EndpointId>,
    pub(crate) flags: Flags,
    /// Counts deferred work when it ends.
    pub(crate) completion_counter: Option<CounterId>,
}

impl Posting {
    /// A bit that no option has, in OFI or here. A field of its own would make each record longer.
    const SKIPS_ENDPOINT_COUNTERS: Flags = Flags::from_bits_retain(1 << 15);

    #[inline(always)]
    pub(crate) fn new(context: u64, endpoint: Option<EndpointId>, flags: Flags) -> Self {
        Self { context, endpoint, flags, completion_counter: None }
    }

    /// Has only its own counter count deferred work, or the endpoint's too.
    pub(crate) fn skip_endpoint_counters(&mut self, skips: bool) {
        self.flags.set(Self::SKIPS_ENDPOINT_COUNTERS, skips);
    }

    #[inline(always)]
    pub(crate) fn skips_endpoint_counters(&self) -> bool {
        self.flags.contains(Self::SKIPS_ENDPOINT_COUNTERS)
    }
}

pub(crate) struct Request {
    pub(crate) posting: Posting,
    pub(crate) to: Addr,
    pub(crate) lane: u8,
    pub(crate) data: u64,
    pub(crate) action: Action,
    pub(crate) body: Body,
    /// It has left, and counts for fences.
    pub(crate) is_in_flight: bool,
    /// It is on the list of time-outs.
    pub(crate) is_timed: bool,
    /// It is an inject that did not leave in its call, and counts as a debt.
    pub(crate) is_owed: bool,
    /// It was posted after its link had hung up, so if that does not resume it is for the peer's successor.
    #[cfg(not(target_os = "none"))]
    pub(crate) follows_break: bool,
    pub(crate) clearance: Clearance,
}

/// How a one-sided request travels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Full,
    /// It left whole in its post, as a brief frame. It has one segment, and holds nothing but its record.
    Brief,
    /// It was brief, and ends with the frame that is being read.
    Answered,
}

/// On what terms a rendezvous send was cleared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clearance {
    Final,
    /// It ends only once the peer has acknowledged its last byte.
    Provisional,
    /// It sends no further frame of data, and then tells the peer so.
    Retracted,
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Action {
    /// A time-out of 0 is none.
    Send { tag: u64, timeout: u64 },
    /// `extension` holds the words of its frame. `operands` are those that are not yet copied.
    OneSided { kind: OneSided, form: Form, ranges: u8, extension: Option<CellId>, operands: Option<OpId> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OneSided {
    Write,
    Read,
    Atomic,
    /// An atomic operation that returns the old values.
    Fetch,
}

impl OneSided {
    #[inline]
    pub(crate) fn is_atomic(self) -> bool {
        matches!(self, Self::Atomic | Self::Fetch)
    }

    /// Whether data comes back.
    #[inline]
    pub(crate) fn returns_data(self) -> bool {
        matches!(self, Self::Read | Self::Fetch)
    }
}

impl Request {
    #[inline(always)]
    pub(crate) fn new(endpoint: EndpointId, operation: &Operation, action: Action, body: Body) -> Self {
        let &Operation { context, peer: to, data, mut flags, lane, .. } = operation;
        flags.set(Flags::TAGGED, flags.contains(Flags::TAGGED) && matches!(action, Action::Send { .. }));
        Self {
            posting: Posting::new(context, Some(endpoint), flags),
            to,
            lane,
            data,
            action,
            body,
            is_in_flight: false,
            is_timed: false,
            is_owed: false,
            #[cfg(not(target_os = "none"))]
            follows_break: false,
            clearance: Clearance::Final,
        }
    }

    pub(crate) fn note_break(&mut self) {
        #[cfg(not(target_os = "none"))]
        {
            self.follows_break = true;
        }
    }

    /// Whether a send waits for its peer's acknowledgement.
    #[inline]
    pub(crate) fn wants_ack(&self) -> bool {
        self.posting.flags.intersects(Flags::WANTS_ACK) || self.clearance != Clearance::Final
    }

    /// The cells that its answer takes at the target, if it fetches.
    #[inline]
    pub(crate) fn fetch_cells(&self) -> u32 {
        // As for an operation that compares, whose operands are twice as long.
        if self.one_sided() == Some(OneSided::Fetch) { cells_for(2 * self.body.buffer.len()) } else { 0 }
    }

    #[inline]
    pub(crate) fn form(&self) -> Form {
        if let Action::OneSided { form, .. } = self.action { form } else { Form::Full }
    }

    /// `None` for a send.
    #[inline]
    pub(crate) fn one_sided(&self) -> Option<OneSided> {
        if let Action::OneSided { kind, .. } = self.action { Some(kind) } else { None }
    }
}

/// What a message is matched by.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub(crate) queue: MatchQueueId,
    pub(crate) is_tagged: bool,
    pub(crate) tag: u64,
    pub(crate) sender: Addr,
}

/// The messages that a receive takes: those like `wanted`, from anyone if its sender is [`Addr::ANY`].
#[derive(Clone, Copy)]
pub(crate) struct Filter {
    pub(crate) wanted: Envelope,
    pub(crate) ignore: u64,
}

impl Filter {
    /// For a message that is known to be of the same queue, and tagged if the receive is.
    #[inline(always)]
    pub(crate) fn takes_in_half(&self, message: &Envelope) -> bool {
        (message.tag ^ self.wanted.tag) & !self.ignore == 0
            && (self.wanted.sender == Addr::ANY || self.wanted.sender == message.sender)
    }

    #[inline]
    pub(crate) fn takes(&self, message: &Envelope) -> bool {
        self.takes_in_half(message) && self.wanted.queue == message.queue && self.wanted.is_tagged == message.is_tagged
    }
}

pub(crate) struct Receive {
    pub(crate) posting: Posting,
    pub(crate) filter: Filter,
    pub(crate) buffer: Buffer,
    pub(crate) mode: Mode,
    /// The message that is arriving in its buffer, unless that takes many.
    pub(crate) message: Option<OpId>,
    /// It is on a shared queue, so it outlives the endpoint that matched it.
    pub(crate) is_shared: bool,
    /// Where among the posted receives it is.
    pub(crate) class: Option<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// It takes one message, and is counted as usual.
    Plain,
    /// The same, but deferred work says how it is counted.
    Triggered,
    /// It takes the one message that it was made for, or none.
    Claim,
    /// It reports a message's length, and stores none of it.
    Look,
    /// It has given out `used` bytes, and `arriving` of those messages are not yet reported.
    Multi { used: usize, arriving: u32 },
    /// Its caller has gone, and its buffer keeps a message for another receive.
    Abandoned,
}

impl Receive {
    #[inline(always)]
    pub(crate) fn new(endpoint: Option<EndpointId>, queue: MatchQueueId, operation: &Operation, into: Buffer) -> Self {
        let is_tagged = operation.flags.contains(Flags::TAGGED);
        let (tag, ignore) = if is_tagged { (operation.tag, operation.ignore) } else { (0, 0) };
        Self {
            posting: Posting::new(operation.context, endpoint, operation.flags),
            filter: Filter { wanted: Envelope { queue, is_tagged, tag, sender: operation.peer }, ignore },
            buffer: into,
            mode: Mode::Plain,
            message: None,
            is_shared: false,
            class: None,
        }
    }

    pub(crate) fn is_multi<S: Storage>(&self) -> bool {
        !S::PLAIN && matches!(self.mode, Mode::Multi { .. })
    }

    /// Where a message goes that was given this place.
    pub(crate) fn room<S: Storage>(&self, message: &Message) -> Buffer {
        let len = usize::try_from(message.body.len).unwrap_or(usize::MAX);
        if self.is_multi::<S>() { self.buffer.part(message.offset, len) } else { self.buffer }
    }
}

/// The longest payload that a host keeps in its record.
pub(crate) const SHORT: usize = 16;

pub(crate) struct Message {
    pub(crate) envelope: Envelope,
    pub(crate) endpoint: Option<EndpointId>,
    /// As bytes, which need no padding.
    pub(crate) data: Option<[u8; 8]>,
    pub(crate) body: Body,
    pub(crate) arrival: Arrival,
    /// The receive that it is matched with, and its place in that one's buffer.
    pub(crate) receive: Option<OpId>,
    pub(crate) offset: usize,
    /// The abandoned receive whose buffer holds its payload.
    pub(crate) holder: Option<OpId>,
    /// The context under which a peek claimed it.
    pub(crate) claimant: u64,
    /// A receive has been counted for it already.
    pub(crate) is_counted: bool,
    /// Its sender can bear the undoing of a match, and its present match may be undone.
    pub(crate) is_retractable: bool,
    pub(crate) is_provisional: bool,
    /// It was taken from a receive, and no other can have it yet.
    pub(crate) is_withheld: bool,
    /// A payload so short that it needs no cell.
    #[cfg(not(target_os = "none"))]
    pub(crate) short: Option<[u8; SHORT]>,
}

/// How far a message's payload has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// It follows its header.
    Eager,
    /// It comes once the sender is cleared to send.
    Rendezvous,
    /// What comes is dropped, until the sender says that it has stopped.
    Retracted,
    /// No more will come.
    Whole,
}

impl Message {
    #[inline(always)]
    pub(crate) fn data(&self) -> Option<u64> {
        self.data.map(u64::from_ne_bytes)
    }

    pub(crate) fn new(envelope: Envelope, endpoint: Option<EndpointId>, data: Option<u64>, body: Body) -> Self {
        let (data, arrival, receive, holder) = (data.map(u64::to_ne_bytes), Arrival::Whole, None, None);
        Self {
            envelope,
            endpoint,
            data,
            body,
            arrival,
            receive,
            offset: 0,
            holder,
            claimant: 0,
            is_counted: false,
            is_retractable: false,
            is_provisional: false,
            is_withheld: false,
            #[cfg(not(target_os = "none"))]
            short: None,
        }
    }
}

pub(crate) struct Service {
    pub(crate) kind: OneSided,
    pub(crate) endpoint: EndpointId,
    pub(crate) sender: Addr,
    pub(crate) data: Option<u64>,
    /// The operation and the type of an atomic one, as on the wire.
    pub(crate) atomic: u16,
    /// All of it is in, and an atomic one has taken effect.
    pub(crate) is_applied: bool,
    /// Its buffer is the ranges that it touches.
    pub(crate) body: Body,
    /// The region of each range.
    pub(crate) regions: [Option<RegionId>; MAX_SEGMENTS],
}

#[derive(Clone, Copy)]
pub(crate) struct Update {
    pub(crate) posting: Posting,
    pub(crate) target: CounterId,
    pub(crate) change: CounterUpdate,
}
