//! Everything that is a `fid_ep`: endpoints, scalable endpoints and their contexts, shared receive
//! contexts and aliases.
#![allow(unsafe_code)]

mod addressing;
mod connection;
mod options;
mod plan;
mod senders;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

pub use addressing::{Destinations, Sources, without_lane};
pub use options::give_size;
use plan::Plan;
use ringfab::raw::{self, Bindings, Counted};
pub use senders::SenderNames;

use crate::abi::*;
use crate::boundary::{Errno, Handle, INVALID, Object, Out, Result, close, lock, open, require, status, table};
use crate::counter::Counter;
use crate::domain::{Domain, SharedTransmit};
use crate::info::{COMPLETION_LEVELS, Description, Info, MAX_LANES};
use crate::listener::Listener;
use crate::post;
use crate::request::{self, Claim};

#[repr(C)]
pub struct Endpoint {
    head: fid_ep,
    /// Each side is set when it is enabled.
    sending: OnceLock<Sending>,
    receiving: OnceLock<Receiving>,
    /// The default flags, which an alias has to itself. Relaxed: they publish nothing.
    transmit_flags: AtomicU64,
    receive_flags: AtomicU64,
    role: Role,
    /// Shared with the endpoint's contexts and aliases.
    plan: Arc<Mutex<Plan>>,
}

// SAFETY: the pointers in its description are only handed back to the caller.
unsafe impl Send for Plan {}

enum Role {
    Whole,
    Alias,
    SharedReceive,
    /// One direction, `FI_SEND` or `FI_RECV`, of a lane of a scalable endpoint.
    Context {
        lane: u8,
        direction: u64,
        bindings: Box<Mutex<Bindings>>,
    },
}

pub struct Sending {
    pub raw: raw::Endpoint,
    pub destinations: Destinations,
    /// The default flags that matter to an injected message. Only a counter can see its completion level.
    /// Relaxed: they publish nothing.
    inject_defaults: AtomicU64,
}

impl Sending {
    fn new(raw: raw::Endpoint, destinations: Destinations) -> Self {
        let sending = Self { raw, destinations, inject_defaults: AtomicU64::new(0) };
        sending.follow_bindings();
        sending
    }

    fn follow_bindings(&self) {
        let is_counted = self.raw.bindings().counters[Counted::Send as usize].is_some();
        self.inject_defaults.store(FI_FENCE | if is_counted { COMPLETION_LEVELS } else { 0 }, Relaxed);
    }

    #[inline(always)]
    pub fn inject_defaults(&self) -> u64 {
        self.inject_defaults.load(Relaxed)
    }
}

#[derive(Clone)]
pub struct Receiving {
    pub raw: raw::Receiver,
    pub sources: Sources,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Endpoint>, bind: bind, control: options::control });
static OPS: fi_ops_ep = table!(fi_ops_ep {
    cancel: post::cancel,
    getopt: options::getopt,
    setopt: options::setopt,
    tx_ctx: open_transmit_context,
    rx_ctx: open_receive_context,
});

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for Endpoint {
    const FID_OPS: &fi_ops = &FID_OPS;

    fn is_in_use(&self) -> bool {
        match self.role {
            Role::Whole => Arc::strong_count(&self.plan) > 1,
            Role::SharedReceive => self.receiving().is_ok_and(|receiving| receiving.raw.is_in_use()),
            Role::Alias | Role::Context { .. } => false,
        }
    }

    /// A context's lane lives on with its scalable endpoint, but must let go of its queues and buffers.
    fn let_go(&self) -> Result<()> {
        let (&Role::Context { direction, .. }, Ok(lane)) = (&self.role, self.opened()) else { return Ok(()) };
        // Only this can fail, and it then changes nothing.
        plan::rebind_direction(&lane, direction, &Bindings::default())?;
        if direction == FI_SEND {
            lane.release_transmits()
        } else {
            lane.release_receives()
        }
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        let (Role::Whole, Ok(whole)) = (&self.role, self.opened()) else { return Ok(()) };
        Ok(whole.drain()?)
    }
}

#[cold]
fn not_enabled() -> Errno {
    Errno(FI_EOPBADSTATE)
}

