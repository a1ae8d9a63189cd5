//! The conformance suite: each case is written once against the public API, and runs over each link
//! and each type of endpoint that it applies to, and again under the hooks and over the wrappers.
//!
//! A test is named `link/type/plain|hooked/area::case`. The environment can choose otherwise:
//!
//! | variable | meaning | default |
//! |---|---|---|
//! | `RINGFAB_TEST_TRANSPORTS` | the links, separated by commas | `local,tcp,shm` |
//! | `RINGFAB_TEST_WRAPPERS` | the wrappers over TCP: sets such as `resume+encrypt`, separated by commas | each, and all three |
//! | `RINGFAB_TEST_ADDRESS` | the IP address to listen on | `127.0.0.1` |
//! | `RINGFAB_TEST_VERBS` | verbs drivers, separated by commas, that a case's domains take in turn | |
//! | `RINGFAB_TEST_SLOW` | if set, fewer rounds, shorter messages and longer time-outs | |

mod addresses;
mod atomics;
mod connections;
mod datagrams;
mod deadlines;
#[path = "../common/executor.rs"]
mod executor;
mod futures;
mod matching;
mod memory;
mod messages;
mod ordering;
mod peers;
mod rma;
mod serving;
mod shared;
mod tagged;
mod triggers;
mod waiting;
mod world;

use libtest_mimic::{Arguments, Trial};
use ringfab::{Transport, Transports};

use world::{Kind, World, Wrappers};

/// A case's name, the types of endpoint that it applies to, and its body.
type Case = (&'static str, &'static [Kind], fn(&World));

const RELIABLE: &[Kind] = &[Kind::Reliable];
const CONNECTED: &[Kind] = &[Kind::Connected];
const DATAGRAM: &[Kind] = &[Kind::Datagram];
const LINKED: &[Kind] = &[Kind::Reliable, Kind::Connected];
const ADDRESSED: &[Kind] = &[Kind::Reliable, Kind::Datagram];
const EVERY: &[Kind] = &[Kind::Reliable, Kind::Connected, Kind::Datagram];

/// Lists a module's cases, in groups that apply to the same types of endpoint.
macro_rules! cases {
    ($($kinds:ident: $($case:ident),+;)+) => {
        pub const CASES: &[crate::Case] =
            &[$($((concat!(module_path!(), "::", stringify!($case)), crate::$kinds, $case),)+)+];
    };
}
use cases;

/// A case has all four sets, and shares them out if it has two types of endpoint with links.
fn usual_wrappers(number: usize, kinds: &[Kind], kind: Kind) -> Vec<&'static str> {
    let halves = [["resume", "encrypt"], ["rails", "resume+rails+encrypt"]];
    let has_both = LINKED.iter().all(|linked| kinds.contains(linked));
    if has_both { halves[(number + kind as usize) % 2].into() } else { halves.concat() }
}

fn main() {
    let areas = [
        addresses::CASES,
        atomics::CASES,
        connections::CASES,
        datagrams::CASES,
        deadlines::CASES,
        deadlines::by_frames::CASES,
        futures::CASES,
        matching::CASES,
        memory::CASES,
        messages::CASES,
        ordering::CASES,
        peers::CASES,
        rma::CASES,
        serving::CASES,
        shared::CASES,
        tagged::CASES,
        triggers::CASES,
        waiting::CASES,
    ];
    let links = std::env::var("RINGFAB_TEST_TRANSPORTS").unwrap_or("local,tcp,shm".into());
    let links: Vec<Transport> = links.parse::<Transports>().expect("a list of transports").iter().collect();
    let chosen = std::env::var("RINGFAB_TEST_WRAPPERS").ok();
    let mut trials = Vec::new();
    for (number, &(name, kinds, case)) in areas.into_iter().flatten().enumerate() {
        let name = name.trim_start_matches("conformance::");
        for &kind in kinds {
            // Datagrams take UDP whatever the list of transports says, so one list is enough.
            for &link in if kind == Kind::Datagram { &links[..1] } else { &links } {
                if name.contains("::by_frames::") && link == ringfab::Transport::Verbs {
                    continue;
                }
                for hooks in ["plain", "hooked"] {
                    let label = if kind == Kind::Datagram { "udp".into() } else { link.to_string() };
                    trials.push(Trial::test(format!("{label}/{kind:?}/{hooks}/{name}").to_lowercase(), move || {
                        World::run(link, Wrappers::default(), kind, hooks == "hooked", case);
                        Ok(())
                    }));
                }
            }
            // The hooks lie above the engine and the wrappers beneath it, so they need not be tried together.
            let sets =
                chosen.as_ref().map_or(usual_wrappers(number, kinds, kind), |it| it.split_terminator(',').collect());
            for label in sets.into_iter().filter(|_| kind != Kind::Datagram && links.contains(&Transport::Tcp)) {
                let wrappers = Wrappers::named(label);
                trials.push(Trial::test(format!("{label}/{kind:?}/plain/{name}").to_lowercase(), move || {
                    World::run(Transport::Tcp, wrappers, kind, false, case);
                    Ok(())
                }));
            }
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
