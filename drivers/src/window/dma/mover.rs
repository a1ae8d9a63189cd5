//! Cutting an operation into the transfers that an engine can make, with the cache maintenance around each.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::ptr::copy_nonoverlapping;

use ringfab_core::{Fault, log};

use super::engine::LONGEST_LINE;
use super::{Dma, DmaDirection, DmaLimits, DmaTransfer, TransferState};

/// Takes the bytes for a cache line that a buffer shares with other data, which the processor may change meanwhile.
#[repr(align(256))]
pub(super) struct Bounce(UnsafeCell<[u8; LONGEST_LINE]>);

impl Bounce {
    pub(super) const fn new() -> Self {
        Self(UnsafeCell::new([0; _]))
    }
}

/// The transfer that the engine has: the first `len` bytes of what is left.
#[derive(Clone, Copy)]
struct Piece {
    len: usize,
    bounce: Option<*mut u8>,
    deadline: u64,
}

/// There is a piece only while something is left. Without one, the engine is idle and the cache is in order.
pub(super) struct Mover<D> {
    engine: D,
    limits: DmaLimits,
    left: Option<DmaTransfer>,
    piece: Option<Piece>,
}

impl<D: Dma> Mover<D> {
    pub(super) fn new(engine: D) -> Self {
        let mut limits = engine.limits();
        if let Err(rule) = limits.check() {
            panic!("{rule}");
        }
        limits.longest &= !(limits.alignment.max(limits.cache_line) - 1);
        Self { engine, limits, left: None, piece: None }
    }

    pub(super) fn limits(&self) -> &DmaLimits {
        &self.limits
    }

    /// Whether the engine can move these bytes of ours.
    pub(super) fn suits(&self, start: *const u8, len: usize, bounce: &Bounce) -> bool {
        (start.addr() | len) & (self.limits.alignment - 1) == 0
            && self.engine.reaches(start, len)
            && (self.limits.cache_line == 1 || self.engine.reaches(bounce.0.get().cast(), LONGEST_LINE))
    }

    /// Takes on an operation, once the last has ended.
    ///
    /// # Safety
    /// The local memory must [suit](Self::suits), and stay valid until the operation has ended or is stopped. Others
    /// may use it only while the mover does not [touch](Self::touches) it.
    pub(super) unsafe fn begin(&mut self, whole: DmaTransfer) {
        debug_assert!(self.left.is_none());
        self.left = Some(whole);
    }

    /// Gives an idle engine the next piece, if there is one.
    pub(super) fn start_piece(&mut self, now: u64, bounce: &'static Bounce) {
        let (Some(left), None) = (self.left, self.piece) else { return };
        let line = if left.direction == DmaDirection::FromHost { self.limits.cache_line } else { 1 };
        let into_line = left.local.addr() & (line - 1);
        let (len, bounce) = if into_line != 0 || left.len < line {
            (left.len.min(line - into_line), Some(bounce.0.get().cast()))
        } else {
            (left.len.min(self.limits.longest) & !(line - 1), None)
        };
        let local = bounce.unwrap_or(left.local);
        // Also of what the engine writes, or a dirty line could later be written back over that.
        self.engine.clean(local, len);
        self.piece = Some(Piece { len, bounce, deadline: now.saturating_add(self.limits.timeout) });
        // SAFETY: `begin`'s caller vouches for the memory. The bounce buffer is static, ours alone, and holds a line.
        unsafe { self.engine.start(DmaTransfer { local, len, ..left }) };
    }

    /// Takes in the piece if it is done, and says whether that ends the operation. After a fault it is stopped.
    pub(super) fn poll(&mut self, now: u64) -> Result<bool, Fault> {
        let (Some(left), Some(piece)) = (self.left, self.piece) else { return Ok(false) };
        match self.engine.poll() {
            TransferState::Running if now < piece.deadline => return Ok(false),
            TransferState::Done => {}
            status => {
                log::warn!("a DMA transfer has {}", if status == TransferState::Failed { "failed" } else { "stalled" });
                self.stop();
                return Err(Fault::Io);
            }
        }
        self.end_piece();
        if let Some(bounce) = piece.bounce {
            // SAFETY: both hold the piece, and the engine has done with it.
            unsafe { copy_nonoverlapping(bounce, left.local, piece.len) };
        }
        let (local, len) = (left.local.wrapping_add(piece.len), left.len - piece.len);
        self.left = (len > 0).then(|| DmaTransfer { local, host: left.host + piece.len as u64, len, ..left });
        Ok(self.left.is_none())
    }

    /// The processor may have loaded lines, by speculation, while the engine wrote them.
    fn end_piece(&mut self) {
        if let (Some(DmaTransfer { direction: DmaDirection::FromHost, local, .. }), Some(piece)) =
            (self.left, self.piece.take())
        {
            let len = piece.len.next_multiple_of(self.limits.cache_line);
            self.engine.invalidate(piece.bounce.unwrap_or(local), len);
        }
    }

    /// Afterwards the engine touches no memory.
    pub(super) fn stop(&mut self) {
        self.engine.stop();
        self.end_piece();
        self.left = None;
    }

    /// Whether the engine may be using any of these bytes.
    pub(super) fn touches(&self, start: *const u8, len: usize) -> bool {
        let (Some(left), Some(piece)) = (self.left, self.piece) else { return false };
        start.addr() < left.local.addr() + piece.len && left.local.addr() < start.addr().saturating_add(len)
    }

    /// When to poll, whatever the interrupt does.
    pub(super) fn wake_time(&self, now: u64) -> Option<u64> {
        let look = self.limits.poll_interval.map_or(u64::MAX, |interval| now.saturating_add(interval));
        self.left.map(|_| self.piece.map_or(now, |piece| piece.deadline.min(look)))
    }
}
