//! One connection.

use core::cell::RefCell;
use core::net::IpAddr;

use ::smoltcp::phy::Device;
use ::smoltcp::socket::tcp::{Socket, State};
use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Transport};

use super::sockets::Sockets;

/// Room for a few headers and small messages. Longer payloads go from the socket straight to their buffer.
const STAGE_LEN: usize = 256;

/// A TCP connection of a [`TcpStack`](super::TcpStack), or its link to itself.
pub struct TcpLink<'s, 'a, D: Device, const N: usize> {
    sockets: &'s RefCell<Sockets<'a, D, N>>,
    /// With no socket, writes go into `stage` and come back as input.
    slot: Option<usize>,
    /// Input on loan to the engine. It cannot stay in the socket, which other links' calls reach.
    stage: [u8; STAGE_LEN],
    start: usize,
    end: usize,
}

/// smoltcp would also send to a peer that has closed.
fn is_open(socket: &Socket<'_>) -> bool {
    socket.state() == State::Established
}

impl<'s, 'a, D: Device, const N: usize> TcpLink<'s, 'a, D, N> {
    pub(super) fn new(sockets: &'s RefCell<Sockets<'a, D, N>>, slot: Option<usize>) -> Self {
        Self { sockets, slot, stage: [0; STAGE_LEN], start: 0, end: 0 }
    }

    fn with_socket<R>(&self, task: impl FnOnce(&mut Socket<'a>) -> R) -> Option<R> {
        self.slot.map(|slot| task(self.sockets.borrow_mut().socket(slot)))
    }

    fn room(&self) -> usize {
        self.with_socket(|socket| if is_open(socket) { socket.send_capacity() - socket.send_queue() } else { 0 })
            .unwrap_or(STAGE_LEN - self.end)
    }

    fn write_part(&mut self, part: &[u8]) -> usize {
        self.with_socket(|socket| if is_open(socket) { socket.send_slice(part).unwrap_or(0) } else { 0 })
            .unwrap_or_else(|| {
                let count = Inbound::new(part).copy_to(&mut self.stage[self.end..]);
                self.end += count;
                count
            })
    }
}

impl<D: Device, const N: usize> Link for TcpLink<'_, '_, D, N> {
    fn transport(&self) -> Transport {
        if self.slot.is_some() { Transport::Tcp } else { Transport::Local }
    }

    fn is_costly(&self) -> bool {
        false
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        len <= self.room() && self.write(head, body) == len
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let taken = self.write_part(head);
        if taken < head.len() { taken } else { taken + self.write_part(body) }
    }

    fn flush(&mut self) -> bool {
        if self.slot.is_some() {
            self.sockets.borrow_mut().transmit();
        }
        true
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        let Some(slot) = self.slot.filter(|_| self.input().is_empty()) else { return Ok(()) };
        self.sockets.borrow_mut().failure(slot).map_or(Ok(()), Err)
    }

    fn input(&mut self) -> Inbound<'_> {
        if let (Some(slot), 0) = (self.slot, self.end) {
            self.end = self.sockets.borrow_mut().socket(slot).recv_slice(&mut self.stage).unwrap_or(0);
        }
        Inbound::new(&self.stage[self.start..self.end])
    }

    fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start >= self.end {
            (self.start, self.end) = (0, 0);
        }
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        let staged = Inbound::new(&self.stage[self.start..self.end]).copy_to(into);
        self.consume(staged);
        match staged + self.with_socket(|socket| socket.recv_slice(&mut into[staged..]).unwrap_or(0)).unwrap_or(0) {
            0 => self.fetch().map(|()| 0),
            count => Ok(count),
        }
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        // Every later change comes from a packet or a timer, and either wakes the owner.
        self.fetch().is_ok() && self.end == 0 && !(wants_room && self.room() > 0)
    }

    fn is_drained(&mut self) -> bool {
        self.flush() && self.with_socket(|socket| socket.send_queue() == 0 || !socket.is_open()).unwrap_or(true)
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        Some(self.with_socket(|socket| socket.remote_endpoint())??.addr.into())
    }
}

impl<D: Device, const N: usize> Drop for TcpLink<'_, '_, D, N> {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.sockets.borrow_mut().release(slot);
        }
    }
}
