//! The entries of Soft-RoCE's rings, from `rdma/rdma_user_rxe.h`, and the verbs numbers that they hold.

c_layout! {
    const IBV_WR_RDMA_WRITE: u32 = 0;
    const IBV_WR_SEND: u32 = 2;
    const IBV_WR_SEND_WITH_IMM: u32 = 3;
    const IBV_WR_RDMA_READ: u32 = 4;
    const IBV_WR_LOCAL_INV: u32 = 7;
    const IBV_WR_BIND_MW: u32 = 8;
    const IBV_SEND_SIGNALED: u32 = 2;
    const IBV_SEND_INLINE: u32 = 8;
    const IBV_WC_RECV: u32 = 128;
    const IBV_WC_WITH_IMM: u32 = 2;
    const IBV_WC_SUCCESS: u32 = 0;
    const IBV_WC_LOC_LEN_ERR: u32 = 1;
    const IBV_WC_LOC_PROT_ERR: u32 = 4;
    const IBV_WC_WR_FLUSH_ERR: u32 = 5;
    const IBV_WC_LOC_ACCESS_ERR: u32 = 8;
    const IBV_WC_REM_INV_REQ_ERR: u32 = 9;
    const IBV_WC_REM_ACCESS_ERR: u32 = 10;
    const IBV_WC_REM_OP_ERR: u32 = 11;
    const IBV_WC_RETRY_EXC_ERR: u32 = 12;
    const IBV_WC_RNR_RETRY_EXC_ERR: u32 = 13;

    struct RingHeader = "rxe_queue_buf" {
        log2_elem_size: u32,
        index_mask: u32,
        pad_1: [u32; 30],
        producer_index: u32,
        pad_2: [u32; 31],
        consumer_index: u32,
        pad_3: [u32; 31],
    }

    struct Sge = "rxe_sge" {
        addr: u64,
        length: u32,
        lkey: u32,
    }

    struct Dma = "rxe_dma_info" {
        length: u32,
        resid: u32,
        cur_sge: u32,
        num_sge: u32,
        sge_offset: u32,
        reserved: u32,
    }

    struct SendEntry = "rxe_send_wqe" {
        wr_id = "wr.wr_id": u64,
        reserved = "": u32,
        opcode = "wr.opcode": u32,
        send_flags = "wr.send_flags": u32,
        imm_data = "wr.ex.imm_data": u32,
        remote_addr = "wr.wr.rdma.remote_addr": u64,
        rkey = "wr.wr.rdma.rkey": u32,
        other_operations = "": [u32; 27],
        status: u32,
        state: u32,
        iova: u64,
        kernel_state = "": [u32; 6],
        dma: Dma,
    }

    struct WindowEntry = "rxe_send_wr" (prefix) {
        wr_id: u64,
        reserved = "": u32,
        opcode: u32,
        send_flags: u32,
        invalidate_rkey = "ex.invalidate_rkey": u32,
        addr = "wr.mw.addr": u64,
        length = "wr.mw.length": u64,
        mr_lkey = "wr.mw.mr_lkey": u32,
        mw_rkey = "wr.mw.mw_rkey": u32,
        rkey = "wr.mw.rkey": u32,
        access = "wr.mw.access": u32,
    }

    struct ReceiveEntry = "rxe_recv_wqe" {
        wr_id: u64,
        reserved = "": [u32; 2],
        dma: Dma,
    }

    struct WorkCompletion = "ib_uverbs_wc" {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        imm_data = "ex.imm_data": u32,
        qp_num: u32,
        src_qp: u32,
        wc_flags: u32,
        datagram_source = "": [u32; 2],
    }
}
