//! Endpoints: opening, binding, connecting and closing.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use ringfab_core::link::Port as _;
use ringfab_core::unwinding::finish_or_abort;
use ringfab_drivers::{HostPort, PortKind};
use ringfab_providers::hooks::ObjectKind;
use ringfab_providers::{self as engine, EndpointId};

use super::bindings::Bound;
use super::closing::Drain;
use super::courier;
use super::hooked::new_object;
use super::lock::hold;
use super::receiver::Owner;
use super::{
    Addr, AddressVector, Bindings, ConnectionRequest, Domain, EndpointKind, Error, Flags, JobKey, Receiver, ThreadSafe,
    Threading, Transport, Transports, WindowSettings,
};

/// How an endpoint is opened.
#[derive(Debug)]
#[non_exhaustive]
pub struct EndpointConfig<T: Threading = ThreadSafe> {
    /// Its kind; anything but a listener.
    pub kind: EndpointKind,
    /// Comes back in its events.
    pub context: u64,
    /// Where it listens, or a connected endpoint dials from. With none, the domain's settings choose.
    pub address: Option<SocketAddr>,
    /// The transports that it may use, in place of the domain's.
    pub transports: Option<Transports>,
    /// A port opened ahead, which stands in for `address` and `transports`.
    pub port: Option<Port<T>>,
    /// Where its results go; for a scalable endpoint, those of lane 0.
    pub bindings: Bindings<T>,
    /// Names its peers, if it is connectionless. With none it can only answer.
    pub vector: Option<AddressVector<T>>,
    /// Takes its receives from a [shared receiver](Domain::shared_receiver). Transmit resources need
    /// no such choice: all the endpoints of a domain share them.
    pub shared_receiver: Option<Receiver<T>>,
    /// How many lanes it has: each has its own bindings and receives, and all share the links.
    pub lanes: u8,
    /// What its peers must prove that they hold, in place of the domain's key.
    pub job_key: Option<JobKey>,
    /// Report a message from outside the vector with [`Fault::UnknownSender`](super::Fault::UnknownSender).
    pub flag_unknown_senders: bool,
    /// Leave receives posted when their peer closes in good order, as OFI programs expect.
    pub keep_receives_on_close: bool,
    /// Refuse as busy an inject that would wait here for a link, for credit or for room, as OFI programs expect.
    pub refuse_waiting_injects: bool,
}

impl<T: Threading> EndpointConfig<T> {
    /// One lane, nothing bound and no option set.
    pub fn new(kind: EndpointKind) -> Self {
        Self {
            kind,
            context: 0,
            address: None,
            transports: None,
            port: None,
            bindings: Bindings::default(),
            vector: None,
            shared_receiver: None,
            lanes: 1,
            job_key: None,
            flag_unknown_senders: false,
            keep_receives_on_close: false,
            refuse_waiting_injects: false,
        }
    }
}

/// An endpoint's place on the network, for a caller that needs its name early, or a window on it.
pub struct Port<T: Threading = ThreadSafe> {
    port: HostPort,
    kind: EndpointKind,
    domain: Domain<T>,
}

impl<T: Threading> Port<T> {
    /// The name that the endpoint will have.
    pub fn name(&self) -> SocketAddr {
        self.port.name()
    }

    /// Has the endpoint reach a device through a memory window.
    ///
    /// # Errors
    /// If the file cannot be mapped or is too short, or the window or the device's address is in use.
    pub fn attach_window(&mut self, window: WindowSettings) -> Result<(), Error> {
        Ok(self.domain.shared.enter().engine.network_mut().attach_window(&mut self.port, window)?)
    }
}

impl<T: Threading> std::fmt::Debug for Port<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Port").field(&self.name()).finish()
    }
}

/// An endpoint, or one lane of a scalable endpoint.
///
/// Dropping the last handle to any of its lanes [drains](Self::drain) it, logs any loss, and
/// then drops its pending operations with no entries. Their buffers are the caller's again.
#[derive(Clone, Debug)]
pub struct Endpoint<T: Threading = ThreadSafe> {
    pub(super) id: EndpointId,
    pub(super) receiver: Receiver<T>,
    open: Arc<Open<T>>,
    lane: u8,
}

#[derive(Debug)]
pub(super) struct Open<T: Threading> {
    domain: Domain<T>,
    kind: EndpointKind,
    name: SocketAddr,
    listeners_name: OnceLock<SocketAddr>,
    lanes: Box<[Lane<T>]>,
    vector: Option<AddressVector<T>>,
    _shared_receiver: Option<Receiver<T>>,
    /// A drain has ended, so another would only wait again. Relaxed: it publishes nothing.
    is_drained: AtomicBool,
    /// The engine's count of losses, when a flush last told of them.
    reported_losses: Mutex<[u64; 2]>,
}

