//! Listeners for connected endpoints.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use ringfab_core::link::Port;
use ringfab_drivers::{HostPort, PortKind};
use ringfab_providers::{EndpointConfig, EndpointId};

use super::event_queue::Attachment;
use super::lock::hold;
use super::shared::Shared;
use super::{DomainBuilder, EndpointKind, Error, EventQueue, JobKey, ThreadSafe, Threading};

/// Takes connection requests and reports them on an event queue, whose reads and waits drive it.
///
/// It belongs to no domain. Connections that were accepted outlive it.
#[derive(Clone)]
pub struct Listener<T: Threading = ThreadSafe>(Arc<Open<T>>);

struct Open<T: Threading> {
    shared: Arc<Shared>,
    name: SocketAddr,
    context: u64,
    port: Mutex<Option<HostPort>>,
    listening: Mutex<Option<(EndpointId, Attachment<T>)>>,
}

impl<T: Threading> Listener<T> {
    /// Takes `address`, or one that the settings choose. Of `settings`, the network, limits and job
    /// key apply. `context` comes back in its events.
    ///
    /// # Errors
    /// If the address is in use or not this host's, a setting is bad, or no file descriptors are left.
    pub fn open(settings: &DomainBuilder, address: Option<SocketAddr>, context: u64) -> Result<Self, Error> {
        Self::on(Shared::new(settings.resolve()?, None)?, address, context)
    }

    fn on(shared: Arc<Shared>, address: Option<SocketAddr>, context: u64) -> Result<Self, Error> {
        let mut port = shared.enter().engine.network_mut().open_port(PortKind::Listener, address, None)?;
        port.set_link_secret(shared.settings.job_key.as_ref().map(JobKey::link_secret))?;
        let name = *shared.listening_at.get_or_init(|| port.name());
        Ok(Self(Arc::new(Open { shared, name, context, port: Mutex::new(Some(port)), listening: Mutex::default() })))
    }

    /// The address to which callers connect.
    pub fn name(&self) -> SocketAddr {
        self.0.name
    }

    /// Its engine, for a thread or a task to drive. That engine always takes its lock.
    pub(crate) fn as_domain(&self, progress: super::Progress) -> Result<super::Domain, Error> {
        super::Domain::new(self.0.shared.clone(), progress)
    }

    /// Starts to report requests on `events`.
    ///
    /// # Errors
    /// [`Error::WrongState`] if it listens already.
    pub fn listen(&self, events: &EventQueue<T>) -> Result<(), Error> {
        let Open { shared, context, port, listening, .. } = &*self.0;
        let attachment = events.attach(shared)?;
        let port = hold(port).take().ok_or(Error::WrongState)?;
        let mut config = EndpointConfig::new(EndpointKind::Listener);
        config.context = *context;
        config.job_key = shared.settings.job_key;
        config.bindings.events = Some(attachment.id);
        let mut inside = shared.enter();
        let id = inside.engine.open_endpoint(&config, Some(port))?;
        shared.count_endpoint(&mut inside);
        *hold(listening) = Some((id, attachment));
        Ok(())
    }
}

impl<T: Threading> super::Domain<T> {
    /// Opens a [`Listener`] with this domain's settings. It does not belong to the domain.
    ///
    /// # Errors
    /// As for [`Listener::open`].
    pub fn listener(&self, address: Option<SocketAddr>, context: u64) -> Result<Listener<T>, Error> {
        Listener::on(Shared::new(self.shared.settings.clone(), None)?, address, context)
    }
}

impl<T: Threading> std::fmt::Debug for Listener<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Listener").field(&self.name()).finish()
    }
}

impl<T: Threading> Drop for Open<T> {
    fn drop(&mut self) {
        if let Some((id, _attachment)) = hold(&self.listening).take() {
            self.shared.close_endpoint(id);
        }
    }
}
