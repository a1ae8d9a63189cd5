//! The fabric, which counts what was opened from it and owns the handles of connection requests.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::abi::*;
use crate::boundary::{Dependants, INVALID, Object, Out, close, open, table};
use crate::libfabric::libfabric;
use crate::request::Requests;
use crate::{domain, event_queue, listener, sets};

#[repr(C)]
pub struct Fabric {
    head: fid_fabric,
    pub dependants: Dependants,
    pub requests: Arc<Requests>,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Fabric> });
static OPS: fi_ops_fabric = table!(fi_ops_fabric {
    domain: domain::open_domain,
    passive_ep: listener::open_listener,
    eq_open: event_queue::open_event_queue,
    wait_open: sets::open_wait_set,
    trywait: sets::trywait,
});

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for Fabric {
    const FID_OPS: &fi_ops = &FID_OPS;

    fn is_in_use(&self) -> bool {
        self.dependants.any()
    }
}

impl Fabric {
    /// The version of the API that the caller was written for.
    pub fn api(&self) -> u32 {
        self.head.api_version
    }
}

pub extern "C" fn open_fabric(attr: Option<&fi_fabric_attr>, out: Out<'_, *mut Fabric>, context: *mut c_void) -> c_int {
    open(out, || {
        libfabric().inspect(|libfabric| libfabric.adopt_log());
        let api_version = attr.ok_or(INVALID)?.api_version;
        let head = fid_fabric { fid: Fabric::head(FI_CLASS_FABRIC, context), ops: &OPS, api_version };
        Ok(Fabric { head, dependants: Dependants::default(), requests: Arc::default() })
    })
}
