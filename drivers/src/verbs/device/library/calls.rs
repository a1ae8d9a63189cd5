//! Posting and polling through libibverbs, as one more format: the "ring" is an array of the library's requests,
//! and the "doorbell" posts them as a list.
#![allow(unsafe_code)]

use std::io;
use std::ptr::null_mut;
use std::sync::Arc;

use zerocopy::FromZeros;

use super::{abi, checked};
use crate::verbs::device::{self, Device, Piece, Pinned, device_failure};
use crate::verbs::rxe::abi::{IBV_SEND_INLINE, IBV_SEND_SIGNALED, WorkCompletion};
use crate::verbs::{Completion, CompletionFormat, Outcome, Payload, Request, Segment, Status, WorkFormat};

const MAX_INLINE: usize = device::INLINE_SIZES[0] as usize;

/// The registered memory that a send ring needs for inline payloads.
pub(super) struct InlinePlace {
    memory: Arc<Pinned>,
    offset: usize,
}

impl InlinePlace {
    /// Places for `count` rings of `sends` requests.
    pub(super) fn pin(device: Arc<dyn Device>, sends: u32, count: usize) -> io::Result<Vec<Arc<Self>>> {
        let len = sends as usize * MAX_INLINE;
        let memory = Arc::new(Pinned::new(&device, count * len)?);
        Ok((0..count).map(|index| Arc::new(Self { memory: Arc::clone(&memory), offset: index * len })).collect())
    }

    pub(super) fn start(&self) -> Piece {
        self.memory.piece(self.offset)
    }
}

fn provided<F>(function: Option<F>) -> io::Result<F> {
    function.ok_or_else(|| io::Error::other("the provider cannot post and poll"))
}

#[derive(FromZeros)]
struct Staged {
    request: abi::SendRequest,
    segment: abi::Sge,
}

pub(super) struct Work {
    qp: *mut abi::Qp,
    post_send: abi::Post<abi::SendRequest>,
    post_receive: abi::Post<abi::ReceiveRequest>,
    sends: u32,
    receives: u32,
    max_inline: usize,
    /// Some providers ignore the inline flag, and fetch the bytes later by their key. So each slot has a place here.
    inline: Piece,
    next_slot: u32,
    staged: Vec<Staged>,
}

impl Work {
    /// # Safety
    /// The queue pair must be `context`'s. It and the [`InlinePlace`] at `inline` must outlive the result.
    pub(super) unsafe fn new(
        context: *const abi::Context,
        qp: *mut abi::Qp,
        (sends, receives): (u32, u32),
        max_inline: usize,
        inline: Piece,
    ) -> io::Result<Self> {
        // SAFETY: the context is open, and its table of functions never changes.
        let table = unsafe { *context };
        Ok(Self {
            qp,
            post_send: provided(table.post_send)?,
            post_receive: provided(table.post_recv)?,
            sends,
            receives,
            max_inline: max_inline.min(MAX_INLINE),
            inline,
            next_slot: 0,
            staged: Vec::new(),
        })
    }
}

// SAFETY: libibverbs is thread-safe, and the staged requests point only into themselves.
unsafe impl Send for Work {}

pub(super) fn sge(segment: Segment) -> abi::Sge {
    abi::Sge { addr: segment.address, length: segment.len, lkey: segment.key }
}

impl WorkFormat for Work {
    fn send_slots(&self) -> u32 {
        self.sends
    }

    fn receive_slots(&self) -> u32 {
        self.receives
    }

    fn max_inline(&self) -> usize {
        self.max_inline
    }

    unsafe fn write_send(&mut self, position: u32, request: &Request<'_>, signal: bool) {
        let inline = self.inline.at(self.next_slot as usize * MAX_INLINE);
        self.next_slot = if self.next_slot + 1 == self.sends { 0 } else { self.next_slot + 1 };
        let Staged { request: entry, segment } = self.staged.push_mut(Staged::new_zeroed());
        let remote = request.remote().unwrap_or_default();
        entry.wr_id = position.into();
        entry.opcode = request.verbs_opcode();
        entry.send_flags = if signal { IBV_SEND_SIGNALED } else { 0 };
        entry.imm_data = request.immediate().unwrap_or(0).to_be();
        (entry.remote_addr, entry.rkey) = (remote.address, remote.key);
        match request.payload() {
            Payload::Inline([]) => {}
            Payload::Inline(bytes) => {
                // SAFETY: the slot is free, so the device is done with its place, which holds `max_inline` bytes.
                unsafe { inline.start.copy_from(bytes.as_ptr(), bytes.len()) };
                *segment = sge(inline.segment(bytes.len()));
                entry.send_flags |= IBV_SEND_INLINE;
            }
            Payload::Registered(registered) => *segment = sge(registered),
        }
        entry.num_sge = (segment.length > 0).into();
    }

