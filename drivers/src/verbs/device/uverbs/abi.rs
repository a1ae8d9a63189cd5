//! The commands of the kernel's uverbs device, from `rdma/ib_user_verbs.h`, and the verbs numbers that they hold.

c_layout! {
    const IB_USER_VERBS_CMD_GET_CONTEXT: u32 = 0;
    const IB_USER_VERBS_CMD_QUERY_DEVICE: u32 = 1;
    const IB_USER_VERBS_CMD_QUERY_PORT: u32 = 2;
    const IB_USER_VERBS_CMD_ALLOC_PD: u32 = 3;
    const IB_USER_VERBS_CMD_REG_MR: u32 = 9;
    const IB_USER_VERBS_CMD_DEREG_MR: u32 = 13;
    const IB_USER_VERBS_CMD_ALLOC_MW: u32 = 14;
    const IB_USER_VERBS_CMD_DEALLOC_MW: u32 = 16;
    const IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL: u32 = 17;
    const IB_USER_VERBS_CMD_CREATE_CQ: u32 = 18;
    const IB_USER_VERBS_CMD_DESTROY_CQ: u32 = 20;
    const IB_USER_VERBS_CMD_REQ_NOTIFY_CQ: u32 = 23;
    const IB_USER_VERBS_CMD_CREATE_QP: u32 = 24;
    const IB_USER_VERBS_CMD_MODIFY_QP: u32 = 26;
    const IB_USER_VERBS_CMD_DESTROY_QP: u32 = 27;
    const IB_USER_VERBS_CMD_POST_SEND: u32 = 28;
    const IB_USER_VERBS_CMD_CREATE_SRQ: u32 = 32;
    const IB_USER_VERBS_CMD_DESTROY_SRQ: u32 = 35;

    const IBV_ACCESS_LOCAL_WRITE: u32 = 1;
    const IBV_ACCESS_REMOTE_WRITE: u32 = 2;
    const IBV_ACCESS_REMOTE_READ: u32 = 4;
    const IBV_ACCESS_MW_BIND: u32 = 16;
    const IBV_MW_TYPE_2: u8 = 2;
    const IBV_DEVICE_MEM_WINDOW_TYPE_2A: u32 = 1 << 23;
    const IBV_DEVICE_MEM_WINDOW_TYPE_2B: u32 = 1 << 24;
    const IBV_QPT_RC: u8 = 2;
    const IBV_QPS_INIT: u8 = 1;
    const IBV_QPS_RTR: u8 = 2;
    const IBV_QPS_RTS: u8 = 3;
    const IBV_QPS_ERR: u8 = 6;
    const IBV_QP_STATE: u32 = 1;
    const IBV_QP_ACCESS_FLAGS: u32 = 1 << 3;
    const IBV_QP_PKEY_INDEX: u32 = 1 << 4;
    const IBV_QP_PORT: u32 = 1 << 5;
    const IBV_QP_AV: u32 = 1 << 7;
    const IBV_QP_PATH_MTU: u32 = 1 << 8;
    const IBV_QP_TIMEOUT: u32 = 1 << 9;
    const IBV_QP_RETRY_CNT: u32 = 1 << 10;
    const IBV_QP_RNR_RETRY: u32 = 1 << 11;
    const IBV_QP_RQ_PSN: u32 = 1 << 12;
    const IBV_QP_MAX_QP_RD_ATOMIC: u32 = 1 << 13;
    const IBV_QP_MIN_RNR_TIMER: u32 = 1 << 15;
    const IBV_QP_SQ_PSN: u32 = 1 << 16;
    const IBV_QP_MAX_DEST_RD_ATOMIC: u32 = 1 << 17;
    const IBV_QP_DEST_QPN: u32 = 1 << 20;

    const IBV_EVENT_CQ_ERR: u32 = 0;
    const IBV_EVENT_QP_FATAL: u32 = 1;
    const IBV_EVENT_QP_REQ_ERR: u32 = 2;
    const IBV_EVENT_QP_ACCESS_ERR: u32 = 3;
    const IBV_EVENT_DEVICE_FATAL: u32 = 8;
    const IBV_EVENT_PORT_ACTIVE: u32 = 9;
    const IBV_EVENT_PORT_ERR: u32 = 10;
    const IBV_EVENT_LID_CHANGE: u32 = 11;
    const IBV_EVENT_PKEY_CHANGE: u32 = 12;
    const IBV_EVENT_SM_CHANGE: u32 = 13;
    const IBV_EVENT_SRQ_ERR: u32 = 14;
    const IBV_EVENT_QP_LAST_WQE_REACHED: u32 = 16;
    const IBV_EVENT_CLIENT_REREGISTER: u32 = 17;
    const IBV_EVENT_GID_CHANGE: u32 = 18;

    struct AsyncEvent = "ib_uverbs_async_event_desc" {
        element: u64,
        event_type: u32,
        reserved: u32,
    }

    struct Header = "ib_uverbs_cmd_hdr" {
        command: u32,
        in_words: u16,
        out_words: u16,
    }

    struct Context = "ib_uverbs_get_context_resp" {
        async_fd: i32,
        num_comp_vectors: u32,
    }

    struct DeviceInfo = "ib_uverbs_query_device_resp" {
        identity = "": [u64; 5],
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
        rest = "": [u32; 3],
    }

    struct QueryPort = "ib_uverbs_query_port" {
        response: u64,
        port_num: u8,
        reserved: [u8; 7],
    }

    struct PortInfo = "ib_uverbs_query_port_resp" {
        port_cap_flags: u32,
        max_msg_sz: u32,
        tables = "": [u16; 10],
        active_mtu: u8,
        rest = "": [u8; 11],
    }

    struct RegisterMemory = "ib_uverbs_reg_mr" {
        response: u64,
        start: u64,
        length: u64,
        hca_va: u64,
        pd_handle: u32,
        access_flags: u32,
    }

    struct Registered = "ib_uverbs_reg_mr_resp" {
        mr_handle: u32,
        lkey: u32,
        rkey: u32,
    }

    struct CreateWindow = "ib_uverbs_alloc_mw" {
        response: u64,
        pd_handle: u32,
        mw_type: u8,
        reserved: [u8; 3],
    }

    struct CreatedWindow = "ib_uverbs_alloc_mw_resp" {
        mw_handle: u32,
        rkey: u32,
    }

    struct CreateCq = "ib_uverbs_create_cq" {
        response: u64,
        user_handle: u64,
        cqe: u32,
        comp_vector: u32,
        comp_channel: i32,
        reserved: u32,
    }

    struct CreatedCq = "ib_uverbs_create_cq_resp" {
        cq_handle: u32,
        cqe: u32,
    }

    struct RingPlace = "mminfo" {
        offset: u64,
        size: u32,
        pad: u32,
    }

    struct QpRings = "rxe_create_qp_resp" {
        rq_mi: RingPlace,
        sq_mi: RingPlace,
    }

    struct CreateSrq = "ib_uverbs_create_srq" {
        response: u64,
        user_handle: u64,
        pd_handle: u32,
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
    }

    struct CreatedSrq = "ib_uverbs_create_srq_resp" {
        srq_handle: u32,
        max_wr: u32,
        max_sge: u32,
        srqn: u32,
    }

    struct SrqRing = "rxe_create_srq_resp" {
        mi: RingPlace,
        srq_num: u32,
        reserved: u32,
    }

    struct DestroySrq = "ib_uverbs_destroy_srq" {
        response: u64,
        srq_handle: u32,
        reserved: u32,
    }

    struct RequestEvent = "ib_uverbs_req_notify_cq" {
        cq_handle: u32,
        solicited_only: u32,
    }

    struct DestroyCq = "ib_uverbs_destroy_cq" {
        response: u64,
        cq_handle: u32,
        reserved: u32,
    }

    struct CreateQp = "ib_uverbs_create_qp" {
        response: u64,
        user_handle: u64,
        pd_handle: u32,
        send_cq_handle: u32,
        recv_cq_handle: u32,
        srq_handle: u32,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
        sq_sig_all: u8,
        qp_type: u8,
        is_srq: u8,
        reserved: u8,
    }

    struct CreatedQp = "ib_uverbs_create_qp_resp" {
        qp_handle: u32,
        qpn: u32,
        sizes = "": [u32; 4],
        max_inline_data: u32,
        reserved: u32,
    }

    struct Destination = "ib_uverbs_qp_dest" {
        dgid: [u8; 16],
        flow_label: u32,
        dlid: u16,
        reserved: u16,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        sl: u8,
        path_and_rate = "": [u8; 2],
        is_global: u8,
        port_num: u8,
    }

    struct ModifyQp = "ib_uverbs_modify_qp" {
        dest: Destination,
        alt_dest: Destination,
        qp_handle: u32,
        attr_mask: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        pkey_index: u16,
        alt_pkey_index: u16,
        qp_state: u8,
        cur_qp_state: u8,
        path_mtu: u8,
        migration = "": [u8; 2],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        rest = "": [u8; 4],
    }

    struct DestroyQp = "ib_uverbs_destroy_qp" {
        response: u64,
        qp_handle: u32,
        reserved: u32,
    }

    struct PostSend = "ib_uverbs_post_send" {
        response: u64,
        qp_handle: u32,
        wr_count: u32,
        sge_count: u32,
        wqe_size: u32,
    }
}
