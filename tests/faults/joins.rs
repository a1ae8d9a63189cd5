//! What a link that resumes makes of a peer that is killed, restarts, computes, or cannot be dialled.

use std::process::Command as Program;
use std::time::{Duration, Instant};

use ringfab::hooks::Stats;
use ringfab::{Buffer, DomainBuilder, Fault, Level, Transport};

use crate::hosts::TwoHosts;
use crate::peers::{assert_each_fails, post_one_of_each};
use crate::process::Process;
use crate::server::{Command, REGION, REGION_LEN, UNEXPECTED};
use crate::support::{ANY_PORT, PATIENCE, Station, Way, sleepy};

const RESUME: &str = "FI_RINGFAB_RESUME=on";
/// Far less than the peer time-out.
const PROMPTLY: Duration = Duration::from_secs(10);

fn resuming(transport: Transport) -> DomainBuilder {
    sleepy(transport).resume(true).hook(Stats::new())
}

fn resumptions(station: &Station) -> u64 {
    station.endpoint.domain().stats().unwrap().resumptions
}

/// Resets every connection of one of the test's own hosts.
fn reset_connections(hosts: &TwoHosts, host: usize) {
    hosts.visit(|| {
        hosts.enter(host);
        let arguments = ["--kill", "--tcp", "state", "established", "src", "10.0.0.0/24"];
        assert!(Program::new("ss").args(arguments).output().unwrap().status.success());
    });
}

pub fn a_killed_peer_is_reported_promptly_whichever_side_dialled(transport: Transport) {
    let mut station = Station::open(resuming(transport), ANY_PORT.into(), Way::Queue);
    let called = Process::start(transport, &["region", RESUME]);
    let server = station.meet(called.name);
    station.ask(server, Command::Compute, 600);
    post_one_of_each(&station, server);
    drop(called);
    let killed = Instant::now();
    assert_each_fails(&mut station, Fault::Reset);
    assert!(killed.elapsed() < PROMPTLY);

    let caller = Process::start(transport, &[RESUME, &format!("call={}", station.endpoint.name())]);
    let client = station.endpoint.insert(caller.name).unwrap();
    station.endpoint.receive(Buffer::zeroed(8)).tag(Command::Echo as u64).try_post(0).unwrap();
    assert_eq!(station.next().fault(), None);
    station.endpoint.receive(Buffer::zeroed(8)).tag(UNEXPECTED).from(client).try_post(0).unwrap();
    drop(caller);
    let killed = Instant::now();
    assert_eq!(station.next().fault(), Some(Fault::Reset));
    assert!(killed.elapsed() < PROMPTLY);
}

/// The successor has the name before this side looks, with wrappers or without.
pub fn a_restarted_peer_is_a_new_one(transport: Transport) {
    for setting in [RESUME, "FI_RINGFAB_RESUME=off"] {
        let mut station = Station::open(resuming(transport), ANY_PORT.into(), Way::Queue);
        let first = Process::start(transport, &["region", RESUME]);
        let (server, same_name) = (station.meet(first.name), format!("bind={}", first.name));
        station.ask(server, Command::Compute, 600);
        post_one_of_each(&station, server);
        drop(first);
        let (successor, restarted) = (Process::start(transport, &[&same_name, setting]), Instant::now());
        assert_each_fails(&mut station, Fault::Reset);
        assert!(restarted.elapsed() < PROMPTLY);
        assert_eq!((station.ask(server, Command::Echo, 3), resumptions(&station)), (3, 0));
        if setting != RESUME {
            assert!(!successor.log().contains("broke the protocol"), "{}", successor.log());
        }
    }
}

/// As on plain TCP, though here the break is not yet known to be a death when the request is posted.
pub fn a_first_request_after_a_restart_reaches_the_successor(transport: Transport) {
    let mut station = Station::open(resuming(transport), ANY_PORT.into(), Way::Queue);
    let first = Process::start(transport, &[RESUME]);
    let (server, same_name) = (station.meet(first.name), format!("bind={}", first.name));
    drop(first);
    let _successor = Process::start(transport, &[&same_name, RESUME]);
    station.endpoint.send(server, Buffer::zeroed(8)).tag(UNEXPECTED).level(Level::Delivery).wait(PATIENCE).unwrap();
    assert_eq!((station.ask(server, Command::Echo, 3), resumptions(&station)), (3, 0));
}

