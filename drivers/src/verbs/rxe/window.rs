//! Soft-RoCE's entries for memory windows.

use zerocopy::FromZeros;

use super::abi::{self, WindowEntry};
use crate::verbs::queue::WindowRequest;

pub(super) fn entry(position: u32, request: &WindowRequest) -> WindowEntry {
    let common = WindowEntry { wr_id: position.into(), send_flags: abi::IBV_SEND_SIGNALED, ..FromZeros::new_zeroed() };
    match *request {
        WindowRequest::Bind { window, key, registration, address, len, access } => WindowEntry {
            opcode: abi::IBV_WR_BIND_MW,
            addr: address,
            length: len,
            mr_lkey: registration.key,
            mw_rkey: window.key,
            rkey: key,
            access: access.of_peer(),
            ..common
        },
        WindowRequest::Invalidate { key } => {
            WindowEntry { opcode: abi::IBV_WR_LOCAL_INV, invalidate_rkey: key, ..common }
        }
    }
}
