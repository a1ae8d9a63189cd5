//! Soft-RoCE's shared receive queue, whose ring is mapped like the others.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use zerocopy::FromZeros;

use super::{EventDoorbell, Joined, Owner, Uverbs, abi};
use crate::verbs::device::shared::{Elsewhere, receive_id};
use crate::verbs::device::{Control, Queues, SharedCompletion, SharedDepths, SharedQueues, rings};
use crate::verbs::{CompletionFormat, Segment, Status, rxe};

struct Handle(Arc<Uverbs>, u32);

impl Drop for Handle {
    fn drop(&mut self) {
        let destroy = |response| abi::DestroySrq { response, srq_handle: self.1, reserved: 0 };
        self.0.commands.release::<_, u32>(abi::IB_USER_VERBS_CMD_DESTROY_SRQ, destroy);
    }
}

pub(super) struct Shared {
    completions: rxe::Completions<EventDoorbell>,
    receives: rxe::Receives,
    posted: u32,
    sends: u32,
    queue: Handle,
    /// Has the completion ring, and the mappings.
    owner: Owner,
}

impl Shared {
    pub(super) fn new(device: Arc<Uverbs>, depths: SharedDepths) -> io::Result<Self> {
        let (mut owner, completions) = Owner::with_completions(&device, depths.completions)?;
        let Joined(created, place): Joined<abi::CreatedSrq, abi::SrqRing> =
            device.commands.call(abi::IB_USER_VERBS_CMD_CREATE_SRQ, |response| abi::CreateSrq {
                response,
                pd_handle: device.domain,
                max_wr: depths.receives,
                max_sge: 1,
                ..FromZeros::new_zeroed()
            })?;
        let queue = Handle(device, created.srq_handle);
        let receives = rxe::Receives::new(owner.map(place.mi)?, depths.receives).map_err(io::Error::other)?;
        Ok(Self { completions, receives, posted: 0, sends: depths.sends, queue, owner })
    }
}

impl SharedQueues for Shared {
    fn create_pair(&mut self) -> io::Result<Queues> {
        let mut owner = Owner::new(&self.owner.device, Arc::clone(&self.owner.channel));
        let cq = self.owner.cq.ok_or(io::ErrorKind::NotFound)?;
        let work = owner.create_pair(cq, Some(self.queue.1), (self.sends, 0))?;
        Ok(Queues { rings: rings(work, Elsewhere), control: Box::new(owner) })
    }

    unsafe fn post_receive(&mut self, buffer: u32, memory: Segment) -> Result<(), Status> {
        // SAFETY: there is room, so the next slot is free.
        unsafe { self.receives.write(self.posted, receive_id(buffer), memory) };
        self.posted = self.posted.wrapping_add(1);
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<SharedCompletion>, Status> {
        Ok(self.completions.take_entry().map(Into::into))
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
