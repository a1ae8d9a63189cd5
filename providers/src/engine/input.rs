//! Reading a link's bytes as frames, and placing their bodies.

use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::op::{Kind, Marks, OpId, Stage};
use super::peer::PeerId;
use super::{LinkOf, State};
use crate::Platform;
use crate::limits::cells_for;
use crate::table::NIL;
use crate::wire::frame::{self, HEADER, Head, Header};

/// The frames or pieces that one call reads before other links get their turn.
pub(super) const STEPS_PER_TURN: u32 = 512;

/// The frame that is being read.
pub(super) struct Reader {
    body_left: u64,
    /// The operation that takes the body.
    pub(super) op: OpId,
    wants_ack: bool,
    head: Head,
}

impl Reader {
    pub(super) const IDLE: Self = Self { body_left: 0, op: OpId::NONE, wants_ack: false, head: Head::EMPTY };

    #[inline]
    pub(super) fn is_between_frames(&self) -> bool {
        self.body_left == 0 && self.head.len == 0
    }

    /// How long the head is, as far as the bytes so far tell.
    fn head_len(&self) -> Result<usize, Fault> {
        if usize::from(self.head.len) < HEADER { Ok(HEADER) } else { self.head.header().head_len() }
    }
}

impl<P: Platform> State<P> {
    /// Handles what has come from a peer, and says whether anything had.
    #[inline(always)]
    pub(super) fn read_input(&mut self, link: &mut LinkOf<P>, peer: PeerId) -> Result<bool, Fault> {
        let reader = &self.peers[peer].reader;
        let mut is_in_frame = !reader.is_between_frames();
        if reader.body_left == 0 {
            link.fetch()?;
        }
        let mut steps = 0;
        while steps < STEPS_PER_TURN {
            if !is_in_frame {
                let delivered = self.deliver_run(link, peer, STEPS_PER_TURN - steps);
                steps += delivered.count;
                if delivered.is_drained {
                    break;
                }
            }
            if !self.read_piece(link, peer)? {
                break;
            }
            steps += 1;
            is_in_frame = !self.peers[peer].reader.is_between_frames();
        }
        Ok(steps > 0)
    }

    /// Reads some of a head or a body; `false` if there was nothing.
    #[inline(never)]
    fn read_piece(&mut self, link: &mut LinkOf<P>, peer: PeerId) -> Result<bool, Fault> {
        let reader = &mut self.peers[peer].reader;
        if reader.body_left > 0 {
            return self.read_body(link, peer);
        }
        let (have, need) = (usize::from(reader.head.len), reader.head_len()?);
        let count = link.input().copy_to(&mut reader.head.bytes[have..need]);
        if count == 0 {
            return Ok(false);
        }
        link.consume(count);
        reader.head.len += count as u8;
        if have + count == reader.head_len()? {
            let head = reader.head;
            reader.head.len = 0;
            self.handle_frame(link, peer, &head)?;
        }
        Ok(true)
    }

    fn read_body(&mut self, link: &mut LinkOf<P>, peer: PeerId) -> Result<bool, Fault> {
        let reader = &mut self.peers[peer].reader;
        let op = &mut self.ops[reader.op];
        let most = usize::try_from(reader.body_left).unwrap_or(usize::MAX);
        let room = op.buffer.piece_mut(usize::try_from(op.done).unwrap_or(usize::MAX), most);
        let count = if op.cells == NIL && !room.is_empty() {
            link.read(room)?
        } else {
            // Into cells, or nowhere: the rest of a message that is too long, or of a refused write.
            link.fetch()?;
            let (input, _) = link.input().split(most);
            let count = input.len();
            if op.cells != NIL {
                self.cells.walk(&mut op.cursor, count, |offset, piece| _ = input.split(offset).1.copy_to(piece));
            }
            if count > 0 {
                link.consume(count);
            }
            count
        };
        op.done += count as u64;
        reader.body_left -= count as u64;
        if reader.body_left == 0 {
            self.end_body(link, peer);
        }
        Ok(count > 0)
    }

