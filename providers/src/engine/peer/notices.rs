//! What the event queue has yet to hear about a peer.

use ringfab_core::Fault;

use crate::table::{Cell, CellId, Cells, Cursor};
use crate::{EndpointKind, EventKind, Store};

/// The cell with the private data of a connection, and its length.
type PrivateData = (Option<CellId>, u16);

/// Ups and downs alternate, so at most two are pending.
pub(crate) struct Notices {
    /// `None` is up, and a fault is down.
    pending: [Option<Option<Fault>>; 2],
    was_up: bool,
    is_down: bool,
    /// Ours while we dial, and then the answer's.
    private_data: PrivateData,
    has_answer: bool,
}

impl Notices {
    pub(super) const fn new() -> Self {
        let pending = [None; 2];
        Self { pending, was_up: false, is_down: false, private_data: (None, 0), has_answer: false }
    }

    pub(crate) fn private_data(&self) -> PrivateData {
        self.private_data
    }

    pub(crate) fn keep_private_data(&mut self, cells: &mut Cells<impl Store<Cell>>, cell: Option<CellId>, data: &[u8]) {
        let len = if cell.is_some() { data.len() } else { 0 };
        cells.walk(&mut Cursor::at_start(cell), len, |_, piece| piece.copy_from_slice(data));
        self.private_data = (cell, len as u16);
    }

    pub(crate) fn keep_answer(&mut self, cells: &mut Cells<impl Store<Cell>>, data: &[u8]) {
        self.keep_private_data(cells, self.private_data.0, data);
        self.has_answer = true;
    }

    pub(crate) fn take_private_data(&mut self) -> Option<CellId> {
        core::mem::take(&mut self.private_data).0
    }

    pub(super) fn note_open(&mut self) {
        self.was_up = true;
    }

    /// With two pending already, this one undoes the second.
    pub(crate) fn record(&mut self, change: Option<Fault>) {
        self.is_down = change.is_some();
        match &mut self.pending {
            [first @ None, _] => *first = Some(change),
            [_, second @ None] => *second = Some(change),
            [_, second] => *second = None,
        }
    }

    /// Records that we have ended a connection, unless its end is known.
    pub(crate) fn record_abort(&mut self) {
        if !self.is_down {
            self.record(Some(if self.was_up { Fault::Closed } else { Fault::Canceled }));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pending[0].is_none()
    }

    /// The next event for an endpoint of this kind, with its data.
    pub(crate) fn first(&self, kind: EndpointKind) -> Option<(EventKind, PrivateData)> {
        let (answer, none) = (if self.has_answer { self.private_data } else { (None, 0) }, (None, 0));
        Some(match (kind, self.pending[0]?) {
            (EndpointKind::Connected, None) => (EventKind::Connected, answer),
            (EndpointKind::Connected, Some(fault)) if self.was_up => (EventKind::Shutdown(fault), none),
            (EndpointKind::Connected, Some(fault)) => (EventKind::ConnectFailed(fault), answer),
            (_, None) => (EventKind::PeerUp, none),
            (_, Some(fault)) => (EventKind::PeerDown(fault), none),
        })
    }

    pub(crate) fn remove_first(&mut self) {
        self.pending = [self.pending[1], None];
    }
}
