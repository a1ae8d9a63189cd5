//! What a connection needs of its byte stream. Firmware's has buffers of its own, and a host's may share them.
#![allow(unsafe_code)]

use ringfab_core::link::Inbound;

use super::{Failure, Posting};
use crate::verbs::{Payload, Remote, Request, Ticket};

/// A byte stream made of sends on the rings `R`.
pub(in crate::verbs) trait Carrier<R: ?Sized> {
    /// Its part of the handshake's feature bits.
    fn features(&self) -> u8 {
        0
    }

    /// Takes note of a message, which is the peer's work and so is checked.
    fn arrive(&mut self, rings: &mut R, len: usize, immediate: Option<u32>) -> Result<(), Failure>;

    fn has_input(&self) -> bool;

    fn input(&self) -> Inbound<'_>;

    fn consume(&mut self, rings: &mut R, count: usize) -> Result<(), Failure>;

    /// How many bytes it is sure to take.
    fn room(&self, rings: &R) -> usize;

    /// Adds as many of `bytes` as there is room for, and says how many. Full buffers are posted.
    fn append(&mut self, rings: &mut R, bytes: &[u8]) -> Result<usize, Failure>;

    /// Posts the bytes that it has taken.
    fn seal(&mut self, rings: &mut R) -> Result<(), Failure>;

    /// Posts those, and any credits worth a send of their own. `false` if some must wait.
    fn flush(&mut self, rings: &mut R) -> Result<bool, Failure>;

    /// Whether bytes that it has taken wait for a completion.
    fn is_stalled(&self) -> bool {
        false
    }

    /// How many bytes it has taken and could not post.
    fn held_back(&self) -> usize {
        0
    }

    /// Whether it has something to flush that its owner does not know of.
    fn has_errand(&self, _rings: &R) -> bool {
        false
    }

    /// Whether the peer's device has acknowledged every byte. If not, sees to it that a completion will say so.
    fn confirm(&mut self, rings: &mut R) -> Result<bool, Failure>;
}

/// The last send with bytes, and the last request known to have asked for a completion.
#[derive(Default)]
pub(in crate::verbs) struct Confirmation {
    last_bytes: Ticket,
    last_signal: Ticket,
}

impl Confirmation {
    pub(in crate::verbs) fn note_bytes(&mut self, ticket: Ticket, is_signalled: bool) {
        self.last_bytes = ticket;
        if is_signalled {
            self.last_signal = ticket;
        }
    }

    /// Whether that send is done. If not, and it `may_post`, sees to it that a completion will say so.
    pub(in crate::verbs) fn ask(
        &mut self,
        rings: &mut (impl Posting + ?Sized),
        may_post: bool,
    ) -> Result<bool, Failure> {
        let is_confirmed = rings.is_done(self.last_bytes);
        if !is_confirmed && self.last_signal < self.last_bytes && may_post && rings.has_room_for(1) {
            // An empty write needs no key, no credit and nothing of the peer's process.
            let marker = Request::Write { payload: Payload::Inline(&[]), to: Remote::default() };
            // SAFETY: the request names no memory.
            self.last_signal = unsafe { rings.post(&marker, true) }?;
        }
        Ok(is_confirmed)
    }
}
