//! Passive endpoints.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use ringfab::raw::{self, MAX_CONNECTION_DATA};

use crate::abi::*;
use crate::boundary::{
    Argument, Array, Dependants, Errno, Handle, INVALID, Object, Out, Result, close, lock, open, require, status, table,
};
use crate::domain::settings_with_key;
use crate::endpoint::give_size;
use crate::event_queue::{EventQueue, SourceNumber};
use crate::fabric::Fabric;
use crate::info::{Description, Info};
use crate::request::{self, Origin, Requests};
use crate::sockaddr;

#[repr(C)]
pub struct Listener {
    head: fid_pep,
    state: Mutex<State>,
    api: u32,
    requests: Arc<Requests>,
    _fabric: Dependants,
}

struct State {
    description: Description,
    events: Option<raw::EventQueue>,
    /// The address is taken when it is first needed, since `fi_setname` may come before that.
    bound: Option<(raw::Listener, SourceNumber)>,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Listener>, bind: bind, control: control });
static OPS: fi_ops_ep = table!(fi_ops_ep { getopt: getopt });
static CM_OPS: fi_ops_cm = table!(fi_ops_cm { setname: setname, getname: getname, listen: listen, reject: reject });

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for Listener {
    const FID_OPS: &fi_ops = &FID_OPS;
}

pub extern "C" fn open_listener(
    fabric: &Fabric,
    info: Info,
    out: Out<'_, *mut Listener>,
    context: *mut c_void,
) -> c_int {
    open(out, || {
        let description = info.read()?;
        require(description.ep.r#type == FI_EP_MSG, FI_EINVAL)?;
        Ok(Listener {
            head: fid_pep { fid: Listener::head(FI_CLASS_PEP, context), ops: &OPS, cm: &CM_OPS },
            state: Mutex::new(State { description, events: None, bound: None }),
            api: fabric.api(),
            requests: fabric.requests.clone(),
            _fabric: fabric.dependants.clone(),
        })
    })
}

impl Listener {
    fn bound(&self, state: &mut State) -> Result<raw::Listener> {
        if let Some((listener, _)) = &state.bound {
            return Ok(listener.clone());
        }
        let Description { source, endpoint_key, domain_key, .. } = &state.description;
        let settings = settings_with_key(if endpoint_key.is_empty() { domain_key } else { endpoint_key });
        let origin = Origin { description: state.description.clone(), api: self.api, requests: self.requests.clone() };
        let number = SourceNumber::new(self.as_fid(), self.head.fid.context, Some(origin.into()));
        let listener = raw::Listener::open(&settings, *source, number.0)?;
        Ok(state.bound.insert((listener, number)).0.clone())
    }

    /// Gives up the address, for an active endpoint that takes this one's place.
    pub fn yield_address(&self) -> Result<SocketAddr> {
        let state = &mut *lock(&self.state);
        let name = self.bound(state)?.name();
        (state.description.source, state.bound) = (Some(name), None);
        Ok(name)
    }
}

extern "C" fn bind(listener: &Listener, events: Handle, _flags: u64) -> c_int {
    status(|| {
        lock(&listener.state).events = Some(events.get::<EventQueue>()?.raw.clone());
        Ok(())
    })
}

extern "C" fn control(_listener: &Listener, command: c_int, argument: Argument) -> c_int {
    // The backlog is already the longest that the system allows.
    status(|| require(command == FI_BACKLOG, FI_ENOSYS).and(require(!argument.is_null(), FI_EINVAL)))
}

unsafe extern "C" fn getopt(
    _listener: &Listener,
    level: c_int,
    name: c_int,
    value: Argument,
    len: Option<&mut usize>,
) -> c_int {
    status(|| {
        require((level, name) == (FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE), FI_ENOPROTOOPT)?;
        // SAFETY: the value has that much room.
        unsafe { give_size(MAX_CONNECTION_DATA, &value, len) }
    })
}

unsafe extern "C" fn setname(listener: &Listener, name: Array<u8>, len: usize) -> c_int {
    status(|| {
        let state = &mut *lock(&listener.state);
        require(state.bound.is_none(), FI_EOPBADSTATE)?;
        // SAFETY: the name has that many bytes.
        state.description.source = Some(sockaddr::decode(unsafe { name.read(len) }?).ok_or(INVALID)?);
        listener.bound(state).map(drop)
    })
}

unsafe extern "C" fn getname(listener: &Listener, name: Array<u8>, len: Option<&mut usize>) -> c_int {
    // SAFETY: the buffer has that much room.
    status(|| unsafe { sockaddr::write(listener.bound(&mut lock(&listener.state))?.name(), &name, len) })
}

extern "C" fn listen(listener: &Listener) -> c_int {
    status(|| {
        let state = &mut *lock(&listener.state);
        let events = state.events.clone().ok_or(Errno(FI_ENOEQ))?;
        Ok(listener.bound(state)?.listen(&events)?)
    })
}

/// The user data of a connection call, cut to what fits.
///
/// # Safety
/// It has `len` bytes, unless it is null.
pub unsafe fn connection_data(data: &Array<u8>, len: usize) -> Result<&[u8]> {
    // SAFETY: no more than the caller promises.
    unsafe { data.read(len.min(MAX_CONNECTION_DATA)) }
}

unsafe extern "C" fn reject(_listener: &Listener, handle: Handle, data: Array<u8>, len: usize) -> c_int {
    // SAFETY: the data has that many bytes.
    status(|| request::find(handle)?.reject(unsafe { connection_data(&data, len) }?))
}
