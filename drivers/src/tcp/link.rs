//! The TCP link.

mod control;

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use control::Socket;
use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Transport};
use ringfab_std::sys::{Interest, monotonic};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, sockopt};

use super::buffer::{self, Spares};
use super::burst::Burst;
use super::hang_up::HangUpCheck;
use super::liveness;
use super::output::Output;
use crate::os::socket::local_address;
use crate::os::{Alarm, Watch, Watcher, fault, sys};
use crate::queue::ByteQueue;

/// The buffer for input. With the one for output it makes 20 KiB for an idle peer.
const INPUT: usize = 16 * 1024;
/// How much a read into the caller's memory takes beyond that. After a long body another is likely, and what is
/// taken of it now must be copied.
const READ_AHEAD: usize = 1024;
/// No event marks an acknowledgement, so an owner that waits for the last one is woken this often.
const DRAIN_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Until the given time.
    Connecting(Duration),
    Open,
    /// Nothing more can be sent, but the kernel may still hold input.
    Failed(Fault),
}

pub(crate) struct TcpLink {
    watch: Option<Watch>,
    socket: OwnedFd,
    state: State,
    input: ByteQueue<Box<[u8]>>,
    output: Output,
    burst: Burst,
    /// The output that was still held when the link failed.
    discarded: usize,
    os_error: Option<i32>,
    peer: SocketAddr,
    timeout: Duration,
    /// When to look at the peer's silence next. There is no such time while everything sent is acknowledged.
    next_check: Option<Duration>,
    alarm: Option<Alarm>,
    hang_up: HangUpCheck,
    is_muted: bool,
    /// The end of the stream has been sent.
    is_shut: bool,
}

impl TcpLink {
    pub(crate) fn dial(
        source: Option<SocketAddr>,
        to: SocketAddr,
        timeout: Duration,
        spares: &Arc<Spares>,
    ) -> Result<Self, Fault> {
        Self::dial_through(None, source, to, timeout, spares)
    }

