//! The endpoint engine.
#![no_std]
