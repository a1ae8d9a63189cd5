//! An endpoint on a window: its life, and the way into it.

mod board;
mod dma;
mod peers;
mod post;
mod progress;
#[cfg(feature = "rma")]
mod regions;

use core::cell::{Cell, UnsafeCell};
use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::task::Waker;

use ringfab::device::{self, Armed, Budget, Features, MIN_WINDOW, PeerEvent, Window};

use crate::hooks::Hooks;
use crate::memory::{Object, Room, array, checked};
use crate::sizes::{BUDGET, CELLS, EARLY_MESSAGES, OBJECTS, OPERATIONS, PEERS};
use crate::status::{Error, status};
use crate::turn::Turn;
use board::Config;

struct Chosen;

impl Features for Chosen {
    const RMA: bool = cfg!(feature = "rma");
    const ATOMICS: bool = cfg!(feature = "atomics");
    const TRIGGERS: bool = cfg!(feature = "triggers");
    const MINIMAL: bool = cfg!(feature = "minimal");
    const PEER_EVENTS: bool = !Self::MINIMAL;
    const BUDGET: Option<Budget> = BUDGET;
    const EARLY_MESSAGES: Option<usize> = EARLY_MESSAGES;
}

#[cfg(feature = "dma")]
type Network = device::DmaNetwork<'static, Config, dma::Engine, 1>;
#[cfg(not(feature = "dma"))]
type Network = device::WindowNetwork<'static, Config, 1>;

type Inner = device::Endpoint<Network, PEERS, OPERATIONS, CELLS, Chosen, OBJECTS>;

/// A reliable endpoint on one window.
///
/// cbindgen:ignore
#[repr(C)]
pub struct Endpoint {
    kind: Cell<u32>,
    /// Held by the call that uses the cells below.
    inside: Turn,
    /// Held for the whole of a wait, since the window's interrupt wakes only one task.
    waiting: Turn,
    /// The task that is asleep in a wait.
    sleeper: Cell<Option<Waker>>,
    /// What `ringfab_endpoint_arm` last gave.
    armed: Cell<Option<Armed<OBJECTS>>>,
    window: Window<Config>,
    log: UnsafeCell<[Option<PeerEvent>; if Chosen::PEER_EVENTS { 2 * PEERS + 2 } else { 0 }]>,
    #[cfg(feature = "dma")]
    channel: dma::Place,
    inner: UnsafeCell<MaybeUninit<Inner>>,
}

impl Object for Endpoint {
    const KIND: u32 = u32::from_le_bytes(*b"rfEP");
}

impl Endpoint {
    fn enter<T>(&self, call: impl FnOnce(&mut Inner) -> Result<T, Error>) -> Result<T, Error> {
        // SAFETY: an endpoint with its kind is whole, and the turn keeps every other call out.
        self.window.bus().locked(|| self.inside.take(|| call(unsafe { (*self.inner.get()).assume_init_mut() })))
    }

    /// Enters for a call that is not a wait. A sleeper is woken, since what it armed may no longer hold.
    ///
    /// # Safety
    /// The crate's contract.
    unsafe fn call<T>(handle: *mut Self, call: impl FnOnce(&mut Inner) -> Result<T, Error>) -> Result<T, Error> {
        // SAFETY: the caller's promise.
        let this = unsafe { Self::get(handle) }?;
        this.enter(|inner| {
            let result = call(inner);
            if let Some(sleeper) = this.sleeper.take() {
                sleeper.wake();
            }
            result
        })
    }
}

/// Opens an endpoint in `RINGFAB_ENDPOINT_BYTES` of memory, and announces it in the window. The host may start before
/// or after. The endpoint works only inside its calls, so keep polling it or waiting on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_open(
    memory: *mut c_void,
    bytes: usize,
    config: *const Config,
    endpoint: *mut *mut Endpoint,
) -> i32 {
    status(|| {
        // SAFETY: the crate's contract.
        let (handle, config) = (checked(endpoint)?, unsafe { checked(config)?.read() });
        array(checked(config.window.cast::<u32>())?.as_ptr(), config.window_bytes / 4)?;
        if config.random.is_none() || config.lock.is_some() != config.unlock.is_some() {
            return Err(Error::Null);
        } else if config.window_bytes < MIN_WINDOW {
            return Err(Error::TooSmall);
        } else if config.port == 0 {
            return Err(Error::Invalid);
        } else if (config.peer_events && !Chosen::PEER_EVENTS) || !(config.dma.is_null() || cfg!(feature = "dma")) {
            return Err(Error::Unsupported);
        }
        Hooks::get()?;
        #[cfg(feature = "dma")]
        // SAFETY: the crate's contract.
        let engine = unsafe { dma::Engine::new(&config) }?;
        // SAFETY: the crate's contract.
        let place = unsafe { Room::<Endpoint>::new(memory, bytes, 0) }?.object.as_mut_ptr();
        // SAFETY: these are all the fields that need a value; it is too large to pass through a task's stack. Nobody
        // else has the cells until there is a handle. The window has been checked, and C leaves it to us.
        let (this, inner) = unsafe {
            (&raw mut (*place).kind).write(Cell::new(0));
            (&raw mut (*place).inside).write(Turn::new());
            (&raw mut (*place).waiting).write(Turn::new());
            (&raw mut (*place).sleeper).write(Cell::new(None));
            (&raw mut (*place).armed).write(Cell::new(None));
            (&raw mut (*place).window).write(Window::new(config.window.cast(), config.window_bytes, config));
            (&raw mut (*place).log).write(UnsafeCell::new([None; _]));
            (&*place, &mut *(*place).inner.get())
        };
        #[cfg(feature = "dma")]
        // SAFETY: this is the opening.
        let mut network = Network::new([(&this.window, unsafe { this.channel.fill(engine) })]);
        #[cfg(not(feature = "dma"))]
        let mut network = Network::new([&this.window]);
        if config.peer_timeout != 0 {
            network = network.with_peer_timeout(config.peer_timeout);
        }
        let port = network.port((config.address, config.port).into());
        let _inner = Inner::open(inner, network, port)?;
        #[cfg(not(feature = "minimal"))]
        if config.peer_events {
            // SAFETY: nothing else uses the log.
            _inner.watch_peers(unsafe { &mut *this.log.get() })?;
        }
        this.kind.set(Endpoint::KIND);
        // SAFETY: the crate's contract.
        unsafe { handle.write(place) };
        Ok(())
    })
}

/// Ends the link, and gives up every pending operation with no completion. The memory, the window, and all buffers and
/// regions are then yours again. No other task may call the endpoint from now on; if one is waiting, this fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_close(endpoint: *mut Endpoint) -> i32 {
    status(|| {
        // SAFETY: the crate's contract.
        let this = unsafe { Endpoint::get(endpoint) }?;
        this.waiting.take(|| {
            this.enter(|inner| {
                this.kind.set(0);
                this.armed.set(None);
                // SAFETY: without its kind, no call reaches it again.
                unsafe { core::ptr::drop_in_place(inner) };
                Ok(())
            })
        })
    })
}
