//! Posting and polling through libibverbs, as one more format: the "ring" is an array of the library's requests,
//! and the "doorbell" posts them as a list.
#![allow(unsafe_code)]

use std::io;
use std::ptr::null_mut;

use zerocopy::FromZeros;

use super::{abi, checked};
use crate::verbs::device::{self, RECEIVE_DEPTH, Rings, SEND_DEPTH, device_failure};
use crate::verbs::rxe::abi::{IBV_SEND_INLINE, IBV_SEND_SIGNALED, WorkCompletion};
use crate::verbs::{Completion, CompletionFormat, Payload, Request, Segment, Status, WorkFormat};

const MAX_INLINE: usize = device::INLINE_SIZES[0] as usize;

/// # Safety
/// The queue pair and the completion ring must be `context`'s, and outlive the result.
pub(super) unsafe fn rings(
    context: *const abi::Context,
    qp: *mut abi::Qp,
    cq: *mut abi::Cq,
    max_inline: usize,
) -> io::Result<Box<dyn Rings>> {
    // SAFETY: the context is open, and its table of functions never changes.
    let table = unsafe { *context };
    let (Some(post_send), Some(post_receive), Some(poll), Some(request_event)) =
        (table.post_send, table.post_recv, table.poll_cq, table.req_notify_cq)
    else {
        return Err(io::Error::other("the provider cannot post and poll"));
    };
    let staged = Vec::with_capacity(SEND_DEPTH as usize);
    let work = Work { qp, post_send, post_receive, max_inline: max_inline.min(MAX_INLINE), staged };
    Ok(device::rings(work, Completions { cq, poll, request_event }))
}

#[derive(FromZeros)]
struct Staged {
    request: abi::SendRequest,
    segment: abi::Sge,
    inline: [u8; MAX_INLINE],
}

struct Work {
    qp: *mut abi::Qp,
    post_send: abi::Post<abi::SendRequest>,
    post_receive: abi::Post<abi::ReceiveRequest>,
    max_inline: usize,
    staged: Vec<Staged>,
}

// SAFETY: libibverbs is thread-safe, and the staged requests point only into themselves.
unsafe impl Send for Work {}

fn sge(segment: Segment) -> abi::Sge {
    abi::Sge { addr: segment.address, length: segment.len, lkey: segment.key }
}

impl WorkFormat for Work {
    fn send_slots(&self) -> u32 {
        SEND_DEPTH
    }

    fn receive_slots(&self) -> u32 {
        RECEIVE_DEPTH
    }

    fn max_inline(&self) -> usize {
        self.max_inline
    }

    unsafe fn write_send(&mut self, position: u32, request: &Request<'_>, signal: bool) {
        let Staged { request: entry, segment, inline } = self.staged.push_mut(Staged::new_zeroed());
        let remote = request.remote().unwrap_or_default();
        entry.wr_id = position.into();
        entry.opcode = request.verbs_opcode();
        entry.send_flags = if signal { IBV_SEND_SIGNALED } else { 0 };
        entry.imm_data = request.immediate().unwrap_or(0).to_be();
        (entry.remote_addr, entry.rkey) = (remote.address, remote.key);
        match request.payload() {
            Payload::Inline([]) => {}
            Payload::Inline(bytes) => {
                inline[..bytes.len()].copy_from_slice(bytes);
                segment.length = bytes.len() as u32;
                entry.send_flags |= IBV_SEND_INLINE;
            }
            Payload::Registered(registered) => *segment = sge(registered),
        }
        entry.num_sge = (segment.length > 0).into();
    }

    unsafe fn ring(&mut self, _end: u32) -> Result<(), Status> {
        let mut first = null_mut();
        for Staged { request, segment, inline } in self.staged.iter_mut().rev() {
            if request.send_flags & IBV_SEND_INLINE != 0 {
                segment.addr = inline.as_ptr().expose_provenance() as u64;
            }
            (request.sg_list, request.next) = (segment, first);
            first = request;
        }
        // SAFETY: the list is whole, and the library copies it, with the inline bytes, before it returns.
        let result = checked(unsafe { (self.post_send)(self.qp, first, &mut null_mut()) });
        self.staged.clear();
        result.map_err(|error| device_failure("posting sends", &error))
    }

    unsafe fn write_receive(&mut self, position: u32, buffer: Segment) -> Result<(), Status> {
        let mut segment = sge(buffer);
        let mut request =
            abi::ReceiveRequest { wr_id: position.into(), next: 0, sg_list: &raw mut segment, num_sge: 1 };
        // SAFETY: the library copies the request before it returns.
        checked(unsafe { (self.post_receive)(self.qp, &raw mut request, &mut null_mut()) })
            .map_err(|error| device_failure("posting a receive", &error))
    }
}

struct Completions {
    cq: *mut abi::Cq,
    poll: abi::PollCq,
    request_event: abi::RequestEvent,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Completions {}

impl CompletionFormat for Completions {
    fn take(&mut self) -> Option<Completion> {
        let mut entry = WorkCompletion::new_zeroed();
        // SAFETY: there is room for one `ibv_wc`, which is laid out as the kernel's entry is.
        match unsafe { (self.poll)(self.cq, 1, (&raw mut entry).cast()) } {
            0 => None,
            1 => Some(entry.decode()),
            _ => Some(WorkCompletion { status: u32::MAX, ..entry }.decode()),
        }
    }

    fn request_event(&mut self) -> Result<(), Status> {
        // SAFETY: the ring is alive.
        checked(unsafe { (self.request_event)(self.cq, 0) })
            .map_err(|error| device_failure("asking for an event", &error))
    }
}
