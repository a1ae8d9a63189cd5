//! What only speeds up the search of a large table.

use core::marker::PhantomData;

use crate::Storage;

/// A `T` that is used only where tables grow, and takes no memory in firmware. Its owner walks the table without it.
pub(crate) struct Aid<S, T> {
    #[cfg(not(target_os = "none"))]
    value: T,
    of: PhantomData<fn() -> (S, T)>,
}

impl<S: Storage, T> Aid<S, T> {
    pub(crate) const fn new(value: T) -> Self {
        #[cfg(target_os = "none")]
        core::mem::forget(value);
        Self {
            #[cfg(not(target_os = "none"))]
            value,
            of: PhantomData,
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&T> {
        cfg_select! {
            target_os = "none" => None,
            _ => S::GROWS.then_some(&self.value),
        }
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        cfg_select! {
            target_os = "none" => None,
            _ => S::GROWS.then_some(&mut self.value),
        }
    }
}
