//! The library's one exported symbol.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use crate::abi::*;
use crate::alias::{Alias, alias};
use crate::boundary::or_on_panic;
use crate::libfabric::libfabric;
use crate::{fabric, info};

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

const RINGFAB: fi_provider = fi_provider {
    version: version(number(env!("CARGO_PKG_VERSION_MAJOR")), number(env!("CARGO_PKG_VERSION_MINOR"))),
    // libfabric skips a provider that is older than the program asks for, and accepts any newer one.
    fi_version: version(2, 6),
    context: [0; 4],
    name: c"ringfab".as_ptr(),
    getinfo: Slot(info::getinfo as *const ()),
    fabric: Slot(fabric::open_fabric as *const ()),
    cleanup: Slot(std::ptr::null()),
};

// Mutable because libfabric keeps its own notes in `context`.
static mut AS_ITSELF: fi_provider = RINGFAB;
/// Of two providers with one name, libfabric takes the higher version. Its own `tcp` is 206.0 in libfabric 2.6.
static mut AS_TCP: fi_provider =
    fi_provider { name: c"tcp".as_ptr(), version: RINGFAB.version + version(10_000, 0), ..RINGFAB };

/// The provider as libfabric knows it.
pub fn provider() -> *mut fi_provider {
    if alias() == Alias::Tcp { &raw mut AS_TCP } else { &raw mut AS_ITSELF }
}

/// libfabric names a setting after the provider that defines it, and ours keep their names under the alias.
pub fn owner_of_settings() -> *mut fi_provider {
    &raw mut AS_ITSELF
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
