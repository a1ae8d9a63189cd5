//! When a link asks the kernel, before a write, whether its peer is still there.

/// Lets the writes of a few tens of microseconds share one system call. No process ends and restarts in that time.
#[derive(Debug)]
pub(crate) struct Lookout {
    looked_at: u64,
}

impl Lookout {
    /// A look is due at once.
    pub(crate) fn new() -> Self {
        Self { looked_at: clock::now().wrapping_sub(clock::INTERVAL) }
    }

    /// A clock that has gone back makes a look due too.
    #[inline(always)]
    pub(crate) fn is_due(&self) -> bool {
        clock::now().wrapping_sub(self.looked_at) >= clock::INTERVAL
    }

    /// To be called before the look, so that a pause after it counts.
    #[inline]
    pub(crate) fn note_look(&mut self) {
        self.looked_at = clock::now();
    }
}

#[cfg(target_arch = "x86_64")]
mod clock {
    /// 50 microseconds at 2 GHz.
    pub(super) const INTERVAL: u64 = 100_000;

    #[inline(always)]
    #[allow(unsafe_code)]
    pub(super) fn now() -> u64 {
        // SAFETY: every x86-64 processor has the time-stamp counter, and reading it changes no state.
        unsafe { core::arch::x86_64::_rdtsc() }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod clock {
    pub(super) const INTERVAL: u64 = 50_000;

    #[inline]
    pub(super) fn now() -> u64 {
        ringfab_std::sys::monotonic().as_nanos() as u64
    }
}
