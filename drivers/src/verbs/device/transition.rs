//! The three steps that take a reliable queue pair from reset to sending.

use zerocopy::FromZeros;

use super::uverbs::abi::{self, Destination, ModifyQp};
use super::{Limits, Route};
use crate::verbs::host::Path;

/// 4.096 µs × 2¹⁸: about a second for each try, so that a busy fabric is not taken for a dead peer.
const ANSWER_TIMEOUT: u8 = 18;
/// Soft-RoCE takes 7 to mean for ever.
const RETRIES: u8 = 6;
/// Credits keep a receive posted, so only a peer that breaks the protocol uses these up. 7 would mean for ever.
const NO_RECEIVE_RETRIES: u8 = 6;
/// 0.64 ms.
const NO_RECEIVE_DELAY: u8 = 12;
const HOP_LIMIT: u8 = 64;

/// The attributes of one step, in the kernel's form.
pub(in crate::verbs) struct Transition(pub(in crate::verbs) ModifyQp);

impl Transition {
    /// From any state: the queue pair takes nothing more, and flushes its work.
    pub(in crate::verbs) fn fail() -> Self {
        Self(ModifyQp { attr_mask: abi::IBV_QP_STATE, qp_state: abi::IBV_QPS_ERR, ..ModifyQp::new_zeroed() })
    }

    /// For the step to sending. A peer whose receives are shared may lack one through a third party's fault.
    pub(in crate::verbs) fn waiting_for_receives(self, is_endless: bool) -> Self {
        if is_endless { Self(ModifyQp { rnr_retry: 7, ..self.0 }) } else { self }
    }

    /// After this, receives can be posted. What a peer may really read or write is up to each registration.
    pub(in crate::verbs) fn initialise(port: u8) -> Self {
        Self(ModifyQp {
            attr_mask: abi::IBV_QP_STATE | abi::IBV_QP_PKEY_INDEX | abi::IBV_QP_PORT | abi::IBV_QP_ACCESS_FLAGS,
            qp_state: abi::IBV_QPS_INIT,
            port_num: port,
            qp_access_flags: abi::IBV_ACCESS_REMOTE_READ | abi::IBV_ACCESS_REMOTE_WRITE,
            ..ModifyQp::new_zeroed()
        })
    }

    pub(in crate::verbs) fn start_receiving(route: Route, limits: Limits) -> Self {
        let mut dest = Destination { dlid: route.lid, port_num: route.port, ..Destination::new_zeroed() };
        if let Some((sgid_index, dgid)) = route.global {
            dest = Destination { dgid, sgid_index, hop_limit: HOP_LIMIT, is_global: 1, ..dest };
        }
        Self(ModifyQp {
            attr_mask: abi::IBV_QP_STATE
                | abi::IBV_QP_AV
                | abi::IBV_QP_PATH_MTU
                | abi::IBV_QP_DEST_QPN
                | abi::IBV_QP_RQ_PSN
                | abi::IBV_QP_MAX_DEST_RD_ATOMIC
                | abi::IBV_QP_MIN_RNR_TIMER,
            qp_state: abi::IBV_QPS_RTR,
            dest,
            path_mtu: limits.mtu,
            dest_qp_num: route.number,
            rq_psn: route.sequence,
            max_dest_rd_atomic: limits.reads,
            min_rnr_timer: NO_RECEIVE_DELAY,
            ..ModifyQp::new_zeroed()
        })
    }

    /// Adds a path to [`start_receiving`](Self::start_receiving).
    pub(in crate::verbs) fn along(self, path: &Path) -> Self {
        let Self(mut step) = self;
        step.dest.sl = path.service_level;
        if step.dest.is_global != 0 {
            step.dest.traffic_class = path.traffic_class;
        }
        // The key depends on the peer, so the first step could only name index 0.
        if path.key_index() != 0 {
            step.attr_mask |= abi::IBV_QP_PKEY_INDEX;
            step.pkey_index = path.key_index();
        }
        Self(step)
    }

    pub(in crate::verbs) fn start_sending(sequence: u32, limits: Limits) -> Self {
        Self(ModifyQp {
            attr_mask: abi::IBV_QP_STATE
                | abi::IBV_QP_SQ_PSN
                | abi::IBV_QP_TIMEOUT
                | abi::IBV_QP_RETRY_CNT
                | abi::IBV_QP_RNR_RETRY
                | abi::IBV_QP_MAX_QP_RD_ATOMIC,
            qp_state: abi::IBV_QPS_RTS,
            sq_psn: sequence,
            timeout: ANSWER_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: NO_RECEIVE_RETRIES,
            max_rd_atomic: limits.reads,
            ..ModifyQp::new_zeroed()
        })
    }
}
