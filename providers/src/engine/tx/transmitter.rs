//! Choosing the next frame for a peer, and writing it as the link takes it.

use ringfab_core::Fault;
use ringfab_core::link::{Direction, Link, Start};

use crate::engine::budget::{Account, Budget, Credit, FLOOR};
use crate::engine::matching::Matcher;
use crate::engine::meter::Allowance;
use crate::engine::op::{Action, Arrival, Clearance, OneSided, OpId, Packed, Path, Pool, Request, Role, Stage};
use crate::engine::peer::{Open, Session, Shutdown};
use crate::engine::tally::Count;
use crate::engine::{LinkOf, has_write_runs};
use crate::limits::cells_for;
use crate::table::{Cursor, Id};
use crate::wire::frame::{self, Header};
use crate::wire::{STATUS_RESEND, greeting, status_of};
use crate::{Flags, Limits, Platform, Storage};

/// Long data travels in frames of this size, so that other frames can pass between them.
const CHUNK: u64 = 1 << 20;
/// What one call writes before other links get their turn.
const BYTES_PER_TURN: usize = 4 << 20;

/// Writes to one open link. Operations that it is done with are ended in the pool.
pub(crate) struct Transmitter<'a, P: Platform> {
    pub(crate) link: &'a mut LinkOf<P>,
    pub(crate) peer: Open<'a>,
    pub(crate) ops: &'a mut Pool<P::Storage>,
    pub(crate) budget: &'a mut Budget<P::Storage>,
    pub(crate) matcher: &'a mut Matcher<P::Storage>,
    pub(crate) traffic: Count<'a>,
    pub(crate) limits: &'a Limits,
    /// How many peers share the budget.
    pub(crate) peers: u32,
}

/// How a turn of writing ended.
pub(crate) struct Written {
    pub(crate) any: bool,
    pub(crate) wants_room: bool,
    /// It stopped only to give other links their turn.
    pub(crate) has_more: bool,
}

enum Step {
    /// A frame was started, or an operation moved on without one.
    Moved,
    Idle,
    /// The device has no room.
    Blocked,
}

/// The cells that a request takes if it goes eagerly.
#[inline]
fn eager_cells(request: &Request, session: &Session) -> Option<u32> {
    let is_plain = matches!(request.action, Action::Send { timeout: 0, .. })
        && !request.posting.flags.contains(Flags::MATCH_COMPLETE);
    (is_plain && request.body.len <= session.terms.eager_bytes.into()).then(|| cells_for(request.body.len as usize))
}

/// Whether credit and the order of operations let a request leave now.
#[inline]
fn may_leave<S: Storage>(request: &Request, session: &Session) -> bool {
    session.flow.lets_out(eager_cells(request, session).unwrap_or(0)) && session.pending.may_launch::<S>(request)
}

/// [`may_leave`], and with its payload if that is within the floor, which an elastic peer is sure to give in the end.
pub(crate) fn may_leave_whole<S: Storage>(request: &Request, session: &Session) -> bool {
    let cells = eager_cells(request, session).filter(|cells| *cells <= FLOOR.cells && session.terms.is_elastic());
    may_leave::<S>(request, session) && session.flow.can_spend(cells.unwrap_or(0))
}

/// The header of a one-sided request, without its lengths.
#[inline(always)]
pub(crate) fn header_of(kind: OneSided, flags: Flags, lane: u8, wire_id: u64, data: u64) -> Header {
    let frame_kind = match kind {
        OneSided::Write => frame::WRITE,
        OneSided::Read => frame::READ,
        OneSided::Atomic | OneSided::Fetch => frame::ATOMIC,
    };
    let mut header = Header::request(frame_kind, flags, lane, wire_id, data);
    header.flags |= u8::from(kind == OneSided::Fetch) * frame::FETCH;
    header
}

