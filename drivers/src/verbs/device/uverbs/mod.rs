//! Soft-RoCE with no library: commands are written to the kernel's uverbs device, and the rings are mapped from it.
#![allow(unsafe_code)]

pub(in crate::verbs) mod abi;
mod events;
mod shared;
mod windows;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::sync::{Arc, OnceLock};

use zerocopy::FromZeros;

use ringfab_core::log;

use super::{
    Access, Control, Depths, Device, Events, Keys, Limits, Queues, SharedDepths, SharedQueues, Transition,
    device_failure, rings, set_nonblocking, with_most_inline,
};
use crate::os::Mapping;
use crate::verbs::{Doorbell, Status, rxe};

/// The kernel wants room for this much for each request that follows a doorbell, though none does.
const REQUEST_SIZE: u32 = 56;

/// Two structs, one after the other: a header and a command, or the core's response and the driver's.
#[repr(C)]
#[derive(FromZeros)]
struct Joined<A, B>(A, B);

struct Commands(File);

impl Commands {
    /// Runs the command that `body` makes from the address for its response.
    fn call<C, R: FromZeros>(&self, command: u32, body: impl FnOnce(u64) -> C) -> io::Result<R> {
        let mut response = R::new_zeroed();
        let len = size_of::<abi::Header>() + size_of::<C>();
        let header = abi::Header { command, in_words: (len / 4) as u16, out_words: (size_of::<R>() / 4) as u16 };
        let message = Joined(header, body((&raw mut response).expose_provenance() as u64));
        loop {
            // SAFETY: the message holds `len` bytes. The kernel writes at most `out_words` of response, all integers.
            if unsafe { libc::write(self.0.as_raw_fd(), (&raw const message).cast(), len) } >= 0 {
                return Ok(response);
            }
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
    }

    fn release<C, R: FromZeros>(&self, command: u32, body: impl FnOnce(u64) -> C) {
        if let Err(error) = self.call::<C, R>(command, body) {
            log::error!("verbs: the kernel did not release an object (command {command}): {error}");
        }
    }
}

pub(in crate::verbs) struct Uverbs {
    commands: Commands,
    domain: u32,
    events: Arc<events::EventFile>,
    depths: Depths,
    claims_windows: bool,
    window_verdict: OnceLock<bool>,
}

impl Uverbs {
    /// Takes the uverbs file of a Soft-RoCE device. Closing it frees whatever is left.
    pub(in crate::verbs) fn open(file: File) -> io::Result<Self> {
        let commands = Commands(file);
        let context: abi::Context = commands.call(abi::IB_USER_VERBS_CMD_GET_CONTEXT, |response| response)?;
        // SAFETY: the kernel has just opened this descriptor for us.
        let events = unsafe { File::from_raw_fd(context.async_fd) };
        set_nonblocking(events.as_fd())?;
        let domain = commands.call(abi::IB_USER_VERBS_CMD_ALLOC_PD, |response| response)?;
        let info: abi::DeviceInfo = commands.call(abi::IB_USER_VERBS_CMD_QUERY_DEVICE, |response| response)?;
        let depths = Depths::new(info.max_qp_wr, info.max_cqe).with_shared(info.max_srq, info.max_srq_wr);
        let claims_windows = super::window::has_type_2(info.device_cap_flags);
        Ok(Self {
            commands,
            domain,
            depths,
            claims_windows,
            window_verdict: OnceLock::new(),
            events: Arc::new(events::EventFile(events)),
        })
    }
}

impl Device for Uverbs {
    fn limits(&self, port: u8) -> io::Result<Limits> {
        let device: abi::DeviceInfo = self.commands.call(abi::IB_USER_VERBS_CMD_QUERY_DEVICE, |response| response)?;
        let query = |response| abi::QueryPort { response, port_num: port, reserved: [0; 7] };
        let port: abi::PortInfo = self.commands.call(abi::IB_USER_VERBS_CMD_QUERY_PORT, query)?;
        Ok(Limits::new(port.active_mtu.into(), port.max_msg_sz, device.max_qp_init_rd_atom, device.max_qp_rd_atom))
    }

