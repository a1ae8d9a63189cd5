//! Regions, and remote reads and writes.

use core::ffi::c_void;

use ringfab::device::{Access, Remote};

use super::Endpoint;
use super::post::{Request, lend};
use crate::completion::{RINGFAB_REMOTE_READ, RINGFAB_REMOTE_WRITE};
use crate::counter::Counter;
use crate::memory::{Object, array, checked};
use crate::status::{Error, status};

/// As a region's key: make up a random one.
pub const RINGFAB_RANDOM_KEY: u64 = 0xffff_ffff_ffff_ffff;

fn rights(access: u32) -> Result<Access, Error> {
    match access {
        RINGFAB_REMOTE_READ => Ok(Access::READ),
        RINGFAB_REMOTE_WRITE => Ok(Access::WRITE),
        _ if access == RINGFAB_REMOTE_READ | RINGFAB_REMOTE_WRITE => Ok(Access::READ | Access::WRITE),
        _ => Err(Error::Invalid),
    }
}

/// Opens memory to peers, who address it by offset, for `RINGFAB_REMOTE_READ`, `RINGFAB_REMOTE_WRITE` or both. `*key` is
/// its key, and is replaced if it is `RINGFAB_RANDOM_KEY`. Peers touch the memory only inside the endpoint's calls,
/// except by DMA: see `ringfab_region_hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_region_open(
    endpoint: *mut Endpoint,
    memory: *mut c_void,
    len: usize,
    access: u32,
    key: *mut u64,
) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let (key, access, memory) = (checked(key)?, rights(access)?, array(memory.cast::<u8>(), len)?.as_mut());
        let wanted = Some(key.read()).filter(|&key| key != RINGFAB_RANDOM_KEY);
        key.write(Endpoint::call(endpoint, |inner| {
            Ok(inner.register(memory, access, wanted).map_err(|it| it.error)?)
        })?);
        Ok(())
    })
}

/// Waits for the DMA transfer that is using a region, if there is one. None touches it then until the endpoint's next call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_region_hold(endpoint: *mut Endpoint, key: u64) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe { Endpoint::call(endpoint, |inner| inner.region(key).map(drop).ok_or(Error::NotFound)) })
}

/// Counts peers' operations on a region, of the kinds in `access`, on `counter`, or with null on none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_region_count(
    endpoint: *mut Endpoint,
    key: u64,
    access: u32,
    counter: *mut Counter,
) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        Endpoint::call(endpoint, |inner| match counter.is_null() {
            true => Ok(inner.stop_counting_region(key, rights(access)?)?),
            false => Ok(inner.count_region(key, rights(access)?, &Counter::get(counter)?.inner)?),
        })
    })
}

/// Closes a region. Peers' operations on it then fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_region_close(endpoint: *mut Endpoint, key: u64) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe { Endpoint::call(endpoint, |inner| inner.deregister(key).map(drop).ok_or(Error::NotFound)) })
}

/// Writes `len` bytes to `address` in the peer's region `key`. Leave them as they are until the completion.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_write(
    endpoint: *mut Endpoint,
    request: *const Request,
    buffer: *const c_void,
    len: usize,
    key: u64,
    address: u64,
) -> i32 {
    let to = Remote { key, address };
    // SAFETY: the crate's contract.
    unsafe {
        lend(endpoint, request, (buffer.cast_mut(), len), &|inner, request, bytes| inner.write(request, bytes, len, to))
    }
}

/// Reads `len` bytes at `address` in the peer's region `key`. Leave the buffer alone until the completion.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_read(
    endpoint: *mut Endpoint,
    request: *const Request,
    buffer: *mut c_void,
    len: usize,
    key: u64,
    address: u64,
) -> i32 {
    let at = Remote { key, address };
    // SAFETY: the crate's contract.
    unsafe { lend(endpoint, request, (buffer, len), &|inner, request, bytes| inner.read(request, bytes, len, at)) }
}
