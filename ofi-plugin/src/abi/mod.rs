//! libfabric's binary interface, under its C names.
//!
//! Everything here is declared through the macros below, which also list each size, offset and value
//! for `tests/headers.rs` to compare with the installed headers. A struct that later versions
//! extend is declared as far as version 1.17 has it.
#![allow(non_camel_case_types)]

/// A C expression and the value that we assume it has.
#[cfg(test)]
#[allow(dead_code, reason = "read by the header test alone")]
pub struct Fact {
    pub expression: &'static str,
    pub value: u64,
    pub holds: Holds,
}

/// Under which versions of libfabric a [`Fact`] holds.
#[cfg(test)]
#[derive(Clone, Copy)]
pub enum Holds {
    Always,
    /// From this major version on.
    SinceVersion2,
    /// Exactly in 1.17; later versions may append fields.
    AsPrefix,
}

macro_rules! constants {
    ($facts:ident, $holds:ident: $($type:ty { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        #[allow(clippy::unnecessary_cast, dead_code)]
        pub const $facts: &[super::Fact] = &[$($(
            super::Fact { expression: stringify!($name), value: $name as u64, holds: super::Holds::$holds },
        )*)*];
    };
}

macro_rules! structs {
    ($facts:ident, $holds:ident: $($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type),* }
        )*

        #[cfg(test)]
        #[allow(dead_code)]
        pub const $facts: &[super::Fact] = &[$(
            super::Fact {
                expression: concat!("sizeof(struct ", stringify!($name), ")"),
                value: size_of::<$name>() as u64,
                holds: super::Holds::$holds,
            },
            $(
                super::Fact {
                    expression: concat!("offsetof(struct ", stringify!($name), ", ", stringify!($field), ")"),
                    value: std::mem::offset_of!($name, $field) as u64,
                    holds: super::Holds::Always,
                },
                super::Fact {
                    expression: concat!("sizeof(((struct ", stringify!($name), " *)0)->", stringify!($field), ")"),
                    value: size_of::<$type>() as u64,
                    holds: super::Holds::Always,
                },
            )*
        )*];
    };
}

/// Declares tables of functions. `EMPTY` is a table whose every call returns `-FI_ENOSYS`.
macro_rules! tables {
    ($($name:ident { $($slot:ident),* $(,)? })*) => {
        structs! { TABLES, AsPrefix: $($name { size: usize, $($slot: Slot),* })* }
        $(impl $name {
            pub const EMPTY: Self = Self { size: size_of::<Self>(), $($slot: Slot::UNSUPPORTED),* };
        })*
    };
}

mod constants;
mod structs;
mod tables;

pub use constants::*;
pub use structs::*;
pub use tables::*;

/// Packs an API version as `FI_VERSION` does.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}