    fn events(self: Arc<Self>) -> Option<Arc<dyn Events>> {
        Some(self.events.clone())
    }

    fn window_maker(&self) -> Option<&dyn super::WindowMaker> {
        self.claims_windows.then_some(self)
    }

    unsafe fn register(&self, start: *mut u8, len: usize, access: Access) -> io::Result<Keys> {
        let start = start.expose_provenance() as u64;
        let keys: abi::Registered =
            self.commands.call(abi::IB_USER_VERBS_CMD_REG_MR, |response| abi::RegisterMemory {
                response,
                start,
                length: len as u64,
                hca_va: start,
                pd_handle: self.domain,
                access_flags: access as u32,
            })?;
        Ok(Keys { local: keys.lkey, remote: keys.rkey, handle: keys.mr_handle as usize })
    }

    unsafe fn deregister(&self, keys: Keys) {
        self.commands.release::<_, ()>(abi::IB_USER_VERBS_CMD_DEREG_MR, |_| keys.handle as u32);
    }

    fn create_queues(self: Arc<Self>) -> io::Result<Queues> {
        let (sends, receives) = self.depths.for_one_pair()?;
        // The kernel rounds each ring up to one less than a power of two.
        let entries = (sends + 1).next_power_of_two() + (receives + 1).next_power_of_two() - 2;
        let (mut owner, completions) = Owner::with_completions(&self, entries.min(self.depths.completions))?;
        let cq = owner.cq.ok_or(io::ErrorKind::NotFound)?;
        let work = owner.create_pair(cq, None, (sends, receives))?;
        Ok(Queues { rings: rings(work, completions), control: Box::new(owner) })
    }

    fn depths(&self) -> Depths {
        self.depths
    }

    fn create_shared(self: Arc<Self>, depths: SharedDepths) -> io::Result<Box<dyn SharedQueues>> {
        Ok(Box::new(shared::Shared::new(self, depths)?))
    }
}

/// A queue pair, a completion ring, or both.
struct Owner {
    device: Arc<Uverbs>,
    name: u64,
    channel: Arc<File>,
    cq: Option<u32>,
    qp: Option<abi::CreatedQp>,
    mappings: Vec<Mapping>,
}

impl Owner {
    fn new(device: &Arc<Uverbs>, channel: Arc<File>) -> Self {
        Self { device: Arc::clone(device), name: events::new_name(), channel, cq: None, qp: None, mappings: Vec::new() }
    }

    /// A completion ring with a new channel.
    fn with_completions(device: &Arc<Uverbs>, entries: u32) -> io::Result<(Self, rxe::Completions<EventDoorbell>)> {
        let channel = device.commands.call(abi::IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, |response| response)?;
        // SAFETY: the kernel has just opened this descriptor for us.
        let channel = unsafe { File::from_raw_fd(channel) };
        set_nonblocking(channel.as_fd())?;
        let mut owner = Self::new(device, Arc::new(channel));
        let Joined(cq, place): Joined<abi::CreatedCq, abi::RingPlace> =
            device.commands.call(abi::IB_USER_VERBS_CMD_CREATE_CQ, |response| abi::CreateCq {
                response,
                cqe: entries,
                comp_channel: owner.channel.as_raw_fd(),
                ..FromZeros::new_zeroed()
            })?;
        owner.cq = Some(cq.cq_handle);
        let arm = EventDoorbell { device: Arc::clone(device), cq: cq.cq_handle };
        let completions = rxe::Completions::new(owner.map(place)?, arm).map_err(io::Error::other)?;
        Ok((owner, completions))
    }

