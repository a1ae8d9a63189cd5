//! The way in: the [`Receiver`] reads a link's bytes as frames, and hands each to what it concerns.

#[cfg(not(target_os = "none"))]
mod aside;
mod brief;
mod inbox;
mod mapped;
#[cfg(not(target_os = "none"))]
mod pause;
mod reply;
mod run;
mod target;

pub(super) use brief::{BriefRun, is_one_sided_at_once};
pub(super) use inbox::Inbox;
use ringfab_core::Fault;
use ringfab_core::link::Link;
pub(super) use run::{Delivered, deliver_run};

use super::LinkOf;
use super::budget::Credit;
use super::directory::{Endpoints, Identity};
use super::meter::Allowance;
use super::op::{Arrival, Form, OpId, PeerId, Role, SHORT, Stage};
use super::peer::{Carried, Open, Session};
use super::region::Regions;
use super::tally::Count;
use super::timers::Timers;
use crate::limits::cells_for;
use crate::table::Id;
use crate::wire::brief::Brief;
use crate::wire::frame::{self, Head, Header};
use crate::{EndpointId, EndpointKind, Limits, Platform, Storage};

/// Reads from one open link. Operations that it is done with are ended in the pool.
pub(super) struct Receiver<'a, P: Platform> {
    pub(super) link: &'a mut LinkOf<P>,
    pub(super) id: PeerId,
    pub(super) peer: Open<'a>,
    pub(super) identity: &'a Identity,
    pub(super) endpoints: &'a Endpoints<P::Storage>,
    pub(super) inbox: Inbox<'a, P::Storage>,
    pub(super) regions: &'a mut Regions<P::Storage>,
    pub(super) timers: &'a mut Timers<P::Storage>,
    pub(super) traffic: Count<'a>,
    pub(super) limits: &'a Limits,
}

