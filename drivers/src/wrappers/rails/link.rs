//! The striped link, and how it ends.

use std::io;
use std::mem::take;
use std::net::IpAddr;
use std::time::Duration;

use ringfab_core::link::{Inbound, Link, Transport};
use ringfab_core::{Fault, log};
use ringfab_std::sys::monotonic;

use super::rail::Rail;
use super::reader::{Reader, Source, Stage};
use super::roster::Roster;
use super::writer::Writer;
use super::{Connection, Supply};
use crate::os::{Alarm, Watcher};
use crate::wrappers::Watched;

/// How often a link that can be resumed looks for silence, while it waits for acknowledgements.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long such a link, once a connection has hung up, waits for input that does not come. A peer that closes
/// first waits until our kernel has its bytes, so only a killed one's can come later.
const LAST_WAIT: Duration = Duration::from_millis(600);
/// How long input on the expected connection may excuse a look at all the others.
const SWEEP_INTERVAL: Duration = Duration::from_millis(2);

/// A connection has failed, so nothing more is sent.
///
/// A hang-up may be the peer's close, with bytes still on their way over other rails. So the link ends its own side
/// of every connection and reads on. A peer that lives does the same, and then every connection comes to its end.
struct Ending {
    fault: Fault,
    os_error: Option<i32>,
    /// Whether input that has not come yet is waited for.
    is_patient: bool,
    starved_since: Option<Duration>,
}

pub(crate) struct Striped {
    rails: Vec<Rail>,
    roster: Roster,
    reader: Reader,
    writer: Writer,
    ending: Option<Ending>,
    leaves_silent_rails: bool,
    /// Input has come since the last post, perhaps on another connection than the one that posts take.
    has_heard: bool,
    next_check: Option<Duration>,
    next_sweep: Duration,
    alarm: Option<Alarm>,
    clock: fn() -> Duration,
}

impl Striped {
    /// With `leaves_silent_rails`, for a link that can be resumed, a silent rail fails it long before the peer time-out.
    pub(crate) fn new(first: Connection, supply: Box<dyn Supply>, leaves_silent_rails: bool) -> Self {
        Self {
            roster: Roster::new(supply, first.place),
            rails: vec![Rail::new(first)],
            reader: Reader::new(),
            writer: Writer::new(),
            ending: None,
            leaves_silent_rails,
            has_heard: false,
            next_check: None,
            next_sweep: Duration::ZERO,
            alarm: None,
            clock: monotonic,
        }
    }

    #[cfg(test)]
    pub(super) fn with_clock(self, clock: fn() -> Duration) -> Self {
        Self { clock, ..self }
    }

    #[cfg(test)]
    pub(super) fn sent_by_rail(&self) -> std::collections::BTreeMap<String, u64> {
        self.rails.iter().map(|rail| (rail.name.clone(), rail.sent())).collect()
    }

    fn set_alarm(&mut self) {
        let last_wait = self.ending.as_ref().filter(|ending| ending.is_patient).and_then(|ending| ending.starved_since);
        let times = [self.next_check, self.roster.next_dial(), last_wait.map(|since| since + LAST_WAIT)];
        // A timer that is set to zero is stopped.
        let time = times.into_iter().flatten().min().map(|time| time.max(Duration::from_nanos(1)));
        self.alarm.iter_mut().for_each(|alarm| alarm.set(time));
    }

    #[inline]
    fn after_write(&mut self, is_taken: bool) {
        if !is_taken {
            self.look_for_hang_ups();
        } else if self.leaves_silent_rails && self.next_check.is_none() {
            self.next_check = Some((self.clock)() + CHECK_INTERVAL);
            self.set_alarm();
        }
    }

    fn check_silence(&mut self, now: Duration) {
        self.next_check = None;
        for index in 0..self.rails.len() {
            match self.rails[index].check_silence() {
                Some(true) => return self.leave(index),
                Some(false) => self.next_check = Some(now + CHECK_INTERVAL),
                None if self.rails[index].flush() => {}
                None => self.next_check = Some(now + CHECK_INTERVAL),
            }
        }
    }

