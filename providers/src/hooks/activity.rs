//! What a hook is told.

use core::fmt;

use ringfab_core::{Addr, Completion};

/// The kinds of object that hooks wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ObjectKind {
    /// A whole domain.
    Domain,
    /// An endpoint, or one of its contexts.
    Endpoint,
    /// A completion queue.
    Queue,
    /// A counter.
    Counter,
    /// An event queue.
    EventQueue,
    /// A poll set.
    PollSet,
    /// A wait set.
    WaitSet,
}

/// Tells one object from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    /// What it is.
    pub kind: ObjectKind,
    /// Differs among objects of one kind.
    pub number: u32,
}

impl fmt::Display for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            ObjectKind::Domain => "domain",
            ObjectKind::Endpoint => "endpoint",
            ObjectKind::Queue => "queue",
            ObjectKind::Counter => "counter",
            ObjectKind::EventQueue => "event queue",
            ObjectKind::PollSet => "poll set",
            ObjectKind::WaitSet => "wait set",
        };
        write!(out, "{kind} {}", self.number)
    }
}

/// The kinds of operation that can be posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A send, tagged or not.
    Send,
    /// A send whose buffer is free on return, and whose success is not reported.
    Inject,
    /// A receive, or a peek, claim or discard.
    Receive,
    /// A write to a peer's memory.
    Write,
    /// A read of a peer's memory.
    Read,
    /// An atomic operation.
    Atomic,
}

impl Operation {
    /// Every kind of operation.
    pub const ALL: &[Self] = &[Self::Send, Self::Inject, Self::Receive, Self::Write, Self::Read, Self::Atomic];

    /// The name used in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Inject => "inject",
            Self::Receive => "receive",
            Self::Write => "write",
            Self::Read => "read",
            Self::Atomic => "atomic",
        }
    }
}

/// An operation on its way to an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Post {
    /// Where it is posted.
    pub endpoint: Object,
    /// What it does.
    pub operation: Operation,
    /// The user's context.
    pub context: u64,
    /// The peer, or [`Addr::ANY`].
    pub peer: Addr,
    /// The size of its local buffers.
    pub len: usize,
    /// The tag, if it has one.
    pub tag: Option<u64>,
    /// The counter value that it waits for, if it is triggered.
    pub threshold: Option<u64>,
}

impl Post {
    /// An untagged operation that starts at once.
    pub const fn new(endpoint: Object, operation: Operation, context: u64, peer: Addr, len: usize) -> Self {
        Self { endpoint, operation, context, peer, len, tag: None, threshold: None }
    }
}

/// What became of a post.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Admission {
    /// It will end exactly once.
    Accepted,
    /// It met back-pressure, and may be posted again.
    Busy,
    /// It was wrong, and the caller got an error.
    Refused,
}

/// Something that happened in a domain.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Activity<'a> {
    /// An operation is about to be posted. It may end before it is reported as [`Posted`](Self::Posted).
    Posting {
        /// The operation.
        post: &'a Post,
    },
    /// An operation was posted.
    Posted {
        /// The operation.
        post: &'a Post,
        /// What became of it.
        admission: Admission,
    },
    /// A queue that has entries is about to be read.
    Reading {
        /// The queue.
        queue: Object,
        /// How many entries it holds.
        depth: usize,
    },
    /// An operation ended with an entry.
    Completed {
        /// The queue that took it.
        queue: Object,
        /// The entry.
        completion: &'a Completion,
    },
    /// The user added to a counter, or set it.
    Counted {
        /// The counter.
        counter: Object,
        /// Its value afterwards.
        value: u64,
        /// Its error value afterwards.
        errors: u64,
    },
    /// A poll set was polled.
    Polled {
        /// The set.
        set: Object,
        /// How many members it named.
        ready: usize,
    },
    /// The user asked whether it is safe to sleep on an object's fd.
    TriedWait {
        /// The object.
        object: Object,
        /// The answer.
        may_sleep: bool,
    },
    /// A thread that slept in a blocking wait, or the progress thread, woke up.
    Woke {
        /// What it waits for.
        object: Object,
    },
    /// A blocking wait ended.
    Waited {
        /// What it waited for.
        object: Object,
        /// Whether its time ran out.
        timed_out: bool,
    },
}
