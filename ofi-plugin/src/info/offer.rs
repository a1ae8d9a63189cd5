//! What we offer for each type of endpoint, cut to the caller's hints.

use std::ptr::null_mut;

use ringfab::raw::{Limits, MAX_CONNECTION_DATA, MAX_DATAGRAM, MAX_SEGMENTS};

use super::Description;
use crate::abi::*;
use crate::alias::{Alias, alias};
use crate::libfabric::libfabric;

/// The name of the one fabric, and of the domain that stands for any interface.
pub const NAME: &str = "ringfab";
/// The most contexts of a scalable endpoint.
pub const MAX_LANES: usize = u8::MAX as usize;
pub const INJECT_SIZE: usize = Limits::HOST.inject_bytes;
/// The flags that an endpoint may have as its defaults.
pub const TRANSMIT_DEFAULTS: u64 = FI_COMPLETION | FI_INJECT | FI_FENCE | FI_TRIGGER | COMPLETION_LEVELS;
pub const RECEIVE_DEFAULTS: u64 = FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER;
pub const COMPLETION_LEVELS: u64 = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;

/// Callers size their completion queues by this, so it is reported unless they ask for more.
const USUAL_DEPTH: usize = 1024;
/// What is reported of a count that only memory limits, unless the caller asks for more.
const MANY: usize = 1 << 16;
/// Alternating bits: one field per bit, so any mask may be ignored.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;
/// The top bit marks a provider's own protocol, and the rest spells `rf`.
const PROTOCOL: u32 = 1 << 31 | 0x7266;

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;
const MESSAGE_DIRECTIONS: u64 = FI_SEND | FI_RECV;
const ONE_SIDED_DIRECTIONS: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const TRANSMIT_CAPS: u64 =
    MESSAGES | ONE_SIDED | FI_SEND | FI_READ | FI_WRITE | FI_NAMED_RX_CTX | FI_TRIGGER | FI_FENCE;
const RECEIVE_CAPS: u64 = MESSAGES
    | ONE_SIDED
    | (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)
    | (FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_MULTI_RECV | FI_RMA_EVENT | FI_TRIGGER);
const DOMAIN_CAPS: u64 = REACH | FI_SHARED_AV;
/// A domain has these only if they are asked for.
const PRIMARY_DOMAIN_CAPS: u64 = FI_DIRECTED_RECV | FI_AV_USER_ID;
/// These change what calls do, or are not capabilities in every version, so even empty hints do not get them.
const ON_REQUEST: u64 = FI_SOURCE_ERR | FI_REMOTE_CQ_DATA | FI_AV_USER_ID;

/// The hint that could not be met, and what is on offer instead.
pub type Mismatch = String;

fn capabilities(kind: u32) -> u64 {
    let common = FI_MSG | MESSAGE_DIRECTIONS | FI_REMOTE_CQ_DATA | REACH;
    let addressed = FI_SOURCE | FI_SOURCE_ERR | FI_SHARED_AV | FI_AV_USER_ID;
    let reliable = FI_TAGGED | ONE_SIDED | ONE_SIDED_DIRECTIONS | FI_MULTI_RECV | FI_RMA_EVENT | FI_TRIGGER | FI_FENCE;
    match kind {
        FI_EP_RDM => common | addressed | reliable | FI_DIRECTED_RECV | FI_NAMED_RX_CTX,
        FI_EP_MSG => common | reliable,
        _ => common | addressed,
    }
}

/// What was asked for, with every choice that the caller left open filled in from `offered`.
fn granted(asked: u64, offered: u64) -> u64 {
    if asked == 0 {
        return offered & !ON_REQUEST;
    }
    let or_all = |group: u64| if asked & group == 0 { group } else { 0 };
    let mut caps = asked | REACH | or_all(MESSAGES | ONE_SIDED);
    if caps & MESSAGES != 0 {
        caps |= or_all(MESSAGE_DIRECTIONS);
    }
    if caps & ONE_SIDED != 0 {
        caps |= or_all(ONE_SIDED_DIRECTIONS);
    }
    caps & offered
}

/// `kind` is the `FI_TYPE_` of the bits.
fn within(hint: &str, kind: u32, asked: u64, offered: u64) -> Result<u64, Mismatch> {
    let names = |bits| {
        let known = libfabric().map(|libfabric| libfabric.names_of(bits, kind));
        known.filter(|names| !names.is_empty()).unwrap_or(format!("{bits:#x}"))
    };
    match asked & !offered {
        0 => Ok(offered),
        missing => Err(format!("{hint} has {}, but on offer are: {}", names(missing), names(offered))),
    }
}

fn at_most(hint: &str, asked: usize, limit: usize) -> Result<usize, Mismatch> {
    if asked <= limit { Ok(limit) } else { Err(format!("{hint} is {asked}, but the limit is {limit}")) }
}

/// A limit of `isize::MAX` is no limit, since no buffer is longer, so it meets a hint of `SIZE_MAX` too.
fn length(hint: &str, asked: usize, limit: usize) -> Result<usize, Mismatch> {
    if asked == usize::MAX && limit == isize::MAX as usize { Ok(asked) } else { at_most(hint, asked, limit) }
}

