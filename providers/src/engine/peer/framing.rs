//! The frame that is being read from a link, and the one that is being written to it.

use ringfab_core::Fault;
use ringfab_core::link::Link;
use zerocopy::IntoBytes;

use crate::engine::debts::KEEPS_DEBTS;
use crate::engine::op::OpId;
use crate::wire::frame::{HEADER, Head, Header};

/// The body of a frame: the operation that it belongs to, and how many bytes are to come.
#[derive(Clone, Copy)]
pub(crate) struct Carried {
    pub(crate) op: OpId,
    pub(crate) left: u64,
}

/// It is in a head or in a body, never both.
pub(crate) struct Reader {
    body: Option<Carried>,
    wants_ack: bool,
    /// The looks in a row that found no new byte of a body, and the stalls so far.
    quiet_looks: u8,
    stalls: u8,
    #[cfg(not(target_os = "none"))]
    is_diverted: bool,
    /// `head` is whole, and waits to be handled. The reader counts as diverted meanwhile.
    #[cfg(not(target_os = "none"))]
    is_paused: bool,
    head: Head,
}

#[cfg(not(target_os = "none"))]
impl Reader {
    /// Stands for the length of no head while it is diverted. It is then never between frames, so the fast paths decline.
    const DIVERTED: u8 = u8::MAX;

    pub(crate) fn divert(&mut self) {
        self.is_diverted = true;
        if self.head.len == 0 {
            self.head.len = Self::DIVERTED;
        }
    }

    pub(crate) fn undivert(&mut self) {
        self.is_diverted = false;
        if self.head.len == Self::DIVERTED {
            self.head.len = 0;
        }
    }

    pub(crate) fn pause(&mut self, head: &Head) {
        (self.head, self.is_diverted, self.is_paused) = (*head, true, true);
    }

    pub(crate) fn paused_at(&self) -> Option<Head> {
        self.is_paused.then_some(self.head)
    }

    pub(crate) fn unpause(&mut self) {
        (self.head.len, self.is_diverted, self.is_paused) = (0, false, false);
    }

    /// Makes way for the body of a frame that was set aside.
    pub(crate) fn suspend_body(&mut self) -> (Option<Carried>, bool) {
        (self.body.take(), self.wants_ack)
    }

    pub(crate) fn resume_body(&mut self, suspended: (Option<Carried>, bool)) {
        (self.body, self.wants_ack) = suspended;
    }
}

#[cfg(not(target_os = "none"))]
const _: () = assert!(crate::wire::frame::MAX_HEAD < Reader::DIVERTED as usize);

impl Reader {
    pub(super) const IDLE: Self = Self {
        body: None,
        wants_ack: false,
        quiet_looks: 0,
        stalls: 0,
        #[cfg(not(target_os = "none"))]
        is_diverted: false,
        #[cfg(not(target_os = "none"))]
        is_paused: false,
        head: Head::EMPTY,
    };

    #[inline]
    pub(crate) fn is_between_frames(&self) -> bool {
        self.body.is_none() && self.head.len == 0
    }

    #[inline]
    pub(crate) fn body(&self) -> Option<Carried> {
        self.body
    }

    /// How long the head is, as far as the bytes so far tell.
    fn head_len(&self) -> Result<usize, Fault> {
        if usize::from(self.head.len) < HEADER { Ok(HEADER) } else { self.head.header().head_len() }
    }

    /// The kind of the head that is being read, or is next.
    pub(crate) fn next_kind(&self, link: &mut impl Link) -> Option<u8> {
        let start = if self.head.len > 0 { Some([self.head.bytes[0]]) } else { link.input().first() };
        start.filter(|_| self.body.is_none()).map(|[kind]| kind)
    }

    /// Reads some of a head, and says whether there was any. A whole one is put in `whole`.
    #[inline]
    pub(crate) fn read_head(&mut self, link: &mut impl Link, whole: &mut Option<Head>) -> Result<bool, Fault> {
        let (have, need) = (usize::from(self.head.len), self.head_len()?);
        let count = link.input().copy_to(&mut self.head.bytes[have..need]);
        if count == 0 {
            return Ok(false);
        }
        link.consume(count);
        self.head.len += count as u8;
        if have + count == self.head_len()? {
            *whole = Some(self.head);
            self.head.len = 0;
        }
        Ok(true)
    }

    /// Whether its peer's frames are being set aside.
    #[inline(always)]
    pub(crate) fn is_diverted(&self) -> bool {
        core::cfg_select! {
            target_os = "none" => { false }
            _ => { self.is_diverted }
        }
    }

    pub(crate) fn expect_body(&mut self, op: OpId, len: u64, wants_ack: bool) {
        (self.body, self.wants_ack) = (Some(Carried { op, left: len }), wants_ack);
    }

    pub(super) fn forget(&mut self, op: OpId) {
        self.body.take_if(|body| body.op == op);
    }

    #[inline]
    pub(crate) fn note_headway(&mut self) {
        self.quiet_looks = 0;
    }

    /// Whether the payloads have stopped for long enough. Each time takes twice as long, so a slow sender gets through.
    pub(crate) fn look_for_stall(&mut self) -> bool {
        self.quiet_looks += 1;
        let is_stalled = self.quiet_looks > 2 << self.stalls;
        if is_stalled {
            (self.quiet_looks, self.stalls) = (0, (self.stalls + 1).min(6));
        }
        is_stalled
    }

