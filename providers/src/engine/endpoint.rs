//! Opening endpoints, their lanes and shared receive queues.

use core::net::{Ipv4Addr, SocketAddr};

use ringfab_core::link::{Network, Port};

use super::matching::MatchQueue;
use super::peer::PeerId;
use super::{Engine, OwnedPort, PortOf, State};
use crate::table::NIL;
use crate::{
    Bindings, EndpointConfig, EndpointId, EndpointKind, JobKey, Platform, Receiver, SetupError, SharedReceiveId,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    Open,
    /// Sends what it has accepted, then says goodbye to each peer.
    Draining,
    /// Its operations are being dropped without a word.
    Closing,
}

/// An endpoint or a further lane of one. The root owns the port and the peers.
#[derive(Clone, Copy)]
pub(super) struct Endpoint {
    pub(super) bindings: Bindings,
    pub(super) root: u32,
    pub(super) next_lane: u32,
    pub(super) vector: u32,
    pub(super) queue: u32,
    pub(super) port: u32,
    /// The one peer of a connected endpoint, from its connect or accept on.
    pub(super) connection: PeerId,
    pub(super) kind: EndpointKind,
    pub(super) life: Life,
    pub(super) lanes: u8,
    pub(super) shares_queue: bool,
    pub(super) flags_unknown_senders: bool,
    pub(super) keeps_receives: bool,
    /// How many senders of datagrams are remembered, and where the search for one to forget goes on.
    pub(super) senders: u32,
    pub(super) sender_hand: u32,
    pub(super) context: u64,
    pub(super) incarnation: u64,
    pub(super) name: SocketAddr,
    pub(super) job_key: Option<JobKey>,
}

impl<P: Platform> Engine<P> {
    /// Opens an endpoint or a listener on `port`, ready for use. Only a connected endpoint that
    /// will accept needs no port.
    ///
    /// # Errors
    /// If the configuration names something closed, is not opted into, or a table is full.
    pub fn open_endpoint(
        &mut self,
        config: &EndpointConfig,
        port: Option<PortOf<P>>,
    ) -> Result<EndpointId, SetupError> {
        self.state.check_config(config, port.is_some())?;
        let mut incarnation = [0; 8];
        self.network.random(&mut incarnation);
        let root = self.state.add_lane(Endpoint {
            bindings: config.bindings,
            root: NIL,
            next_lane: NIL,
            vector: config.vector.map_or(NIL, |vector| vector.0),
            queue: config.shared_receive.map_or(NIL, |shared| shared.0),
            port: NIL,
            connection: PeerId::NONE,
            kind: config.kind,
            life: Life::Open,
            lanes: config.lanes,
            shares_queue: config.shared_receive.is_some(),
            flags_unknown_senders: config.flag_unknown_senders && config.kind != EndpointKind::Connected,
            keeps_receives: config.keep_receives_on_close,
            senders: 0,
            sender_hand: 0,
            context: config.context,
            incarnation: u64::from_le_bytes(incarnation),
            name: port.as_ref().map_or(SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), 0), Port::name),
            job_key: config.job_key,
        })?;
        let completed = self.complete_endpoint(root, port);
        if completed.is_err() {
            self.remove_endpoint(root);
        }
        completed.map(|()| EndpointId(root))
    }

    fn complete_endpoint(&mut self, root: u32, port: Option<PortOf<P>>) -> Result<(), SetupError> {
        if let Some(port) = port {
            let number = self.ports.insert(OwnedPort { port, endpoint: root }).ok_or(SetupError::NoResources)?;
            self.state.endpoints[root].port = number;
            self.network.watch_port(&mut self.ports[number].port, number).map_err(|_| SetupError::NoResources)?;
        }
        let lane = Endpoint { bindings: Bindings::default(), ..self.state.endpoints[root] };
        let mut last = root;
        for _ in 1..lane.lanes {
            let next = self.state.add_lane(lane)?;
            self.state.endpoints[last].next_lane = next;
            last = next;
        }
        Ok(())
    }

    /// Frees an endpoint that has no peers or operations left, with its lanes and its port.
    pub(super) fn remove_endpoint(&mut self, root: u32) {
        let state = &mut self.state;
        self.ports.remove(state.endpoints[root].port);
        let mut next = root;
        while let Some(lane) = state.endpoints.remove(next) {
            next = lane.next_lane;
            state.count_users(&lane.bindings, -1);
            if let Some(vector) = state.vectors.get_mut(lane.vector) {
                vector.users -= 1;
            }
            state.match_queues[lane.queue].users -= 1;
            if !lane.shares_queue {
                state.match_queues.remove(lane.queue);
            }
        }
    }

    /// The lane of a scalable endpoint with this index. Lane 0 is the endpoint itself.
    pub fn lane(&self, endpoint: EndpointId, index: u8) -> Option<EndpointId> {
        self.state.lane(self.state.endpoints.get(endpoint.0)?.root, index).map(EndpointId)
    }

    /// Where the results of an endpoint or lane go.
    pub fn bindings(&self, endpoint: EndpointId) -> Option<Bindings> {
        Some(self.state.endpoints.get(endpoint.0)?.bindings)
    }

    /// Sends the results of an endpoint or lane elsewhere from now on.
    ///
    /// # Errors
    /// If anything that is named is closed.
    pub fn rebind(&mut self, endpoint: EndpointId, bindings: &Bindings) -> Result<(), SetupError> {
        self.state.check_bindings(bindings)?;
        let endpoint = self.state.endpoints.get_mut(endpoint.0).ok_or(SetupError::NotFound)?;
        let old = core::mem::replace(&mut endpoint.bindings, *bindings);
        self.state.routes.forget();
        self.state.count_users(&old, -1);
        self.state.count_users(bindings, 1);
        Ok(())
    }

    /// The address at which peers reach an endpoint; once it has accepted, the one that was dialled.
    pub fn name(&self, endpoint: EndpointId) -> Option<SocketAddr> {
        Some(self.state.endpoints.get(endpoint.0)?.name)
    }

    /// The port of an endpoint.
    pub fn port_mut(&mut self, endpoint: EndpointId) -> Option<&mut PortOf<P>> {
        Some(&mut self.ports.get_mut(self.state.endpoints.get(endpoint.0)?.port)?.port)
    }

    /// Opens a queue of receives that several endpoints can take from.
    ///
    /// # Errors
    /// If the table of them is full.
    pub fn open_shared_receive(&mut self) -> Result<SharedReceiveId, SetupError> {
        self.state.new_match_queue().map(SharedReceiveId)
    }

    /// Closes a shared queue, and drops its receives without entries.
    ///
    /// # Errors
    /// If an endpoint uses it.
    pub fn close_shared_receive(&mut self, shared: SharedReceiveId) -> Result<(), SetupError> {
        if self.state.match_queues.get(shared.0).ok_or(SetupError::NotFound)?.users > 0 {
            return Err(SetupError::InUse);
        }
        self.state.fail_receives(ringfab_core::Fault::Canceled, &|op| op.queue == shared.0);
        self.state.match_queues.remove(shared.0);
        Ok(())
    }

    /// A multi-receive buffer is released when fewer bytes than this are left.
    pub fn min_multi_receive(&self, receiver: Receiver) -> Option<usize> {
        Some(self.state.match_queues[self.state.receiver(receiver)?.1].min_multi_receive)
    }

    /// Changes [`Engine::min_multi_receive`], also for buffers that are posted.
    ///
    /// # Errors
    /// If the receiver is closed.
    pub fn set_min_multi_receive(&mut self, receiver: Receiver, bytes: usize) -> Result<(), SetupError> {
        let (_, queue) = self.state.receiver(receiver).ok_or(SetupError::NotFound)?;
        self.state.match_queues[queue].min_multi_receive = bytes;
        Ok(())
    }
}

