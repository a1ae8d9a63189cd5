//! The engine's platform on a host.

use std::ops::{Deref, DerefMut};

use ringfab_drivers::HostNetwork;
use ringfab_providers::{Platform, Storage, Store};

use super::{counter, event_queue, sink};

pub(super) enum Host {}

impl Platform for Host {
    type Network = HostNetwork;
    type Storage = Self;
    type Queue = sink::Sink;
    type Counter = counter::Sink;
    type Events = event_queue::Sink;

    const GATHERS: bool = true;
    const TELLS_OF_COUNTERS: bool = true;
}

impl Storage for Host {
    const GROWS: bool = true;

    type Operations<T> = Growing<T>;
    type Cells<T> = Growing<T>;
    type Peers<T> = Growing<T>;
    type Endpoints<T> = Growing<T>;
    type Objects<T> = Growing<T>;
}

/// A table on the heap, for which running out of memory is an error.
pub(super) struct Growing<T>(Vec<T>);

#[allow(unsafe_code)]
// SAFETY: a vector keeps its items in order.
unsafe impl<T> Store<T> for Growing<T> {
    const EMPTY: Self = Self(Vec::new());

    fn try_push(&mut self, item: T) -> bool {
        self.0.try_reserve(1).map(|()| self.0.push(item)).is_ok()
    }
}

impl<T> Deref for Growing<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Growing<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}
