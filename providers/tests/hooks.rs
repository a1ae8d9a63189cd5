//! The shipped hooks, fed by hand.

use ringfab_core::link::Transport;
use ringfab_core::{Addr, Completion, CompletionFlags, Fault};
use ringfab_providers::Traffic;
use ringfab_providers::hooks::{
    Activity, Admission, Faults, Hook, Object, ObjectKind, Operation, Post, Stats, Trace, Verdict,
};

const ENDPOINT: Object = Object { kind: ObjectKind::Endpoint, number: 1 };
const QUEUE: Object = Object { kind: ObjectKind::Queue, number: 2 };

fn send(context: u64) -> Post {
    Post::new(ENDPOINT, Operation::Send, context, Addr::from_raw(3), 100)
}

fn send_and_complete(hook: &mut impl Hook, context: u64, start: u64, end: u64) {
    hook.observe(start, &Activity::Posting { post: &send(context) });
    hook.observe(start, &Activity::Posted { post: &send(context), admission: Admission::Accepted });
    let completion = Completion::new(context, CompletionFlags::MESSAGE | CompletionFlags::SEND);
    hook.observe(end, &Activity::Completed { queue: QUEUE, completion: &completion });
}

fn verdicts(mut hook: impl Hook, reads_between: usize) -> Vec<Verdict> {
    let judge = |context| {
        (0..reads_between).for_each(|_| _ = hook.withhold(QUEUE));
        hook.admit(&send(context))
    };
    (0..10_000).map(judge).collect()
}

#[test]
fn a_seed_replays_however_often_the_program_polls() {
    let faults = |seed| Faults::new(seed).errors(0.1);
    assert_eq!(verdicts(faults(1), 0), verdicts(faults(1), 3));
    assert_ne!(verdicts(faults(1), 0), verdicts(faults(2), 0));
}

#[test]
fn faults_come_at_the_shares_asked_for() {
    let all = verdicts(Faults::new(5).busy(0.2).errors(0.5), 0);
    let count = |verdict| all.iter().filter(|each| **each == verdict).count();
    assert!((1_800..2_200).contains(&count(Verdict::Busy)));
    assert!((3_800..4_200).contains(&count(Verdict::Fail)));
    assert!(!verdicts(Faults::new(5), 0).contains(&Verdict::Fail));
}

#[test]
fn every_delay_ends() {
    let mut faults = Faults::new(9).delay(1.0);
    for _ in 0..1_000 {
        assert!((1..=16).contains(&(0..100).take_while(|_| faults.withhold(QUEUE)).count()));
    }
}

#[test]
fn bad_fault_options_are_refused() {
    for text in ["busy", "busy=2", "busy=-1", "errors=NaN", "seed=x", "speed=1"] {
        assert!(text.parse::<Faults>().is_err(), "{text}");
    }
}

#[test]
fn latencies_are_right_to_a_quarter() {
    for took in (0..36).flat_map(|bit| [(1u64 << bit) - 1, 1 << bit, (1 << bit) + (1 << bit) / 3]) {
        let mut stats = Stats::new();
        send_and_complete(&mut stats, 7, 50, 50 + took);
        let median = stats.operation(Operation::Send).latency.percentile(50).unwrap();
        assert!((took..=took + took / 4).contains(&median), "{took} became {median}");
    }
}

#[test]
fn the_table_shows_what_was_counted() {
    let mut stats = Stats::new();
    (0..100).for_each(|context| send_and_complete(&mut stats, context, 0, if context < 98 { 1_000 } else { 8_000 }));
    stats.observe(0, &Activity::Posted { post: &send(0), admission: Admission::Busy });
    [3, 9, 4].into_iter().for_each(|depth| stats.observe(0, &Activity::Reading { queue: QUEUE, depth }));
    stats.observe(0, &Activity::Woke { object: QUEUE });
    let mut traffic = Traffic::default();
    (traffic.sent, traffic.sent_bytes) = (100, 10_000);
    stats.set_traffic(Transport::Shm, traffic);
    let expected = "\
operation     posted triggered      busy  completed   failed         bytes  median ns     99% ns
send             100         0         1        100        0         10000       1023       8191
transport shm: 100 sent (10000 bytes), 0 received (0 bytes)
queue 2: high-water mark 9
waits: 0 (0 timed out), wake-ups: 1
try-waits: 0 (0 refused)
polls: 0, counter updates: 0";
    assert_eq!(stats.to_string(), expected);
}

#[test]
fn in_a_stack_the_first_objection_decides_and_all_observe() {
    let (busy, failing) = (Faults::new(0).busy(1.0), Faults::new(0).busy(0.0).errors(1.0));
    assert_eq!((busy.clone(), failing.clone()).admit(&send(0)), Verdict::Busy);
    let mut boxed: [Box<dyn Hook>; 3] = [Box::new(()), Box::new(failing), Box::new(busy)];
    assert_eq!(boxed.admit(&send(0)), Verdict::Fail);

    let mut stack = (Trace::new(String::new()), Stats::new());
    stack.observe(1_500, &Activity::Posting { post: &send(16) });
    let mut completion = Completion::new(16, CompletionFlags::SEND);
    completion.fault = Some(Fault::Canceled);
    stack.observe(2_000_000_000, &Activity::Completed { queue: QUEUE, completion: &completion });
    assert_eq!(
        stack.0.output(),
        "0.000001500 endpoint 1: send context=0x10 len=100 peer=0x3\n\
         2.000000000 queue 2: SEND context=0x10 len=0: the operation was cancelled\n"
    );
    assert_eq!(stack.1.operation(Operation::Send).failed, 1);
}
