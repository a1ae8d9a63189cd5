//! The fast path of one-sided operations on the way in: brief requests that are all at hand, and the replies to ours.
//!
//! A request needs no record, and its reply is written in the same turn. Whatever this declines, a request
//! that is to fail too, it leaves unchanged for [`Receiver::read_frame`].

use core::hint::cold_path;

use ringfab_core::link::{Inbound, Link};
use ringfab_core::{Completion, Fault};
use zerocopy::IntoBytes;

use super::Receiver;
use super::target::{Deed, check_atomic};
use crate::buffer::Buffer;
use crate::engine::budget::Credit;
use crate::engine::op::{Form, OneSided, OpId, Role};
use crate::engine::report::{Report, Reporter};
use crate::wire::brief::{BRIEF, Brief, MAX_ATOMIC};
use crate::wire::frame::{self, HEADER, Header, MAX_HEAD};
use crate::{AtomicOp, CounterSink, Datatype, Platform, QueueId};

// The answer to a fetch that has taken effect can always wait in the writer's head.
const _: () = assert!(HEADER + MAX_ATOMIC <= MAX_HEAD);

/// Whether a frame of this kind is for [`Receiver::take_brief_run`].
#[inline(always)]
pub(crate) fn is_one_sided_at_once(kind: u8) -> bool {
    kind == frame::CREDIT || kind >= frame::BRIEF_WRITE
}

/// What [`Receiver::take_brief_run`] came to.
pub(crate) struct BriefRun {
    pub(crate) count: u32,
    /// No input is left for this turn, and nothing else to do for the peer.
    pub(crate) is_settled: bool,
    /// The peer has broken the protocol.
    pub(crate) fault: Option<Fault>,
}

impl BriefRun {
    pub(crate) const NONE: Self = Self { count: 0, is_settled: false, fault: None };
}

#[inline(always)]
fn decline() -> bool {
    cold_path();
    false
}

