//! The shared state of a named address vector: a journal of its changes, in a memfd.
//!
//! Every process replays the journal into its own engine. An insert takes the lowest free index, so
//! all arrive at the same numbers.
//!
//! Version 1 is a header (`RFABAV`, the version as two bytes, the record count as eight in host
//! order) and then records of 24 bytes, little-endian: the kind (4 or 6 inserts an address of that
//! IP version, 1 removes), a zero, the port, the scope or the index to remove, and the IP address.

mod holders;
mod memory;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::unix::fs::FileExt;

use holders::{Directory, Notice};
use memory::Count;

const MAGIC: [u8; 8] = *b"RFABAV\x01\x00";
const HEADER: u64 = 16;
const RECORD: usize = 24;
/// Bounds the journal at 96 MiB.
const MOST_CHANGES: u64 = 1 << 22;

/// One change to an address vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Insert(SocketAddr),
    Remove(u32),
}

/// One process's view of a journal.
#[derive(Debug)]
pub(super) struct Journal {
    // Withdrawn before the file that it names is closed.
    _notice: Notice,
    file: File,
    count: Count,
    replayed: u64,
}

impl Journal {
    /// Joins the journal that a live process of this user holds under `name`, or else starts one.
    pub(super) fn open(name: &str, may_create: bool) -> io::Result<Self> {
        let directory = Directory::lock(name)?;
        let file = match directory.find()? {
            Some(file) => file,
            None if may_create => {
                let file = memory::create(directory.file_name(), HEADER)?;
                file.write_all_at(&MAGIC, 0)?;
                file
            }
            None => return Err(io::Error::new(ErrorKind::NotFound, format!("no address vector is named {name:?}"))),
        };
        let mut header = [0; HEADER as usize];
        file.read_exact_at(&mut header, 0)?;
        if !header.starts_with(&MAGIC) {
            return Err(io::Error::new(ErrorKind::InvalidData, "the named address vector has another version"));
        }
        Ok(Self { _notice: directory.announce(&file)?, count: Count::map(&file)?, file, replayed: 0 })
    }

    /// The oldest change that this process has not [replayed](Self::advance).
    pub(super) fn pending(&self) -> io::Result<Option<Change>> {
        if self.replayed >= self.count.get().min(MOST_CHANGES) {
            return Ok(None);
        }
        let mut record = [0; RECORD];
        self.file.read_exact_at(&mut record, self.offset())?;
        let corrupt = || io::Error::new(ErrorKind::InvalidData, "the named address vector is corrupt");
        decode(record).map(Some).ok_or_else(corrupt)
    }

    pub(super) fn advance(&mut self) {
        self.replayed += 1;
    }

    /// Keeps other writers out until `unlock`, or this process's death.
    pub(super) fn lock(&self) -> io::Result<()> {
        loop {
            match self.file.lock() {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) fn unlock(&self) {
        // It fails only for a bad descriptor.
        _ = self.file.unlock();
    }

    /// Publishes a change that this process has made. It must hold the lock, with nothing pending.
    pub(super) fn append(&mut self, change: Change) -> io::Result<()> {
        if self.replayed >= MOST_CHANGES {
            return Err(io::Error::new(ErrorKind::OutOfMemory, "the named address vector has had too many changes"));
        }
        self.file.write_all_at(&encode(change), self.offset())?;
        self.advance();
        self.count.set(self.replayed);
        Ok(())
    }

    fn offset(&self) -> u64 {
        HEADER + self.replayed * RECORD as u64
    }
}

fn encode(change: Change) -> [u8; RECORD] {
    let (kind, port, number, ip) = match change {
        Change::Remove(index) => (1, 0, index, [0; 16]),
        Change::Insert(SocketAddr::V4(name)) => (4, name.port(), 0, name.ip().to_ipv6_compatible().octets()),
        Change::Insert(SocketAddr::V6(name)) => (6, name.port(), name.scope_id(), name.ip().octets()),
    };
    let mut record = [0; RECORD];
    record[0] = kind;
    record[2..4].copy_from_slice(&port.to_le_bytes());
    record[4..8].copy_from_slice(&number.to_le_bytes());
    record[8..].copy_from_slice(&ip);
    record
}

fn decode(record: [u8; RECORD]) -> Option<Change> {
    let port = u16::from_le_bytes(*record[2..].first_chunk()?);
    let number = u32::from_le_bytes(*record[4..].first_chunk()?);
    match record[0] {
        1 => Some(Change::Remove(number)),
        4 => Some(Change::Insert(SocketAddr::new(IpAddr::V4(Ipv4Addr::from(*record.last_chunk::<4>()?)), port))),
        6 => Some(Change::Insert(SocketAddrV6::new((*record.last_chunk::<16>()?).into(), port, 0, number).into())),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_version_1_keep_their_bytes() {
        let golden: [(Change, &[u8; RECORD]); 3] = [
            (Change::Remove(0x0102), b"\x01\0\0\0\x02\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"),
            (
                Change::Insert("127.0.0.9:258".parse().unwrap()),
                b"\x04\0\x02\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x7f\0\0\x09",
            ),
            (
                Change::Insert("[fe80::1%3]:7".parse().unwrap()),
                b"\x06\0\x07\0\x03\0\0\0\xfe\x80\0\0\0\0\0\0\0\0\0\0\0\0\0\x01",
            ),
        ];
        for (change, bytes) in golden {
            assert_eq!(&encode(change), bytes);
            assert_eq!(decode(*bytes), Some(change));
        }
        assert_eq!(decode([0; RECORD]), None);
    }
}
