//! Peers that die, go silent, compute, or call at the same moment.

use std::time::{Duration, Instant};

use ringfab::{Addr, Buffer, Fault, Level, Transport};

use crate::hosts::TwoHosts;
use crate::process::Process;
use crate::server::{ANSWER, Command, LONGEST, REGION, REGION_LEN, REPORT, UNEXPECTED};
use crate::support::{ANY_PORT, PATIENCE, Station, Way, setting, sleepy};

const PEER_TIMEOUT: Duration = Duration::from_secs(2);

/// Leaves a send unmatched, a write that fills the link, a read behind it, and a receive that only `server` can match.
pub fn post_one_of_each(station: &Station, server: Addr) {
    let endpoint = &station.endpoint;
    endpoint.send(server, Buffer::zeroed(LONGEST)).tag(UNEXPECTED).try_post(0).unwrap();
    endpoint.write(server, REGION, Buffer::zeroed(REGION_LEN)).level(Level::Delivery).try_post(1).unwrap();
    endpoint.read(server, REGION, Buffer::zeroed(8)).try_post(2).unwrap();
    endpoint.receive(Buffer::zeroed(8)).tag(UNEXPECTED).from(server).try_post(3).unwrap();
    assert!(endpoint.transmit_queue().read(Duration::from_millis(100)).is_err());
}

pub fn assert_each_fails(station: &mut Station, fault: Fault) {
    let mut ended = [(); 3].map(|()| station.endpoint.transmit_queue().read(PATIENCE).unwrap());
    ended.sort_by_key(|entry| entry.context());
    assert_eq!(ended.map(|entry| (entry.context(), entry.fault())), [0, 1, 2].map(|context| (context, Some(fault))));
    assert_eq!(station.next().fault(), Some(fault));
    assert_eq!(station.endpoint.domain().usage().operations, 0);
}

pub fn a_killed_peer_fails_its_operations_and_may_restart(transport: Transport) {
    let (victim, bystander) = (Process::start(transport, &["region"]), Process::start(transport, &[]));
    let mut station = Station::new(transport);
    let (server, other, same_name) =
        (station.meet(victim.name), station.meet(bystander.name), format!("bind={}", victim.name));
    let refusal = Process::try_start(transport, &[&same_name]).err().expect("the name of a live endpoint was taken");
    assert!(refusal.to_lowercase().replace(' ', "").contains("inuse"), "{refusal}");
    station.ask(server, Command::Compute, 600);
    post_one_of_each(&station, server);

    drop(victim);
    let killed = Instant::now();
    assert_each_fails(&mut station, Fault::Reset);
    assert!(killed.elapsed() < Duration::from_secs(1));
    assert_eq!(station.try_ask(server, Command::Echo, 1), Err(Fault::Refused));
    assert_eq!(station.ask(other, Command::Echo, 2), 2);

    let _restarted = Process::start(transport, &[&same_name]);
    assert_eq!(station.ask(server, Command::Echo, 3), 3);
}

/// The client makes no call between its last send to one server and its first to the next.
pub fn the_next_send_reaches_a_server_that_was_killed_and_restarted(transport: Transport) {
    let mut process = Process::start(transport, &[]);
    let mut station = Station::new(transport);
    let (server, same_name) = (station.meet(process.name), format!("bind={}", process.name));
    for is_inject in [false, true] {
        station.endpoint.inject(server, b"to the old").tag(UNEXPECTED).try_post().unwrap();
        drop(process);
        process = Process::start(transport, &[&same_name]);
        if is_inject {
            station.endpoint.inject(server, &5u64.to_le_bytes()).tag(Command::Echo as u64).try_post().unwrap();
            station.endpoint.receive(Buffer::zeroed(8)).tag(ANSWER).try_post(0).unwrap();
            assert_eq!(station.next().bytes(), 5u64.to_le_bytes());
        } else {
            assert_eq!(station.ask(server, Command::Echo, 4), 4);
        }
    }
    drop(process);
    assert_eq!(station.try_ask(server, Command::Echo, 6), Err(Fault::Refused));
}

