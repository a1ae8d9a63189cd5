//! Joins: the further connections of a link, which resume it or add to its rails.
//!
//! Either side may dial one. It names the link, and both sides prove that they know the link's secret. The side that
//! dialled the first connection, the leader, has the last word on each, so two that cross never both count.

mod allowance;
mod arrival;
#[cfg(any(test, fuzzing))]
pub(crate) mod checks;
mod handshake;
mod joiner;
mod listeners;
mod mailbox;
mod map;
mod meeting;
mod pairing;
mod penalties;
mod routes;
mod secret;
#[cfg(test)]
mod tests;
mod wire;

pub(super) use arrival::{Arrival, Arrived};
pub(super) use handshake::Connection;
pub(super) use joiner::{Joiner, RailNews, Resumption};
pub(crate) use listeners::Listeners;
pub(super) use mailbox::{Mailbox, deliver};
pub(super) use map::rail_name;
pub(super) use meeting::Meeting;
pub(crate) use pairing::Rail;
pub(crate) use secret::Secret;
pub(crate) use wire::MAX_RAILS;
pub(super) use wire::{Address, Name};
