//! Taking back operations: on request, or when their time is up.

use ringfab_core::Fault;
use ringfab_core::link::Network;

use super::op::{Kind, Marks, Op, OpId, Stage};
use super::peer::Phase;
use super::{Engine, State};
use crate::table::NIL;
use crate::{EndpointId, Flags, Platform, Receiver};

/// A request that has not left, or a send that the peer has not matched.
fn can_be_withdrawn(op: &Op) -> bool {
    let is_unmatched = op.state == Stage::Awaiting && op.kind == Kind::Send && !op.marks.contains(Marks::TRANSFERRING);
    op.state == Stage::Queued || is_unmatched
}

impl<P: Platform> Engine<P> {
    /// Ends one operation with this context as [`Fault::Canceled`], and says whether there was one
    /// that could be: a receive with no message yet, deferred work, a request that has not left, or
    /// an announced send that has not been matched. The cost follows the size of the pool.
    pub fn cancel(&mut self, receiver: Receiver, context: u64) -> bool {
        let state = &mut self.state;
        let Some((endpoint, queue)) = state.receiver(receiver) else { return false };
        let found = state.op_ids().find(|id| match &state.ops[*id] {
            op if op.context != context => false,
            op if op.state == Stage::Posted => op.queue == queue,
            op => op.endpoint == endpoint && endpoint != NIL && (op.state == Stage::Deferred || can_be_withdrawn(op)),
        });
        found.map(|id| self.cancel_op(id)).is_some()
    }

    /// Cancels those of a lane's `receives`, or else of its other operations, that can be, and says
    /// whether none is left that holds a buffer. Receives of a shared queue stay.
    pub fn cancel_all(&mut self, lane: EndpointId, receives: bool) -> bool {
        let mut is_clear = true;
        for id in self.state.op_ids() {
            let op = &self.state.ops[id];
            let is_meant = match op.kind {
                Kind::Receive => receives && !op.marks.contains(Marks::SHARED),
                // An inject has been promised to leave.
                Kind::Send | Kind::Write | Kind::Atomic => !receives && !op.flags.contains(Flags::INJECT),
                Kind::Read | Kind::Fetch => !receives,
                _ => false,
            };
            match op.state {
                _ if !is_meant || op.endpoint != lane.0 => {}
                Stage::Free | Stage::Held => {}
                Stage::Posted | Stage::Deferred => self.cancel_op(id),
                _ if can_be_withdrawn(op) => self.cancel_op(id),
                _ => is_clear = false,
            }
        }
        is_clear
    }

    fn cancel_op(&mut self, id: OpId) {
        match self.state.ops[id].state {
            Stage::Posted => self.state.fail_receive(id, Fault::Canceled),
            Stage::Deferred => self.state.drop_deferred(id, true),
            _ => self.withdraw(id, Fault::Canceled),
        }
    }

    /// The send ends now, whatever the peer is doing; the peer learns of it in stream order.
    fn withdraw(&mut self, id: OpId, fault: Fault) {
        let state = &mut self.state;
        let (peer, was_announced) = (state.ops[id].peer, state.ops[id].state == Stage::Awaiting);
        state.leave(id);
        state.stop_clock(id);
        if !was_announced {
            state.finish(id, Some(fault));
        } else if let Ok(carrier) = state.new_op(Kind::Withdrawal) {
            let wire_id = state.wire_id(id);
            (state.ops[carrier].peer, state.ops[carrier].remote) = (peer, wire_id);
            state.enter(carrier, Stage::Replying);
            state.finish(id, Some(fault));
        } else {
            state.ops[id].fault = Some(fault);
            state.enter(id, Stage::Replying);
        }
        if state.peers[peer].phase == Phase::Open {
            self.kick(peer, Flags::INJECT);
        }
    }

    /// Ends the sends whose time is up, and says whether there were any.
    #[inline(never)]
    pub(super) fn expire_sends(&mut self) -> bool {
        let (now, mut has_expired) = (self.read_clock(), false);
        while let Some(id) = self.state.timed.first().filter(|id| self.state.ops[*id].order <= now) {
            has_expired = true;
            self.withdraw(id, Fault::TimedOut);
        }
        has_expired
    }

    /// The time, for work that waits on the alarm. That rings once, so whoever still sleeps must then set the next.
    pub(super) fn read_clock(&mut self) -> u64 {
        let now = self.network.now();
        self.state.schedule.is_armed &= self.state.alarm.is_none_or(|alarm| alarm > now);
        now
    }

    /// Has the network wake a sleeper for the earliest time-out, or the next dial.
    pub(super) fn set_alarm(&mut self) {
        let time_out = self.state.timed.first().map(|id| self.state.ops[id].order);
        let earliest = time_out.into_iter().chain(self.state.next_redial).min();
        if core::mem::replace(&mut self.state.alarm, earliest) != earliest {
            self.network.wake_at(earliest);
        }
    }
}

impl<P: Platform> State<P> {
    pub(super) fn start_clock(&mut self, id: OpId) {
        self.ops[id].marks |= Marks::TIMED;
        self.timed.insert_in_order(&mut self.ops, id);
        self.schedule.is_armed = false;
    }

    pub(super) fn stop_clock(&mut self, id: OpId) {
        if self.ops[id].marks.contains(Marks::TIMED) {
            self.ops[id].marks -= Marks::TIMED;
            self.timed.remove(&mut self.ops, id);
        }
    }
}
