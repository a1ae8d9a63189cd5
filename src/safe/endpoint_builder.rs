//! How an endpoint is set up.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use super::endpoint::Lane;
use super::hosts::Addresses;
use super::parting::Closer;
use super::receiver::{Outlet, Sweeper};
use super::table::Scope;
use super::{CompletionQueue, Counter, Domain, Endpoint, EventQueue, SharedReceiver};
use crate::raw::{self, Counted, EndpointKind, JobKey};
use crate::{
    AddressVector, CompletionFlags, ConnectionRequest, SetupError, Sharing, ThreadSafe, Threading, Transports,
    WindowSettings,
};

/// The size of the queue that an endpoint gets if it is given none.
const OWN_QUEUE_CAPACITY: usize = 256;

const COUNTED: [(CompletionFlags, Counted); 6] = [
    (CompletionFlags::SEND, Counted::Send),
    (CompletionFlags::RECEIVE, Counted::Receive),
    (CompletionFlags::WRITE, Counted::Write),
    (CompletionFlags::READ, Counted::Read),
    (CompletionFlags::REMOTE_WRITE, Counted::RemoteWrite),
    (CompletionFlags::REMOTE_READ, Counted::RemoteRead),
];

/// Chooses an endpoint's address and bindings. Its last call chooses the type of endpoint.
///
/// An endpoint that is given no queue or address vector gets its own.
#[derive(Debug)]
#[must_use]
pub struct EndpointBuilder<T: Threading = ThreadSafe> {
    domain: Domain<T>,
    config: raw::EndpointConfig<T>,
    transmit: Option<CompletionQueue<T>>,
    receive: Option<CompletionQueue<T>>,
    shared_receiver: Option<SharedReceiver<T>>,
    windows: Vec<WindowSettings>,
    /// It stands in for the address in `config`.
    host: Option<Result<Addresses, SetupError>>,
}

impl<T: Threading> Domain<T> {
    /// Starts to set up an endpoint.
    pub fn endpoint(&self) -> EndpointBuilder<T> {
        let (domain, config) = (self.clone(), raw::EndpointConfig::new(EndpointKind::Reliable));
        EndpointBuilder {
            domain,
            config,
            transmit: None,
            receive: None,
            shared_receiver: None,
            windows: Vec::new(),
            host: None,
        }
    }

    /// Opens an empty address vector, for endpoints to [share](EndpointBuilder::addresses).
    ///
    /// # Errors
    /// If there is no memory left.
    pub fn address_vector(&self) -> Result<AddressVector<T>, SetupError> {
        self.raw.address_vector()
    }

    /// Opens the address vector that this user's processes on this host share under `name`, which is
    /// 1 to 60 printable ASCII characters. All see the same peer at the same index.
    ///
    /// # Errors
    /// [`SetupError::NotFound`] if it is to be read only and no process has it open.
    pub fn named_address_vector(&self, name: &str, sharing: Sharing) -> Result<AddressVector<T>, SetupError> {
        self.raw.named_address_vector(name, sharing)
    }
}

impl<T: Threading> EndpointBuilder<T> {
    /// Where it listens, in place of the domain's interface and ports. Port 0 takes any free one.
    pub fn bind(mut self, address: impl Into<SocketAddr>) -> Self {
        (self.config.address, self.host) = (Some(address.into()), None);
        self
    }

    /// [`bind`](Self::bind) to the first of a name's addresses that is this host's. The name is resolved now, which can
    /// block. If that fails, so does the call that opens the endpoint.
    pub fn bind_host(self, host: impl ToSocketAddrs) -> Self {
        Self { host: Some(Addresses::of(host)), ..self }
    }

    /// The transports that it may use, in place of the domain's.
    pub fn transports(mut self, transports: impl Into<Transports>) -> Self {
        self.config.transports = Some(transports.into());
        self
    }

    /// Has it reach a device through a PCIe window.
    pub fn window(mut self, window: WindowSettings) -> Self {
        self.windows.push(window);
        self
    }

    /// The secret that its peers must prove they hold, in place of the domain's.
    pub fn job_key(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.config.job_key = Some(JobKey::new(secret.as_ref()));
        self
    }