    unsafe fn write_window(&mut self, position: u32, request: &crate::verbs::queue::WindowRequest) -> bool {
        let entry = &mut self.staged.push_mut(Staged::new_zeroed()).request;
        entry.wr_id = position.into();
        // SAFETY: the caller vouches for the window.
        unsafe { super::windows::fill(entry, request) };
        true
    }

    unsafe fn ring(&mut self, _end: u32) -> Result<(), Status> {
        let mut first = null_mut();
        for Staged { request, segment } in self.staged.iter_mut().rev() {
            (request.sg_list, request.next) = (segment, first);
            first = request;
        }
        // SAFETY: the list is whole, and the library copies it before it returns.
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

pub(super) struct Completions {
    cq: *mut abi::Cq,
    poll: abi::PollCq,
    request_event: abi::RequestEvent,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Completions {}

impl Completions {
    /// # Safety
    /// The completion ring must be `context`'s, and outlive the result.
    pub(super) unsafe fn new(context: *const abi::Context, cq: *mut abi::Cq) -> io::Result<Self> {
        // SAFETY: the context is open, and its table of functions never changes.
        let table = unsafe { *context };
        Ok(Self { cq, poll: provided(table.poll_cq)?, request_event: provided(table.req_notify_cq)? })
    }

    pub(super) fn take_entry(&mut self) -> Result<Option<WorkCompletion>, Status> {
        let mut entry = WorkCompletion::new_zeroed();
        // SAFETY: there is room for one `ibv_wc`, which is laid out as the kernel's entry is.
        match unsafe { (self.poll)(self.cq, 1, (&raw mut entry).cast()) } {
            0 => Ok(None),
            1 => Ok(Some(entry)),
            _ => Err(Status::Device),
        }
    }
}

impl CompletionFormat for Completions {
    fn take(&mut self) -> Option<Completion> {
        match self.take_entry() {
            Ok(entry) => entry.map(|entry| entry.decode()),
            Err(status) => Some(Completion { queue_pair: 0, outcome: Outcome::Failed(status) }),
        }
    }

    fn request_event(&mut self) -> Result<(), Status> {
        // SAFETY: the ring is alive.
        checked(unsafe { (self.request_event)(self.cq, 0) })
            .map_err(|error| device_failure("asking for an event", &error))
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::c_int;

    use super::*;
    use crate::verbs::tests::soft_mlx5::{Geometry, SoftMlx5};
    use crate::verbs::{PostError, QueuePair};

    /// A provider that ignores the inline flag: it only notes where to fetch from. The "queue pair" is its notes.
    unsafe extern "C" fn note(
        qp: *mut abi::Qp,
        mut list: *mut abi::SendRequest,
        _: *mut *mut abi::SendRequest,
    ) -> c_int {
        // SAFETY: the test passes its notes, and the list is whole.
        unsafe {
            while let Some(request) = list.as_ref() {
                (*qp.cast::<Vec<abi::Sge>>()).push(*request.sg_list);
                list = request.next;
            }
        }
        0
    }

    unsafe extern "C" fn refuse(
        _: *mut abi::Qp,
        _: *mut abi::ReceiveRequest,
        _: *mut *mut abi::ReceiveRequest,
    ) -> c_int {
        libc::EINVAL
    }

    #[test]
    fn inline_bytes_stay_in_registered_memory_and_within_the_granted_size() {
        let device: Arc<dyn Device> = SoftMlx5::new(Geometry::USUAL);
        let (memory, mut notes) = (InlinePlace::pin(device, 8, 1).unwrap().remove(0), Vec::<abi::Sge>::new());
        let context = abi::Context { post_send: Some(note), post_recv: Some(refuse), ..FromZeros::new_zeroed() };
        let send = |bytes| Request::Send { payload: Payload::Inline(bytes), immediate: None };
        let words = [b"first", b"other"];
        // SAFETY: everything outlives the queue pairs, and the notes point into the memory.
        unsafe {
            let qp = (&raw mut notes).cast();
            let pair = |granted| QueuePair::new(Work::new(&context, qp, (8, 8), granted, memory.start()).unwrap());
            assert_eq!(pair(0).post(&send(words[0]), false), Err(PostError::TooLong));
            let mut pair = pair(32);
            for word in words {
                pair.post(&send(word), false).unwrap();
                pair.ring().unwrap();
            }
            assert_eq!(notes.len(), 2);
            for (note, word) in notes.iter().zip(words) {
                assert_eq!((note.lkey, note.length), (memory.start().segment(0).key, 5));
                assert_eq!(&*std::ptr::with_exposed_provenance::<[u8; 5]>(note.addr as usize), word);
            }
        }
    }
}
