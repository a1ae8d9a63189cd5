//! Our own endpoints, and their lanes.

use core::net::SocketAddr;

use crate::config::MatchQueueId;
use crate::engine::debts::Promised;
use crate::engine::op::PeerId;
use crate::table::{EndpointSlab, Number, Slab, ids};
use crate::{Bindings, EndpointConfig, EndpointId, EndpointKind, JobKey, SetupError, Storage, VectorId};

ids! {
    pub(crate) PortId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Life {
    Open,
    /// Sends what it has accepted, then says goodbye to each peer.
    Draining,
    /// Its operations are being dropped without a word.
    Closing,
}

/// An endpoint or a further lane of one. The root owns the port and the peers. Only the directory changes it.
#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    pub(crate) bindings: Bindings,
    pub(crate) root: EndpointId,
    pub(crate) next_lane: Option<EndpointId>,
    pub(crate) vector: Option<VectorId>,
    pub(crate) queue: MatchQueueId,
    pub(crate) port: Option<PortId>,
    /// The one peer of a connected endpoint, from its connect or accept on.
    pub(crate) connection: Option<PeerId>,
    pub(crate) kind: EndpointKind,
    pub(crate) life: Life,
    pub(crate) lanes: u8,
    pub(crate) shares_queue: bool,
    pub(crate) flags_unknown_senders: bool,
    pub(crate) keeps_receives: bool,
    pub(crate) refuses_waiting_injects: bool,
    /// How many senders of datagrams are remembered, and where the search for one to forget goes on.
    pub(super) senders: (Number, Number),
    /// What was reported as over, and has been lost since the endpoint began to drain.
    #[cfg(not(target_os = "none"))]
    pub(super) lost: Promised,
    /// The injects, and the bytes, that it has lost since it was opened.
    #[cfg(not(target_os = "none"))]
    pub(crate) lost_ever: [u64; 2],
    pub(crate) context: u64,
    pub(crate) incarnation: u64,
    pub(crate) name: SocketAddr,
    pub(crate) job_key: Option<JobKey>,
}

impl Endpoint {
    /// Firmware keeps no count of it.
    pub(crate) fn lost(&self) -> Promised {
        cfg_select! { target_os = "none" => Promised::NONE, _ => self.lost, }
    }
}

/// What a [plain](Storage::PLAIN) engine knows without a look.
impl Endpoint {
    #[inline(always)]
    pub(crate) fn kind<S: Storage>(&self) -> EndpointKind {
        if S::PLAIN { EndpointKind::Reliable } else { self.kind }
    }

    #[inline(always)]
    pub(crate) fn connection<S: Storage>(&self) -> Option<PeerId> {
        if S::PLAIN { None } else { self.connection }
    }

    #[inline(always)]
    pub(crate) fn shares_queue<S: Storage>(&self) -> bool {
        !S::PLAIN && self.shares_queue
    }

    #[inline(always)]
    pub(crate) fn vector<S: Storage>(&self) -> Option<VectorId> {
        if S::MINIMAL { None } else { self.vector }
    }
}

/// The lanes of an endpoint form a chain from its root, and agree on all but their bindings and queues.
pub(crate) struct Endpoints<S: Storage>(EndpointSlab<S, EndpointId, Endpoint>);

impl<S: Storage> Endpoints<S> {
    pub(super) const fn new() -> Self {
        Self(Slab::new())
    }

    #[inline]
    pub(crate) fn get(&self, id: EndpointId) -> Option<&Endpoint> {
        self.0.get(id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (EndpointId, &Endpoint)> {
        self.0.iter()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = EndpointId> + use<S> {
        self.0.ids()
    }

    #[inline]
    pub(crate) fn lane(&self, root: EndpointId, index: u8) -> Option<EndpointId> {
        if S::PLAIN {
            return (index == 0).then_some(root);
        }
        (0..index).try_fold(root, |lane, _| self.0[lane].next_lane)
    }

    /// Adds a lane after `last`, or else a root.
    pub(super) fn insert(
        &mut self,
        config: &EndpointConfig,
        (name, incarnation, port): (SocketAddr, u64, Option<PortId>),
        queue: MatchQueueId,
        last: Option<EndpointId>,
    ) -> Result<EndpointId, SetupError> {
        let id = self.0.reserve().ok_or(SetupError::NoResources)?;
        let root = last.map_or(id, |last| self.0[last].root);
        self.0.insert(Endpoint {
            bindings: if last.is_none() { config.bindings } else { Bindings::NONE },
            root,
            next_lane: None,
            vector: config.vector,
            queue,
            port,
            connection: None,
            kind: config.kind,
            life: Life::Open,
            lanes: config.lanes,
            shares_queue: config.shared_receive.is_some(),
            flags_unknown_senders: config.flag_unknown_senders && config.kind != EndpointKind::Connected,
            keeps_receives: config.keep_receives_on_close,
            refuses_waiting_injects: config.refuse_waiting_injects,
            senders: (0, 0),
            #[cfg(not(target_os = "none"))]
            lost: Promised::NONE,
            #[cfg(not(target_os = "none"))]
            lost_ever: [0; 2],
            context: config.context,
            incarnation,
            name,
            job_key: config.job_key,
        });
        if let Some(last) = last {
            self.0[last].next_lane = Some(id);
        }
        Ok(id)
    }

    pub(super) fn remove(&mut self, id: EndpointId) -> Option<Endpoint> {
        self.0.remove(id)
    }

    pub(super) fn get_mut(&mut self, id: EndpointId) -> Option<&mut Endpoint> {
        self.0.get_mut(id)
    }

    pub(super) fn change_lanes(&mut self, root: EndpointId, change: impl Fn(&mut Endpoint)) {
        let mut next = Some(root);
        while let Some(lane) = next.map(|id| &mut self.0[id]) {
            change(lane);
            next = lane.next_lane;
        }
    }
}

impl<S: Storage> core::ops::Index<EndpointId> for Endpoints<S> {
    type Output = Endpoint;

    #[inline]
    fn index(&self, id: EndpointId) -> &Endpoint {
        &self.0[id]
    }
}
