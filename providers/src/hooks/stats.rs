//! The `stats` hook: counts, latencies, high-water marks and wake-ups.

use core::fmt;
use core::net::IpAddr;

use ringfab_core::link::Transport;
use ringfab_core::{Completion, CompletionFlags};

use super::{Activity, Admission, Histogram, Hook, Object, Operation, Post};
use crate::Traffic;

/// Operations are timed in a table of `2^TIMED_BITS` slots; one that finds its slot taken evicts
/// the older, so under load the histograms hold a sample.
const TIMED_BITS: u32 = 8;
/// How many queues get a high-water mark of their own.
const QUEUES: usize = 16;
/// A host's rails, and a few addresses beside them at which links began. Firmware has none.
const RAILS: usize = if cfg!(target_os = "none") { 0 } else { 20 };

/// What became of the operations of one kind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperationStats {
    /// Posts that were accepted, triggered ones among them.
    pub posted: u64,
    /// Accepted posts that waited for a counter.
    pub triggered: u64,
    /// Posts that met back-pressure.
    pub busy: u64,
    /// Successes that made an entry.
    pub completed: u64,
    /// Failures that made an entry.
    pub failed: u64,
    /// Bytes posted; for receives, bytes that arrived.
    pub bytes: u64,
    /// Nanoseconds from a post to its entry.
    pub latency: Histogram,
}

/// What one rail has carried for all of a domain's links, with their framing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RailStats {
    /// Its address on this host.
    pub address: IpAddr,
    /// The connections that have been made on it, also those that have ended.
    pub connections: u64,
    /// Bytes sent.
    pub sent_bytes: u64,
    /// Bytes received.
    pub received_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
struct Timed {
    context: u64,
    operation: Operation,
    posted_at: u64,
}

/// Counts what a domain does. Its [`Display`](fmt::Display) form is a table.
#[derive(Clone, Debug)]
pub struct Stats {
    operations: [OperationStats; Operation::ALL.len()],
    transports: [Traffic; Transport::ALL.len()],
    high_water: heapless::Vec<(Object, usize), QUEUES>,
    timed: [Option<Timed>; 1 << TIMED_BITS],
    rails: heapless::Vec<RailStats, RAILS>,
    /// Times that a link has gone on over a new connection, after one broke.
    pub resumptions: u64,
    /// Times that the user added to a counter or set it.
    pub counter_updates: u64,
    /// Polls of poll sets.
    pub polls: u64,
    /// Blocking waits.
    pub waits: u64,
    /// Blocking waits whose time ran out.
    pub timeouts: u64,
    /// Times that a thread woke from sleep.
    pub wake_ups: u64,
    /// Try-waits.
    pub try_waits: u64,
    /// Try-waits that forbade sleep.
    pub try_waits_refused: u64,
}

impl Stats {
    /// Nothing counted yet.
    pub const fn new() -> Self {
        const NONE: OperationStats = OperationStats {
            posted: 0,
            triggered: 0,
            busy: 0,
            completed: 0,
            failed: 0,
            bytes: 0,
            latency: Histogram::EMPTY,
        };
        Self {
            operations: [NONE; _],
            transports: [Traffic::NONE; _],
            high_water: heapless::Vec::new(),
            timed: [None; _],
            rails: heapless::Vec::new(),
            resumptions: 0,
            counter_updates: 0,
            polls: 0,
            waits: 0,
            timeouts: 0,
            wake_ups: 0,
            try_waits: 0,
            try_waits_refused: 0,
        }
    }

    /// The figures for one kind of operation.
    pub fn operation(&self, operation: Operation) -> &OperationStats {
        &self.operations[operation as usize]
    }

    /// What `transport` carried.
    pub fn traffic(&self, transport: Transport) -> Traffic {
        self.transports[transport as usize]
    }

    /// Records the totals of a transport. The engine counts them, and its owner passes them on.
    pub fn set_traffic(&mut self, transport: Transport, traffic: Traffic) {
        self.transports[transport as usize] = traffic;
    }

    /// The rails that links have spread over.
    pub fn rails(&self) -> &[RailStats] {
        &self.rails
    }

    /// Records a rail's connections, and its bytes sent and received. The network counts them.
    #[doc(hidden)]
    pub fn add_rail(&mut self, address: IpAddr, [connections, sent_bytes, received_bytes]: [u64; 3]) {
        _ = self.rails.push(RailStats { address, connections, sent_bytes, received_bytes });
    }

    /// The most entries that a read found in each of the first 16 queues that were read.
    pub fn high_water_marks(&self) -> &[(Object, usize)] {
        &self.high_water
    }

    fn posting(&mut self, now: u64, post: &Post) {
        if post.operation != Operation::Inject {
            let timed = Timed { context: post.context, operation: post.operation, posted_at: now };
            self.timed[slot_of(post.context, post.operation)] = Some(timed);
        }
    }

