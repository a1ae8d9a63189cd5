//! Choosing the next frame for a peer, and writing it as the link takes it.

use ringfab_core::Fault;
use ringfab_core::link::{Direction, Link, Start};

use super::op::{Kind, Marks, Op, OpId, Stage};
use super::peer::{Peer, PeerId};
use super::transmit::{WANTS_ACK, request_header};
use super::{LinkOf, State};
use crate::limits::cells_for;
use crate::table::{Cursor, NIL};
use crate::wire::frame::{self, Head, Header};
use crate::wire::{STATUS_RESEND, greeting, status_of};
use crate::{Flags, Platform};

/// Long data travels in frames of this size, so that other frames can pass between them.
const CHUNK: u64 = 1 << 20;
/// What one call writes before other links get their turn.
const BYTES_PER_TURN: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Farewell {
    NotDue,
    Due,
    Said,
}

/// The frame that is being written.
pub(super) struct Writer {
    /// The operation whose payload is the body. It is in no list meanwhile.
    pub(super) op: OpId,
    body_left: u64,
    head_sent: u8,
    /// Data goes before requests this time.
    prefers_data: bool,
    pub(super) farewell: Farewell,
    head: Head,
}

impl Writer {
    pub(super) const IDLE: Self = Self {
        op: OpId::NONE,
        body_left: 0,
        head_sent: 0,
        prefers_data: false,
        farewell: Farewell::NotDue,
        head: Head::EMPTY,
    };

    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.head.len != 0
    }

    fn start(&mut self, header: &Header) -> &mut Head {
        self.head.start(header);
        &mut self.head
    }

    fn carry(&mut self, op: OpId, len: u64) {
        (self.op, self.body_left) = (op, len);
    }
}

impl Peer {
    /// Whether a new message may go straight to the link.
    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        // One branch for all.
        let is_held = self.writer.is_busy() | self.has_direct_write | (self.writer.farewell != Farewell::NotDue);
        !is_held && self.queued == 0
    }

    /// Whether input may have given us something to write.
    #[inline]
    pub(super) fn may_have_output(&self) -> bool {
        self.queued != 0
            || self.first(Stage::Replying).is_some()
            || self.first(Stage::Streaming).is_some()
            || self.flow.is_due()
    }
}

enum Step {
    /// A frame was started, or an operation moved on without one.
    Moved,
    Idle,
    /// The device has no room.
    Blocked,
}

impl<P: Platform> State<P> {
    /// Writes frames until there is none to write, or no room. Says whether it wrote any bytes.
    #[inline(never)]
    pub(super) fn pump(&mut self, link: &mut LinkOf<P>, peer: PeerId) -> bool {
        let mut written = 0;
        let wants_room = loop {
            if self.peers[peer].writer.is_busy() {
                let count = self.write_some(link, peer);
                written += count;
                if count == 0 || written >= BYTES_PER_TURN {
                    break true;
                }
            } else {
                match self.start_frame(link, peer) {
                    Step::Moved => {}
                    Step::Idle => break false,
                    Step::Blocked => break true,
                }
            }
        };
        self.schedule.after_pump(self.peers[peer].link, wants_room, written >= BYTES_PER_TURN);
        written > 0
    }

    fn write_some(&mut self, link: &mut LinkOf<P>, peer: PeerId) -> usize {
        /// Stands in for the rest of a region that was closed in the middle of a frame.
        static FILLER: [u8; 256] = [0; 256];
        let writer = &mut self.peers[peer].writer;
        let head = &writer.head.bytes[usize::from(writer.head_sent)..usize::from(writer.head.len)];
        let most = writer.body_left.min(BYTES_PER_TURN as u64) as usize;
        let mut op = self.ops.get_mut(writer.op.0 as usize);
        let body = match &op {
            None => &[],
            Some(op) if op.cells != NIL => &*self.cells.piece(op.cursor, most),
            Some(op) if P::RMA && op.fault.is_some() => &FILLER[..most.min(FILLER.len())],
            Some(op) => op.buffer.piece(op.done as usize, most),
        };
        let count = link.write(head, body);
        let (of_head, of_body) = (count.min(head.len()), count.saturating_sub(head.len()));
        writer.head_sent += of_head as u8;
        writer.body_left -= of_body as u64;
        if let Some(op) = &mut op {
            op.done += of_body as u64;
            if op.cells != NIL {
                self.cells.advance(&mut op.cursor, of_body);
            }
        }
        if writer.head_sent == writer.head.len && writer.body_left == 0 {
            (writer.head.len, writer.head_sent) = (0, 0);
            if let Some(id) = core::mem::replace(&mut writer.op, OpId::NONE).get() {
                self.end_frame(id);
            }
        }
        count
    }