    /// Where all its posted operations are reported.
    pub fn queue(self, queue: &CompletionQueue<T>) -> Self {
        self.transmit_queue(queue).receive_queue(queue)
    }

    /// Where its sends, reads, writes and atomics are reported.
    pub fn transmit_queue(self, queue: &CompletionQueue<T>) -> Self {
        Self { transmit: Some(queue.clone()), ..self }
    }

    /// Where its receives, and peers' writes with data, are reported.
    pub fn receive_queue(self, queue: &CompletionQueue<T>) -> Self {
        Self { receive: Some(queue.clone()), ..self }
    }

    /// Has `counter` count operations of these kinds: any of `SEND`, `RECEIVE`, `WRITE`, `READ`,
    /// `REMOTE_WRITE` and `REMOTE_READ`. An atomic operation is a read if it fetches, and else a write.
    pub fn counter(mut self, counter: &Counter<T>, kinds: CompletionFlags) -> Self {
        for (_, counted) in COUNTED.into_iter().filter(|&(flag, _)| kinds.contains(flag)) {
            self.config.bindings.count(counted, &counter.raw);
        }
        self
    }

    /// Where it reports its connection, or its peers as they come and go.
    pub fn events(mut self, events: &EventQueue<T>) -> Self {
        self.config.bindings.events = Some(events.raw.clone());
        self
    }

    /// A number that comes back in its events.
    pub fn context(mut self, context: u64) -> Self {
        self.config.context = context;
        self
    }

    /// The address vector that names its peers.
    pub fn addresses(mut self, addresses: &AddressVector<T>) -> Self {
        self.config.vector = Some(addresses.clone());
        self
    }

    /// Has it take its receives, and its receive queue, from `receiver`. Sharing what transmits need
    /// takes no such choice: all the endpoints of a domain draw on one pool.
    pub fn shared_receiver(self, receiver: &SharedReceiver<T>) -> Self {
        Self { shared_receiver: Some(receiver.clone()), ..self }
    }

    /// Opens a reliable, connectionless endpoint, which reaches any peer in its address vector.
    ///
    /// # Errors
    /// If the address is in use or not this host's, or an object belongs to another domain.
    pub fn open(self) -> Result<Endpoint<T>, SetupError> {
        self.open_one(EndpointKind::Reliable)
    }

    /// Opens an endpoint that sends untagged messages as UDP datagrams, which may be lost.
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub fn open_datagram(self) -> Result<Endpoint<T>, SetupError> {
        self.open_one(EndpointKind::Datagram)
    }

    /// Opens a reliable, connectionless endpoint with several lanes under one name. Each lane has its
    /// own receives, and its own queue unless one was given. A sender chooses the
    /// [`lane`](crate::operation::Operation::lane).
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub fn open_scalable(self, lanes: u8) -> Result<Vec<Endpoint<T>>, SetupError> {
        self.open_lanes(EndpointKind::Reliable, lanes)
    }

    /// Opens a connected endpoint, and asks the [`Listener`](crate::Listener) at `name` for a
    /// connection. The [event queue](Self::events) gets the answer; receives may be posted before.
    ///
    /// # Errors
    /// As for [`open`](Self::open), and if `data` is longer than [`MAX_CONNECTION_DATA`](crate::MAX_CONNECTION_DATA).
    pub fn connect(self, name: SocketAddr, data: &[u8]) -> Result<Endpoint<T>, SetupError> {
        let endpoint = self.open_connected(data)?;
        endpoint.0.raw.connect(name, data).map(|()| endpoint)
    }

    /// [`connect`](Self::connect) for a host name, which is resolved now. Its addresses are tried in turn, as by
    /// [`Endpoint::insert_host`], and there is one event for them all.
    ///
    /// # Errors
    /// If the name cannot be resolved, and as for `connect`.
    pub fn connect_host(self, host: impl ToSocketAddrs, data: &[u8]) -> Result<Endpoint<T>, SetupError> {
        let (addresses, endpoint) = (Addresses::of(host)?, self.open_connected(data)?);
        endpoint.0.raw.connect(addresses.teach(&endpoint), data).map(|()| endpoint)
    }

