//! The buffers and completions of a link whose device shares no receive queue.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ringfab_std::sys::Interest;

use super::supply::{Fill, Filled, Supply};
use crate::os::{Watch, Watcher};
use crate::verbs::device::{Device, Piece, Pinned, Queues, Rings};
use crate::verbs::link::buffers::SEND_BUFFERS;
use crate::verbs::link::stream::{BUFFER, CREDIT_LIMIT, RECEIVE_BUFFERS};
use crate::verbs::{Outcome, PostError, Status, Ticket};

/// The receive and send buffers of a link.
const LARGE: (usize, usize) = (RECEIVE_BUFFERS, SEND_BUFFERS);
const SMALL: (usize, usize) = (5, 2);

pub(super) struct Own {
    watch: Option<Watch>,
    device: Arc<dyn Device>,
    /// The first piece starts with the send buffers.
    memory: Vec<Pinned>,
    send_buffers: usize,
    receive_buffers: usize,
    /// In the order in which the device fills them.
    posted: VecDeque<Piece>,
}

impl Own {
    pub(super) fn new(device: &Arc<dyn Device>, is_large: bool) -> io::Result<Self> {
        let pin = |size: (usize, usize)| Pinned::new(device, (size.0 + size.1) * BUFFER).map(|memory| (memory, size));
        let (memory, (receive_buffers, send_buffers)) =
            if is_large { pin(LARGE).or_else(|_| pin(SMALL)) } else { pin(SMALL) }?;
        let (device, posted) = (Arc::clone(device), VecDeque::new());
        Ok(Self { watch: None, device, memory: vec![memory], send_buffers, receive_buffers, posted })
    }

    /// Posts as many of `count` buffers as the ring holds.
    fn post(&mut self, rings: &mut dyn Rings, first: Piece, count: usize) -> io::Result<()> {
        for index in 0..count {
            match self.give_back(rings, Filled { index: 0, memory: first.at(index * BUFFER) }) {
                Err(PostError::Full) => break,
                result => result.map_err(io::Error::other)?,
            }
        }
        self.receive_buffers = self.posted.len();
        Ok(())
    }

    /// Posts the receives of a queue pair that has left its reset state.
    pub(super) fn start(&mut self, rings: &mut dyn Rings) -> io::Result<()> {
        self.post(rings, self.memory[0].piece(self.send_buffers * BUFFER), self.receive_buffers)
    }
}

impl Supply for Own {
    fn window(&self) -> u32 {
        CREDIT_LIMIT.min(self.receive_buffers as u32 - 1)
    }

    fn fix_window(&mut self, rings: &mut dyn Rings) -> io::Result<()> {
        if let missing @ 1.. = RECEIVE_BUFFERS - self.receive_buffers {
            let first = self.memory.push_mut(Pinned::new(&self.device, missing * BUFFER)?).piece(0);
            self.post(rings, first, missing)?;
        }
        match self.receive_buffers {
            RECEIVE_BUFFERS => Ok(()),
            _ => Err(io::Error::other("the peer needs 32 receives, which the device's ring does not hold")),
        }
    }

    fn poll(&mut self, rings: &mut dyn Rings) -> Result<Option<Outcome>, Status> {
        rings.poll()
    }

    fn take_filled(&mut self) -> Option<Filled> {
        self.posted.pop_front().map(|memory| Filled { index: 0, memory })
    }

    fn give_back(&mut self, rings: &mut dyn Rings, buffer: Filled) -> Result<(), PostError> {
        // SAFETY: the buffer is not read until its completion, and outlives the queue pair.
        unsafe { rings.post_receive(buffer.memory.segment(BUFFER)) }?;
        self.posted.push_back(buffer.memory);
        Ok(())
    }

    fn send_buffers(&self) -> usize {
        self.send_buffers
    }

    fn send(&mut self, turn: usize, fill: Fill<'_>) -> Option<Result<Ticket, PostError>> {
        Some(fill(self.memory[0].piece(turn * BUFFER)))
    }

    fn watch(&mut self, watcher: &Watcher, channel: BorrowedFd<'_>) -> io::Result<()> {
        self.unwatch();
        self.watch = Some(watcher.add(channel, Interest::READ)?);
        Ok(())
    }

    fn unwatch(&mut self) {
        self.watch = None;
    }

    fn arm(&mut self, rings: &mut dyn Rings) -> Result<bool, Status> {
        rings.arm()
    }

    fn notify(&mut self, queues: &mut Queues) {
        // A ring is armed once at a time, so there is at most one event.
        if queues.control.take_event() {
            queues.rings.acknowledge_event();
        }
    }
}
