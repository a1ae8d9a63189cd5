//! The links of a Linux host, through `HostNetwork`.

mod contract;
mod memory;
mod ports;
mod shm;
mod shm_directory;
mod shm_pool;
mod shm_version_2;
#[path = "../support/mod.rs"]
mod support;
mod tcp;
mod udp;
mod window;
