//! The macros of the `log` crate, with a panic of the logger [contained](crate::unwinding::contain).
//!
//! The engine and the drivers log half-way through changes, so they log only through these.

pub use ::log::{Level, log as uncontained};

pub use crate::{__log as log, __log_debug as debug, __log_error as error, __log_info as info, __log_warn as warn};

/// Whether a warning would reach a logger.
#[doc(hidden)]
pub fn takes_warnings() -> bool {
    crate::unwinding::contain(|| ::log::log_enabled!(Level::Warn)).unwrap_or(false)
}

#[doc(hidden)]
#[macro_export]
macro_rules! __log {
    ($($arguments:tt)+) => {{
        $crate::unwinding::contain(|| $crate::log::uncontained!($($arguments)+));
    }};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __log_error {
    ($($arguments:tt)+) => { $crate::log::log!($crate::log::Level::Error, $($arguments)+) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __log_warn {
    ($($arguments:tt)+) => { $crate::log::log!($crate::log::Level::Warn, $($arguments)+) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __log_info {
    ($($arguments:tt)+) => { $crate::log::log!($crate::log::Level::Info, $($arguments)+) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __log_debug {
    ($($arguments:tt)+) => { $crate::log::log!($crate::log::Level::Debug, $($arguments)+) };
}
