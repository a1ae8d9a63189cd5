//! `fi_msg` and `fi_tagged`.

use libc::iovec;
use ringfab::raw::{Flags, Operation, Peek, Segment, Work};

use super::{Terms, Unused, segment, segments, sent};
use crate::abi::*;
use crate::boundary::{Array, Errno, INVALID, Result, posted, require, table};
use crate::endpoint::{Endpoint, Receiving};

pub static MESSAGE_OPS: fi_ops_msg = table!(fi_ops_msg {
    recv: recv,
    recvv: recvv,
    recvmsg: recvmsg,
    send: send,
    sendv: sendv,
    sendmsg: sendmsg,
    inject: inject,
    senddata: senddata,
    injectdata: injectdata,
});

pub static TAGGED_OPS: fi_ops_tagged = table!(fi_ops_tagged {
    recv: trecv,
    recvv: trecvv,
    recvmsg: trecvmsg,
    send: tsend,
    sendv: tsendv,
    sendmsg: tsendmsg,
    inject: tinject,
    senddata: tsenddata,
    injectdata: tinjectdata,
});

/// What a call says about its message, beside the buffers.
#[derive(Clone, Copy)]
pub struct Envelope {
    /// [`Flags::TAGGED`] and [`Flags::HAS_DATA`], as the call implies them.
    kind: Flags,
    address: u64,
    context: u64,
    tag: u64,
    ignore: u64,
    data: u64,
}

impl Envelope {
    #[inline(always)]
    fn new(address: u64, context: u64) -> Self {
        Self { kind: Flags::empty(), address, context, tag: 0, ignore: 0, data: 0 }
    }

    #[inline(always)]
    fn tagged(self, tag: u64, ignore: u64) -> Self {
        Self { kind: self.kind | Flags::TAGGED, tag, ignore, ..self }
    }

    #[inline(always)]
    fn with_data(self, data: u64) -> Self {
        Self { kind: self.kind | Flags::HAS_DATA, data, ..self }
    }

    /// # Safety
    /// The message's array has the length that it says during `'a`.
    #[inline(always)]
    pub unsafe fn of<'a>(message: &fi_msg) -> Result<(Self, &'a [Segment])> {
        let envelope = Self { data: message.data, ..Self::new(message.addr, message.context as u64) };
        // SAFETY: as the caller promises.
        Ok((envelope, unsafe { segments(message.msg_iov, message.iov_count) }?))
    }

    /// # Safety
    /// As for [`Envelope::of`].
    #[inline(always)]
    pub unsafe fn of_tagged<'a>(message: &fi_msg_tagged) -> Result<(Self, &'a [Segment])> {
        let &fi_msg_tagged { msg_iov, desc, iov_count, addr, tag, ignore, context, data } = message;
        // SAFETY: as the caller promises.
        let (envelope, segments) = unsafe { Self::of(&fi_msg { msg_iov, desc, iov_count, addr, context, data }) }?;
        Ok((envelope.tagged(tag, ignore), segments))
    }

    /// # Safety
    /// The segments are lent.
    #[inline(always)]
    pub unsafe fn send(self, endpoint: &Endpoint, segments: &[Segment], terms: Terms<'_>) -> Result<()> {
        let sending = endpoint.sending()?;
        let mut operation = terms.with(self.kind).outgoing(sending, self.address, self.data, self.context);
        operation.tag = self.tag;
        // SAFETY: as the caller promises.
        unsafe {
            if terms.waits() {
                std::hint::cold_path();
                return terms.post(&sending.raw, &{ operation }, Work::Send(segments));
            }
            Ok(sending.raw.send(&operation, segments)?)
        }
    }

    /// # Safety
    /// The buffer has `len` bytes.
    #[inline(always)]
    unsafe fn inject(self, endpoint: &Endpoint, buffer: *mut u8, len: usize) -> Result<()> {
        let sending = endpoint.sending()?;
        let terms = Terms::of(endpoint.transmit_flags() & sending.inject_defaults()).with(self.kind);
        let mut operation = terms.outgoing(sending, self.address, self.data, 0);
        operation.tag = self.tag;
        // SAFETY: as the caller promises.
        Ok(sending.raw.inject(&operation, unsafe { Array(buffer).read(len) }?)?)
    }

    #[inline(always)]
    fn incoming(self, receiving: &Receiving, terms: Terms<'_>) -> Operation {
        let allowed = FI_COMPLETION | if self.kind.contains(Flags::TAGGED) { 0 } else { FI_MULTI_RECV };
        let mut operation = Operation::new(receiving.sources.of(self.address), self.context);
        (operation.tag, operation.ignore) = (self.tag, self.ignore);
        operation.flags = Flags::from_bits_retain((terms.flags & allowed) as u32) | self.kind | terms.implied;
        operation
    }

    /// # Safety
    /// The segments are lent.
    #[inline(always)]
    pub unsafe fn receive(self, endpoint: &Endpoint, segments: &[Segment], terms: Terms<'_>) -> Result<()> {
        let receiving = endpoint.receiving()?;
        let operation = self.incoming(receiving, terms);
        // SAFETY: as the caller promises.
        unsafe {
            if terms.waits() {
                std::hint::cold_path();
                return receive_later(endpoint, &{ operation }, segments, terms);
            }
            Ok(receiving.raw.receive(&operation, segments)?)
        }
    }

    /// A receive with `FI_PEEK`, `FI_CLAIM` or `FI_DISCARD`.
    ///
    /// # Safety
    /// The segments are lent.
    unsafe fn probe(self, endpoint: &Endpoint, segments: &[Segment], terms: Terms<'_>) -> Result<()> {
        let receiving = endpoint.receiving()?;
        let operation = &self.incoming(receiving, terms);
        let has = |flag| terms.flags & flag != 0;
        Ok(match (has(FI_PEEK), has(FI_CLAIM), has(FI_DISCARD)) {
            (true, false, false) => receiving.raw.peek(operation, Peek::Look),
            (true, true, false) => receiving.raw.peek(operation, Peek::Claim),
            (true, _, true) => receiving.raw.peek(operation, Peek::Discard),
            // SAFETY: as the caller promises.
            (false, true, discard) => unsafe { receiving.raw.claim(operation, (!discard).then_some(segments)) },
            (false, false, _) => return Err(Errno(FI_EBADFLAGS)),
        }?)
    }
}