impl<P: Platform> Receiver<'_, P> {
    const GROWS: bool = <P::Storage as Storage>::GROWS;
    const MINIMAL: bool = <P::Storage as Storage>::MINIMAL;
    const IS_BRIEF: bool = super::speaks_briefly::<P>();

    /// Reads some of one frame, and says whether that ends it; `None` if there was nothing.
    #[inline]
    pub(super) fn read_frame(&mut self, left: &mut Allowance) -> Result<Option<bool>, Fault> {
        #[cfg(not(target_os = "none"))]
        if self.peer.session.reader.is_diverted() {
            return Ok(self.read_aside()?.then_some(false));
        }
        let mut whole = None;
        let mut has_read =
            self.peer.session.reader.body().is_none() && self.peer.session.reader.read_head(self.link, &mut whole)?;
        if let Some(head) = &whole {
            #[cfg(not(target_os = "none"))]
            if self.pauses_at(head) {
                return Ok(Some(false));
            }
            self.handle_frame(head)?;
        }
        let mut count = 0;
        if let Some(mut carried) = self.peer.session.reader.body() {
            if P::METERED {
                carried.left = carried.left.min(left.bytes() as u64);
            }
            count = self.read_body(carried)?;
            has_read |= count > 0;
        }
        if P::METERED && has_read {
            left.spend(count);
        }
        Ok(has_read.then_some(self.peer.session.reader.is_between_frames()))
    }

    /// Whether the next frame starts a message or a request.
    pub(super) fn needs_record(&mut self) -> bool {
        let kind = self.peer.session.reader.next_kind(self.link);
        matches!(kind, Some(frame::MESSAGE | frame::RTS | frame::WRITE | frame::READ | frame::ATOMIC))
    }

    /// This is where a new kind of frame is added; see `docs/architecture.md`.
    fn handle_frame(&mut self, head: &Head) -> Result<(), Fault> {
        let header = head.header();
        match header.kind {
            frame::MESSAGE | frame::RTS => self.handle_message(head),
            #[cfg(not(target_os = "none"))]
            frame::WRITE | frame::READ | frame::ATOMIC | frame::BRIEF_WRITE..=frame::BRIEF_ATOMIC
                if self.must_wait(head) =>
            {
                self.set_aside(head)
            }
            frame::WRITE | frame::READ if P::RMA => self.handle_request(head),
            frame::ATOMIC if P::ATOMICS => self.handle_request(head),
            frame::CTS => self.handle_clear_to_send(head),
            frame::DATA => self.handle_data(&header),
            frame::DONE if P::RMA || P::ATOMICS || P::DIRECT => self.handle_done(&header),
            frame::CREDIT => self.handle_credit(&header, Self::end_request),
            frame::BRIEF_WRITE..=frame::BRIEF_ATOMIC if Self::IS_BRIEF => self.handle_request(&Brief::in_full(head)),
            frame::ANSWER if Self::IS_BRIEF => self.handle_answer(&header),
            frame::MAPPED if Self::IS_BRIEF => self.handle_mapped(),
            frame::WITHDRAW => {
                self.handle_withdrawal(header.first.get());
                Ok(())
            }
            frame::RETRACT if Self::GROWS => self.handle_retraction(header.first.get()),
            frame::RESUME if Self::GROWS => self.handle_resumption(header.first.get()),
            frame::CLOSING if <P::Storage as crate::Storage>::GROWS => {
                self.peer.session.is_closing = true;
                Ok(())
            }
            frame::GOODBYE => Err(Fault::Closed),
            _ => Err(Fault::Protocol),
        }
    }

    fn read_body(&mut self, carried: Carried) -> Result<usize, Fault> {
        let (body, cells) = (self.inbox.ops[carried.op].body(), self.inbox.budget.cells_mut());
        let most = usize::try_from(carried.left).unwrap_or(usize::MAX);
        let count = if let room @ [_, ..] = body.room(most) {
            self.link.read(room).inspect(|count| body.advance(cells, *count))?
        } else {
            // Into cells, or nowhere: the rest of a message that is too long, or of a refused write.
            self.link.fetch()?;
            let (input, _) = self.link.input().split(most);
            let count = input.len();
            body.absorb(cells, input);
            if count > 0 {
                self.link.consume(count);
            }
            count
        };
        if Self::GROWS && count > 0 {
            self.peer.session.reader.note_headway();
        }
        self.advance_body(carried.op, count);
        Ok(count)
    }

    /// The next `len` bytes go to `id`.
    fn expect_body(&mut self, id: OpId, len: u64, wants_ack: bool) {
        self.peer.session.reader.expect_body(id, len, wants_ack);
        if len == 0 {
            self.advance_body(id, 0);
        }
    }

    fn advance_body(&mut self, id: OpId, count: usize) {
        let Some(wants_ack) = self.peer.session.reader.advance(count) else { return };
        if Self::GROWS && matches!(&self.inbox.ops[id].role, Role::Message(it) if it.arrival == Arrival::Retracted) {
            return;
        }
        if wants_ack {
            self.peer.session.flow.acknowledge();
        }
        match &self.inbox.ops[id].role {
            Role::Message(it) if it.arrival == Arrival::Eager || it.body.done() >= it.body.stored_len() => {
                self.complete_message(id);
            }
            Role::Service(_) if P::RMA || P::ATOMICS => self.serve(id),
            Role::Request(it) if Self::IS_BRIEF && it.form() == Form::Answered => self.end_request(id),
            _ => {}
        }
    }

    fn complete_message(&mut self, id: OpId) {
        self.let_go(id);
        self.inbox.matcher.complete(self.inbox.ops, id, None);
    }

    /// Takes an operation from the link: out of its list, and away from the peer's device.
    fn let_go(&mut self, id: OpId) {
        if P::DIRECT {
            self.inbox.ops[id].body().deregister(self.link);
        }
        self.peer.session.pending.land(self.inbox.ops, id);
    }

    /// Charges the peer for a frame that starts something, and finds the lane that it is for.
    fn admit(&mut self, header: &Header, cells: u32, len: u64) -> Result<EndpointId, Fault> {
        let flow = &mut self.peer.session.flow;
        flow.can_charge(cells).then(|| flow.charge(cells)).ok_or(Fault::Protocol)?;
        if !Self::MINIMAL {
            self.traffic.count_received(1, len);
        }
        self.endpoints.lane(self.identity.endpoint, header.lane).ok_or(Fault::Protocol)
    }

    fn handle_message(&mut self, head: &Head) -> Result<(), Fault> {
        let header = head.header();
        let (len, cells, remote_id) = match header.len.get() {
            _ if header.kind == frame::RTS => (head.word(1), 0, Some(head.word(0))),
            len => (len.into(), cells_for(len as usize), None),
        };
        let lane = self.admit(&header, cells, len)?;
        let (from, to) = ((self.id, self.identity.address), (lane, self.endpoints[lane].queue));
        let id = self.inbox.admit(self.peer.held, from, to, &header, (len, remote_id))?;
        self.hold(Credit::RECORD);
        let (endpoint, message) = (&self.endpoints[lane], self.inbox.ops[id].message_mut());
        // The one peer of a connection can keep a receive from nobody.
        let has_rivals = Self::GROWS && (endpoint.kind != EndpointKind::Connected || endpoint.shares_queue);
        message.is_retractable = has_rivals && (remote_id.is_none() || header.has(frame::PROVISIONAL));
        let is_short = Self::GROWS
            && cfg!(not(target_os = "none"))
            && remote_id.is_none()
            && len <= SHORT as u64
            && !self.peer.session.reader.is_diverted()
            && self.link.input().len() >= len as usize;
        #[cfg(not(target_os = "none"))]
        if is_short {
            let payload = self.link.input().copy_to(&mut message.short.insert([0; SHORT])[..len as usize]);
            message.arrival = Arrival::Whole;
            if payload > 0 {
                self.link.consume(payload);
            }
        }
        if !self.inbox.matcher.arrive(self.inbox.ops, id) {
            let cells = self.inbox.keep(self.peer.held, id)?;
            if cells > 0 {
                self.hold(Credit { records: 0, cells });
            }
        }
        if is_short && header.has(frame::WANTS_ACK) {
            self.peer.session.flow.acknowledge();
        } else if !is_short && remote_id.is_none() {
            self.expect_body(id, len, header.has(frame::WANTS_ACK));
        }
        Ok(())
    }

    /// Credit that the peer has spent is now held, and no longer promised.
    #[inline]
    fn hold(&mut self, credit: Credit) {
        self.peer.session.flow.hold(credit);
        self.inbox.budget.change_promise(credit, Credit::NONE);
    }

    /// Takes in the transfers that our device has finished, and says whether there were any.
    pub(super) fn collect_transfers(&mut self) -> bool {
        let (Session { pending, .. }, mut has_any) = (&mut *self.peer.session, false);
        while let Some(ticket) = self.link.direct().and_then(|device| device.finished()) {
            debug_assert_eq!(self.inbox.ops[OpId::at(ticket as usize)].stage, Stage::Awaiting);
            pending.finish_transfer(self.inbox.ops, OpId::at(ticket as usize));
            has_any = true;
        }
        has_any
    }
}