    fn create_pair(
        &mut self,
        cq: u32,
        srq: Option<u32>,
        (sends, receives): (u32, u32),
    ) -> io::Result<rxe::Work<SendDoorbell>> {
        let Joined(qp, places): Joined<abi::CreatedQp, abi::QpRings> = with_most_inline(|max_inline_data| {
            self.device.commands.call(abi::IB_USER_VERBS_CMD_CREATE_QP, |response| abi::CreateQp {
                response,
                user_handle: self.name,
                pd_handle: self.device.domain,
                send_cq_handle: cq,
                recv_cq_handle: cq,
                srq_handle: srq.unwrap_or(0),
                is_srq: srq.is_some().into(),
                max_send_wr: sends,
                max_recv_wr: receives,
                max_send_sge: 1,
                max_recv_sge: srq.is_none().into(),
                max_inline_data,
                qp_type: abi::IBV_QPT_RC,
                ..FromZeros::new_zeroed()
            })
        })?;
        self.qp = Some(qp);
        let (send, receive) = (self.map(places.sq_mi)?, srq.is_none().then(|| self.map(places.rq_mi)).transpose()?);
        let doorbell = SendDoorbell { device: Arc::clone(&self.device), qp: qp.qp_handle };
        rxe::Work::from_rings(send, receive, qp.max_inline_data as usize, doorbell).map_err(io::Error::other)
    }

    fn map(&mut self, place: abi::RingPlace) -> io::Result<rxe::Ring> {
        let mapping = Mapping::at(&self.device.commands.0, place.offset, place.size as usize)?;
        // SAFETY: the mapping is kept here, and `Queues` keeps this owner for as long as the rings.
        let ring = unsafe { rxe::Ring::new(mapping.start().as_ptr(), place.size as usize) };
        self.mappings.push(mapping);
        ring.map_err(io::Error::other)
    }
}

impl Control for Owner {
    fn number(&self) -> u32 {
        self.qp.map_or(0, |qp| qp.qpn)
    }

    fn event_name(&self) -> u64 {
        self.name
    }

    fn modify(&mut self, transition: &Transition) -> io::Result<()> {
        let qp_handle = self.qp.ok_or(io::ErrorKind::NotFound)?.qp_handle;
        self.device.commands.call(abi::IB_USER_VERBS_CMD_MODIFY_QP, |_| abi::ModifyQp { qp_handle, ..transition.0 })
    }

    fn channel(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    fn take_event(&mut self) -> bool {
        (&*self.channel).read(&mut [0; 8]).is_ok_and(|len| len > 0)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let commands = &self.device.commands;
        if let Some(abi::CreatedQp { qp_handle, .. }) = self.qp {
            let destroy = |response| abi::DestroyQp { response, qp_handle, reserved: 0 };
            commands.release::<_, u32>(abi::IB_USER_VERBS_CMD_DESTROY_QP, destroy);
        }
        if let Some(cq_handle) = self.cq {
            let destroy = |response| abi::DestroyCq { response, cq_handle, reserved: 0 };
            commands.release::<_, [u32; 2]>(abi::IB_USER_VERBS_CMD_DESTROY_CQ, destroy);
        }
    }
}

/// A post of no requests, which makes the kernel read the send ring.
struct SendDoorbell {
    device: Arc<Uverbs>,
    qp: u32,
}

impl Doorbell for SendDoorbell {
    fn ring(&mut self, _: [u8; 8]) -> Result<(), Status> {
        let qp_handle = self.qp;
        let post = |response| abi::PostSend { response, qp_handle, wr_count: 0, sge_count: 0, wqe_size: REQUEST_SIZE };
        let result = self.device.commands.call::<_, u32>(abi::IB_USER_VERBS_CMD_POST_SEND, post);
        result.map(drop).map_err(|error| device_failure("ringing the doorbell", &error))
    }
}

struct EventDoorbell {
    device: Arc<Uverbs>,
    cq: u32,
}

impl Doorbell for EventDoorbell {
    fn ring(&mut self, _: [u8; 8]) -> Result<(), Status> {
        let request = abi::RequestEvent { cq_handle: self.cq, solicited_only: 0 };
        let result = self.device.commands.call(abi::IB_USER_VERBS_CMD_REQ_NOTIFY_CQ, |_| request);
        result.map_err(|error| device_failure("asking for an event", &error))
    }
}