impl<P: Platform> Receiver<'_, P> {
    /// Takes up to `most` frames. One credit frame then acknowledges all the writes among them.
    /// It may leave the writer busy, and operations ended.
    #[inline(always)]
    pub(crate) fn take_brief_run(&mut self, reporter: &mut Reporter<P>, most: u32) -> BriefRun {
        if !self.peer.session.reader.is_between_frames() {
            cold_path();
            return BriefRun::NONE;
        }
        let mut count = 0;
        let is_drained = loop {
            let input = self.link.input();
            let Some(header) = input.first::<HEADER>() else { break input.is_empty() };
            let header: Header = zerocopy::transmute!(header);
            let is_taken = match header.kind {
                _ if count == most => Ok(false),
                frame::CREDIT => self.take_credit(&header, reporter),
                frame::ANSWER => self.take_answer(&header, reporter),
                frame::BRIEF_WRITE => Ok(self.serve_at_once(header, reporter)),
                frame::BRIEF_READ => Ok(self.serve_at_once(header, reporter)),
                frame::BRIEF_ATOMIC => Ok(self.serve_at_once(header, reporter)),
                _ => Ok(false),
            };
            match is_taken {
                Ok(true) => count += 1,
                Ok(false) => break false,
                Err(fault) => return BriefRun { fault: Some(fault), ..BriefRun::NONE },
            }
        };
        if self.peer.session.flow.owes_acks() {
            self.acknowledge_at_once();
        }
        let is_settled = is_drained && !self.peer.session.pending.has_transfers() && !self.peer.may_have_output();
        BriefRun { count, is_settled, fault: None }
    }

    /// A frame that has to ask the budget, or to tell the log of a stall, is left to the transmitter.
    #[inline(always)]
    fn acknowledge_at_once(&mut self) {
        let session = &mut *self.peer.session;
        if session.may_reply()
            && session.flow.is_ample()
            && let Some(header) = session.grant::<P::Storage>(self.limits)
        {
            session.writer.write_or_start(self.link, header, &[]);
        }
    }

    /// Each kind of frame gets a copy of this, with only what that needs.
    #[inline(always)]
    fn serve_at_once(&mut self, header: Header, reporter: &mut Reporter<P>) -> bool {
        if Brief::wants_answer(&header) && !self.clear_way_for_answer() {
            return decline();
        }
        let mut input = self.link.input();
        let Some(brief) = Brief::after(header, input) else { return decline() };
        let (header, range) = (brief.full_header(), brief.range());
        let (deed, len) = (Deed::of(&header, brief.atomic(), range[1]), range[1] as usize);
        let lane = self.endpoints.lane(self.identity.endpoint, header.lane);
        let (Some(lane), Ok((region, mut memory))) = (lane, self.regions.reach(range, deed.access)) else {
            return decline();
        };
        if self.regions.is_shared(region) {
            self.offer_mapping(region);
            if self.peer.session.writer.is_busy() {
                return decline();
            }
            input = self.link.input();
        }
        // An entry that finds its queue full needs a record to wait in.
        if !self.peer.session.flow.can_charge(0) || (deed.data.is_some() && !self.inbox.ops.reserve()) {
            return decline();
        }
        let (body, _) = input.split(BRIEF).1.split(deed.body_len as usize);
        if body.len() as u64 != deed.body_len {
            return decline();
        }
        let (session, mut answer) = (&mut *self.peer.session, Header::new(frame::ANSWER, header.first.get(), 0));
        answer.len.set(len as u32);
        match deed.kind {
            OneSided::Write => _ = body.copy_to(memory.start_mut(len).unwrap_or_default()),
            OneSided::Read => {
                if !session.writer.write_answer(self.link, answer.to_words().as_bytes(), memory.piece(0, len)) {
                    return decline();
                }
            }
            OneSided::Atomic | OneSided::Fetch => {
                let atomic = check_atomic(brief.atomic(), [range].into_iter(), (range[1], deed.body_len));
                let (Ok(atomic), ..=MAX_ATOMIC) = (atomic, len) else { return decline() };
                let mut old = [0; MAX_ATOMIC];
                let apply_all = match atomic.1.size() {
                    1 => apply_all::<1>,
                    2 => apply_all::<2>,
                    4 => apply_all::<4>,
                    8 => apply_all::<8>,
                    _ => apply_all::<16>,
                };
                apply_all(&mut memory, atomic, body, &mut old[..len]);
                if deed.kind == OneSided::Fetch {
                    session.writer.write_or_start(self.link, answer, &old[..len]);
                }
            }
        }
        self.link.consume(BRIEF + deed.body_len as usize);
        session.flow.charge(0);
        // A counter may tell of a read before the peer has the data.
        if deed.kind.returns_data() {
            session.writer.promise()
        } else {
            session.flow.acknowledge()
        }
        self.traffic.count_received(1, len as u64);
        self.regions.count(
            region,
            (deed.kind, brief.atomic()),
            #[inline(always)]
            |counter| reporter.counter(counter).add(1),
        );
        let report =
            Report::of_served(deed.kind, len, (deed.data, self.identity.address), &self.endpoints[lane].bindings);
        if let Some(queue) = reporter.submit(&report) {
            cold_path();
            self.hold_served(reporter, report.entry, queue);
        }
        true
    }

    /// Earlier writes are acknowledged first, so that the peer's operations end in their order.
    #[inline(always)]
    fn clear_way_for_answer(&mut self) -> bool {
        if self.peer.session.flow.owes_acks() {
            self.acknowledge_at_once();
        }
        self.peer.session.may_reply() && !self.peer.session.flow.owes_acks()
    }

    /// The peer is charged for the record, which was reserved, until the queue has room.
    #[inline(always)]
    fn hold_served(&mut self, reporter: &mut Reporter<P>, entry: Completion, queue: QueueId) {
        if let Ok(id) = self.inbox.take_record(self.peer.held, self.id, Role::Free) {
            self.hold(Credit::RECORD);
            reporter.hold(self.inbox.ops, id, entry, queue);
        }
    }

    /// A stall has to be logged.
    #[inline(always)]
    fn take_credit(&mut self, header: &Header, reporter: &mut Reporter<P>) -> Result<bool, Fault> {
        if header.has(frame::STALLED) {
            return Ok(decline());
        }
        self.link.consume(HEADER);
        self.handle_credit(
            header,
            #[inline(always)]
            |this, id| this.complete_at_once(reporter, id),
        )?;
        Ok(true)
    }

    #[inline(always)]
    fn take_answer(&mut self, header: &Header, reporter: &mut Reporter<P>) -> Result<bool, Fault> {
        let (id, len) = (self.answered(header)?, header.len.get() as usize);
        let payload = self.link.input().split(HEADER).1;
        let room = self.inbox.ops[id].request_mut().body.buffer.start_mut(len);
        let Some(room) = room.filter(|_| payload.len() >= len) else { return Ok(decline()) };
        payload.copy_to(room);
        self.link.consume(HEADER + len);
        self.complete_at_once(reporter, id);
        Ok(true)
    }

    /// Reports a request that has succeeded, unless it has something to give back, or others wait for their reports.
    #[inline(always)]
    fn complete_at_once(&mut self, reporter: &mut Reporter<P>, id: OpId) {
        let (ops, pending) = (&mut *self.inbox.ops, &mut self.peer.session.pending);
        pending.land(ops, id);
        let request = ops[id].request();
        let (Form::Brief, Some(lane), false) = (request.form(), request.posting.endpoint, ops.has_ended()) else {
            return ops.end(id, None);
        };
        let report = Report::of_request::<P::Storage>(request, None, &self.endpoints[lane].bindings);
        match reporter.submit(&report) {
            Some(queue) => reporter.hold(ops, id, report.entry, queue),
            None => _ = ops.free(id),
        }
    }
}

/// Changes as many elements of `SIZE` bytes as `old` has room for, and leaves their old values there.
fn apply_all<const SIZE: usize>(
    memory: &mut Buffer,
    (op, datatype): (AtomicOp, Datatype),
    body: Inbound<'_>,
    old: &mut [u8],
) {
    // An operand that the operation does not take is not in the body.
    let operand_at = |offset: usize| {
        let mut bytes = [0; 16];
        bytes[..SIZE].copy_from_slice(&body.split(offset).1.first().unwrap_or([0; SIZE]));
        u128::from_le_bytes(bytes)
    };
    let len = old.len();
    for (place, old) in old.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
        let (operand, compare) = (operand_at(place * SIZE), operand_at(len + place * SIZE));
        let bits = memory.update(place * SIZE, SIZE, |target| op.apply(datatype, target, operand, compare));
        old.copy_from_slice(&bits.to_le_bytes()[..SIZE]);
    }
}
