//! The engine's tables inside an endpoint, and how they are shared out.

use core::marker::PhantomData;

use ringfab_providers::{CELL, Fixed, Limits, Storage};

use super::Features;

/// Up to this many operations, a walk matches about as quickly as a hash, and needs less code.
const FEW_OPERATIONS: usize = 64;

/// [`Fixed`] tables, of an engine that gets only what a [`Request`](super::Request) can say.
pub(super) struct Tables<const PEERS: usize, const OPERATIONS: usize, const CELLS: usize, F, const OBJECTS: usize>(
    PhantomData<F>,
);

impl<const PEERS: usize, const OPERATIONS: usize, const CELLS: usize, F: Features, const OBJECTS: usize> Storage
    for Tables<PEERS, OPERATIONS, CELLS, F, OBJECTS>
{
    const WALKS: bool = OPERATIONS <= FEW_OPERATIONS;
    const PLAIN: bool = true;
    const MINIMAL: bool = F::MINIMAL;

    type Operations<T> = <Fixed<PEERS, OPERATIONS, CELLS, 1, OBJECTS> as Storage>::Operations<T>;
    type Cells<T> = <Fixed<PEERS, OPERATIONS, CELLS, 1, OBJECTS> as Storage>::Cells<T>;
    type Peers<T> = <Fixed<PEERS, OPERATIONS, CELLS, 1, OBJECTS> as Storage>::Peers<T>;
    type Endpoints<T> = <Fixed<PEERS, OPERATIONS, CELLS, 1, OBJECTS> as Storage>::Endpoints<T>;
    type Objects<T> = <Fixed<PEERS, OPERATIONS, CELLS, 1, OBJECTS> as Storage>::Objects<T>;
}

impl<const PEERS: usize, const OPERATIONS: usize, const CELLS: usize, F: Features, const OBJECTS: usize>
    Tables<PEERS, OPERATIONS, CELLS, F, OBJECTS>
{
    pub const LIMITS: Limits = {
        assert!(PEERS > 0 && OBJECTS > 0, "too few peers or objects");
        let mut limits = Fixed::<PEERS, OPERATIONS, CELLS>::LIMITS;
        let records = limits.operations + limits.announcements * limits.peers;
        let early = match F::EARLY_MESSAGES {
            Some(early) => early,
            None => records as usize / 5 / PEERS,
        };
        assert!(early > 0, "each peer needs room for an early message: by default, 5 of OPERATIONS");
        assert!(early * PEERS < records as usize, "Features::EARLY_MESSAGES leaves none of OPERATIONS to be posted");
        limits.announcements = early as u32;
        limits.operations = records - limits.announcements * limits.peers;
        if F::MINIMAL {
            // There are no atomics, so injects get their quarter.
            let (copies, unexpected) = (CELLS / 2 * CELL, CELLS.div_ceil(2) * CELL);
            (limits.inject_bytes, limits.copy_bytes, limits.atomic_bytes) = (copies, copies, 0);
            (limits.unexpected_bytes, limits.peer_window) = (unexpected, unexpected);
        }
        limits
    };
}
