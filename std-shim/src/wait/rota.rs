//! How the threads that wait beside one source take turns to watch it, so that its work wakes one of them.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use crate::FdSignal;
use crate::sys::{Epoll, Interest};

/// What a thread sleeps on, beside its signal.
pub(super) enum Post {
    Source,
    /// It shows the source only while it is open.
    Gate(Arc<Epoll>),
    Nothing,
}

#[derive(Debug)]
struct Member {
    signal: FdSignal,
    /// It is awake, or asleep on the source.
    is_alert: bool,
}

#[derive(Debug)]
struct Gate {
    epoll: Arc<Epoll>,
    deputy: Option<FdSignal>,
    is_open: bool,
}

/// The threads that wait beside a [`Source`](super::Source), which keeps this under its lock.
///
/// The thread whose wait began last is the *lookout*, since the next work is most likely its own. It alone sleeps on the
/// source; the others are woken by their objects. One of them, the *deputy*, sleeps on a gate: an epoll instance over
/// the source. A lookout that leaves arms the source and opens the gate, which wakes nobody.
///
/// - The lookout is awake, has been raised, or sleeps on the source or on the open gate.
/// - In the last two cases the source is armed, and `is_relied_on` is set.
#[derive(Debug, Default)]
pub struct Rota {
    /// The lookout is the last.
    members: Vec<Member>,
    gate: Option<Gate>,
    is_relied_on: bool,
}

impl Rota {
    /// Whether the source must [tell](Self::disarm) when its arming ends.
    #[inline]
    pub fn is_relied_on(&self) -> bool {
        self.is_relied_on
    }

    /// The source has work that its descriptor may not show.
    pub fn disarm(&mut self) {
        if std::mem::take(&mut self.is_relied_on) {
            self.raise_lookout();
        }
    }

    fn raise_lookout(&self) {
        self.members.last().into_iter().for_each(|lookout| lookout.signal.raise());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn is_lookout(&self, signal: &FdSignal) -> bool {
        self.members.last().is_some_and(|lookout| lookout.signal == *signal)
    }

    fn place_of(&self, signal: &FdSignal) -> Option<usize> {
        self.members.iter().rposition(|member| member.signal == *signal)
    }

    fn deputy(&self) -> Option<&FdSignal> {
        self.gate.as_ref()?.deputy.as_ref()
    }

    /// Makes a thread the lookout, unless it is a member.
    pub(super) fn join(&mut self, signal: &FdSignal, source: BorrowedFd<'_>) -> usize {
        self.place_of(signal).unwrap_or_else(|| {
            self.members.push(Member { signal: signal.clone(), is_alert: true });
            self.adjust_gate(source);
            self.members.len() - 1
        })
    }

    /// Where a thread is to sleep, now that it has armed the source.
    pub(super) fn assign(&mut self, signal: &FdSignal, source: BorrowedFd<'_>) -> Post {
        let place = self.join(signal, source);
        let is_lookout = place + 1 == self.members.len();
        if !is_lookout && self.gate.is_none() {
            let epoll = Epoll::new().and_then(|epoll| epoll.add(source, 0, Interest::empty()).map(|()| epoll));
            self.gate = epoll.ok().map(|epoll| Gate { epoll: Arc::new(epoll), deputy: None, is_open: false });
        }
        let post = match &mut self.gate {
            Some(gate) if gate.deputy.as_ref().map_or(!is_lookout, |deputy| deputy == signal) => {
                gate.deputy.get_or_insert_with(|| signal.clone());
                Post::Gate(gate.epoll.clone())
            }
            _ if is_lookout => Post::Source,
            _ => Post::Nothing,
        };
        (self.members[place].is_alert, self.is_relied_on) = (matches!(post, Post::Source), true);
        post
    }

    /// Ends a thread's wait. If it was the lookout, it has the source armed for the next.
    pub(super) fn leave(&mut self, signal: &FdSignal, source: BorrowedFd<'_>, arm: &mut dyn FnMut() -> bool) {
        let Some(place) = self.place_of(signal) else { return };
        self.members.remove(place);
        self.gate.iter_mut().for_each(|gate| _ = gate.deputy.take_if(|deputy| deputy == signal));
        let Some(next) = self.members.last().filter(|_| place == self.members.len()) else {
            self.is_relied_on &= !self.members.is_empty();
            return self.adjust_gate(source);
        };
        let mut is_watched = next.is_alert;
        if !is_watched && let Some(place) = self.deputy().and_then(|deputy| self.place_of(deputy)) {
            self.members[place..].rotate_left(1);
            is_watched = true;
        }
        // The first try may only take in what has come.
        self.is_relied_on = is_watched && (self.is_relied_on || arm() || arm());
        self.adjust_gate(source);
        if !self.is_relied_on {
            self.raise_lookout();
        }
    }

    /// The gate is open while the deputy is the lookout.
    fn adjust_gate(&mut self, source: BorrowedFd<'_>) {
        let must_be_open = self.deputy().is_some_and(|deputy| self.is_lookout(deputy));
        let Some(gate) = self.gate.as_mut().filter(|gate| gate.is_open != must_be_open) else { return };
        gate.is_open = must_be_open;
        if gate.epoll.modify(source, 0, if must_be_open { Interest::READ } else { Interest::empty() }).is_err() {
            self.gate.take().and_then(|gate| gate.deputy).iter().for_each(FdSignal::raise);
        }
    }
}
