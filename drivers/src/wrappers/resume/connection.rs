//! One inner link, read and written as records.

use ringfab_core::Fault;
use ringfab_core::link::Inbound;

use super::record::{HEADER, Record};
use crate::wrappers::Inner;

/// The longest head that can share a write with a header. No frame has a longer one.
pub(super) const MAX_HEAD: usize = 248;

/// So many bytes of empty records may go before a long one.
const PADDING: usize = 4 * HEADER;

pub(super) struct Connection {
    pub(super) inner: Inner,
    header: [u8; HEADER],
    header_len: usize,
    /// The bytes of the current record that are still to be read.
    unread: usize,
    /// Headers, or the end of one, that the inner link has yet to take.
    pending: Vec<u8>,
    /// The bytes of the last record that are still to be written.
    unwritten: usize,
}

impl Connection {
    pub(super) fn new(inner: Inner) -> Self {
        Self { inner, header: [0; HEADER], header_len: 0, unread: 0, pending: Vec::new(), unwritten: 0 }
    }

    /// The next record, if its header is at hand and the last one's data has been read.
    #[inline]
    pub(super) fn next_record(&mut self) -> Result<Option<Record>, Fault> {
        while self.unread == 0 {
            let count = self.inner.input().copy_to(&mut self.header[self.header_len..]);
            if count == 0 {
                break;
            }
            self.inner.consume(count);
            self.header_len = (self.header_len + count) % HEADER;
            if self.header_len == 0 {
                let record = Record::parse(self.header)?;
                if let Record::Data(len, _) = record {
                    self.unread = len;
                }
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// The same, asking the device.
    pub(super) fn fetch_record(&mut self) -> Result<Option<Record>, Fault> {
        self.inner.fetch()?;
        self.next_record()
    }

    #[inline]
    pub(super) fn is_in_data(&self) -> bool {
        self.unread > 0
    }

    #[inline]
    pub(super) fn data(&mut self) -> Inbound<'_> {
        if self.is_in_data() { self.inner.input().split(self.unread).0 } else { Inbound::EMPTY }
    }

    #[inline]
    pub(super) fn consume(&mut self, count: usize) {
        self.inner.consume(count);
        self.unread -= count;
    }

    pub(super) fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        let most = self.unread.min(into.len());
        self.inner.read(&mut into[..most]).inspect(|count| self.unread -= count)
    }

    /// Whether every record has been written whole.
    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        self.unwritten == 0 && self.pending.is_empty()
    }

    /// Queues a header. The last record's data must have been written.
    pub(super) fn begin(&mut self, record: Record) {
        debug_assert_eq!(self.unwritten, 0);
        self.pending.extend(record.to_bytes());
        if let Record::Data(len, _) = record {
            self.unwritten = len;
        }
    }

    /// Goes on with what was begun, whose data goes on with `run`. Says how much of that went; `None` if nothing did.
    pub(super) fn go_on(&mut self, run: &[u8]) -> Option<usize> {
        let count = self.inner.write(&self.pending, &run[..run.len().min(self.unwritten)]);
        let of_data = count.saturating_sub(self.pending.len());
        self.pending.drain(..count - of_data);
        self.unwritten -= of_data;
        (count > 0).then_some(of_data)
    }

    /// Sends on records that have no data.
    pub(super) fn flush(&mut self) {
        while !self.pending.is_empty() && self.go_on(&[]).is_some() {}
        self.inner.flush();
    }

    /// Offers a whole record. The connection must be clear.
    #[inline]
    pub(super) fn write_whole(&mut self, record: Record, head: &[u8], body: &[u8]) -> bool {
        let mut start = [0; HEADER + MAX_HEAD];
        start[..HEADER].copy_from_slice(&record.to_bytes());
        start[HEADER..][..head.len()].copy_from_slice(head);
        self.inner.write_whole(&start[..HEADER + head.len()], body)
    }

    /// Begins a record straight from the caller's memory, and says how much of its data went. After `None` nothing has
    /// changed. The connection must be clear.
    pub(super) fn write(&mut self, record: Record, head: &[u8], body: &[u8]) -> Option<usize> {
        let mut start = [0; PADDING + HEADER + MAX_HEAD];
        let headers = HEADER + padding_for(HEADER + head.len(), body);
        start[..headers].as_chunks_mut().0.fill(record.without_data().to_bytes());
        start[headers - HEADER..headers].copy_from_slice(&record.to_bytes());
        start[headers..][..head.len()].copy_from_slice(head);
        let count = self.inner.write(&start[..headers + head.len()], body);
        (count > 0).then(|| {
            let of_data = count.saturating_sub(headers);
            self.pending.extend(&start[count - of_data..headers]);
            self.unwritten = head.len() + body.len() - of_data;
            of_data
        })
    }
}

/// The kernel often starts a send on a fresh page. AMD's processors then copy fifteen times slower if the body lands
/// less than 32 bytes further into its page than it lies in the caller's, as it would from a large allocation.
fn padding_for(before: usize, body: &[u8]) -> usize {
    let ahead = before.wrapping_sub(body.as_ptr().addr()) % 4096;
    if body.len() >= 4096 && (1..PADDING).contains(&ahead) { PADDING } else { 0 }
}
