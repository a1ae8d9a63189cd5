//! Asynchronous events, through libibverbs.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::BorrowedFd;

use zerocopy::FromZeros;

use super::{Library, abi};
use crate::verbs::device::{Event, Events};

impl Events for Library {
    fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps its descriptor open until this is dropped.
        unsafe { BorrowedFd::borrow_raw((*self.context).async_fd) }
    }

    fn next(&self) -> io::Result<Event> {
        let mut raw = abi::AsyncEvent::new_zeroed();
        // SAFETY: the context is open. Destroying a queue pair waits until its events are acknowledged.
        unsafe {
            if (self.verbs.ibv_get_async_event)(self.context, &raw mut raw) != 0 {
                return Err(io::Error::last_os_error());
            }
            let event = Event::decode(raw.event_type, || (*raw.qp).qp_num.into());
            (self.verbs.ibv_ack_async_event)(&raw mut raw);
            Ok(event)
        }
    }
}
