//! When a link's bytes take the [detour](super::detour) over its socket, and which way its input is read from.
//!
//! Bytes that a link has taken are reported as sent. The kernel delivers them whatever the two processes do next, and
//! our own memory does not. So they stay there only while the device is taking them.

use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::Link;
use ringfab_std::sys::monotonic;

use super::VerbsLink;
use super::detour::{Inbound, LONGEST, Next, Outbound, Posted};
use crate::os::{Alarm, Watcher};
use crate::verbs::link::stream::BUFFER;
use crate::verbs::link::upgrade::Stage;

/// How long the device may take nothing before what waits for it goes by the socket.
const PATIENCE: Duration = Duration::from_millis(10);
/// A record waits no longer for the sends before it. Their device has given up well before.
const LONGEST_GAP: Duration = Duration::from_secs(30);
/// The kernel of a peer that has exited may go on with a run, after its queue pair has failed ours.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Steering {
    outbound: Outbound,
    /// Some output needs [`VerbsLink::steer`].
    is_sending: bool,
    /// Its last answer was `false`.
    is_holding: bool,
    stalled_since: Option<(Duration, Posted)>,

    inbound: Inbound,
    /// The link has fallen back to TCP, and the peer's records have yet to end.
    awaits_end: bool,
    /// The socket may have more input.
    is_flowing: bool,
    last_input: Duration,
    gap_since: Option<Duration>,
    /// The socket is not watched, since its input cannot be read yet and would be reported for ever.
    is_parked: bool,

    alarm: Option<(Alarm, Duration)>,
}

impl Steering {
    #[inline]
    pub(super) fn is_sending(&self) -> bool {
        self.is_sending
    }

    pub(super) fn note_new_watcher(&mut self) {
        (self.alarm, self.is_parked) = (None, false);
    }

    /// The accepting side ends its records, of which there may be none, before its bytes go bare.
    pub(super) fn fall_back(&mut self, is_dialler: bool) {
        if is_dialler {
            self.awaits_end = true;
        } else {
            self.outbound.end();
            self.is_sending = true;
        }
    }

    /// Has the link reported within [`PATIENCE`].
    fn remind(&mut self, watcher: Option<&Watcher>, now: Duration) {
        let Some(watcher) = watcher else { return };
        let (alarm, time) = self.alarm.get_or_insert_with(|| (watcher.alarm(), now));
        if *time <= now {
            *time = now + PATIENCE;
            alarm.set(Some(*time));
        }
    }
}

/// Output.
impl VerbsLink {
    fn posted(&self) -> Posted {
        if let Stage::Verbs(connection) = &self.link.stage { connection.stream.posted() } else { Posted::default() }
    }

    /// The accepting side's bytes before the verdict. Says how many it took, which is all or none of a short write.
    #[cold]
    pub(super) fn write_early(&mut self, mut head: &[u8], mut body: &[u8]) -> usize {
        let (link, len) = (&mut *self.link, head.len() + body.len());
        let Stage::Answered(connection) = &mut link.stage else { return 0 };
        while head.len() + body.len() > 0 {
            let first = &head[..head.len().min(LONGEST)];
            let second = &body[..body.len().min(LONGEST - first.len())];
            if !self.steering.outbound.write(&mut link.inner, Posted::default(), first, second) {
                break;
            }
            connection.stream.note_detour(0);
            self.steering.is_sending = true;
            (head, body) = (&head[first.len()..], &body[second.len()..]);
        }
        len - head.len() - body.len()
    }

    /// Whether no end of records is due before bare bytes.
    #[inline]
    pub(super) fn may_write(&mut self) -> bool {
        !self.steering.is_sending
            || !matches!(self.link.stage, Stage::Inner)
            || self.steering.outbound.settle(&mut self.link.inner, Posted::default())
    }

    /// Follows a flush of the device, and says whether nothing is held back any more.
    #[cold]
    pub(super) fn steer(&mut self, is_urgent: bool) -> bool {
        if !self.steering.is_sending && !self.may_have_records() {
            return false;
        }
        let is_flushed = self.link.flush() || self.divert(is_urgent) && self.link.flush();
        let (posted, steering, tcp) = (self.posted(), &mut self.steering, &mut self.link.inner);
        let is_sent = steering.outbound.settle(tcp, posted) & tcp.flush() || tcp.has_hung_up();
        steering.is_holding = !(is_flushed && is_sent);
        steering.is_sending = steering.is_holding || steering.outbound.has_run();
        !steering.is_holding
    }

    /// [`Link::arm`] for a link that may have records.
    pub(super) fn arm_both(&mut self, wants_room: bool) -> bool {
        let (was_holding, is_armed) = (self.steering.is_holding, self.link.arm(wants_room));
        // Arming may have posted the send that ends a run, or left bytes waiting.
        let has_moved = self.flush() && was_holding;
        is_armed && !has_moved && (!self.is_receiving() || self.arm_for_records())
    }

