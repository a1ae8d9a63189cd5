//! The endpoint engine.
#![no_std]

pub mod hooks;
