//! The `verbs` link, as a host and firmware share it. Each brings a [`Setup`], which makes an [`Owner`] for each link.

pub(super) mod buffers;
pub(super) mod carrier;
mod connection;
mod failure;
mod rings;
pub(super) mod stream;
pub(super) mod transfers;
pub(super) mod upgrade;
pub(super) mod wire;

pub(super) use buffers::Buffers;
pub(super) use connection::{Connection, Owner};
pub(super) use failure::Failure;
pub(super) use rings::{OwnRings, Polling, Posting};
pub(super) use transfers::Lease;
pub(super) use upgrade::{Setup, Upgrading};
