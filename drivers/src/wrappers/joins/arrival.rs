//! Tells a join from anything else by an accepted connection's first bytes.

use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::wire::{KNOCK, Knock, Read, Reader};

pub(in crate::wrappers) struct Arrival(Reader<Knock>);

pub(in crate::wrappers) enum Arrived {
    Join(Box<Knock>),
    /// With the bytes that were consumed to find that out.
    Other(&'static [u8]),
}

impl Arrival {
    pub(in crate::wrappers) fn new() -> Self {
        Self(Reader::new())
    }

    pub(in crate::wrappers) fn read(&mut self, link: &mut impl Link) -> Result<Option<Arrived>, Fault> {
        Ok(match self.0.read(link, &KNOCK)? {
            Read::Wait => None,
            Read::Whole(knock) => Some(Arrived::Join(Box::new(knock))),
            Read::Other(count) => Some(Arrived::Other(&KNOCK[..count])),
        })
    }
}
