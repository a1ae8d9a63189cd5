//! Getting a broken link a new connection, on which each side first tells its count.

use std::io;
use std::time::Duration;

use ringfab_core::{Fault, log};

use super::connection::Connection;
use super::outage::Outage;
use super::record::{Count, Record};
use super::{Redial, Redialled, Terms};
use crate::os::{Alarm, Watcher};
use crate::wrappers::Inner;

pub(super) enum News {
    /// The peer has given up the connection in use.
    Broken,
    /// The link goes on over this connection, from the peer's count.
    Resumed(Connection, Count),
    Ended(Fault),
}

pub(super) struct Recovery {
    /// The newest connection, until the peer's count has come on it.
    fresh: Option<Connection>,
    redial: Box<dyn Redial>,
    terms: Terms,
    outage: Option<Outage>,
    is_dialling: bool,
    /// The peer's host was answering at the end of the last step.
    is_in_touch: bool,
    watch: Option<(Watcher, Alarm)>,
}

impl Recovery {
    pub(super) fn new(redial: Box<dyn Redial>, terms: Terms) -> Self {
        Self { fresh: None, redial, terms, outage: None, is_dialling: false, is_in_touch: false, watch: None }
    }

    pub(super) fn terms(&self) -> &Terms {
        &self.terms
    }

    pub(super) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.watch = Some((watcher.clone(), watcher.alarm()));
        if self.outage.is_some() {
            watcher.post();
        }
        self.fresh.iter_mut().try_for_each(|connection| connection.inner.watch(watcher))?;
        self.redial.watch(watcher)
    }

    pub(super) fn unwatch(&mut self) {
        self.watch = None;
        self.fresh.iter_mut().for_each(|connection| connection.inner.unwatch());
        self.redial.unwatch();
    }

    /// Has the link's token reported, for work that came about while the link may count as armed.
    pub(super) fn report(&self) {
        self.watch.iter().for_each(|(watcher, _)| watcher.post());
    }

    pub(super) fn notify(&mut self) {
        self.fresh.iter_mut().for_each(|connection| connection.inner.notify());
    }

    /// The connection in use is gone. The peer's host may stay silent for `patience`.
    pub(super) fn begin(&mut self, cause: Fault, patience: Duration) {
        log::debug!("the connection to {} is broken: {cause}", self.terms.peer);
        self.outage = Some(Outage::new(self.redial.now(), cause, patience));
    }

    pub(super) fn end(&mut self) -> Option<Outage> {
        self.fresh = None;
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
        let is_gone = self.take_joins(received);
        if self.outage.is_none() {
            return self.fresh.is_some().then_some(News::Broken);
        }
        self.exchange_counts().or_else(|| self.pursue(is_gone, received != 0).map(News::Ended))
    }

    /// Says whether the peer is known to be gone.
    fn take_joins(&mut self, received: Count) -> bool {
        let mut is_gone = false;
        while let Some(news) = self.redial.next() {
            match news {
                Redialled::Joined(inner) => self.admit(inner, received),
                failure => {
                    is_gone |= matches!(failure, Redialled::Gone);
                    self.is_dialling = false;
                    self.note_failure();
                }
            }
        }
        is_gone
    }

    fn admit(&mut self, mut inner: Inner, received: Count) {
        // If the peer dialled it, our own attempt is of no more use.
        self.stop_dialling();
        if let Some(Err(error)) = self.watch.as_ref().map(|(watcher, _)| inner.watch(watcher)) {
            log::warn!("cannot watch a new connection to {}: {error}", self.terms.peer);
            return self.note_failure();
        }
        self.fresh.insert(Connection::new(inner)).begin(Record::Resume(received));
    }

    fn note_failure(&mut self) {
        let now = self.redial.now();
        self.outage.iter_mut().for_each(|outage| outage.note_failure(now));
    }

    fn exchange_counts(&mut self) -> Option<News> {
        let mut fresh = self.fresh.take()?;
        fresh.flush();
        match fresh.fetch_record() {
            Ok(None) => {
                if !fresh.inner.arm(!fresh.is_clear()) {
                    self.report();
                }
                self.fresh = Some(fresh);
            }
            Ok(Some(Record::Resume(count))) => {
                let outage = self.end()?;
                let (peer, length) = (self.terms.peer, outage.length(self.redial.now()));
                log::info!("resumed the link to {peer} after {length:.1?}: {}", outage.cause());
                self.redial.note_resumed();
                return Some(News::Resumed(fresh, count));
            }
            Ok(Some(_)) => return Some(News::Ended(Fault::Protocol)),
            Err(fault @ (Fault::Protocol | Fault::WrongJobKey)) => return Some(News::Ended(fault)),
            Err(_) => self.note_failure(),
        }
        None
    }

    /// Dials if it is time to, and returns the fault once it is time to give up.
    fn pursue(&mut self, is_gone: bool, has_heard: bool) -> Option<Fault> {
        let (now, has_connection) = (self.redial.now(), self.fresh.is_some());
        let outage = self.outage.as_mut()?;
        outage.look(now, self.is_in_touch);
        if !has_connection && !self.is_dialling && !is_gone && !outage.is_too_long() && outage.may_dial(now) {
            self.is_dialling = true;
            self.redial.dial(has_heard);
            // The attempt may have ended at once.
            self.watch.iter().for_each(|(watcher, _)| watcher.post());
        }
        self.is_in_touch = has_connection || (self.is_dialling && self.redial.is_waiting_for_peer());
        self.watch.iter_mut().for_each(|(_, alarm)| alarm.set(Some(outage.next_look(now))));
        let fault = if is_gone { Fault::Reset } else { Fault::Unreachable };
        ((is_gone || outage.is_too_long()) && !self.is_in_touch).then_some(fault)
    }
}