    /// Replies go before credits, so that an acknowledgement never covers a request that failed.
    fn start_frame(&mut self, link: &mut LinkOf<P>, id: PeerId) -> Step {
        let peer = &mut self.peers[id];
        if peer.writer.farewell == Farewell::Said {
            return Step::Idle;
        }
        if let Some(op) = peer.first(Stage::Replying) {
            self.start_reply(link, id, op);
            return Step::Moved;
        }
        if peer.flow.is_due() {
            let (slots, cells, acks) = peer.flow.grant();
            peer.writer.start(&Header { len: acks.into(), ..Header::new(frame::CREDIT, slots.into(), cells.into()) });
            return Step::Moved;
        }
        let request = peer.first(Stage::Queued).filter(|op| peer.may_start(self.ops[*op].kind, self.ops[*op].flags));
        peer.writer.prefers_data ^= true;
        match (peer.first(Stage::Streaming), request) {
            (Some(op), None) => return self.start_data(link, id, op),
            (Some(op), Some(_)) if peer.writer.prefers_data => return self.start_data(link, id, op),
            (_, Some(op)) => self.start_request(link, id, op),
            (None, None) if peer.writer.farewell == Farewell::Due && peer.is_settled(&self.ops) => {
                peer.writer.start(&Header::new(frame::GOODBYE, 0, 0));
                peer.writer.farewell = Farewell::Said;
            }
            (None, None) => return Step::Idle,
        }
        Step::Moved
    }

    fn start_request(&mut self, link: &mut LinkOf<P>, peer: PeerId, id: OpId) {
        self.leave(id);
        let wire_id = self.wire_id(id);
        let (peer, op) = (&mut self.peers[peer], &mut self.ops[id]);
        let feature = match op.kind {
            Kind::Send => 0,
            Kind::Write | Kind::Read => greeting::FEATURE_RMA,
            _ => greeting::FEATURE_ATOMICS,
        };
        if op.lane >= peer.lanes || peer.features & feature != feature {
            return self.finish(id, Some(Fault::Unsupported));
        }
        op.marks |= Marks::IN_FLIGHT;
        peer.in_flight += 1;
        self.traffic[peer.transport as usize].count_sent(op.len);
        if op.kind != Kind::Send {
            if P::RMA || P::ATOMICS {
                self.start_one_sided(link, id, wire_id);
            }
            return;
        }
        let is_short = op.len <= peer.eager_bytes.into() && !op.marks.contains(Marks::ANNOUNCED);
        let mut header = request_header(frame::MESSAGE, op.flags, op.lane, op.tag, op.data);
        if is_short && peer.flow.can_spend(cells_for(op.len as usize)) {
            peer.flow.spend(cells_for(op.len as usize));
            header.len.set(op.len as u32);
            header.flags |= u8::from(op.flags.intersects(WANTS_ACK)) * frame::WANTS_ACK;
            peer.writer.start(&header);
            peer.writer.carry(id, op.len);
        } else {
            peer.flow.spend(0);
            op.marks |= Marks::ANNOUNCED;
            let head = peer.writer.start(&Header { kind: frame::ANNOUNCE, ..header });
            head.append_word(wire_id);
            head.append_word(op.len);
            self.enter(id, Stage::Awaiting);
        }
    }

    fn start_one_sided(&mut self, link: &mut LinkOf<P>, id: OpId, wire_id: u64) {
        let op = &mut self.ops[id];
        let peer = &mut self.peers[op.peer];
        peer.flow.spend(0);
        peer.reads_in_flight += u32::from(op.kind == Kind::Read);
        let (kind, direction) = match op.kind {
            Kind::Write => (frame::WRITE, Some(Direction::Read).filter(|_| !op.marks.contains(Marks::FRAMED))),
            Kind::Read => (frame::READ, Some(Direction::Write)),
            _ => (frame::ATOMIC, None),
        };
        let mut header = request_header(kind, op.flags, op.lane, wire_id, op.data);
        header.count = op.class;
        if kind == frame::ATOMIC {
            header.len.set(op.len as u32);
            header.flags |= u8::from(op.kind == Kind::Fetch) * frame::FETCH;
        }
        let extension = 24 * usize::from(op.class) + if kind == frame::ATOMIC { 8 } else { 0 };
        let head = peer.writer.start(&header);
        head.append(self.cells.piece(Cursor::at_start(op.ranges), extension));
        let direction = direction.filter(|_| P::DIRECT && op.class == 1);
        if let Some(exposure) = direction.and_then(|way| op.buffer.expose(link.direct()?, op.len as usize, way)) {
            head.append_exposure(exposure);
            op.exposure = exposure;
            op.marks |= Marks::EXPOSED | Marks::ANNOUNCED;
            peer.has_direct_write = op.kind == Kind::Write;
        }
        if op.kind == Kind::Read || op.marks.contains(Marks::EXPOSED) {
            self.enter(id, Stage::Awaiting);
        } else {
            peer.writer.carry(id, op.len);
        }
    }

