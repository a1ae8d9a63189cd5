//! The raw layer: its waits, fds, threads, hooks, settings and lifetimes.
#![cfg(feature = "std")]
#![allow(unsafe_code)]

mod connections;
mod discovery;
mod fds;
mod hooks;
mod lifetimes;
mod named;
mod promises;
mod support;
mod triggers;
mod unwinding;
mod waits;
