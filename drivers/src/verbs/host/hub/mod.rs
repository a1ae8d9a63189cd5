//! What the links of one device share: a receive queue, a completion ring with its channel, and send buffers.
//!
//! Whichever link looks first sorts the completions into every link's [`Mailbox`], and has the armed ones reported. Links
//! may move to other networks and threads, so all of it is under one mutex. While any link is armed, the ring is armed
//! or its event is in the channel; and each network that has a link watches the channel under the token of one of them.
//!
//! Rings cannot grow, so a hub seats only as many links as could not overrun them, and then another is opened.

mod mailbox;
mod member;
mod receives;
mod sends;
mod slab;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use ringfab_std::sys::Interest;

use self::mailbox::Mailbox;
pub(super) use self::member::SharedHub;
use self::receives::Receives;
use self::sends::Sends;
use super::supply::Filled;
use crate::os::{Watch, Watcher};
use crate::verbs::device::{Device, SharedCompletion, SharedDepths, SharedQueues};
use crate::verbs::link::stream::{BUFFER, CREDIT_LIMIT, RECEIVE_BUFFERS};
use crate::verbs::{Outcome, Status};

/// The buffers that every link has: for one credit, and for a grant.
const GUARANTEED: u32 = 2;
/// The most buffers that a hub lends. They take at most a sixteenth of the limit on locked memory, or one wide window.
const LENDABLE: u32 = 128;
/// A link that has had none of so many arrivals is quiet.
const QUIET_AFTER: u64 = 32;
/// Stands for a link that has left.
const NOBODY: u64 = 0;

pub(super) struct Hub {
    /// One for each network, with the queue pair under whose token it is reported. They end before the channel.
    watches: Vec<(u32, Watch)>,
    /// Before the buffers, which the device may use until then.
    queues: Box<dyn SharedQueues>,
    depths: SharedDepths,
    receives: Receives,
    sends: Sends,

    /// By the number of the queue pair.
    mailboxes: HashMap<u32, Mailbox>,
    /// The queue pairs that exist. One that is being destroyed has no mailbox.
    links: u32,
    last_seat: u64,
    arrivals: u64,

    lendable: u32,
    lent: u32,
    /// In the order in which they are looked at for a recall.
    borrowers: VecDeque<u32>,
    /// The links that wait for a first send buffer.
    waiters: Vec<u32>,

    armed_links: usize,
    is_ring_armed: bool,
    failure: Option<Status>,
}

impl Hub {
    fn new(device: &Arc<dyn Device>, queues: Box<dyn SharedQueues>, depths: SharedDepths) -> io::Result<Self> {
        let affordable =
            device.lock_limit().map_or(u64::MAX, |limit| (limit / 16 / BUFFER as u64).max(CREDIT_LIMIT.into()));
        Ok(Self {
            watches: Vec::new(),
            queues,
            depths,
            receives: Receives::new(device),
            sends: Sends::new(device)?,
            mailboxes: HashMap::new(),
            links: 0,
            last_seat: NOBODY,
            arrivals: 0,
            lendable: affordable.min(LENDABLE.min(depths.receives / 2).into()) as u32,
            lent: 0,
            borrowers: VecDeque::new(),
            waiters: Vec::new(),
            armed_links: 0,
            is_ring_armed: false,
            failure: None,
        })
    }

    /// The most receive buffers that the rings allow beside `links` send rings, which may all be flushed at once.
    fn capacity(&self, links: u32) -> u32 {
        self.depths.receives.min(self.depths.completions.saturating_sub(links * self.depths.sends))
    }

    /// Whether one more link fits, of either version, beside all that may be lent.
    fn has_seat(&self) -> bool {
        let needed = self.receives.needed_for(RECEIVE_BUFFERS as u32) + self.lendable - self.lent;
        self.failure.is_none() && needed.max(self.receives.count()) <= self.capacity(self.links + 1)
    }

    fn claim(&mut self, more: u32) -> io::Result<()> {
        let capacity = self.capacity(self.links);
        self.receives.claim(&mut *self.queues, more, capacity)
    }

    fn mailbox(&mut self, number: u32) -> &mut Mailbox {
        self.mailboxes.get_mut(&number).expect("a member has a mailbox")
    }

    fn wake(&mut self, number: u32) {
        self.armed_links -= usize::from(self.mailbox(number).wake());
    }

    /// Ends every link if the rings have failed.
    fn check(&mut self, result: Result<(), Status>) {
        if let Err(status) = result
            && self.failure.replace(status).is_none()
        {
            for mailbox in self.mailboxes.values_mut() {
                mailbox.failure.get_or_insert(status);
                mailbox.wake();
            }
            self.armed_links = 0;
        }
    }

    /// Takes at least all the completions that the ring holds now.
    fn drain(&mut self) {
        for _ in 0..self.depths.completions {
            match self.queues.poll() {
                Ok(Some(entry)) => {
                    let result = self.sort(entry);
                    self.check(result);
                }
                result => return self.check(result.map(drop)),
            }
        }
    }

