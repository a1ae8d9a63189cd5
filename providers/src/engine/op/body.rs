//! The bytes that an operation moves over a link, and how far they have got.

use ringfab_core::link::{Exposure, Inbound, Link};

use crate::Store;
use crate::buffer::Buffer;
use crate::table::{Cell, CellId, Cells, Cursor};

/// An [`Exposure`] with less padding around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed(4))]
pub(crate) struct Packed(pub(crate) Exposure);

/// How the bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Path {
    Frames,
    /// In frames, because the target's device would not move them.
    Declined,
    /// The peer's device moves them, and our memory is registered for that.
    Registered(Packed),
    /// Our device is to move them, to or from this memory of the peer's.
    Offered(Packed),
    /// Our device is moving them.
    Moving,
}

/// While it has a copy, that is what is read and written, and not the buffer.
pub(crate) struct Body {
    pub(crate) buffer: Buffer,
    copy: Option<CellId>,
    cursor: Cursor,
    pub(crate) len: u64,
    done: u64,
    /// The peer's id for its half of the operation.
    pub(crate) remote_id: u64,
    pub(crate) path: Path,
}

impl Body {
    #[inline]
    pub(crate) fn new(buffer: Buffer, len: u64, copy: Option<CellId>) -> Self {
        Self { buffer, copy, cursor: Cursor::at_start(copy), len, done: 0, remote_id: 0, path: Path::Frames }
    }

    pub(crate) fn done(&self) -> u64 {
        self.done
    }

    /// How much of it fits the buffer.
    pub(crate) fn stored_len(&self) -> u64 {
        self.len.min(self.buffer.len() as u64)
    }

    pub(crate) fn copy(&self) -> Option<CellId> {
        self.copy
    }

    pub(crate) fn take_copy(&mut self) -> Option<CellId> {
        self.copy.take()
    }

    pub(crate) fn set_copy(&mut self, copy: Option<CellId>) {
        self.copy = copy;
        self.rewind();
    }

    /// Moves what has come so far from the buffer to a copy, where the rest will go too.
    pub(crate) fn move_to_copy(&mut self, cells: &mut Cells<impl Store<Cell>>, copy: Option<CellId>) {
        (self.copy, self.cursor) = (copy, Cursor::at_start(copy));
        cells.walk(&mut self.cursor, self.done as usize, |offset, piece| self.buffer.gather(offset, piece));
    }

    /// Moves the buffer's bytes to a copy, from which the rest will be sent.
    pub(crate) fn send_from_copy(&mut self, cells: &mut Cells<impl Store<Cell>>, copy: Option<CellId>) {
        (self.copy, self.cursor) = (copy, Cursor::at_start(copy));
        self.fill_copy(cells, &[self.buffer]);
        cells.walk(&mut self.cursor, self.done as usize, |_, _| {});
    }

    pub(crate) fn rewind(&mut self) {
        (self.done, self.cursor) = (0, Cursor::at_start(self.copy));
    }

    /// Fills the copy with these buffers, one after the other.
    pub(crate) fn fill_copy(&self, cells: &mut Cells<impl Store<Cell>>, buffers: &[Buffer]) {
        let mut at = Cursor::at_start(self.copy);
        for buffer in buffers {
            cells.walk(&mut at, buffer.len(), |offset, piece| buffer.gather(offset, piece));
        }
    }

    /// The next run of bytes to send. [`Body::advance`] moves past it.
    pub(crate) fn unsent<'a>(&'a self, cells: &'a Cells<impl Store<Cell>>, most: usize) -> &'a [u8] {
        if self.copy.is_some() { cells.piece(self.cursor, most) } else { self.buffer.piece(self.done as usize, most) }
    }

    /// Where the next bytes can be read to, with no step in between. [`Body::advance`] moves past them.
    pub(crate) fn room(&mut self, most: usize) -> &mut [u8] {
        let offset = usize::try_from(self.done).ok().filter(|_| self.copy.is_none());
        self.buffer.piece_mut(offset.unwrap_or(usize::MAX), most)
    }

    pub(crate) fn advance(&mut self, cells: &Cells<impl Store<Cell>>, count: usize) {
        self.done += count as u64;
        if self.copy.is_some() {
            cells.advance(&mut self.cursor, count);
        }
    }

    /// Takes in the next bytes. What does not fit the buffer is dropped.
    pub(crate) fn absorb(&mut self, cells: &mut Cells<impl Store<Cell>>, input: Inbound<'_>) {
        if self.copy.is_some() {
            cells.walk(&mut self.cursor, input.len(), |offset, piece| _ = input.split(offset).1.copy_to(piece));
        } else {
            self.buffer.scatter(usize::try_from(self.done).unwrap_or(usize::MAX), input);
        }
        self.done += input.len() as u64;
    }

    /// Closes our memory to the peer's device.
    pub(crate) fn deregister(&mut self, link: &mut impl Link) {
        if let (Path::Registered(Packed(exposure)), Some(device)) = (self.path, link.direct()) {
            self.path = Path::Frames;
            device.conceal(exposure);
        }
    }
}
