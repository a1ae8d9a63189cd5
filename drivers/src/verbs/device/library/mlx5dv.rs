//! Takes over the rings of an mlx5 queue pair that libibverbs has made. No hardware has run this.
#![allow(unsafe_code)]

use std::io;

use zerocopy::FromZeros;

use super::symbols::Mlx5dv;
use super::{abi, checked};
use crate::verbs::device::{Rings, rings};
use crate::verbs::{BadLayout, MmioDoorbell, mlx5};

/// The library sizes the send ring for requests of the largest kind, so it holds many more short ones.
pub(super) const COMPLETION_DEPTH: u32 = 1023;

pub(super) fn creation_flags() -> abi::Mlx5CreateQp {
    abi::Mlx5CreateQp {
        comp_mask: abi::MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
        // Otherwise a short payload arrives in its completion, and not in its buffer.
        create_flags: abi::MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
        ..FromZeros::new_zeroed()
    }
}

/// # Safety
/// The queue pair and its completion ring must be unused, outlive the result, and be used through nothing else.
pub(super) unsafe fn take_rings(
    library: &Mlx5dv,
    qp: *mut abi::Qp,
    cq: *mut abi::Cq,
    max_inline: usize,
) -> io::Result<Box<dyn Rings>> {
    let (mut pair, mut ring) = (abi::Mlx5Qp::new_zeroed(), abi::Mlx5Cq::new_zeroed());
    let mut objects = abi::Mlx5Objects { qp, qp_layout: &raw mut pair, cq, cq_layout: &raw mut ring };
    // SAFETY: the library reads only the members that the mask names. What it reports lives as long as the objects.
    unsafe {
        checked((library.mlx5dv_init_obj)(&raw mut objects, abi::MLX5DV_OBJ_QP | abi::MLX5DV_OBJ_CQ))?;
        if pair.send_blocks.saturating_add(pair.receive_entries) > ring.cqe_cnt {
            return Err(io::Error::other("the completion ring is too small for the queue pair"));
        }
        let (work, completions) = formats((*qp).qp_num, &pair, &ring, max_inline).map_err(io::Error::other)?;
        Ok(rings(work, completions))
    }
}

/// # Safety
/// The addresses must meet the terms of the formats and the doorbells.
pub(in crate::verbs) unsafe fn formats(
    number: u32,
    pair: &abi::Mlx5Qp,
    ring: &abi::Mlx5Cq,
    max_inline: usize,
) -> Result<(mlx5::Work<MmioDoorbell>, mlx5::Completions<MmioDoorbell>), BadLayout> {
    if pair.send_stride != 64 {
        return Err(BadLayout);
    }
    let work = mlx5::WorkLayout {
        number,
        send_ring: pair.send_ring,
        send_blocks: pair.send_blocks,
        max_inline,
        receive_ring: pair.receive_ring,
        receive_entries: pair.receive_entries,
        receive_stride: pair.receive_stride,
        record: pair.dbrec,
    };
    let completions = mlx5::CompletionLayout {
        number: ring.cqn,
        ring: ring.buf,
        entries: ring.cqe_cnt,
        entry_size: ring.cqe_size,
        record: ring.dbrec,
    };
    // SAFETY: passed on to the caller. Other queue pairs may share a register, which one 64-bit store allows.
    unsafe {
        let doorbell = MmioDoorbell::new(pair.register, pair.register_size as usize);
        let arm = MmioDoorbell::new(ring.cq_uar.add(mlx5::CompletionLayout::ARM_REGISTER), 0);
        Ok((mlx5::Work::new(work, doorbell)?, mlx5::Completions::new(completions, arm)?))
    }
}
