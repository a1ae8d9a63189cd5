//! The fast path of sending: a short message, straight to a link that was looked up before.

use ringfab_core::link::{Link, Transport};
use ringfab_core::{Addr, Completion, CompletionFlags};
use zerocopy::IntoBytes;

use super::completion::{message_kind, queue_for};
use super::op::Kind;
use super::peer::{PeerId, Phase};
use super::transmit::{WANTS_ACK, request_header};
use super::{Engine, State, decline};
use crate::limits::cells_for;
use crate::table::NIL;
use crate::wire::frame;
use crate::{Counted, Flags, Operation, Platform, QueueBinding};

/// A power of two.
const ROUTES: usize = if cfg!(target_os = "none") { 1 } else { 32 };

/// What a send needs to know of its endpoint and its destination, for as long as their link is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "none"), repr(align(64)))]
struct Route {
    address: Addr,
    /// The endpoint, and the destination's lane.
    origin: u64,
    peer: PeerId,
    link: u32,
    longest: u32,
    longest_inject: u32,
    queue: Option<QueueBinding>,
    counter: u32,
    transport: Transport,
}

/// The latest routes, by the low bits of their addresses.
pub(super) struct Routes([Route; ROUTES]);

impl Routes {
    pub(super) const NONE: Self = Self(
        [Route {
            address: Addr::ANY,
            origin: u64::MAX,
            peer: PeerId::NONE,
            link: NIL,
            longest: 0,
            longest_inject: 0,
            queue: None,
            counter: NIL,
            transport: Transport::Local,
        }; ROUTES],
    );

    /// Due whenever a link goes, an address is removed or a binding changes.
    pub(super) fn forget(&mut self) {
        self.0.iter_mut().for_each(|route| route.origin = u64::MAX);
    }

    #[inline(always)]
    fn place(&mut self, address: Addr) -> &mut Route {
        &mut self.0[address.to_raw() as usize & (ROUTES - 1)]
    }
}

#[inline(always)]
fn origin(endpoint: u32, lane: u8) -> u64 {
    u64::from(lane) << 32 | u64::from(endpoint)
}

#[inline(always)]
fn sent_entry(context: u64, flags: Flags, tag: u64) -> Completion {
    let mut entry = Completion::new(context, CompletionFlags::SEND | message_kind(flags));
    entry.tag = tag;
    entry
}

impl<P: Platform> Engine<P> {
    /// Hands a plain, short message straight to an open link, with no record. `false` if that
    /// cannot be done, and nothing has changed.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn send_at_once(&mut self, endpoint: u32, operation: &Operation, bytes: &[u8]) -> bool {
        const NOT_PLAIN: Flags = WANTS_ACK.union(Flags::MATCH_COMPLETE).union(Flags::FENCE).union(Flags::FAIL);
        let &Operation { peer: address, lane, flags, context, .. } = operation;
        let state = &mut self.state;
        if flags.intersects(NOT_PLAIN) || operation.timeout != 0 {
            return decline();
        }
        let route = state.routes.place(address);
        if route.address != address || route.origin != origin(endpoint, lane) {
            core::hint::cold_path();
            if !state.learn_route(endpoint, address, lane) {
                return false;
            }
        }
        debug_assert_eq!(state.find_route(endpoint, address, lane), Some(*state.routes.place(address)));
        let queue = queue_for(state.routes.place(address).queue, flags, false);
        // An entry that finds its queue full needs a record to wait in.
        if queue.is_some() && !state.has_room_for_op() {
            return decline();
        }
        let route = &*state.routes.place(address);
        let (peer, cells) = (&mut state.peers[route.peer], cells_for(bytes.len()));
        let longest = if flags.contains(Flags::INJECT) { route.longest_inject } else { route.longest };
        if bytes.len() > longest as usize || !peer.flow.can_spend(cells) || !peer.is_clear() {
            return decline();
        }
        let tag = if flags.contains(Flags::TAGGED) { operation.tag } else { 0 };
        let mut header = request_header(frame::MESSAGE, flags, lane, tag, operation.data);
        header.len.set(bytes.len() as u32);
        let link = &mut self.links[route.link];
        if !link.write_whole(header.to_words().as_bytes(), bytes) {
            return decline();
        }
        peer.flow.spend(cells);
        state.traffic[route.transport as usize].count_sent(bytes.len() as u64);
        state.schedule.after_post(route.link, flags, link);
        let counter = route.counter;
        if let Some(queue) = queue
            && !state.offer(queue, &sent_entry(context, flags, tag))
        {
            state.hold_sent(context, flags, tag, queue);
        }
        if counter != NIL {
            state.count(counter, false);
        }
        true
    }
}

impl<P: Platform> State<P> {
    #[inline(never)]
    fn learn_route(&mut self, endpoint: u32, address: Addr, lane: u8) -> bool {
        self.find_route(endpoint, address, lane).map(|route| *self.routes.place(address) = route).is_some()
    }

    #[inline]
    fn find_route(&self, number: u32, address: Addr, lane: u8) -> Option<Route> {
        let endpoint = self.endpoints.get(number)?;
        let id = self.known_peer(endpoint, address)?;
        let peer = &self.peers[id];
        (peer.phase == Phase::Open && lane < peer.lanes).then(|| Route {
            address,
            origin: origin(number, lane),
            peer: id,
            link: peer.link,
            longest: peer.eager_bytes,
            longest_inject: self.limits.inject_bytes.min(peer.eager_bytes as usize) as u32,
            queue: endpoint.bindings.transmit,
            counter: endpoint.bindings.counters[Counted::Send as usize].map_or(NIL, |counter| counter.0),
            transport: peer.transport,
        })
    }

    /// Keeps the entry of a send that had no record, until its queue has room.
    #[cold]
    fn hold_sent(&mut self, context: u64, flags: Flags, tag: u64, queue: u32) {
        if let Ok(id) = self.new_op(Kind::Send) {
            self.hold(id, &sent_entry(context, flags, tag), queue);
        }
    }
}