    /// Gives the socket what waits for the device, if it is time. Says whether there was any.
    fn divert(&mut self, is_urgent: bool) -> bool {
        let (link, steering) = (&mut *self.link, &mut self.steering);
        let Stage::Verbs(connection) = &mut link.stage else { return false };
        let (now, posted, waiting) = (monotonic(), connection.stream.posted(), connection.stream.waiting());
        if waiting == 0 {
            return false;
        }
        steering.stalled_since.take_if(|(_, then)| *then != posted);
        let (since, _) = *steering.stalled_since.get_or_insert((now, posted));
        steering.outbound.settle(&mut link.inner, posted);
        // The bytes may tell a window's key, and must not overtake its bind.
        if !(is_urgent || steering.outbound.has_run() || since + PATIENCE <= now) || !connection.owner.has_bound_all() {
            steering.remind(link.setup.watcher.as_ref(), now);
            return false;
        }
        while let bytes @ [_, ..] = connection.stream.next_waiting() {
            let count = bytes.len().min(LONGEST);
            if !steering.outbound.write(&mut link.inner, posted, &[], &bytes[..count]) {
                break;
            }
            connection.stream.note_detour(count);
        }
        let has_moved = connection.stream.waiting() < waiting;
        // No completion tells a writer that was refused of this room.
        link.setup.watcher.iter().filter(|_| has_moved && waiting >= BUFFER).for_each(Watcher::post);
        has_moved
    }

    pub(super) fn is_detour_drained(&mut self) -> bool {
        !self.steering.outbound.is_used() || self.link.inner.is_drained()
    }

    pub(super) fn undelivered_on_detour(&mut self) -> usize {
        let posted = self.posted();
        self.steering.outbound.undelivered(&mut self.link.inner, posted)
    }
}

/// Input.
impl VerbsLink {
    /// Whether it is on the device, with records beside that.
    #[inline]
    pub(super) fn may_have_records(&self) -> bool {
        matches!(self.link.stage, Stage::Verbs(_)) && self.link.setup.has_detour()
    }

    /// Whether the next input may be in a record.
    #[inline]
    pub(super) fn is_receiving(&mut self) -> bool {
        let link = &mut *self.link;
        match &link.stage {
            Stage::Verbs(connection) => {
                (self.steering.is_flowing
                    || self.steering.inbound.has_header()
                    || connection.stream.awaits_end()
                    || !link.inner.input().is_empty())
                    && link.setup.has_detour()
            }
            _ => self.steering.awaits_end,
        }
    }

    /// Passes the ends of runs. Makes no system call.
    #[cold]
    pub(super) fn next_record(&mut self) -> Next {
        let (link, steering) = (&mut *self.link, &mut self.steering);
        loop {
            steering.is_flowing |= !link.inner.input().is_empty();
            let Stage::Verbs(connection) = &mut link.stage else {
                let next = steering.inbound.next(&mut link.inner, 0);
                steering.awaits_end = next != Next::End;
                return next;
            };
            match steering.inbound.next(&mut link.inner, connection.stream.consumed_sends()) {
                Next::End => connection.stream.note_end(),
                next => return next,
            }
        }
    }

    pub(super) fn consume_record(&mut self, count: usize) {
        self.steering.inbound.consume(&mut self.link.inner, count);
        self.steering.last_input = monotonic();
    }

    /// [`next_record`](Self::next_record), asking the socket if need be.
    fn fetch_record(&mut self) -> Result<Next, Fault> {
        loop {
            let next = self.next_record();
            if next != Next::Nothing {
                return Ok(next);
            }
            self.steering.is_flowing = false;
            self.link.inner.fetch()?;
            if self.link.inner.input().is_empty() {
                return Ok(next);
            }
        }
    }

    /// [`Link::fetch`] for a link that is receiving records, or whose device has failed.
    #[cold]
    pub(super) fn fetch_both(&mut self) -> Result<(), Fault> {
        // These are read first: once the peer has hung up or the time is over, the device has all that will come.
        let (now, has_hung_up) = (monotonic(), self.link.inner.has_hung_up());
        let next = self.fetch_record();
        let (link, steering) = (&mut *self.link, &mut self.steering);
        let Stage::Verbs(connection) = &mut link.stage else {
            return if next? == Next::Early { Err(Fault::Protocol) } else { Ok(()) };
        };
        next.err().into_iter().for_each(|fault| connection.hang_up(fault));
        if has_hung_up {
            connection.hang_up(Fault::Reset);
        }
        let mut result = connection.fetch();
        if next == Ok(Next::Early) && connection.input().is_empty() {
            let since = *steering.gap_since.get_or_insert(now);
            if since + LONGEST_GAP < now {
                connection.hang_up(Fault::Unreachable);
                result = connection.fetch();
            }
            return result;
        }
        steering.gap_since = None;
        let (is_in_run, is_recent) = (steering.inbound.is_in_run(), now < steering.last_input + GRACE);
        self.unpark();
        match next {
            Ok(Next::Bytes(_)) => Ok(()),
            Ok(Next::Nothing) if is_in_run && is_recent => Ok(()),
            // The device's failure was only the echo of a hang-up that waited behind the run.
            Err(fault) if is_in_run => result.or(Err(fault)),
            _ => result,
        }
    }

    /// Follows the arming of the device, and says whether the link may still sleep.
    #[cold]
    fn arm_for_records(&mut self) -> bool {
        match self.next_record() {
            Next::Early => self.park(),
            Next::Nothing => self.unpark(),
            Next::Bytes(_) | Next::End => return false,
        }
        // An end may have let a send through.
        !matches!(self.link.stage, Stage::Verbs(_)) || self.link.input().is_empty()
    }

    /// Looks at the socket by the clock, until its input can be read.
    pub(super) fn park(&mut self) {
        self.link.inner.unwatch();
        self.steering.is_parked = true;
        self.steering.remind(self.link.setup.watcher.as_ref(), monotonic());
    }

    pub(super) fn unpark(&mut self) {
        let link = &mut *self.link;
        if self.steering.is_parked
            && let Some(watcher) = &link.setup.watcher
        {
            self.steering.is_parked = link.inner.watch(watcher).is_err();
            if self.steering.is_parked {
                self.steering.remind(Some(watcher), monotonic());
            }
        }
    }
}
