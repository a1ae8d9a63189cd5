//! ringfab.
#![cfg_attr(not(feature = "std"), no_std)]

pub mod device;
pub mod pingpong;
#[cfg(feature = "std")]
pub mod raw;
