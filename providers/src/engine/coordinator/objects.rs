//! Opening, changing and closing endpoints, address vectors, regions and the sinks of results.

use core::net::{Ipv4Addr, SocketAddr};

use ringfab_core::link::{Network, Port, Transport};
use ringfab_core::{Addr, Fault};

use super::{Engine, PortOf};
use crate::buffer::Buffer;
use crate::engine::directory::PortId;
use crate::engine::op::{OneSided, Path, Role, Stage};
use crate::table::Id;
use crate::{
    Access, Bindings, CounterId, EndpointConfig, EndpointId, EndpointKind, EventsId, Platform, QueueId, Receiver,
    RegionConfig, RegionId, SetupError, SharedReceiveId, VectorId,
};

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
        self.check_config(config, port.is_some())?;
        let name = port.as_ref().map_or(SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), 0), Port::name);
        let port = port.map(|port| self.ports.insert((port, None)).ok_or(SetupError::NoResources)).transpose()?;
        let place = (name, self.random(), port);
        let root =
            self.add_lane(config, place, None).inspect_err(|_| drop(port.and_then(|port| self.ports.remove(port))))?;
        let watched = port.map_or(Ok(()), |id| {
            self.ports[id].1 = Some(root);
            self.network.watch_port(&mut self.ports[id].0, id.index() as u32).map_err(|_| SetupError::NoResources)
        });
        let lanes = watched.and_then(|()| {
            (1..if Self::PLAIN { 1 } else { config.lanes })
                .try_fold(root, |last, _| self.add_lane(config, place, Some(last)))
        });
        lanes.map(|_| root).inspect_err(|_| self.remove_endpoint(root))
    }

    fn check_config(&mut self, config: &EndpointConfig, has_port: bool) -> Result<(), SetupError> {
        let is_opted_into = match config.kind {
            EndpointKind::Reliable => true,
            _ if Self::PLAIN => false,
            EndpointKind::Datagram => P::DATAGRAMS,
            EndpointKind::Connected | EndpointKind::Listener => P::CONNECTIONS,
        };
        let has_options = config.lanes > 1
            || config.shared_receive.is_some()
            || config.flag_unknown_senders
            || config.keep_receives_on_close;
        if !is_opted_into || (Self::PLAIN && has_options) || (config.job_key.is_some() && !P::AUTH) {
            return Err(SetupError::Unsupported);
        }
        if config.lanes == 0 || !(has_port || config.kind == EndpointKind::Connected) {
            return Err(SetupError::WrongState);
        }
        if config.vector.is_some_and(|vector| !self.directory.has_vector(vector))
            || config.shared_receive.is_some_and(|shared| self.matcher.users(shared.0).is_none())
        {
            return Err(SetupError::NotFound);
        }
        self.reporter.check(&config.bindings)
    }

    fn add_lane(
        &mut self,
        config: &EndpointConfig,
        place: (SocketAddr, u64, Option<PortId>),
        last: Option<EndpointId>,
    ) -> Result<EndpointId, SetupError> {
        let queue = config.shared_receive.map_or_else(|| self.matcher.open_queue(), |shared| Ok(shared.0))?;
        let added = self.directory.add_lane(config, place, queue, last);
        match added {
            Ok(id) => {
                self.matcher.users(queue).into_iter().for_each(|users| *users += 1);
                self.reporter.count_users(&self.directory.endpoints()[id].bindings, 1);
            }
            Err(_) if config.shared_receive.is_none() => self.matcher.close_queue(queue),
            Err(_) => {}
        }
        added
    }

    /// Frees an endpoint that has no peers or operations left, with its lanes and its port.
    pub(super) fn remove_endpoint(&mut self, root: EndpointId) {
        drop(self.directory.endpoints()[root].port.and_then(|port| self.ports.remove(port)));
        let mut next = Some(root);
        while let Some(lane) = next.and_then(|id| self.directory.remove_lane(id)) {
            next = lane.next_lane;
            self.reporter.count_users(&lane.bindings, -1);
            self.matcher.users(lane.queue).into_iter().for_each(|users| *users -= 1);
            if !lane.shares_queue {
                self.matcher.close_queue(lane.queue);
            }
        }
    }

    /// The lane of a scalable endpoint with this index. Lane 0 is the endpoint itself.
    pub fn lane(&self, endpoint: EndpointId, index: u8) -> Option<EndpointId> {
        self.directory.endpoints().lane(self.directory.endpoints().get(endpoint)?.root, index)
    }

    /// Where the results of an endpoint or lane go.
    pub fn bindings(&self, endpoint: EndpointId) -> Option<Bindings> {
        Some(self.directory.endpoints().get(endpoint)?.bindings)
    }

    /// Sends the results of an endpoint or lane elsewhere from now on.
    ///
    /// # Errors
    /// If anything that is named is closed.
    pub fn rebind(&mut self, endpoint: EndpointId, bindings: &Bindings) -> Result<(), SetupError> {
        self.reporter.check(bindings)?;
        self.reporter.count_users(&self.directory.rebind(endpoint, bindings)?, -1);
        self.reporter.count_users(bindings, 1);
        self.routes.forget();
        if Self::IS_BRIEF && bindings.counts_peers() {
            self.withdraw_regions(self.directory.endpoints()[endpoint].root);
        }
        Ok(())
    }

    /// The address at which peers reach an endpoint; once it has accepted, the one that was dialled.
    pub fn name(&self, endpoint: EndpointId) -> Option<SocketAddr> {
        Some(self.directory.endpoints().get(endpoint)?.name)
    }

    /// The port of an endpoint.
    pub fn port_mut(&mut self, endpoint: EndpointId) -> Option<&mut PortOf<P>> {
        Some(&mut self.ports[self.directory.endpoints().get(endpoint)?.port?].0)
    }

    /// Opens a queue of receives that several endpoints can take from.
    ///
    /// # Errors
    /// If the table of them is full.
    pub fn open_shared_receive(&mut self) -> Result<SharedReceiveId, SetupError> {
        if Self::PLAIN {
            return Err(SetupError::Unsupported);
        }
        self.matcher.open_queue().map(SharedReceiveId)
    }

    /// Names the completion queue for a shared queue's receives while no endpoint gives them one.
    ///
    /// # Errors
    /// If either is closed.
    pub fn bind_shared_receive(&mut self, shared: SharedReceiveId, queue: Option<QueueId>) -> Result<(), SetupError> {
        self.matcher.users(shared.0).ok_or(SetupError::NotFound)?;
        self.reporter.count_queue_users(queue, 1)?;
        self.reporter.count_queue_users(self.matcher.set_fallback(shared.0, queue), -1)
    }

    /// Closes a shared queue, and drops its receives without entries.
    ///
    /// # Errors
    /// If an endpoint uses it.
    pub fn close_shared_receive(&mut self, shared: SharedReceiveId) -> Result<(), SetupError> {
        if *self.matcher.users(shared.0).ok_or(SetupError::NotFound)? > 0 {
            return Err(SetupError::InUse);
        }
        self.bind_shared_receive(shared, None)?;
        self.matcher.fail_receives(&mut self.ops, shared.0, None, Fault::Canceled);
        self.settle();
        self.drop_messages(|engine, id| engine.ops[id].message().envelope.queue == shared.0);
        self.matcher.close_queue(shared.0);
        Ok(())
    }

    /// A multi-receive buffer is released when fewer bytes than this are left.
    pub fn min_multi_receive(&self, receiver: Receiver) -> Option<usize> {
        self.matcher.min_multi_receive(self.receiver(receiver)?.1)
    }

    /// Changes [`Engine::min_multi_receive`], also for buffers that are posted.
    ///
    /// # Errors
    /// If the receiver is closed.
    pub fn set_min_multi_receive(&mut self, receiver: Receiver, bytes: usize) -> Result<(), SetupError> {
        let (_, queue) = self.receiver(receiver).ok_or(SetupError::NotFound)?;
        self.matcher.set_min_multi_receive(queue, bytes);
        Ok(())
    }

    /// Opens an empty address vector.
    ///
    /// # Errors
    /// If the table of them is full.
    pub fn open_vector(&mut self) -> Result<VectorId, SetupError> {
        self.directory.open_vector()
    }

    /// Closes an address vector.
    ///
    /// # Errors
    /// If an endpoint uses it.
    pub fn close_vector(&mut self, vector: VectorId) -> Result<(), SetupError> {
        self.directory.close_vector(vector)
    }

    /// Gives `name` the lowest free index. A name that is there already keeps its index, and must
    /// then be removed once more.
    ///
    /// # Errors
    /// If the vector is closed or full.
    pub fn insert_address(&mut self, vector: VectorId, name: SocketAddr) -> Result<Addr, SetupError> {
        self.directory.insert_address(vector, name, |peer, to| {
            self.routes.forget();
            self.matcher.readdress(&mut self.ops, peer, to);
        })
    }

    /// Frees an index. Links to that peer stay, and its messages get a reply address.
    ///
    /// # Errors
    /// If the index is not in use.
    pub fn remove_address(&mut self, vector: VectorId, address: Addr) -> Result<(), SetupError> {
        self.routes.forget();
        self.directory.remove_address(vector, address, |peer, to| self.matcher.readdress(&mut self.ops, peer, to))
    }

    /// The name at an index.
    pub fn lookup_address(&self, vector: VectorId, address: Addr) -> Option<SocketAddr> {
        self.directory.name_at(Some(vector), address)
    }

    /// The index of a name.
    pub fn find_address(&self, vector: VectorId, name: SocketAddr) -> Option<Addr> {
        self.directory.find_address(vector, name)
    }

    /// The name behind an index or a reply address; on a connected endpoint, that of its peer.
    pub fn peer_name(&self, endpoint: EndpointId, address: Addr) -> Option<SocketAddr> {
        self.directory.peer_name(self.directory.endpoints().get(endpoint)?, address)
    }

    /// What carries the link to a peer, if there is one now.
    pub fn peer_transport(&self, endpoint: EndpointId, address: Addr) -> Option<Transport> {
        let peer = self.directory.known_peer(self.directory.endpoints().get(endpoint)?, address)?;
        Some(self.directory.peer(peer).session()?.transport)
    }

    pub(super) fn open_region(&mut self, memory: Buffer, config: &RegionConfig) -> Result<(RegionId, u64), SetupError> {
        if !P::RMA && !P::ATOMICS {
            return Err(SetupError::Unsupported);
        }
        let random = if config.key.is_none() { self.random() } else { 0 };
        self.regions.open(memory, config, random)
    }

    /// Lets the local peers that name a region map it, which their links know by `token`. Nothing counts or checks
    /// what they do there: the owner of the memory withdraws it before it binds a counter or closes the region.
    #[cfg(not(target_os = "none"))]
    pub fn share_region(&mut self, region: RegionId, token: core::num::NonZeroU64) {
        self.regions.share(region, token);
    }

    /// Has `counter` count each request of a peer that touches the region in one of these ways.
    ///
    /// # Errors
    /// If either is closed.
    pub fn bind_region(&mut self, region: RegionId, access: Access, counter: CounterId) -> Result<(), SetupError> {
        let counters = self.regions.counters_mut(region).filter(|_| self.reporter.has_counter(counter));
        for (bound, way) in counters.ok_or(SetupError::NotFound)?.iter_mut().zip([Access::READ, Access::WRITE]) {
            if access.contains(way) {
                self.reporter.count_counter_users(Some(counter), 1);
                self.reporter.count_counter_users(bound.replace(counter), -1);
            }
        }
        Ok(())
    }

    /// Undoes [`bind_region`](Self::bind_region) for these ways. Returns what counted reads, and what counted writes.
    ///
    /// # Errors
    /// If the region is closed.
    pub fn unbind_region(&mut self, region: RegionId, access: Access) -> Result<[Option<CounterId>; 2], SetupError> {
        let [reads, writes] = self.regions.counters_mut(region).ok_or(SetupError::NotFound)?;
        let old =
            [(reads, Access::READ), (writes, Access::WRITE)].map(|(it, way)| it.take_if(|_| access.contains(way)));
        old.into_iter().for_each(|counter| self.reporter.count_counter_users(counter, -1));
        Ok(old)
    }

    /// Closes a region. Requests that are under way fail, and nothing touches its memory again.
    ///
    /// # Errors
    /// [`SetupError::InUse`] while a device is moving its bytes: make progress and call again. No
    /// new request is served meanwhile.
    pub fn deregister(&mut self, region: RegionId) -> Result<(), SetupError> {
        let is_in_use = self.regions.shut(region)?;
        for op in self.ops.iter_mut().take_while(|_| is_in_use) {
            let Role::Service(service) = &mut op.role else { continue };
            // Some requests have had all that they need of the memory.
            let is_applied = service.kind == OneSided::Fetch && service.is_applied;
            match () {
                () if !service.regions.contains(&Some(region)) || service.body.path == Path::Moving => {}
                () if is_applied || op.stage == Stage::Replying => self.regions.release(service),
                () => self.regions.sever(op, Fault::BadKey),
            }
        }
        #[cfg(not(target_os = "none"))]
        let is_awaited = self.regions.is_awaited(region);
        self.regions.close(region)?.into_iter().for_each(|counter| self.reporter.count_counter_users(counter, -1));
        #[cfg(not(target_os = "none"))]
        if is_awaited {
            self.resume_requests();
        }
        Ok(())
    }

    /// Waits until no device touches this memory, and says whether none will before the engine's next call.
    pub fn hold_still(&mut self, memory: crate::Segment) -> bool {
        use ringfab_core::link::Link;
        !P::DIRECT
            || self.links.ids().all(|id| {
                self.links.get_mut(id).and_then(Link::direct).is_none_or(|it| it.hold_still(memory.start, memory.len))
            })
    }

    /// Makes a completion queue known, so that endpoints can be bound to it.
    ///
    /// # Errors
    /// If the table of them is full.
    pub fn add_queue(&mut self, sink: P::Queue) -> Result<QueueId, SetupError> {
        self.reporter.add_queue(sink)
    }

    /// The sink of a completion queue.
    #[inline]
    pub fn queue_mut(&mut self, queue: QueueId) -> Option<&mut P::Queue> {
        self.reporter.sink_mut(queue)
    }

    /// Forgets a completion queue, with the entries that were waiting for room in it.
    ///
    /// # Errors
    /// If an endpoint is bound to it.
    pub fn remove_queue(&mut self, queue: QueueId) -> Result<P::Queue, SetupError> {
        let (sink, held) = self.reporter.remove_queue(&self.ops, queue)?;
        self.free_all(held);
        Ok(sink)
    }

    /// Makes a counter known, for bindings and deferred work.
    ///
    /// # Errors
    /// If the table of them is full.
    pub fn add_counter(&mut self, sink: P::Counter) -> Result<CounterId, SetupError> {
        self.reporter.add_counter(sink)
    }

    /// Forgets a counter.
    ///
    /// # Errors
    /// If an endpoint, a region or deferred work uses it.
    pub fn remove_counter(&mut self, counter: CounterId) -> Result<P::Counter, SetupError> {
        self.reporter.remove_counter(counter)
    }

    /// Makes an event queue known, so that endpoints can be bound to it.
    ///
    /// # Errors
    /// If the table of them is full.
    pub fn add_events(&mut self, sink: P::Events) -> Result<EventsId, SetupError> {
        self.reporter.add_events(sink)
    }

    /// The sink of an event queue.
    pub fn events_mut(&mut self, events: EventsId) -> Option<&mut P::Events> {
        self.reporter.events_mut(events)
    }

    /// Forgets an event queue.
    ///
    /// # Errors
    /// If an endpoint is bound to it.
    pub fn remove_events(&mut self, events: EventsId) -> Result<P::Events, SetupError> {
        self.reporter.remove_events(events)
    }
}
