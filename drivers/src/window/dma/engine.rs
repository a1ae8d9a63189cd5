//! What a board's DMA engine must do.
#![allow(unsafe_code)]

pub(super) const LONGEST_LINE: usize = 256;

/// Which way the bytes of a transfer go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DmaDirection {
    /// The device reads the host's memory.
    FromHost,
    /// The device writes the host's memory.
    ToHost,
}

/// One job for the engine, within its [`DmaLimits`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DmaTransfer {
    /// Which way the bytes go.
    pub direction: DmaDirection,
    /// The device's memory, as its processor names it.
    pub local: *mut u8,
    /// The bus address of the host's memory.
    pub host: u64,
    /// How many bytes; never 0.
    pub len: usize,
}

/// What has become of the latest transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferState {
    /// It is under way.
    Running,
    /// Its bytes are in place, ahead of whatever the processor stores in the window after a barrier.
    Done,
    /// It has gone wrong. The engine is then stopped, and the link fails.
    Failed,
}

/// What an engine can do. Change the fields of [`DmaLimits::DEFAULT`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DmaLimits {
    /// The most bytes in one transfer: 65,536 by default. A longer operation takes several.
    pub longest: usize,
    /// The power of two that must divide both addresses and the length: 1 by default. Other bytes take the window.
    pub alignment: usize,
    /// The length of a cache line, a power of two up to 256, if the engine does not see the cache. By default 1, for
    /// one that does.
    pub cache_line: usize,
    /// The length from which an operation uses the engine: 4,096 by default. Such a message waits for its receive.
    pub threshold: usize,
    /// The last bus address that the engine can name: any by default.
    pub highest_address: u64,
    /// The nanoseconds after which a transfer counts as failed: a second by default.
    pub timeout: u64,
    /// How many nanoseconds apart to poll an engine that has no interrupt. `None` by default.
    pub poll_interval: Option<u64>,
}

impl DmaLimits {
    /// The defaults.
    pub const DEFAULT: Self = Self {
        longest: 1 << 16,
        alignment: 1,
        cache_line: 1,
        threshold: 4096,
        highest_address: u64::MAX,
        timeout: 1_000_000_000,
        poll_interval: None,
    };

    /// Whether a channel can have these limits.
    ///
    /// # Errors
    /// The rule that they break.
    pub const fn check(&self) -> Result<(), &'static str> {
        if !self.alignment.is_power_of_two() || self.alignment > 1 << 30 {
            Err("a DMA alignment must be a power of two, up to 1 GiB")
        } else if !self.cache_line.is_power_of_two() || self.cache_line > LONGEST_LINE {
            Err("a cache line must be a power of two, up to 256")
        } else if self.longest < self.alignment || self.longest < self.cache_line {
            Err("the longest DMA transfer must hold its alignment and a cache line")
        } else {
            Ok(())
        }
    }
}

/// One channel of a DMA engine between the device's memory and a host's. It has one transfer at a time.
///
/// The end of a transfer must end the endpoint's sleep, as the host's doorbell does: its interrupt has no handler, or
/// one that raises the signal. Without an interrupt, set [`DmaLimits::poll_interval`].
///
/// # Safety
/// The engine must touch only the bytes of the transfer that it was given, and none once [`poll`](Self::poll) has
/// said [`TransferState::Done`] or [`stop`](Self::stop) has returned.
pub unsafe trait Dma {
    /// Asked once.
    fn limits(&self) -> DmaLimits {
        DmaLimits::DEFAULT
    }

    /// Whether the engine can get at this memory of the device's. If not, its bytes take the window.
    fn reaches(&self, _start: *const u8, _len: usize) -> bool {
        true
    }

    /// Starts a transfer on the idle engine, after the processor's earlier stores.
    ///
    /// # Safety
    /// The local memory must be valid, and left alone, until the transfer is done or stopped.
    unsafe fn start(&mut self, transfer: DmaTransfer);

    /// Looks at the transfer, and clears its interrupt if it has ended.
    fn poll(&mut self) -> TransferState;

    /// Ends any transfer, even one from before a reset, and returns once no access of it is left on the bus. The host
    /// reuses its memory on the strength of this.
    fn stop(&mut self);

    /// Writes back the cache lines that cover these bytes, and returns once that is done.
    fn clean(&mut self, _start: *const u8, _len: usize) {}

    /// Discards these cache lines, which are whole, and returns once that is done.
    fn invalidate(&mut self, _start: *const u8, _len: usize) {}
}
