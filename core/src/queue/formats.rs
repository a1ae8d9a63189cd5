//! The four OFI formats of a completion, for readers and queues that need less than all of it.

use super::QueueEntry;
use crate::{Completion, CompletionFlags};

impl QueueEntry for Completion {
    #[inline(always)]
    fn is_error(&self) -> bool {
        self.fault.is_some()
    }
}

macro_rules! formats {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name {$(
            #[doc = concat!("See [`Completion::", stringify!($field), "`].")]
            pub $field: $type,
        )*}

        impl From<Completion> for $name {
            #[inline]
            fn from(completion: Completion) -> Self {
                Self { $($field: completion.$field),* }
            }
        }

        impl QueueEntry for $name {}
    )*};
}

formats! {
    /// A success that says only which operation it was.
    ContextEntry { context: u64 }
    /// A success with its kind and length.
    MessageEntry { context: u64, flags: CompletionFlags, len: usize }
    /// A success with its place in a multi-receive buffer and its remote data.
    DataEntry { context: u64, flags: CompletionFlags, len: usize, buffer: usize, data: u64 }
    /// A success with its tag as well.
    TaggedEntry { context: u64, flags: CompletionFlags, len: usize, buffer: usize, data: u64, tag: u64 }
}
