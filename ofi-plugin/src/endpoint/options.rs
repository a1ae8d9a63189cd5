//! `fi_control`, `fi_getopt` and `fi_setopt` on an endpoint.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ringfab::raw::{MAX_ATOMIC_BYTES, MAX_CONNECTION_DATA};

use super::{Endpoint, Role, Sending};
use crate::abi::*;
use crate::boundary::{Argument, Errno, INVALID, Result, UNSUPPORTED, lock, require, status};
use crate::info::{INJECT_SIZE, RECEIVE_DEFAULTS, TRANSMIT_DEFAULTS, max_message};

/// `flags` as the defaults of a direction, if they can be that.
pub fn defaults(direction: u64, flags: u64) -> Result<u64> {
    let allowed = if direction == FI_SEND { TRANSMIT_DEFAULTS } else { RECEIVE_DEFAULTS };
    require(flags & !(allowed | direction) == 0, FI_EBADFLAGS).map(|()| flags & allowed)
}

impl Endpoint {
    /// The direction that `flags` name, which must be one of the two, and its defaults.
    fn defaults_named(&self, flags: u64) -> Result<(u64, &AtomicU64)> {
        match flags & (FI_SEND | FI_RECV) {
            FI_SEND => Ok((FI_SEND, &self.transmit_flags)),
            FI_RECV => Ok((FI_RECV, &self.receive_flags)),
            _ => Err(INVALID),
        }
    }

    fn set_defaults(&self, flags: u64) -> Result<()> {
        let (direction, current) = self.defaults_named(flags)?;
        current.store(defaults(direction, flags)?, Relaxed);
        Ok(())
    }

    fn alias(&self, flags: u64) -> Result<Self> {
        require(matches!(self.role, Role::Whole | Role::Alias), FI_ENOSYS)?;
        let (sending, receiving) = (self.sending()?, self.receiving()?.clone());
        let fid { fclass, context, .. } = self.head.fid;
        let defaults = [self.transmit_flags(), self.receive_flags()];
        let alias = Self::new(fclass, context, Role::Alias, self.plan.clone(), defaults);
        alias.sending.get_or_init(|| Sending::new(sending.raw.clone(), sending.destinations));
        alias.receiving.get_or_init(|| receiving);
        alias.set_defaults(flags).map(|()| alias)
    }
}

pub unsafe extern "C" fn control(endpoint: &Endpoint, command: c_int, argument: Argument) -> c_int {
    // SAFETY: the argument is that of the command, and an alias request has a place for the alias.
    status(|| unsafe {
        match command {
            FI_ENABLE => endpoint.enable(),
            FI_GETOPSFLAG => argument.set(endpoint.defaults_named(*argument.get()?)?.1.load(Relaxed)),
            FI_SETOPSFLAG => endpoint.set_defaults(*argument.get()?),
            FI_ALIAS => {
                let request = argument.get::<fi_alias>()?;
                require(!request.fid.is_null(), FI_EINVAL)?;
                request.fid.write(Box::into_raw(Box::new(endpoint.alias(request.flags)?)).cast());
                Ok(())
            }
            _ => Err(UNSUPPORTED),
        }
    })
}

/// Answers a `fi_getopt` whose value is a size.
///
/// # Safety
/// `value` is null or has room for `len` bytes.
pub unsafe fn give_size(size: usize, value: &Argument, len: Option<&mut usize>) -> Result<()> {
    let room = std::mem::replace(len.ok_or(INVALID)?, size_of_val(&size));
    require(room >= size_of_val(&size), FI_ETOOSMALL)?;
    // SAFETY: it has room.
    unsafe { value.set(size) }
}

pub unsafe extern "C" fn getopt(
    endpoint: &Endpoint,
    level: c_int,
    name: c_int,
    value: Argument,
    len: Option<&mut usize>,
) -> c_int {
    status(|| {
        require(level == FI_OPT_ENDPOINT, FI_ENOPROTOOPT)?;
        let plan = lock(&endpoint.plan);
        let size = match name {
            FI_OPT_MIN_MULTI_RECV => match endpoint.receiving() {
                Ok(receiving) => receiving.raw.min_multi_receive(),
                Err(_) => plan.min_multi_receive.unwrap_or_default(),
            },
            FI_OPT_CM_DATA_SIZE => MAX_CONNECTION_DATA,
            FI_OPT_MAX_MSG_SIZE | FI_OPT_MAX_TAGGED_SIZE | FI_OPT_MAX_RMA_SIZE => {
                max_message(plan.description.ep.r#type)
            }
            FI_OPT_INJECT_MSG_SIZE | FI_OPT_INJECT_TAGGED_SIZE | FI_OPT_INJECT_RMA_SIZE => INJECT_SIZE,
            FI_OPT_MAX_ATOMIC_SIZE | FI_OPT_INJECT_ATOMIC_SIZE => MAX_ATOMIC_BYTES,
            _ => return Err(Errno(FI_ENOPROTOOPT)),
        };
        // SAFETY: the value has that much room.
        unsafe { give_size(size, &value, len) }
    })
}

pub unsafe extern "C" fn setopt(endpoint: &Endpoint, level: c_int, name: c_int, value: Argument, len: usize) -> c_int {
    status(|| {
        require((level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), FI_ENOPROTOOPT)?;
        require(len == size_of::<usize>(), FI_EINVAL)?;
        // SAFETY: the value is a size.
        let bytes = *unsafe { value.get::<usize>() }?;
        match endpoint.receiving() {
            Ok(receiving) => receiving.raw.set_min_multi_receive(bytes)?,
            Err(_) => lock(&endpoint.plan).min_multi_receive = Some(bytes),
        }
        Ok(())
    })
}
