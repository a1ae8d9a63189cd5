//! A link's seat at a hub.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use super::mailbox::Mailbox;
use super::{GUARANTEED, Hub};
use crate::os::{Watcher, lock};
use crate::verbs::device::{Device, Queues, Rings, SharedDepths, SharedQueues, Transition, explain};
use crate::verbs::host::supply::{Fill, Filled, Supply};
use crate::verbs::link::buffers::SEND_BUFFERS;
use crate::verbs::link::stream::{CREDIT_LIMIT, RECEIVE_BUFFERS};
use crate::verbs::{Outcome, PostError, Status, Ticket};

/// The window that a link starts with, if it is not the first to borrow and there is plenty to lend.
const FIRST_WINDOW: u32 = 8;

pub(in crate::verbs::host) struct SharedHub {
    hub: Mutex<Hub>,
    pub(in crate::verbs::host) device: Arc<dyn Device>,
}

impl SharedHub {
    pub(in crate::verbs::host) fn new(
        device: &Arc<dyn Device>,
        queues: Box<dyn SharedQueues>,
        depths: SharedDepths,
    ) -> io::Result<Arc<Self>> {
        let hub = Mutex::new(Hub::new(device, queues, depths)?);
        Ok(Arc::new(Self { hub, device: Arc::clone(device) }))
    }

    /// A new queue pair, unless the hub is full.
    pub(in crate::verbs::host) fn join(self: &Arc<Self>) -> io::Result<Option<(Queues, Member)>> {
        let mut hub = lock(&self.hub);
        if !hub.has_seat() {
            return Ok(None);
        }
        let queues = hub.queues.create_pair().map_err(|error| explain("creating a queue pair", error))?;
        hub.links += 1;
        hub.claim(GUARANTEED).inspect_err(|_| hub.links -= 1)?;
        // An earlier queue pair with this number may have left completions.
        hub.drain();
        hub.last_seat += 1;
        let (number, seat, last_arrival, failure) = (queues.control.number(), hub.last_seat, hub.arrivals, hub.failure);
        hub.mailboxes.insert(number, Mailbox { seat, claim: GUARANTEED, last_arrival, failure, ..Mailbox::default() });
        let wish = match hub.lent {
            0 => CREDIT_LIMIT,
            lent if lent + FIRST_WINDOW <= hub.lendable / 4 * 3 => FIRST_WINDOW,
            _ => 1,
        };
        let window = 1 + hub.lend(number, wish - 1);
        let member = Member { shared: Arc::clone(self), number, window, filled: None, is_recalled: false, left: None };
        Ok(Some((queues, member)))
    }
}

pub(in crate::verbs::host) struct Member {
    shared: Arc<SharedHub>,
    number: u32,
    window: u32,
    filled: Option<Filled>,
    is_recalled: bool,
    /// What it has to give back once its queue pair is destroyed.
    left: Option<Mailbox>,
}

impl Member {
    fn hub(&self) -> MutexGuard<'_, Hub> {
        lock(&self.shared.hub)
    }
}

impl Supply for Member {
    fn window(&self) -> u32 {
        self.window
    }

    fn widen(&mut self, wish: u32) -> u32 {
        let mut hub = lock(&self.shared.hub);
        self.window += hub.lend(self.number, wish.saturating_sub(self.window));
        if self.window < wish {
            hub.recall();
        }
        self.window
    }

    fn narrow(&mut self, window: u32) {
        let spare = std::mem::replace(&mut self.window, window) - window;
        let mut hub = self.hub();
        hub.end_loan(self.number, spare);
        hub.mailbox(self.number).claim -= spare;
        hub.receives.release(spare);
    }

    fn fix_window(&mut self, _: &mut dyn Rings) -> io::Result<()> {
        let mut hub = lock(&self.shared.hub);
        let Mailbox { claim, borrowed, .. } = *hub.mailbox(self.number);
        hub.claim(RECEIVE_BUFFERS as u32 - claim)?;
        hub.end_loan(self.number, borrowed);
        let mailbox = hub.mailbox(self.number);
        (mailbox.claim, mailbox.is_recalled) = (RECEIVE_BUFFERS as u32, false);
        (self.window, self.is_recalled) = (CREDIT_LIMIT, false);
        Ok(())
    }