    fn start_reply(&mut self, link: &mut LinkOf<P>, peer: PeerId, id: OpId) {
        self.leave(id);
        let wire_id = self.wire_id(id);
        let (writer, op) = (&mut self.peers[peer].writer, &mut self.ops[id]);
        match op.kind {
            Kind::Receive => {
                let wanted = op.stored_len();
                let head = writer.start(&Header::new(frame::PULL, op.remote, wire_id));
                head.append_word(wanted);
                if wanted == 0 {
                    return self.finish(id, None);
                }
                let device = if P::DIRECT { link.direct() } else { None };
                if let Some(exposure) =
                    device.and_then(|device| op.buffer.expose(device, wanted as usize, Direction::Write))
                {
                    head.append_exposure(exposure);
                    op.exposure = exposure;
                    op.marks |= Marks::EXPOSED;
                }
                self.enter(id, Stage::Awaiting);
            }
            Kind::Withdrawal => {
                writer.start(&Header::new(frame::WITHDRAW, op.remote, 0));
                self.free_op(id);
            }
            // With no record to spare for the withdrawal, the cancelled send carries it itself.
            Kind::Send if op.fault.is_some() => {
                writer.start(&Header::new(frame::WITHDRAW, wire_id, 0));
                self.finish(id, None);
            }
            _ => {
                let is_resent = op.kind == Kind::RemoteWrite && op.marks.contains(Marks::FRAMED);
                let count = if is_resent { STATUS_RESEND } else { status_of(op.fault) };
                writer.start(&Header { count, ..Header::new(frame::DONE, op.remote, 0) });
                if is_resent { self.free_op(id) } else { self.finish(id, None) }
            }
        }
    }

    fn start_data(&mut self, link: &mut LinkOf<P>, peer: PeerId, id: OpId) -> Step {
        if P::DIRECT && self.ops[id].marks.contains(Marks::DIRECT) && self.ops[id].fault.is_none() {
            return self.start_transfer(link, peer, id);
        }
        self.leave(id);
        let (writer, op) = (&mut self.peers[peer].writer, &self.ops[id]);
        let len = (op.len - op.done).min(CHUNK);
        if len == 0 || op.fault.is_some() {
            self.enter(id, Stage::Replying);
            return Step::Moved;
        }
        let mut header = Header::new(frame::DATA, op.remote, 0);
        header.len.set(len as u32);
        header.flags = u8::from(op.done + len == op.len && op.flags.intersects(WANTS_ACK)) * frame::WANTS_ACK;
        writer.start(&header);
        writer.carry(id, len);
        Step::Moved
    }

    fn start_transfer(&mut self, link: &mut LinkOf<P>, peer: PeerId, id: OpId) -> Step {
        let op = &mut self.ops[id];
        let direction = if op.kind == Kind::RemoteWrite { Direction::Read } else { Direction::Write };
        let transfer = |device| op.buffer.transfer(device, op.len as usize, direction, op.exposure, id.0);
        let stage = match link.direct().map_or(Start::Refused, transfer) {
            Start::Busy => return Step::Blocked,
            Start::Started => {
                op.marks |= Marks::TRANSFERRING;
                self.peers[peer].transfers += 1;
                Stage::Awaiting
            }
            Start::Refused if direction == Direction::Read => {
                op.marks |= Marks::FRAMED;
                Stage::Replying
            }
            Start::Refused => {
                op.marks -= Marks::DIRECT;
                return Step::Moved;
            }
        };
        self.leave(id);
        self.enter(id, stage);
        Step::Moved
    }

    /// The last byte of a frame with a body has been taken.
    fn end_frame(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        match op.kind {
            _ if op.done < op.len => {
                // Short data passes long; long keeps its order, which caches like.
                let next = self.peers[op.peer].first(Stage::Streaming);
                if next.is_some_and(|next| self.ops[next].len <= CHUNK) {
                    self.enter(id, Stage::Streaming);
                } else {
                    self.enter_first(id, Stage::Streaming);
                }
            }
            Kind::Send if !op.flags.intersects(WANTS_ACK) => self.finish(id, None),
            Kind::Send | Kind::Write | Kind::Atomic => {
                self.release_cells(id);
                self.enter(id, Stage::Unacknowledged);
            }
            Kind::Fetch => {
                (op.len, op.done) = (op.buffer.len() as u64, 0);
                self.release_cells(id);
                self.enter(id, Stage::Awaiting);
            }
            _ => self.enter(id, Stage::Replying),
        }
    }
}

impl Peer {
    /// A write waits for earlier reads, whose data leaves the target long after their requests.
    fn may_start(&self, kind: Kind, flags: Flags) -> bool {
        let changes_memory = matches!(kind, Kind::Write | Kind::Atomic | Kind::Fetch);
        let is_fenced = flags.contains(Flags::FENCE) && self.in_flight > 0;
        let must_wait = self.has_direct_write || is_fenced || (changes_memory && self.reads_in_flight > 0);
        self.flow.send_slots > 0 && !must_wait
    }

    /// Whether a goodbye would cut off no transfer, and no inject that its caller takes for sent.
    fn is_settled(&self, ops: &[Op]) -> bool {
        let is_inject = |id: OpId| ops[id].kind == Kind::Send && ops[id].flags.contains(Flags::INJECT | Flags::SILENT);
        self.queued == 0 && self.transfers == 0 && !self.lists[Stage::Awaiting as usize].iter(ops).any(is_inject)
    }
}
