//! How the two sides find each other, whichever starts first and whatever the window held before.
//!
//! The device announces a session at each start. The host offers a session of its own for each link, naming the
//! device's as its partner, and the device accepts by naming the host's in turn. A side changes its session or its
//! partner *before* it resets its offsets, so whatever is read and then found still paired belongs to this link.

use ringfab_core::{Fault, log};

use super::layout::{self, BLOCK, MARK, Side, VERSION, Word};
use super::{Bus, Window};

/// The two sessions of a link, and the length of its rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pairing {
    pub(super) device: u32,
    pub(super) host: u32,
    pub(super) ring_len: u32,
}

impl<B: Bus> Window<B> {
    /// A session for `side` that nothing left in the window can be mistaken for, however poor the random numbers.
    pub(super) fn new_session(&self, side: Side) -> u32 {
        let (partner, closed) = (self.get(side.peer(), Word::Partner), self.get(side.peer(), Word::Closed));
        let taken = [0, self.current(), self.recall(side, Word::Session), partner, closed];
        let mut bytes = [0; 4];
        self.bus().random(&mut bytes);
        let mut session = u32::from_le_bytes(bytes);
        while taken.contains(&session) {
            session = session.wrapping_add(1);
        }
        session
    }

    /// Starts a block afresh, with no partner.
    fn announce(&self, side: Side, session: u32, ring_len: u32) {
        use Word::{Mark, Partner, RingLen, Session, Version};
        for (word, value) in
            [(Session, 0), (Partner, 0), (Version, VERSION), (RingLen, ring_len), (Mark, MARK), (Session, session)]
        {
            self.set(side, word, value);
        }
    }

    fn join(&self, side: Side, partner: u32) {
        use Word::{Arming, Closed, Partner, Ping, Pong, Read, Written};
        for word in [Partner, Closed, Written, Read, Arming, Ping, Pong] {
            self.set(side, word, 0);
        }
        self.set(side, Partner, partner);
        self.bus().ring_doorbell();
    }

    /// Whether the peer of `side` is still a party to `pairing`.
    pub(super) fn is_paired(&self, side: Side, pairing: Pairing) -> bool {
        let (ours, theirs) =
            if side == Side::Host { (pairing.host, pairing.device) } else { (pairing.device, pairing.host) };
        self.get(side.peer(), Word::Partner) == ours && self.get(side.peer(), Word::Session) == theirs
    }

    /// On the device: announces a start, and returns the session.
    pub(super) fn start_device(&self) -> u32 {
        let session = self.new_session(Side::Device);
        self.set_current(0);
        self.announce(Side::Device, session, layout::longest_ring(self.len()));
        self.bus().ring_doorbell();
        session
    }

    /// On the device: whether the window still holds what `start_device` stored.
    pub(super) fn is_announced(&self, session: u32) -> bool {
        use Word::{Mark, RingLen, Session, Version};
        [(Mark, MARK), (Version, VERSION), (RingLen, layout::longest_ring(self.len())), (Session, session)]
            .into_iter()
            .all(|(word, value)| self.get(Side::Device, word) == value)
    }

    /// On the device: accepts the host's offer, if it has made a new one. `before` runs ahead of any sign of that.
    pub(super) fn accept_offer(&self, device: u32, before: impl FnOnce()) -> Option<Pairing> {
        let host = self.get(Side::Host, Word::Session);
        let pairing = Pairing { device, host, ring_len: layout::longest_ring(self.len()) };
        let is_new = host != 0
            && host != self.current()
            && self.is_paired(Side::Device, pairing)
            && self.get(Side::Host, Word::Mark) == MARK
            && self.get(Side::Host, Word::Version) == VERSION;
        is_new.then(|| {
            before();
            self.set_current(host);
            self.join(Side::Device, host);
            pairing
        })
    }

    /// On the host: keeps `pairing` on offer to the device's latest session, and says whether that has accepted.
    pub(super) fn make_offer(&self, pairing: &mut Pairing) -> Result<bool, Fault> {
        let device = self.get(Side::Device, Word::Session);
        let [mark, version, ring_len] =
            [Word::Mark, Word::Version, Word::RingLen].map(|word| self.get(Side::Device, word));
        if device == 0 || mark != MARK || self.get(Side::Device, Word::Session) != device {
            return Ok(false);
        }
        if version != VERSION {
            log::warn!("a window has layout version {version}, and we know only {VERSION}");
            return Err(Fault::Version);
        }
        if ring_len == 0 || ring_len % BLOCK != 0 || ring_len > layout::longest_ring(self.len()) {
            log::warn!("a device asks for rings of {ring_len} bytes in a window of {}", self.len());
            return Err(Fault::Protocol);
        }
        let offer = Pairing { device, ring_len, ..*pairing };
        // A device may clear the whole window as it starts, and then come up with the same session as before.
        if offer != *pairing || self.recall(Side::Host, Word::Session) != offer.host {
            *pairing = offer;
            self.announce(Side::Host, offer.host, ring_len);
            self.join(Side::Host, device);
        }
        Ok(self.is_paired(Side::Host, offer))
    }
}
