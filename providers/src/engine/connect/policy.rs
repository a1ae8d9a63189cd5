//! What an endpoint says of itself, which link a peer keeps, and when a dial is repeated.

use core::net::SocketAddr;

use ringfab_core::Fault;
use ringfab_core::link::{Link, Transport};

use crate::engine::directory::{Endpoint, canonical};
use crate::engine::peer::{LinkId, Peer, Session, State, Terms};
use crate::wire::PROTOCOL_VERSION;
use crate::wire::greeting::{self, Greeting, NONCE, Name};
use crate::{EndpointKind, Limits, Platform, Storage};

const MAX_ATTEMPTS: u8 = 100;
/// The first few follow at once: a network may use them to try other transports.
const PROMPT_ATTEMPTS: u8 = 3;
/// A pause is shorter than 2 to this power in nanoseconds: a quarter of a millisecond at first, 67 in the end.
const PAUSE_BITS: core::ops::RangeInclusive<u8> = 18..=26;

fn eager_bytes(limits: &Limits) -> u32 {
    limits.eager_bytes.min(1 << 30) as u32
}

/// What an endpoint says of itself to the one named `called`, when its engine has started this many `dials`.
pub(crate) fn introduce<P: Platform>(endpoint: &Endpoint, called: SocketAddr, dials: u64, limits: &Limits) -> Greeting {
    let feature = |has_it: bool, bit: u16| if has_it { bit } else { 0 };
    let features = feature(P::RMA, greeting::FEATURE_RMA)
        | feature(P::ATOMICS, greeting::FEATURE_ATOMICS)
        | feature(<P::Storage as Storage>::GROWS, greeting::FEATURE_ELASTIC)
        | feature(crate::engine::speaks_briefly::<P>(), greeting::FEATURE_BRIEF)
        | feature(crate::engine::has_write_runs::<P>(), greeting::FEATURE_WRITE_RUNS)
        | feature(P::DIRECT, greeting::FEATURE_ACKS_DONE)
        | feature(endpoint.job_key.is_some(), greeting::FEATURE_JOB_KEY);
    Greeting {
        lowest_version: PROTOCOL_VERSION,
        highest_version: PROTOCOL_VERSION,
        status: 0,
        mode: if endpoint.kind == EndpointKind::Reliable { greeting::MODE_RELIABLE } else { greeting::MODE_CONNECTED },
        features: features.into(),
        lanes: endpoint.lanes,
        upgrade_len: 0,
        data_len: 0.into(),
        eager_bytes: eager_bytes(limits).into(),
        incarnation: endpoint.incarnation.into(),
        dials: dials.into(),
        name: Name::of(endpoint.name),
        called: Name::of(called),
        nonce: [0; NONCE],
        proof: [0; 32],
    }
}

/// Adds the features that depend on the link.
#[inline]
pub(crate) fn add_features_of<P: Platform>(link: &mut impl Link, greeting: &mut Greeting) {
    if crate::engine::speaks_briefly::<P>() && link.mapper().is_some() {
        greeting.features |= greeting::FEATURE_MAPS;
    }
}

/// What holds with a peer that has said this of itself.
pub(crate) fn terms_of(greeting: &Greeting, limits: &Limits, is_name_proved: bool) -> Terms {
    Terms {
        incarnation: greeting.incarnation.get(),
        dials: greeting.dials.get(),
        eager_bytes: eager_bytes(limits).min(greeting.eager_bytes.get()),
        features: greeting.features.get(),
        lanes: greeting.lanes,
        is_name_proved,
    }
}

/// What becomes of a caller whose name has a peer already.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Welcome,
    /// It gets a record of its own.
    Extra,
    /// It is another incarnation, and the one at this link may live too. If so, the caller is a stranger.
    Rival(LinkId),
    /// The peer only claims the name that the caller has proved, and becomes a stranger.
    Usurps,
    /// It waits for the outcome of our dial.
    Crossed,
    /// It gave this link up before its present one was made.
    Stale,
    /// It has restarted, or has seen this link fail. What it sent there still counts.
    Replaces(LinkId),
    /// This link has carried no frame, and makes way.
    Preempts(LinkId),
}

/// A caller that knows us by another name takes us for another peer, with a link of its own.
fn is_alias(endpoint: &Endpoint, called: SocketAddr) -> bool {
    canonical(called) != canonical(endpoint.name) && !endpoint.name.ip().is_unspecified()
}

/// Whether nobody else can be at the name in a hello. Behind a forwarded port, a translated address or a window, many can.
pub(crate) fn proves_name(endpoint: &Endpoint, hello: &Greeting, link: &impl Link) -> bool {
    let (Ok(name), Ok(called)) = (hello.name.parse(), hello.called.parse()) else { return false };
    let is_from_there = link
        .remote_ip()
        .map_or(link.transport() != Transport::Window, |ip| ip.to_canonical() == name.ip().to_canonical());
    is_from_there && !is_alias(endpoint, called)
}

/// Of two crossing dials, that of the higher incarnation wins. The winner leaves the loser's hello
/// unanswered until its own dial has ended, so one link results, and if its dial fails the other still serves.
pub(crate) fn judge(endpoint: &Endpoint, peer: &State, hello: &Terms, called: SocketAddr) -> Verdict {
    let is_stale = |terms: &Terms| terms.incarnation == hello.incarnation && hello.dials <= terms.dials;
    match peer {
        State::Idle | State::Pausing(_) => Verdict::Welcome,
        State::Accepting(link, terms) | State::Open(Session { link, terms, .. })
            if terms.incarnation != hello.incarnation && !hello.is_name_proved =>
        {
            Verdict::Rival(*link)
        }
        State::Open(Session { terms, .. }) if terms.incarnation != hello.incarnation && !terms.is_name_proved => {
            Verdict::Usurps
        }
        _ if is_alias(endpoint, called) || hello.incarnation == endpoint.incarnation => Verdict::Extra,
        State::Dialling(_) if endpoint.incarnation > hello.incarnation => Verdict::Crossed,
        State::Accepting(_, terms) if is_stale(terms) => Verdict::Stale,
        State::Open(session) if is_stale(&session.terms) => Verdict::Stale,
        State::Open(session) => Verdict::Replaces(session.link),
        State::Dialling(link) | State::Accepting(link, _) => Verdict::Preempts(*link),
    }
}

/// Whether to dial again after a link has failed. The other side hangs up in the handshake when it has too many.
pub(crate) fn should_redial(peer: &Peer, kind: EndpointKind, fault: Fault, is_awaited: bool) -> bool {
    let is_reliable = kind == EndpointKind::Reliable;
    let has_work = peer.backlog.len() > 0 || peer.is_wanted() || is_awaited;
    let is_worth_it = match peer.state() {
        State::Dialling(_) => fault == Fault::Reset && (has_work || !is_reliable),
        State::Accepting(..) => fault != Fault::Canceled && is_reliable && has_work,
        _ => false,
    };
    is_worth_it && peer.attempts() < MAX_ATTEMPTS
}

/// The nanoseconds before an attempt. Callers that all came straight back would evict one another
/// for ever, so they pause for random times that grow.
pub(crate) fn pause_before(attempt: u8, random: impl FnOnce() -> u32) -> Option<u64> {
    let pauses = attempt.checked_sub(PROMPT_ATTEMPTS + 1)?;
    Some((random() >> (32 - (PAUSE_BITS.start() + pauses).min(*PAUSE_BITS.end()))).into())
}
