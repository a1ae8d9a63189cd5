//! Links.
#![cfg_attr(not(feature = "std"), no_std)]

#[cfg(feature = "smoltcp")]
pub mod smoltcp;