fn choice(hint: &str, asked: u32, last: u32, default: u32) -> Result<u32, Mismatch> {
    at_most(hint, asked as usize, last as usize).map(|_| if asked == 0 { default } else { asked })
}

fn fabric_name(asked: &Option<String>) -> Result<Option<String>, Mismatch> {
    match asked {
        Some(name) if !name.eq_ignore_ascii_case(NAME) => {
            Err(format!("fabric_attr->name is '{name}', but ours is '{NAME}'"))
        }
        _ => Ok(Some(NAME.into())),
    }
}

fn depth(hint: &str, asked: usize) -> Result<usize, Mismatch> {
    at_most(hint, asked, Limits::HOST.operations as usize).map(|_| asked.max(USUAL_DEPTH))
}

/// Requests leave in posting order. Send-after-read is left out all the same: a long read's data is taken from the
/// region after a later message has arrived, so that message could not tell the target to reuse it.
fn order(kind: u32) -> u64 {
    let atomics = FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
    let rma = FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW;
    let both = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW;
    let sends = FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_WAS | FI_ORDER_RAS;
    if kind == FI_EP_DGRAM { 0 } else { sends | both | rma | atomics }
}

/// Under the alias, the values that `tcp` has come first.
fn protocol(kind: u32, asked: u32) -> Result<u32, Mismatch> {
    let ours: &[u32] = match (alias(), kind) {
        (Alias::Tcp, FI_EP_RDM) => &[FI_PROTO_XNET, PROTOCOL],
        (Alias::Tcp, FI_EP_MSG) => &[FI_PROTO_SOCK_TCP, FI_PROTO_XNET, PROTOCOL],
        _ => &[PROTOCOL],
    };
    match asked {
        0 => Ok(ours[0]),
        _ if ours.contains(&asked) => Ok(asked),
        _ => Err(format!("ep_attr->protocol is {asked:#x}, but ours is {:#x}", ours[0])),
    }
}

fn lanes(kind: u32) -> usize {
    if kind == FI_EP_RDM { MAX_LANES } else { 1 }
}

pub fn max_message(kind: u32) -> usize {
    if kind == FI_EP_DGRAM { MAX_DATAGRAM } else { isize::MAX as usize }
}

fn transmit(kind: u32, caps: u64, asked: &fi_tx_attr) -> Result<fi_tx_attr, Mismatch> {
    let levels = if kind == FI_EP_DGRAM { FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE } else { 0 };
    within("tx_attr->op_flags", FI_TYPE_OP_FLAGS, asked.op_flags, TRANSMIT_DEFAULTS & !levels)?;
    Ok(fi_tx_attr {
        caps: caps & TRANSMIT_CAPS,
        mode: 0,
        msg_order: within("tx_attr->msg_order", FI_TYPE_MSG_ORDER, asked.msg_order, order(kind))?,
        comp_order: within("tx_attr->comp_order", FI_TYPE_MSG_ORDER, asked.comp_order, 0)?,
        inject_size: at_most("tx_attr->inject_size", asked.inject_size, INJECT_SIZE)?,
        size: depth("tx_attr->size", asked.size)?,
        iov_limit: at_most("tx_attr->iov_limit", asked.iov_limit, MAX_SEGMENTS)?,
        rma_iov_limit: at_most("tx_attr->rma_iov_limit", asked.rma_iov_limit, MAX_SEGMENTS)?,
        tclass: 0,
        ..*asked
    })
}

fn receive(kind: u32, caps: u64, asked: &fi_rx_attr) -> Result<fi_rx_attr, Mismatch> {
    within("rx_attr->op_flags", FI_TYPE_OP_FLAGS, asked.op_flags, RECEIVE_DEFAULTS)?;
    Ok(fi_rx_attr {
        caps: caps & RECEIVE_CAPS,
        mode: 0,
        msg_order: within("rx_attr->msg_order", FI_TYPE_MSG_ORDER, asked.msg_order, order(kind))?,
        comp_order: within("rx_attr->comp_order", FI_TYPE_MSG_ORDER, asked.comp_order, 0)?,
        total_buffered_recv: 0,
        size: depth("rx_attr->size", asked.size)?,
        iov_limit: at_most("rx_attr->iov_limit", asked.iov_limit, MAX_SEGMENTS)?,
        ..*asked
    })
}

