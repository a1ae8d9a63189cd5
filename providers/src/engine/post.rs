//! The calls that lend the caller's memory to the engine.
#![allow(unsafe_code)]

use super::Engine;
use super::op::{Kind, OpId};
use super::transmit::Operands;
use crate::buffer::Buffer;
use crate::{
    EndpointId, Flags, Operation, Platform, PostError, Receiver, RegionConfig, RegionId, Segment, SetupError, Trigger,
    Work,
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
        if let [_] | [] = from {
            // SAFETY: the caller's promise.
            let buffer = unsafe { Buffer::new(from) }?;
            if self.send_at_once(endpoint.0, operation, buffer.piece(0, usize::MAX)) {
                return Ok(());
            }
        }
        core::hint::cold_path();
        // SAFETY: the caller's promise. The copy lets the original stay in registers.
        unsafe { self.post(endpoint, &{ *operation }, Work::Send(from)) }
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
        if let (Receiver::Endpoint(endpoint), [segment]) = (receiver, into)
            && segment.len <= isize::MAX as usize
            // SAFETY: the caller's promise.
            && self.state.post_at_once(endpoint.0, operation, |buffer| unsafe { buffer.become_single(*segment) })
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
        let id = self.state.prepare_receive(receiver, operation, unsafe { Buffer::new(into) }?)?;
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
    #[inline(never)]
    pub unsafe fn post(
        &mut self,
        endpoint: EndpointId,
        operation: &Operation,
        work: Work<'_>,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        let prepared = unsafe { self.prepare(endpoint, operation, work) };
        let launched = prepared.and_then(|(id, operands)| {
            if let Some(operands) = operands {
                self.state.copy_operands(id, &operands);
            }
            self.launch(id).inspect_err(|_| self.state.free_op(id))
        });
        if launched.is_err() {
            self.flush_links();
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
        self.state.check_trigger(trigger)?;
        // SAFETY: the caller's promise.
        let (id, operands) = unsafe { self.prepare(endpoint, operation, work) }?;
        if let Some(operands) = operands {
            if operation.flags.contains(Flags::INJECT) {
                self.state.copy_operands(id, &operands);
            } else {
                self.state.keep_operands(id, operands).inspect_err(|_| self.state.free_op(id))?;
            }
        }
        self.state.add_deferred(id, trigger);
        self.run_deferred();
        Ok(())
    }

    /// # Safety
    /// As for [`Engine::post`].
    unsafe fn prepare(
        &mut self,
        endpoint: EndpointId,
        operation: &Operation,
        work: Work<'_>,
    ) -> Result<(OpId, Option<Operands>), PostError> {
        // SAFETY: the caller's promise.
        let lend = |segments: &[Segment]| unsafe { Buffer::new(segments) };
        let state = &mut self.state;
        let id = match work {
            Work::Send(from) => state.prepare_send(endpoint.0, operation, lend(from)?),
            Work::Receive(into) => state.prepare_receive(Receiver::Endpoint(endpoint), operation, lend(into)?),
            Work::Write(from, to) if P::RMA => state.prepare_rma(endpoint.0, operation, Kind::Write, lend(from)?, to),
            Work::Read(into, from) if P::RMA => state.prepare_rma(endpoint.0, operation, Kind::Read, lend(into)?, from),
            Work::Atomic(atomic) if P::ATOMICS => {
                let used =
                    |place: usize, segments| if place < atomic.op.operands() { lend(segments) } else { lend(&[]) };
                let operands = [used(0, atomic.operands)?, used(1, atomic.compare)?];
                let results = atomic.results.map(lend).transpose()?;
                return Ok((state.prepare_atomic(endpoint.0, operation, &atomic, &operands, results)?, Some(operands)));
            }
            _ => Err(PostError::Unsupported),
        };
        Ok((id?, None))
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
}
