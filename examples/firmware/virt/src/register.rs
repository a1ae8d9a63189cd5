//! Memory-mapped registers.
#![allow(unsafe_code)]

/// A 32-bit register of a device.
#[derive(Clone, Copy)]
pub struct Register(usize);

impl Register {
    /// # Safety
    /// The address, and each offset that is used from it, must be a register whose use harms no memory.
    pub const unsafe fn at(address: usize) -> Self {
        Self(address)
    }

    pub const fn offset(self, bytes: usize) -> Self {
        Self(self.0 + bytes)
    }

    pub fn read(self) -> u32 {
        // SAFETY: promised to `at`.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    pub fn write(self, value: u32) {
        // SAFETY: promised to `at`.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}
