//! Domains, and shared transmit contexts.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use ringfab::raw::{self, JobKey, Progress};

use crate::abi::*;
use crate::boundary::{Dependants, Errno, Handle, Object, Out, close, open, require, status, table};
use crate::event_queue::EventQueue;
use crate::fabric::Fabric;
use crate::info::{Description, Info};
use crate::{counter, endpoint, post, queue, region, sets, vector};

#[repr(C)]
pub struct Domain {
    head: fid_domain,
    pub raw: raw::Domain,
    pub api: u32,
    pub description: Description,
    /// For the endpoints that are given no event queue of their own.
    pub events: OnceLock<raw::EventQueue>,
    _fabric: Dependants,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Domain>, bind: bind, control: post::control_deferred_work });
static OPS: fi_ops_domain = table!(fi_ops_domain {
    av_open: vector::open_vector,
    cq_open: queue::open_queue,
    endpoint: endpoint::open_endpoint,
    scalable_ep: endpoint::open_scalable,
    cntr_open: counter::open_counter,
    poll_open: sets::open_poll_set,
    stx_ctx: open_shared_transmit,
    srx_ctx: endpoint::open_shared_receive,
    query_atomic: post::query_atomic,
});

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for Domain {
    const FID_OPS: &fi_ops = &FID_OPS;

    fn is_in_use(&self) -> bool {
        self.raw.is_in_use()
    }
}

/// The settings of the environment, with `auth_key` as the job key if there is one.
pub fn settings_with_key(auth_key: &[u8]) -> raw::DomainBuilder {
    let settings = raw::Domain::builder();
    if auth_key.is_empty() { settings } else { settings.job_key(JobKey::new(auth_key)) }
}

pub extern "C" fn open_domain(fabric: &Fabric, info: Info, out: Out<'_, *mut Domain>, context: *mut c_void) -> c_int {
    open(out, || {
        let description = info.read()?;
        let attr = &description.domain;
        let automatic = attr.data_progress == FI_PROGRESS_AUTO
            || (attr.control_progress == FI_PROGRESS_AUTO && description.ep.r#type == FI_EP_MSG);
        let progress = if automatic { Progress::Automatic } else { Progress::Manual };
        let settings = settings_with_key(&description.domain_key).progress(progress);
        // Unless progress is unified, any thread may make a control call at any time, whatever the threading model.
        let is_unified = [attr.control_progress, attr.data_progress].contains(&FI_PROGRESS_CONTROL_UNIFIED);
        let raw = match attr.threading {
            // SAFETY: with both promises the caller serialises all its calls on the domain and its objects.
            FI_THREAD_DOMAIN if is_unified => unsafe { settings.open_unlocked() }?,
            _ => settings.open()?,
        };
        Ok(Domain {
            head: fid_domain { fid: Domain::head(FI_CLASS_DOMAIN, context), ops: &OPS, mr: &region::OPS },
            raw,
            api: fabric.api(),
            description,
            events: OnceLock::new(),
            _fabric: fabric.dependants.clone(),
        })
    })
}

extern "C" fn bind(domain: &Domain, events: Handle, flags: u64) -> c_int {
    status(|| {
        // The only flag asks for asynchronous registration.
        require(flags == 0, FI_ENOSYS)?;
        domain.events.set(events.get::<EventQueue>()?.raw.clone()).map_err(|_| Errno(FI_EOPBADSTATE))
    })
}

/// Has nothing to do, since the endpoints of a domain share their transmit resources anyway.
#[repr(C)]
pub struct SharedTransmit {
    head: fid_stx,
    pub dependants: Dependants,
    _domain: raw::Domain,
}

static SHARED_TRANSMIT_OPS: fi_ops = table!(fi_ops { close: close::<SharedTransmit> });

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for SharedTransmit {
    const FID_OPS: &fi_ops = &SHARED_TRANSMIT_OPS;

    fn is_in_use(&self) -> bool {
        self.dependants.any()
    }
}

extern "C" fn open_shared_transmit(
    domain: &Domain,
    _attr: Option<&fi_tx_attr>,
    out: Out<'_, *mut SharedTransmit>,
    context: *mut c_void,
) -> c_int {
    open(out, || {
        let head = fid_stx { fid: SharedTransmit::head(FI_CLASS_STX_CTX, context), ops: &fi_ops_ep::EMPTY };
        Ok(SharedTransmit { head, dependants: Dependants::default(), _domain: domain.raw.clone() })
    })
}
