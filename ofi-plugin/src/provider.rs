//! The library's one exported symbol.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use crate::abi::*;
use crate::boundary::or_on_panic;
use crate::libfabric::libfabric;
use crate::{fabric, info};

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

/// Mutable because libfabric keeps its own notes in `context`.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(number(env!("CARGO_PKG_VERSION_MAJOR")), number(env!("CARGO_PKG_VERSION_MINOR"))),
    // libfabric skips a provider that is older than the program asks for, and accepts any newer one.
    fi_version: version(2, 6),
    context: [0; 4],
    name: c"ringfab".as_ptr(),
    getinfo: Slot(info::getinfo as *const ()),
    fabric: Slot(fabric::open_fabric as *const ()),
    cleanup: Slot(std::ptr::null()),
};

pub fn provider() -> *mut fi_provider {
    &raw mut PROVIDER
}

#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    or_on_panic(null_mut(), || {
        let Some(libfabric) = libfabric() else { return null_mut() };
        for setting in ringfab::raw::settings() {
            libfabric.define_setting(setting.name, setting.help);
        }
        provider()
    })
}
