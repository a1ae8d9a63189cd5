//! Shared memory between processes of one user: a ring pair in a sealed memfd, handed over a Unix socket.
//!
//! In version 2 a pair has only slots, long runs lie in the sender's pool, and the socket is the doorbell. In version 1
//! a pair has bulk areas and doorbells of its own. Once the memory is mapped, short runs take the same code in both.

mod directory;
mod doorbell;
mod half;
mod handover;
mod link;
mod memfd;
mod opening;
mod place;
mod pool;
mod region;
mod segment;
mod socket;

pub(crate) use directory::check as check_directory;
pub(crate) use link::ShmLink;
pub(crate) use place::Place;
pub use region::SharedMemory;

use crate::os::SetupError;

/// Tries what a link needs of the kernel.
pub(crate) fn probe() -> Result<(), SetupError> {
    pool::PoolFile::new().map(drop).map_err(|error| SetupError::system("create a sealed memfd", error))
}