fn endpoint(kind: u32, asked: &fi_ep_attr) -> Result<fi_ep_attr, Mismatch> {
    let ordered = if kind == FI_EP_DGRAM { 0 } else { max_message(kind) };
    let contexts = |hint, asked| match asked {
        FI_SHARED_CONTEXT => Ok(asked),
        _ => at_most(hint, asked, lanes(kind)).map(|_| asked.max(1)),
    };
    Ok(fi_ep_attr {
        r#type: kind,
        protocol: protocol(kind, asked.protocol)?,
        protocol_version: at_most("ep_attr->protocol_version", asked.protocol_version as usize, 1)? as u32,
        max_msg_size: length("ep_attr->max_msg_size", asked.max_msg_size, max_message(kind))?,
        msg_prefix_size: 0,
        max_order_raw_size: length("ep_attr->max_order_raw_size", asked.max_order_raw_size, ordered)?,
        max_order_war_size: length("ep_attr->max_order_war_size", asked.max_order_war_size, ordered)?,
        max_order_waw_size: length("ep_attr->max_order_waw_size", asked.max_order_waw_size, ordered)?,
        mem_tag_format: if asked.mem_tag_format == 0 { ANY_TAG_FORMAT } else { asked.mem_tag_format },
        tx_ctx_cnt: contexts("ep_attr->tx_ctx_cnt", asked.tx_ctx_cnt)?,
        rx_ctx_cnt: contexts("ep_attr->rx_ctx_cnt", asked.rx_ctx_cnt)?,
        auth_key_size: 0,
        auth_key: null_mut(),
    })
}

fn domain(kind: u32, api: u32, offered: u64, hints: &Description) -> Result<fi_domain_attr, Mismatch> {
    let asked = &hints.domain;
    let wanted = asked.caps & PRIMARY_DOMAIN_CAPS | hints.caps & FI_AV_USER_ID;
    // Only a connection has set-up that goes on after the call has returned.
    let control = if kind == FI_EP_MSG { FI_PROGRESS_MANUAL } else { FI_PROGRESS_AUTO };
    Ok(fi_domain_attr {
        threading: choice("domain_attr->threading", asked.threading, FI_THREAD_ENDPOINT, FI_THREAD_SAFE)?,
        control_progress: choice(
            "domain_attr->control_progress",
            asked.control_progress,
            FI_PROGRESS_CONTROL_UNIFIED,
            control,
        )?,
        data_progress: choice(
            "domain_attr->data_progress",
            asked.data_progress,
            FI_PROGRESS_CONTROL_UNIFIED,
            FI_PROGRESS_MANUAL,
        )?,
        resource_mgmt: FI_RM_ENABLED,
        av_type: choice("domain_attr->av_type", asked.av_type, FI_AV_TABLE, FI_AV_UNSPEC)?,
        mr_mode: match asked.mr_mode {
            FI_MR_BASIC | FI_MR_SCALABLE => asked.mr_mode,
            _ if api < version(1, 5) => FI_MR_SCALABLE,
            _ => 0,
        },
        mr_key_size: at_most("domain_attr->mr_key_size", asked.mr_key_size, 8)?,
        cq_data_size: at_most("domain_attr->cq_data_size", asked.cq_data_size, 8)?,
        cq_cnt: asked.cq_cnt.max(MANY),
        ep_cnt: asked.ep_cnt.max(MANY),
        tx_ctx_cnt: asked.tx_ctx_cnt.max(MANY),
        rx_ctx_cnt: asked.rx_ctx_cnt.max(MANY),
        max_ep_tx_ctx: at_most("domain_attr->max_ep_tx_ctx", asked.max_ep_tx_ctx, lanes(kind))?,
        max_ep_rx_ctx: at_most("domain_attr->max_ep_rx_ctx", asked.max_ep_rx_ctx, lanes(kind))?,
        max_ep_stx_ctx: asked.max_ep_stx_ctx.max(MANY),
        max_ep_srx_ctx: asked.max_ep_srx_ctx.max(MANY),
        cntr_cnt: asked.cntr_cnt.max(MANY),
        mr_iov_limit: at_most("domain_attr->mr_iov_limit", asked.mr_iov_limit, 1)?,
        caps: within("domain_attr->caps", FI_TYPE_CAPS, asked.caps, offered & (DOMAIN_CAPS | wanted))?,
        mode: 0,
        max_err_data: MAX_CONNECTION_DATA,
        mr_cnt: asked.mr_cnt.max(MANY),
        tclass: 0,
        ..*asked
    })
}

/// Our configuration for endpoints of this `kind`, with the addresses and the domain of `hints`.
pub fn offer(kind: u32, api: u32, reaches_other_hosts: bool, hints: &Description) -> Result<Description, Mismatch> {
    let local_only = kind != FI_EP_DGRAM && !reaches_other_hosts;
    let offered = capabilities(kind) & !if local_only { FI_REMOTE_COMM } else { 0 };
    within("caps", FI_TYPE_CAPS, hints.caps, offered)?;
    within("tx_attr->caps", FI_TYPE_CAPS, hints.tx.caps, offered)?;
    within("rx_attr->caps", FI_TYPE_CAPS, hints.rx.caps, offered)?;
    if kind == FI_EP_DGRAM && !(hints.endpoint_key.is_empty() && hints.domain_key.is_empty()) {
        return Err("auth_key is set, but datagrams are not authenticated".into());
    }
    let caps = granted(hints.caps | hints.tx.caps | hints.rx.caps, offered);
    Ok(Description {
        caps,
        tx: transmit(kind, caps, &hints.tx)?,
        rx: receive(kind, caps, &hints.rx)?,
        ep: endpoint(kind, &hints.ep)?,
        domain: domain(kind, api, offered, hints)?,
        fabric_name: fabric_name(&hints.fabric_name)?,
        ..hints.clone()
    })
}
