//! How a host opens its memory to a device's DMA engine.
#![allow(unsafe_code)]

use std::ops::Range;

use super::DmaDirection;

/// A buffer, or a part of a region, that the device may use for one operation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DmaMapping {
    /// Its first byte, as the program names it.
    pub start: *mut u8,
    /// Its length.
    pub len: usize,
    /// What the device does with it.
    pub direction: DmaDirection,
    /// Its first byte, as the device names it.
    pub address: u64,
}

// SAFETY: it only describes memory.
unsafe impl Send for DmaMapping {}
// SAFETY: as above.
unsafe impl Sync for DmaMapping {}

/// Gives a window's device bus addresses for the host's memory. [`DmaMemory`](super::DmaMemory) is one.
///
/// Its calls come inside the domain's lock, so they must not use the domain. Each mapping is ended by one `unmap`, or
/// by a `revoke` that succeeds. Several may cover the same bytes.
///
/// # Safety
/// From `map` until the mapping ends, the address must lead the device to those bytes and no others, and each side
/// must see what the other wrote before.
pub unsafe trait DmaMapper: Send + Sync + 'static {
    /// All the bus addresses that `map` may give, asked for each link. The device refuses any other. It is told of
    /// four ranges at most, so those of more that lie closest are joined.
    fn ranges(&self) -> Vec<Range<u64>>;

    /// The bus address of these bytes, which are then mapped in one run. With `None` they go through the window.
    fn map(&self, start: *mut u8, len: usize, direction: DmaDirection) -> Option<u64>;

    /// The device has done with a mapping.
    fn unmap(&self, _mapping: DmaMapping) {}

    /// The link has ended, and the device has not shown that its engine has stopped. Cuts the device off from the
    /// bytes, as an IOMMU or the PCI bus-master bit can, and says whether that worked.
    ///
    /// After `false` the host keeps the memory, with a warning, until the device closes the link or starts again. Its
    /// operations stay pending, and a deadline or a close that needs the memory blocks the domain.
    fn revoke(&self, mapping: DmaMapping) -> bool;

    /// A new link is up, so the device has stopped all earlier transfers. Undoes what is left of a `revoke`.
    fn resume(&self) {}
}
