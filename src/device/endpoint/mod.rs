//! A reliable, connectionless endpoint with all its storage inside it.
#![allow(unsafe_code)]

mod counters;
mod loan;
mod one_sided;
mod peers;
mod platform;
mod request;
mod several;
mod tables;
mod waiting;

use core::mem::MaybeUninit;
use core::net::SocketAddr;

use ringfab_core::link::Network;
use ringfab_core::{Addr, Counter};
use ringfab_providers::{
    Budget, CounterId, EndpointConfig, EndpointId, EndpointKind, Engine, JobKey, Operation, PostError, QueueBinding,
    QueueId, Receiver, RegionId, Segment, SetupError, VectorId, Work,
};

use loan::Loan;
pub use peers::PeerEvent;
pub use platform::{DeviceNetwork, Features, Messages, Minimal};
use platform::{Firmware, Tray};
pub use request::{Finished, Polled, Refused, Remote, Request};
pub use several::{Ready, Sleeper, wait_any};
use tables::Tables;
pub use waiting::Armed;

/// A reliable, connectionless endpoint with no heap.
///
/// A buffer moves into an operation and comes back with its completion. All work is done inside the endpoint's own
/// calls, so it has one owner; an interrupt reaches it through a [`Counter`] or a signal.
///
/// - `PEERS` bounds the links, handshakes included, and the inserted addresses.
/// - Four fifths of `OPERATIONS` can be posted, and the rest holds what peers send ahead of a receive.
///   It is at least 5 × `PEERS`. [`Features::EARLY_MESSAGES`] sets another split.
/// - `CELLS` of 256 bytes hold copies: half for unexpected messages, and a quarter each for injects and atomics.
/// - `OBJECTS` bounds the counters that are bound or waited for at one time, and the open regions.
///
/// ```
/// use core::mem::MaybeUninit;
/// use ringfab::device::{Addr, Bus, Endpoint, Request, Window, WindowNetwork};
///
/// # struct Board;
/// # impl Bus for Board {
/// #     fn now(&self) -> u64 { 0 }
/// #     fn random(&self, bytes: &mut [u8]) { bytes.fill(7) }
/// # }
/// # let (start, len, buffer) = (vec![0u32; 1024].leak().as_mut_ptr().cast(), 4096, vec![0; 64].leak());
/// // SAFETY: the board has this window, and nothing else here uses it.
/// let window = unsafe { Window::new(start, len, Board) };
/// let network = WindowNetwork::new([&window]);
/// let name = "192.0.2.1:1".parse()?;
/// let port = network.port(name);
///
/// let mut place = MaybeUninit::uninit();
/// let endpoint: &mut Endpoint<_, 2, 40, 4> = Endpoint::open(&mut place, network, port)?;
/// endpoint.receive(Request::new(Addr::ANY).tag(7), buffer)?;
///
/// let myself = endpoint.insert(name)?;
/// endpoint.inject(Request::new(myself).tag(7), b"hello")?;
/// let done = (0..100).find_map(|_| endpoint.poll()).unwrap();
/// assert_eq!(&done.buffer[..done.completion.len], b"hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Endpoint<
    N: Network,
    const PEERS: usize,
    const OPERATIONS: usize,
    const CELLS: usize,
    F: Features = Messages,
    const OBJECTS: usize = 1,
