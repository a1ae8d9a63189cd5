//! A link that encrypts and authenticates one connection.
//!
//! The key exchange is one message each way, which the greeting or the join carries. So an [`Encrypted`] is born with
//! its keys, and never has an exchange to wait for:
//!
//! ```text
//! dialling:   (initiator, offer) = Initiator::start(key, binding)     keys = initiator.finish(&answer)
//! accepting:  (keys, answer) = respond(key, binding, &offer)
//! both:       Encrypted::new(inner, keys, spares), once the last plain byte is read, and the last is given to `inner`
//! ```
#![allow(dead_code, unused_variables)]

use std::io;
use std::sync::Arc;

use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::{Inner, Watched};
use crate::os::Watcher;
use crate::tcp::{Spares, TcpLink};

/// The length of an offer, and of an answer.
pub(crate) const EXCHANGE_LEN: usize = 48;

/// The dialling side's half of a key exchange.
pub(crate) struct Initiator;

impl Initiator {
    /// Makes the offer. `key` is derived from the job key, and both sides must give the same `binding`, of any length.
    pub(crate) fn start(key: &[u8; 32], binding: &[u8]) -> Result<(Self, [u8; EXCHANGE_LEN]), Fault> {
        Err(Fault::Unsupported)
    }

    /// Fails with `WrongJobKey` if the answer is not to this offer, under this key.
    pub(crate) fn finish(self, answer: &[u8; EXCHANGE_LEN]) -> Result<Keys, Fault> {
        Err(Fault::Unsupported)
    }
}

/// Answers an offer. Fails with `WrongJobKey` if that was made with another key or binding. An offer can be a replay,
/// whose sender then has no keys: it does not prove that the peer is live.
pub(crate) fn respond(
    key: &[u8; 32],
    binding: &[u8],
    offer: &[u8; EXCHANGE_LEN],
) -> Result<(Keys, [u8; EXCHANGE_LEN]), Fault> {
    Err(Fault::Unsupported)
}

/// One side's keys for one connection.
pub(crate) struct Keys;

pub(crate) enum Encrypted {
    Pending(Inner),
}

impl Encrypted {
    /// Input that `inner` has fetched and not handed over counts as records.
    pub(crate) fn new(inner: Inner, keys: Keys, spares: &Arc<Spares>) -> Result<Self, Fault> {
        Err(Fault::Unsupported)
    }
}

impl Link for Encrypted {
    crate::forward::forward_link!(Self::Pending);

    fn is_costly(&self) -> bool {
        true
    }
}

impl Watched for Encrypted {
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        let Self::Pending(inner) = self;
        inner.watch(watcher)
    }

    fn unwatch(&mut self) {
        let Self::Pending(inner) = self;
        inner.unwatch();
    }

    fn tcp(&self) -> Option<&TcpLink> {
        let Self::Pending(inner) = self;
        inner.tcp()
    }
}