    /// Opens a connected endpoint for a caller. Both sides get an event, and the caller's has `data`.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect), and [`SetupError::NotFound`] if the caller has gone or had its answer.
    pub fn accept(mut self, request: &ConnectionRequest, data: &[u8]) -> Result<Endpoint<T>, SetupError> {
        // It takes over the listener's link and name, so its own address is never used.
        self.config.address.get_or_insert(([127, 0, 0, 1], 0).into());
        let endpoint = self.open_connected(data)?;
        endpoint.0.raw.accept(request, data).map(|()| endpoint)
    }

    fn open_connected(self, data: &[u8]) -> Result<Endpoint<T>, SetupError> {
        if data.len() > raw::MAX_CONNECTION_DATA {
            return Err(SetupError::Invalid("connection data is at most 256 bytes"));
        }
        self.open_one(EndpointKind::Connected)
    }

    fn open_one(self, kind: EndpointKind) -> Result<Endpoint<T>, SetupError> {
        self.open_lanes(kind, 1)?.pop().ok_or(SetupError::WrongState)
    }

    /// The transmit and the receive queue of one lane.
    fn queues(&self) -> Result<[CompletionQueue<T>; 2], SetupError> {
        let shared = self.shared_receiver.as_ref().map(|receiver| &receiver.0.outlet.queue);
        let (transmit, receive) = (self.transmit.as_ref(), shared.or(self.receive.as_ref()));
        let own = match (transmit, receive) {
            (Some(transmit), Some(receive)) => return Ok([transmit.clone(), receive.clone()]),
            _ => self.domain.completion_queue(OWN_QUEUE_CAPACITY)?,
        };
        Ok([transmit, receive].map(|given| given.unwrap_or(&own).clone()))
    }

    fn open_lanes(mut self, kind: EndpointKind, count: u8) -> Result<Vec<Endpoint<T>>, SetupError> {
        let mut config = std::mem::replace(&mut self.config, raw::EndpointConfig::new(kind));
        let addresses = config.vector.take().map_or_else(|| self.domain.address_vector(), Ok)?;
        let queues = (0..count).map(|_| self.queues()).collect::<Result<Vec<_>, _>>()?;
        let others = config.bindings.clone();
        let bindings = |queues: &[CompletionQueue<T>; 2]| {
            let mut bindings = others.clone();
            [bindings.transmit, bindings.receive] =
                queues.each_ref().map(|queue| Some(raw::QueueBinding { queue: queue.raw.clone(), selective: false }));
            bindings
        };

        (config.kind, config.lanes) = (kind, count);
        config.bindings = queues.first().map(bindings).unwrap_or_default();
        config.vector = (kind != EndpointKind::Connected).then(|| addresses.clone());
        config.shared_receiver = self.shared_receiver.as_ref().map(|receiver| receiver.0.outlet.raw.clone());
        let open_port = |address| self.domain.raw.port(kind, address, config.transports);
        let mut port = match self.host.take().transpose()? {
            Some(host) => host.first_to(|address| open_port(Some(address))),
            None => open_port(config.address),
        }?;
        std::mem::take(&mut self.windows).into_iter().try_for_each(|window| port.attach_window(window))?;
        config.port = Some(port);
        let first = self.domain.raw.endpoint(config)?;

        let scopes = Scope::reserve(count);
        let sweeper = Sweeper { domain: self.domain.clone(), scopes: scopes.clone() };
        let closer = Arc::new(Closer::new(first.clone(), self.shared_receiver.clone(), sweeper));
        let lane = |(number, queues): (u8, [CompletionQueue<T>; 2])| {
            let raw = first.lane(number).ok_or(SetupError::WrongState)?;
            if number > 0 {
                raw.rebind(bindings(&queues))?;
            }
            let [transmit, mut receive] =
                queues.map(|queue| Outlet { raw: raw.receiver().clone(), queue, scope: scopes.start.plus(number) });
            if let Some(shared) = &self.shared_receiver {
                receive.scope = shared.0.outlet.scope;
            }
            let (addresses, _closer) = (addresses.clone(), closer.clone());
            Ok(Endpoint(Arc::new(Lane { raw, transmit, receive, addresses, _closer })))
        };
        (0..=u8::MAX).zip(queues).map(lane).collect()
    }
}