#[derive(Debug)]
struct Lane<T: Threading> {
    id: EndpointId,
    object: engine::hooks::Object,
    bound: Mutex<Option<Bound<T>>>,
    /// Relaxed: the flags publish nothing.
    transmit_flags: AtomicU32,
    receive_flags: AtomicU32,
}

impl<T: Threading> Domain<T> {
    /// Takes an address for an endpoint of `kind`; with none, the domain's settings choose.
    ///
    /// # Errors
    /// If the address is in use or not this host's, or there are no file descriptors left.
    pub fn port(
        &self,
        kind: EndpointKind,
        address: Option<SocketAddr>,
        transports: Option<Transports>,
    ) -> Result<Port<T>, Error> {
        let port_kind = match kind {
            EndpointKind::Reliable => PortKind::Listener,
            EndpointKind::Connected => PortKind::Dialler,
            EndpointKind::Datagram => PortKind::Datagram,
            _ => return Err(Error::Invalid("a listener belongs to no domain: open it with `Listener::open`")),
        };
        address.iter().for_each(|address| courier::let_close(address.port()));
        let port = self.shared.enter().engine.network_mut().open_port(port_kind, address, transports)?;
        Ok(Port { port, kind, domain: self.clone() })
    }

    /// Opens an endpoint, ready for use.
    ///
    /// # Errors
    /// As for [`port`](Self::port), and if an object belongs to another domain or the options do not go together.
    pub fn endpoint(&self, config: EndpointConfig<T>) -> Result<Endpoint<T>, Error> {
        if config.lanes == 0 {
            return Err(Error::Invalid("an endpoint needs at least one lane"));
        }
        let bound = Bound::new(self, config.bindings)?;
        let mut numbered = engine::EndpointConfig::new(config.kind);
        numbered.context = config.context;
        numbered.bindings = bound.numbers;
        numbered.vector = config.vector.as_ref().map(|vector| vector.id_in(self)).transpose()?;
        numbered.shared_receive =
            config.shared_receiver.as_ref().map(|shared| shared.shared_id_in(self)).transpose()?;
        numbered.lanes = config.lanes;
        numbered.job_key = config.job_key.or(self.shared.settings.job_key);
        numbered.flag_unknown_senders = config.flag_unknown_senders;
        numbered.keep_receives_on_close = config.keep_receives_on_close;
        numbered.refuse_waiting_injects = config.refuse_waiting_injects;

        let mut port = config.port.map_or_else(|| self.port(config.kind, config.address, config.transports), Ok)?;
        self.check_same(&port.domain)?;
        if port.kind != config.kind {
            return Err(Error::Invalid("the port was opened for another kind of endpoint"));
        }
        port.port.set_link_secret(numbered.job_key.as_ref().map(JobKey::link_secret))?;
        let name = port.name();
        let ids: Vec<_> = {
            let mut inside = self.shared.enter();
            let id = inside.engine.open_endpoint(&numbered, Some(port.port))?;
            self.shared.count_endpoint(&mut inside);
            (0..config.lanes).map_while(|lane| inside.engine.lane(id, lane)).collect()
        };
        let mut first_bound = Some(bound);
        let lanes = ids.into_iter().map(|id| Lane {
            id,
            object: new_object(ObjectKind::Endpoint),
            bound: Mutex::new(first_bound.take()),
            transmit_flags: AtomicU32::new(0),
            receive_flags: AtomicU32::new(0),
        });
        let open = Open {
            domain: self.clone(),
            kind: config.kind,
            name,
            listeners_name: OnceLock::new(),
            lanes: lanes.collect(),
            vector: config.vector,
            _shared_receiver: config.shared_receiver,
            is_drained: AtomicBool::new(false),
            reported_losses: Mutex::default(),
        };
        Endpoint::on_lane(&Arc::new(open), 0).ok_or(Error::WrongState)
    }
}

impl<T: Threading> Endpoint<T> {
    fn on_lane(open: &Arc<Open<T>>, lane: u8) -> Option<Self> {
        let &Lane { id, object, .. } = open.lanes.get(usize::from(lane))?;
        let (target, owner) = (engine::Receiver::Endpoint(id), Owner::Endpoint { _open: open.clone() });
        let receiver = Receiver { domain: open.domain.clone(), target, object, owner };
        Some(Self { id, receiver, open: open.clone(), lane })
    }

