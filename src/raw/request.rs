//! Callers that wait for an answer.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};

use ringfab_drivers::HostLink;
use ringfab_providers::{Request, RequestId};

use super::Error;
use super::lock::hold;
use super::shared::Shared;

/// A caller that waits at a listener. An endpoint of any domain, on any thread, may
/// [accept](super::Endpoint::accept) it. Until it is answered or the listener closes, it goes on waiting.
#[derive(Clone, Debug)]
pub struct ConnectionRequest {
    /// Always takes its lock, whichever threads the listener's handle may go to.
    listener: Weak<Shared>,
    id: RequestId,
    detached: Option<Arc<Detached>>,
}

/// Until the answer: a caller's link, and the listener's engine, which can write a rejection even after a close.
struct Detached(Mutex<Option<(Request<HostLink>, Arc<Shared>)>>);

impl ConnectionRequest {
    pub(super) fn new(listener: Weak<Shared>, id: RequestId) -> Self {
        Self { listener, id, detached: None }
    }

    /// Turns the caller away, with `data` for its event queue.
    ///
    /// # Errors
    /// [`Error::NotFound`] if the request has been answered or withdrawn.
    pub fn reject(&self, data: &[u8]) -> Result<(), Error> {
        if let Some(detached) = &self.detached {
            return detached.reject(data);
        }
        let listener = self.listener.upgrade().ok_or(Error::NotFound)?;
        let mut inside = listener.enter();
        inside.engine.reject(self.id, data)?;
        inside.progress();
        Ok(())
    }

    /// Takes the request from its listener, so that it outlives that. Only the result and its clones can answer it
    /// then, and dropping the last of them rejects it.
    ///
    /// # Errors
    /// As for [`reject`](Self::reject).
    pub fn detach(&self) -> Result<Self, Error> {
        let engine = self.listener.upgrade().ok_or(Error::NotFound)?;
        let detached = Detached(Mutex::new(Some((self.take()?.0, engine))));
        Ok(Self { detached: Some(Arc::new(detached)), ..self.clone() })
    }

    /// The caller's link, and the listener's name.
    pub(super) fn take(&self) -> Result<(Request<HostLink>, SocketAddr), Error> {
        let listener = self.listener.upgrade().ok_or(Error::NotFound)?;
        let request = match &self.detached {
            Some(detached) => detached.take()?.0,
            None => listener.enter().engine.take_request(self.id)?,
        };
        Ok((request, *listener.listening_at.get().ok_or(Error::NotFound)?))
    }
}

impl Detached {
    fn take(&self) -> Result<(Request<HostLink>, Arc<Shared>), Error> {
        hold(&self.0).take().ok_or(Error::NotFound)
    }

    fn reject(&self, data: &[u8]) -> Result<(), Error> {
        let (request, listener) = self.take()?;
        Ok(listener.enter().engine.reject_taken(request, data)?)
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        // It may have been answered.
        _ = self.reject(&[]);
    }
}

impl fmt::Debug for Detached {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Detached").finish_non_exhaustive()
    }
}
