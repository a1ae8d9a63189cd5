//! The resumable link.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ringfab_core::link::{Inbound, Link, Transport};
use ringfab_core::{Fault, log};

use super::connection::Connection;
use super::incoming::Incoming;
use super::outgoing::Outgoing;
use super::record::{Count, Record};
use super::recovery::{News, Recovery};
use super::{Redial, Store};
use crate::os::Watcher;
use crate::wrappers::{Inner, Watched};

/// What a link is told when it is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    /// Something on the way ends the connection and opens another, so the kernel's acknowledgements are not the peer's.
    pub(crate) is_relayed: bool,
    /// The peer time-out.
    pub(crate) timeout: Duration,
    /// Names the peer in the log.
    pub(crate) peer: SocketAddr,
}

pub(crate) struct Resumable {
    /// There is none during an outage, nor after the end.
    connection: Option<Connection>,
    outgoing: Outgoing,
    incoming: Incoming,
    recovery: Recovery,
    end: Option<Fault>,
    /// How many of the last bytes the peer's kernel may have lacked when the last connection went.
    at_risk: usize,
    os_error: Option<i32>,
    remote_ip: Option<IpAddr>,
    has_warned: bool,
    /// What was posted during an outage may still wait to be written.
    has_resumed: bool,
    /// A forked child that drops its copy must not end the link.
    process: u32,
}

impl Resumable {
    /// `first` has carried the handshake and nothing since. The caller then [watches](Watched::watch) the result.
    pub(crate) fn new(first: Inner, redial: Box<dyn Redial>, terms: Terms, store: &Arc<Store>) -> Self {
        Self {
            remote_ip: first.remote_ip(),
            connection: Some(Connection::new(first)),
            outgoing: Outgoing::new(store.clone()),
            incoming: Incoming::new(store.clone(), terms.is_relayed),
            recovery: Recovery::new(redial, terms),
            end: None,
            at_risk: 0,
            os_error: None,
            has_warned: false,
            has_resumed: false,
            process: std::process::id(),
        }
    }

    #[cfg(test)]
    pub(super) fn is_in_outage(&self) -> bool {
        self.connection.is_none()
    }

    fn is_relayed(&self) -> bool {
        self.recovery.terms().is_relayed
    }

    /// Handles the records at hand, up to the next data.
    #[inline]
    fn take_records(&mut self) {
        while let Some(connection) = &mut self.connection {
            let outcome = match connection.next_record() {
                Ok(None) => return,
                Ok(Some(Record::Data(_, count))) => self.outgoing.acknowledge(count),
                Ok(Some(Record::Ask(count))) => {
                    self.incoming.note_asked();
                    // No flush follows input that the owner never sees.
                    self.recovery.report();
                    self.outgoing.acknowledge(count)
                }
                Ok(Some(Record::Close(count))) => self.outgoing.acknowledge(count).and(Err(Fault::Reset)),
                Ok(Some(_)) | Err(_) => Err(Fault::Protocol),
            };
            if let Err(fault) = outcome {
                self.finish(fault);
            }
        }
    }

    fn has_data(&mut self) -> bool {
        self.incoming.has_aside() || self.connection.as_mut().is_some_and(|it| !it.data().is_empty())
    }

    /// Asks the connection for input, and handles the records before its data.
    #[inline]
    fn receive(&mut self) {
        match self.connection.as_mut().map(|connection| connection.inner.fetch()) {
            Some(Ok(())) => self.take_records(),
            Some(Err(fault)) => self.lose_connection(fault),
            None => self.recover(),
        }
    }

    /// Moves input that the owner leaves unread out of the way of an acknowledgement, or of the connection's end.
    #[cold]
    fn read_past_data(&mut self) {
        let is_needed = |it: &mut Connection| self.outgoing.is_full() || it.inner.has_hung_up();
        if !self.connection.as_mut().is_none_or(is_needed) {
            return;
        }
        loop {
            self.receive();
            let Some(connection) = &mut self.connection else { return };
            let count = connection.data().len();
            if count == 0 || !self.incoming.set_aside(connection.data()) {
                return;
            }
            connection.consume(count);
        }
    }

