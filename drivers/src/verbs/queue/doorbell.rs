//! How a device is told to look at its rings.
#![allow(unsafe_code)]

use super::{Status, barrier};

/// A register, a system call, or anything else that gets a device's attention.
pub trait Doorbell {
    /// Rings, after all earlier stores have become visible to the device. The format chooses `value`.
    ///
    /// # Errors
    /// If the device is gone.
    fn ring(&mut self, value: [u8; 8]) -> Result<(), Status>;
}

/// A 64-bit device register, or two that are used in turn.
#[derive(Debug)]
pub struct MmioDoorbell {
    next: *mut u64,
    /// The bits in which the two addresses differ.
    toggle: usize,
}

// SAFETY: the register's mapping belongs to no thread.
unsafe impl Send for MmioDoorbell {}

impl MmioDoorbell {
    /// A doorbell at `register`, whose twin lies `twin_offset` bytes further on; 0 if it has none.
    ///
    /// # Safety
    /// Both must be aligned to 8 bytes and stay mapped while the doorbell lives. A 32-bit CPU writes a register in
    /// two halves, so there nothing else may ring a doorbell of the same page at the same time.
    pub unsafe fn new(register: *mut u8, twin_offset: usize) -> Self {
        Self { next: register.cast(), toggle: register.addr() ^ register.wrapping_add(twin_offset).addr() }
    }
}

impl Doorbell for MmioDoorbell {
    #[inline]
    fn ring(&mut self, value: [u8; 8]) -> Result<(), Status> {
        barrier::around_register();
        // SAFETY: the register is mapped and aligned, by the contract of `new`.
        unsafe {
            if cfg!(target_pointer_width = "64") {
                self.next.write_volatile(u64::from_ne_bytes(value));
            } else {
                let [a, b, c, d, second @ ..] = value;
                self.next.cast::<u32>().write_volatile(u32::from_ne_bytes([a, b, c, d]));
                self.next.cast::<u32>().add(1).write_volatile(u32::from_ne_bytes(second));
            }
        }
        // Otherwise the store could linger in a write-combining buffer.
        barrier::around_register();
        self.next = self.next.map_addr(|address| address ^ self.toggle);
        Ok(())
    }
}
