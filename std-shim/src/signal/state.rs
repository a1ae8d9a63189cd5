//! The protocol of both signals. It takes its atomic and its eventfd from its parent, so that loom can supply others.

use std::io;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::{AtomicU32, EventFd};

/// The owner is awake, so a raise needs no system call.
const AWAKE: u32 = 0;
/// The owner may be asleep.
const ASLEEP: u32 = 1;
/// It has been raised since it was last reset.
const RAISED: u32 = 2;

/// Changed only by acquire-release exchanges: whoever erases a raise sees the work that it stood for.
#[derive(Debug, Default)]
pub(super) struct State(AtomicU32);

impl State {
    /// Says whether the owner must be woken.
    #[inline]
    pub(super) fn raise(&self) -> bool {
        self.0.swap(RAISED, AcqRel) == ASLEEP
    }

    /// Forgets earlier raises. The owner must look for work afterwards.
    #[inline]
    pub(super) fn reset_awake(&self) {
        self.0.swap(AWAKE, AcqRel);
    }

    /// Has the next raise wake the owner; `false` if one has come since the last reset.
    #[inline]
    pub(super) fn fall_asleep(&self) -> bool {
        self.0.compare_exchange(AWAKE, ASLEEP, AcqRel, Acquire) != Err(RAISED)
    }

    /// The word for a futex, and what it holds until the owner is to wake.
    pub(super) fn futex(&self) -> (&AtomicU32, u32) {
        (&self.0, ASLEEP)
    }
}

/// A [`State`] whose owner sleeps on an eventfd.
#[derive(Debug)]
pub(super) struct FdState {
    /// Always read, never assumed to be quiet: a forked child may have written to it.
    fd: EventFd,
    state: State,
}

impl FdState {
    /// As after [`reset_asleep`](Self::reset_asleep).
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { fd: EventFd::new()?, state: State(AtomicU32::new(ASLEEP)) })
    }

    #[inline]
    pub(super) fn fd(&self) -> &EventFd {
        &self.fd
    }

    #[inline]
    pub(super) fn raise(&self) {
        if self.state.raise() {
            self.fd.set();
        }
    }

    /// Acquire: the caller goes on to look for the work.
    pub(super) fn is_raised(&self) -> bool {
        self.state.0.load(Acquire) == RAISED
    }

    /// Forgets earlier raises, and keeps later ones off the fd until [`fall_asleep`](Self::fall_asleep).
    #[inline]
    pub(super) fn reset_awake(&self) {
        self.state.reset_awake();
    }

    /// Forgets earlier raises, and has the next one fire the fd. The owner must look for work afterwards.
    pub(super) fn reset_asleep(&self) {
        self.fd.clear();
        self.state.0.swap(ASLEEP, AcqRel);
    }

    /// Has the next raise fire the fd; `false` if one has come since [`reset_awake`](Self::reset_awake).
    #[inline]
    pub(super) fn fall_asleep(&self) -> bool {
        // Cleared here and not on waking, where it would add to the latency.
        self.fd.clear();
        self.state.fall_asleep()
    }
}
