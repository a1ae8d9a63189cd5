//! An `fi_info` as a plain value.
#![allow(unsafe_code)]

use std::net::SocketAddr;
use std::ptr::null_mut;

use crate::abi::*;
use crate::boundary::{Array, Errno, Handle, INVALID, Result, Text, require};
use crate::libfabric::{c_string, libfabric};
use crate::sockaddr;

/// What an `fi_info` says. Where an attribute struct points at a name or key, the value is here instead.
#[derive(Clone)]
pub struct Description {
    pub caps: u64,
    pub addr_format: u32,
    pub source: Option<SocketAddr>,
    pub destination: Option<SocketAddr>,
    pub handle: *mut fid,
    pub tx: fi_tx_attr,
    pub rx: fi_rx_attr,
    pub ep: fi_ep_attr,
    pub domain: fi_domain_attr,
    /// An open fabric that the caller means to share, as `domain` may have an open domain.
    pub fabric: *mut fid,
    pub fabric_name: Option<String>,
    pub domain_name: Option<String>,
    pub endpoint_key: Vec<u8>,
    pub domain_key: Vec<u8>,
}

/// A `struct fi_info *` from the caller, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Info(*const fi_info);

impl Info {
    /// What it describes; a null pointer, there or for an attribute struct, reads as all zeros.
    pub fn read_as_hints(self) -> Result<Description> {
        // SAFETY: each pointer in an `fi_info` is null or valid for the length beside it, and its
        // structs are plain numbers and pointers.
        unsafe {
            unsafe fn copy<T: Copy>(from: *const T) -> T {
                // SAFETY: as above.
                unsafe { from.as_ref().copied().unwrap_or(std::mem::zeroed()) }
            }
            let address = |at: *mut u8, len| match Array(at) {
                bytes if bytes.0.is_null() => Ok(None),
                bytes => sockaddr::decode(bytes.read(len)?).map(Some).ok_or(INVALID),
            };
            let key = |at: *mut u8, len| Array(at).read(if at.is_null() { 0 } else { len }).map(<[u8]>::to_vec);
            let name = |at| Text::new(at).get().map(|name| name.map(str::to_owned));
            let info = copy(self.0);
            let (ep, domain) = (copy(info.ep_attr), copy(info.domain_attr));
            Ok(Description {
                caps: info.caps,
                addr_format: info.addr_format,
                source: address(info.src_addr, info.src_addrlen)?,
                destination: address(info.dest_addr, info.dest_addrlen)?,
                handle: info.handle,
                tx: copy(info.tx_attr),
                rx: copy(info.rx_attr),
                fabric: copy(info.fabric_attr).fabric,
                fabric_name: name(copy(info.fabric_attr).name)?,
                domain_name: name(domain.name)?,
                endpoint_key: key(ep.auth_key, ep.auth_key_size)?,
                domain_key: key(domain.auth_key, domain.auth_key_size)?,
                ep,
                domain,
            })
        }
    }

    /// What it describes, where the caller may not leave it out.
    pub fn read(self) -> Result<Description> {
        require(!self.0.is_null(), FI_EINVAL)?;
        self.read_as_hints()
    }

    /// The listener or connection request that it names.
    pub fn handle(self) -> Handle {
        // SAFETY: the pointer is null or valid, and so is the handle in it.
        unsafe { Handle::new(self.0.as_ref().map_or(null_mut(), |info| info.handle)) }
    }
}

/// A copy of `bytes` that libfabric can release with `free`; null for none.
fn duplicate(bytes: &[u8]) -> Result<*mut u8> {
    if bytes.is_empty() {
        return Ok(null_mut());
    }
    // SAFETY: `fill` refuses a null pointer; any other has room for the bytes.
    unsafe {
        let copy = Array(libc::malloc(bytes.len()).cast::<u8>());
        copy.fill(bytes.len(), bytes).map_err(|_| Errno(FI_ENOMEM))?;
        Ok(copy.0)
    }
}

/// A list of `fi_info`, allocated by the running libfabric so that each struct has that version's size.
pub struct InfoList(*mut fi_info);

impl InfoList {
    pub fn of(descriptions: &[Description]) -> Result<Self> {
        let mut list = Self(null_mut());
        descriptions.iter().rev().try_for_each(|description| list.prepend(description))?;
        Ok(list)
    }

    /// Hands the list to the caller, who frees it.
    pub fn release(mut self) -> *mut fi_info {
        std::mem::replace(&mut self.0, null_mut())
    }

    fn prepend(&mut self, from: &Description) -> Result<()> {
        let libfabric = libfabric().ok_or(Errno(FI_EOTHER))?;
        let name = |name: &Option<String>| duplicate(c_string(name.as_deref().unwrap_or("")).as_bytes_with_nul());
        let [source, destination] =
            [from.source, from.destination].map(|at| at.map(sockaddr::encode).unwrap_or_default());
        // SAFETY: `fi_dupinfo(NULL)` gives a zeroed entry with all its attribute structs, each at least as
        // long as we declare it. The list owns the entry at once, and each pointer is null until it is owned.
        unsafe {
            let info = (libfabric.dupinfo)(std::ptr::null()).as_mut().ok_or(Errno(FI_ENOMEM))?;
            info.next = self.0;
            self.0 = info;
            (info.caps, info.addr_format, info.handle) = (from.caps, from.addr_format, from.handle);
            (info.src_addr, info.src_addrlen) = (duplicate(&source)?, source.len());
            (info.dest_addr, info.dest_addrlen) = (duplicate(&destination)?, destination.len());
            *info.tx_attr = from.tx;
            *info.rx_attr = from.rx;
            *info.ep_attr = fi_ep_attr {
                auth_key: duplicate(&from.endpoint_key)?,
                auth_key_size: from.endpoint_key.len(),
                ..from.ep
            };
            *info.domain_attr = fi_domain_attr {
                name: null_mut(),
                auth_key: duplicate(&from.domain_key)?,
                auth_key_size: from.domain_key.len(),
                ..from.domain
            };
            (*info.domain_attr).name = name(&from.domain_name)?.cast();
            (*info.fabric_attr).fabric = from.fabric;
            (*info.fabric_attr).name = name(&from.fabric_name)?.cast();
            if (libfabric.version)() >= version(2, 5) {
                info.domain_attr.byte_add(COUNTER_LIMITS_OFFSET).cast::<[u64; 2]>().write([u64::MAX; 2]);
            }
        }
        Ok(())
    }
}

impl Drop for InfoList {
    fn drop(&mut self) {
        if let Some(libfabric) = libfabric() {
            // SAFETY: the list is ours, and null is an empty one.
            unsafe { (libfabric.freeinfo)(self.0) };
        }
    }
}
