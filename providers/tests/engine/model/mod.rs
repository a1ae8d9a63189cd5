//! Several engines do random work on a rough network, and a model checks every result.
//!
//! `RINGFAB_SEEDS` picks the runs: one seed, such as `1234`, or a range, such as `0..200000`.

mod actor;
mod ending;
mod ledger;
mod memory;
mod messages;
mod one_sided;
mod rules;
mod run;
mod scenario;

use std::collections::BTreeSet;

use crate::seeds::for_each_seed;
use crate::sim::{Firmware, Host, Metered};
use ringfab_core::Fault;
use run::Run;
use scenario::Scenario;

/// Returns the outcomes that operations had.
fn simulate(seed: u64) -> Vec<Option<Fault>> {
    play(Scenario::new(seed))
}

fn play(scenario: Scenario) -> Vec<Option<Fault>> {
    if scenario.is_firmware { Run::<Firmware>::new(scenario).play() } else { Run::<Host>::new(scenario).play() }
}

#[test]
fn every_operation_ends_once_with_its_data_intact_and_in_order() {
    for_each_seed(2000, |seed| drop(simulate(seed)));
}

#[test]
fn the_rules_of_delivery_hold_while_sides_compute_and_stop() {
    for_each_seed(1000, |seed| drop(play(Scenario { has_absences: true, ..Scenario::new(seed) })));
}

#[test]
fn short_one_sided_operations_keep_the_rules_on_their_fast_paths() {
    for_each_seed(150, |seed| {
        let (is_mostly_one_sided, is_firmware) = (true, false);
        play(Scenario { is_mostly_one_sided, is_firmware, nodes: 2, steps: 2000, longest: 40, ..Scenario::new(seed) });
    });
}

#[test]
fn runs_of_direct_writes_keep_their_order_through_refusals_cancels_and_failures() {
    for_each_seed(400, |seed| {
        let mut scenario = Scenario { has_write_runs: true, is_firmware: false, ..Scenario::new(seed) };
        (scenario.steps, scenario.longest) = (scenario.steps.min(300), scenario.longest.min(700));
        scenario.weather.direct_from = Some(if seed % 2 == 0 { 1 } else { 20 });
        play(scenario);
    });
}

#[test]
fn no_budget_loses_or_stalls_anything() {
    for_each_seed(40, |seed| {
        let scenario = Scenario::new(seed);
        let scenario = Scenario {
            is_firmware: true,
            longest: scenario.longest.min(300),
            steps: scenario.steps.min(600),
            ..scenario
        };
        if seed % 4 == 0 {
            Run::<Metered<true>>::new(scenario).play()
        } else {
            Run::<Metered<false>>::new(scenario).play()
        };
    });
}

/// In these, memory runs out just as a completion queue is full, and an alarm is taken from a sleeper.
#[test]
fn rare_seeds_pass() {
    [81_155, 91_861, 27_962].into_iter().for_each(|seed| drop(simulate(seed)));
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..8 {
        assert_eq!(simulate(seed), simulate(seed));
    }
}

#[test]
fn the_runs_reach_every_kind_of_outcome() {
    use Fault::*;
    let seen: BTreeSet<_> = (0..100).flat_map(simulate).flatten().map(|fault| fault as u8).collect();
    for fault in [Truncated, Canceled, NoMessage, TimedOut, Closed, Reset, BadKey, BadRange, NoResources] {
        assert!(seen.contains(&(fault as u8)), "no operation ended with {fault:?}");
    }
}
