//! A server that runs out of descriptors or memory turns callers away, sleeps, and recovers.

use std::time::Duration;

use ringfab::{Fault, Level, Transport};

use crate::load::Crowd;
use crate::process::Process;
use crate::server::{Command, UNEXPECTED};
use crate::support::{PATIENCE, Station, sleepy};

/// Each sends a message that the server has to keep. Every send ends, and some fail.
fn assert_some_are_turned_away(crowd: &Crowd, process: &Process) {
    for endpoint in &crowd.endpoints {
        let send = endpoint.send(endpoint.insert(process.name).unwrap(), vec![0; 4000]);
        send.tag(UNEXPECTED).level(Level::Delivery).try_post(0).unwrap();
    }
    let faults: Vec<_> = crowd.endpoints.iter().filter_map(|_| crowd.queue.read(PATIENCE).unwrap().fault()).collect();
    assert!(!faults.is_empty(), "nothing ran out");
    assert!(faults.iter().all(|fault| matches!(fault, Fault::Reset | Fault::NoResources)), "{faults:?}");
    assert!(process.wake_ups_in(Duration::from_millis(500)) <= 10);
}

pub fn running_out_of_descriptors_is_an_error_and_no_spin(transport: Transport) {
    let (process, mut station) = (Process::start(transport, &[]), Station::new(transport));
    let server = station.meet(process.name);
    process.limit_descriptors(process.descriptors() + 4);
    assert_some_are_turned_away(&Crowd::new(sleepy(transport), 10), &process);
    process.await_log("ulimit -n");
    assert_eq!(station.ask(server, Command::Echo, 1), 1);
    process.limit_descriptors(1024);
    Station::new(transport).meet(process.name);
}

pub fn running_out_of_memory_is_an_error_and_no_spin(transport: Transport) {
    let (process, mut station) = (Process::start(transport, &[]), Station::new(transport));
    let server = station.meet(process.name);
    station.ask(server, Command::Starve, 8 << 10);
    assert_some_are_turned_away(&Crowd::new(sleepy(transport), 20), &process);
    station.ask(server, Command::Starve, u64::MAX);
    assert_eq!(station.ask(server, Command::Echo, 1), 1);
    Station::new(transport).meet(process.name);
}