    /// The next `len` bytes go to `id`.
    pub(super) fn expect_body(&mut self, link: &mut LinkOf<P>, id: OpId, len: u64, wants_ack: bool) {
        let peer = self.ops[id].peer;
        let reader = &mut self.peers[peer].reader;
        (reader.op, reader.body_left, reader.wants_ack) = (id, len, wants_ack);
        if len == 0 {
            self.end_body(link, peer);
        }
    }

    fn end_body(&mut self, link: &mut LinkOf<P>, peer: PeerId) {
        let peer = &mut self.peers[peer];
        peer.flow.acknowledge(peer.reader.wants_ack);
        let id = core::mem::replace(&mut peer.reader.op, OpId::NONE);
        let op = &self.ops[id];
        match op.kind {
            Kind::Receive if op.done >= op.stored_len() => {
                self.conceal(link, id);
                self.leave(id);
                self.finish(id, None);
            }
            _ if (P::RMA || P::ATOMICS) && op.is_remote() => self.serve_request(id),
            _ => {}
        }
    }

    fn handle_frame(&mut self, link: &mut LinkOf<P>, peer: PeerId, head: &Head) -> Result<(), Fault> {
        let header = head.header();
        match header.kind {
            frame::MESSAGE | frame::ANNOUNCE => self.handle_message(link, peer, head),
            frame::WRITE | frame::READ if P::RMA => self.handle_request(link, peer, head),
            frame::ATOMIC if P::ATOMICS => self.handle_request(link, peer, head),
            frame::PULL => self.handle_pull(peer, head),
            frame::DATA => self.handle_data(link, peer, &header),
            frame::DONE => self.handle_done(link, peer, &header),
            frame::CREDIT => self.handle_credit(peer, &header),
            frame::WITHDRAW => {
                self.handle_withdrawal(link, peer, header.first.get());
                Ok(())
            }
            frame::GOODBYE => Err(Fault::Closed),
            _ => Err(Fault::Protocol),
        }
    }

    /// Charges the peer for a frame that starts something, and finds the lane that it is for.
    pub(super) fn admit_frame(&mut self, peer: PeerId, header: &Header, cells: u32, len: u64) -> Result<u32, Fault> {
        let peer = &mut self.peers[peer];
        peer.flow.charge(cells)?;
        self.traffic[peer.transport as usize].count_received(1, len);
        let root = peer.endpoint;
        self.lane(root, header.lane).ok_or(Fault::Protocol)
    }

    fn handle_message(&mut self, link: &mut LinkOf<P>, peer: PeerId, head: &Head) -> Result<(), Fault> {
        let header = head.header();
        let is_announced = header.kind == frame::ANNOUNCE;
        let (len, cells) = match header.len.get() {
            _ if is_announced => (head.word(1), 0),
            len => (len.into(), cells_for(len as usize)),
        };
        let endpoint = self.admit_frame(peer, &header, cells, len)?;
        let id = self.new_message(peer, endpoint, &header, len)?;
        if is_announced {
            self.ops[id].marks |= Marks::ANNOUNCED;
            self.ops[id].remote = head.word(0);
        } else if len == 0 {
            self.peers[peer].flow.acknowledge(header.has(frame::WANTS_ACK));
        } else {
            self.expect_body(link, id, len, header.has(frame::WANTS_ACK));
        }
        match self.receive_for(id) {
            Some(receive) => self.pair(receive, id),
            None => self.store_message(id)?,
        }
        Ok(())
    }

    /// Takes in the transfers that our device has finished, and says whether there were any.
    #[inline(never)]
    pub(super) fn collect_transfers(&mut self, link: &mut LinkOf<P>, peer: PeerId) -> bool {
        let before = self.peers[peer].transfers;
        while let Some(ticket) = link.direct().and_then(|device| device.finished()) {
            let id = OpId(ticket);
            self.ops[id].marks -= Marks::TRANSFERRING;
            self.peers[peer].transfers -= 1;
            self.leave(id);
            self.enter(id, Stage::Replying);
        }
        self.peers[peer].transfers != before
    }
}
