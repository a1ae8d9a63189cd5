//! The records in which a link's socket carries bytes that the device cannot take. docs/verbs-wire.md has the format.
//!
//! Records come in runs. Each says how many of the device's sends precede it, and the send that follows a run is marked
//! and not read before the run's end, which is a record of no bytes.

use std::collections::VecDeque;

use ringfab_core::link::Link;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::tcp::TcpLink;

const HEADER: usize = size_of::<Header>();
/// With its header it fits a TCP link's own buffer.
pub(super) const LONGEST: usize = 4096 - HEADER;
/// How many of the latest records are remembered, to tell which bytes the peer lacks.
const REMEMBERED: usize = 64;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    sends: U32,
    len: U32,
}

/// How much of the stream the device has been given.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Posted {
    pub(super) sends: u32,
    pub(super) bytes: u64,
}

#[derive(Default)]
pub(super) struct Outbound {
    /// What precedes the run whose end is not written yet.
    run: Option<Posted>,
    is_end_due: bool,
    carried: u64,
    /// The length of each record, and its place in the stream.
    latest: VecDeque<(usize, u64)>,
}

impl Outbound {
    pub(super) fn has_run(&self) -> bool {
        self.run.is_some()
    }

    pub(super) fn is_used(&self) -> bool {
        self.is_end_due || !self.latest.is_empty()
    }

    /// Writes one record of 1 to [`LONGEST`] bytes, or nothing.
    pub(super) fn write(&mut self, tcp: &mut TcpLink, posted: Posted, head: &[u8], body: &[u8]) -> bool {
        let is_taken = self.settle(tcp, posted) && self.put(tcp, posted, head, body);
        if is_taken {
            self.run = Some(posted);
        }
        is_taken
    }

    /// Makes an end due, whether or not there was a record.
    pub(super) fn end(&mut self) {
        self.is_end_due = true;
    }

    /// Ends a run that the device's sends have followed. `false` if the socket has no room for that.
    pub(super) fn settle(&mut self, tcp: &mut TcpLink, posted: Posted) -> bool {
        self.is_end_due |= self.run.is_some_and(|run| run != posted);
        if self.is_end_due && self.put(tcp, self.run.unwrap_or_default(), &[], &[]) {
            (self.run, self.is_end_due) = (None, false);
        }
        !self.is_end_due
    }

    fn put(&mut self, tcp: &mut TcpLink, posted: Posted, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        let start = [Header { sends: posted.sends.into(), len: (len as u32).into() }.as_bytes(), head].concat();
        if !(tcp.write_whole(&start, body) || tcp.flush() && tcp.write_whole(&start, body)) {
            return false;
        }
        if self.latest.len() == REMEMBERED {
            self.latest.pop_front();
        }
        self.latest.push_back((len, posted.bytes + self.carried));
        self.carried += len as u64;
        true
    }

    /// How many of the stream's last bytes the peer cannot read until more of the socket's have reached it.
    pub(super) fn undelivered(&self, tcp: &mut TcpLink, posted: Posted) -> usize {
        let end = posted.bytes + self.carried;
        let mut first = self.run.map_or(end, |run| run.bytes + self.carried);
        let mut lacking = if self.is_used() { tcp.undelivered().unwrap_or(0) } else { 0 };
        for &(len, place) in self.latest.iter().rev() {
            if lacking > 0 {
                first = place + len.saturating_sub(lacking) as u64;
                lacking = lacking.saturating_sub(HEADER + len);
            }
        }
        // The headers of forgotten records count too. Before the first record there was only the handshake.
        (end - first.saturating_sub(lacking as u64)) as usize
    }
}

/// What the socket's input holds next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    Nothing,
    Bytes(usize),
    End,
    /// A record that follows sends which are not consumed yet.
    Early,
}

#[derive(Default)]
pub(super) struct Inbound {
    /// Its length goes down as the record is consumed.
    header: Header,
    filled: usize,
    is_in_run: bool,
}

impl Inbound {
    pub(super) fn is_in_run(&self) -> bool {
        self.is_in_run
    }

    /// Makes no system call. `consumed` counts the device's sends. An end is told once.
    pub(super) fn next(&mut self, tcp: &mut TcpLink, consumed: u32) -> Next {
        let count = tcp.input().copy_to(&mut self.header.as_mut_bytes()[self.filled..]);
        tcp.consume(count);
        self.filled += count;
        if self.filled < HEADER {
            return Next::Nothing;
        }
        if self.header.sends.get() != consumed {
            return Next::Early;
        }
        let left = self.header.len.get() as usize;
        self.is_in_run = left > 0;
        match left.min(tcp.input().len()) {
            0 if left > 0 => Next::Nothing,
            0 => {
                self.filled = 0;
                Next::End
            }
            count => Next::Bytes(count),
        }
    }

    /// Whether a whole or partial header waits.
    pub(super) fn has_header(&self) -> bool {
        self.filled > 0
    }

    /// `count` is at most what [`next`](Self::next) found.
    pub(super) fn consume(&mut self, tcp: &mut TcpLink, count: usize) {
        tcp.consume(count);
        self.header.len -= count as u32;
        if self.header.len == 0 {
            self.filled = 0;
        }
    }
}

#[test]
fn a_header_is_pinned() {
    assert_eq!(Header { sends: 0x0102.into(), len: 3.into() }.as_bytes(), [2, 1, 0, 0, 3, 0, 0, 0]);
}
