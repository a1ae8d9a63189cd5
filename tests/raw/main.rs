//! The raw layer: its waits, fds, threads, hooks, settings and lifetimes.
#![cfg(feature = "std")]
#![allow(unsafe_code)]

mod connections;
mod delivery;
mod discovery;
mod encryption;
#[path = "../common/executor.rs"]
mod executor;
mod fds;
mod give_back;
mod groups;
mod hooks;
mod lifetimes;
mod mapped;
mod named;
mod orphans;
mod promises;
mod regions;
mod room;
mod settings;
mod support;
mod triggers;
mod unwinding;
mod waits;
mod wrappers;
