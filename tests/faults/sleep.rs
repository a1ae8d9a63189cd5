//! Sleepers wake when they must, and only then.

use std::time::Duration;

use ringfab::{Buffer, Transport};

use crate::process::Process;
use crate::server::{ANSWER, Command, LONGEST};
use crate::support::{ANY_PORT, PATIENCE, Station, Way, jitter, setting, sleepy};

pub fn round_trips_never_stall(transport: Transport, way: Way) {
    let process = Process::start(transport, &[&format!("way={way:?}")]);
    let mut station = Station::open(sleepy(transport), ANY_PORT.into(), way);
    let (server, mut random) = (station.meet(process.name), fastrand::Rng::with_seed(2));
    let mut buffer = Buffer::zeroed(8);
    for round in 0..setting("RINGFAB_ROUND_TRIPS", 20_000) {
        station.endpoint.receive(buffer).tag(ANSWER).try_post(round).unwrap();
        station.endpoint.inject(server, &round.to_le_bytes()).tag(Command::Echo as u64).post(PATIENCE).unwrap();
        jitter(&mut random);
        let answer = station.next();
        assert_eq!((answer.context(), answer.bytes()), (round, &round.to_le_bytes()[..]));
        buffer = answer.into_buffer();
    }
}

pub fn an_idle_waiter_never_wakes(transport: Transport, way: Way) {
    const WATCH: Duration = Duration::from_millis(700);
    // A TCP link looks once, an eighth of this later, whether its last bytes were acknowledged.
    let waiter = Process::start(transport, &[&format!("way={way:?}"), "FI_RINGFAB_PEER_TIMEOUT=3600"]);
    let mut peer = Process::start(transport, &[&format!("call={}", waiter.name)]);
    assert_eq!(peer.line(), "Ok(7)");
    assert_eq!(waiter.wake_ups_in(WATCH), 0, "with a live peer");
    drop(peer);
    waiter.await_log("lost the link");
    assert_eq!(waiter.wake_ups_in(WATCH), 0, "after the peer died");
    Station::new(transport).meet(waiter.name);
}

pub fn a_timer_signal_loses_nothing(transport: Transport) {
    let (process, mut station) = (Process::start(transport, &["interrupted"]), Station::new(transport));
    let (server, mut random) = (station.meet(process.name), fastrand::Rng::with_seed(3));
    for _ in 0..300 {
        let mut bytes = vec![0; (LONGEST >> random.u32(..18)).max(8)];
        random.fill(&mut bytes);
        station.endpoint.receive(Buffer::zeroed(bytes.len())).tag(ANSWER).try_post(0).unwrap();
        station.endpoint.send(server, &bytes[..]).tag(Command::Echo as u64).wait(PATIENCE).unwrap();
        assert!(station.next().bytes() == bytes);
        std::thread::sleep(Duration::from_micros(random.u64(..1500)));
    }
}
