//! Memory windows, through libibverbs.

use std::io;
use std::ptr::with_exposed_provenance_mut;
use std::sync::OnceLock;

use super::{Library, abi, created, released};
use crate::verbs::device::WindowMaker;
use crate::verbs::device::uverbs::abi::IBV_MW_TYPE_2;
use crate::verbs::queue::{Object, WindowRequest};
use crate::verbs::rxe::abi::{IBV_SEND_SIGNALED, IBV_WR_BIND_MW, IBV_WR_LOCAL_INV};

impl WindowMaker for Library {
    fn verdict(&self) -> &OnceLock<bool> {
        &self.window_verdict
    }

    fn create_window(&self) -> io::Result<Object> {
        // SAFETY: the context is open, the domain is alive, and the window is checked for null.
        unsafe {
            let create = (*self.context).alloc_mw.ok_or(io::ErrorKind::Unsupported)?;
            let window = created(create(self.domain, IBV_MW_TYPE_2.into()))?;
            Ok(Object { key: (*window).rkey, handle: window.expose_provenance() })
        }
    }

    unsafe fn destroy_window(&self, window: Object) {
        // SAFETY: the context is open, and the handle is the address of a live window.
        unsafe {
            if let Some(destroy) = (*self.context).dealloc_mw {
                released("memory window", destroy(with_exposed_provenance_mut(window.handle)));
            }
        }
    }
}

/// # Safety
/// The window of a bind must be alive, and used by no other thread.
pub(super) unsafe fn fill(entry: &mut abi::SendRequest, request: &WindowRequest) {
    entry.send_flags = IBV_SEND_SIGNALED;
    match *request {
        WindowRequest::Bind { window, key, registration, address, len, access } => {
            entry.opcode = IBV_WR_BIND_MW;
            (entry.window, entry.window_key) = (with_exposed_provenance_mut(window.handle), key);
            entry.region = with_exposed_provenance_mut(registration.handle);
            (entry.window_address, entry.window_len, entry.window_access) = (address, len, access.of_peer());
            // The provider names the window by this key, and leaves it to us to keep it up to date.
            // SAFETY: the caller's promise.
            unsafe { (*entry.window).rkey = window.key };
        }
        // The key shares its place with the immediate word.
        WindowRequest::Invalidate { key } => (entry.opcode, entry.imm_data) = (IBV_WR_LOCAL_INV, key),
    }
}
