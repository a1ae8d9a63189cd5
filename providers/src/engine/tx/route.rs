//! What a short send needs to know of its endpoint and its destination, remembered from the last one.

use ringfab_core::Addr;
use ringfab_core::link::Transport;

use crate::engine::directory::Directory;
use crate::engine::op::PeerId;
use crate::engine::peer::LinkId;
use crate::table::Id;
use crate::{Counted, CounterId, EndpointId, Limits, QueueBinding, Storage};

/// A power of two.
const ROUTES: usize = if cfg!(target_os = "none") { 1 } else { 32 };

/// It holds for as long as the link is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "none"), repr(align(64)))]
pub(crate) struct Route {
    address: Addr,
    /// The endpoint, and the destination's lane.
    origin: u64,
    pub(crate) peer: PeerId,
    pub(crate) link: LinkId,
    pub(crate) longest: u32,
    pub(crate) longest_inject: u32,
    pub(crate) queue: Option<QueueBinding>,
    pub(crate) counter: Option<CounterId>,
    pub(crate) transport: Transport,
}

#[inline(always)]
fn origin(endpoint: EndpointId, lane: u8) -> u64 {
    u64::from(lane) << 32 | u64::from(endpoint.number())
}

impl Route {
    /// No endpoint has this origin.
    const NONE: Self = Self {
        address: Addr::ANY,
        origin: 0,
        peer: PeerId::FIRST,
        link: LinkId::FIRST,
        longest: 0,
        longest_inject: 0,
        queue: None,
        counter: None,
        transport: Transport::Local,
    };

    #[inline(never)]
    fn learn<S: Storage>(
        &mut self,
        directory: &Directory<S>,
        limits: &Limits,
        from: EndpointId,
        address: Addr,
        lane: u8,
    ) -> Option<()> {
        Self::find(directory, limits, from, address, lane).map(|route| *self = route)
    }

    fn find<S: Storage>(
        directory: &Directory<S>,
        limits: &Limits,
        from: EndpointId,
        address: Addr,
        lane: u8,
    ) -> Option<Self> {
        let endpoint = directory.endpoints().get(from)?;
        let peer = directory.known_peer(endpoint, address)?;
        let session = directory.peer(peer).session().filter(|session| lane < session.terms.lanes)?;
        Some(Self {
            address,
            origin: origin(from, lane),
            peer,
            link: session.link,
            longest: session.terms.eager_bytes,
            longest_inject: limits.inject_bytes.min(session.terms.eager_bytes as usize) as u32,
            queue: endpoint.bindings.transmit,
            counter: endpoint.bindings.counters[Counted::Send as usize],
            transport: session.transport,
        })
    }
}

/// The latest routes, by the low bits of their addresses.
pub(crate) struct Routes([Route; ROUTES]);

impl Routes {
    pub(crate) const NONE: Self = Self([Route::NONE; ROUTES]);

    /// Due whenever a link goes, an address is removed or a binding changes.
    pub(crate) fn forget(&mut self) {
        self.0.iter_mut().for_each(|route| route.origin = Route::NONE.origin);
    }

    #[inline(always)]
    pub(crate) fn get<S: Storage>(
        &mut self,
        directory: &Directory<S>,
        limits: &Limits,
        (from, address, lane): (EndpointId, Addr, u8),
    ) -> Option<&Route> {
        let route = &mut self.0[address.to_raw() as usize & (ROUTES - 1)];
        if route.address != address || route.origin != origin(from, lane) {
            core::hint::cold_path();
            route.learn(directory, limits, from, address, lane)?;
        }
        debug_assert_eq!(Some(*route), Route::find(directory, limits, from, address, lane));
        Some(route)
    }
}
