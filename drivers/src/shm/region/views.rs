//! The regions of its peer that one link has mapped.

use std::io;
use std::os::fd::OwnedFd;

use ringfab_core::link::Reach;
use ringfab_core::{Fault, log};
use zerocopy::FromBytes;

use super::{GATE_LEN, GatePage, Offer, PER_LINK};
use crate::os::Mapping;
use crate::shm::memfd;
use crate::shm::socket::Packet;

struct View {
    key: u64,
    base: u64,
    len: u64,
    is_writable: bool,
    memory: Mapping,
    page: GatePage,
}

/// No two have one key.
#[derive(Default)]
pub(in crate::shm) struct Views {
    views: Vec<View>,
    /// The one that was entered last, and is tried first.
    latest: usize,
}

impl Views {
    /// Maps what a packet offers. If we cannot, the region goes by frames.
    pub(in crate::shm) fn take(&mut self, bytes: &[u8], packet: &Packet) -> Result<(), Fault> {
        let (offer, _) = Offer::read_from_prefix(bytes).map_err(|_| Fault::Protocol)?;
        self.prune();
        self.views.retain(|view| view.key != offer.key.get());
        let mapped = match &packet.fds[..] {
            [] | [_] if packet.lacks_fds => Err(rustix::io::Errno::MFILE.into()),
            [memory, gate] => Self::map(&offer, memory, gate).ok_or(Fault::Protocol)?,
            _ => return Err(Fault::Protocol),
        };
        match mapped {
            Ok(view) if self.views.len() < PER_LINK => self.views.push(view),
            Ok(_) => {}
            Err(error) => log::warn!("cannot map a local peer's region, so it goes by frames: {error}"),
        }
        Ok(())
    }

    /// `None` if the files are not safe to map.
    fn map(offer: &Offer, memory: &OwnedFd, gate: &OwnedFd) -> Option<io::Result<View>> {
        let (len, is_writable) = (usize::try_from(offer.len.get()).ok()?, offer.is_writable != 0);
        let is_sound = if is_writable { memfd::is_writable(memory, len) } else { memfd::is_readable(memory, len) };
        (is_sound && memfd::is_writable(gate, GATE_LEN)).then(|| {
            let memory = if is_writable { Mapping::new(memory, len) } else { Mapping::read_only(memory, len) }?;
            let (key, base, page) = (offer.key.get(), offer.base.get(), GatePage::map(gate)?);
            Ok(View { key, base, len: len as u64, is_writable, memory, page })
        })
    }

    /// Unmaps those that their owner has closed.
    pub(in crate::shm) fn prune(&mut self) {
        self.views.retain(|view| !view.page.gate().is_closed());
    }

    #[inline(always)]
    pub(in crate::shm) fn enter(&mut self, [address, len, key]: [u64; 3], writes: bool) -> Option<Reach<'_>> {
        if self.views.get(self.latest).is_none_or(|view| view.key != key) {
            self.latest = self.views.iter().position(|view| view.key == key)?;
        }
        let view = &self.views[self.latest];
        let offset = address.checked_sub(view.base)?;
        let is_allowed = offset.checked_add(len)? <= view.len && (view.is_writable || !writes);
        // SAFETY: the range lies in the mapping, whose file cannot shrink, and no reference ever covers that.
        (is_allowed && view.page.gate().enter()).then(|| unsafe {
            Reach::new(view.memory.start().as_ptr().add(offset as usize), len as usize, view.is_writable)
        })
    }

    #[inline(always)]
    pub(in crate::shm) fn leave(&mut self) -> bool {
        self.views.get(self.latest).is_some_and(|view| view.page.gate().leave())
    }
}
