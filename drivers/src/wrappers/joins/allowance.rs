//! The descriptors that rails may take.
//!
//! A link can do without its further connections, so they leave the last quarter of the process's descriptors to new
//! peers, to resumptions and to the program. The kernel gives out the lowest free number, so a number tells.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Once;

use ringfab_core::log;
use ringfab_std::sys::EventFd;
use rustix::process::{Resource, getrlimit};

/// Whether a rail may keep this descriptor.
pub(super) fn covers(descriptor: &impl AsFd) -> bool {
    static WARNING: Once = Once::new();
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let is_covered = u64::from(descriptor.as_fd().as_raw_fd().unsigned_abs()) < limit - limit / 4;
    if !is_covered {
        WARNING.call_once(|| {
            log::warn!(
                "links go without some rails and streams, which {limit} descriptors do not cover; raise `ulimit -n`"
            );
        });
    }
    is_covered
}

/// Whether a rail may have the next descriptor.
pub(super) fn has_room() -> bool {
    EventFd::new().is_ok_and(|next| covers(&next))
}
