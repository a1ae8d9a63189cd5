//! The packets that prove a queue pair: a write and a read of one full packet each. The peer's device answers both
//! by itself, so they try the network in both directions and never the peer's process.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use ringfab_core::Fault;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Connection;
use crate::os::Mapping;
use crate::verbs::device::fork::page_size;
use crate::verbs::device::{Device, Registration};
use crate::verbs::link::{Owner, Posting};
use crate::verbs::{Access, Payload, Remote, Request, Segment, Ticket};

const MAX_PACKET: u32 = 4096;

/// Where a dialler may aim its probe.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Target {
    source: U64,
    sink: U64,
    source_key: U32,
    sink_key: U32,
}

/// Two pages for all the probes of a device: one that is never written, and one that is never read.
pub(super) struct Scratch {
    source: Registration,
    sink: Registration,
    memory: Mapping,
}

impl Scratch {
    pub(super) fn new(device: &Arc<dyn Device>) -> io::Result<Self> {
        let page = page_size();
        let memory = Mapping::private(2 * page)?;
        let start = memory.start().as_ptr();
        // SAFETY: the memory is dropped after the registrations, and only the device uses it.
        let (source, sink) = unsafe {
            let source = Registration::new(device, start, page, Access::RemoteRead)?;
            (source, Registration::new(device, start.add(page), page, Access::RemoteWrite)?)
        };
        Ok(Self { source, sink, memory })
    }

    pub(super) fn is_on(&self, device: &Arc<dyn Device>) -> bool {
        self.source.is_on(device)
    }

    fn address(&self, page: usize) -> u64 {
        (self.memory.start().as_ptr().expose_provenance() + page * page_size()) as u64
    }

    pub(super) fn target(&self) -> Target {
        Target {
            source: self.address(0).into(),
            sink: self.address(1).into(),
            source_key: self.source.remote_key().into(),
            sink_key: self.sink.remote_key().into(),
        }
    }

    /// Sends a probe with packets of the size that `mtu` codes. It has passed once the ticket is done.
    pub(super) fn probe(self: &Arc<Self>, connection: &mut Connection, peer: Target, mtu: u8) -> Result<Ticket, Fault> {
        let len = (128 << mtu).min(MAX_PACKET);
        let [source, into]: [Segment; 2] =
            [self.source.segment(self.address(0), len), self.sink.segment(self.address(1), len)];
        let to = Remote { address: peer.sink.get(), key: peer.sink_key.get() };
        let from = Remote { address: peer.source.get(), key: peer.source_key.get() };
        connection.owner.scratch = Some(Arc::clone(self));
        let rings = connection.owner.rings();
        // SAFETY: the pair keeps the pages until its queue pair is destroyed, and nothing else uses their bytes.
        let ticket = unsafe {
            rings.post(&Request::Write { payload: Payload::Registered(source), to }, false).or(Err(Fault::Io))?;
            rings.post(&Request::Read { into, from }, true).or(Err(Fault::Io))?
        };
        rings.ring().or(Err(Fault::Io))?;
        Ok(ticket)
    }
}
