//! The tests of links run on a software mlx5 device. With `RINGFAB_TEST_VERBS` set to two drivers, such as
//! `rxe,library`, the same tests run on the host's RDMA device, with one driver for each side.
#![allow(unsafe_code)]

mod detour;
mod events;
mod firmware;
mod fork;
mod golden;
mod handshake;
mod harness;
mod mixed;
mod proof;
mod regions;
mod rings;
mod selection;
mod sharing;
pub(super) mod soft_mlx5;
mod soft_nic;
mod soft_shared;
mod soft_windows;
mod stream;
mod terms;
mod transfers;