    #[cold]
    fn leave(&mut self, index: usize) {
        let name = self.rails[index].name.clone();
        log::warn!("rail {name} is silent, and is left");
        let has_worked = self.rails.iter_mut().any(|rail| rail.name == name && rail.has_worked());
        self.roster.note_silence(&name, has_worked);
        // The peer may have nothing to send, and then only these tell it.
        for rail in self.rails.iter_mut().filter(|rail| !rail.is_suspect()) {
            rail.control(|socket| socket.reset_on_close());
        }
        self.end(Fault::Unreachable, Some(libc::ETIMEDOUT));
    }

    /// Notes a failure. One that rules out resuming outranks those before it.
    #[cold]
    fn end(&mut self, fault: Fault, os_error: Option<i32>) {
        let is_hang_up = fault == Fault::Reset && matches!(os_error, None | Some(libc::ECONNRESET | libc::EPIPE));
        let ending = self.ending.get_or_insert_with(|| {
            self.roster.close();
            self.rails.iter_mut().for_each(|rail| rail.control(|socket| socket.stop_sending()));
            Ending { fault, os_error, is_patient: true, starved_since: None }
        });
        ending.is_patient &= is_hang_up;
        if matches!(fault, Fault::Protocol | Fault::WrongJobKey) {
            (ending.fault, ending.os_error) = (fault, None);
        }
        self.next_check = None;
    }

    /// Ends the link if this connection is over.
    fn examine(&mut self, index: usize) {
        let rail = &mut self.rails[index];
        if !rail.retire_if_over() {
            return;
        }
        let os_error = rail.link.os_error();
        let fault = match (rail.look(true), os_error) {
            (Stage::Ended(fault), _) => fault,
            (_, None | Some(libc::ECONNRESET | libc::EPIPE | libc::ECONNABORTED)) => Fault::Reset,
            _ => Fault::Unreachable,
        };
        if self.ending.is_none() {
            let level = if fault == Fault::Reset { log::Level::Debug } else { log::Level::Warn };
            log::log!(level, "rail {} is left: {fault}", rail.name);
        }
        self.end(fault, os_error);
    }

    fn look_for_hang_ups(&mut self) {
        for index in 0..self.rails.len() {
            if self.rails[index].is_full {
                self.examine(index);
            }
        }
    }

    fn admit(&mut self, now: Duration) {
        while let Some(outcome) = self.roster.admit(now).transpose() {
            match outcome {
                Ok(connection) => {
                    if self.rails.iter().all(|rail| rail.name != connection.rail) {
                        log::info!("rail {} has joined", connection.rail);
                    }
                    self.rails.push(Rail::new(connection));
                    self.writer.plan(&mut self.rails);
                }
                Err(fault) => self.end(fault, None),
            }
        }
    }

    /// Reads every connection on to its next segment, so that none is reported for ever.
    fn sweep(&mut self) {
        self.admit((self.clock)());
        for index in 0..self.rails.len() {
            if self.rails[index].look(true) != Stage::Between {
                self.examine(index);
            }
        }
        self.set_alarm();
    }

    /// The peer measures a rail by its acknowledgements, so the one for the end of a long segment must not be put off.
    #[inline]
    fn after_taking(&mut self, count: usize) {
        if count > 0 && self.reader.is_open_to_any() {
            self.rails[self.reader.current()].control(|socket| socket.acknowledge());
        }
    }

    #[inline]
    fn after_read(&mut self, has_input: bool) -> Result<(), Fault> {
        if has_input {
            self.has_heard = true;
            self.ending.iter_mut().for_each(|ending| ending.starved_since = None);
            return Ok(());
        }
        let is_sound = self.ending.is_none() && !self.rails.iter().any(|rail| matches!(rail.stage(), Stage::Ended(_)));
        if is_sound && !self.is_stuck() { Ok(()) } else { self.judge() }
    }

    #[inline]
    fn is_stuck(&mut self) -> bool {
        self.reader.is_stuck(&mut self.rails) && !(self.reader.is_open_to_any() && self.roster.has_newcomers())
    }

    /// Something is wrong, and a read has found nothing. Reports the failure unless more input may come.
    #[cold]
    fn judge(&mut self) -> Result<(), Fault> {
        self.sweep();
        if self.reader.fetch(&mut self.rails) {
            return self.after_read(true);
        }
        (0..self.rails.len()).for_each(|index| self.examine(index));
        let (is_stuck, now) = (self.is_stuck(), (self.clock)());
        let Some(ending) = &mut self.ending else {
            if is_stuck {
                self.end(Fault::Protocol, None);
                return Err(Fault::Protocol);
            }
            return Ok(());
        };
        let is_starved = self.leaves_silent_rails && now >= *ending.starved_since.get_or_insert(now) + LAST_WAIT;
        if is_stuck || is_starved || !ending.is_patient {
            ending.is_patient = false;
            return Err(ending.fault);
        }
        self.set_alarm();
        Ok(())
    }
}

