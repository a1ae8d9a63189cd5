//! The tables of functions through which every libfabric call jumps.

use super::FI_ENOSYS;

/// The address of an `extern "C"` function, whose signature is that of the header's slot.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Slot(pub *const ());

// SAFETY: a slot points at code, which every thread may call.
#[allow(unsafe_code)]
unsafe impl Sync for Slot {}

impl Slot {
    /// Fits any slot: in C's calling conventions the caller owns the arguments, and an `int` result
    /// is the low half of this one.
    const UNSUPPORTED: Self = {
        extern "C" fn unsupported() -> isize {
            -FI_ENOSYS as isize
        }
        Self(unsupported as *const ())
    };
}

tables! {
    fi_ops { close, bind, control, ops_open, tostr, ops_set }
    fi_ops_fabric { domain, passive_ep, eq_open, wait_open, trywait, domain2 }
    fi_ops_domain {
        av_open, cq_open, endpoint, scalable_ep, cntr_open, poll_open, stx_ctx, srx_ctx, query_atomic,
        query_collective, endpoint2,
    }
    fi_ops_mr { reg, regv, regattr }
    fi_ops_av { insert, insertsvc, insertsym, remove, lookup, straddr, av_set }
    fi_ops_wait { wait }
    fi_ops_poll { poll, poll_add, poll_del }
    fi_ops_eq { read, readerr, write, sread, strerror }
    fi_ops_cq { read, readfrom, readerr, sread, sreadfrom, signal, strerror }
    fi_ops_cntr { read, readerr, add, set, wait, adderr, seterr }
    fi_ops_ep { cancel, getopt, setopt, tx_ctx, rx_ctx, rx_size_left, tx_size_left }
    fi_ops_cm { setname, getname, getpeer, connect, listen, accept, reject, shutdown, join }
    fi_ops_msg { recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata }
    fi_ops_tagged { recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata }
    fi_ops_rma { read, readv, readmsg, write, writev, writemsg, inject, writedata, injectdata }
    fi_ops_atomic {
        write, writev, writemsg, inject, readwrite, readwritev, readwritemsg, compwrite, compwritev, compwritemsg,
        writevalid, readwritevalid, compwritevalid,
    }
    fi_ops_collective {
        barrier, broadcast, alltoall, allreduce, allgather, reduce_scatter, reduce, scatter, gather, msg, barrier2,
    }
}

/// `fi_ops_av` with the slots that API 1.20 appended. A caller tells by `size` that they are there.
#[repr(C)]
pub struct LaterVectorOps {
    pub first: fi_ops_av,
    auth_keys: [Slot; 2],
    pub set_user_id: Slot,
}

impl LaterVectorOps {
    pub const fn new(first: fi_ops_av, set_user_id: Slot) -> Self {
        Self { first: fi_ops_av { size: size_of::<Self>(), ..first }, auth_keys: [Slot::UNSUPPORTED; 2], set_user_id }
    }
}
