//! Real processes and sockets under faults and load. It needs root, `ip` and valgrind; the faults stage runs it.
//!
//! The program is also its own peer, and its own workload for counting instructions.

mod access;
mod cliffs;
mod cost;
#[path = "../common/executor.rs"]
mod executor;
mod exhaustion;
mod heap;
mod herd;
mod hosts;
mod joins;
mod load;
mod peers;
mod process;
mod rails;
mod server;
mod sleep;
mod support;

use libtest_mimic::{Arguments, Trial};
use ringfab::Transport;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use support::Way;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", ref options @ ..] => return server::serve(options),
        ["work", kind, transport, count] => return cost::work(kind, transport, count.parse().unwrap()),
        ["cliffs-work"] => return cliffs::work(),
        _ => {}
    }
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most.map(|most| most.min(8192)), maximum: most }).unwrap();

    let mut trials = Vec::new();
    macro_rules! on {
        ($transports:expr, $($module:ident::$case:ident $(($with:expr))?),* $(,)?) => {$(
            for transport in $transports {
                let name = format!("{}::{}/{}", stringify!($module), stringify!($case), transport.name())
                    $(+ &format!("/{:?}", $with).to_lowercase())?;
                trials.push(Trial::test(name, move || {
                    $module::$case(transport $(, $with)?);
                    Ok(())
                }));
            }
        )*};
    }
    const BOTH: [Transport; 2] = [Transport::Tcp, Transport::Shm];
    on!(
        BOTH,
        access::a_wrong_job_key_is_named_on_both_sides_and_never_logged,
        cost::is_flat_in_idle_peers,
        exhaustion::running_out_of_descriptors_is_an_error_and_no_spin,
        exhaustion::running_out_of_memory_is_an_error_and_no_spin,
        herd::a_message_wakes_only_its_own_waiter,
        load::many_peers_fit_one_endpoint,
        load::clients_come_and_go_and_leave_nothing,
        load::a_flood_stays_within_the_budget_and_arrives_in_order,
        peers::a_killed_peer_fails_its_operations_and_may_restart,
        peers::the_next_send_reaches_a_server_that_was_killed_and_restarted,
        peers::what_a_killed_peer_had_sent_is_received,
        peers::a_computing_peer_is_not_declared_dead,
        peers::both_sides_speak_first_a_thousand_times,
        sleep::a_timer_signal_loses_nothing,
    );
    on!(
        [Transport::Tcp],
        access::the_job_key_never_reaches_the_wire,
        access::garbage_closes_one_link_with_a_logged_cause,
        access::unfinished_handshakes_cannot_starve_a_real_peer,
        joins::a_killed_peer_is_reported_promptly_whichever_side_dialled,
        joins::a_restarted_peer_is_a_new_one,
        joins::a_first_request_after_a_restart_reaches_the_successor,
        joins::a_fallback_is_logged,
        joins::a_computing_peer_resumes_after_the_time_out,
        joins::either_side_alone_can_redial,
        joins::rails_on_one_subnet_take_their_own_interfaces,
        load::a_crowd_with_a_job_key_gets_through_few_handshake_slots,
        peers::a_silent_peer_is_given_up_in_time_and_may_return,
        rails::streams_leave_descriptors_for_new_peers,
        rails::a_rail_that_loses_long_packets_is_rested,
        rails::an_encrypted_link_finds_its_last_rail,
        rails::a_rail_that_is_missing_holds_up_nothing_and_joins_later,
        rails::a_lost_rail_loses_nothing_and_is_used_again(rails::Trouble::Cut),
        rails::a_lost_rail_loses_nothing_and_is_used_again(rails::Trouble::Silence),
    );
    on!(
        [Transport::Shm],
        cost::is_flat_in_posted_receives,
        cost::is_flat_in_unexpected_messages,
        cost::is_flat_in_members
    );
    trials.push(Trial::test("cliffs::there_are_none", || {
        cliffs::there_are_none();
        Ok(())
    }));
    for way in Way::ALL {
        on!(BOTH, sleep::round_trips_never_stall(way), sleep::an_idle_waiter_never_wakes(way));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
