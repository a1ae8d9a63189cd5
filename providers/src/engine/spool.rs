//! The frames of peers that wait for a region, kept as they came.

use super::op::PeerId;
use crate::Storage;
use crate::table::{Id, ObjectSlab, PerPeer, Slab, grow_to, ids};
use crate::wire::frame::Head;
use crate::{Limits, Store};

ids! {
    PieceId,
}

/// A frame's head, or as much of its body as fits in the same room.
struct Piece {
    bytes: Head,
    next: Option<PieceId>,
}

/// One peer's pieces.
#[derive(Default)]
struct Line {
    ends: Option<(PieceId, PieceId)>,
    /// The bytes of the last frame's body that have yet to come.
    left: u64,
}

/// It holds at most [`Limits::unexpected_bytes`], beside one head for each peer. The rest stays in the links.
pub(super) struct Spool<S: Storage> {
    pieces: ObjectSlab<S, PieceId, Piece>,
    count: usize,
    lines: PerPeer<S, Line>,
}

impl<S: Storage> Spool<S> {
    pub(super) const fn new() -> Self {
        Self { pieces: Slab::new(), count: 0, lines: Store::EMPTY }
    }

    /// Whether the next piece of a peer that has some will be taken.
    pub(super) fn has_room(&mut self, limits: &Limits) -> bool {
        self.count < limits.unexpected_bytes / size_of::<Piece>() && self.pieces.reserve().is_some()
    }

    /// Adds a piece, after which `left` bytes of its frame are to come. `None` if there is no memory.
    pub(super) fn push(&mut self, peer: PeerId, bytes: Head, left: u64) -> Option<()> {
        let line = grow_to(&mut self.lines, peer.index(), Line::default)?;
        let id = self.pieces.insert(Piece { bytes, next: None })?;
        line.ends.into_iter().for_each(|(_, last)| self.pieces[last].next = Some(id));
        *line = Line { ends: Some((line.ends.map_or(id, |(first, _)| first), id)), left };
        self.count += 1;
        Some(())
    }

    /// The bytes of the peer's last frame that have yet to come.
    pub(super) fn left(&self, peer: PeerId) -> u64 {
        self.lines.get(peer.index()).map_or(0, |line| line.left)
    }

    pub(super) fn first(&self, peer: PeerId) -> Option<Head> {
        Some(self.pieces[self.lines.get(peer.index())?.ends?.0].bytes)
    }

    pub(super) fn pop(&mut self, peer: PeerId) -> Option<Head> {
        let line = self.lines.get_mut(peer.index())?;
        let (first, last) = line.ends?;
        let piece = self.pieces.remove(first)?;
        line.ends = piece.next.map(|next| (next, last));
        self.count -= 1;
        if self.count == 0 {
            self.pieces = Slab::new();
        }
        Some(piece.bytes)
    }

    pub(super) fn clear(&mut self, peer: PeerId) {
        while self.pop(peer).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::Small;

    #[test]
    fn each_peer_keeps_its_order() {
        let (mut spool, [one, two]) = (Spool::<Small>::new(), [0, 1].map(PeerId::at));
        spool.push(one, Head { len: 1, ..Head::EMPTY }, 5).unwrap();
        spool.push(two, Head { len: 2, ..Head::EMPTY }, 0).unwrap();
        assert_eq!(spool.pop(two).map(|piece| piece.len), Some(2));
        spool.push(one, Head { len: 3, ..Head::EMPTY }, 2).unwrap();
        assert_eq!((spool.left(one), spool.first(two).is_none()), (2, true));
        assert_eq!([(); 3].map(|()| spool.pop(one).map(|piece| piece.len)), [Some(1), Some(3), None]);
    }
}
