//! What is said of an operation that has ended, and to whom.

use ringfab_core::{Addr, Completion, CompletionFlags, Fault};

use crate::engine::op::{Action, Envelope, Message, Mode, OneSided, Posting, Receive, Request, Service};
use crate::{Bindings, Counted, CounterId, Flags, QueueBinding, QueueId, Storage};

pub(crate) struct Report {
    pub(crate) entry: Completion,
    pub(crate) queue: Option<QueueId>,
    /// The endpoint's counter, and the operation's own.
    pub(crate) counters: [Option<CounterId>; 2],
}

/// Whether a success gets an entry.
#[inline(always)]
pub(crate) fn is_wanted(binding: QueueBinding, flags: Flags) -> bool {
    !flags.contains(Flags::SILENT) && (!binding.selective || flags.contains(Flags::COMPLETION))
}

#[inline(always)]
fn message_kind(is_tagged: bool) -> CompletionFlags {
    if is_tagged { CompletionFlags::TAGGED } else { CompletionFlags::MESSAGE }
}

#[inline(always)]
pub(crate) fn sent(context: u64, flags: Flags, tag: u64) -> Completion {
    let mut entry = Completion::new(context, CompletionFlags::SEND | message_kind(flags.contains(Flags::TAGGED)));
    entry.tag = tag;
    entry
}

#[inline(always)]
pub(crate) fn received(context: u64, message: &Envelope, (has_data, data): (bool, u64), len: usize) -> Completion {
    let with_data = if has_data { CompletionFlags::HAS_DATA } else { CompletionFlags::empty() };
    let mut entry = Completion::new(context, CompletionFlags::RECEIVE | message_kind(message.is_tagged) | with_data);
    (entry.len, entry.tag, entry.data, entry.source) = (len, message.tag, data, message.sender);
    entry
}

impl Report {
    #[inline]
    fn new<S: Storage>(
        entry: Completion,
        posting: &Posting,
        queue: Option<QueueBinding>,
        counter: Option<CounterId>,
    ) -> Self {
        let counters = [counter.filter(|_| !posting.skips_endpoint_counters()), posting.completion_counter];
        let counters = if S::MINIMAL { [None; 2] } else { counters };
        let queue = queue.filter(|binding| entry.fault.is_some() || is_wanted(*binding, posting.flags));
        Self { entry, queue: queue.map(|binding| binding.queue), counters }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn of_request<S: Storage>(request: &Request, fault: Option<Fault>, to: &Bindings) -> Self {
        let Posting { context, flags, .. } = request.posting;
        let (mut entry, counted) = match request.action {
            Action::Send { tag, .. } => (sent(context, flags, tag), Counted::Send),
            Action::OneSided { .. } if S::MINIMAL => unreachable!("a minimal engine only sends"),
            Action::OneSided { kind, .. } if kind.returns_data() => {
                (Completion::new(context, class(kind) | CompletionFlags::READ), Counted::Read)
            }
            Action::OneSided { kind, .. } => {
                (Completion::new(context, class(kind) | CompletionFlags::WRITE), Counted::Write)
            }
        };
        entry.fault = fault;
        Self::new::<S>(entry, &request.posting, to.transmit, to.counters[counted as usize])
    }

    /// For a receive that ends with no message, and for the release of a multi-receive buffer.
    pub(crate) fn of_receive<S: Storage>(receive: &Receive, fault: Option<Fault>, to: &Bindings) -> Self {
        let mut wanted = Envelope { sender: Addr::ANY, ..receive.filter.wanted };
        wanted.tag *= u64::from(!receive.is_multi::<S>());
        let mut entry = received(receive.posting.context, &wanted, (false, 0), 0);
        entry.fault = fault;
        let is_counted = matches!(receive.mode, Mode::Plain | Mode::Triggered | Mode::Claim);
        let counter = to.counters[Counted::Receive as usize].filter(|_| is_counted);
        let mut report = Self::new::<S>(entry, &receive.posting, to.receive, counter);
        report.entry.flags.set(CompletionFlags::RELEASED, !S::PLAIN && receive.mode == Mode::Abandoned);
        if receive.is_multi::<S>() {
            report.entry.flags = fault.map_or(CompletionFlags::empty(), |_| entry.flags) | CompletionFlags::RELEASED;
            report.queue = to.receive.map(|binding| binding.queue);
        }
        report
    }

    /// For a message of which `receive` has `stored` bytes. A peek is not counted.
    pub(crate) fn of_message<S: Storage>(
        receive: &Receive,
        message: &Message,
        (stored, fault): (usize, Option<Fault>),
        to: &Bindings,
    ) -> Self {
        let data = (message.data().is_some(), message.data().unwrap_or(0));
        let mut entry = received(receive.posting.context, &message.envelope, data, stored);
        entry.fault = fault;
        match fault {
            Some(Fault::UnknownSender) | None if !S::PLAIN && receive.mode == Mode::Look => {
                (entry.len, entry.fault) = (usize::try_from(message.body.len).unwrap_or(usize::MAX), None);
            }
            Some(Fault::UnknownSender) | None if message.body.len > stored as u64 => {
                (entry.overflow, entry.fault) = (message.body.len - stored as u64, Some(Fault::Truncated));
            }
            Some(Fault::UnknownSender) | None => {}
            Some(_) => entry.len = 0,
        }
        let is_counted = receive.mode != Mode::Look && !message.is_counted;
        let counter = to.counters[Counted::Receive as usize].filter(|_| is_counted);
        let mut report = Self::new::<S>(entry, &receive.posting, to.receive, counter);
        if receive.is_multi::<S>() {
            (report.entry.buffer, report.counters[1]) = (receive.room::<S>(message).address(), None);
        }
        report
    }

    /// Counts a peer's request that succeeded, and reports its data if it has any.
    pub(crate) fn of_service(service: &Service, to: &Bindings) -> Self {
        Self::of_served(service.kind, service.body.buffer.len(), (service.data, service.sender), to)
    }

    /// The same, for one of `len` bytes that had no record.
    #[inline(always)]
    pub(crate) fn of_served(kind: OneSided, len: usize, (data, sender): (Option<u64>, Addr), to: &Bindings) -> Self {
        let flags = class(kind) | CompletionFlags::REMOTE_WRITE | CompletionFlags::HAS_DATA;
        let mut entry = Completion::new(0, flags);
        (entry.len, entry.data, entry.source) = (len, data.unwrap_or(0), sender);
        let counted = if kind.returns_data() { Counted::RemoteRead } else { Counted::RemoteWrite };
        let queue = data.and(to.receive).map(|binding| binding.queue);
        Self { entry, queue, counters: [to.counters[counted as usize], None] }
    }
}

#[inline]
fn class(kind: OneSided) -> CompletionFlags {
    if kind.is_atomic() { CompletionFlags::ATOMIC } else { CompletionFlags::RMA }
}
