//! The calls that lend the caller's memory to the engine.
#![allow(unsafe_code)]

use super::Engine;
use super::send::Refusal;
use crate::buffer::Buffer;
use crate::engine::op::{OneSided, OpId};
use crate::engine::tx::Prepare;
use ringfab_core::Completion;

use crate::{
    Atomic, EndpointId, Flags, Operation, Platform, PostError, Receiver, RegionConfig, RegionId, RemoteRange, Segment,
    SetupError, Trigger, Work,
};

impl<P: Platform> Engine<P> {
    /// Sends a message, and connects first if need be.
    ///
    /// # Errors
    /// If the operation was not accepted.
    ///
    /// # Safety
    /// As for [`Engine::post`].
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub unsafe fn send(
        &mut self,
        endpoint: EndpointId,
        operation: &Operation,
        from: &[Segment],
    ) -> Result<(), PostError> {
        if !Self::MINIMAL
            && let [_] | [] = from
        {
            // SAFETY: the caller's promise.
            let buffer = unsafe { Buffer::new(from) }?;
            if self.send_at_once(endpoint, operation, buffer.piece(0, usize::MAX)) {
                return Ok(());
            }
        }
        core::hint::cold_path();
        // SAFETY: the caller's promise. The copy lets the original stay in registers.
        unsafe { self.post_in_full(endpoint, &{ *operation }, Work::Send(from)) }
    }

