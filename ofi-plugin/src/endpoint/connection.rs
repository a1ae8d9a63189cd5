//! An endpoint's name and its connection.
#![allow(unsafe_code)]

use std::ffi::c_int;

use ringfab::raw::{self, Addr, EndpointKind};

use super::Endpoint;
use crate::abi::*;
use crate::boundary::{Array, Errno, INVALID, Result, lock, require, status, table};
use crate::listener::connection_data;
use crate::sockaddr;

pub static OPS: fi_ops_cm = table!(fi_ops_cm {
    setname: setname,
    getname: getname,
    getpeer: getpeer,
    connect: connect,
    accept: accept,
    shutdown: shutdown,
});

impl Endpoint {
    fn has_connection(&self) -> Result<()> {
        require(lock(&self.plan).kind == EndpointKind::Connected, FI_ENOSYS)
    }

    /// Connecting and accepting enable the endpoint.
    fn ready_to_connect(&self) -> Result<&raw::Endpoint> {
        self.has_connection().and_then(|()| self.enable())?;
        Ok(&self.sending()?.raw)
    }
}

unsafe extern "C" fn setname(endpoint: &Endpoint, name: Array<u8>, len: usize) -> c_int {
    status(|| {
        let plan = &mut *lock(&endpoint.plan);
        require(plan.opened.is_none(), FI_EOPBADSTATE)?;
        // SAFETY: the name has that many bytes.
        plan.description.source = Some(sockaddr::decode(unsafe { name.read(len) }?).ok_or(INVALID)?);
        plan.port = None;
        plan.name().map(drop)
    })
}

unsafe extern "C" fn getname(endpoint: &Endpoint, name: Array<u8>, len: Option<&mut usize>) -> c_int {
    // SAFETY: the buffer has that much room.
    status(|| unsafe { sockaddr::write(lock(&endpoint.plan).name()?, &name, len) })
}

unsafe extern "C" fn getpeer(endpoint: &Endpoint, name: Array<u8>, len: Option<&mut usize>) -> c_int {
    status(|| {
        endpoint.has_connection()?;
        let peer = endpoint.opened().ok().and_then(|raw| raw.peer_name(Addr::ANY)).ok_or(Errno(FI_ENOTCONN))?;
        // SAFETY: the buffer has that much room.
        unsafe { sockaddr::write(peer, &name, len) }
    })
}

unsafe extern "C" fn connect(endpoint: &Endpoint, to: Array<u8>, data: Array<u8>, len: usize) -> c_int {
    status(|| {
        // SAFETY: the address is null or a socket address, and the data has that many bytes.
        let (named, data) = unsafe { (sockaddr::read(&to), connection_data(&data, len)?) };
        let to = if to.0.is_null() { lock(&endpoint.plan).description.destination.ok_or(INVALID)? } else { named?.0 };
        Ok(endpoint.ready_to_connect()?.connect(to, data)?)
    })
}

unsafe extern "C" fn accept(endpoint: &Endpoint, data: Array<u8>, len: usize) -> c_int {
    status(|| {
        let raw = endpoint.ready_to_connect()?;
        let plan = &mut *lock(&endpoint.plan);
        let request = plan.request.as_ref().ok_or(Errno(FI_EOPBADSTATE))?;
        // SAFETY: the data has that many bytes.
        request.accept(raw, unsafe { connection_data(&data, len) }?)?;
        plan.request = None;
        Ok(())
    })
}

extern "C" fn shutdown(endpoint: &Endpoint, _flags: u64) -> c_int {
    status(|| {
        endpoint.has_connection()?;
        Ok(endpoint.opened()?.shutdown()?)
    })
}
