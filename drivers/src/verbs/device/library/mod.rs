//! Any device that libibverbs knows. It sets everything up; posting and polling go through it too, unless the rings
//! of an mlx5 device are taken over.
#![allow(unsafe_code)]

pub(in crate::verbs) mod abi;
mod calls;
mod events;
pub(in crate::verbs) mod mlx5dv;
mod shared;
mod symbols;
mod windows;

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use zerocopy::FromZeros;

use self::symbols::{Ibverbs, Mlx5dv};
use ringfab_core::log;

use super::fork::Protection;
use super::uverbs::abi::IBV_QPT_RC;
use super::{
    Access, Control, Depths, Device, Events, Keys, Limits, Queues, SharedDepths, SharedQueues, Transition,
    set_nonblocking, with_most_inline,
};

/// The library returns null and sets `errno`.
fn created<T>(object: *mut T) -> io::Result<*mut T> {
    if object.is_null() { Err(io::Error::last_os_error()) } else { Ok(object) }
}

/// The library returns the error's number.
fn checked(result: c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(result.abs())) }
}

fn released(what: &str, result: c_int) {
    // A device that was removed has released everything, and answers `EIO`.
    if let Err(error) = checked(result)
        && error.raw_os_error() != Some(libc::EIO)
    {
        log::error!("verbs: libibverbs did not release a {what}: {error}");
    }
}

pub(in crate::verbs) struct Library {
    verbs: &'static Ibverbs,
    mlx5: Option<&'static Mlx5dv>,
    context: *mut abi::Context,
    domain: *mut c_void,
    depths: Depths,
    claims_windows: bool,
    window_verdict: OnceLock<bool>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    pub(in crate::verbs) fn open(name: &str, take_mlx5_rings: bool) -> io::Result<Self> {
        if take_mlx5_rings && !cfg!(target_pointer_width = "64") {
            return Err(io::Error::other("queue pairs share doorbell registers, which needs 64-bit stores"));
        }
        let verbs = Ibverbs::get()?;
        // The rings are the library's memory, which only it can keep from a child.
        // SAFETY: it takes no pointer.
        if Protection::of_this_process() != Protection::Unneeded && unsafe { (verbs.ibv_fork_init)() } != 0 {
            log::warn!("verbs: libibverbs is in use already, so a fork may break links; set RDMAV_FORK_SAFE=1");
        }
        let mlx5 = take_mlx5_rings.then(Mlx5dv::get).transpose()?;
        // SAFETY: the list holds `count` devices, each with a C string for a name, and is used only until it is freed.
        let context = unsafe {
            let mut count = 0;
            let list = created((verbs.ibv_get_device_list)(&raw mut count))?;
            let mut devices = std::slice::from_raw_parts(list, count as usize).iter().copied();
            let is_named =
                |device: &*mut abi::DeviceEntry| CStr::from_ptr((**device).name.as_ptr()).to_bytes() == name.as_bytes();
            let context = match devices.find(is_named) {
                None => Err(io::Error::other("libibverbs has no provider for it")),
                Some(device) if mlx5.is_some_and(|mlx5| !(mlx5.mlx5dv_is_supported)(device)) => {
                    Err(io::Error::other("it is not an mlx5 device"))
                }
                Some(device) => created((verbs.ibv_open_device)(device)),
            };
            (verbs.ibv_free_device_list)(list);
            context?
        };
        let mut library = Self {
            verbs,
            mlx5,
            context,
            domain: null_mut(),
            depths: Depths::new(0, 0),
            claims_windows: false,
            window_verdict: OnceLock::new(),
        };
        set_nonblocking(library.descriptor())?;
        // SAFETY: the context is open.
        library.domain = created(unsafe { (verbs.ibv_alloc_pd)(context) })?;
        let mut info = abi::DeviceInfo::new_zeroed();
        // SAFETY: as above.
        checked(unsafe { (verbs.ibv_query_device)(context, &raw mut info) })?;
        library.depths = Depths::new(info.max_qp_wr, info.max_cqe).with_shared(info.max_srq, info.max_srq_wr);
        // The mlx5 format has no entries for them.
        library.claims_windows = mlx5.is_none() && super::window::has_type_2(info.device_cap_flags);
        Ok(library)
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: everything that was made from the domain held a reference to this, so it is gone.
        unsafe {
            if !self.domain.is_null() {
                released("protection domain", (self.verbs.ibv_dealloc_pd)(self.domain));
            }
            released("device", (self.verbs.ibv_close_device)(self.context));
        }
    }
}

