//! What was posted, and the checks of each entry against it.

use ringfab_core::{Completion, CompletionFlags, Fault};
use ringfab_providers::{Flags, Operation};

use super::memory::{Lent, payload};
use super::scenario::Climate;

pub enum Role {
    Send,
    Receive,
    /// Reports a message without storing it, and with `takes` drops it.
    Look {
        takes: bool,
    },
    OneSided(OneSided),
}

pub struct OneSided {
    pub region: usize,
    pub changes_memory: bool,
    /// What it reads or fetches, if every earlier change took effect.
    pub expected: Option<Vec<u8>>,
    /// The fault that its key or range has earned.
    pub doomed: Option<Fault>,
    /// Its operands, while it is deferred.
    pub _operands: Lent,
}

/// One accepted operation. Its context is its place in the ledger, and so its place in posting order.
pub struct Record {
    pub role: Role,
    pub operation: Operation,
    pub node: usize,
    pub life: usize,
    pub len: usize,
    pub memory: Lent,
    pub posted_at: u64,
    /// Its place in the order of matching, unless it was deferred.
    pub rank: Option<u64>,
    /// How it ended, once its entry has been read.
    pub outcome: Option<Option<Fault>>,
    /// Its endpoint was aborted or closed under it.
    pub is_abandoned: bool,
    /// Of a send: the receive that took it, and where in that buffer.
    pub taken_by: Option<(usize, usize)>,
    /// Of a send: some of its bytes were delivered.
    pub is_delivered: bool,
}

impl Record {
    pub fn has(&self, flags: Flags) -> bool {
        self.operation.flags.intersects(flags)
    }

    pub fn peer(&self) -> Option<usize> {
        self.operation.peer.index().map(|index| index as usize)
    }

    pub fn is_request(&self) -> bool {
        matches!(self.role, Role::Send | Role::OneSided(_))
    }

    /// Whether an entry has yet to come, whatever the outcome.
    pub fn is_awaited(&self) -> bool {
        self.outcome.is_none() && !self.is_abandoned && !self.has(Flags::SILENT)
    }

    fn suits(&self, send: &Record) -> bool {
        let (want, sent) = (&self.operation, &send.operation);
        self.has(Flags::TAGGED) == send.has(Flags::TAGGED)
            && (!self.has(Flags::TAGGED) || (want.tag ^ sent.tag) & !want.ignore == 0)
            && self.peer().is_none_or(|peer| peer == send.node)
            && send.peer() == Some(self.node)
    }
}

pub struct Ledger {
    pub climate: Climate,
    pub records: Vec<Record>,
    /// Regions whose contents are unknown, because a change to them failed.
    pub tainted: Vec<usize>,
    /// Regions that were read with an unexpected result.
    pub surprising: Vec<usize>,
}

impl Ledger {
    pub fn next_context(&self) -> u64 {
        self.records.len() as u64
    }

    pub fn note_entry(&mut self, node: usize, entry: &Completion, now: u64) {
        let context = entry.context as usize;
        let record = &self.records[context];
        assert_eq!(record.node, node, "{entry:?} came to the wrong node");
        assert_eq!(record.outcome, None, "{entry:?} is for an operation that had ended");
        assert!(!record.has(Flags::SILENT) || entry.fault.is_some(), "{entry:?} should have been silent");
        assert!(self.may_fail_with(record, entry.fault, now), "{entry:?} has no cause");
        let is_last = !record.has(Flags::MULTI_RECEIVE) || entry.flags.contains(CompletionFlags::RELEASED);
        // The buffers of a closed endpoint have been taken back already.
        if !record.is_abandoned {
            match record.role {
                Role::Send => assert!(entry.flags.contains(CompletionFlags::SEND)),
                Role::Receive | Role::Look { .. } => self.check_arrival(context, entry),
                Role::OneSided(_) => self.check_one_sided(context, entry),
            }
            self.check_fence(context, entry);
        }
        if is_last {
            self.records[context].outcome = Some(entry.fault);
            self.records[context].memory.take_back();
        }
    }

    fn may_fail_with(&self, record: &Record, fault: Option<Fault>, now: u64) -> bool {
        let is_one_sided = matches!(record.role, Role::OneSided(_));
        match fault {
            None | Some(Fault::Canceled) => true,
            Some(Fault::Truncated) => matches!(record.role, Role::Receive),
            Some(Fault::NoMessage) => matches!(record.role, Role::Look { .. }),
            Some(Fault::TimedOut) => {
                record.operation.timeout != 0 && now >= record.posted_at + record.operation.timeout
            }
            Some(Fault::BadKey | Fault::BadRange | Fault::AccessDenied) => is_one_sided,
            Some(Fault::NoResources) => self.climate == Climate::Stormy,
            Some(Fault::Closed | Fault::Reset | Fault::Refused) => self.climate != Climate::Steady,
            Some(_) => false,
        }
    }

