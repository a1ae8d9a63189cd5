//! Shared memory between processes of one user: a ring pair in a sealed memfd, handed over a Unix socket.

pub(crate) mod barrier;
mod doorbell;
mod handover;
mod link;
mod segment;

pub(crate) use handover::listen;
pub(crate) use link::ShmLink;

use crate::os::SetupError;

/// Tries what a link needs of the kernel.
pub(crate) fn probe() -> Result<(), SetupError> {
    handover::Parts::new()
        .map(drop)
        .map_err(|error| SetupError::system("create a sealed memfd and its eventfds", error))
}