    /// Notes that `count` bytes of the body are in. After the last, says whether it is to be acknowledged.
    pub(crate) fn advance(&mut self, count: usize) -> Option<bool> {
        self.body.as_mut()?.left -= count as u64;
        self.body.take_if(|body| body.left == 0).map(|_| self.wants_ack)
    }
}

/// How far an orderly close has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shutdown {
    NotDue,
    Due,
    /// The goodbye has to wait, and the peer has been told that it is due.
    Announced,
    /// The goodbye is the last frame.
    Started,
}

/// One frame is written whole before the next is started.
pub(crate) struct Writer {
    /// Its operation is in no list meanwhile.
    body: Option<Carried>,
    head_sent: u8,
    /// Data goes before requests this time.
    prefers_data: bool,
    shutdown: Shutdown,
    /// The bytes written since the last that was reported as sent. The largest value is for no such byte.
    unpromised: u32,
    head: Head,
}

impl Writer {
    pub(super) const IDLE: Self = Self {
        body: None,
        head_sent: 0,
        prefers_data: false,
        shutdown: Shutdown::NotDue,
        unpromised: u32::MAX,
        head: Head::EMPTY,
    };

    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.head.len != 0
    }

    #[inline]
    pub(crate) fn body(&self) -> Option<Carried> {
        self.body
    }

    #[inline]
    pub(crate) fn shutdown(&self) -> Shutdown {
        self.shutdown
    }

    pub(crate) fn begin_shutdown(&mut self) {
        if self.shutdown == Shutdown::NotDue {
            self.shutdown = Shutdown::Due;
        }
    }

    pub(crate) fn announce_shutdown(&mut self) {
        self.start(&Header::new(crate::wire::frame::CLOSING, 0, 0));
        self.shutdown = Shutdown::Announced;
    }

    pub(crate) fn start_goodbye(&mut self) {
        self.start(&Header::new(crate::wire::frame::GOODBYE, 0, 0));
        self.shutdown = Shutdown::Started;
    }

    /// The caller takes all that has been written so far for sent.
    #[inline(always)]
    pub(crate) fn promise(&mut self) {
        if KEEPS_DEBTS {
            self.unpromised = 0;
        }
    }

    /// How many of the link's [undelivered](Link::undelivered) bytes must still arrive to keep that promise.
    pub(crate) fn promised_among(&mut self, undelivered: Option<usize>) -> u32 {
        if undelivered == Some(0) {
            self.unpromised = u32::MAX;
        }
        let among = |count| u32::try_from(count).unwrap_or(u32::MAX).saturating_sub(self.unpromised);
        undelivered.map_or(u32::from(self.unpromised != u32::MAX), among)
    }

    /// Whether the peer has read every message that was reported as sent, given the link's `unread` bytes.
    #[inline(always)]
    pub(crate) fn is_read(&mut self, unread: impl FnOnce() -> usize) -> bool {
        if self.unpromised != u32::MAX && unread() <= self.unpromised as usize {
            self.unpromised = u32::MAX;
        }
        self.unpromised == u32::MAX
    }

    /// Whether it is the turn of data, and not of a request. They alternate.
    pub(crate) fn next_turn(&mut self) -> bool {
        self.prefers_data ^= true;
        self.prefers_data
    }

    pub(crate) fn start(&mut self, header: &Header) -> &mut Head {
        self.head.start(header);
        &mut self.head
    }

    pub(crate) fn carry(&mut self, op: OpId, len: u64) {
        self.body = Some(Carried { op, left: len });
    }

    pub(super) fn forget(&mut self, op: OpId) {
        self.body.take_if(|body| body.op == op);
    }

    /// Offers the link a whole frame, between two others. After `false` nothing has changed.
    #[inline(always)]
    pub(crate) fn write_whole(&mut self, link: &mut impl Link, head: &[u8], body: &[u8]) -> bool {
        self.count_if(link.write_whole(head, body), head.len() + body.len())
    }

    /// The same, for the answer to a frame that has just come.
    #[inline(always)]
    pub(crate) fn write_answer(&mut self, link: &mut impl Link, head: &[u8], body: &[u8]) -> bool {
        self.count_if(link.write_answer(head, body), head.len() + body.len())
    }

    #[inline(always)]
    fn count_if(&mut self, is_taken: bool, len: usize) -> bool {
        if is_taken {
            self.unpromised = self.unpromised.saturating_add(len as u32);
        }
        is_taken
    }

    /// Writes an answer whose body fits a head. If the link does not take it whole, the writer is busy with it.
    #[inline(always)]
    pub(crate) fn write_or_start(&mut self, link: &mut impl Link, header: Header, body: &[u8]) {
        if !self.write_answer(link, header.to_words().as_bytes(), body) {
            core::hint::cold_path();
            self.start(&{ header }).append(body);
        }
    }

    /// Offers the link the rest of the head, then `body`. Says how many bytes it took, and how many of `body`.
    #[inline]
    pub(crate) fn write(&mut self, link: &mut impl Link, body: &[u8]) -> (usize, usize) {
        let head = &self.head.bytes[usize::from(self.head_sent)..usize::from(self.head.len)];
        let count = link.write(head, body);
        if KEEPS_DEBTS {
            self.unpromised = self.unpromised.saturating_add(count as u32);
        }
        let of_body = count.saturating_sub(head.len());
        self.head_sent += (count - of_body) as u8;
        let left = self.body.as_mut().map_or(0, |body| {
            body.left -= of_body as u64;
            body.left
        });
        if self.head_sent == self.head.len && left == 0 {
            (self.head.len, self.head_sent, self.body) = (0, 0, None);
        }
        (count, of_body)
    }
}
