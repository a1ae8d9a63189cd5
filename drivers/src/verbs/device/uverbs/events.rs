//! Asynchronous events, as the kernel writes them. Reading one acknowledges it.

use std::fs::File;
use std::io::{self, Read};
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::abi::AsyncEvent;
use crate::verbs::device::{Event, Events};

pub(super) struct EventFile(pub(super) File);

/// A `user_handle` for a new queue pair, which its events will carry. Its number is not known until it is made.
pub(super) fn new_name() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl Events for EventFile {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn next(&self) -> io::Result<Event> {
        fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
            std::array::from_fn(|index| bytes[offset + index])
        }
        let mut bytes = [0; size_of::<AsyncEvent>()];
        (&self.0).read_exact(&mut bytes)?;
        let kind = u32::from_ne_bytes(field(&bytes, offset_of!(AsyncEvent, event_type)));
        Ok(Event::decode(kind, || u64::from_ne_bytes(field(&bytes, offset_of!(AsyncEvent, element)))))
    }
}
