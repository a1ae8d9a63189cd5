//! Datagram endpoints: one frame in each datagram, with no link, credit or retry.

use core::net::SocketAddr;

use ringfab_core::link::{Inbound, Port, Transport};
use zerocopy::IntoBytes;

use super::op::OpId;
use super::peer::{PeerId, Phase};
use super::transmit::request_header;
use super::{Engine, State};
use crate::limits::cells_for;
use crate::table::{Cursor, NIL};
use crate::wire::PROTOCOL_VERSION;
use crate::wire::frame::{self, HEADER, Header};
use crate::{Limits, MAX_SEGMENTS, Platform, PostError};

const DATAGRAMS_PER_TURN: u32 = 64;
/// How many recent senders keep a reply address.
const REMEMBERED_SENDERS: u32 = 256;
/// The header, and then the segments, or the cells of an inject.
const MAX_PARTS: usize = 1 + Limits::HOST.inject_bytes / crate::CELL;

impl<P: Platform> Engine<P> {
    pub(super) fn send_datagram(&mut self, id: OpId) -> Result<(), PostError> {
        let state = &mut self.state;
        let op = &state.ops[id];
        let endpoint = &state.endpoints[op.endpoint];
        let stranger = || state.present_stranger(endpoint.root, op.address).map(|peer| state.peers[peer].name);
        let to = state.name_at(endpoint.vector, op.address).or_else(stranger).ok_or(PostError::UnknownAddress)?;
        let mut header = request_header(frame::DATAGRAM, op.flags, op.lane, op.tag, op.data);
        (header.count, header.len) = (PROTOCOL_VERSION, (op.len as u32).into());
        const _: () = assert!(MAX_PARTS > MAX_SEGMENTS);
        let mut parts = heapless::Vec::<&[u8], MAX_PARTS>::from_array([header.as_bytes()]);
        let (mut at, mut done) = (Cursor::at_start(op.cells), 0);
        while done < op.len as usize {
            let most = op.len as usize - done;
            let part =
                if op.cells == NIL { op.buffer.piece(done, most) } else { state.cells.take_piece(&mut at, most) };
            parts.push(part).map_err(|_| PostError::TooLong)?;
            done += part.len();
        }
        let outcome = self.ports[endpoint.port].port.send_datagram(to, &parts);
        drop(parts);
        match outcome {
            Ok(false) => return Err(PostError::Busy),
            Ok(true) => state.traffic[Transport::Udp as usize].count_sent(done as u64),
            Err(_) => {}
        }
        state.finish(id, outcome.err());
        Ok(())
    }

    pub(super) fn receive_datagrams(&mut self, port: u32) -> bool {
        let port = &mut self.ports[port];
        let mut has_received = false;
        for _ in 0..DATAGRAMS_PER_TURN {
            let Some((from, bytes)) = port.port.receive_datagram() else { break };
            has_received = true;
            if self.state.handle_datagram(port.endpoint, from, bytes).is_none() {
                log::debug!("dropped a datagram from {from}: it is malformed, or there is no room for it");
            }
        }
        has_received
    }
}

impl<P: Platform> State<P> {
    fn handle_datagram(&mut self, root: u32, from: SocketAddr, bytes: Inbound<'_>) -> Option<()> {
        let header: Header = zerocopy::transmute!(bytes.first::<HEADER>()?);
        let payload = bytes.split(HEADER).1;
        if header.kind != frame::DATAGRAM
            || header.count != PROTOCOL_VERSION
            || header.len.get() as usize != payload.len()
        {
            return None;
        }
        let endpoint = self.lane(root, header.lane)?;
        let peer = self.remember_sender(root, from)?;
        self.traffic[Transport::Udp as usize].count_received(1, payload.len() as u64);
        let id = self.new_message(peer, endpoint, &header, payload.len() as u64).ok()?;
        self.held_datagrams += 1;
        if let Some(receive) = self.receive_for(id) {
            self.pair(receive, id);
            // As on a link, the receive now waits for the payload, unless there is none.
            if let Some(receive) = core::mem::replace(&mut self.peers[peer].reader.op, OpId::NONE).get() {
                self.ops[receive].buffer.scatter(0, payload);
                self.leave(receive);
                self.finish(receive, None);
            }
        } else if self.held_datagrams <= self.limits.announcements
            && self.lend_to_datagram(peer, cells_for(payload.len()))
        {
            self.store_message(id).ok()?;
            let op = &mut self.ops[id];
            self.cells.walk(&mut op.cursor, payload.len(), |offset, piece| _ = payload.split(offset).1.copy_to(piece));
            op.done = op.len;
        } else {
            self.free_op(id);
            return None;
        }
        Some(())
    }

    fn remember_sender(&mut self, root: u32, name: SocketAddr) -> Option<PeerId> {
        let known = self.find_peer(root, name, |_| true);
        if known.is_some_and(|id| self.peers[id].is_pinned) {
            return known;
        }
        if self.endpoints[root].senders >= REMEMBERED_SENDERS.min(self.limits.peers) {
            self.forget_a_sender(root);
        }
        let id = known.or_else(|| self.new_peer(root, name).ok())?;
        (self.peers[id].is_pinned, self.peers[id].transport) = (true, Transport::Udp);
        self.endpoints[root].senders += 1;
        Some(id)
    }

    /// Takes them in turn, which is close to the order in which they came.
    fn forget_a_sender(&mut self, root: u32) {
        let (endpoint, count) = (&mut self.endpoints[root], self.peers.len() as u32);
        let mut turn = (0..count).map(|step| PeerId((endpoint.sender_hand + step) % count));
        let is_remembered = |id: &PeerId| {
            let peer = &self.peers[*id];
            peer.endpoint == root && peer.phase == Phase::Idle && peer.is_pinned
        };
        if let Some(id) = turn.find(is_remembered) {
            (endpoint.sender_hand, endpoint.senders) = (id.0 + 1, endpoint.senders - 1);
            self.peers[id].is_pinned = false;
            self.reap_peer(id);
        }
    }
}
