//! The SPSC halves of a ring, which need no atomic read-modify-write.
//!
//! They still keep a stamp in each slot, which a pure single-producer queue saves, because the same ring also serves
//! many producers.
#![allow(unsafe_code)]

use super::{Ring, Slot};
use crate::{Full, Storage};

impl<T, S: Storage<Slot<T>> + ?Sized> Ring<T, S> {
    /// Splits the ring between one producer and one consumer.
    pub fn split(&mut self) -> (Producer<'_, T, S>, Consumer<'_, T, S>) {
        (Producer(self), Consumer(self))
    }

    /// Splits the ring between any number of producers and one consumer.
    pub fn split_consumer(&mut self) -> (SharedProducer<'_, T, S>, Consumer<'_, T, S>) {
        (SharedProducer(self), Consumer(self))
    }
}

/// The only producer of a [`Ring`].
pub struct Producer<'a, T, S: ?Sized = [Slot<T>]>(&'a Ring<T, S>);

impl<T, S: Storage<Slot<T>> + ?Sized> Producer<'_, T, S> {
    /// Adds a value at the back, or hands it back.
    #[inline]
    pub fn push(&mut self, value: T) -> Result<(), Full<T>> {
        // SAFETY: the ring is borrowed exclusively for this one producer.
        unsafe { self.0.push_exclusive(value, false) }
    }
}

/// One of the producers of a [`Ring`] that has a single [`Consumer`]. Copy it for more.
pub struct SharedProducer<'a, T, S: ?Sized = [Slot<T>]>(&'a Ring<T, S>);

impl<T, S: ?Sized> Copy for SharedProducer<'_, T, S> {}

impl<T, S: ?Sized> Clone for SharedProducer<'_, T, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, S: Storage<Slot<T>> + ?Sized> SharedProducer<'_, T, S> {
    /// Adds a value at the back, or hands it back.
    #[inline]
    pub fn push(&self, value: T) -> Result<(), Full<T>> {
        self.0.push(value)
    }
}

/// The only consumer of a [`Ring`].
pub struct Consumer<'a, T, S: ?Sized = [Slot<T>]>(&'a Ring<T, S>);

impl<T, S: Storage<Slot<T>> + ?Sized> Consumer<'_, T, S> {
    /// Takes the value at the front.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        // SAFETY: the ring is borrowed exclusively for this one consumer.
        self.0.front().map(|front| unsafe { self.0.take(front) })
    }
}
