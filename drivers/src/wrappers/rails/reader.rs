//! Reading segments in the order of their numbers.

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link};

use super::wire::{Header, Partial};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    /// A header comes next.
    #[default]
    Between,
    /// This segment waits for its turn.
    Ahead(Header),
    /// Its segment is being read.
    Current,
    Ended(Fault),
}

/// How far one connection has been read.
#[derive(Default)]
pub(super) struct Inflow {
    header: Partial,
    stage: Stage,
}

impl Inflow {
    pub(super) fn stage(&self) -> Stage {
        self.stage
    }
}

/// A connection, as the reader sees it.
pub(super) trait Source {
    fn parts(&mut self) -> (&mut dyn Link, &mut Inflow);

    /// Reads on to the next segment's first byte.
    #[inline]
    fn look(&mut self, may_fetch: bool) -> Stage {
        let (link, inflow) = self.parts();
        if inflow.stage == Stage::Between
            && let Some(bytes) = inflow.header.fill(link, may_fetch).transpose()
        {
            inflow.stage = bytes.and_then(Header::decode).map_or_else(Stage::Ended, Stage::Ahead);
        }
        inflow.stage
    }
}

/// The place in the stream. Connections are known by their index, so they may only be added at the end.
pub(super) struct Reader {
    next: u32,
    /// The connection of the last segment begun, what is left of that, and whether the next follows it there.
    current: usize,
    left: usize,
    stays: bool,
}

impl Reader {
    pub(super) fn new() -> Self {
        Self { next: 0, current: 0, left: 0, stays: true }
    }

    /// The source of the last bytes.
    pub(super) fn current(&self) -> usize {
        self.current
    }

    /// Whether a connection that is not yet among the sources may bring the next byte.
    pub(super) fn is_open_to_any(&self) -> bool {
        self.left == 0 && !self.stays
    }

    /// The sources that may bring the next byte.
    #[inline]
    fn candidates(&self, count: usize) -> std::ops::Range<usize> {
        if self.is_open_to_any() { 0..count } else { self.current..self.current + 1 }
    }

    /// Says whether a segment is under way, and begins the next if need be.
    #[inline]
    fn begin(&mut self, sources: &mut [impl Source], may_fetch: bool) -> bool {
        if self.left > 0 {
            return true;
        }
        for index in self.candidates(sources.len()) {
            let Stage::Ahead(header) = sources[index].look(may_fetch) else { continue };
            let stage = &mut sources[index].parts().1.stage;
            if header.number == self.next {
                *stage = Stage::Current;
                *self = Self { next: self.next.wrapping_add(1), current: index, left: header.len, stays: header.stays };
                return true;
            } else if self.stays || header.number.wrapping_sub(self.next) > u32::MAX / 2 {
                *stage = Stage::Ended(Fault::Protocol);
            }
        }
        false
    }

    #[inline]
    fn begin_or_fetch(&mut self, sources: &mut [impl Source]) -> bool {
        (self.is_open_to_any() && self.begin(sources, false)) || self.begin(sources, true)
    }

    /// Says whether there is input. A connection's failure shows in its [`Stage`].
    #[inline]
    pub(super) fn fetch(&mut self, sources: &mut [impl Source]) -> bool {
        if !self.begin_or_fetch(sources) {
            return false;
        }
        let (link, inflow) = sources[self.current].parts();
        link.fetch().map_err(|fault| inflow.stage = Stage::Ended(fault)).is_ok() && !link.input().is_empty()
    }

    #[inline]
    pub(super) fn input<'a>(&mut self, sources: &'a mut [impl Source]) -> Inbound<'a> {
        if !self.begin(sources, false) {
            return Inbound::EMPTY;
        }
        sources[self.current].parts().0.input().split(self.left).0
    }

    #[inline]
    pub(super) fn consume(&mut self, sources: &mut [impl Source], count: usize) {
        let ((link, inflow), count) = (sources[self.current].parts(), count.min(self.left));
        if count > 0 {
            link.consume(count);
            self.advance(inflow, count);
        }
    }

    /// Reads from one segment.
    pub(super) fn read(&mut self, sources: &mut [impl Source], into: &mut [u8]) -> usize {
        if !self.begin_or_fetch(sources) {
            return 0;
        }
        let ((link, inflow), most) = (sources[self.current].parts(), into.len().min(self.left));
        let count = link.read(&mut into[..most]).map_err(|fault| inflow.stage = Stage::Ended(fault)).unwrap_or(0);
        self.advance(inflow, count);
        count
    }

    #[inline]
    fn advance(&mut self, inflow: &mut Inflow, count: usize) {
        self.left -= count;
        if self.left == 0 {
            inflow.stage = Stage::Between;
        }
    }

    /// Whether none of the sources can bring the next byte any more.
    pub(super) fn is_stuck(&self, sources: &mut [impl Source]) -> bool {
        self.candidates(sources.len()).all(|index| match sources[index].parts().1.stage {
            Stage::Between | Stage::Current => false,
            Stage::Ahead(header) => header.number != self.next,
            Stage::Ended(_) => true,
        })
    }
}
