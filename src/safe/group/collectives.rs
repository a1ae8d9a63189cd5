//! The algorithms, as sequences of steps.
//!
//! Every operation begins with the same butterfly, in which each member hears from all others at some remove. So
//! members whose calls differ still meet and find that out, and none ends an operation that another has not begun.
//! Short data rides on the butterfly, and long data then goes round the ring.

use std::ops::Range;

use super::GroupError;
use super::call::Call;
use super::channel::{Channel, Manner, Merge, Turn};
use super::reduce::{Kernel, kernel};

/// The most bytes in one message, so that a piece is still in the cache when it is passed on.
const PIECE: usize = 512 << 10;
/// An all-reduce goes round the ring once each member's share is longer than this.
const SHORT_SHARE: usize = 8 << 10;

/// One exchange of the butterfly. Each side speaks for a run of ranks, or is silent.
struct Round {
    peer: usize,
    ours: Option<Range<usize>>,
    theirs: Option<Range<usize>>,
}

/// A member's place in the butterfly and the ring.
pub(super) struct Plan {
    rank: usize,
    size: usize,
    rounds: Vec<Round>,
}

impl Plan {
    /// The butterfly has a power of two of seats. The first few are each shared by two ranks, of which the even one sits.
    pub(super) fn new(rank: usize, size: usize) -> Self {
        let seats = 1 << size.ilog2();
        let shared = size - seats;
        let round = |peer, ours, theirs| Round { peer, ours, theirs };
        if rank < 2 * shared && rank % 2 == 1 {
            let rounds = vec![round(rank - 1, Some(rank..rank + 1), None), round(rank - 1, None, Some(0..size))];
            return Self { rank, size, rounds };
        }
        let (seat, shares) = if rank < 2 * shared { (rank / 2, true) } else { (rank - shared, false) };
        let first_at = |seat: usize| seat + seat.min(shared);
        let run = |seat: usize, width: usize| Some(first_at(seat & !(width - 1))..first_at((seat | (width - 1)) + 1));
        let widths = (0..size.ilog2()).map(|level| 1 << level);

        let mut rounds = Vec::from_iter(shares.then(|| round(rank + 1, None, Some(rank + 1..rank + 2))));
        rounds.extend(widths.map(|width| round(first_at(seat ^ width), run(seat, width), run(seat ^ width, width))));
        rounds.extend(shares.then(|| round(rank + 1, Some(0..size), None)));
        Self { rank, size, rounds }
    }

    pub(super) fn rank(&self) -> usize {
        self.rank
    }

    /// All that it ever exchanges messages with, in order.
    pub(super) fn neighbours(&self) -> Vec<usize> {
        let mut ranks: Vec<_> =
            self.rounds.iter().map(|round| round.peer).chain([self.next(), self.behind(1)]).collect();
        ranks.retain(|&rank| rank != self.rank);
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    }

    fn next(&self) -> usize {
        (self.rank + 1) % self.size
    }

    /// The rank that is up to `size` places back in the ring.
    fn behind(&self, places: usize) -> usize {
        (self.rank + self.size - places) % self.size
    }

    pub(super) async fn run(
        &self,
        channel: &mut Channel,
        manner: Manner,
        call: Call<'_>,
        data: &mut [u8],
    ) -> Result<(), GroupError> {
        let mut turn = channel.begin(manner, call.tag(data.len(), self.size))?;
        match call {
            Call::Join => self.join(&mut turn).await?,
            Call::Barrier => self.barrier(&mut turn).await?,
            Call::Broadcast(root) => self.broadcast(&mut turn, data, root).await?,
            Call::AllGather(own) => self.all_gather(&mut turn, own, data).await?,
            Call::AllReduce(datatype, op) => match kernel(datatype, op) {
                Some(kernel) => self.all_reduce(&mut turn, data, datatype.size(), kernel).await?,
                None => return Err(turn.refuse(GroupError::Invalid("the operation does not reduce this type"))),
            },
        }
        turn.end();
        Ok(())
    }

    /// A receive notices the death only of a peer that has had a link, so each neighbour gets one now.
    async fn join(&self, turn: &mut Turn<'_>) -> Result<(), GroupError> {
        for rank in self.neighbours() {
            turn.step(&mut [], Some((rank, 0..0)), None).await?;
        }
        for rank in self.neighbours() {
            turn.step(&mut [], None, Some((rank, 0..0, Merge::Replace))).await?;
        }
        self.barrier(turn).await
    }