impl<P: Platform> State<P> {
    fn check_config(&self, config: &EndpointConfig, has_port: bool) -> Result<(), SetupError> {
        let is_opted_into = match config.kind {
            EndpointKind::Reliable => true,
            EndpointKind::Datagram => P::DATAGRAMS,
            EndpointKind::Connected | EndpointKind::Listener => P::CONNECTIONS,
        };
        if !is_opted_into || (config.job_key.is_some() && !P::AUTH) {
            return Err(SetupError::Unsupported);
        }
        if config.lanes == 0 || !(has_port || config.kind == EndpointKind::Connected) {
            return Err(SetupError::WrongState);
        }
        if config.vector.is_some_and(|vector| self.vectors.get(vector.0).is_none())
            || config.shared_receive.is_some_and(|shared| self.match_queues.get(shared.0).is_none())
        {
            return Err(SetupError::NotFound);
        }
        self.check_bindings(&config.bindings)
    }

    fn new_match_queue(&mut self) -> Result<u32, SetupError> {
        let has_buckets = self.posted.reserve() && self.unexpected.reserve();
        has_buckets.then(|| self.match_queues.insert(MatchQueue::EMPTY)).flatten().ok_or(SetupError::NoResources)
    }

    fn add_lane(&mut self, mut lane: Endpoint) -> Result<u32, SetupError> {
        let number = self.endpoints.reserve().ok_or(SetupError::NoResources)?;
        if !lane.shares_queue {
            lane.queue = self.new_match_queue()?;
        }
        if lane.root == NIL {
            lane.root = number;
        }
        self.match_queues[lane.queue].users += 1;
        if let Some(vector) = self.vectors.get_mut(lane.vector) {
            vector.users += 1;
        }
        self.count_users(&lane.bindings, 1);
        self.endpoints.insert(lane).ok_or(SetupError::NoResources)
    }

    #[inline]
    pub(super) fn lane(&self, root: u32, index: u8) -> Option<u32> {
        (0..index).try_fold(root, |lane, _| Some(self.endpoints[lane].next_lane).filter(|next| *next != NIL))
    }

    /// The endpoint, if it is one, and the match queue.
    #[inline]
    pub(super) fn receiver(&self, receiver: Receiver) -> Option<(u32, u32)> {
        match receiver {
            Receiver::Endpoint(endpoint) => Some((endpoint.0, self.endpoints.get(endpoint.0)?.queue)),
            Receiver::Shared(shared) => self.match_queues.get(shared.0).map(|_| (NIL, shared.0)),
        }
    }
}
