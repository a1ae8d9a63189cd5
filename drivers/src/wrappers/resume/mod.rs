//! A link that outlives its connections.
//!
//! Each side counts the bytes that it has received, and keeps those that it has sent until the other has counted them.
//! Over a new connection both tell their counts, and go on from there.

mod connection;
#[cfg(any(test, fuzzing))]
pub mod hostile;
mod incoming;
mod kept;
mod link;
mod outage;
mod outgoing;
mod record;
mod recovery;
mod redial;
mod store;
#[cfg(test)]
mod tests;

pub(crate) use link::{Resumable, Terms};
pub(crate) use redial::{Redial, Redialled};
pub(crate) use store::Store;