    fn drop_connection(&mut self) {
        if let Some(mut connection) = self.connection.take() {
            self.at_risk = if self.is_relayed() { usize::MAX } else { self.outgoing.not_with_peer(&mut connection) };
            self.os_error = connection.inner.os_error();
        }
    }

    #[cold]
    fn lose_connection(&mut self, fault: Fault) {
        if matches!(fault, Fault::Protocol | Fault::WrongJobKey) {
            return self.finish(fault);
        }
        // A lone connection has borne silence for all but an eighth of the time-out already.
        let has_waited = fault == Fault::Unreachable && self.tcp().is_some();
        let timeout = self.recovery.terms().timeout;
        self.drop_connection();
        self.recovery.begin(fault, if has_waited { timeout / 8 } else { timeout });
        self.recover();
    }

    #[cold]
    fn finish(&mut self, fault: Fault) {
        self.say_close();
        self.drop_connection();
        self.recovery.end();
        self.recovery.report();
        self.end = Some(fault);
    }

    /// Spares the peer a dial, if there is room to.
    fn say_close(&mut self) {
        if let Some(connection) = self.connection.as_mut().filter(|connection| connection.is_clear()) {
            connection.begin(Record::Close(self.incoming.tell()));
            connection.flush();
        }
    }

    #[cold]
    fn recover(&mut self) {
        while self.end.is_none() {
            match self.recovery.step(self.incoming.received() as Count) {
                None => return,
                Some(News::Broken) => {
                    self.drop_connection();
                    self.recovery.begin(Fault::Reset, self.recovery.terms().timeout);
                }
                Some(News::Resumed(connection, count)) => self.resume(connection, count),
                Some(News::Ended(fault)) => self.finish(fault),
            }
        }
    }

    fn resume(&mut self, connection: Connection, count: Count) {
        if let Err(fault) = self.outgoing.rewind(count) {
            return self.finish(fault);
        }
        self.incoming.note_resumed();
        (self.connection, self.os_error, self.has_resumed) = (Some(connection), None, true);
        self.flush();
        self.recovery.report();
    }

    /// A fault is reported once all the input has been taken.
    #[inline]
    fn outcome(&self) -> Result<(), Fault> {
        self.end.filter(|_| !self.incoming.has_aside()).map_or(Ok(()), Err)
    }

    #[inline]
    fn has_output(&self) -> bool {
        self.connection.as_ref().is_none_or(|it| !self.outgoing.is_clear(it)) || self.incoming.owes_count()
    }

    #[cold]
    fn warn_of_budget(&mut self) {
        if !std::mem::replace(&mut self.has_warned, true) {
            let peer = self.recovery.terms().peer;
            log::warn!("sends to {peer} wait: FI_RINGFAB_UNEXPECTED_BYTES has no more room for bytes to send again");
        }
    }

    /// Takes in the peer's counts, for an owner that waits for them and may read nothing.
    fn look_for_count(&mut self) {
        self.flush();
        let before = self.outgoing.unacknowledged();
        self.receive();
        if self.outgoing.unacknowledged() != before || self.has_data() {
            self.recovery.report();
        }
    }
}

impl Drop for Resumable {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            self.say_close();
        }
    }
}

impl Watched for Resumable {
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.recovery.watch(watcher)?;
        self.connection.iter_mut().try_for_each(|connection| connection.inner.watch(watcher))
    }

    fn unwatch(&mut self) {
        self.recovery.unwatch();
        self.connection.iter_mut().for_each(|connection| connection.inner.unwatch());
    }

    fn tcp(&self) -> Option<&crate::tcp::TcpLink> {
        self.connection.as_ref()?.inner.tcp()
    }
}