    fn is_recalled(&self) -> bool {
        self.is_recalled
    }

    fn take_recall(&mut self) -> bool {
        std::mem::take(&mut self.is_recalled)
    }

    fn poll(&mut self, rings: &mut dyn Rings) -> Result<Option<Outcome>, Status> {
        let mut hub = lock(&self.shared.hub);
        if !hub.mailbox(self.number).has_news() {
            hub.drain();
        }
        let mailbox = hub.mailbox(self.number);
        self.is_recalled |= std::mem::take(&mut mailbox.is_recalled);
        mailbox.may_retry = false;
        if let Some(outcome) = mailbox.sent.take() {
            return rings.retire(outcome).map(|()| Some(outcome));
        }
        let Some((buffer, outcome)) = mailbox.arrivals.pop_front() else {
            return mailbox.failure.map_or(Ok(None), Err);
        };
        self.filled = Some(buffer);
        Ok(Some(outcome))
    }

    fn take_filled(&mut self) -> Option<Filled> {
        self.filled.take()
    }

    fn give_back(&mut self, _: &mut dyn Rings, buffer: Filled) -> Result<(), PostError> {
        let hub = &mut *self.hub();
        hub.mailbox(self.number).held -= 1;
        let result = hub.receives.post(&mut *hub.queues, buffer.index);
        hub.check(result);
        result.map_err(PostError::Failed)
    }

    fn send_buffers(&self) -> usize {
        SEND_BUFFERS
    }

    fn send(&mut self, _turn: usize, fill: Fill<'_>) -> Option<Result<Ticket, PostError>> {
        let hub = &mut *self.hub();
        if !hub.sends.has_free() {
            hub.drain();
        }
        let held = hub.mailbox(self.number).sending.len();
        let Some(buffer) = hub.sends.take(held, hub.links) else {
            // A link that has buffers is woken by their completions.
            if held == 0 && !std::mem::replace(&mut hub.mailbox(self.number).wants_buffer, true) {
                hub.waiters.push(self.number);
            }
            return None;
        };
        let result = fill(buffer);
        match result {
            Ok(ticket) => hub.mailbox(self.number).sending.push_back((ticket.last_position(), buffer)),
            Err(_) => hub.sends.put(buffer, held),
        }
        Some(result)
    }

    fn watch(&mut self, watcher: &Watcher, _: BorrowedFd<'_>) -> io::Result<()> {
        self.hub().watch(self.number, watcher)
    }

    fn unwatch(&mut self) {
        self.hub().unwatch(self.number);
    }

    fn arm(&mut self, _: &mut dyn Rings) -> Result<bool, Status> {
        Ok(self.hub().arm(self.number))
    }

    fn notify(&mut self, _: &mut Queues) {
        self.hub().notify(self.number);
    }

    /// Some providers wipe a destroyed queue pair's completions, and with them the names of its buffers. So it is made
    /// to take no more, and the ring is drained first.
    fn stop(&mut self, queues: &mut Queues) {
        // It fails only if the queue pair never left its reset state, or the device is gone.
        _ = queues.control.modify(&Transition::fail());
        let mut hub = lock(&self.shared.hub);
        hub.unwatch(self.number);
        hub.drain();
        let borrowed = hub.mailbox(self.number).borrowed;
        hub.end_loan(self.number, borrowed);
        hub.waiters.retain(|&waiter| waiter != self.number);
        self.left = hub.mailboxes.remove(&self.number);
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let Some(mut mailbox) = self.left.take() else { return };
        let hub = &mut *self.hub();
        hub.drain();
        hub.links -= 1;
        hub.receives.release(mailbox.claim);
        let result = hub.receives.vacate(&mut *hub.queues, mailbox.seat);
        hub.check(result);
        while let Some((_, buffer)) = mailbox.sending.pop_front() {
            hub.sends.put(buffer, mailbox.sending.len());
        }
        hub.wake_waiters();
    }
}
