//! Objects, attributes, operations and entries.

use std::ffi::{c_char, c_int, c_void};

use libc::iovec;

use super::tables::*;

// The heads of the objects that we hand out.
structs! { OBJECTS, Always:
    fid { fclass: usize, context: *mut c_void, ops: &'static fi_ops }
    fid_fabric { fid: fid, ops: &'static fi_ops_fabric, api_version: u32 }
    fid_domain { fid: fid, ops: &'static fi_ops_domain, mr: &'static fi_ops_mr }
    fid_av { fid: fid, ops: &'static fi_ops_av }
    fid_mr { fid: fid, mem_desc: *mut c_void, key: u64 }
    fid_wait { fid: fid, ops: &'static fi_ops_wait }
    fid_poll { fid: fid, ops: &'static fi_ops_poll }
    fid_eq { fid: fid, ops: &'static fi_ops_eq }
    fid_cq { fid: fid, ops: &'static fi_ops_cq }
    fid_cntr { fid: fid, ops: &'static fi_ops_cntr }
    fid_stx { fid: fid, ops: &'static fi_ops_ep }
    fid_pep { fid: fid, ops: &'static fi_ops_ep, cm: &'static fi_ops_cm }
    fid_ep {
        fid: fid,
        ops: &'static fi_ops_ep,
        cm: &'static fi_ops_cm,
        msg: &'static fi_ops_msg,
        rma: &'static fi_ops_rma,
        tagged: &'static fi_ops_tagged,
        atomic: &'static fi_ops_atomic,
        collective: &'static fi_ops_collective,
    }
    fi_provider {
        version: u32,
        fi_version: u32,
        context: [usize; 4],
        name: *const c_char,
        getinfo: Slot,
        fabric: Slot,
        cleanup: Slot,
    }
}

structs! { ATTRIBUTES, Always:
    fi_info {
        next: *mut fi_info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        dest_addrlen: usize,
        src_addr: *mut u8,
        dest_addr: *mut u8,
        handle: *mut fid,
        tx_attr: *mut fi_tx_attr,
        rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr,
        fabric_attr: *mut fi_fabric_attr,
        nic: *mut c_void,
    }
    fi_tx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        inject_size: usize,
        size: usize,
        iov_limit: usize,
        rma_iov_limit: usize,
        tclass: u32,
    }
    fi_rx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        total_buffered_recv: usize,
        size: usize,
        iov_limit: usize,
    }
    fi_ep_attr {
        r#type: u32,
        protocol: u32,
        protocol_version: u32,
        max_msg_size: usize,
        msg_prefix_size: usize,
        max_order_raw_size: usize,
        max_order_war_size: usize,
        max_order_waw_size: usize,
        mem_tag_format: u64,
        tx_ctx_cnt: usize,
        rx_ctx_cnt: usize,
        auth_key_size: usize,
        auth_key: *mut u8,
    }
    fi_fabric_attr { fabric: *mut fid, name: *mut c_char, prov_name: *mut c_char, prov_version: u32, api_version: u32 }
    fi_av_attr {
        r#type: u32,
        rx_ctx_bits: c_int,
        count: usize,
        ep_per_node: usize,
        name: *const c_char,
        map_addr: *mut c_void,
        flags: u64,
    }
    fi_wait_attr { wait_obj: u32, flags: u64 }
    fi_poll_attr { flags: u64 }
    fi_eq_attr { size: usize, flags: u64, wait_obj: u32, signaling_vector: c_int, wait_set: *mut fid }
    fi_cq_attr {
        size: usize,
        flags: u64,
        format: u32,
        wait_obj: u32,
        signaling_vector: c_int,
        wait_cond: u32,
        wait_set: *mut fid,
    }
    fi_cntr_attr { events: u32, wait_obj: u32, wait_set: *mut fid, flags: u64 }
    fi_atomic_attr { count: usize, size: usize }
    fi_alias { fid: *mut *mut fid, flags: u64 }
}

structs! { GROWING, AsPrefix:
    fi_domain_attr {
        domain: *mut fid,
        name: *mut c_char,
        threading: u32,
        control_progress: u32,
        data_progress: u32,
        resource_mgmt: u32,
        av_type: u32,
        mr_mode: c_int,
        mr_key_size: usize,
        cq_data_size: usize,
        cq_cnt: usize,
        ep_cnt: usize,
        tx_ctx_cnt: usize,
        rx_ctx_cnt: usize,
        max_ep_tx_ctx: usize,
        max_ep_rx_ctx: usize,
        max_ep_stx_ctx: usize,
        max_ep_srx_ctx: usize,
        cntr_cnt: usize,
        mr_iov_limit: usize,
        caps: u64,
        mode: u64,
        auth_key: *mut u8,
        auth_key_size: usize,
        max_err_data: usize,
        mr_cnt: usize,
        tclass: u32,
    }
    fi_mr_attr {
        mr_iov: *const iovec,
        iov_count: usize,
        access: u64,
        offset: u64,
        requested_key: u64,
        context: *mut c_void,
        auth_key_size: usize,
        auth_key: *mut u8,
        iface: u32,
        device: u64,
    }
    fi_cq_err_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
        buf: *mut c_void,
        data: u64,
        tag: u64,
        olen: usize,
        err: c_int,
        prov_errno: c_int,
        err_data: *mut u8,
        err_data_size: usize,
    }
}

structs! { OPERATIONS, Always:
    fi_msg { msg_iov: *const iovec, desc: *mut c_void, iov_count: usize, addr: u64, context: *mut c_void, data: u64 }
    fi_msg_tagged {
        msg_iov: *const iovec,
        desc: *mut c_void,
        iov_count: usize,
        addr: u64,
        tag: u64,
        ignore: u64,
        context: *mut c_void,
        data: u64,
    }
    fi_rma_iov { addr: u64, len: usize, key: u64 }
    fi_msg_rma {
        msg_iov: *const iovec,
        desc: *mut c_void,
        iov_count: usize,
        addr: u64,
        rma_iov: *const fi_rma_iov,
        rma_iov_count: usize,
        context: *mut c_void,
        data: u64,
    }
    fi_ioc { addr: *mut u8, count: usize }
    fi_rma_ioc { addr: u64, count: usize, key: u64 }
    fi_msg_atomic {
        msg_iov: *const fi_ioc,
        desc: *mut c_void,
        iov_count: usize,
        addr: u64,
        rma_iov: *const fi_rma_ioc,
        rma_iov_count: usize,
        datatype: u32,
        op: u32,
        context: *mut c_void,
        data: u64,
    }
    fi_msg_fetch { msg_iov: *const fi_ioc, desc: *mut c_void, iov_count: usize }
    fi_msg_compare { msg_iov: *const fi_ioc, desc: *mut c_void, iov_count: usize }
    fi_trigger_threshold { cntr: *mut fid, threshold: usize }
    fi_triggered_context { event_type: u32, trigger: TriggerUnion }
    fi_op_msg { ep: *mut fid, msg: fi_msg, flags: u64 }
    fi_op_tagged { ep: *mut fid, msg: fi_msg_tagged, flags: u64 }
    fi_op_rma { ep: *mut fid, msg: fi_msg_rma, flags: u64 }
    fi_op_atomic { ep: *mut fid, msg: fi_msg_atomic, flags: u64 }
    fi_op_fetch_atomic { ep: *mut fid, msg: fi_msg_atomic, fetch: fi_msg_fetch, flags: u64 }
    fi_op_compare_atomic { ep: *mut fid, msg: fi_msg_atomic, fetch: fi_msg_fetch, compare: fi_msg_compare, flags: u64 }
    fi_op_cntr { cntr: *mut fid, value: u64 }
    fi_deferred_work {
        context: [usize; 8],
        threshold: u64,
        triggering_cntr: *mut fid,
        completion_cntr: *mut fid,
        op_type: u32,
        op: *mut c_void,
    }
}

/// The union in a triggered context, of which we read the threshold member.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TriggerUnion {
    pub threshold: fi_trigger_threshold,
    rest: std::mem::MaybeUninit<usize>,
}

structs! { ENTRIES, Always:
    fi_cq_entry { op_context: *mut c_void }
    fi_cq_msg_entry { op_context: *mut c_void, flags: u64, len: usize }
    fi_cq_data_entry { op_context: *mut c_void, flags: u64, len: usize, buf: *mut c_void, data: u64 }
    fi_cq_tagged_entry { op_context: *mut c_void, flags: u64, len: usize, buf: *mut c_void, data: u64, tag: u64 }
    fi_eq_entry { fid: *mut fid, context: *mut c_void, data: u64 }
    fi_eq_cm_entry { fid: *mut fid, info: *mut fi_info }
    fi_eq_err_entry {
        fid: *mut fid,
        context: *mut c_void,
        data: u64,
        err: c_int,
        prov_errno: c_int,
        err_data: *mut u8,
        err_data_size: usize,
    }
}

/// Where API 1.20 appended `src_addr` to a completion queue's error entry.
pub const ERROR_SOURCE_OFFSET: usize = size_of::<fi_cq_err_entry>();
/// Where API 2.5 appended `max_cntr_value` and `max_err_cntr_value` to the domain attributes.
pub const COUNTER_LIMITS_OFFSET: usize = size_of::<fi_domain_attr>() + 16;

#[cfg(test)]
#[allow(dead_code)]
pub const LATER_FIELDS: &[super::Fact] = &{
    const fn at(expression: &'static str, offset: usize) -> super::Fact {
        super::Fact { expression, value: offset as u64, holds: super::Holds::SinceVersion2 }
    }
    [
        at("offsetof(struct fi_cq_err_entry, src_addr)", ERROR_SOURCE_OFFSET),
        at("offsetof(struct fi_ops_av, set_user_id)", std::mem::offset_of!(LaterVectorOps, set_user_id)),
        at("offsetof(struct fi_domain_attr, max_cntr_value)", COUNTER_LIMITS_OFFSET),
        at("offsetof(struct fi_domain_attr, max_err_cntr_value)", COUNTER_LIMITS_OFFSET + 8),
    ]
};