    /// Every message carries the context of its send as its data.
    fn check_arrival(&mut self, context: usize, entry: &Completion) {
        let is_good = matches!(entry.fault, None | Some(Fault::Truncated));
        if !entry.flags.contains(CompletionFlags::HAS_DATA) || entry.fault == Some(Fault::Canceled) {
            let is_release = entry.flags == CompletionFlags::RELEASED;
            return assert!(!is_good || is_release, "{entry:?} has lost its data");
        }
        let (receive, send) = (&self.records[context], &self.records[entry.data as usize]);
        assert!(matches!(send.role, Role::Send) && receive.suits(send), "{entry:?} does not suit its receive");
        assert_eq!(entry.source.index(), Some(send.node as u32));
        assert_eq!(entry.tag, if send.has(Flags::TAGGED) { send.operation.tag } else { 0 });
        let is_multi = receive.has(Flags::MULTI_RECEIVE);
        let offset = if is_multi { entry.buffer - receive.memory.bytes().as_ptr().addr() } else { 0 };
        if is_good {
            assert_eq!(entry.len as u64 + entry.overflow, send.len as u64, "{entry:?} has the wrong length");
            assert_eq!(entry.overflow > 0, entry.fault.is_some());
        }
        let is_stored = is_good && matches!(receive.role, Role::Receive);
        if is_stored {
            assert_eq!(entry.len, send.len.min(receive.len - offset));
            assert!(
                receive.memory.bytes()[offset..][..entry.len] == payload(entry.data, entry.len),
                "{entry:?} is corrupt"
            );
            assert!(is_multi || receive.memory.is_unwritten_from(entry.len), "{entry:?} was overrun");
        }
        if !matches!(receive.role, Role::Look { takes: false }) {
            let send = &mut self.records[entry.data as usize];
            assert_eq!(send.taken_by.replace((context, offset)), None, "{entry:?} was delivered twice");
            send.is_delivered = is_stored && entry.len > 0;
        }
    }

    fn check_one_sided(&mut self, context: usize, entry: &Completion) {
        let record = &self.records[context];
        let Role::OneSided(one_sided) = &record.role else { return };
        if one_sided.doomed.is_some() {
            assert!(entry.fault.is_some(), "{entry:?} should have failed");
        } else if entry.fault.is_some() {
            assert_ne!(entry.fault, Some(Fault::BadRange));
            self.tainted.extend(one_sided.changes_memory.then_some(one_sided.region));
        } else if one_sided.expected.as_ref().is_some_and(|expected| expected != record.memory.bytes()) {
            self.surprising.push(one_sided.region);
        }
    }

    fn check_fence(&self, context: usize, entry: &Completion) {
        let fence = &self.records[context];
        if fence.has(Flags::FENCE) && fence.rank.is_some() && entry.fault.is_none() {
            let is_passed = |earlier: &Record| {
                (earlier.node, earlier.peer()) == (fence.node, fence.peer())
                    && earlier.is_request()
                    && earlier.rank.is_some()
                    && earlier.is_awaited()
            };
            assert_eq!(self.records[..context].iter().position(is_passed), None, "{entry:?} passed its fence");
        }
    }

    /// No message was taken by a receive that an earlier one from the same sender should have had.
    pub fn check_order(&self) {
        let place = |send: &Record| {
            let (receive, offset) = send.taken_by?;
            send.rank.and(Some((self.records[receive].rank?, offset, &self.records[receive])))
        };
        let taken: Vec<_> = self.records.iter().filter_map(|send| Some((send, place(send)?))).collect();
        for (at, (first, (first_rank, first_offset, _))) in taken.iter().enumerate() {
            for (second, (rank, offset, receive)) in &taken[at + 1..] {
                assert!(
                    first.life != second.life || !receive.suits(first) || (first_rank, first_offset) <= (rank, offset),
                    "message {} passed message {}",
                    second.operation.context,
                    first.operation.context,
                );
            }
        }
    }

    /// Whether the sender was told that this message is over, in a way that holds in this climate.
    pub fn is_promised(&self, send: &Record) -> bool {
        match self.climate {
            Climate::Stormy => {
                send.outcome == Some(None) && send.has(Flags::DELIVERY_COMPLETE | Flags::TRANSMIT_COMPLETE)
            }
            _ => send.outcome.map_or(send.has(Flags::SILENT), |fault| fault.is_none()),
        }
    }

    /// `has_lasted` says which nodes have had one life only.
    pub fn check_deliveries(&self, has_lasted: &[bool]) {
        for (context, send) in self.records.iter().enumerate().filter(|(_, record)| matches!(record.role, Role::Send)) {
            if self.is_promised(send) && send.peer().is_some_and(|peer| has_lasted[peer]) {
                assert!(send.taken_by.is_some(), "message {context} was lost");
            }
            let is_withdrawn =
                matches!(send.outcome, Some(Some(Fault::Canceled | Fault::TimedOut))) && !send.is_abandoned;
            assert!(!(is_withdrawn && send.is_delivered), "message {context} was withdrawn, and yet delivered");
        }
    }
}
