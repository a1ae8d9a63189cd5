//! The `trace` hook: one line for each thing that happens.

use core::fmt;

use ringfab_core::{Addr, Completion, CompletionFlags};

use super::{Activity, Admission, Hook, Post};

/// Writes a line for each post, refusal, completion, counter update and wait. It shows no payload, and
/// skips polls that find nothing.
#[derive(Clone, Debug, Default)]
pub struct Trace<W> {
    out: W,
}

impl<W> Trace<W> {
    /// A trace that goes to `out`.
    pub const fn new(out: W) -> Self {
        Self { out }
    }

    /// Where the trace goes.
    pub const fn output(&self) -> &W {
        &self.out
    }
}

impl<W: fmt::Write> Hook for Trace<W> {
    fn observe(&mut self, now: u64, activity: &Activity<'_>) {
        let is_dull = matches!(
            activity,
            Activity::Posted { admission: Admission::Accepted, .. }
                | Activity::Reading { .. }
                | Activity::Polled { ready: 0, .. }
        );
        if !is_dull {
            // A trace that cannot be written must not disturb the traffic.
            _ = writeln!(self.out, "{}.{:09} {activity}", now / 1_000_000_000, now % 1_000_000_000);
        }
    }
}

impl fmt::Display for Activity<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Posting { post } => describe_post(out, post),
            Self::Posted { post, admission } => {
                describe_post(out, post)?;
                out.write_str(match admission {
                    Admission::Accepted => ": accepted",
                    Admission::Busy => ": busy",
                    Admission::Refused => ": refused",
                })
            }
            Self::Reading { queue, depth } => write!(out, "{queue}: read at depth={depth}"),
            Self::Completed { queue, completion } => {
                write!(out, "{queue}: ")?;
                describe_completion(out, completion)
            }
            Self::Counted { counter, value, errors } => write!(out, "{counter}: value={value} errors={errors}"),
            Self::Polled { set, ready } => write!(out, "{set}: ready={ready}"),
            Self::TriedWait { object, may_sleep: true } => write!(out, "{object}: try-wait allows sleep"),
            Self::TriedWait { object, may_sleep: false } => write!(out, "{object}: try-wait finds work"),
            Self::Woke { object } => write!(out, "{object}: woke up"),
            Self::Waited { object, timed_out: true } => write!(out, "{object}: wait timed out"),
            Self::Waited { object, timed_out: false } => write!(out, "{object}: wait ended"),
        }
    }
}

fn describe_post(out: &mut fmt::Formatter<'_>, post: &Post) -> fmt::Result {
    write!(out, "{}: {} context={:#x} len={}", post.endpoint, post.operation.name(), post.context, post.len)?;
    describe_peer(out, post.peer)?;
    if let Some(tag) = post.tag {
        write!(out, " tag={tag:#x}")?;
    }
    if let Some(threshold) = post.threshold {
        write!(out, " threshold={threshold}")?;
    }
    Ok(())
}

fn describe_completion(out: &mut fmt::Formatter<'_>, completion: &Completion) -> fmt::Result {
    bitflags::parser::to_writer(&completion.flags, &mut *out)?;
    write!(out, " context={:#x} len={}", completion.context, completion.len)?;
    describe_peer(out, completion.source)?;
    if completion.flags.contains(CompletionFlags::TAGGED | CompletionFlags::RECEIVE) {
        write!(out, " tag={:#x}", completion.tag)?;
    }
    match completion.fault {
        Some(fault) => write!(out, ": {fault}"),
        None => out.write_str(": done"),
    }
}

fn describe_peer(out: &mut fmt::Formatter<'_>, peer: Addr) -> fmt::Result {
    if peer == Addr::ANY { Ok(()) } else { write!(out, " peer={:#x}", peer.to_raw()) }
}
