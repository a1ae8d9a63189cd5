//! The raw-pointer layer of a Linux host, under both the safe API and the libfabric plug-in.
//!
//! A [`Domain`] joins one endpoint engine to one network, and everything else is opened from it.
//! Only [`EventQueue`]s, [`WaitSet`]s and [`Listener`]s belong to no domain.
//!
//! # Handles
//! Each object is a handle that is cheap to clone, and closes with its last clone. What uses an
//! object holds a clone, so nothing can be closed while in use; `is_in_use` tells whether a drop
//! would leave it open. The [`Threading`] parameter decides which threads may hold a handle.
//!
//! # Buffers
//! A post lends memory to the domain. From a post that returns `Ok` until the operation ends, or
//! the last handle to its endpoint is dropped, every [`Segment`] must stay valid. Memory that the
//! operation reads must not be written, and memory that it writes must not be touched. An operation
//! has ended once its queue or counter says so. The lists of segments and ranges are copied.
//!
//! # Panics
//! A panic in a hook, a waker or a window's doorbell is printed, and the call that ran
//! it goes on. A panic inside the closing of an endpoint, a shared receiver or a region aborts the
//! process, because their memory could not be taken back. Dropping one from inside a call of its own
//! single-owner domain is such a case. So does a panic in the waker of a [`WaitSet`]'s future, if
//! the entry that wakes it is for a queue of this layer.
//!
//! # Progress and sleep
//! Every read and wait drives progress first. A blocking wait spins briefly and then sleeps, with no
//! lock held. The library's courier thread sends what was reported as over and could not leave at once,
//! so hooks and wakers may run on that thread, and peers may use regions, between the caller's calls. To sleep elsewhere, take an object's `fd` and call `try_wait` before each sleep: after
//! `true` the fd is quiet until the object or its domain has work.
//!
//! ```
//! use std::time::Duration;
//! use ringfab::raw::{Addr, Bindings, Domain, EndpointConfig, EndpointKind, Operation, Segment};
//!
//! let domain = Domain::builder().open()?;
//! let (queue, vector) = (domain.completion_queue(16)?, domain.address_vector()?);
//! let mut config = EndpointConfig::new(EndpointKind::Reliable);
//! config.address = Some("127.0.0.1:0".parse()?);
//! config.vector = Some(vector.clone());
//! config.bindings = Bindings::to_queue(&queue);
//! let endpoint = domain.endpoint(config)?;
//! let myself = vector.insert(endpoint.name())?;
//!
//! let mut buffer = [0; 5];
//! // SAFETY: the buffer is left alone until its completion has been read.
//! unsafe { endpoint.receiver().receive(&Operation::new(Addr::ANY, 7), &[Segment::of_mut(&mut buffer)]) }?;
//! endpoint.inject(&Operation::new(myself, 0), b"hello")?;
//! queue.wait(1, Duration::from_secs(30))?;
//! assert_eq!(queue.read().map(|completion| completion.context), Some(7));
//! assert_eq!(&buffer, b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backlog;
mod bindings;
mod builder;
mod closing;
mod counter;
mod courier;
mod deferred;
mod discovery;
mod domain;
mod endpoint;
mod error;
mod event;
mod event_queue;
mod expiry;
mod future;
mod hooked;
mod listener;
mod lock;
mod mapped;
mod named;
mod passes;
mod platform;
mod poll_set;
mod post;
mod progress_thread;
mod queue;
mod receiver;
mod region;
mod request;
mod room;
mod seen;
mod set;
mod settings;
mod settling;
mod shared;
mod sink;
mod threading;
mod vector;
mod wait;
mod wait_set;

pub use bindings::{Bindings, QueueBinding};
pub use builder::{DomainBuilder, Progress};
pub use counter::Counter;
pub use deferred::Trigger;
pub use discovery::{Capabilities, Hints, Info, NoMatch, discover};
pub use domain::Domain;
pub use endpoint::{Endpoint, EndpointConfig, Port};
pub use error::{Error, WaitError};
pub use event::{Event, EventKind};
pub use event_queue::EventQueue;
pub use listener::Listener;
pub(crate) use lock::hold;
pub(crate) use passes::Passes;
pub use poll_set::PollSet;
pub(crate) use progress_thread::with_signals_blocked;
pub use queue::{CompletionQueue, Signaler};
pub use receiver::Receiver;
pub use region::Region;
pub use request::ConnectionRequest;
pub use ringfab_core::link::Transport;
pub(crate) use ringfab_core::unwinding::finish_or_abort;
pub use ringfab_core::{Addr, Completion, CompletionFlags, Fault, ReadError};
pub use ringfab_drivers::{Interface, LocalAddress, NetworkSettings, TransportReport, Transports, WindowSettings};
pub use ringfab_providers::{
    Access, Atomic, AtomicOp, Counted, CounterUpdate, Datatype, EndpointKind, Flags, JobKey, Limits, MAX_ATOMIC_BYTES,
    MAX_CONNECTION_DATA, MAX_DATAGRAM, MAX_SEGMENTS, Operation, Peek, PostError, RegionConfig, RemoteRange, Segment,
    Traffic, Usage, Work, hooks,
};
pub(crate) use room::Way;
pub use set::Member;
pub(crate) use set::{Joining, sealed::Sealed as Joins};
pub use settings::{Setting, check_settings, settings};
pub(crate) use settling::{Goal, Settling};
pub(crate) use shared::{Inside, State};
pub(crate) use sink::Interceptor;
pub use sink::Router;
pub use threading::{SingleOwner, ThreadSafe, Threading};
pub use vector::{AddressVector, Sharing};
pub use wait::Deadline;
pub use wait_set::WaitSet;

/// The most entries that a completion queue or an event queue can have.
pub const MAX_QUEUE_SIZE: usize = ringfab_std::MAX_CAPACITY;