    fn posted(&mut self, post: &Post, admission: Admission) {
        let figures = &mut self.operations[post.operation as usize];
        match admission {
            Admission::Accepted => {
                figures.posted += 1;
                figures.triggered += u64::from(post.threshold.is_some());
                if post.operation != Operation::Receive {
                    figures.bytes += post.len as u64;
                }
            }
            Admission::Busy => figures.busy += 1,
            Admission::Refused => {}
        }
    }

    fn completed(&mut self, now: u64, completion: &Completion) {
        let Some(operation) = operation_of(completion.flags) else { return };
        let figures = &mut self.operations[operation as usize];
        match completion.fault {
            None => figures.completed += 1,
            Some(_) => figures.failed += 1,
        }
        if operation == Operation::Receive {
            figures.bytes += completion.len as u64;
        }
        let slot = &mut self.timed[slot_of(completion.context, operation)];
        if let Some(timed) = slot.take_if(|timed| (timed.context, timed.operation) == (completion.context, operation)) {
            figures.latency.record(now.saturating_sub(timed.posted_at));
        }
    }

    fn reading(&mut self, queue: Object, depth: usize) {
        match self.high_water.iter_mut().find(|(known, _)| *known == queue) {
            Some((_, mark)) => *mark = depth.max(*mark),
            None => _ = self.high_water.push((queue, depth)),
        }
    }
}

impl Default for Stats {
    fn default() -> Self {
        Self::new()
    }
}

impl Hook for Stats {
    fn observe(&mut self, now: u64, activity: &Activity<'_>) {
        match *activity {
            Activity::Posting { post } => self.posting(now, post),
            Activity::Posted { post, admission } => self.posted(post, admission),
            Activity::Reading { queue, depth } => self.reading(queue, depth),
            Activity::Completed { completion, .. } => self.completed(now, completion),
            Activity::Counted { .. } => self.counter_updates += 1,
            Activity::Polled { .. } => self.polls += 1,
            Activity::TriedWait { may_sleep, .. } => {
                self.try_waits += 1;
                self.try_waits_refused += u64::from(!may_sleep);
            }
            Activity::Woke { .. } => self.wake_ups += 1,
            Activity::Waited { timed_out, .. } => {
                self.waits += 1;
                self.timeouts += u64::from(timed_out);
            }
        }
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "operation     posted triggered      busy  completed   failed         bytes  median ns     99% ns"
        )?;
        for operation in Operation::ALL {
            let OperationStats { posted, triggered, busy, completed, failed, bytes, latency } =
                self.operation(*operation);
            if posted + busy + completed + failed == 0 {
                continue;
            }
            let name = operation.name();
            write!(out, "{name:<9} {posted:>10} {triggered:>9} {busy:>9} {completed:>10} {failed:>8} {bytes:>13}")?;
            match latency.percentile(50).zip(latency.percentile(99)) {
                Some((median, tail)) => writeln!(out, " {median:>10} {tail:>10}")?,
                None => writeln!(out, " {:>10} {:>10}", '-', '-')?,
            }
        }
        for transport in Transport::ALL {
            let Traffic { sent, sent_bytes, received, received_bytes } = self.traffic(*transport);
            if sent + received > 0 {
                writeln!(
                    out,
                    "transport {}: {sent} sent ({sent_bytes} bytes), {received} received ({received_bytes} bytes)",
                    transport.name()
                )?;
            }
        }
        for RailStats { address, connections, sent_bytes: sent, received_bytes: received } in &self.rails {
            writeln!(out, "rail {address}: {connections} connections, {sent} bytes sent, {received} received")?;
        }
        if self.resumptions > 0 {
            writeln!(out, "resumptions: {}", self.resumptions)?;
        }
        for (queue, mark) in &self.high_water {
            writeln!(out, "{queue}: high-water mark {mark}")?;
        }
        writeln!(out, "waits: {} ({} timed out), wake-ups: {}", self.waits, self.timeouts, self.wake_ups)?;
        writeln!(out, "try-waits: {} ({} refused)", self.try_waits, self.try_waits_refused)?;
        write!(out, "polls: {}, counter updates: {}", self.polls, self.counter_updates)
    }
}

/// The kind of post that a completion ends; `None` for what a peer did to our memory.
fn operation_of(flags: CompletionFlags) -> Option<Operation> {
    if flags.intersects(CompletionFlags::REMOTE_READ | CompletionFlags::REMOTE_WRITE) {
        return None;
    }
    let kinds = [
        (CompletionFlags::ATOMIC, Operation::Atomic),
        (CompletionFlags::SEND, Operation::Send),
        (CompletionFlags::RECEIVE, Operation::Receive),
        (CompletionFlags::WRITE, Operation::Write),
        (CompletionFlags::READ, Operation::Read),
    ];
    kinds.into_iter().find_map(|(flag, operation)| flags.contains(flag).then_some(operation))
}

/// Contexts are often aligned addresses or small numbers; the multiplication spreads both.
fn slot_of(context: u64, operation: Operation) -> usize {
    let key = context ^ (operation as u64).rotate_right(3);
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - TIMED_BITS)) as usize
}
