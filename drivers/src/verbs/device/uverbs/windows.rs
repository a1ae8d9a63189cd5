//! Memory windows, through the kernel's uverbs device.

use std::io;
use std::sync::OnceLock;

use super::{Uverbs, abi};
use crate::verbs::device::WindowMaker;
use crate::verbs::queue::Object;

impl WindowMaker for Uverbs {
    fn verdict(&self) -> &OnceLock<bool> {
        &self.window_verdict
    }

    fn create_window(&self) -> io::Result<Object> {
        let (pd_handle, mw_type) = (self.domain, abi::IBV_MW_TYPE_2);
        let create = |response| abi::CreateWindow { response, pd_handle, mw_type, reserved: [0; 3] };
        let window: abi::CreatedWindow = self.commands.call(abi::IB_USER_VERBS_CMD_ALLOC_MW, create)?;
        Ok(Object { key: window.rkey, handle: window.mw_handle as usize })
    }

    unsafe fn destroy_window(&self, window: Object) {
        self.commands.release::<_, ()>(abi::IB_USER_VERBS_CMD_DEALLOC_MW, |_| window.handle as u32);
    }
}
