//! Why a call on a core object did not succeed.

use core::fmt;

/// There was no room. Here is the value back; nothing was lost.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Full<T>(pub T);

impl<T> fmt::Debug for Full<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Full(..)")
    }
}

impl<T> fmt::Display for Full<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("there is no room until something is taken out")
    }
}

impl<T> core::error::Error for Full<T> {}

macro_rules! errors {
    ($($(#[$attribute:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident => $text:literal,)* })*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str(match self {
                    $(Self::$variant => $text,)*
                })
            }
        }

        impl core::error::Error for $name {}
    )*};
}

errors! {
    /// Why a read returned no entries.
    ReadError {
        /// The queue holds nothing.
        Empty => "the queue is empty",
        /// An error entry is first in line, and stays there until `read_error` takes it.
        ErrorPending => "an error entry is first in line",
    }

    /// Why a wait ended without what it waited for.
    WaitError {
        /// The deadline passed.
        TimedOut => "the deadline passed",
        /// The queue's `signal` was called.
        Signaled => "the queue was signaled",
        /// The counter's error value changed, or an error entry is first in the queue.
        Failed => "an operation failed",
    }

    /// Why a waiter or a member of a set was not added, found or removed.
    #[non_exhaustive]
    WatchError {
        /// Every place on the object's watch list is taken, and it has no spares.
        TooManyWatchers => "the object has no room for another waiter or set; give it spares",
        /// The set has as many members as it can hold.
        SetFull => "the set is full",
        /// The object is in this set already.
        AlreadyMember => "the object is in this set already",
        /// The object is not in this set.
        NotMember => "the object is not in this set",
    }

    /// Why a trigger was not submitted.
    #[non_exhaustive]
    TriggerError {
        /// The trigger is still on a counter.
        InUse => "the trigger is still on a counter",
    }
}
