//! Datagram endpoints: one frame in each datagram, with no link, credit or retry.

use ringfab_core::link::{Port, Transport};
use ringfab_core::log;
use zerocopy::IntoBytes;

use super::Engine;
use crate::engine::directory::PortId;
use crate::engine::op::{Action, OpId};
use crate::engine::rx::Inbox;
use crate::limits::cells_for;
use crate::table::Cursor;
use crate::wire::PROTOCOL_VERSION;
use crate::wire::frame::{self, HEADER, Header};
use crate::{EndpointId, Limits, MAX_SEGMENTS, Platform, PostError};

const DATAGRAMS_PER_TURN: u32 = 64;
/// The header, and then the segments, or the cells of an inject.
const MAX_PARTS: usize = 1 + Limits::HOST.inject_bytes / crate::CELL;
const _: () = assert!(MAX_PARTS > MAX_SEGMENTS);

impl<P: Platform> Engine<P> {
    pub(super) fn send_datagram(&mut self, id: OpId) -> Result<(), PostError> {
        let (request, cells) = (self.ops[id].request(), self.budget.cells());
        let (Some(lane), Action::Send { tag, .. }) = (request.posting.endpoint, request.action) else {
            return Err(PostError::Unsupported);
        };
        let (endpoint, body) = (&self.directory.endpoints()[lane], &request.body);
        let (to, port) =
            self.directory.peer_name(endpoint, request.to).zip(endpoint.port).ok_or(PostError::UnknownAddress)?;
        let mut header = Header::request(frame::DATAGRAM, request.posting.flags, request.lane, tag, request.data);
        (header.count, header.len) = (PROTOCOL_VERSION, (body.len as u32).into());
        let mut parts = heapless::Vec::<&[u8], MAX_PARTS>::from_array([header.as_bytes()]);
        let (mut at, mut done) = (Cursor::at_start(body.copy()), 0);
        while let most @ 1.. = body.len as usize - done {
            let part = if body.copy().is_some() { cells.piece(at, most) } else { body.buffer.piece(done, most) };
            body.copy().into_iter().for_each(|_| cells.advance(&mut at, part.len()));
            parts.push(part).map_err(|_| PostError::TooLong)?;
            done += part.len();
        }
        let outcome = self.ports[port].0.send_datagram(to, &parts);
        drop(parts);
        match outcome {
            Ok(false) => return Err(PostError::Busy),
            Ok(true) => self.traffic.of(Transport::Udp).count_sent(done as u64),
            Err(_) => {}
        }
        self.ops.end(id, outcome.err());
        self.settle();
        Ok(())
    }

    pub(super) fn receive_datagrams(&mut self, port: PortId, root: EndpointId) -> bool {
        // The port may have been reported because its socket has room again.
        self.note_room();
        let mut count = 0;
        while count < DATAGRAMS_PER_TURN && self.receive_datagram(port, root) {
            self.settle();
            count += 1;
        }
        count > 0
    }

    /// `false` if there is none.
    fn receive_datagram(&mut self, port: PortId, root: EndpointId) -> bool {
        let Self { ports, ops, budget, matcher, directory, limits, traffic, .. } = self;
        let Some((from, bytes)) = ports[port].0.receive_datagram() else { return false };
        let mut handle = || {
            let (header, payload): (Header, _) =
                (zerocopy::transmute!(bytes.first::<HEADER>()?), bytes.split(HEADER).1);
            let is_sound = (header.kind, header.count, header.len.get() as usize)
                == (frame::DATAGRAM, PROTOCOL_VERSION, payload.len());
            let lane = directory.endpoints().lane(root, header.lane).filter(|_| is_sound)?;
            let peer = directory.remember_sender(root, from)?;
            traffic.of(Transport::Udp).count_received(1, payload.len() as u64);
            let (from, to) = ((peer, directory.identity(peer).address), (lane, directory.endpoints()[lane].queue));
            let (mut inbox, held) = (Inbox { ops, budget, matcher }, directory.peer_mut(peer).held_mut());
            let id = inbox.admit(held, from, to, &header, (payload.len() as u64, None)).ok()?;
            if !inbox.matcher.arrive(inbox.ops, id) {
                let cells = cells_for(payload.len());
                if held.records > limits.announcements || !inbox.budget.has_room_for_datagram(limits, cells) {
                    inbox.ops.end(id, Some(ringfab_core::Fault::NoResources));
                    return None;
                }
                inbox.keep(held, id).ok()?;
            }
            inbox.ops[id].body().absorb(inbox.budget.cells_mut(), payload);
            inbox.matcher.complete(inbox.ops, id, None);
            Some(())
        };
        if handle().is_none() {
            log::debug!("dropped a datagram from {from}: it is malformed, or there is no room for it");
        }
        true
    }
}