impl Link for Resumable {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.connection.as_mut().is_some_and(|it| self.outgoing.write_whole(it, &mut self.incoming, head, body))
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let Some(connection) = &mut self.connection else { return 0 };
        let count = self.outgoing.write(connection, &mut self.incoming, head, body);
        if self.outgoing.is_held_to_floor() {
            self.warn_of_budget();
        }
        count
    }

    fn has_hung_up(&mut self) -> bool {
        self.connection.as_mut().is_none_or(|connection| connection.inner.has_hung_up())
    }

    /// Only reading to the end of a connection tells whether the peer closed it.
    fn is_urgent(&mut self) -> bool {
        std::mem::take(&mut self.has_resumed)
            || self.has_hung_up()
            || (self.is_relayed() && (self.fetch().is_err() || !self.input().is_empty()))
    }

    fn flush(&mut self) -> bool {
        let has_output = self.has_output();
        let Some(connection) = &mut self.connection else {
            return self.end.is_some() || self.outgoing.unacknowledged() == 0;
        };
        (!has_output || self.outgoing.send(connection, &mut self.incoming)) & connection.inner.flush()
    }

    fn flush_or_gather(&mut self, after_post: bool) -> bool {
        match (self.has_output(), &mut self.connection) {
            (false, Some(connection)) => connection.inner.flush_or_gather(after_post),
            _ => self.flush(),
        }
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        self.take_records();
        if !self.has_data() {
            self.receive();
        } else if self.incoming.is_ignored() {
            self.read_past_data();
        }
        self.outcome()
    }

    fn input(&mut self) -> Inbound<'_> {
        if self.incoming.has_aside() {
            return self.incoming.aside();
        }
        self.take_records();
        self.connection.as_mut().map_or(Inbound::EMPTY, Connection::data)
    }

    fn consume(&mut self, count: usize) {
        if self.incoming.has_aside() {
            self.incoming.consume_aside(count);
        } else if let Some(connection) = &mut self.connection {
            connection.consume(count);
            self.incoming.note_taken(count);
        }
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        if self.incoming.has_aside() {
            let count = self.incoming.aside().copy_to(into);
            self.incoming.consume_aside(count);
            return Ok(count);
        }
        self.take_records();
        if !self.connection.as_ref().is_some_and(Connection::is_in_data) {
            self.receive();
        }
        match self.connection.as_mut().filter(|it| it.is_in_data()).map(|connection| connection.read(into)) {
            Some(Ok(count)) => {
                self.incoming.note_taken(count);
                if self.incoming.owes_count() {
                    self.flush();
                }
                return Ok(count);
            }
            Some(Err(fault)) => self.lose_connection(fault),
            None => {}
        }
        self.outcome().map(|()| 0)
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        self.take_records();
        self.incoming.note_idle();
        self.outgoing.shrink();
        if self.has_output() {
            self.flush();
        }
        let wants_room = (wants_room && !self.outgoing.is_full()) || self.has_output();
        let is_armed = self.connection.as_mut().map_or(self.end.is_none(), |it| it.inner.arm(wants_room));
        is_armed && !self.incoming.has_aside()
    }

    fn notify(&mut self) {
        self.connection.iter_mut().for_each(|connection| connection.inner.notify());
        self.recovery.notify();
        self.recover();
        if self.has_output() {
            self.flush();
        }
    }

    fn is_drained(&mut self) -> bool {
        // The connection wakes an owner that waits for its kernel.
        self.connection.iter_mut().for_each(|connection| _ = connection.inner.is_drained());
        self.undelivered() == Some(0) || self.end.is_some()
    }

    fn undelivered(&mut self) -> Option<usize> {
        let needs_count = self.is_relayed() || self.has_hung_up();
        if needs_count && self.outgoing.unacknowledged() > 0 && self.end.is_none() {
            self.look_for_count();
        }
        let (all, is_relayed) = (self.outgoing.unacknowledged(), self.is_relayed());
        Some(match &mut self.connection {
            Some(connection) if !is_relayed => self.outgoing.not_with_peer(connection),
            // A peer that ends without a word has not counted the last bytes that it read.
            None if self.end == Some(Fault::Reset) => self.at_risk.min(all),
            _ => all,
        })
    }

    fn os_error(&self) -> Option<i32> {
        self.os_error
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        self.remote_ip
    }
}
