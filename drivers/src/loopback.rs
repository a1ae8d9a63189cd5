//! The link for sends to self.

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Transport};

use crate::queue::ByteQueue;

/// A link whose input is its own output, through `N` bytes that it holds inline.
///
/// Any `N` above zero carries messages of any length.
///
/// ```
/// use ringfab_core::link::Link;
///
/// let mut link = ringfab_drivers::Loopback::<8>::new();
/// assert_eq!(link.write(b"head", b"and body"), 8);
/// assert_eq!(link.input().first(), Some(*b"headand "));
/// ```
#[derive(Debug)]
pub struct Loopback<const N: usize>(ByteQueue<[u8; N]>);

impl<const N: usize> Loopback<N> {
    /// An empty link.
    pub const fn new() -> Self {
        const { assert!(N > 0) };
        Self(ByteQueue::new([0; N]))
    }
}

impl<const N: usize> Default for Loopback<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> Link for Loopback<N> {
    fn transport(&self) -> Transport {
        Transport::Local
    }

    fn is_costly(&self) -> bool {
        false
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.0.push_whole(head, body)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        self.0.push(head, body)
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn input(&mut self) -> Inbound<'_> {
        Inbound::new(self.0.bytes())
    }

    fn consume(&mut self, count: usize) {
        self.0.consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        Ok(self.0.pop(into))
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        // With no input there is room.
        self.0.is_empty() && !wants_room
    }
}
