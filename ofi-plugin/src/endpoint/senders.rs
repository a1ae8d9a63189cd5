//! How a queue learns the name of a sender that is not in an endpoint's vector.
//!
//! A bind holds the endpoint's plan and then comes to the queue, so a reader of the queue must never need the plan.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};

use ringfab::raw::{self, Addr};

use crate::boundary::lock;

type Opened = Mutex<Option<raw::Endpoint>>;

/// An endpoint's end: it answers from when it is opened until this is dropped.
#[derive(Default)]
pub struct Witness(Arc<Opened>);

impl Witness {
    pub fn open(&self, endpoint: &raw::Endpoint) {
        *lock(&self.0) = Some(endpoint.clone());
    }
}

impl Drop for Witness {
    /// A reader must not keep the endpoint open past its close.
    fn drop(&mut self) {
        lock(&self.0).take();
    }
}

/// A queue's end: the endpoints that report unknown senders there.
#[derive(Default)]
pub struct SenderNames(Mutex<Vec<Weak<Opened>>>);

impl SenderNames {
    pub fn add(&self, witness: &Witness) {
        let mut witnesses = lock(&self.0);
        witnesses.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(&witness.0));
        witnesses.push(Arc::downgrade(&witness.0));
    }

    pub fn of(&self, sender: Addr) -> Option<SocketAddr> {
        lock(&self.0).iter().find_map(|witness| lock(&*witness.upgrade()?).as_ref()?.peer_name(sender))
    }
}
