//! What the engine's owner supplies: a network, storage, and the objects that results go to.

use core::ops::DerefMut;

use ringfab_core::Completion;
use ringfab_core::link::Network;

use crate::Event;

/// The types and options of one [`Engine`](crate::Engine). The linker drops what is not opted into.
pub trait Platform {
    /// Where links come from.
    type Network: Network;
    /// Where the engine's tables live.
    type Storage: Storage;
    /// A completion queue.
    type Queue: CompletionSink;
    /// A counter.
    type Counter: CounterSink;
    /// An event queue.
    type Events: EventSink;

    /// Remote reads and writes, in both roles.
    const RMA: bool = true;
    /// Atomic operations, in both roles.
    const ATOMICS: bool = true;
    /// Job keys.
    const AUTH: bool = true;
    /// Datagram endpoints.
    const DATAGRAMS: bool = true;
    /// Connected endpoints and listeners.
    const CONNECTIONS: bool = true;
    /// Event queues.
    const EVENTS: bool = true;
    /// Deferred work.
    const DEFERRED: bool = true;
    /// The owner [tells](crate::Engine::counter_changed) the engine whenever it changes a counter that work waits for.
    /// If not, or if the tables are fixed, each round of progress reads all of those.
    const TELLS_OF_COUNTERS: bool = false;
    /// Use of a link's own remote reads and writes.
    const DIRECT: bool = true;
    /// Links may gather bursts: the owner [flushes](crate::Engine::flush) soon after the engine comes to
    /// [owe](crate::Engine::owes) something, whatever its caller does.
    const GATHERS: bool = false;
    /// The engine does only the work that its owner has [allowed](crate::Engine::allow). For fixed tables.
    const METERED: bool = false;
}

/// Takes completions.
pub trait CompletionSink {
    /// Returns `false` if there is no room. The engine then keeps the entry, and those after it.
    fn push(&mut self, completion: &Completion) -> bool;

    /// The first offer of each completion; later ones are pushes. It `is_behind` others that the
    /// engine keeps, and may then be taken only by something else than the queue.
    #[inline(always)]
    fn push_first(&mut self, completion: &Completion, is_behind: bool) -> bool {
        !is_behind && self.push(completion)
    }
}

/// Counts finished operations, and tells deferred work when to start.
pub trait CounterSink {
    /// The successes so far.
    fn value(&self) -> u64;
    /// The failures so far.
    fn errors(&self) -> u64;
    /// Adds to the successes.
    fn add(&mut self, amount: u64);
    /// Adds to the failures.
    fn add_errors(&mut self, amount: u64);
    /// Replaces the successes.
    fn set(&mut self, value: u64);
}

/// Takes events.
pub trait EventSink {
    /// Returns `false` if there is no room. The engine offers the event again later.
    fn push(&mut self, event: &Event<'_>) -> bool;
}

/// For a platform with no event queues.
impl EventSink for () {
    fn push(&mut self, _event: &Event<'_>) -> bool {
        true
    }
}

/// A table that only grows.
///
/// # Safety
/// It must always show the items that were pushed, in their order, and change or move none of them
/// within the table: they say which of the caller's memory the engine may still touch.
///
/// ```compile_fail,E0200
/// # struct Table(Vec<u8>);
/// # impl core::ops::Deref for Table { type Target = [u8]; fn deref(&self) -> &[u8] { &self.0 } }
/// # impl core::ops::DerefMut for Table { fn deref_mut(&mut self) -> &mut [u8] { &mut self.0 } }
/// impl ringfab_providers::Store<u8> for Table {
///     const EMPTY: Self = Self(Vec::new());
///     fn try_push(&mut self, _item: u8) -> bool { false }
/// }
/// ```
#[allow(unsafe_code)]
pub unsafe trait Store<T>: DerefMut<Target = [T]> {
    /// A table with no items.
    const EMPTY: Self;

    /// It never holds more items than this.
    const MOST: usize = usize::MAX;

    /// Appends an item; `false` if there is no memory for it.
    fn try_push(&mut self, item: T) -> bool;
}

#[allow(unsafe_code)]
// SAFETY: a vector keeps its items in order.
unsafe impl<T, const N: usize> Store<T> for heapless::Vec<T, N> {
    const EMPTY: Self = Self::new();
    const MOST: usize = N;

    fn try_push(&mut self, item: T) -> bool {
        self.push(item).is_ok()
    }
}

/// The kinds of table that an engine has. [`Limits`](crate::Limits) caps their growth.
pub trait Storage {
    /// Whether the tables grow as they are used. Records are then charged to the budget, peers share it as they need
    /// it, and the engine speaks the parts of the protocol that go with that.
    const GROWS: bool = false;

    /// There are so few operations that matching walks them, and hashes none.
    #[doc(hidden)]
    const WALKS: bool = false;

    /// Endpoints are reliable, with one lane, a queue of their own and no options. There are no multi-receive buffers,
    /// peeks or time-outs. The engine refuses the rest, so the linker drops it.
    #[doc(hidden)]
    const PLAIN: bool = false;

    /// As well as that, there is one endpoint and one link, which a peer has to dial. There are no address vectors,
    /// counters, statistics, goodbyes or fast paths, and the [`Platform`] opts into nothing.
    #[doc(hidden)]
    const MINIMAL: bool = false;

    /// An item for each pending operation, ours or a peer's.
    type Operations<T>: Store<T>;
    /// An item for each [`CELL`](crate::CELL) bytes that the engine has to copy.
    type Cells<T>: Store<T>;
    /// An item for each peer, link, handshake or address.
    type Peers<T>: Store<T>;
    /// An item for each endpoint, address vector or event queue.
    type Endpoints<T>: Store<T>;
    /// An item for each completion queue, counter or region.
    type Objects<T>: Store<T>;
}

/// Storage inside the engine itself, for firmware. [`Fixed::LIMITS`] are the limits that fit it.
///
/// A quarter of the operations is set aside for what peers send ahead of a receive. Half of the
/// cells hold unexpected messages, and a quarter each injects and atomics.
#[derive(Debug)]
pub struct Fixed<
    const PEERS: usize,
    const OPERATIONS: usize,
    const CELLS: usize,
    const ENDPOINTS: usize = 1,
    const OBJECTS: usize = 4,
>;

impl<const PEERS: usize, const OPERATIONS: usize, const CELLS: usize, const ENDPOINTS: usize, const OBJECTS: usize>
    Storage for Fixed<PEERS, OPERATIONS, CELLS, ENDPOINTS, OBJECTS>
{
    type Operations<T> = heapless::Vec<T, OPERATIONS>;
    type Cells<T> = heapless::Vec<T, CELLS>;
    type Peers<T> = heapless::Vec<T, PEERS>;
    type Endpoints<T> = heapless::Vec<T, ENDPOINTS>;
    type Objects<T> = heapless::Vec<T, OBJECTS>;
}

impl<const PEERS: usize, const OPERATIONS: usize, const CELLS: usize, const ENDPOINTS: usize, const OBJECTS: usize>
    Fixed<PEERS, OPERATIONS, CELLS, ENDPOINTS, OBJECTS>
{
    /// Limits under which no table overflows.
    pub const LIMITS: crate::Limits = crate::Limits::fitting(PEERS as u32, OPERATIONS as u32, CELLS as u32);
}