    /// One of the lanes of a scalable endpoint. A lane serves as both a transmit and a receive context.
    pub fn lane(&self, lane: u8) -> Option<Self> {
        Self::on_lane(&self.open, lane)
    }

    /// Where its receives are posted.
    #[inline]
    pub fn receiver(&self) -> &Receiver<T> {
        &self.receiver
    }

    /// Its domain.
    #[inline]
    pub fn domain(&self) -> &Domain<T> {
        &self.receiver.domain
    }

    /// Its kind.
    pub fn kind(&self) -> EndpointKind {
        self.open.kind
    }

    /// Its address vector.
    pub fn vector(&self) -> Option<&AddressVector<T>> {
        self.open.vector.as_ref()
    }

    /// The address at which peers reach it; once it has accepted a connection, that of the listener.
    pub fn name(&self) -> SocketAddr {
        self.open.listeners_name.get().copied().unwrap_or(self.open.name)
    }

    /// The name behind an index or a reply address; with [`Addr::ANY`], that of a connection's other side.
    pub fn peer_name(&self, peer: Addr) -> Option<SocketAddr> {
        let mut inside = self.domain().shared.enter();
        inside.catch_up();
        inside.engine.peer_name(self.id, peer)
    }

    /// What carries the traffic to a peer, once there is a link.
    pub fn peer_transport(&self, peer: Addr) -> Option<Transport> {
        self.domain().shared.enter().engine.peer_transport(self.id, peer)
    }

    /// Where this lane's results go.
    pub fn bindings(&self) -> Bindings<T> {
        hold(&self.own_lane().bound).as_ref().map(|bound| bound.objects.clone()).unwrap_or_default()
    }

    /// Changes where this lane's results go.
    ///
    /// # Errors
    /// If an object belongs to another domain.
    pub fn rebind(&self, bindings: Bindings<T>) -> Result<(), Error> {
        let new = Bound::new(self.domain(), bindings)?;
        let mut bound = hold(&self.own_lane().bound);
        self.domain().shared.enter().engine.rebind(self.id, &new.numbers)?;
        *bound = Some(new);
        Ok(())
    }

    /// The default flags of this lane's sends, reads, writes and atomics. A post takes exactly the
    /// flags that it is given, so a caller that wants the defaults starts from these.
    #[inline]
    pub fn transmit_flags(&self) -> Flags {
        Flags::from_bits_retain(self.own_lane().transmit_flags.load(Relaxed))
    }

    /// Replaces the [`transmit_flags`](Self::transmit_flags).
    pub fn set_transmit_flags(&self, flags: Flags) {
        self.own_lane().transmit_flags.store(flags.bits(), Relaxed);
    }

    /// The default flags of this lane's receives; see [`transmit_flags`](Self::transmit_flags).
    #[inline]
    pub fn receive_flags(&self) -> Flags {
        Flags::from_bits_retain(self.own_lane().receive_flags.load(Relaxed))
    }

    /// Replaces the [`receive_flags`](Self::receive_flags).
    pub fn set_receive_flags(&self, flags: Flags) {
        self.own_lane().receive_flags.store(flags.bits(), Relaxed);
    }

    /// Asks the listener at `to` for a connection. The event queue gets the answer.
    ///
    /// # Errors
    /// If this is not a connected endpoint, or it has had its one connection.
    pub fn connect(&self, to: SocketAddr, data: &[u8]) -> Result<(), Error> {
        let mut inside = self.domain().shared.enter();
        inside.engine.connect(self.id, to, data)?;
        inside.progress();
        Ok(())
    }

    /// Takes over the connection that a listener was asked for.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect), and [`Error::NotFound`] if the request has been answered or withdrawn.
    pub fn accept(&self, request: &ConnectionRequest, data: &[u8]) -> Result<(), Error> {
        if self.kind() != EndpointKind::Connected || self.peer_name(Addr::ANY).is_some() {
            return Err(Error::WrongState);
        }
        let (taken, listeners_name) = request.take()?;
        let mut inside = self.domain().shared.enter();
        inside.engine.accept(self.id, taken, data)?;
        inside.progress();
        self.open.listeners_name.get_or_init(|| listeners_name);
        Ok(())
    }

    /// Takes no more requests, and waits until what was reported as sent is with the peers, or they have
    /// made no headway for the domain's `linger`. Only the first call waits.
    ///
    /// # Errors
    /// [`Error::Undelivered`] if closing it now loses any of that.
    pub fn drain(&self) -> Result<(), Error> {
        self.open.drain()
    }