impl Endpoint {
    fn new(class: usize, context: *mut c_void, role: Role, plan: Arc<Mutex<Plan>>, defaults: [u64; 2]) -> Self {
        Self {
            head: fid_ep {
                fid: Self::head(class, context),
                ops: &OPS,
                cm: &connection::OPS,
                msg: &post::MESSAGE_OPS,
                rma: &post::RMA_OPS,
                tagged: &post::TAGGED_OPS,
                atomic: &post::ATOMIC_OPS,
                collective: &fi_ops_collective::EMPTY,
            },
            sending: OnceLock::new(),
            receiving: OnceLock::new(),
            transmit_flags: defaults[0].into(),
            receive_flags: defaults[1].into(),
            role,
            plan,
        }
    }

    fn whole(class: usize, context: *mut c_void, plan: Plan) -> Result<Self> {
        let Description { tx, rx, .. } = plan.description;
        let defaults = [options::defaults(FI_SEND, tx.op_flags)?, options::defaults(FI_RECV, rx.op_flags)?];
        Ok(Self::new(class, context, Role::Whole, plan.shared(), defaults))
    }

    #[inline(always)]
    pub fn sending(&self) -> Result<&Sending> {
        self.sending.get().ok_or_else(not_enabled)
    }

    #[inline(always)]
    pub fn receiving(&self) -> Result<&Receiving> {
        self.receiving.get().ok_or_else(not_enabled)
    }

    #[inline(always)]
    pub fn transmit_flags(&self) -> u64 {
        self.transmit_flags.load(Relaxed)
    }

    #[inline(always)]
    pub fn receive_flags(&self) -> u64 {
        self.receive_flags.load(Relaxed)
    }

    /// The endpoint or lane behind either side.
    pub fn opened(&self) -> Result<raw::Endpoint> {
        let lane = if let Role::Context { lane, .. } = self.role { lane } else { 0 };
        lock(&self.plan).opened.as_ref().and_then(|whole| whole.lane(lane)).ok_or(Errno(FI_EOPBADSTATE))
    }

    fn enable(&self) -> Result<()> {
        let plan = &mut *lock(&self.plan);
        let (raw, directions) = match &self.role {
            Role::Alias | Role::SharedReceive => return Ok(()),
            Role::Whole if self.head.fid.fclass == FI_CLASS_SEP => return plan.open().map(drop),
            Role::Whole => {
                let Bindings { transmit, receive, counters, .. } = &plan.bindings;
                require(transmit.is_some() || receive.is_some() || counters.iter().any(Option::is_some), FI_ENOCQ)?;
                plan.report_as(self);
                (plan.open()?, FI_SEND | FI_RECV)
            }
            Role::Context { lane, direction, bindings } => {
                let raw = plan.open()?.lane(*lane).ok_or(INVALID)?;
                plan::rebind_direction(&raw, *direction, &lock(bindings))?;
                (raw, *direction)
            }
        };
        if directions & FI_RECV != 0 && self.receiving.get().is_none() {
            plan.min_multi_receive.map(|bytes| raw.receiver().set_min_multi_receive(bytes)).transpose()?;
            self.receiving.get_or_init(|| Receiving { raw: raw.receiver().clone(), sources: plan.sources() });
        }
        if directions & FI_SEND != 0 {
            self.sending.get_or_init(|| Sending::new(raw, plan.destinations()));
        }
        Ok(())
    }

    /// An enabled endpoint still takes a shared transmit context and counters, as OpenSHMEM expects.
    fn bind_late(&self, plan: &mut Plan, object: Handle, flags: u64) -> Result<()> {
        if object.get::<SharedTransmit>().is_ok() {
            return plan.bind(object, flags);
        }
        // An alias has settled how its injects complete.
        let misses_alias = flags & FI_SEND != 0 && self.is_in_use();
        require(object.get::<Counter>().is_ok() && !misses_alias, FI_EOPBADSTATE)?;
        let sending = self.sending()?;
        let mut bindings = sending.raw.bindings();
        plan.bind_results(&mut bindings, object, flags)?;
        sending.raw.rebind(bindings)?;
        sending.follow_bindings();
        Ok(())
    }

