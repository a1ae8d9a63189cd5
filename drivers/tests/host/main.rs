//! The links of a Linux host, through `HostNetwork`.

mod contract;
mod memory;
mod ports;
mod shm;
#[path = "../support/mod.rs"]
mod support;
mod tcp;
mod udp;
mod window;
