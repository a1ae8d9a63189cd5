//! The state of our dealings with one other endpoint. Who that is, the [directory](super::directory) knows.

mod flow;
mod framing;
mod notices;
mod pending;
#[cfg(test)]
mod tests;
mod write_runs;

pub(super) use flow::Flow;
pub(super) use framing::{Carried, Reader, Shutdown, Writer};
pub(super) use notices::Notices;
pub(super) use pending::{Backlog, Pending};
use ringfab_core::Fault;
use ringfab_core::link::Transport;

use super::budget::{Budget, Credit};
use super::op::{Op, OpId, Stage};
use crate::table::ids;
use crate::wire::frame::{self, Header};
use crate::wire::greeting;
use crate::{Limits, Storage};

ids! {
    pub(super) LinkId,
}

/// What a peer said of itself in its handshake.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) incarnation: u64,
    /// A hello with no more dials than this was abandoned before the present link was made.
    pub(super) dials: u64,
    /// The longest message that both sides want sent eagerly.
    pub(super) eager_bytes: u32,
    pub(super) features: u16,
    pub(super) lanes: u8,
    /// Its name is more than a claim: we dialled it, or its link comes straight from there.
    pub(super) is_name_proved: bool,
}

impl Terms {
    pub(super) fn is_elastic(&self) -> bool {
        self.features & greeting::FEATURE_ELASTIC != 0
    }

    pub(super) fn maps_regions(&self) -> bool {
        self.features & greeting::FEATURE_MAPS != 0
    }

    pub(super) fn acknowledges_done(&self) -> bool {
        self.features & greeting::FEATURE_ACKS_DONE != 0
    }

    pub(super) fn takes_write_runs(&self) -> bool {
        self.features & greeting::FEATURE_WRITE_RUNS != 0
    }

    /// Whether every kind of brief request may be sent.
    #[inline(always)]
    pub(super) fn is_brief(&self) -> bool {
        const ALL: u16 = greeting::FEATURE_BRIEF | greeting::FEATURE_RMA | greeting::FEATURE_ATOMICS;
        self.features & ALL == ALL
    }
}

#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "there is no heap")]
pub(super) enum State {
    /// No link. The record stays while something refers to it.
    Idle,
    /// Between two dials, until this time.
    Pausing(u64),
    Dialling(LinkId),
    /// Its call was admitted, and our welcome is on its way out.
    Accepting(LinkId, Terms),
    Open(Session),
}

/// All that lasts exactly as long as an open link.
pub(super) struct Session {
    pub(super) link: LinkId,
    pub(super) transport: Transport,
    pub(super) terms: Terms,
    pub(super) flow: Flow,
    pub(super) pending: Pending,
    pub(super) reader: Reader,
    pub(super) writer: Writer,
    /// The cells that the answers to its atomic operations take here.
    pub(super) atomic_cells: u32,
    /// The peer has said that it is closing, so it will post no more receives.
    pub(super) is_closing: bool,
    stalls: [Stall; 2],
}

/// Whether a budget has stalled the link, and the log has been told.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stall {
    Never,
    Unlogged,
    Logged,
}

impl Session {
    /// The next credit frame, which must then be written. `None` if there is nothing to say.
    #[inline(always)]
    pub(super) fn grant<S: Storage>(&mut self, limits: &Limits) -> Option<Header> {
        let is_elastic = self.terms.is_elastic();
        let granted = self.flow.grant(is_elastic);
        if S::GROWS && self.flow.is_peer_stalled() {
            self.note_stall(false);
        }
        let (credit, acks, outlook) = granted?;
        let mut header = Header::new(frame::CREDIT, credit.records.into(), credit.cells.into());
        (header.len, header.count) = (acks.into(), outlook.cells);
        header.flags = u8::from(outlook.is_stalled) * frame::STALLED;
        header.lane = if is_elastic { Budget::<S>::atomic_share(limits).ilog2() as u8 + 1 } else { 0 };
        Some(header)
    }

    /// Whether a reply may go straight to the link: it would cut into no frame, and pass no failure's report.
    #[inline(always)]
    pub(super) fn may_reply(&self) -> bool {
        let is_held = self.writer.is_busy() | (self.writer.shutdown() != Shutdown::NotDue);
        !is_held && self.pending.list(Stage::Replying).is_empty()
    }

    /// The peer's budget has stalled us, or ours the peer.
    pub(super) fn note_stall(&mut self, are_we_stalled: bool) {
        let stall = &mut self.stalls[usize::from(are_we_stalled)];
        if *stall == Stall::Never {
            *stall = Stall::Unlogged;
        }
    }

    /// Says once for each side that it was stalled: `true` for ours.
    #[inline]
    pub(super) fn take_stall(&mut self) -> Option<bool> {
        let side = self.stalls.iter().position(|stall| *stall == Stall::Unlogged)?;
        self.stalls[side] = Stall::Logged;
        Some(side == 1)
    }
}

/// It has at most one link at a time, and the [`State`] says which.
pub(super) struct Peer {
    state: State,
    /// The links since the last open one that hung up in the handshake.
    attempts: u8,
    /// What its messages and requests occupy here. That can outlast their link.
    held: Credit,
    /// Why its last link ended, until it has another.
    loss: Option<Fault>,
    /// A caller waits for the outcome of a dial, with no operation queued.
    is_wanted: bool,
    pub(super) backlog: Backlog,
    pub(super) notices: Notices,
}

