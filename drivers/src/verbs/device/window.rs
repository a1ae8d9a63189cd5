//! Memory windows of type 2: keys for parts of a registration, which a queue pair opens and shuts with no system call.

use std::io;
use std::sync::{Arc, OnceLock};

use super::uverbs::abi;
use super::{Access, Device, Registration};
use crate::verbs::queue::{Object, WindowRequest};

const _: () = assert!(
    Access::Bind as u32 == abi::IBV_ACCESS_MW_BIND
        && Access::BindWrite as u32 == abi::IBV_ACCESS_MW_BIND | abi::IBV_ACCESS_LOCAL_WRITE
);

pub(super) fn has_type_2(device_flags: u32) -> bool {
    device_flags & (abi::IBV_DEVICE_MEM_WINDOW_TYPE_2A | abi::IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0
}

pub(in crate::verbs) trait WindowMaker {
    /// Whether its windows work, once they have been tried.
    fn verdict(&self) -> &OnceLock<bool>;

    fn create_window(&self) -> io::Result<Object>;

    /// Shuts the window at once, if it is open.
    ///
    /// # Safety
    /// It must come from this device's `create_window`, and be given back only once.
    unsafe fn destroy_window(&self, window: Object);
}

pub(in crate::verbs) struct Window {
    device: Arc<dyn Device>,
    object: Object,
}

impl Window {
    pub(in crate::verbs) fn new(device: &Arc<dyn Device>) -> io::Result<Self> {
        let object = device.window_maker().ok_or(io::ErrorKind::Unsupported)?.create_window()?;
        Ok(Self { device: Arc::clone(device), object })
    }

    pub(in crate::verbs) fn key(&self) -> u32 {
        self.object.key
    }

    /// Moves on to the next key, of which only the low 8 bits are ours to choose. The request must then be posted.
    pub(in crate::verbs) fn bind(
        &mut self,
        to: &Registration,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> WindowRequest {
        let (window, registration) = (self.object, Object { key: to.keys.local, handle: to.keys.handle });
        self.object.key = window.key & !0xff | window.key.wrapping_add(1) & 0xff;
        let (address, len) = (start.expose_provenance() as u64, len as u64);
        WindowRequest::Bind { window, key: self.object.key, registration, address, len, access }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Some(maker) = self.device.window_maker() {
            // SAFETY: the window is this device's, and this is its only owner.
            unsafe { maker.destroy_window(self.object) }
        }
    }
}