/// Its answers lie in our link when it is killed, and our next send finds that link dead.
pub fn what_a_killed_peer_had_sent_is_received(transport: Transport) {
    let process = Process::start(transport, &[]);
    let mut station = Station::new(transport);
    let server = station.meet(process.name);
    for number in 0..20u64 {
        station.endpoint.inject(server, &number.to_le_bytes()).tag(Command::Echo as u64).try_post().unwrap();
    }
    station.endpoint.inject(server, &[0; 8]).tag(Command::Report as u64).try_post().unwrap();
    process.await_log(REPORT);
    drop(process);
    assert_eq!(station.try_ask(server, Command::Echo, 99), Err(Fault::Refused));
    for number in 0..20u64 {
        station.endpoint.receive(Buffer::zeroed(8)).tag(ANSWER).try_post(0).unwrap();
        assert_eq!(station.next().bytes(), number.to_le_bytes());
    }
}

pub fn a_computing_peer_is_not_declared_dead(transport: Transport) {
    let process = Process::start(transport, &["region", "FI_RINGFAB_PEER_TIMEOUT=2"]);
    let mut station = Station::open(sleepy(transport).peer_timeout(PEER_TIMEOUT), ANY_PORT.into(), Way::Queue);
    let (server, seconds) = (station.meet(process.name), setting("RINGFAB_COMPUTE_SECONDS", 7));
    let start = Instant::now();
    station.ask(server, Command::Compute, seconds);
    let write = station.endpoint.write(server, REGION, Buffer::zeroed(REGION_LEN)).level(Level::Delivery);
    write.wait(PATIENCE + Duration::from_secs(seconds)).unwrap();
    assert!(start.elapsed().as_secs() >= seconds, "the write did not have to wait");
}

pub fn a_silent_peer_is_given_up_in_time_and_may_return(transport: Transport) {
    let hosts = TwoHosts::new(1);
    hosts.visit(|| {
        hosts.enter(1);
        let far = Process::start(transport, &["region", "bind=10.0.0.2:0"]);
        hosts.enter(0);
        let near = Process::start(transport, &["bind=10.0.0.1:0"]);
        let mut station =
            Station::open(sleepy(transport).peer_timeout(PEER_TIMEOUT), ([10, 0, 0, 1], 0).into(), Way::Queue);
        let (server, other) = (station.meet(far.name), station.meet(near.name));

        // Every packet that the far host sends is dropped.
        hosts.ip(1, "route add blackhole 10.0.0.1/32");
        let silenced = Instant::now();
        post_one_of_each(&station, server);
        assert_eq!(station.ask(other, Command::Echo, 1), 1);
        assert_each_fails(&mut station, Fault::Unreachable);
        assert!(silenced.elapsed() < 3 * PEER_TIMEOUT);
        assert_eq!(station.try_ask(server, Command::Echo, 2), Err(Fault::Unreachable));

        // The far side still believes in the old link.
        hosts.ip(1, "route delete blackhole 10.0.0.1/32");
        assert_eq!(station.ask(server, Command::Echo, 3), 3);
    });
}

pub fn both_sides_speak_first_a_thousand_times(transport: Transport) {
    let domains = [(); 2].map(|()| sleepy(transport).linger(Duration::ZERO).open().unwrap());
    for _ in 0..1000 {
        let sides = domains.each_ref().map(|domain| domain.endpoint().bind(ANY_PORT).open().unwrap());
        for (own, other) in [(&sides[0], &sides[1]), (&sides[1], &sides[0])] {
            for number in 0..3 {
                own.inject(own.insert(other.name()).unwrap(), &[number]).try_post().unwrap();
                own.receive(Buffer::zeroed(1)).try_post(number.into()).unwrap();
            }
        }
        let (mut received, start) = (0, Instant::now());
        while received < 6 {
            assert!(start.elapsed() < PATIENCE, "a message was lost");
            for entry in sides.iter().filter_map(|side| side.receive_queue().try_read()) {
                assert_eq!((entry.fault(), entry.bytes()), (None, &[entry.context() as u8][..]));
                received += 1;
            }
        }
        for usage in domains.each_ref().map(|domain| domain.usage()) {
            assert_eq!((usage.peers, usage.announcements, usage.operations), (1, 0, 0));
        }
    }
}