#[inline(never)]
unsafe fn receive_later(
    endpoint: &Endpoint,
    operation: &Operation,
    segments: &[Segment],
    terms: Terms<'_>,
) -> Result<()> {
    // SAFETY: the caller lends the segments.
    unsafe { terms.post(&endpoint.opened()?, operation, Work::Receive(segments)) }
}

/// Programs that expect only empty messages post no buffer, with any length.
#[inline(always)]
fn room(start: *mut u8, len: usize) -> Segment {
    segment(start, len).unwrap_or(Segment { start, len: 0 })
}

const PROBES: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD;

#[inline(always)]
fn received(endpoint: &Endpoint) -> Terms<'static> {
    Terms::of(endpoint.receive_flags())
}

posts! {
    fn recv(ep, at: *mut u8, len: usize, _: Unused, from: u64, context: u64) {
        Envelope::new(from, context).receive(ep, &[room(at, len)], received(ep))
    }
    fn trecv(ep, at: *mut u8, len: usize, _: Unused, from: u64, tag: u64, ignore: u64, context: u64) {
        Envelope::new(from, context).tagged(tag, ignore).receive(ep, &[room(at, len)], received(ep))
    }
    fn recvv(ep, iov: *const iovec, _: Unused, count: usize, from: u64, context: u64) {
        Envelope::new(from, context).receive(ep, segments(iov, count)?, received(ep))
    }
    fn trecvv(ep, iov: *const iovec, _: Unused, count: usize, from: u64, tag: u64, ignore: u64, context: u64) {
        Envelope::new(from, context).tagged(tag, ignore).receive(ep, segments(iov, count)?, received(ep))
    }
    fn recvmsg(ep, message: Option<&fi_msg>, flags: u64) {
        require(flags & PROBES == 0, FI_EBADFLAGS)?;
        let (envelope, segments) = Envelope::of(message.ok_or(INVALID)?)?;
        envelope.receive(ep, segments, Terms::checked(flags)?)
    }
    fn trecvmsg(ep, message: Option<&fi_msg_tagged>, flags: u64) {
        let mut message = *message.ok_or(INVALID)?;
        if flags & (FI_PEEK | FI_DISCARD) != 0 {
            message.iov_count = 0;
        }
        let (envelope, segments) = Envelope::of_tagged(&message)?;
        let terms = Terms::checked(flags)?;
        if flags & PROBES == 0 { envelope.receive(ep, segments, terms) } else { envelope.probe(ep, segments, terms) }
    }

    fn send(ep, at: *mut u8, len: usize, _: Unused, to: u64, context: u64) {
        Envelope::new(to, context).send(ep, &[segment(at, len)?], sent(ep))
    }
    fn tsend(ep, at: *mut u8, len: usize, _: Unused, to: u64, tag: u64, context: u64) {
        Envelope::new(to, context).tagged(tag, 0).send(ep, &[segment(at, len)?], sent(ep))
    }
    fn senddata(ep, at: *mut u8, len: usize, _: Unused, data: u64, to: u64, context: u64) {
        Envelope::new(to, context).with_data(data).send(ep, &[segment(at, len)?], sent(ep))
    }
    fn tsenddata(ep, at: *mut u8, len: usize, _: Unused, data: u64, to: u64, tag: u64, context: u64) {
        Envelope::new(to, context).tagged(tag, 0).with_data(data).send(ep, &[segment(at, len)?], sent(ep))
    }
    fn sendv(ep, iov: *const iovec, _: Unused, count: usize, to: u64, context: u64) {
        Envelope::new(to, context).send(ep, segments(iov, count)?, sent(ep))
    }
    fn tsendv(ep, iov: *const iovec, _: Unused, count: usize, to: u64, tag: u64, context: u64) {
        Envelope::new(to, context).tagged(tag, 0).send(ep, segments(iov, count)?, sent(ep))
    }
    fn sendmsg(ep, message: Option<&fi_msg>, flags: u64) {
        let (envelope, segments) = Envelope::of(message.ok_or(INVALID)?)?;
        envelope.send(ep, segments, Terms::checked(flags)?)
    }
    fn tsendmsg(ep, message: Option<&fi_msg_tagged>, flags: u64) {
        let (envelope, segments) = Envelope::of_tagged(message.ok_or(INVALID)?)?;
        envelope.send(ep, segments, Terms::checked(flags)?)
    }

    fn inject(ep, at: *mut u8, len: usize, to: u64) {
        Envelope::new(to, 0).inject(ep, at, len)
    }
    fn tinject(ep, at: *mut u8, len: usize, to: u64, tag: u64) {
        Envelope::new(to, 0).tagged(tag, 0).inject(ep, at, len)
    }
    fn injectdata(ep, at: *mut u8, len: usize, data: u64, to: u64) {
        Envelope::new(to, 0).with_data(data).inject(ep, at, len)
    }
    fn tinjectdata(ep, at: *mut u8, len: usize, data: u64, to: u64, tag: u64) {
        Envelope::new(to, 0).tagged(tag, 0).with_data(data).inject(ep, at, len)
    }
}
