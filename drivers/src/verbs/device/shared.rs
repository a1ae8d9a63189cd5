//! A receive queue and a completion ring that many queue pairs share.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::BorrowedFd;

use super::Queues;
use crate::verbs::rxe::abi::WorkCompletion;
use crate::verbs::{Completion, CompletionFormat, Segment, Status};

/// Marks the identifier of a shared receive, since a failed completion does not say what kind of work it is about.
const RECEIVE: u64 = 1 << 63;

pub(super) fn receive_id(buffer: u32) -> u64 {
    RECEIVE | u64::from(buffer)
}

/// How many entries each ring holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::verbs) struct SharedDepths {
    /// Of each queue pair.
    pub(in crate::verbs) sends: u32,
    pub(in crate::verbs) receives: u32,
    pub(in crate::verbs) completions: u32,
}

pub(in crate::verbs) struct SharedCompletion {
    pub(in crate::verbs) completion: Completion,
    /// The receive that it has used up.
    pub(in crate::verbs) buffer: Option<u32>,
}

impl From<WorkCompletion> for SharedCompletion {
    fn from(entry: WorkCompletion) -> Self {
        Self { completion: entry.decode(), buffer: (entry.wr_id & RECEIVE != 0).then_some(entry.wr_id as u32) }
    }
}

/// It must outlive its queue pairs.
pub(in crate::verbs) trait SharedQueues: Send {
    /// A reliable queue pair in its reset state. Its rings take no receives, and yield no completions.
    fn create_pair(&mut self) -> io::Result<Queues>;

    /// # Safety
    /// There must be room. The memory must stay valid and unused until a completion names `buffer`, or this is dropped.
    unsafe fn post_receive(&mut self, buffer: u32, memory: Segment) -> Result<(), Status>;

    fn poll(&mut self) -> Result<Option<SharedCompletion>, Status>;

    /// Asks for one event when the next completion is added.
    fn request_event(&mut self) -> Result<(), Status>;

    /// Readable while it holds an event.
    fn channel(&self) -> BorrowedFd<'_>;

    fn take_event(&mut self) -> bool;
}

/// Stands for the completion ring of a queue pair that has none of its own.
pub(in crate::verbs) struct Elsewhere;

impl CompletionFormat for Elsewhere {
    fn take(&mut self) -> Option<Completion> {
        None
    }

    fn request_event(&mut self) -> Result<(), Status> {
        Err(Status::Device)
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;
    use crate::verbs::Outcome;
    use crate::verbs::rxe::abi::{IBV_WC_RECV, IBV_WC_WR_FLUSH_ERR};

    #[test]
    fn only_a_send_fills_a_buffer_and_any_completion_gives_it_back() {
        let sort = |status, opcode| {
            let entry = WorkCompletion { wr_id: receive_id(7), status, opcode, byte_len: 9, ..FromZeros::new_zeroed() };
            let SharedCompletion { completion, buffer } = entry.into();
            (completion.outcome, buffer)
        };
        assert_eq!(sort(0, IBV_WC_RECV), (Outcome::Received { len: 9, immediate: None }, Some(7)));
        assert_eq!(sort(0, IBV_WC_RECV + 1), (Outcome::Failed(Status::Device), Some(7)), "a write with an immediate");
        assert_eq!(sort(IBV_WC_WR_FLUSH_ERR, 0), (Outcome::Failed(Status::Flushed), Some(7)));
    }
}
