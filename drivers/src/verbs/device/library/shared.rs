//! A shared receive queue through libibverbs.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;

use zerocopy::FromZeros;

use super::{Library, Owner, abi, calls, checked, created, released};
use crate::verbs::device::shared::{Elsewhere, receive_id};
use crate::verbs::device::{Control, Queues, SharedCompletion, SharedDepths, SharedQueues, device_failure, rings};
use crate::verbs::{CompletionFormat, Segment, Status};

/// A queue pair's place for inline payloads is less than a page, so several are registered together.
const PLACES_PER_STEP: usize = 8;

pub(super) struct Shared {
    queue: *mut c_void,
    post: abi::PostShared,
    completions: calls::Completions,
    sends: u32,
    /// One that no queue pair holds is free.
    inline: Vec<Arc<calls::InlinePlace>>,
    /// Has the completion ring.
    owner: Owner,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Shared {}

impl Shared {
    pub(super) fn new(library: Arc<Library>, depths: SharedDepths) -> io::Result<Self> {
        let Library { verbs, context, domain, .. } = *library;
        // SAFETY: the context is open, and the owner keeps the completion ring.
        unsafe {
            let post = (*context).post_srq_recv.ok_or(io::ErrorKind::Unsupported)?;
            let owner = Owner::with_completions(library, depths.completions)?;
            let completions = calls::Completions::new(context, owner.cq)?;
            let mut wanted = abi::CreateSrq { max_wr: depths.receives, max_sge: 1, ..FromZeros::new_zeroed() };
            let queue = created((verbs.ibv_create_srq)(domain, &raw mut wanted))?;
            Ok(Self { queue, post, completions, sends: depths.sends, inline: Vec::new(), owner })
        }
    }

    fn inline_place(&mut self) -> io::Result<Arc<calls::InlinePlace>> {
        loop {
            if let Some(place) = self.inline.iter().find(|place| Arc::strong_count(place) == 1) {
                return Ok(Arc::clone(place));
            }
            self.inline.extend(calls::InlinePlace::pin(self.owner.library.clone(), self.sends, PLACES_PER_STEP)?);
        }
    }
}

impl SharedQueues for Shared {
    fn create_pair(&mut self) -> io::Result<Queues> {
        let (library, depths) = (Arc::clone(&self.owner.library), (self.sends, 0));
        let mut owner = Owner {
            library,
            channel: self.owner.channel,
            cq: null_mut(),
            qp: null_mut(),
            inline: None,
            is_sharing: true,
        };
        let inline = owner.inline.insert(self.inline_place()?).start();
        // SAFETY: the rings outlive their queue pairs, and `Queues` keeps the owner for as long as the format.
        let work = unsafe {
            let max_inline = owner.create_pair(self.owner.cq, self.queue, depths)?;
            calls::Work::new(owner.library.context, owner.qp, depths, max_inline, inline)?
        };
        Ok(Queues { rings: rings(work, Elsewhere), control: Box::new(owner) })
    }

    unsafe fn post_receive(&mut self, buffer: u32, memory: Segment) -> Result<(), Status> {
        let mut segment = calls::sge(memory);
        let mut request =
            abi::ReceiveRequest { wr_id: receive_id(buffer), next: 0, sg_list: &raw mut segment, num_sge: 1 };
        // SAFETY: the library copies the request before it returns.
        checked(unsafe { (self.post)(self.queue, &raw mut request, &mut null_mut()) })
            .map_err(|error| device_failure("posting a receive", &error))
    }

    fn poll(&mut self) -> Result<Option<SharedCompletion>, Status> {
        Ok(self.completions.take_entry()?.map(Into::into))
    }

    fn request_event(&mut self) -> Result<(), Status> {
        self.completions.request_event()
    }

    fn channel(&self) -> BorrowedFd<'_> {
        self.owner.channel()
    }

    fn take_event(&mut self) -> bool {
        self.owner.take_event()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: its queue pairs are gone.
        released("shared receive queue", unsafe { (self.owner.library.verbs.ibv_destroy_srq)(self.queue) });
    }
}
