//! How two sides come to agree on a new connection.
//!
//! Either side may dial, but only the first dialler chooses. It announces a higher generation on the connection that it
//! has chosen, and the other side follows the highest that it sees.

use std::io;
use std::time::Duration;

use ringfab_core::{Fault, log};

use super::connection::Connection;
use super::outage::Outage;
use super::record::{Count, Generation, Record};
use super::{Redial, Redialled, Terms};
use crate::os::{Alarm, Watcher};
use crate::wrappers::Inner;

/// Past this many, the oldest connection that waits is closed.
const MAX_CANDIDATES: usize = 4;

pub(super) enum News {
    /// The peer has given up the connection in use.
    Broken,
    /// The link goes on over this connection, from the peer's count.
    Resumed(Connection, Count),
    Ended(Fault),
}

struct Candidate {
    connection: Connection,
    /// What this side last said on it.
    said: Option<Record>,
}

pub(super) struct Recovery {
    // The connections go first, so that the peer's next dial finds the link gone.
    candidates: Vec<Candidate>,
    /// The dialler's choice, until the peer has followed it.
    chosen: Option<Connection>,
    redial: Box<dyn Redial>,
    terms: Terms,
    generation: Generation,
    outage: Option<Outage>,
    is_dialling: bool,
    /// The peer's host was answering at the end of the last step.
    is_in_touch: bool,
    watch: Option<(Watcher, Alarm)>,
}

impl Recovery {
    pub(super) fn new(redial: Box<dyn Redial>, terms: Terms) -> Self {
        Self {
            candidates: Vec::new(),
            chosen: None,
            redial,
            terms,
            generation: Generation::default(),
            outage: None,
            is_dialling: false,
            is_in_touch: false,
            watch: None,
        }
    }

    pub(super) fn terms(&self) -> &Terms {
        &self.terms
    }

    pub(super) fn now(&self) -> Duration {
        self.redial.now()
    }

    fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.candidates.iter_mut().map(|candidate| &mut candidate.connection).chain(&mut self.chosen)
    }

    pub(super) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.watch = Some((watcher.clone(), watcher.alarm()));
        if self.outage.is_some() {
            watcher.post();
        }
        self.connections().try_for_each(|connection| connection.inner.watch(watcher))?;
        self.redial.watch(watcher)
    }

    pub(super) fn unwatch(&mut self) {
        self.watch = None;
        self.connections().for_each(|connection| connection.inner.unwatch());
        self.redial.unwatch();
    }

    /// Has the link's token reported, for work that came about while the link may count as armed.
    pub(super) fn report(&self) {
        self.watch.iter().for_each(|(watcher, _)| watcher.post());
    }

    pub(super) fn notify(&mut self) {
        self.connections().for_each(|connection| connection.inner.notify());
    }

    /// The connection in use is gone. The peer's host may stay silent for `patience`.
    pub(super) fn begin(&mut self, cause: Fault, patience: Duration) {
        log::debug!("the connection to {} is broken: {cause}", self.terms.peer);
        self.outage = Some(Outage::new(self.now(), cause, patience, self.terms.is_dialler));
    }

    pub(super) fn end(&mut self) {
        self.settle();
        (self.chosen, self.candidates) = (None, Vec::new());
    }

    fn settle(&mut self) -> Option<Outage> {
        self.stop_dialling();
        self.watch.iter_mut().for_each(|(_, alarm)| alarm.set(None));
        self.outage.take()
    }

    fn stop_dialling(&mut self) {
        if std::mem::take(&mut self.is_dialling) {
            self.redial.cancel();
        }
    }

    /// Does what can be done now. After news it is to be called again, unless the link has ended.
    pub(super) fn step(&mut self, received: Count) -> Option<News> {
        let is_gone = self.take_joins();
        if self.outage.is_none() && self.candidates.is_empty() {
            return None;
        }
        let news = if self.terms.is_dialler { self.choose(received) } else { self.follow(received) };
        if news.is_some() {
            return news;
        }
        let is_armed = |connection: &mut Connection| {
            connection.flush();
            connection.inner.arm(!connection.is_clear())
        };
        if !self.connections().all(is_armed) {
            self.report();
        }
        self.pursue(is_gone).map(News::Ended)
    }

    /// Says whether the peer is known to be gone.
    fn take_joins(&mut self) -> bool {
        let mut is_gone = false;
        while let Some(news) = self.redial.next() {
            match news {
                Redialled::Joined(inner) => self.admit(inner),
                failure => {
                    is_gone |= matches!(failure, Redialled::Gone);
                    self.is_dialling = false;
                    self.note_failure();
                }
            }
        }
        is_gone
    }

    fn admit(&mut self, mut inner: Inner) {
        // If the peer dialled it, our own attempt is of no more use.
        self.stop_dialling();
        if let Some(Err(error)) = self.watch.as_ref().map(|(watcher, _)| inner.watch(watcher)) {
            log::warn!("cannot watch a new connection to {}: {error}", self.terms.peer);
            return self.note_failure();
        }
        if self.candidates.len() == MAX_CANDIDATES {
            self.candidates.remove(0);
        }
        self.candidates.push(Candidate { connection: Connection::new(inner), said: None });
    }

    fn note_failure(&mut self) {
        let now = self.now();
        self.outage.iter_mut().for_each(|outage| outage.note_failure(now));
    }

    /// The dialler's part.
    fn choose(&mut self, received: Count) -> Option<News> {
        if self.outage.is_none() {
            return self.hear_pleas().then_some(News::Broken);
        }
        if self.chosen.is_some() && self.hear_pleas() {
            self.chosen = None;
        }
        loop {
            let mut chosen = self.chosen.take().or_else(|| {
                let mut newest = self.candidates.pop()?.connection;
                self.generation = self.generation.next();
                newest.begin(Record::Resume(self.generation, received));
                Some(newest)
            })?;
            match chosen.fetch_record() {
                Ok(None) => {
                    self.chosen = Some(chosen);
                    return None;
                }
                Ok(Some(Record::Plea(_) | Record::Spare)) => self.chosen = Some(chosen),
                Ok(Some(Record::Resume(generation, count))) if generation == self.generation => {
                    self.candidates.clear();
                    return Some(self.resume(chosen, count));
                }
                Ok(Some(_)) | Err(Fault::Protocol) => return Some(News::Ended(Fault::Protocol)),
                Err(Fault::WrongJobKey) => return Some(News::Ended(Fault::WrongJobKey)),
                Err(_) => self.note_failure(),
            }
        }
    }

    /// Says whether the peer has given up the current generation. If not, a further connection is of use only in an outage.
    fn hear_pleas(&mut self) -> bool {
        let (plea, mut is_broken) = (Record::Plea(self.generation), false);
        self.candidates.retain_mut(|candidate| match candidate.connection.fetch_record() {
            Ok(Some(record)) if record == plea => {
                is_broken = true;
                true
            }
            Ok(Some(Record::Plea(_) | Record::Spare)) => self.outage.is_some(),
            outcome => outcome == Ok(None),
        });
        is_broken
    }

    /// The other side's part.
    fn follow(&mut self, received: Count) -> Option<News> {
        let view = if self.outage.is_some() { Record::Plea(self.generation) } else { Record::Spare };
        for at in (0..self.candidates.len()).rev() {
            let Candidate { connection, said } = &mut self.candidates[at];
            match connection.fetch_record() {
                Ok(None) if said.replace(view) != Some(view) => connection.begin(view),
                Ok(None) => {}
                Ok(Some(Record::Resume(generation, count))) if generation.is_after(self.generation) => {
                    let mut connection = self.candidates.remove(at).connection;
                    connection.begin(Record::Resume(generation, received));
                    self.generation = generation;
                    return Some(self.resume(connection, count));
                }
                Err(fault @ (Fault::Protocol | Fault::WrongJobKey)) => return Some(News::Ended(fault)),
                _ => {
                    self.candidates.remove(at);
                    self.note_failure();
                }
            }
        }
        None
    }

    fn resume(&mut self, connection: Connection, count: Count) -> News {
        let (now, peer) = (self.now(), self.terms.peer);
        match self.settle() {
            Some(it) => log::info!("resumed the link to {peer} after {:.1?}: {}", it.length(now), it.cause()),
            None => log::info!("resumed the link to {peer}: the peer found it broken"),
        }
        News::Resumed(connection, count)
    }

    /// Dials if it is time to, and returns the fault once it is time to give up.
    fn pursue(&mut self, is_gone: bool) -> Option<Fault> {
        let (now, has_connection) = (self.now(), self.connections().next().is_some());
        let outage = self.outage.as_mut()?;
        outage.look(now, self.is_in_touch);
        if !has_connection && !self.is_dialling && !is_gone && !outage.is_too_long() && outage.may_dial(now) {
            self.is_dialling = true;
            self.redial.dial();
            // The attempt may have ended at once.
            self.watch.iter().for_each(|(watcher, _)| watcher.post());
        }
        self.is_in_touch = has_connection || (self.is_dialling && self.redial.is_waiting_for_peer());
        self.watch.iter_mut().for_each(|(_, alarm)| alarm.set(Some(outage.next_look(now))));
        let fault = if is_gone { Fault::Reset } else { Fault::Unreachable };
        ((is_gone || outage.is_too_long()) && !self.is_in_touch).then_some(fault)
    }
}