impl<P: Platform> Transmitter<'_, P> {
    const GROWS: bool = <P::Storage as Storage>::GROWS;
    const MINIMAL: bool = <P::Storage as Storage>::MINIMAL;
    const IS_ONE_SIDED: bool = P::RMA || P::ATOMICS;

    /// Writes frames until there is none to write, no room or, if metered, nothing `left`.
    #[inline]
    pub(crate) fn pump(&mut self, left: &mut Allowance) -> Written {
        let mut written = 0;
        let wants_room = loop {
            if P::METERED && left.is_spent() {
                let writer = &self.peer.session.writer;
                let has_more = writer.is_busy() || writer.shutdown() == Shutdown::Due || self.peer.may_have_output();
                return Written { any: written > 0, wants_room: false, has_more };
            }
            if self.peer.session.writer.is_busy() {
                let count = self.write_some(left);
                written += count;
                if count == 0 || written >= BYTES_PER_TURN {
                    break true;
                }
            } else {
                match self.start_frame() {
                    Step::Moved if P::METERED && !self.peer.session.writer.is_busy() => left.spend(0),
                    Step::Moved => {}
                    Step::Idle => break false,
                    Step::Blocked => break true,
                }
            }
        };
        Written { any: written > 0, wants_room, has_more: written >= BYTES_PER_TURN }
    }

    fn write_some(&mut self, left: &mut Allowance) -> usize {
        /// Stands in for the rest of a region that was closed in the middle of a frame.
        static FILLER: [u8; 256] = [0; 256];
        let writer = &mut self.peer.session.writer;
        let most = if P::METERED { left.bytes().min(BYTES_PER_TURN) } else { BYTES_PER_TURN };
        let mut spend = |(count, of_body)| {
            if P::METERED && count > 0 {
                left.spend(of_body);
            }
            (count, of_body)
        };
        let Some(carried) = writer.body() else { return spend(writer.write(self.link, &[])).0 };
        let (op, most) = (&mut self.ops[carried.op], carried.left.min(most as u64) as usize);
        let (is_severed, body) = (P::RMA && op.fault.is_some(), op.body());
        let bytes = match body.unsent(self.budget.cells(), most) {
            [] if is_severed => &FILLER[..most.min(FILLER.len())],
            bytes => bytes,
        };
        let (count, of_body) = spend(writer.write(self.link, bytes));
        body.advance(self.budget.cells(), of_body);
        if !writer.is_busy() {
            self.end_frame(carried.op);
        }
        count
    }

    /// Replies go before credits, so that an acknowledgement never covers a request that failed.
    fn start_frame(&mut self) -> Step {
        let Session { writer, pending, flow, .. } = &mut *self.peer.session;
        if !Self::MINIMAL && writer.shutdown() == Shutdown::Started {
            return Step::Idle;
        }
        if let Some(id) = pending.list(Stage::Replying).first() {
            self.start_reply(id);
            return Step::Moved;
        }
        if flow.is_due() && self.start_credit() {
            return Step::Moved;
        }
        #[cfg(not(target_os = "none"))]
        if self.peer.backlog.first().is_some_and(|id| self.ops[id].request().follows_break) && self.is_still_broken() {
            return Step::Blocked;
        }
        let request = self.peer.backlog.first().filter(|id| {
            may_leave::<P::Storage>(self.ops[*id].request(), self.peer.session)
                || (has_write_runs::<P>() && self.may_join_run(*id))
        });
        let Session { writer, pending, .. } = &mut *self.peer.session;
        let (prefers_data, shutdown) = (writer.next_turn(), writer.shutdown());
        match (pending.list(Stage::Streaming).first(), request) {
            (Some(id), _) if request.is_none() || prefers_data => return self.start_data(id),
            (_, Some(id)) if has_write_runs::<P>() && pending.holds_all_back() => self.join_run(id),
            (_, Some(id)) => self.start_request(id),
            _ if !Self::MINIMAL && shutdown != Shutdown::NotDue && self.is_settled() => {
                self.peer.session.writer.start_goodbye()
            }
            _ if Self::GROWS && shutdown == Shutdown::Due && self.peer.session.terms.is_elastic() => {
                self.peer.session.writer.announce_shutdown();
            }
            _ => return Step::Idle,
        }
        Step::Moved
    }

    /// Once the link has resumed, the requests that have waited for that are like any others.
    #[cfg(not(target_os = "none"))]
    #[cold]
    fn is_still_broken(&mut self) -> bool {
        let is_broken = self.link.has_hung_up();
        if !is_broken {
            self.peer.backlog.forget_break(self.ops);
        }
        is_broken
    }

    /// `false` if there is nothing to say.
    fn start_credit(&mut self) -> bool {
        let (session, held) = (&mut *self.peer.session, *self.peer.held);
        let flow = &mut session.flow;
        if flow.wants_credit() {
            let old = flow.promised();
            let share = self.budget.share(self.limits, held, old, self.peers, old + held == Credit::NONE);
            // A fixed share comes back unit by unit once half of it is held.
            let (beside, least_cells) = if Self::GROWS { (Credit::NONE, FLOOR.cells - 1) } else { (held, 0) };
            flow.set_share(share, beside, least_cells);
            self.budget.change_promise(old, flow.promised());
        }
        let Some(header) = session.grant::<P::Storage>(self.limits) else { return false };
        session.writer.start(&header);
        true
    }

    /// Whether a goodbye would cut off no transfer, and no inject that its caller takes for sent.
    fn is_settled(&self) -> bool {
        let is_inject = |id: OpId| {
            matches!(&self.ops[id].role, Role::Request(Request { posting, action: Action::Send { .. }, .. })
                if posting.flags.contains(Flags::INJECT | Flags::SILENT))
        };
        let pending = &self.peer.session.pending;
        self.peer.backlog.len() == 0
            && !pending.has_transfers()
            && !pending.list(Stage::Awaiting).iter(self.ops).any(is_inject)
    }

    /// Whether a request may follow our unanswered direct writes, if it can be made direct too.
    fn may_join_run(&self, id: OpId) -> bool {
        let (Session { pending, flow, terms, .. }, request) = (&*self.peer.session, self.ops[id].request());
        pending.write_runs.may_grow()
            && terms.takes_write_runs()
            && matches!(request.action, Action::OneSided { kind: OneSided::Write, ranges: 1, .. })
            && request.body.path == Path::Frames
            && request.lane < terms.lanes
            && !request.posting.flags.contains(Flags::FENCE)
            && flow.lets_out(0)
    }

    #[inline(never)]
    fn join_run(&mut self, id: OpId) {
        let body = self.ops[id].body();
        match self.link.direct().and_then(|it| body.buffer.register(it, body.len as usize, Direction::Read)) {
            Some(exposure) => {
                body.path = Path::Registered(Packed(exposure));
                self.start_request(id);
            }
            None => self.peer.session.pending.write_runs.note_stuck(),
        }
    }

    fn start_request(&mut self, id: OpId) {
        self.peer.backlog.remove(self.ops, id);
        let eager_cells = eager_cells(self.ops[id].request(), self.peer.session);
        let (wire_id, Session { writer, pending, flow, terms, .. }) = (self.ops.wire_id(id), &mut *self.peer.session);
        let request = self.ops[id].request_mut();
        let feature = match request.one_sided().filter(|_| Self::IS_ONE_SIDED) {
            None => 0,
            Some(kind) if kind.is_atomic() => greeting::FEATURE_ATOMICS,
            Some(_) => greeting::FEATURE_RMA,
        };
        if request.lane >= terms.lanes || terms.features & feature != feature {
            return self.ops.end(id, Some(Fault::Unsupported));
        }
        pending.launch(request);
        let (flags, len) = (request.posting.flags, request.body.len);
        if !Self::MINIMAL {
            self.traffic.count_sent(len);
        }
        let Action::Send { tag, timeout } = request.action else {
            return if P::RMA || P::ATOMICS {
                self.start_one_sided(id, wire_id)
            };
        };
        let mut header = Header::request(frame::MESSAGE, flags, request.lane, tag, request.data);
        if let Some(cells) = eager_cells.filter(|cells| flow.can_spend(*cells)) {
            flow.spend(cells);
            header.len.set(len as u32);
            header.flags |= u8::from(flags.intersects(Flags::WANTS_ACK)) * frame::WANTS_ACK;
            writer.start(&header);
            writer.carry(id, len);
        } else {
            flow.spend(0);
            // A send that has a deadline, or is already reported as over, is matched for good.
            let may_start_again = Self::GROWS && terms.is_elastic() && timeout == 0 && !flags.contains(Flags::INJECT);
            header.flags |= u8::from(may_start_again) * frame::PROVISIONAL;
            let head = writer.start(&Header { kind: frame::RTS, ..header });
            head.append_word(wire_id);
            head.append_word(len);
            pending.enter(self.ops, id, Stage::Awaiting);
        }
    }

    fn start_one_sided(&mut self, id: OpId, wire_id: u64) {
        let Session { writer, pending, flow, .. } = &mut *self.peer.session;
        let Request { posting, lane, data, action, body, .. } = self.ops[id].request_mut();
        let Action::OneSided { kind, ranges, extension, .. } = *action else { return };
        flow.spend(0);
        let direction = match kind {
            OneSided::Write => Some(Direction::Read).filter(|_| body.path != Path::Declined),
            OneSided::Read => Some(Direction::Write),
            OneSided::Atomic | OneSided::Fetch => None,
        };
        let mut header = Header { count: ranges, ..header_of(kind, posting.flags, *lane, wire_id, *data) };
        if kind.is_atomic() {
            header.len.set(body.len as u32);
        }
        let head = writer.start(&header);
        let extension_len = 24 * usize::from(ranges) + if kind.is_atomic() { 8 } else { 0 };
        head.append(self.budget.cells().piece(Cursor::at_start(extension), extension_len));
        let direction = direction.filter(|_| P::DIRECT && ranges == 1);
        let exposure = match body.path {
            Path::Registered(exposure) if has_write_runs::<P>() => {
                head.bytes[1] |= frame::FOLLOWS;
                Some(exposure.0)
            }
            _ => direction.and_then(|way| body.buffer.register(self.link.direct()?, body.len as usize, way)),
        };
        if let Some(exposure) = exposure {
            head.append_exposure(exposure);
            body.path = Path::Registered(Packed(exposure));
            if kind == OneSided::Write {
                pending.write_runs.note_sent();
            }
        }
        // Only a direct write may have to be sent again.
        if let (None, Action::OneSided { extension, .. }) = (exposure, action) {
            self.budget.give_back(Account::Copies, extension.take());
        }
        if kind == OneSided::Read || exposure.is_some() {
            pending.enter(self.ops, id, Stage::Awaiting);
        } else {
            writer.carry(id, body.len);
        }
    }

    fn start_reply(&mut self, id: OpId) {
        let (own_id, fault) = (self.ops.wire_id(id), self.ops[id].fault);
        let header = match &self.ops[id].role {
            Role::Message(it) if Self::GROWS && it.arrival == Arrival::Retracted => {
                return self.start_again(id, Header::new(frame::RETRACT, it.body.remote_id, 0));
            }
            // It has run out of time, and has no bytes to start again with.
            Role::Request(it)
                if Self::GROWS && it.posting.endpoint.is_none() && it.clearance == Clearance::Retracted =>
            {
                Header::new(frame::WITHDRAW, own_id, 0)
            }
            Role::Request(it) if Self::GROWS && it.clearance == Clearance::Retracted => {
                let request = self.ops[id].request_mut();
                request.clearance = Clearance::Final;
                request.body.rewind();
                return self.start_again(id, Header::new(frame::RESUME, own_id, 0));
            }
            Role::Message(_) => return self.start_clear_to_send(id),
            Role::Withdrawal(wire_id) => Header::new(frame::WITHDRAW, *wire_id, 0),
            // With no record to spare for the withdrawal, the cancelled send carries it itself.
            Role::Request(_) if fault.is_some() => Header::new(frame::WITHDRAW, own_id, 0),
            Role::Request(_) if P::DIRECT => return self.start_done_with_send(id),

            _ if !Self::IS_ONE_SIDED && !P::DIRECT => unreachable!("only a message or a withdrawal is replied to"),
            role => {
                let is_write = matches!(role, Role::Service(service) if service.kind == OneSided::Write);
                let body = self.ops[id].body();
                let (is_resent, header) =
                    (is_write && body.path == Path::Declined, Header::new(frame::DONE, body.remote_id, 0));
                // It will come again, and is counted then.
                self.ops[id].fault = fault.or(is_resent.then_some(Fault::Canceled));
                Header { count: if is_resent { STATUS_RESEND } else { status_of(fault) }, ..header }
            }
        };
        self.peer.session.writer.start(&header);
        self.peer.session.pending.end(self.ops, id, None);
    }

    /// The device has placed a message, but its receive ends only with this frame. So it counts as the last data frame.
    fn start_done_with_send(&mut self, id: OpId) {
        let Session { writer, pending, .. } = &mut *self.peer.session;
        pending.leave(self.ops, id);
        let request = self.ops[id].request_mut();
        let flags = u8::from(request.wants_ack()) * frame::WANTS_ACK;
        request.body.advance(self.budget.cells(), request.body.len as usize);
        writer.start(&Header { flags, ..Header::new(frame::DONE, request.body.remote_id, 0) });
        writer.carry(id, 0);
    }

    fn start_again(&mut self, id: OpId, header: Header) {
        self.peer.session.writer.start(&header);
        self.peer.session.pending.enter(self.ops, id, Stage::Awaiting);
    }

    /// The data frames will name the receive whose buffer they fill. They name the message if that buffer takes
    /// many, or may be taken from it.
    fn start_clear_to_send(&mut self, id: OpId) {
        let (Session { writer, pending, .. }, message) = (&mut *self.peer.session, self.ops[id].message());
        let is_provisional = Self::GROWS && message.is_provisional;
        let named = message
            .holder
            .or(message.receive)
            .filter(|it| !is_provisional && !self.ops[*it].receive().is_multi::<P::Storage>());
        let head =
            writer.start(&Header::new(frame::CTS, message.body.remote_id, self.ops.wire_id(named.unwrap_or(id))));
        let body = self.ops[id].body();
        let wanted = body.stored_len();
        head.append_word(wanted);
        let device = if P::DIRECT { self.link.direct() } else { None };
        if let Some(exposure) = device.and_then(|it| body.buffer.register(it, wanted as usize, Direction::Write)) {
            head.append_exposure(exposure);
            body.path = Path::Registered(Packed(exposure));
        }
        // A device cannot be stopped half-way.
        if (P::DIRECT && body.path != Path::Frames) || wanted == 0 {
            self.matcher.finalize(self.ops, id);
        } else if is_provisional {
            head.bytes[1] |= frame::PROVISIONAL;
        }
        if wanted == 0 { pending.end(self.ops, id, None) } else { pending.enter(self.ops, id, Stage::Awaiting) }
    }

    fn start_data(&mut self, id: OpId) -> Step {
        let (has_failed, body) = (self.ops[id].fault.is_some(), self.ops[id].body());
        if P::DIRECT && matches!(body.path, Path::Offered(_)) && !has_failed {
            return self.start_transfer(id);
        }
        let (left, remote_id) = (body.len - body.done(), body.remote_id);
        let Session { writer, pending, .. } = &mut *self.peer.session;
        if (Self::IS_ONE_SIDED || P::DIRECT) && (left == 0 || has_failed) {
            pending.enter(self.ops, id, Stage::Replying);
            return Step::Moved;
        }
        pending.leave(self.ops, id);
        let wants_ack = matches!(&self.ops[id].role, Role::Request(request) if request.wants_ack());
        let mut header = Header::new(frame::DATA, remote_id, 0);
        header.len.set(left.min(CHUNK) as u32);
        header.flags = u8::from(left <= CHUNK && wants_ack) * frame::WANTS_ACK;
        writer.start(&header);
        writer.carry(id, left.min(CHUNK));
        Step::Moved
    }

    fn start_transfer(&mut self, id: OpId) -> Step {
        let is_write = matches!(&self.ops[id].role, Role::Service(service) if service.kind == OneSided::Write);
        let (body, direction) = (self.ops[id].body(), if is_write { Direction::Read } else { Direction::Write });
        let Path::Offered(Packed(remote)) = body.path else { return Step::Moved };
        let transfer = |device| body.buffer.transfer(device, body.len as usize, direction, remote, id.index() as u32);
        let (pending, is_in_run) = (&mut self.peer.session.pending, has_write_runs::<P>() && is_write);
        let device = self.link.direct().filter(|_| !(is_in_run && pending.write_runs.is_refusing()));
        if is_in_run && pending.has_transfers() && device.as_ref().is_some_and(|device| !device.keeps_order()) {
            // The end of a transfer brings us back.
            return Step::Idle;
        }
        match device.map_or(Start::Refused, transfer) {
            Start::Busy => return Step::Blocked,
            Start::Started => pending.start_transfer(self.ops, id),
            Start::Refused => {
                body.path = Path::Declined;
                if is_in_run {
                    pending.write_runs.refuse_the_rest();
                }
                if is_write {
                    pending.enter(self.ops, id, Stage::Replying);
                }
            }
        }
        Step::Moved
    }

    /// The last byte of a frame with a body has been taken.
    fn end_frame(&mut self, id: OpId) {
        if Self::GROWS && matches!(&self.ops[id].role, Role::Request(it) if it.clearance == Clearance::Retracted) {
            return self.peer.session.pending.enter(self.ops, id, Stage::Replying);
        }
        let (pending, body) = (&mut self.peer.session.pending, self.ops[id].body());
        if body.done() < body.len {
            // Short data passes long; long keeps its order, which caches like.
            let next = pending.list(Stage::Streaming).first();
            if next.is_some_and(|next| self.ops[next].body().len <= CHUNK) {
                return pending.enter(self.ops, id, Stage::Streaming);
            }
            return pending.resume_streaming(self.ops, id);
        }
        let writer = &mut self.peer.session.writer;
        let Role::Request(request) = &mut self.ops[id].role else {
            // A counter may tell of this read before the peer has the data.
            writer.promise();
            return pending.enter(self.ops, id, Stage::Replying);
        };
        self.budget.give_back(Account::Copies, request.body.take_copy());
        if request.posting.flags.contains(Flags::INJECT | Flags::SILENT) {
            writer.promise();
        }
        match request.one_sided().filter(|_| Self::IS_ONE_SIDED) {
            None if !request.wants_ack() => {
                writer.promise();
                pending.end(self.ops, id, None);
            }
            Some(OneSided::Fetch) => {
                request.body.len = request.body.buffer.len() as u64;
                request.body.rewind();
                pending.enter(self.ops, id, Stage::Awaiting);
            }
            _ => pending.enter(self.ops, id, Stage::Unacknowledged),
        }
    }
}