pub fn a_fallback_is_logged(transport: Transport) {
    let process = Process::start(transport, &[RESUME, "FI_RINGFAB_STREAMS=2"]);
    Station::new(transport).meet(process.name);
    process.await_log("goes without resuming and rails");
}

pub fn a_computing_peer_resumes_after_the_time_out(transport: Transport) {
    let hosts = &TwoHosts::new(1);
    hosts.visit(|| {
        hosts.enter(1);
        let far = Process::start(transport, &["bind=10.0.0.2:0", RESUME, "FI_RINGFAB_PEER_TIMEOUT=2"]);
        hosts.enter(0);
        let builder = resuming(transport).peer_timeout(Duration::from_secs(2));
        let mut station = Station::open(builder, ([10, 0, 0, 1], 0).into(), Way::Queue);
        let server = station.meet(far.name);
        station.ask(server, Command::Compute, 4);
        reset_connections(hosts, 0);
        assert_eq!(station.ask(server, Command::Echo, 1), 1);
        assert!(resumptions(&station) > 0);
        far.await_log("resumed the link");
    });
}

pub fn either_side_alone_can_redial(transport: Transport) {
    let hosts = &TwoHosts::new(1);
    hosts.visit(|| {
        hosts.enter(1);
        let far = Process::start(transport, &["bind=10.0.0.2:7000", RESUME]);
        hosts.enter(0);
        let mut station = Station::open(resuming(transport), ([10, 0, 0, 1], 7000).into(), Way::Queue);
        let server = station.meet(far.name);
        for host in [1, 0] {
            let before = resumptions(&station);
            let rule = |verb| hosts.ip(host, &format!("rule {verb} ipproto tcp dport 7000 prohibit"));
            rule("add");
            reset_connections(hosts, 1 - host);
            assert_eq!(station.ask(server, Command::Echo, 1), 1);
            assert!(resumptions(&station) > before);
            rule("delete");
        }
    });
}

/// The routes alone would send everything by the first cable.
pub fn rails_on_one_subnet_take_their_own_interfaces(transport: Transport) {
    let hosts = &TwoHosts::new(3);
    hosts.visit(|| {
        for (host, cable) in [(0, 1), (0, 2), (1, 1), (1, 2)] {
            hosts.ip(host, &format!("address add 10.1.0.{}{cable}/24 dev cable{cable}", host + 1));
        }
        hosts.enter(1);
        let options = ["region", "bind=10.0.0.2:0", "FI_RINGFAB_RAILS=10.1.0.0/24", "FI_RINGFAB_PORTS=7000-7001"];
        let far = Process::start(transport, &options);
        let listening = || String::from_utf8(Program::new("ss").arg("-Hltn").output().unwrap().stdout).unwrap();
        hosts.enter(0);
        let builder = sleepy(transport).rails("10.1.0.0/24".parse().unwrap()).hook(Stats::new());
        let mut station = Station::open(builder, ([10, 0, 0, 1], 0).into(), Way::Queue);
        let (server, start) = (station.meet(far.name), Instant::now());
        // Each interface's bytes received and sent.
        let carried = |name: &str| {
            let table = std::fs::read_to_string("/proc/thread-self/net/dev").unwrap();
            let row = table.lines().find_map(|row| row.trim().strip_prefix(name)).unwrap();
            [0, 8].map(|column| row.split_whitespace().nth(column).unwrap().parse::<usize>().unwrap())
        };
        while ["cable1:", "cable2:"].map(carried).as_flattened().iter().any(|bytes| *bytes < REGION_LEN / 32) {
            assert!(start.elapsed() < PATIENCE, "{:?}", ["cable1:", "cable2:"].map(carried));
            let write = station.endpoint.write(server, REGION, Buffer::zeroed(REGION_LEN / 4));
            write.level(Level::Delivery).wait(PATIENCE).unwrap();
            station.endpoint.read(server, REGION, Buffer::zeroed(REGION_LEN / 4)).wait(PATIENCE).unwrap();
        }
        hosts.enter(1);
        let sockets = listening();
        let mut own = sockets.lines().map(|row| row.split_whitespace().nth(3).unwrap());
        assert!(own.all(|it| it.starts_with("10.") && [":7000", ":7001"].contains(&&it[it.len() - 5..])), "{sockets}");
    });
}
