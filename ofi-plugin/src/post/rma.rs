//! `fi_rma`.

use libc::iovec;
use ringfab::raw::{Flags, MAX_SEGMENTS, RemoteRange, Segment, Work};

use super::{Terms, Unused, segment, segments, sent};
use crate::abi::*;
use crate::boundary::{Array, INVALID, Result, posted, require, table};
use crate::endpoint::Endpoint;

pub static OPS: fi_ops_rma = table!(fi_ops_rma {
    read: read,
    readv: readv,
    readmsg: readmsg,
    write: write,
    writev: writev,
    writemsg: writemsg,
    inject: inject,
    writedata: writedata,
    injectdata: injectdata,
});

#[derive(Clone, Copy)]
pub enum Direction {
    Read,
    Write,
}

/// The other side of an operation, and the caller's context for it.
#[derive(Clone, Copy)]
struct Target {
    peer: u64,
    data: u64,
    context: u64,
}

impl Direction {
    /// # Safety
    /// The segments are lent.
    #[inline(always)]
    unsafe fn post(
        self,
        ep: &Endpoint,
        local: &[Segment],
        remote: &[RemoteRange],
        at: Target,
        terms: Terms<'_>,
    ) -> Result<()> {
        let sending = ep.sending()?;
        let mut operation = terms.outgoing(sending, at.peer, at.data, at.context);
        let work = match self {
            Self::Write => Work::Write(local, remote),
            Self::Read => {
                // Default flags are meant for what is sent.
                operation.flags.remove(Flags::INJECT | Flags::HAS_DATA);
                Work::Read(local, remote)
            }
        };
        // SAFETY: as the caller promises.
        unsafe { terms.post_inline(&sending.raw, &operation, work) }
    }

    /// As [`Direction::post`], for one remote range as long as the segments.
    #[inline(always)]
    unsafe fn post_at(
        self,
        ep: &Endpoint,
        local: &[Segment],
        [address, key]: [u64; 2],
        at: Target,
        terms: Terms<'_>,
    ) -> Result<()> {
        let len = local.iter().fold(0, |len, segment| segment.len.saturating_add(len));
        // SAFETY: as the caller promises.
        unsafe { self.post(ep, local, &[RemoteRange { address, len, key }], at, terms) }
    }

    /// # Safety
    /// The message's arrays have the lengths that it says, and its buffers are lent.
    #[inline(always)]
    pub unsafe fn post_message(self, ep: &Endpoint, message: &fi_msg_rma, terms: Terms<'_>) -> Result<()> {
        require(message.rma_iov_count <= MAX_SEGMENTS, FI_EINVAL)?;
        let at = Target { peer: message.addr, data: message.data, context: message.context as u64 };
        // SAFETY: as the caller promises; a remote range is laid out as an `fi_rma_iov`.
        unsafe {
            let remote = Array(message.rma_iov.cast_mut().cast()).read(message.rma_iov_count)?;
            self.post(ep, segments(message.msg_iov, message.iov_count)?, remote, at, terms)
        }
    }
}

posts! {
    fn read(ep, at: *mut u8, len: usize, _: Unused, peer: u64, address: u64, key: u64, context: u64) {
        Direction::Read.post_at(ep, &[segment(at, len)?], [address, key], Target { peer, data: 0, context }, sent(ep))
    }
    fn readv(ep, iov: *const iovec, _: Unused, count: usize, peer: u64, address: u64, key: u64, context: u64) {
        Direction::Read.post_at(ep, segments(iov, count)?, [address, key], Target { peer, data: 0, context }, sent(ep))
    }
    fn readmsg(ep, message: Option<&fi_msg_rma>, flags: u64) {
        Direction::Read.post_message(ep, message.ok_or(INVALID)?, Terms::checked(flags)?)
    }
    fn write(ep, at: *mut u8, len: usize, _: Unused, peer: u64, address: u64, key: u64, context: u64) {
        Direction::Write.post_at(ep, &[segment(at, len)?], [address, key], Target { peer, data: 0, context }, sent(ep))
    }
    fn writev(ep, iov: *const iovec, _: Unused, count: usize, peer: u64, address: u64, key: u64, context: u64) {
        Direction::Write.post_at(ep, segments(iov, count)?, [address, key], Target { peer, data: 0, context }, sent(ep))
    }
    fn writemsg(ep, message: Option<&fi_msg_rma>, flags: u64) {
        Direction::Write.post_message(ep, message.ok_or(INVALID)?, Terms::checked(flags)?)
    }
    fn writedata(ep, at: *mut u8, len: usize, _: Unused, data: u64, peer: u64, address: u64, key: u64, context: u64) {
        let terms = sent(ep).with(Flags::HAS_DATA);
        Direction::Write.post_at(ep, &[segment(at, len)?], [address, key], Target { peer, data, context }, terms)
    }
    fn inject(ep, at: *mut u8, len: usize, peer: u64, address: u64, key: u64) {
        let terms = Terms::injected(ep);
        Direction::Write.post_at(ep, &[segment(at, len)?], [address, key], Target { peer, data: 0, context: 0 }, terms)
    }
    fn injectdata(ep, at: *mut u8, len: usize, data: u64, peer: u64, address: u64, key: u64) {
        let terms = Terms::injected(ep).with(Flags::HAS_DATA);
        Direction::Write.post_at(ep, &[segment(at, len)?], [address, key], Target { peer, data, context: 0 }, terms)
    }
}