    /// Sends a copy of a short message. Only a failure makes an entry.
    ///
    /// # Errors
    /// If the operation was not accepted.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn inject(&mut self, endpoint: EndpointId, operation: &Operation, bytes: &[u8]) -> Result<(), PostError> {
        let operation = Operation { flags: operation.flags | Flags::INJECT | Flags::SILENT, ..*operation };
        // SAFETY: with `INJECT` the bytes are only read, and only during this call.
        unsafe { self.send(endpoint, &operation, &[Segment::of(bytes)]) }
    }

    /// Posts a receive.
    ///
    /// # Errors
    /// If the operation was not accepted.
    ///
    /// # Safety
    /// As for [`Engine::post`]; a receive on a shared queue lasts until that queue is closed, and a
    /// multi-receive buffer until it is released.
    #[inline(always)]
    pub unsafe fn receive(
        &mut self,
        receiver: Receiver,
        operation: &Operation,
        into: &[Segment],
    ) -> Result<(), PostError> {
        if !Self::MINIMAL && let (Receiver::Endpoint(endpoint), [segment]) = (receiver, into)
            && segment.len <= isize::MAX as usize
            // SAFETY: the caller's promise.
            && self.receive_at_once(endpoint, operation, unsafe { Buffer::single(*segment) })
        {
            return Ok(());
        }
        // SAFETY: the caller's promise. The copy lets the fast path keep `operation` in registers.
        unsafe { self.receive_in_full(receiver, &{ *operation }, into) }
    }

    /// # Safety
    /// As for [`Engine::receive`].
    #[inline(never)]
    unsafe fn receive_in_full(
        &mut self,
        receiver: Receiver,
        operation: &Operation,
        into: &[Segment],
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        let id = self.prepare_receive(receiver, operation, unsafe { Buffer::new(into) }?)?;
        self.launch_receive(id);
        Ok(())
    }

    /// Receives the message that a peek with the same context claimed; with no buffer, drops it.
    ///
    /// # Errors
    /// If the operation was not accepted.
    ///
    /// # Safety
    /// As for [`Engine::receive`].
    pub unsafe fn claim(
        &mut self,
        receiver: Receiver,
        operation: &Operation,
        into: Option<&[Segment]>,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        let buffer = into.map(|into| unsafe { Buffer::new(into) }).transpose()?;
        self.claim_into(receiver, operation, buffer)
    }

    /// Posts an operation of any kind.
    ///
    /// # Errors
    /// If the operation was not accepted. What earlier posts held back is then sent on.
    ///
    /// # Safety
    /// Until the operation has ended or its endpoint is closed, its segments must stay valid,
    /// nothing may write them, and nothing may read those that it writes. The source of a send or
    /// write with [`Flags::INJECT`], and the operands of an atomic operation that is not deferred,
    /// are needed only during the call.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        endpoint: EndpointId,
        operation: &Operation,
        work: Work<'_>,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe {
            let has_left = Self::IS_BRIEF
                && match work {
                    Work::Write(&[from], [range]) => self.post_write(endpoint, operation, from, range),
                    Work::Read(&[into], [range]) => self.post_read(endpoint, operation, into, range),
                    Work::Atomic(atomic) => self.post_atomic(endpoint, operation, &atomic),
                    _ => false,
                };
            if has_left { Ok(()) } else { self.post_in_full(endpoint, operation, work) }
        }
    }

    /// # Safety
    /// As for [`Engine::post`].
    #[inline(never)]
    unsafe fn post_write(
        &mut self,
        endpoint: EndpointId,
        operation: &Operation,
        from: Segment,
        to: &RemoteRange,
    ) -> bool {
        // SAFETY: the caller's promise.
        let Ok(from) = (unsafe { Buffer::new(&[from]) }) else { return false };
        (self.may_visit(endpoint, operation) && self.write_mapped((endpoint, operation), from.piece(0, usize::MAX), to))
            || self.write_at_once(endpoint, operation, from.piece(0, usize::MAX), to)
    }

    /// # Safety
    /// As for [`Engine::post`].
    #[inline(never)]
    unsafe fn post_read(
        &mut self,
        endpoint: EndpointId,
        operation: &Operation,
        into: Segment,
        from: &RemoteRange,
    ) -> bool {
        // SAFETY: the caller's promise.
        let Ok(mut into) = (unsafe { Buffer::new(&[into]) }) else { return false };
        (self.may_visit(endpoint, operation)
            && self.read_mapped((endpoint, operation), into.piece_mut(0, usize::MAX), from))
            || self.read_at_once(endpoint, operation, into, from)
    }

    /// # Safety
    /// As for [`Engine::post`].
    #[inline(never)]
    unsafe fn post_atomic(&mut self, endpoint: EndpointId, operation: &Operation, atomic: &Atomic<'_>) -> bool {
        let lend = |segments: &[Segment]| match *segments {
            // SAFETY: the caller's promise.
            [segment] if segment.len <= isize::MAX as usize => Some(unsafe { Buffer::single(segment) }),
            _ => None,
        };
        let used =
            |place: usize, segments| if place < atomic.op.operands() { lend(segments) } else { Some(Buffer::EMPTY) };
        let results = atomic.results.map_or(Some(None), |results| lend(results).map(Some));
        let (Some(operands), Some(compare), Some(results)) =
            (used(0, atomic.operands), used(1, atomic.compare), results)
        else {
            return false;
        };
        (self.may_visit(endpoint, operation)
            && self.atomic_mapped((endpoint, operation), atomic, (&[operands, compare], results)))
            || self.atomic_at_once(endpoint, operation, atomic, (&[operands, compare], results))
    }

    /// # Safety
    /// As for [`Engine::post`].
    #[inline(never)]
    unsafe fn post_in_full(
        &mut self,
        endpoint: EndpointId,
        operation: &Operation,
        work: Work<'_>,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        let prepared = unsafe { self.prepare(endpoint, operation, work, false) };
        let launched = prepared.and_then(|id| self.launch(id, Refusal::AfterALook).inspect_err(|_| self.discard(id)));
        if launched.is_err() {
            self.flush();
        }
        launched
    }

    /// Accepts an operation now, and starts it when a counter reaches a threshold. Work on one
    /// counter starts by rising threshold, and ties in the order of these calls.
    ///
    /// # Errors
    /// If the operation was not accepted.
    ///
    /// # Safety
    /// As for [`Engine::post`], except that the segments are not touched before the work starts.
    pub unsafe fn defer(
        &mut self,
        endpoint: EndpointId,
        operation: &Operation,
        work: Work<'_>,
        trigger: &Trigger,
    ) -> Result<(), PostError> {
        self.check_trigger(trigger)?;
        // SAFETY: the caller's promise.
        let id = unsafe { self.prepare(endpoint, operation, work, !operation.flags.contains(Flags::INJECT)) }?;
        self.add_deferred(id, trigger);
        Ok(())
    }

    /// # Safety
    /// As for [`Engine::post`], and if it `keeps_operands` as for [`Engine::defer`].
    unsafe fn prepare(
        &mut self,
        endpoint: EndpointId,
        operation: &Operation,
        work: Work<'_>,
        keeps_operands: bool,
    ) -> Result<OpId, PostError> {
        // SAFETY: the caller's promise.
        let lend = |segments: &[Segment]| unsafe { Buffer::new(segments) };
        let Self { ops, budget, directory, limits, .. } = self;
        let prepare = Prepare { ops, budget, directory, limits, endpoint, operation };
        match work {
            Work::Send(from) => prepare.send(lend(from)?),
            Work::Receive(into) => self.prepare_receive(Receiver::Endpoint(endpoint), operation, lend(into)?),
            Work::Write(from, to) if P::RMA => prepare.rma(OneSided::Write, lend(from)?, to),
            Work::Read(into, from) if P::RMA => prepare.rma(OneSided::Read, lend(into)?, from),
            Work::Atomic(atomic) if P::ATOMICS => {
                let used = |place: usize, segments| lend(if place < atomic.op.operands() { segments } else { &[] });
                let operands = [used(0, atomic.operands)?, used(1, atomic.compare)?];
                prepare.atomic(&atomic, &operands, atomic.results.map(lend).transpose()?, keeps_operands)
            }
            _ => Err(PostError::Unsupported),
        }
    }

    /// Makes a message that a receive has been given available again, as [`Engine::abandon`] does
    /// with one that is arriving. `received` is that receive's completion, and `bytes` what it stored.
    ///
    /// # Errors
    /// If the receiver is closed, or there is no memory. The message is then lost.
    ///
    /// # Safety
    /// The bytes are lent as for [`Engine::receive`], until a completion with the same context.
    pub unsafe fn give_back(
        &mut self,
        receiver: Receiver,
        received: &Completion,
        bytes: &[Segment],
        rank: u64,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        self.readmit(receiver, received, unsafe { Buffer::new(bytes) }?, rank)
    }

    /// Opens memory to the peers of every endpoint, and returns the region and its key.
    ///
    /// # Errors
    /// If the key is in use, or the table of regions is full.
    ///
    /// # Safety
    /// The memory must stay valid until the region is closed. During any call of the engine, peers
    /// may read and write it as `config` allows; with a device that moves memory itself, at any time.
    pub unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        config: &RegionConfig,
    ) -> Result<(RegionId, u64), SetupError> {
        // SAFETY: the caller's promise. No mapping is longer than `isize::MAX`, so nothing is cut off.
        let memory = unsafe { Buffer::new(&[Segment { start, len: len.min(isize::MAX as usize) }]) };
        self.open_region(memory.map_err(|_| SetupError::NoResources)?, config)
    }

    /// As [`register`](Self::register), for every range of addresses that `allows` passes when a peer asks for it.
    /// Peers name a byte by its address, whatever the base in `config`.
    ///
    /// # Errors
    /// As for `register`.
    ///
    /// # Safety
    /// A range that `allows` passes must be as `register` demands, until the peer's request has ended.
    #[cfg(not(target_os = "none"))]
    pub unsafe fn register_all(
        &mut self,
        allows: fn(core::ops::Range<usize>, crate::Access) -> bool,
        config: &RegionConfig,
    ) -> Result<(RegionId, u64), SetupError> {
        let (id, key) = self.open_region(Buffer::EMPTY, config)?;
        // SAFETY: the caller's promise.
        self.regions.widen(id, unsafe { crate::buffer::AllMemory::new(allows) });
        Ok((id, key))
    }
}
