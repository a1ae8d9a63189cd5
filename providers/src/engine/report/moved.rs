//! Which of the counters that work waits for have moved.

use crate::table::{Id, PerObject, grow_to};
use crate::{CounterId, Storage, Store};

#[derive(Clone, Copy)]
enum Watch {
    Off,
    On,
    /// With the next that has.
    Moved(Option<CounterId>),
}

/// A stack of the watched counters that have moved since they were last taken from it.
pub(crate) struct Moved<S: Storage> {
    watches: PerObject<S, Watch>,
    top: Option<CounterId>,
}

impl<S: Storage> Moved<S> {
    pub(super) const fn new() -> Self {
        Self { watches: Store::EMPTY, top: None }
    }

    /// `false` if there is no memory.
    pub(crate) fn watch(&mut self, id: CounterId) -> bool {
        let Some(watch) = grow_to(&mut self.watches, id.index(), || Watch::Off) else { return false };
        if let Watch::Off = watch {
            *watch = Watch::On;
        }
        true
    }

    /// One that has moved again stays in the stack.
    pub(crate) fn unwatch(&mut self, id: CounterId) {
        if let Some(watch @ Watch::On) = self.watches.get_mut(id.index()) {
            *watch = Watch::Off;
        }
    }

    #[inline(always)]
    pub(crate) fn note(&mut self, id: CounterId) {
        if let Some(watch @ Watch::On) = self.watches.get_mut(id.index()) {
            core::hint::cold_path();
            *watch = Watch::Moved(self.top.replace(id));
        }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.top.is_none()
    }

    /// The counter may have been closed since.
    pub(crate) fn take(&mut self) -> Option<CounterId> {
        let id = self.top?;
        if let Watch::Moved(next) = core::mem::replace(&mut self.watches[id.index()], Watch::On) {
            self.top = next;
        }
        Some(id)
    }
}
