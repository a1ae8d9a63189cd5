use ringfab_core::Fault;

use super::policy::{self, Verdict};
use super::*;
use crate::config::MatchQueueId;
use crate::engine::directory::{Directory, Endpoint};
use crate::engine::fixtures::{Bench, Small, name};
use crate::engine::peer::{State, Terms};
use crate::table::Id;
use crate::{EndpointConfig, EndpointKind, JobKey, Limits};

fn endpoint(incarnation: u64, job_key: Option<JobKey>) -> Endpoint {
    let (mut directory, config) =
        (Directory::<Small>::new(1), EndpointConfig { job_key, ..EndpointConfig::new(EndpointKind::Reliable) });
    let id = directory.add_lane(&config, (name(1), incarnation, None), MatchQueueId::FIRST, None).unwrap();
    directory.endpoints()[id]
}

/// What the acceptor, and then the dialler, make of a handshake with these secrets.
fn shake(secrets: [&[u8]; 2]) -> (Turn, Result<Turn, Fault>) {
    let keys = secrets.map(|secret| Some(JobKey::new(secret)));
    let greeting = policy::introduce::<Bench>(&endpoint(1, keys[0]), name(1), 0, &Limits::HOST);
    let ([mut dialler, mut acceptor], mut wire) = (keys.map(Handshake::incoming), Bench::default());
    let mut turn = |side: &mut Handshake| {
        wire.input = core::mem::take(&mut wire.output);
        side.advance::<Bench>(&mut wire, &mut Bench::default(), &mut false)
    };
    dialler.say_hello::<Bench>(greeting, &[], &[]);
    assert_eq!([turn(&mut dialler), turn(&mut acceptor), turn(&mut dialler)], [const { Ok(Turn::Wait) }; 3]);
    let verdict = turn(&mut acceptor).unwrap();
    acceptor.answer::<Bench>(greeting, None, [&[], &[]]);
    assert_eq!(turn(&mut acceptor), Ok(Turn::Welcomed));
    (verdict, turn(&mut dialler))
}

#[test]
fn each_side_checks_the_others_key() {
    assert_eq!(shake([b"a", b"a"]), (Turn::Judge, Ok(Turn::Answered { refusal: None, is_proved: true })));
    assert_eq!(shake([b"a", b"b"]), (Turn::Refuse(Fault::WrongJobKey), Err(Fault::WrongJobKey)));
}

#[test]
fn of_crossing_dials_the_higher_incarnation_wins() {
    let (ours, link) = (endpoint(5, None), LinkId::FIRST);
    let hello =
        |incarnation, dials| Terms { incarnation, dials, eager_bytes: 0, features: 0, lanes: 1, is_name_proved: true };
    let judge = |state, hello, called| policy::judge(&ours, &state, &hello, name(called));
    assert_eq!(judge(State::Dialling(link), hello(4, 1), 1), Verdict::Crossed);
    assert_eq!(judge(State::Dialling(link), hello(6, 1), 1), Verdict::Preempts(link));
    assert_eq!(judge(State::Dialling(link), hello(6, 1), 2), Verdict::Extra);
    let claim = Terms { is_name_proved: false, ..hello(7, 1) };
    assert_eq!(judge(State::Accepting(link, hello(6, 2)), claim, 1), Verdict::Rival(link));
    assert_eq!(judge(State::Accepting(link, hello(6, 2)), hello(6, 2), 1), Verdict::Stale);
    assert_eq!(judge(State::Accepting(link, hello(6, 2)), hello(6, 3), 1), Verdict::Preempts(link));
}

#[test]
fn only_callers_count_against_the_limit_and_the_oldest_makes_way() {
    let mut calls = Calls::<Small>::new();
    for (link, peer) in [Some(PeerId::FIRST), None, None].into_iter().enumerate() {
        calls.insert(LinkId::at(link), EndpointId::FIRST, peer, Handshake::incoming(None));
    }
    assert_eq!((calls.incoming(), calls.oldest_unfinished()), (2, Some(LinkId::at(1))));
    assert_eq!(
        [3, 4, 100].map(|attempt| policy::pause_before(attempt, || !0)),
        [None, Some((1 << 18) - 1), Some((1 << 26) - 1)]
    );
}