    /// As [`dial`](Self::dial), by the named interface.
    pub(crate) fn dial_through(
        device: Option<&str>,
        source: Option<SocketAddr>,
        to: SocketAddr,
        timeout: Duration,
        spares: &Arc<Spares>,
    ) -> Result<Self, Fault> {
        let failed = |error: io::Error| fault(format_args!("connect to {to}"), error);
        let mut link = Self::new(super::open_to_dial(device, source, to).map_err(failed)?, to, timeout, spares)?;
        match net::connect(&link.socket, &to) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => {}
            Err(error) => return Err(failed(error.into())),
        }
        let deadline = monotonic() + timeout;
        (link.state, link.next_check) = (State::Connecting(deadline), Some(deadline));
        link.finish_connecting();
        Ok(link)
    }

    pub(crate) fn accepted(socket: OwnedFd, timeout: Duration, spares: &Arc<Spares>) -> Result<Self, Fault> {
        let peer = peer_address(&socket).ok_or(Fault::Reset)?;
        Self::new(socket, peer, timeout, spares)
    }

    fn new(socket: OwnedFd, peer: SocketAddr, timeout: Duration, spares: &Arc<Spares>) -> Result<Self, Fault> {
        let configure = || liveness::configure(&socket, timeout).and(Ok(sockopt::set_tcp_nodelay(&socket, true)?));
        configure().map_err(|error: io::Error| fault("configure a socket", error))?;
        let (input, output) =
            buffer::zeroed(INPUT).map(ByteQueue::new).zip(Output::new(spares)).ok_or(Fault::NoResources)?;
        Ok(Self {
            watch: None,
            socket,
            state: State::Open,
            input,
            output,
            burst: Burst::default(),
            discarded: 0,
            os_error: None,
            peer,
            timeout,
            next_check: None,
            alarm: None,
            hang_up: HangUpCheck::new(),
            is_muted: false,
            is_shut: false,
        })
    }

    pub(crate) fn local_addr(&self) -> io::Result<SocketAddr> {
        local_address(&self.socket)
    }

    pub(crate) fn peer_addr(&self) -> SocketAddr {
        self.peer
    }

    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.watch = Some(watcher.add(&self.socket, self.interest(false))?);
        self.alarm = Some(watcher.alarm());
        self.set_next_check(self.next_check);
        Ok(())
    }

    pub(crate) fn unwatch(&mut self) {
        (self.watch, self.alarm) = (None, None);
    }

    /// Fails the link in this process only: the connection is another's.
    pub(crate) fn abandon(&mut self) {
        self.unwatch();
        self.fail("use another process's connection to", Errno::CONNRESET);
    }

    /// A socket that is connecting turns writable when that ends, and so does one that has failed.
    fn interest(&self, wants_room: bool) -> Interest {
        let wants_room = wants_room || self.state != State::Open || !self.output.is_empty();
        let input = if self.is_muted { Interest::PEER_CLOSED } else { Interest::READ };
        if wants_room { input | Interest::WRITE } else { input }
    }

    fn update_interest(&mut self, wants_room: bool) {
        let interest = self.interest(wants_room);
        if let Some(Err(error)) = self.watch.as_mut().map(|watch| watch.set_interest(interest)) {
            self.fail("watch the connection to", error);
        }
    }

    #[cold]
    fn fail(&mut self, what: &str, error: impl Into<io::Error>) {
        if !matches!(self.state, State::Failed(_)) {
            self.state = State::Failed(fault(format_args!("{what} {}", self.peer), error));
            self.os_error = crate::os::take_last_code();
            self.discard_output();
            self.set_next_check(None);
        }
    }

    #[cold]
    fn look_for_hang_up(&mut self) {
        if let Err(error) = self.hang_up.look(&self.socket) {
            self.fail("send to", error);
        }
    }

    /// Says whether the link is open now.
    #[cold]
    fn finish_connecting(&mut self) -> bool {
        let State::Connecting(deadline) = self.state else { return self.state == State::Open };
        let outcome = match peer_address(&self.socket) {
            // A dial to an unused port of this host can be given that very port, and then connects to itself.
            Some(peer) if self.local_addr().is_ok_and(|ours| ours == peer) => Err(Errno::CONNREFUSED),
            Some(_) => Ok(()),
            None => match sockopt::socket_error(&self.socket).flatten() {
                Ok(()) if monotonic() < deadline => return false,
                outcome => outcome.and(Err(Errno::TIMEDOUT)),
            },
        };
        if let Err(error) = outcome {
            self.fail("connect to", error);
            return false;
        }
        self.state = State::Open;
        self.set_next_check(None);
        true
    }

    #[inline]
    fn is_open(&mut self) -> bool {
        self.state == State::Open || self.finish_connecting()
    }

    fn set_next_check(&mut self, time: Option<Duration>) {
        self.next_check = time;
        self.alarm.iter_mut().for_each(|alarm| alarm.set(time));
    }

    #[cold]
    fn check_later(&mut self) {
        self.set_next_check(Some(monotonic() + liveness::check_interval(self.timeout)));
    }

    fn check_silence(&mut self) {
        let is_dead = |socket| Ok::<_, io::Error>(liveness::is_dead(sys::tcp_silence(socket)?, self.timeout));
        match (sys::unacknowledged(&self.socket), is_dead(&self.socket)) {
            (Ok(0), _) => self.set_next_check(None),
            (_, Ok(true)) => self.fail("hear from", Errno::TIMEDOUT),
            _ => self.check_later(),
        }
    }

    /// Accounts for a send that began with the held bytes, and says how many it took beyond them.
    #[inline]
    fn after_send(&mut self, result: Result<usize, Errno>) -> usize {
        let sent = match result {
            Ok(sent) => sent,
            Err(Errno::AGAIN | Errno::INTR) => 0,
            Err(error) => {
                self.fail_to_send(error);
                return 0;
            }
        };
        let beyond = sent.saturating_sub(self.output.bytes().len());
        self.output.consume(sent);
        self.burst.note_send(monotonic());
        if self.next_check.is_none() {
            self.check_later();
        }
        if !self.output.is_empty() {
            self.update_interest(true);
        }
        beyond
    }

    #[inline]
    fn after_receive(&mut self, result: Result<usize, Errno>) -> Result<usize, Fault> {
        match result {
            Ok(0) => self.fail("receive from", Errno::CONNRESET),
            Ok(count) => {
                self.burst.note_input();
                return Ok(count);
            }
            Err(Errno::INTR) => return Ok(0),
            Err(Errno::AGAIN) => {}
            Err(error) => self.fail("receive from", error),
        }
        if let State::Failed(fault) = self.state { Err(fault) } else { Ok(0) }
    }

    /// Whether the socket may be asked for input.
    #[inline]
    fn has_settled(&mut self) -> bool {
        self.is_open() || matches!(self.state, State::Failed(_))
    }
}

