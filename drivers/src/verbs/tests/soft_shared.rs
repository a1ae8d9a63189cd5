//! The software device's shared receive queue and completion ring, and the ways in which it can be made awkward.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use ringfab_std::sys::EventFd;

use super::soft_mlx5::SoftMlx5;
use super::soft_windows::Windowed;
use crate::os::lock;
use crate::verbs::device::{Depths, Elsewhere, Queues, SharedCompletion, SharedDepths, SharedQueues, rings};
use crate::verbs::{Completion, Outcome, Segment, Status};

/// What libibverbs's mlx5 provider pins for a request, a shared receive and a completion.
const ENTRY_SIZES: [usize; 3] = [256, 32, 64];
/// The library driver's place for an inline payload.
const INLINE_PLACE: usize = 128;
/// The rings of a queue pair that shares none.
pub(super) const OWN_RINGS: usize = 36 * 1024;

#[derive(Default)]
pub(super) struct Quirks {
    /// Without these it shares nothing.
    pub(super) depths: Option<Depths>,
    pub(super) max_inline: Option<usize>,
    pub(super) reuses_numbers: bool,
    /// Although it claims to have them.
    pub(super) makes_no_windows: bool,
    pub(super) binds_no_windows: bool,
    /// Registrations fail past this many pinned bytes.
    pub(super) lockable: Option<usize>,
    /// What stands for `ulimit -l`. It is not enforced.
    pub(super) told_limit: Option<u64>,
    pub(super) silent: Vec<u32>,
}

impl Quirks {
    pub(super) fn sharing() -> Self {
        Self { depths: Some(Depths::new(0, 0).with_shared(1, 1 << 15)), ..Self::default() }
    }
}

pub(super) struct Rings {
    depths: SharedDepths,
    receives: VecDeque<(u32, Segment)>,
    filling: Option<u32>,
    completions: VecDeque<SharedCompletion>,
    is_armed: bool,
    channel: Arc<EventFd>,
}

fn ring_size(entries: u32, entry: usize) -> usize {
    ((entries as usize + 1).next_power_of_two() * entry).next_multiple_of(4096)
}

impl Rings {
    pub(super) fn pinned(&self) -> usize {
        ring_size(self.depths.receives, ENTRY_SIZES[1]) + ring_size(self.depths.completions, ENTRY_SIZES[2])
    }

    pub(super) fn pinned_by_pair(&self) -> usize {
        ring_size(self.depths.sends, ENTRY_SIZES[0]) + self.depths.sends as usize * INLINE_PLACE
    }

    /// The oldest receive, as a data segment.
    pub(super) fn take_receive(&mut self) -> Option<[u8; 16]> {
        let (buffer, Segment { address, len, key }) = self.receives.pop_front()?;
        self.filling = Some(buffer);
        Some((u128::from(len) << 96 | u128::from(key) << 64 | u128::from(address)).to_be_bytes())
    }

    /// Takes an entry's opcode, and its words by their offsets.
    pub(super) fn complete(&mut self, queue_pair: u32, opcode: u8, fields: &[(usize, u32)]) {
        let word = |at| fields.iter().find(|(offset, _)| *offset == at).unwrap().1;
        let outcome = match opcode {
            0 => Outcome::Sent { position: (word(60) >> 16) as u16 },
            2 | 3 => Outcome::Received { len: word(44), immediate: (opcode == 3).then(|| word(36)) },
            _ => Outcome::Failed(match word(52) as u8 {
                0x01 => Status::Length,
                0x04 => Status::Protection,
                0x05 => Status::Flushed,
                0x13 => Status::RemoteAccess,
                0x15 => Status::NoAnswer,
                0x16 => Status::NoReceive,
                _ => Status::RemoteFailure,
            }),
        };
        let buffer = self.filling.take().filter(|_| matches!(opcode, 2 | 3 | 14));
        self.completions.push_back(SharedCompletion { completion: Completion { queue_pair, outcome }, buffer });
        assert!(self.completions.len() <= self.depths.completions as usize, "the completion ring overflowed");
        if std::mem::take(&mut self.is_armed) {
            self.channel.set();
        }
    }

    /// Wipes a destroyed queue pair's receives from the ring, as some providers do. Others leave stale entries, so its
    /// sends stay.
    pub(super) fn forget(&mut self, number: u32) {
        self.completions.retain(|entry| entry.completion.queue_pair != number || entry.buffer.is_none());
        self.complete(number, 13, &[(52, 0x05)]);
    }
}

pub(super) struct SoftShared {
    device: Arc<SoftMlx5>,
    pub(super) rings: Arc<Mutex<Rings>>,
    pub(super) channel: Arc<EventFd>,
}

impl SoftShared {
    pub(super) fn new(device: &Arc<SoftMlx5>, depths: SharedDepths) -> io::Result<Self> {
        let (channel, receives, completions) = (Arc::new(EventFd::new()?), VecDeque::new(), VecDeque::new());
        let rings =
            Rings { depths, receives, filling: None, completions, is_armed: false, channel: Arc::clone(&channel) };
        Ok(Self { device: Arc::clone(device), rings: Arc::new(Mutex::new(rings)), channel })
    }

    pub(super) fn send_blocks(&self) -> u32 {
        lock(&self.rings).depths.sends.next_power_of_two()
    }
}

impl SharedQueues for SoftShared {
    fn create_pair(&mut self) -> io::Result<Queues> {
        let (work, _, owner) = Arc::clone(&self.device).create_pair_on(Some(self))?;
        Ok(Queues { rings: rings(Windowed(work), Elsewhere), control: Box::new(owner) })
    }

    unsafe fn post_receive(&mut self, buffer: u32, memory: Segment) -> Result<(), Status> {
        let rings = &mut *lock(&self.rings);
        assert!(rings.receives.len() < rings.depths.receives as usize, "the receive queue overflowed");
        rings.receives.push_back((buffer, memory));
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<SharedCompletion>, Status> {
        Ok(lock(&self.rings).completions.pop_front())
    }

    fn request_event(&mut self) -> Result<(), Status> {
        lock(&self.rings).is_armed = true;
        Ok(())
    }

    fn channel(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    fn take_event(&mut self) -> bool {
        self.channel.clear()
    }
}