    /// `part` says which bytes stand for a run of ranks, and `merge` what becomes of those that arrive.
    async fn butterfly(
        &self,
        turn: &mut Turn<'_>,
        data: &mut [u8],
        part: impl Fn(&Range<usize>) -> Range<usize>,
        merge: impl Fn(&Range<usize>) -> Merge,
    ) -> Result<(), GroupError> {
        for Round { peer, ours, theirs } in &self.rounds {
            let send = ours.as_ref().map(|ranks| (*peer, part(ranks)));
            turn.step(data, send, theirs.as_ref().map(|ranks| (*peer, part(ranks), merge(ranks)))).await?;
        }
        Ok(())
    }

    /// One step of the ring.
    async fn shift(
        &self,
        turn: &mut Turn<'_>,
        data: &mut [u8],
        send: Option<Range<usize>>,
        receive: Option<Range<usize>>,
        merge: Merge,
    ) -> Result<(), GroupError> {
        turn.step(data, send.map(|bytes| (self.next(), bytes)), receive.map(|bytes| (self.behind(1), bytes, merge)))
            .await
    }

    async fn barrier(&self, turn: &mut Turn<'_>) -> Result<(), GroupError> {
        self.butterfly(turn, &mut [], |_| 0..0, |_| Merge::Replace).await
    }

    async fn broadcast(&self, turn: &mut Turn<'_>, data: &mut [u8], root: usize) -> Result<(), GroupError> {
        let (len, pieces) = (data.len(), data.len().div_ceil(PIECE).max(1));
        let piece = |number: usize| number * PIECE..len.min((number + 1) * PIECE);
        // Each piece takes all the rounds of the butterfly; the ring has to fill, and then moves one in each step.
        if pieces * self.size.ilog2() as usize <= pieces + self.size {
            for number in 0..pieces {
                let part = |ranks: &Range<usize>| if ranks.contains(&root) { piece(number) } else { 0..0 };
                self.butterfly(turn, data, part, |_| Merge::Replace).await?;
            }
            return Ok(());
        }
        self.barrier(turn).await?;
        for number in 0..=pieces {
            let send = (number > 0 && self.next() != root).then(|| piece(number - 1));
            let receive = (number < pieces && self.rank != root).then(|| piece(number));
            self.shift(turn, data, send, receive, Merge::Replace).await?;
        }
        Ok(())
    }

    async fn all_gather(&self, turn: &mut Turn<'_>, own: &[u8], all: &mut [u8]) -> Result<(), GroupError> {
        let each = own.len();
        all[self.rank * each..][..each].copy_from_slice(own);
        if all.len() <= PIECE {
            return self.butterfly(turn, all, |ranks| ranks.start * each..ranks.end * each, |_| Merge::Replace).await;
        }
        self.barrier(turn).await?;
        for start in (0..each).step_by(PIECE) {
            let part = |rank: usize| Some(rank * each + start..rank * each + each.min(start + PIECE));
            for step in 0..self.size - 1 {
                self.shift(turn, all, part(self.behind(step)), part(self.behind(step + 1)), Merge::Replace).await?;
            }
        }
        Ok(())
    }

    /// All get the same bits: in the butterfly both sides of a round compute the same thing, with the lower ranks' values
    /// on the left, and in the ring each value is finished by one member.
    async fn all_reduce(
        &self,
        turn: &mut Turn<'_>,
        data: &mut [u8],
        width: usize,
        kernel: Kernel,
    ) -> Result<(), GroupError> {
        let len = data.len();
        if len <= PIECE.min(SHORT_SHARE * self.size) {
            let merge = |ranks: &Range<usize>| match ranks {
                _ if ranks.contains(&self.rank) => Merge::Replace,
                _ if ranks.start > self.rank => Merge::OursFirst(kernel),
                _ => Merge::TheirsFirst(kernel),
            };
            return self.butterfly(turn, data, |_| 0..len, merge).await;
        }
        self.barrier(turn).await?;
        for stretch in data.chunks_mut(PIECE.saturating_mul(self.size)) {
            let len = stretch.len();
            let each = (len / width).div_ceil(self.size) * width;
            let share = |step: usize| {
                let start = self.behind(step % self.size) * each;
                Some(len.min(start)..len.min(start + each))
            };
            // Each share goes round once to be reduced, and once more to be handed out.
            for step in 0..2 * (self.size - 1) {
                let merge = if step < self.size - 1 { Merge::OursFirst(kernel) } else { Merge::Replace };
                self.shift(turn, stretch, share(step), share(step + 1), merge).await?;
            }
        }
        Ok(())
    }
}
