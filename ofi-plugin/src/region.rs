//! Memory registration.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use libc::iovec;
use ringfab::raw::{self, Access, RegionConfig};

use crate::abi::*;
use crate::boundary::{
    Argument, Array, Handle, INVALID, Object, Out, Result, UNSUPPORTED, close, open, require, status, table,
};
use crate::counter::Counter;
use crate::domain::Domain;
use crate::endpoint::Endpoint;

#[repr(C)]
struct Region {
    head: fid_mr,
    raw: raw::Region,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Region>, bind: bind, control: control });
pub static OPS: fi_ops_mr = table!(fi_ops_mr { reg: reg, regv: regv, regattr: regattr });

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for Region {
    const FID_OPS: &fi_ops = &FID_OPS;
}

fn remote_access(flags: u64) -> Access {
    let mut access = Access::empty();
    access.set(Access::READ, flags & FI_REMOTE_READ != 0);
    access.set(Access::WRITE, flags & FI_REMOTE_WRITE != 0);
    access
}

/// # Safety
/// The memory stays valid until the region is closed.
unsafe fn register(
    domain: &Domain,
    memory: &[iovec],
    access: u64,
    offset: u64,
    key: u64,
    context: *mut c_void,
) -> Result<Region> {
    let (start, len) = match memory {
        [] => (std::ptr::null_mut(), 0),
        [only] => (only.iov_base.cast::<u8>(), only.iov_len),
        _ => return Err(INVALID),
    };
    require(offset == 0, FI_EINVAL)?;
    let mode = domain.description.domain.mr_mode;
    let has = |bit| mode == FI_MR_BASIC || mode & bit != 0;
    let mut config = RegionConfig::default();
    config.access = remote_access(access);
    // The key of memory that peers cannot reach is ignored, so it may repeat.
    config.key = (!has(FI_MR_PROV_KEY) && !config.access.is_empty()).then_some(key);
    config.base = if has(FI_MR_VIRT_ADDR) { start as u64 } else { 0 };
    // From a null base an offset is an address, so both ways of addressing agree.
    let is_all = start.is_null() && len >= isize::MAX as usize;
    // SAFETY: as the caller promises; with all of memory, it answers for what its peers name.
    let raw =
        unsafe { if is_all { domain.raw.register_all(&config) } else { domain.raw.register(start, len, &config) } }?;
    let head = fid_mr { fid: Region::head(FI_CLASS_MR, context), mem_desc: std::ptr::null_mut(), key: raw.key() };
    Ok(Region { head, raw })
}

unsafe extern "C" fn reg(
    domain: &Domain,
    start: *mut c_void,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    _flags: u64,
    out: Out<'_, *mut Region>,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the caller keeps registered memory valid.
    open(out, || unsafe { register(domain, &[iovec { iov_base: start, iov_len: len }], access, offset, key, context) })
}

unsafe extern "C" fn regv(
    domain: &Domain,
    memory: Array<iovec>,
    count: usize,
    access: u64,
    offset: u64,
    key: u64,
    _flags: u64,
    out: Out<'_, *mut Region>,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the array has that many elements, and the caller keeps registered memory valid.
    open(out, || unsafe { register(domain, memory.read(count)?, access, offset, key, context) })
}

unsafe extern "C" fn regattr(
    domain: &Domain,
    attr: *const fi_mr_attr,
    _flags: u64,
    out: Out<'_, *mut Region>,
) -> c_int {
    // SAFETY: as in `regv`. Each field is read only if the caller's version of the struct has it.
    open(out, || unsafe {
        require(!attr.is_null(), FI_EINVAL)?;
        require(domain.api < version(1, 5) || (*attr).auth_key_size == 0, FI_ENOSYS)?;
        let memory = Array((*attr).mr_iov.cast_mut()).read((*attr).iov_count)?;
        register(domain, memory, (*attr).access, (*attr).offset, (*attr).requested_key, (*attr).context)
    })
}

extern "C" fn bind(region: &Region, object: Handle, flags: u64) -> c_int {
    status(|| {
        if object.get::<Endpoint>().is_ok() {
            // Every endpoint of the domain serves it already.
            return Ok(());
        }
        require(flags != 0 && flags & !(FI_REMOTE_READ | FI_REMOTE_WRITE) == 0, FI_EBADFLAGS)?;
        Ok(region.raw.bind_counter(remote_access(flags), &object.get::<Counter>()?.raw)?)
    })
}

extern "C" fn control(_region: &Region, command: c_int, _argument: Argument) -> c_int {
    status(|| if command == FI_ENABLE { Ok(()) } else { Err(UNSUPPORTED) })
}