impl Device for Library {
    fn limits(&self, port_number: u8) -> io::Result<Limits> {
        let (mut device, mut port) = (abi::DeviceInfo::new_zeroed(), abi::PortInfo::new_zeroed());
        // SAFETY: the context is open. The exported `ibv_query_port` fills only the struct's original members.
        unsafe {
            checked((self.verbs.ibv_query_device)(self.context, &raw mut device))?;
            checked((self.verbs.ibv_query_port)(self.context, port_number, (&raw mut port).cast()))?;
        }
        Ok(Limits::new(port.active_mtu, port.max_msg_sz, device.max_qp_init_rd_atom, device.max_qp_rd_atom))
    }

    fn events(self: Arc<Self>) -> Option<Arc<dyn Events>> {
        Some(self)
    }

    fn window_maker(&self) -> Option<&dyn super::WindowMaker> {
        self.claims_windows.then_some(self)
    }

    fn requires_grh(&self, port_number: u8) -> bool {
        let mut port = abi::PortInfo::new_zeroed();
        // SAFETY: as for the limits. The flags are the last of the original members.
        let result = unsafe { (self.verbs.ibv_query_port)(self.context, port_number, (&raw mut port).cast()) };
        result == 0 && port.flags & abi::IBV_QPF_GRH_REQUIRED != 0
    }

    unsafe fn register(&self, start: *mut u8, len: usize, access: Access) -> io::Result<Keys> {
        // SAFETY: the domain is alive, the caller vouches for the memory, and the region is checked for null.
        unsafe {
            let region = created((self.verbs.ibv_reg_mr)(self.domain, start.cast(), len, access as c_int))?;
            Ok(Keys { local: (*region).lkey, remote: (*region).rkey, handle: region.expose_provenance() })
        }
    }

    unsafe fn deregister(&self, keys: Keys) {
        let region = std::ptr::with_exposed_provenance_mut(keys.handle);
        // SAFETY: the handle is the address of a live region.
        released("registration", unsafe { (self.verbs.ibv_dereg_mr)(region) });
    }

    fn create_queues(self: Arc<Self>) -> io::Result<Queues> {
        let Self { mlx5, context, .. } = *self;
        let (sends, receives) = self.depths.for_one_pair()?;
        let entries = if mlx5.is_some() { mlx5dv::COMPLETION_DEPTH } else { sends + receives };
        let mut owner = Owner::with_completions(self, entries)?;
        // SAFETY: the objects are new, and `Queues` keeps their owner for as long as the rings.
        let rings = unsafe {
            let max_inline = owner.create_pair(owner.cq, null_mut(), (sends, receives))?;
            match mlx5 {
                Some(mlx5) => mlx5dv::take_rings(mlx5, owner.qp, owner.cq, max_inline)?,
                None => {
                    let inline =
                        owner.inline.insert(calls::InlinePlace::pin(owner.library.clone(), sends, 1)?.remove(0));
                    let work = calls::Work::new(context, owner.qp, (sends, receives), max_inline, inline.start())?;
                    super::rings(work, calls::Completions::new(context, owner.cq)?)
                }
            }
        };
        Ok(Queues { rings, control: Box::new(owner) })
    }

    fn depths(&self) -> Depths {
        // The mlx5 format knows no shared receive queue.
        if self.mlx5.is_some() { self.depths.with_shared(0, 0) } else { self.depths }
    }

    fn create_shared(self: Arc<Self>, depths: SharedDepths) -> io::Result<Box<dyn SharedQueues>> {
        Ok(Box::new(shared::Shared::new(self, depths)?))
    }
}

/// A queue pair, a completion ring with its channel, or both.
struct Owner {
    library: Arc<Library>,
    channel: *mut abi::Channel,
    /// The channel is another's.
    is_sharing: bool,
    cq: *mut abi::Cq,
    qp: *mut abi::Qp,
    inline: Option<Arc<calls::InlinePlace>>,
}

impl Owner {
    fn with_completions(library: Arc<Library>, entries: u32) -> io::Result<Self> {
        let Library { verbs, context, .. } = *library;
        // SAFETY: the context is open, each object is checked for null, and `owner` frees those made so far.
        unsafe {
            let channel = created((verbs.ibv_create_comp_channel)(context))?;
            let mut owner = Self { library, channel, is_sharing: false, cq: null_mut(), qp: null_mut(), inline: None };
            set_nonblocking(owner.channel())?;
            owner.cq = created((verbs.ibv_create_cq)(context, entries as c_int, null_mut(), channel, 0))?;
            Ok(owner)
        }
    }