> {
    engine: Engine<Firmware<N, Tables<PEERS, OPERATIONS, CELLS, F, OBJECTS>, F>>,
    id: EndpointId,
    queue: QueueId,
    vector: Option<VectorId>,
    /// Each operation's buffer and the caller's context. The engine's context is one more than the index; 0 is none.
    pending: [Option<(Loan, u64)>; OPERATIONS],
    counters: [Option<(&'static Counter, CounterId)>; OBJECTS],
    regions: [Option<Region>; OBJECTS],
}

struct Region {
    key: u64,
    id: RegionId,
    memory: Loan,
}

impl<N: Network, const PEERS: usize, const OPERATIONS: usize, const CELLS: usize, F: Features, const OBJECTS: usize>
    Endpoint<N, PEERS, OPERATIONS, CELLS, F, OBJECTS>
{
    /// Builds an endpoint on `port` in `place`, which may be static. Some tables pass through the stack on the way, so
    /// have as much stack free as the endpoint's size.
    ///
    /// # Errors
    /// If the network cannot watch the port.
    pub fn open(place: &mut MaybeUninit<Self>, network: N, port: N::Port) -> Result<&mut Self, SetupError> {
        Self::build(place, network, port, None)
    }

    /// [`open`](Self::open) for peers that hold the job key `secret`. It needs [`Features::JOB_KEY`].
    ///
    /// # Errors
    /// As for `open`.
    pub fn open_with_key<'p>(
        place: &'p mut MaybeUninit<Self>,
        network: N,
        port: N::Port,
        secret: &[u8],
    ) -> Result<&'p mut Self, SetupError> {
        const { assert!(F::JOB_KEY, "a job key needs Features::JOB_KEY") };
        Self::build(place, network, port, Some(JobKey::new(secret)))
    }

    fn build(
        place: &mut MaybeUninit<Self>,
        network: N,
        port: N::Port,
        job_key: Option<JobKey>,
    ) -> Result<&mut Self, SetupError> {
        let this = place.as_mut_ptr();
        // SAFETY: the field lies in `place`, and is written before it is borrowed.
        let engine = unsafe {
            (&raw mut (*this).engine)
                .write(Engine::new(network, Tables::<PEERS, OPERATIONS, CELLS, F, OBJECTS>::LIMITS));
            &mut (*this).engine
        };
        let queue = engine.add_queue(Tray(None))?;
        let vector = if F::MINIMAL { None } else { Some(engine.open_vector()?) };
        let mut config = EndpointConfig::new(EndpointKind::Reliable);
        let binding = Some(QueueBinding { queue, selective: false });
        (config.bindings.transmit, config.bindings.receive) = (binding, binding);
        (config.vector, config.job_key) = (vector, job_key);
        let id = engine.open_endpoint(&config, Some(port))?;
        // SAFETY: these are all the other fields.
        unsafe {
            (&raw mut (*this).id).write(id);
            (&raw mut (*this).queue).write(queue);
            (&raw mut (*this).vector).write(vector);
            (&raw mut (*this).pending).write([const { None }; _]);
            (&raw mut (*this).counters).write([None; _]);
            (&raw mut (*this).regions).write([const { None }; _]);
            Ok(place.assume_init_mut())
        }
    }

    /// The address of the peer that is called `name`. To answer a peer, a completion's `source` will do.
    ///
    /// # Errors
    /// If `PEERS` names are in use, or the endpoint is [`Minimal`].
    pub fn insert(&mut self, name: SocketAddr) -> Result<Addr, SetupError> {
        self.engine.insert_address(self.vector.ok_or(SetupError::Unsupported)?, name)
    }

    /// Undoes one [`insert`](Self::insert).
    ///
    /// # Errors
    /// If the address is not in use.
    pub fn remove(&mut self, address: Addr) -> Result<(), SetupError> {
        self.engine.remove_address(self.vector.ok_or(SetupError::Unsupported)?, address)
    }

    /// Sends the first `len` bytes of `buffer`.
    ///
    /// # Errors
    /// [`PostError::Busy`] until a completion has been taken; [`PostError::TooLong`] if the buffer is shorter.
    pub fn send(&mut self, request: Request, buffer: &'static mut [u8], len: usize) -> Result<(), Refused> {
        self.lend(request, buffer, len, |this, operation, bytes| match request.trigger {
            // SAFETY: `lend` keeps the buffer until the operation has been reported.
            None => unsafe { this.engine.send(this.id, operation, &[bytes]) },
            // SAFETY: as above.
            Some(trigger) => unsafe { this.defer(operation, Work::Send(&[bytes]), trigger) },
        })
    }

    /// Receives a message into `buffer`.
    ///
    /// # Errors
    /// [`PostError::Busy`] until a completion has been taken.
    pub fn receive(&mut self, request: Request, buffer: &'static mut [u8]) -> Result<(), Refused> {
        let len = buffer.len();
        self.lend(request, buffer, len, |this, operation, bytes| match request.trigger {
            // SAFETY: `lend` keeps the buffer until the operation has been reported.
            None => unsafe { this.engine.receive(Receiver::Endpoint(this.id), operation, &[bytes]) },
            // SAFETY: as above.
            Some(trigger) => unsafe { this.defer(operation, Work::Receive(&[bytes]), trigger) },
        })
    }

    /// Sends a copy of `bytes`. Only a failure is reported, and with context 0.
    ///
    /// # Errors
    /// [`PostError::TooLong`] past a quarter of the cells; [`PostError::Busy`]; [`PostError::Unsupported`] with a
    /// trigger.
    pub fn inject(&mut self, mut request: Request, bytes: &[u8]) -> Result<(), PostError> {
        if request.trigger.is_some() {
            return Err(PostError::Unsupported);
        }
        request.operation.context = 0;
        self.start_call();
        self.engine.inject(self.id, &request.operation, bytes)
    }

    /// Asks one operation with this context to end as cancelled, and says whether one will.
    pub fn cancel(&mut self, context: u64) -> bool {
        self.start_call();
        let mut matching = (1..).zip(&self.pending).filter(|(_, entry)| matches!(entry, Some((_, c)) if *c == context));
        matching.any(|(number, _)| self.engine.cancel(Receiver::Endpoint(self.id), number))
    }

    /// Drops the messages that departed peers sent and no receive has taken, and says how many.
    pub fn discard_departed(&mut self) -> usize {
        self.engine.discard_departed(self.id)
    }

    /// The buffer of a pending operation with this context, so that a triggered send can be filled in while it waits.
    /// If a DMA engine is moving a piece of it, this waits for that piece.
    /// Over verbs it is `None` while the peer's device can reach it.
    pub fn pending_buffer(&mut self, context: u64) -> Option<&mut [u8]> {
        let (loan, _) = self.pending.iter_mut().flatten().find(|(_, own)| *own == context)?;
        // SAFETY: the result borrows the endpoint, and with it the engine, and no transfer starts outside its calls.
        self.engine.hold_still(loan.segment()).then(|| unsafe { loan.bytes() })
    }

    /// Does a round of the endpoint's work, and takes the next operation that has ended.
    pub fn poll(&mut self) -> Option<Finished> {
        self.work();
        self.take_from_tray()
    }

    /// [`poll`](Self::poll) with at most this much work. It needs [`Features::BUDGET`].
    pub fn poll_within(&mut self, budget: Budget) -> Polled {
        const { assert!(F::BUDGET.is_some(), "a poll with a budget needs Features::BUDGET") };
        self.engine.allow(budget);
        self.engine.progress();
        Polled { finished: self.take_from_tray(), has_more: self.engine.is_behind() || self.engine.is_holding() }
    }

    /// Takes the next operation that has ended, and does no other work.
    pub fn next_finished(&mut self) -> Option<Finished> {
        self.engine.retry_completions();
        self.take_from_tray()
    }

    /// Each call that may work has the whole of [`Features::BUDGET`].
    fn start_call(&mut self) {
        const {
            if let Some(Budget { frames, bytes, triggers, .. }) = F::BUDGET {
                assert!(frames > 0 && bytes > 0 && triggers > 0, "no wait would end with a 0 in Features::BUDGET");
            }
        }
        if let Some(budget) = F::BUDGET {
            self.engine.allow(budget);
        }
    }

    fn work(&mut self) {
        self.start_call();
        self.engine.progress();
    }

    fn take_from_tray(&mut self) -> Option<Finished> {
        let mut completion = self.engine.queue_mut(self.queue)?.0.take()?;
        let entry = self.pending.get_mut((completion.context as usize).wrapping_sub(1)).and_then(Option::take);
        let buffer = entry.map_or(&mut [][..], |(loan, context)| {
            completion.context = context;
            // SAFETY: an operation is reported once, at its end. `Request` offers no flag that would change that.
            unsafe { loan.end() }
        });
        Some(Finished { completion, buffer })
    }

    /// Runs `post` on the first `len` bytes. If it succeeds, keeps the buffer until the operation is reported.
    fn lend(
        &mut self,
        mut request: Request,
        buffer: &'static mut [u8],
        len: usize,
        post: impl FnOnce(&mut Self, &Operation, Segment) -> Result<(), PostError>,
    ) -> Result<(), Refused> {
        let index = match self.pending.iter().position(Option::is_none) {
            _ if len > buffer.len() => return Err(Refused { error: PostError::TooLong, buffer }),
            None => return Err(Refused { error: PostError::Busy, buffer }),
            Some(index) => index,
        };
        let context = core::mem::replace(&mut request.operation.context, index as u64 + 1);
        let loan = Loan::new(buffer);
        let bytes = Segment { len, ..loan.segment() };
        // In its place before the post, so that not even a panic in a link can make its number mean another buffer.
        self.pending[index] = Some((loan, context));
        self.start_call();
        post(self, &request.operation, bytes).map_err(|error| {
            // SAFETY: the engine keeps nothing of what it refuses.
            Refused { error, buffer: self.pending[index].take().map_or(&mut [], |(loan, _)| unsafe { loan.end() }) }
        })
    }
}
