//! Getting a striped link the connections that it lacks.

use std::io;
use std::time::Duration;

use ringfab_core::{Fault, log};

use super::wire::{HELLO, Partial};
use super::{Connection, News, Supply};
use crate::os::Watcher;

const FIRST_PAUSE: Duration = Duration::from_millis(125);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// The most connections of one link, whatever a peer dials.
const MAX_CONNECTIONS: usize = 256;

/// A connection that this side is to dial.
struct Place {
    /// `None` while it is being dialled, and once it is filled.
    due: Option<Duration>,
    pause: Duration,
}

/// A connection that carries no segment from this side until the peer's hello has come. So it can fail without
/// harm, and no segment ever waits on a connection that the peer does not read.
struct Newcomer {
    connection: Connection,
    hello: Partial,
    hello_sent: usize,
}

impl Newcomer {
    /// Says whether both hellos have passed.
    fn greet(&mut self) -> Result<bool, Fault> {
        let link = &mut *self.connection.link;
        link.notify();
        if self.hello_sent < HELLO.len() {
            self.hello_sent += link.write(&HELLO[self.hello_sent..], &[]);
        }
        link.flush();
        if self.hello_sent < HELLO.len() && !link.has_hung_up() {
            return Ok(false);
        }
        match self.hello.fill(link, true)? {
            Some(bytes) if bytes != HELLO => Err(Fault::Protocol),
            bytes => Ok(bytes.is_some()),
        }
    }
}

pub(super) struct Roster {
    supply: Box<dyn Supply>,
    places: Vec<Place>,
    newcomers: Vec<Newcomer>,
    admitted: usize,
    /// The rails that the log has called missing.
    missed: Vec<String>,
    watcher: Option<Watcher>,
    is_closed: bool,
}

impl Roster {
    pub(super) fn new(supply: Box<dyn Supply>, filled: Option<usize>) -> Self {
        let place = |index| Place { due: (Some(index) != filled).then_some(Duration::ZERO), pause: FIRST_PAUSE };
        let places = (0..supply.places().min(MAX_CONNECTIONS - 1)).map(place).collect();
        Self { supply, places, newcomers: Vec::new(), admitted: 1, missed: Vec::new(), watcher: None, is_closed: false }
    }

    pub(super) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.watcher = Some(watcher.clone());
        if !self.is_closed {
            self.supply.watch(watcher)?;
        }
        self.newcomers.iter_mut().try_for_each(|newcomer| newcomer.connection.link.watch(watcher))
    }

    pub(super) fn unwatch(&mut self) {
        self.watcher = None;
        self.supply.unwatch();
        self.newcomers.iter_mut().for_each(|newcomer| newcomer.connection.link.unwatch());
    }

    /// Takes no more connections. The peer may already have sent on the newcomers, so they stay.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.supply.unwatch();
        self.places.clear();
        for newcomer in &mut self.newcomers {
            newcomer.hello_sent = HELLO.len();
            newcomer.connection.link.socket().into_iter().for_each(|socket| socket.stop_sending());
        }
    }

    pub(super) fn note_silence(&mut self, rail: &str, has_worked: bool) {
        self.supply.note_silence(rail, has_worked);
    }

    pub(super) fn has_newcomers(&self) -> bool {
        !self.newcomers.is_empty()
    }

    pub(super) fn next_dial(&self) -> Option<Duration> {
        self.places.iter().filter_map(|place| place.due).min()
    }

    /// Starts the dials that are due, and takes the news.
    pub(super) fn dial(&mut self, now: Duration) {
        for (index, place) in self.places.iter_mut().enumerate() {
            if place.due.take_if(|due| *due <= now).is_some() {
                self.supply.dial(index);
            }
        }
        while !self.is_closed
            && let Some(news) = self.supply.next()
        {
            match news {
                News::Joined(connection) => self.welcome(connection, now),
                News::Missed { place, rail, cause } => self.miss(Some(place), rail, &cause, now),
            }
        }
    }

    fn welcome(&mut self, mut connection: Connection, now: Duration) {
        if self.admitted + self.newcomers.len() >= MAX_CONNECTIONS {
            self.miss(connection.place, connection.rail, &"the link has too many connections", now);
        } else if let Some(Err(error)) = self.watcher.as_ref().map(|watcher| connection.link.watch(watcher)) {
            self.miss(connection.place, connection.rail, &error, now);
        } else {
            self.newcomers.push(Newcomer { connection, hello: Partial::default(), hello_sent: 0 });
        }
    }

    fn miss(&mut self, place: Option<usize>, rail: String, cause: &dyn std::fmt::Display, now: Duration) {
        let Some(place) = place.and_then(|index| self.places.get_mut(index)) else { return };
        // A first dial may overtake the resumption that it belongs to, or meet the peer's close.
        let is_first = place.pause == FIRST_PAUSE;
        (place.due, place.pause) = (Some(now + place.pause), (place.pause * 2).min(LONGEST_PAUSE));
        if !is_first && !self.missed.contains(&rail) && self.missed.len() < MAX_CONNECTIONS {
            log::warn!("rail {rail} is not in use, and will be dialled again: {cause}");
            self.missed.push(rail);
        }
    }

    /// The next connection that is ready for segments.
    ///
    /// # Errors
    /// If the peer has broken the protocol on one.
    pub(super) fn admit(&mut self, now: Duration) -> Result<Option<Connection>, Fault> {
        for index in (0..self.newcomers.len()).rev() {
            let outcome = self.newcomers[index].greet();
            if outcome == Ok(false) {
                continue;
            }
            let connection = self.newcomers.remove(index).connection;
            match outcome {
                Ok(_) => {
                    self.admitted += 1;
                    return Ok(Some(connection));
                }
                Err(fault @ (Fault::Protocol | Fault::WrongJobKey)) => return Err(fault),
                Err(fault) => self.miss(connection.place, connection.rail, &fault, now),
            }
        }
        Ok(None)
    }

    pub(super) fn arm(&mut self) -> bool {
        self.newcomers.iter_mut().all(|newcomer| newcomer.connection.link.arm(newcomer.hello_sent < HELLO.len()))
    }
}
