//! The structs of `infiniband/verbs.h` and `infiniband/mlx5dv.h`.
//!
//! Of an object that the library allocates, only the first members are declared. Pointers are `usize` where they are
//! only compared, passed on or left null.

use core::ffi::{c_char, c_int, c_void};

pub(crate) type PollCq = unsafe extern "C" fn(*mut Cq, c_int, *mut c_void) -> c_int;
pub(crate) type RequestEvent = unsafe extern "C" fn(*mut Cq, c_int) -> c_int;
pub(crate) type CreateWindow = unsafe extern "C" fn(*mut c_void, c_int) -> *mut Window;
pub(crate) type DestroyWindow = unsafe extern "C" fn(*mut Window) -> c_int;
pub(crate) type Post<Request> = unsafe extern "C" fn(*mut Qp, *mut Request, *mut *mut Request) -> c_int;
pub(crate) type PostShared = unsafe extern "C" fn(*mut c_void, *mut ReceiveRequest, *mut *mut ReceiveRequest) -> c_int;

c_layout! {
    const IBV_QPF_GRH_REQUIRED: u8 = 1;
    const IBV_QP_INIT_ATTR_PD: u32 = 1;
    const MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS: u64 = 1;
    const MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE: u32 = 8;
    const MLX5DV_OBJ_QP: u64 = 1;
    const MLX5DV_OBJ_CQ: u64 = 2;

    struct DeviceEntry = "ibv_device" (prefix) {
        operations = "": [usize; 2],
        kinds = "": [c_int; 2],
        name: [c_char; 64],
    }

    struct Context = "ibv_context" (prefix) {
        device: *mut DeviceEntry,
        before_windows = "": [usize; 7],
        alloc_mw = "ops.alloc_mw": Option<CreateWindow>,
        bind_mw = "ops.bind_mw": usize,
        dealloc_mw = "ops.dealloc_mw": Option<DestroyWindow>,
        before_polling = "": usize,
        poll_cq = "ops.poll_cq": Option<PollCq>,
        req_notify_cq = "ops.req_notify_cq": Option<RequestEvent>,
        before_sharing = "": [usize; 7],
        post_srq_recv = "ops.post_srq_recv": Option<PostShared>,
        before_posting = "": [usize; 4],
        post_send = "ops.post_send": Option<Post<SendRequest>>,
        post_recv = "ops.post_recv": Option<Post<ReceiveRequest>>,
        after_posting = "": [usize; 5],
        cmd_fd: c_int,
        async_fd: c_int,
    }

    struct AsyncEvent = "ibv_async_event" {
        qp = "element.qp": *mut Qp,
        event_type: u32,
    }

    struct Region = "ibv_mr" {
        owners = "": [usize; 2],
        range = "": [usize; 2],
        handle: u32,
        lkey: u32,
        rkey: u32,
    }

    struct Window = "ibv_mw" (prefix) {
        owners = "": [usize; 2],
        rkey: u32,
    }

    struct Channel = "ibv_comp_channel" (prefix) {
        context: usize,
        fd: c_int,
    }

    struct Cq = "ibv_cq" (prefix) {
        context: usize,
    }

    struct Qp = "ibv_qp" (prefix) {
        owners = "": [usize; 6],
        handle: u32,
        qp_num: u32,
    }

    struct DeviceInfo = "ibv_device_attr" {
        identity = "": [u64; 12],
        hardware = "": [u32; 4],
        max_qp_wr: u32,
        device_cap_flags: u32,
        segments_and_rings = "": [u32; 3],
        max_cqe: u32,
        objects = "": [u32; 2],
        max_qp_rd_atom: u32,
        totals = "": [u32; 2],
        max_qp_init_rd_atom: u32,
        atomics_and_datagrams = "": [u32; 4],
        max_mw: u32,
        other_objects = "": [u32; 8],
        max_srq: u32,
        max_srq_wr: u32,
        rest = "": [u32; 2],
    }

    struct PortInfo = "ibv_port_attr" (prefix) {
        state: u32,
        max_mtu: u32,
        active_mtu: u32,
        tables = "": [u32; 2],
        max_msg_sz: u32,
        counters = "": [u32; 5],
        physical = "": [u8; 3],
        flags: u8,
        rest = "": u32,
    }

    struct CreateSrq = "ibv_srq_init_attr" {
        srq_context: usize,
        max_wr = "attr.max_wr": u32,
        max_sge = "attr.max_sge": u32,
        srq_limit = "attr.srq_limit": u32,
    }

    struct Capacity = "ibv_qp_cap" {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }

    // `ibv_qp_init_attr` is the members before `comp_mask`.
    struct CreateQp = "ibv_qp_init_attr_ex" {
        qp_context: usize,
        send_cq: *mut Cq,
        recv_cq: *mut Cq,
        srq: *mut c_void,
        cap: Capacity,
        qp_type: u32,
        sq_sig_all: c_int,
        comp_mask: u32,
        pd: *mut c_void,
        xrcd: usize,
        flags = "": [u32; 2],
        rwq_ind_tbl: usize,
        hash_key = "": [usize; 2],
        rest = "": [u64; 3],
    }

    struct Address = "ibv_ah_attr" {
        dgid = "grh.dgid": [u64; 2],
        flow_label = "grh.flow_label": u32,
        sgid_index = "grh.sgid_index": u8,
        hop_limit = "grh.hop_limit": u8,
        traffic_class = "grh.traffic_class": u8,
        padding = "": u8,
        dlid: u16,
        sl: u8,
        path_and_rate = "": [u8; 2],
        is_global: u8,
        port_num: u8,
    }

    struct ModifyQp = "ibv_qp_attr" {
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        cap: Capacity,
        ah_attr: Address,
        alt_ah_attr: Address,
        pkey_index: u16,
        alternate_and_draining = "": [u16; 2],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alternate = "": [u8; 2],
        rate_limit: u32,
    }

    struct Sge = "ibv_sge" {
        addr: u64,
        length: u32,
        lkey: u32,
    }

    struct SendRequest = "ibv_send_wr" {
        wr_id: u64,
        next: *mut SendRequest,
        sg_list: *mut Sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        remote_addr = "wr.rdma.remote_addr": u64,
        rkey = "wr.rdma.rkey": u32,
        other_operations = "": [u64; 3],
        window = "bind_mw.mw": *mut Window,
        window_key = "bind_mw.rkey": u32,
        region = "bind_mw.bind_info.mr": *mut Region,
        window_address = "bind_mw.bind_info.addr": u64,
        window_len = "bind_mw.bind_info.length": u64,
        window_access = "bind_mw.bind_info.mw_access_flags": u32,
    }

    struct ReceiveRequest = "ibv_recv_wr" {
        wr_id: u64,
        next: usize,
        sg_list: *mut Sge,
        num_sge: c_int,
    }

    struct Mlx5CreateQp = "mlx5dv_qp_init_attr" {
        comp_mask: u64,
        create_flags: u32,
        rest = "": [u64; 3],
    }

    struct Mlx5Qp = "mlx5dv_qp" {
        dbrec: *mut [u32; 2],
        send_ring = "sq.buf": *mut u8,
        send_blocks = "sq.wqe_cnt": u32,
        send_stride = "sq.stride": u32,
        receive_ring = "rq.buf": *mut u8,
        receive_entries = "rq.wqe_cnt": u32,
        receive_stride = "rq.stride": u32,
        register = "bf.reg": *mut u8,
        register_size = "bf.size": u32,
        comp_mask: u64,
        rest = "": [u64; 4],
    }

    struct Mlx5Cq = "mlx5dv_cq" {
        buf: *mut u8,
        dbrec: *mut [u32; 2],
        cqe_cnt: u32,
        cqe_size: u32,
        cq_uar: *mut u8,
        cqn: u32,
        comp_mask: u64,
    }

    struct Mlx5Objects = "mlx5dv_obj" (prefix) {
        qp = "qp.in": *mut Qp,
        qp_layout = "qp.out": *mut Mlx5Qp,
        cq = "cq.in": *mut Cq,
        cq_layout = "cq.out": *mut Mlx5Cq,
    }
}