/// A peer that has an open link, with its parts borrowed one by one.
pub(super) struct Open<'a> {
    pub(super) session: &'a mut Session,
    pub(super) backlog: &'a mut Backlog,
    pub(super) held: &'a mut Credit,
}

impl Open<'_> {
    /// Whether a new message may go straight to the link.
    #[inline(always)]
    pub(super) fn is_clear(&self) -> bool {
        let Session { writer, pending, .. } = &*self.session;
        // One branch for all.
        let is_held = writer.is_busy() | pending.holds_all_back() | (writer.shutdown() != Shutdown::NotDue);
        !is_held && self.backlog.len() == 0
    }

    /// Whether input may have given us something to write.
    #[inline]
    pub(super) fn may_have_output(&self) -> bool {
        self.backlog.len() != 0
            || !self.session.pending.list(Stage::Replying).is_empty()
            || !self.session.pending.list(Stage::Streaming).is_empty()
            || self.session.flow.is_due()
    }
}

impl Peer {
    pub(super) const fn new() -> Self {
        Self {
            state: State::Idle,
            attempts: 0,
            held: Credit::NONE,
            loss: None,
            is_wanted: false,
            backlog: Backlog::EMPTY,
            notices: Notices::new(),
        }
    }

    #[inline]
    pub(super) fn state(&self) -> &State {
        &self.state
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        matches!(self.state, State::Idle)
    }

    #[inline]
    pub(super) fn session(&self) -> Option<&Session> {
        if let State::Open(session) = &self.state { Some(session) } else { None }
    }

    #[inline(always)]
    pub(super) fn open_mut(&mut self) -> Option<Open<'_>> {
        let State::Open(session) = &mut self.state else { return None };
        Some(Open { session, backlog: &mut self.backlog, held: &mut self.held })
    }

    /// Whether anything but its endpoint refers to it.
    pub(super) fn is_in_use(&self) -> bool {
        !self.is_idle() || self.is_wanted || self.held.records > 0 || self.backlog.len() > 0 || !self.notices.is_empty()
    }

    pub(super) fn attempts(&self) -> u8 {
        self.attempts
    }

    pub(super) fn count_attempt(&mut self) {
        self.attempts += 1;
    }

    /// Moves between the states before [`State::Open`].
    pub(super) fn set_up(&mut self, state: State) {
        debug_assert!(self.session().is_none() && !matches!(state, State::Open(_)));
        self.state = state;
    }

    /// Starts a session, in which the peer holds nothing yet.
    pub(super) fn open(&mut self, link: LinkId, transport: Transport, terms: Terms) {
        let (flow, pending, reader, writer) = (Flow::NEW, Pending::NONE, Reader::IDLE, Writer::IDLE);
        let stalls = [Stall::Never; 2];
        self.state = State::Open(Session {
            link,
            transport,
            terms,
            flow,
            pending,
            reader,
            writer,
            atomic_cells: 0,
            is_closing: false,
            stalls,
        });
        (self.attempts, self.loss, self.is_wanted) = (0, None, false);
        self.notices.note_open();
    }

    /// An inject was refused for want of a link. Says whether one has to be dialled.
    pub(super) fn want_for_inject(&mut self) -> bool {
        self.is_wanted = self.session().is_none();
        self.is_idle()
    }

    /// Why the dial for a refused inject has failed.
    pub(super) fn take_failed_dial(&mut self) -> Option<Fault> {
        self.loss.filter(|_| self.is_idle() && core::mem::take(&mut self.is_wanted))
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    pub(super) fn loss(&self) -> Option<Fault> {
        self.loss
    }

    /// The next operation to end when the link is gone. Those that have got furthest come first.
    pub(super) fn next_under_way(&self) -> Option<OpId> {
        let on_link = self.session().and_then(|Session { pending, reader, writer, .. }| {
            let first = |stage| pending.list(stage).first();
            let in_frame = || reader.body().or(writer.body()).map(|body| body.op);
            let sent = first(Stage::Unacknowledged).or_else(|| first(Stage::Awaiting)).or_else(in_frame);
            sent.or_else(|| first(Stage::Replying)).or_else(|| first(Stage::Streaming))
        });
        on_link.or(self.backlog.first())
    }

    /// Takes an operation out of whatever holds it here, when the link is gone.
    pub(super) fn let_go(&mut self, ops: &mut [Op], id: OpId) {
        if ops[id].stage == Stage::Queued {
            self.backlog.remove(ops, id);
        } else if let State::Open(session) = &mut self.state {
            session.pending.land(ops, id);
            session.reader.forget(id);
            session.writer.forget(id);
        }
    }

    /// Makes it idle, and returns the credit that it had been promised. A session must have no operations left.
    pub(super) fn close(&mut self, fault: Fault) -> Credit {
        let promised = self.session().map_or(Credit::NONE, |session| session.flow.promised());
        (self.state, self.attempts, self.loss) = (State::Idle, 0, Some(fault));
        promised
    }

    /// For what is held under no credit: datagrams, and messages that come back.
    pub(super) fn held_mut(&mut self) -> &mut Credit {
        &mut self.held
    }

    /// Whether it held anything.
    pub(super) fn forget_held(&mut self) -> bool {
        core::mem::replace(&mut self.held, Credit::NONE) != Credit::NONE
    }

    /// Whether only what it has left behind keeps it.
    pub(super) fn has_departed(&self) -> bool {
        self.is_idle() && self.held.records > 0 && self.notices.is_empty()
    }
}