    fn sort(&mut self, SharedCompletion { completion, buffer }: SharedCompletion) -> Result<(), Status> {
        let (number, outcome) = (completion.queue_pair, completion.outcome);
        let mut mailbox = self.mailboxes.get_mut(&number).filter(|mailbox| mailbox.failure.is_none());
        if let Some(mailbox) = &mut mailbox {
            self.armed_links -= usize::from(mailbox.wake());
            match outcome {
                Outcome::Failed(status) => mailbox.failure = Some(status),
                // It has sent without a credit, and must not keep what is the others'.
                Outcome::Received { .. } if mailbox.held >= mailbox.claim => mailbox.failure = Some(Status::NoReceive),
                Outcome::Received { .. } => {}
                Outcome::Sent { position } => {
                    mailbox.sent = Some(outcome);
                    let is_done = |(start, _): &mut (u16, _)| position.wrapping_sub(*start) < 1 << 15;
                    while let Some((_, buffer)) = mailbox.sending.pop_front_if(is_done) {
                        self.sends.put(buffer, mailbox.sending.len());
                    }
                }
            }
        }
        let Some(index) = buffer else {
            self.wake_waiters();
            return Ok(());
        };
        let mailbox = mailbox.filter(|mailbox| mailbox.failure.is_none());
        let memory = self.receives.fill(index, mailbox.as_ref().map_or(NOBODY, |mailbox| mailbox.seat));
        let memory = memory.ok_or(Status::Device)?;
        let Some(mailbox) = mailbox else { return self.receives.post(&mut *self.queues, index) };
        self.arrivals += 1;
        (mailbox.held, mailbox.last_arrival) = (mailbox.held + 1, self.arrivals);
        mailbox.arrivals.push_back((Filled { index, memory }, outcome));
        Ok(())
    }

    fn wake_waiters(&mut self) {
        while self.sends.has_free()
            && let Some(number) = self.waiters.pop()
        {
            let mailbox = self.mailbox(number);
            (mailbox.wants_buffer, mailbox.may_retry) = (false, true);
            self.wake(number);
        }
    }

    /// Lends a link up to `wish` buffers, and says how many.
    fn lend(&mut self, number: u32, wish: u32) -> u32 {
        let capacity = self.capacity(self.links);
        let loan = self.receives.borrow(&mut *self.queues, wish.min(self.lendable - self.lent), capacity);
        if loan > 0 && self.mailbox(number).borrowed == 0 {
            self.borrowers.push_back(number);
        }
        let mailbox = self.mailbox(number);
        (mailbox.claim, mailbox.borrowed) = (mailbox.claim + loan, mailbox.borrowed + loan);
        self.lent += loan;
        loan
    }

    /// Counts `count` of a link's buffers as borrowed no more.
    fn end_loan(&mut self, number: u32, count: u32) {
        self.lent -= count;
        self.mailbox(number).borrowed -= count;
        if count > 0 && self.mailbox(number).borrowed == 0 {
            self.borrowers.retain(|&borrower| borrower != number);
        }
    }

    /// Asks the next borrower for its loan, if it is quiet. A stopped peer never answers, so they take turns.
    fn recall(&mut self) {
        let Some(&number) = self.borrowers.front() else { return };
        self.borrowers.rotate_left(1);
        if self.arrivals - self.mailbox(number).last_arrival >= QUIET_AFTER {
            self.mailbox(number).is_recalled = true;
            self.wake(number);
        }
    }

    fn arm_ring(&mut self) {
        if !std::mem::replace(&mut self.is_ring_armed, true) {
            let result = self.queues.request_event();
            self.check(result);
        }
        // An entry that was added just before the request raises no event.
        self.drain();
    }

    fn arm(&mut self, number: u32) -> bool {
        self.disarm(number);
        self.arm_ring();
        let mailbox = self.mailbox(number);
        mailbox.is_armed = !mailbox.has_news();
        let is_armed = mailbox.is_armed;
        self.armed_links += usize::from(is_armed);
        is_armed
    }

    fn disarm(&mut self, number: u32) {
        self.armed_links -= usize::from(std::mem::take(&mut self.mailbox(number).is_armed));
    }

    fn notify(&mut self, number: u32) {
        self.disarm(number);
        if self.watches.iter().any(|(watcher, _)| *watcher == number) && self.queues.take_event() {
            self.is_ring_armed = false;
            self.drain();
            if self.armed_links > 0 {
                self.arm_ring();
            }
        }
    }

    fn watch(&mut self, number: u32, watcher: &Watcher) -> io::Result<()> {
        self.unwatch(number);
        if !self.watches.iter().any(|(_, watch)| watch.is_beside(watcher)) {
            self.watches.push((number, watcher.add(self.queues.channel(), Interest::READ)?));
        }
        self.mailbox(number).watcher = Some(watcher.clone());
        Ok(())
    }

    fn unwatch(&mut self, number: u32) {
        self.disarm(number);
        self.mailbox(number).watcher = None;
        let Some(index) = self.watches.iter().position(|(watcher, _)| *watcher == number) else { return };
        let (_, mut watch) = self.watches.swap_remove(index);
        let mut watchers = self.mailboxes.iter().filter_map(|(&heir, mailbox)| Some((heir, mailbox.watcher.as_ref()?)));
        if let Some((heir, watcher)) = watchers.find(|(_, watcher)| watch.is_beside(watcher)) {
            let result = watch.hand_to(watcher).map_err(|_| Status::Device);
            self.watches.push((heir, watch));
            self.check(result);
        }
    }
}
