//! Connection requests: their `fi_info`, and the handle in it.
//!
//! Programs reject a request before or after they close the endpoint that they made for it, or never. So a handle
//! lasts until the program answers or closes it, or else as long as its fabric.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::net::SocketAddr;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, Weak};

use ringfab::raw::{self, ConnectionRequest};

use crate::abi::*;
use crate::boundary::{Errno, Handle, Object, Result, lock, status, table};
use crate::info::{Description, InfoList};
use crate::provider::provider;

/// A fabric's handles, by their addresses.
#[derive(Default)]
pub struct Requests(Mutex<BTreeMap<usize, Arc<Request>>>);

#[repr(C)]
pub struct Request {
    head: fid,
    raw: Mutex<ConnectionRequest>,
    owner: Weak<Requests>,
}

// SAFETY: the head is never written, and points only at a static table.
unsafe impl Send for Request {}
// SAFETY: as above.
unsafe impl Sync for Request {}

static FID_OPS: fi_ops = table!(fi_ops { close: close });

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for Request {
    const FID_OPS: &fi_ops = &FID_OPS;
}

/// The request behind a handle.
pub fn find(handle: Handle) -> Result<Arc<Request>> {
    let request = handle.get::<Request>()?;
    let found = request.owner.upgrade().and_then(|owner| lock(&owner.0).get(&request.as_fid().addr()).cloned());
    found.ok_or(Errno(FI_EINVAL))
}

extern "C" fn close(handle: Handle) -> c_int {
    status(|| find(handle).map(|request| request.end()))
}

impl Request {
    /// Takes the handle from the program.
    fn end(self: &Arc<Self>) {
        let ended = self.owner.upgrade().and_then(|owner| lock(&owner.0).remove(&self.as_fid().addr()));
        drop(ended);
    }

    pub fn reject(self: &Arc<Self>, data: &[u8]) -> Result<()> {
        let outcome = lock(&self.raw).reject(data);
        self.end();
        // A caller that has given up, or has had its answer, needs none.
        Ok(outcome.or_else(|error| if matches!(error, raw::Error::NotFound) { Ok(()) } else { Err(error) })?)
    }
}

/// An endpoint's hold on the request that it was made for, which now outlives its listener. Dropping it rejects the
/// request, unless that has had its answer.
pub struct Claim(Arc<Request>);

impl Claim {
    pub fn new(request: Arc<Request>) -> Self {
        let mut raw = lock(&request.raw);
        // That the caller has gone is for `fi_accept` to say.
        if let Ok(detached) = raw.detach() {
            *raw = detached;
        }
        drop(raw);
        Self(request)
    }

    pub fn accept(&self, endpoint: &raw::Endpoint, data: &[u8]) -> Result<()> {
        endpoint.accept(&lock(&self.0.raw), data)?;
        self.0.end();
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        _ = lock(&self.0.raw).reject(&[]);
    }
}

/// What a listener's requests start from.
#[derive(Clone)]
pub struct Origin {
    pub description: Description,
    /// That of the listener's fabric.
    pub api: u32,
    pub requests: Arc<Requests>,
}

impl Origin {
    /// The `fi_info` of an `FI_CONNREQ` event, for the caller to free.
    pub fn describe(self, raw: ConnectionRequest, caller: SocketAddr) -> Result<*mut fi_info> {
        let head = Request::head(FI_CLASS_CONNREQ, null_mut());
        let request = Arc::new(Request { head, raw: Mutex::new(raw), owner: Arc::downgrade(&self.requests) });
        let handle = Arc::as_ptr(&request).cast_mut().cast::<fid>();
        let info = InfoList::of(&[Description { destination: Some(caller), handle, ..self.description }])?.release();
        // libfabric fills these in only for `fi_getinfo`, and `fi_fabric` needs them.
        // SAFETY: the entry is ours, with all its structs, and is freed with `free`. Our name and version are settled
        // once we are loaded.
        unsafe {
            let attr = &mut *(*info).fabric_attr;
            attr.prov_name = libc::strdup((*provider()).name);
            (attr.prov_version, attr.api_version) = ((*provider()).version, self.api);
        }
        lock(&self.requests.0).insert(handle.addr(), request);
        Ok(info)
    }
}