fn peer_address(socket: &OwnedFd) -> Option<SocketAddr> {
    net::getpeername(socket).ok()??.try_into().ok()
}

impl AsFd for TcpLink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Link for TcpLink {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn is_costly(&self) -> bool {
        true
    }

    #[inline]
    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        !self.has_hung_up() && self.state == State::Open && self.output.push_whole(head, body)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        if !self.is_open() || self.has_hung_up() {
            return 0;
        }
        if self.output.push_whole(head, body) {
            return head.len() + body.len();
        }
        let parts = [self.output.bytes(), head, body].map(IoSlice::new);
        let result = net::sendmsg(&self.socket, &parts, &mut Default::default(), SendFlags::NOSIGNAL);
        self.after_send(result)
    }

    #[inline]
    fn flush(&mut self) -> bool {
        if !self.output.is_empty() {
            let result = net::send(&self.socket, self.output.bytes(), SendFlags::NOSIGNAL);
            self.after_send(result);
        }
        self.output.is_empty()
    }

    #[inline]
    fn flush_or_gather(&mut self, after_post: bool) -> bool {
        let is_held = if after_post { self.burst.holds_post(monotonic) } else { self.burst.holds_through_poll() };
        if is_held { self.output.is_empty() } else { self.flush() }
    }

    #[inline]
    fn fetch(&mut self) -> Result<(), Fault> {
        if self.input.is_empty() && self.has_settled() {
            let result = net::recv(&self.socket, self.input.room(), RecvFlags::empty());
            let count = self.after_receive(result.map(|(count, _)| count))?;
            self.input.commit(count);
        }
        Ok(())
    }

    #[inline]
    fn input(&mut self) -> Inbound<'_> {
        Inbound::new(self.input.bytes())
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        self.input.consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        if !self.input.is_empty() || into.is_empty() || !self.has_settled() {
            return Ok(self.input.pop(into));
        }
        let (wanted, room) = (into.len(), self.input.room());
        let ahead = if wanted > INPUT { &mut room[..READ_AHEAD] } else { room };
        let mut parts = [into, ahead].map(IoSliceMut::new);
        let result = net::recvmsg(&self.socket, &mut parts, &mut Default::default(), RecvFlags::empty());
        let count = self.after_receive(result.map(|message| message.bytes))?;
        self.input.commit(count.saturating_sub(wanted));
        Ok(count.min(wanted))
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        self.update_interest(wants_room);
        self.input.is_empty() && !matches!(self.state, State::Failed(_))
    }

    fn notify(&mut self) {
        if self.is_open() && self.next_check.is_some_and(|time| time <= monotonic()) {
            self.check_silence();
        }
        self.flush();
        self.update_interest(false);
    }

    fn is_drained(&mut self) -> bool {
        if !self.flush() {
            return false;
        }
        let is_waiting = self.state == State::Open && sys::unacknowledged(&self.socket).unwrap_or(0) > 0;
        if is_waiting {
            let soon = monotonic() + DRAIN_INTERVAL;
            self.set_next_check(Some(self.next_check.map_or(soon, |time| time.min(soon))));
        }
        !is_waiting
    }

    #[inline]
    fn has_hung_up(&mut self) -> bool {
        if self.state == State::Open && self.hang_up.is_due() {
            self.look_for_hang_up();
        }
        matches!(self.state, State::Failed(_))
    }

    fn undelivered(&mut self) -> Option<usize> {
        // The kernel counts the end of the stream as a byte.
        let in_kernel = sys::unacknowledged(&self.socket).unwrap_or(0).saturating_sub(self.is_shut.into());
        Some(self.output.bytes().len() + self.discarded + in_kernel)
    }

    fn os_error(&self) -> Option<i32> {
        self.os_error
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        Some(self.peer.ip())
    }
}