    /// [Drains](Self::drain) it, closes its links, and ends every operation that
    /// is still pending with [`Fault::Canceled`](super::Fault::Canceled), or with
    /// [`Fault::Closed`](super::Fault::Closed) if it may have taken effect.
    ///
    /// # Errors
    /// As for `drain`; it is shut down all the same.
    pub fn shutdown(&self) -> Result<(), Error> {
        let drained = self.drain();
        self.domain().shared.enter().engine.abort(self.open.lanes[0].id)?;
        drained
    }

    /// Cancels this lane's receives, and gives those whose message is arriving a bounded time to end.
    /// After `true`, their buffers are the caller's again.
    pub fn cancel_receives(&self) -> bool {
        self.domain().shared.await_cancels(|engine| engine.cancel_all(self.id, true))
    }

    /// As [`cancel_receives`](Self::cancel_receives), for this lane's sends, reads, writes and atomics.
    pub fn cancel_transmits(&self) -> bool {
        self.domain().shared.await_cancels(|engine| engine.cancel_all(self.id, false))
    }

    /// As [`cancel_receives`](Self::cancel_receives), but it returns only when the buffers are the caller's again. If a
    /// transfer makes no headway for the domain's `linger`, its link is dropped, for all the lanes.
    pub fn release_receives(&self) {
        self.domain().shared.release(self.id, true);
    }

    /// As [`release_receives`](Self::release_receives), for this lane's sends, reads, writes and atomics. One that only
    /// waits for its peer's answer goes on without its buffer, and is not reported.
    pub fn release_transmits(&self) {
        self.domain().shared.release(self.id, false);
    }

    /// Frees its port, and leaves its drain to the courier, which then drops `handles`: all that are left of it. They are
    /// dropped here if there is nothing to wait for, or no thread to be had.
    pub(crate) fn close_later(self, handles: Box<dyn Send>) {
        if self.open.is_drained.load(Relaxed) {
            return drop(self);
        }
        let (shared, id, open) = (self.domain().shared.clone(), self.id, self.open.clone());
        let port = self.open.name.port();
        drop(self);
        let mut drain = Drain::new(id, None);
        let is_over = drain.step(&mut shared.enter(), shared.settings.linger).is_none();
        if is_over || !courier::is_at_hand() {
            open.is_drained.store(is_over, Relaxed);
            // A loss is logged.
            _ = is_over.then(|| drain.verdict());
            return drop(open);
        }
        open.is_drained.store(true, Relaxed);
        drop(open);
        shared.enter().engine.port_mut(id).into_iter().for_each(HostPort::stop_listening);
        shared.start_locking();
        courier::close(shared, port, drain, handles);
    }

    /// Drops the receives that no message is arriving in, with no entries, and returns their contexts.
    pub(crate) fn drop_idle_receives_in(&self, inside: &mut super::State) -> Vec<u64> {
        let mut contexts = Vec::new();
        inside.engine.drop_idle_receives(self.id, |context| contexts.push(context));
        contexts
    }

    pub(super) fn note_drained(&self) {
        self.open.is_drained.store(true, Relaxed);
    }

    pub(super) fn reported_losses(&self) -> &Mutex<[u64; 2]> {
        &self.open.reported_losses
    }

    /// Has it dial these addresses in turn for the peer whose name is the first.
    pub(crate) fn dial_in_turn(&self, addresses: &[SocketAddr]) {
        self.domain()
            .enter()
            .engine
            .port_mut(self.open.lanes[0].id)
            .into_iter()
            .for_each(|port| port.dial_in_turn(addresses));
    }

    /// The `errno` with which a recent link to the peer of this name ended in `fault`.
    pub(crate) fn os_error(&self, name: SocketAddr, fault: super::Fault) -> Option<i32> {
        self.domain().enter().engine.port_mut(self.open.lanes[0].id)?.os_error(name, fault)
    }

    #[inline]
    fn own_lane(&self) -> &Lane<T> {
        &self.open.lanes[usize::from(self.lane)]
    }
}

impl<T: Threading> Open<T> {
    fn drain(&self) -> Result<(), Error> {
        if self.is_drained.load(Relaxed) {
            return Ok(());
        }
        let drained = self.domain.shared.drain(self.lanes[0].id);
        self.is_drained.store(true, Relaxed);
        drained
    }
}

impl<T: Threading> Drop for Open<T> {
    fn drop(&mut self) {
        if let Some(first) = self.lanes.first() {
            finish_or_abort(|| {
                // A loss has been logged.
                _ = self.drain();
                self.domain.shared.close_endpoint(first.id);
            });
        }
    }
}
