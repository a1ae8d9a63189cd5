//! A DMA engine that C drives.

use core::ffi::c_void;

#[cfg(feature = "dma")]
pub(super) use engine::{Engine, Place};

/// From a DMA engine's `poll`: the transfer is under way.
#[cfg_attr(not(feature = "dma"), expect(dead_code))]
pub const RINGFAB_DMA_RUNNING: i32 = 0;
/// From a DMA engine's `poll`: its bytes are in place.
#[cfg_attr(not(feature = "dma"), expect(dead_code))]
pub const RINGFAB_DMA_DONE: i32 = 1;

/// One channel of a DMA engine, with one transfer at a time. It is copied. Start from zeros: only `start`, `poll` and
/// `stop` are needed. Its interrupt should give the waiting task's semaphore; else the poll interval sets the pace.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DmaHooks {
    /// Starts a transfer between our memory and the host's at a bus address, after the processor's earlier stores.
    pub start:
        Option<unsafe extern "C" fn(board: *mut c_void, to_host: bool, local: *mut c_void, host: u64, len: usize)>,
    /// Returns `RINGFAB_DMA_RUNNING`, `RINGFAB_DMA_DONE`, or anything else for a failure, which ends the link.
    pub poll: Option<unsafe extern "C" fn(board: *mut c_void) -> i32>,
    /// Ends any transfer, even one from before a reset, and returns once no access of it is left on the bus.
    pub stop: Option<unsafe extern "C" fn(board: *mut c_void)>,
    /// Whether the engine can get at this memory of ours. If not, its bytes take the window. By default it can.
    pub reaches: Option<unsafe extern "C" fn(board: *mut c_void, start: *const c_void, len: usize) -> bool>,
    /// Writes back the cache lines over these bytes.
    pub clean: Option<unsafe extern "C" fn(board: *mut c_void, start: *const c_void, len: usize)>,
    /// Discards these whole cache lines.
    pub invalidate: Option<unsafe extern "C" fn(board: *mut c_void, start: *const c_void, len: usize)>,
    /// For an engine that does not see the cache: a power of two up to 256. It needs `clean` and `invalidate`, and the
    /// engine must reach the endpoint's own memory.
    pub cache_line: usize,
    /// The most bytes in one transfer; 0 is 65,536.
    pub longest: usize,
    /// The power of two that must divide both addresses and the length; 0 is 1.
    pub alignment: usize,
    /// The length from which an operation uses the engine; 0 is 4,096.
    pub threshold: usize,
    /// The last bus address that the engine can name; 0 is any.
    pub highest_address: u64,
    /// The nanoseconds after which a transfer counts as failed; 0 is a second.
    pub timeout: u64,
}

#[cfg(feature = "dma")]
mod engine {
    use core::cell::UnsafeCell;
    use core::ffi::c_void;
    use core::mem::MaybeUninit;

    use ringfab::device::{Dma, DmaChannel, DmaDirection, DmaLimits, DmaTransfer, TransferState};

    use super::{DmaHooks, RINGFAB_DMA_DONE, RINGFAB_DMA_RUNNING};
    use crate::endpoint::board::Config;
    use crate::memory::checked;
    use crate::status::Error;

    /// Without hooks it reaches nothing.
    pub(crate) struct Engine {
        hooks: Option<DmaHooks>,
        board: *mut c_void,
    }

    impl Engine {
        /// # Safety
        /// The crate's contract.
        pub(crate) unsafe fn new(config: &Config) -> Result<Self, Error> {
            // SAFETY: the caller's promise.
            let hooks = (!config.dma.is_null()).then(|| checked(config.dma).map(|it| unsafe { it.read() }));
            let engine = Self { hooks: hooks.transpose()?, board: config.board };
            let is_whole = |it: DmaHooks| {
                let has_upkeep = it.clean.is_some() && it.invalidate.is_some();
                it.start.is_some() && it.poll.is_some() && it.stop.is_some() && (it.cache_line <= 1 || has_upkeep)
            };
            match engine.hooks {
                Some(hooks) if !is_whole(hooks) => Err(Error::Null),
                _ if engine.limits().check().is_err() => Err(Error::Invalid),
                _ => Ok(engine),
            }
        }
    }

    fn or<T: Default + PartialEq>(chosen: T, default: T) -> T {
        if chosen == T::default() { default } else { chosen }
    }

    /// Calls a hook, if there is one.
    macro_rules! call {
        ($engine:ident.$hook:ident($($argument:expr),*)) => {
            // SAFETY: a hook does what its comment says.
            $engine.hooks.and_then(|hooks| hooks.$hook).map(|hook| unsafe { hook($engine.board, $($argument),*) })
        };
    }

    // SAFETY: the hooks' comments ask the same of C.
    unsafe impl Dma for Engine {
        fn limits(&self) -> DmaLimits {
            let mut limits = DmaLimits::DEFAULT;
            let Some(hooks) = &self.hooks else {
                limits.threshold = usize::MAX;
                return limits;
            };
            limits.cache_line = or(hooks.cache_line, limits.cache_line);
            limits.longest = or(hooks.longest, limits.longest);
            limits.alignment = or(hooks.alignment, limits.alignment);
            limits.threshold = or(hooks.threshold, limits.threshold);
            limits.highest_address = or(hooks.highest_address, limits.highest_address);
            limits.timeout = or(hooks.timeout, limits.timeout);
            limits
        }

        fn reaches(&self, start: *const u8, len: usize) -> bool {
            call!(self.reaches(start.cast(), len)).unwrap_or(self.hooks.is_some())
        }

        unsafe fn start(&mut self, DmaTransfer { direction, local, host, len, .. }: DmaTransfer) {
            call!(self.start(direction == DmaDirection::ToHost, local.cast(), host, len));
        }

        fn poll(&mut self) -> TransferState {
            match call!(self.poll()) {
                Some(RINGFAB_DMA_RUNNING) => TransferState::Running,
                Some(RINGFAB_DMA_DONE) => TransferState::Done,
                _ => TransferState::Failed,
            }
        }

        fn stop(&mut self) {
            call!(self.stop());
        }

        fn clean(&mut self, start: *const u8, len: usize) {
            call!(self.clean(start.cast(), len));
        }

        fn invalidate(&mut self, start: *const u8, len: usize) {
            call!(self.invalidate(start.cast(), len));
        }
    }

    type Channel = DmaChannel<Engine>;

    /// Room for a channel, whose wide alignment would otherwise be that of all C's memory.
    pub(crate) struct Place(UnsafeCell<MaybeUninit<[u8; size_of::<Channel>() + align_of::<Channel>()]>>);

    impl Place {
        /// # Safety
        /// It is called once for each opening of the endpoint.
        pub(crate) unsafe fn fill(&'static self, engine: Engine) -> &'static Channel {
            let start = self.0.get().cast::<u8>();
            let channel = start.wrapping_add(start.addr().wrapping_neg() % align_of::<Channel>()).cast::<Channel>();
            // SAFETY: that is aligned, lies in the room, and nothing else uses it.
            unsafe {
                channel.write(Channel::new(engine));
                &*channel
            }
        }
    }
}