    /// Makes the queue pair, and says how much it takes inline.
    ///
    /// # Safety
    /// The completion ring, and the shared receive queue unless that is null, must outlive it.
    unsafe fn create_pair(&mut self, cq: *mut abi::Cq, srq: *mut c_void, depths: (u32, u32)) -> io::Result<usize> {
        let Library { verbs, mlx5, context, domain, .. } = *self.library;
        let mut wanted = abi::CreateQp {
            send_cq: cq,
            recv_cq: cq,
            srq,
            qp_type: IBV_QPT_RC.into(),
            comp_mask: abi::IBV_QP_INIT_ATTR_PD,
            pd: domain,
            ..FromZeros::new_zeroed()
        };
        let ((max_send_wr, max_recv_wr), max_recv_sge) = (depths, srq.is_null().into());
        with_most_inline(|max_inline_data| {
            wanted.cap = abi::Capacity { max_send_wr, max_recv_wr, max_send_sge: 1, max_recv_sge, max_inline_data };
            // SAFETY: the context is open, and the caller vouches for the rings.
            self.qp = created(unsafe {
                match mlx5 {
                    Some(mlx5) => (mlx5.mlx5dv_create_qp)(context, &raw mut wanted, &mut mlx5dv::creation_flags()),
                    None => (verbs.ibv_create_qp)(domain, &raw mut wanted),
                }
            })?;
            // The provider writes back what it has granted, which may be less.
            Ok(wanted.cap.max_inline_data.min(max_inline_data) as usize)
        })
    }
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Owner {}

impl Control for Owner {
    fn number(&self) -> u32 {
        // SAFETY: an owner is handed out only with its queue pair.
        unsafe { (*self.qp).qp_num }
    }

    fn modify(&mut self, Transition(step): &Transition) -> io::Result<()> {
        let mut attributes = abi::ModifyQp {
            qp_state: step.qp_state.into(),
            path_mtu: step.path_mtu.into(),
            rq_psn: step.rq_psn,
            sq_psn: step.sq_psn,
            dest_qp_num: step.dest_qp_num,
            qp_access_flags: step.qp_access_flags,
            ah_attr: abi::Address {
                dgid: zerocopy::transmute!(step.dest.dgid),
                sgid_index: step.dest.sgid_index,
                hop_limit: step.dest.hop_limit,
                traffic_class: step.dest.traffic_class,
                sl: step.dest.sl,
                dlid: step.dest.dlid,
                is_global: step.dest.is_global,
                port_num: step.dest.port_num,
                ..FromZeros::new_zeroed()
            },
            pkey_index: step.pkey_index,
            max_rd_atomic: step.max_rd_atomic,
            max_dest_rd_atomic: step.max_dest_rd_atomic,
            min_rnr_timer: step.min_rnr_timer,
            port_num: step.port_num,
            timeout: step.timeout,
            retry_cnt: step.retry_cnt,
            rnr_retry: step.rnr_retry,
            ..FromZeros::new_zeroed()
        };
        // SAFETY: the queue pair is alive.
        checked(unsafe { (self.library.verbs.ibv_modify_qp)(self.qp, &raw mut attributes, step.attr_mask as c_int) })
    }

    fn channel(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps its descriptor open until this is dropped.
        unsafe { BorrowedFd::borrow_raw((*self.channel).fd) }
    }

    fn take_event(&mut self) -> bool {
        let (mut cq, mut user_context) = (null_mut(), null_mut());
        // SAFETY: the channel is alive, and its events name our ring.
        unsafe {
            let found = (self.library.verbs.ibv_get_cq_event)(self.channel, &raw mut cq, &raw mut user_context) == 0;
            if found {
                // Destroying the ring waits for every event to be acknowledged.
                (self.library.verbs.ibv_ack_cq_events)(cq, 1);
            }
            found
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let verbs = self.library.verbs;
        // SAFETY: each object is freed once, before what it was made from.
        unsafe {
            if !self.qp.is_null() {
                released("queue pair", (verbs.ibv_destroy_qp)(self.qp));
            }
            if !self.cq.is_null() {
                released("completion ring", (verbs.ibv_destroy_cq)(self.cq));
            }
            if !self.is_sharing {
                released("completion channel", (verbs.ibv_destroy_comp_channel)(self.channel));
            }
        }
    }
}
