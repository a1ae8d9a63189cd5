//! What a device reports apart from its completions.

use std::io;
use std::os::fd::BorrowedFd;

use super::uverbs::abi;

/// An asynchronous event, by what it concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::verbs) enum Event {
    /// The device has failed, or a ring that its queue pairs may share. It says which.
    Fatal(&'static str),
    /// The queue pair with this [`event_name`](super::Control::event_name) is in the error state.
    PairFailed(u64),
    /// A port's state, LID, GIDs or partition keys have changed. Queue pairs ride that out or fail by themselves.
    PortChanged,
    Other,
}

impl Event {
    /// `pair` is called only if the event is about a queue pair.
    pub(in crate::verbs) fn decode(kind: u32, pair: impl FnOnce() -> u64) -> Self {
        match kind {
            abi::IBV_EVENT_DEVICE_FATAL => Self::Fatal("has failed or was removed"),
            abi::IBV_EVENT_CQ_ERR => Self::Fatal("has a completion queue that overran or failed"),
            abi::IBV_EVENT_SRQ_ERR => Self::Fatal("has a shared receive queue that failed"),
            // With a shared receive queue, the last may be the only sign: there are no receives to flush.
            abi::IBV_EVENT_QP_FATAL
            | abi::IBV_EVENT_QP_REQ_ERR
            | abi::IBV_EVENT_QP_ACCESS_ERR
            | abi::IBV_EVENT_QP_LAST_WQE_REACHED => Self::PairFailed(pair()),
            abi::IBV_EVENT_PORT_ACTIVE
            | abi::IBV_EVENT_PORT_ERR
            | abi::IBV_EVENT_LID_CHANGE
            | abi::IBV_EVENT_PKEY_CHANGE
            | abi::IBV_EVENT_SM_CHANGE
            | abi::IBV_EVENT_CLIENT_REREGISTER
            | abi::IBV_EVENT_GID_CHANGE => Self::PortChanged,
            _ => Self::Other,
        }
    }
}

/// The events of an open device.
pub(in crate::verbs) trait Events: Send + Sync {
    /// Readable while there is an event.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Takes the next event, and acknowledges it.
    ///
    /// # Errors
    /// [`WouldBlock`](io::ErrorKind::WouldBlock) if there is none. Any other means that the device is gone.
    fn next(&self) -> io::Result<Event>;
}