    fn context(&self, index: c_int, direction: u64, flags: Option<u64>, context: *mut c_void) -> Result<Self> {
        require(self.head.fid.fclass == FI_CLASS_SEP, FI_ENOSYS)?;
        let plan = lock(&self.plan);
        let (class, count) = match direction {
            FI_SEND => (FI_CLASS_TX_CTX, plan.description.ep.tx_ctx_cnt),
            _ => (FI_CLASS_RX_CTX, plan.description.ep.rx_ctx_cnt),
        };
        let lane = u8::try_from(index).ok().filter(|&lane| usize::from(lane) < count.max(1)).ok_or(INVALID)?;
        let mut defaults = [self.transmit_flags(), self.receive_flags()];
        if let Some(flags) = flags {
            defaults[usize::from(direction == FI_RECV)] = options::defaults(direction, flags)?;
        }
        let role = Role::Context { lane, direction, bindings: Box::new(Mutex::new(plan.bindings.clone())) };
        Ok(Self::new(class, context, role, self.plan.clone(), defaults))
    }
}

pub extern "C" fn open_endpoint(
    domain: &Domain,
    info: Info,
    out: Out<'_, *mut Endpoint>,
    context: *mut c_void,
) -> c_int {
    open(out, || {
        let mut plan = Plan::new(domain, info.read()?, 1)?;
        let handle = info.handle();
        let request = request::find(handle).ok();
        if request.is_some() {
            // The port is the listener's.
            plan.description.source.iter_mut().for_each(|source| source.set_port(0));
        } else if !handle.is_null() {
            plan.description.source = Some(handle.get::<Listener>()?.yield_address()?);
        }
        let endpoint = Endpoint::whole(FI_CLASS_EP, context, plan)?;
        // Last, so that a failure leaves the request to be answered.
        lock(&endpoint.plan).request = request.map(Claim::new);
        Ok(endpoint)
    })
}

pub extern "C" fn open_scalable(
    domain: &Domain,
    info: Info,
    out: Out<'_, *mut Endpoint>,
    context: *mut c_void,
) -> c_int {
    open(out, || {
        let description = info.read()?;
        let lanes = description.ep.tx_ctx_cnt.max(description.ep.rx_ctx_cnt).max(1);
        require(lanes <= if description.ep.r#type == FI_EP_RDM { MAX_LANES } else { 1 }, FI_EINVAL)?;
        Endpoint::whole(FI_CLASS_SEP, context, Plan::new(domain, description, lanes as u8)?)
    })
}

pub extern "C" fn open_shared_receive(
    domain: &Domain,
    attr: Option<&fi_rx_attr>,
    out: Out<'_, *mut Endpoint>,
    context: *mut c_void,
) -> c_int {
    open(out, || {
        let attr = attr.unwrap_or(&domain.description.rx);
        let caps = if attr.caps == 0 { domain.description.caps } else { attr.caps };
        let plan = Plan::new(domain, Description { caps, ..domain.description.clone() }, 1)?;
        let receiving = Receiving { raw: domain.raw.shared_receiver()?, sources: plan.sources() };
        let defaults = [0, options::defaults(FI_RECV, attr.op_flags)?];
        let shared = Endpoint::new(FI_CLASS_SRX_CTX, context, Role::SharedReceive, plan.shared(), defaults);
        shared.receiving.get_or_init(|| receiving);
        Ok(shared)
    })
}

extern "C" fn open_transmit_context(
    scalable: &Endpoint,
    index: c_int,
    attr: Option<&fi_tx_attr>,
    out: Out<'_, *mut Endpoint>,
    context: *mut c_void,
) -> c_int {
    open(out, || scalable.context(index, FI_SEND, attr.map(|attr| attr.op_flags), context))
}

extern "C" fn open_receive_context(
    scalable: &Endpoint,
    index: c_int,
    attr: Option<&fi_rx_attr>,
    out: Out<'_, *mut Endpoint>,
    context: *mut c_void,
) -> c_int {
    open(out, || scalable.context(index, FI_RECV, attr.map(|attr| attr.op_flags), context))
}

extern "C" fn bind(endpoint: &Endpoint, object: Handle, flags: u64) -> c_int {
    status(|| {
        let plan = &mut *lock(&endpoint.plan);
        let is_enabled = endpoint.sending().is_ok() || endpoint.receiving().is_ok();
        match &endpoint.role {
            // Completions go to the queue of the endpoint that a message came to.
            Role::SharedReceive => plan.bind_results(&mut Bindings::default(), object, flags),
            Role::Whole if plan.opened.is_none() => plan.bind(object, flags),
            Role::Whole if is_enabled => endpoint.bind_late(plan, object, flags),
            Role::Context { bindings, .. } if !is_enabled => plan.bind_to_context(&mut lock(bindings), object, flags),
            _ => Err(Errno(FI_EOPBADSTATE)),
        }
    })
}