impl Watched for Striped {
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.rails.iter_mut().filter(|rail| !rail.is_retired()).try_for_each(|rail| rail.link.watch(watcher))?;
        self.roster.watch(watcher)?;
        self.alarm = Some(watcher.alarm());
        // The next report starts the dials, and sets the alarm.
        watcher.post();
        Ok(())
    }

    fn unwatch(&mut self) {
        self.rails.iter_mut().for_each(|rail| rail.link.unwatch());
        self.roster.unwatch();
        self.alarm = None;
    }
}

impl Link for Striped {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        let is_taken = self.ending.is_none() && self.writer.write_whole(&mut self.rails, head, body);
        self.after_write(is_taken);
        is_taken
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let count = if self.ending.is_none() { self.writer.write(&mut self.rails, head, body, self.clock) } else { 0 };
        self.after_write(count > 0);
        count
    }

    fn has_hung_up(&mut self) -> bool {
        self.examine(self.writer.lane());
        self.ending.is_some()
    }

    fn flush(&mut self) -> bool {
        self.ending.is_some() || self.rails.iter_mut().fold(true, |is_done, rail| rail.flush() & is_done)
    }

    fn flush_or_gather(&mut self, after_post: bool) -> bool {
        if self.ending.is_some() || (after_post && take(&mut self.has_heard)) {
            return self.flush();
        }
        self.rails.iter_mut().fold(true, |is_done, rail| rail.flush_or_gather(after_post) & is_done)
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        let has_input = self.reader.fetch(&mut self.rails);
        self.after_read(has_input)
    }

    fn input(&mut self) -> Inbound<'_> {
        self.reader.input(&mut self.rails)
    }

    fn consume(&mut self, count: usize) {
        self.reader.consume(&mut self.rails, count);
        self.after_taking(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        if into.is_empty() {
            return Ok(0);
        }
        let count = self.reader.read(&mut self.rails, into);
        self.after_taking(count);
        self.after_read(count > 0).map(|()| count)
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        if !self.input().is_empty() || self.is_stuck() {
            return false;
        }
        if self
            .ending
            .as_ref()
            .is_some_and(|ending| !ending.is_patient || (self.leaves_silent_rails && ending.starved_since.is_none()))
        {
            return false;
        }
        let is_open = self.ending.is_none();
        let is_any_full = self.rails.iter().any(|rail| rail.is_full);
        let mut is_armed = self.roster.arm();
        for (index, rail) in self.rails.iter_mut().enumerate() {
            let is_awaited = wants_room && if is_any_full { rail.is_full } else { index == self.writer.lane() };
            is_armed &= rail.arm(is_open && (is_awaited || rail.has_backlog()));
        }
        if !is_armed {
            // The work may be on a connection that a fetch would not look at.
            self.sweep();
        }
        is_armed
    }

    fn notify(&mut self) {
        let now = (self.clock)();
        self.rails.iter_mut().for_each(|rail| rail.link.notify());
        self.flush();
        self.roster.dial(now);
        if self.next_check.is_some_and(|time| time <= now) {
            self.check_silence(now);
        }
        if now >= self.next_sweep || self.roster.has_newcomers() || !self.reader.fetch(&mut self.rails) {
            self.next_sweep = now + SWEEP_INTERVAL;
            self.sweep();
        } else {
            self.set_alarm();
        }
    }

    fn is_drained(&mut self) -> bool {
        self.ending.is_some()
            || self.rails.iter_mut().fold(true, |is_done, rail| (rail.flush() && rail.link.is_drained()) & is_done)
    }

    fn undelivered(&mut self) -> Option<usize> {
        let end = self.writer.written();
        let delivered = self.rails.iter_mut().try_fold(end, |least, rail| Some(least.min(rail.delivered_to(end)?)))?;
        usize::try_from(end - delivered).ok()
    }

    fn os_error(&self) -> Option<i32> {
        self.ending.as_ref()?.os_error
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        self.rails[0].link.remote_ip()
    }
}
