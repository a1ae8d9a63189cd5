//! The instructions for one message stay flat when there is ten times as much of something else.

use std::process::Command;
use std::time::{Duration, Instant};

use ringfab::{Addr, Buffer, Endpoint, PollSet, Transport};

use crate::load::Crowd;
use crate::support::{ANY_PORT, PATIENCE, sleepy};

const MESSAGES: u64 = 1000;
/// Other tags lie above this.
const TAG: u64 = 1;

pub fn is_flat_in_idle_peers(transport: Transport) {
    assert_flat("peers", transport, if transport == Transport::Tcp { 20 } else { 6 });
}

pub fn is_flat_in_posted_receives(transport: Transport) {
    assert_flat("receives", transport, 200);
}

pub fn is_flat_in_unexpected_messages(transport: Transport) {
    // Past half of a peer's credit, each message also costs a credit frame: one step, which this stays below.
    assert_flat("messages", transport, 80);
}

pub fn is_flat_in_members(transport: Transport) {
    assert_flat("members", transport, 100);
}

fn assert_flat(kind: &str, transport: Transport, count: usize) {
    let [few, many] = [count, 10 * count].map(|count| {
        let mut valgrind = Command::new("valgrind");
        valgrind.args([
            "--tool=callgrind",
            "--callgrind-out-file=/dev/null",
            "--toggle-collect=faults::cost::counted_messages",
        ]);
        if transport == Transport::Shm {
            // Idle rings all get a look at each tick of the clock. That follows the machine's speed, not the messages.
            valgrind.args([
                "--toggle-collect=ringfab_providers::engine::coordinator::progress::*::collect",
                "--zero-before=faults::cost::counted_messages",
            ]);
        }
        valgrind.arg(std::env::current_exe().unwrap()).args(["work", kind, transport.name(), &count.to_string()]);
        let output = valgrind.output().expect("valgrind is needed");
        let report = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{report}");
        let total = report.lines().find_map(|line| line.split_once("Collected :")).unwrap().1;
        total.trim().parse::<u64>().unwrap() / MESSAGES
    });
    println!(
        "a message over {} takes {few} instructions with {count} {kind}, and {many} with ten times that",
        transport.name()
    );
    assert!(few > 100 && many * 4 <= few * 5);
}

/// The program that is counted.
pub fn work(kind: &str, transport: &str, count: usize) {
    let transport = *Transport::ALL.iter().find(|known| known.name() == transport).unwrap();
    let domains = [(); 2].map(|()| sleepy(transport).linger(Duration::ZERO).open().unwrap());
    let [sender, receiver] = domains.each_ref().map(|domain| domain.endpoint().bind(ANY_PORT).open().unwrap());
    let (peer, set) = (sender.insert(receiver.name()).unwrap(), domains[1].poll_set().unwrap());
    set.add(receiver.receive_queue(), 0).unwrap();
    let crowd = Crowd::new(sleepy(transport), if kind == "peers" { count } else { 0 });
    for endpoint in &crowd.endpoints {
        pass_one(endpoint, endpoint.insert(receiver.name()).unwrap(), &receiver, &set, Buffer::zeroed(8));
    }
    pass_one(&sender, peer, &receiver, &set, Buffer::zeroed(8));
    let mut members = Vec::new();
    for other in (TAG + 1..).take(count) {
        match kind {
            "receives" => _ = receiver.receive(Buffer::zeroed(8)).tag(other).try_post(0).unwrap(),
            "messages" => {
                sender.inject(peer, b"early").tag(other).try_post().unwrap();
                pass_one(&sender, peer, &receiver, &set, Buffer::zeroed(8));
            }
            "members" => members.push(domains[1].counter().inspect(|counter| set.add(counter, other).unwrap())),
            _ => {}
        }
    }
    (0..300).for_each(|_| drop(pass_one(&sender, peer, &receiver, &set, Buffer::zeroed(8))));
    counted_messages(&sender, peer, &receiver, &set);
    // Closing is not to be counted.
    std::process::exit(0);
}

#[inline(never)]
fn counted_messages(sender: &Endpoint, peer: Addr, receiver: &Endpoint, set: &PollSet) {
    let mut buffer = Buffer::zeroed(8);
    for _ in 0..MESSAGES {
        buffer = pass_one(sender, peer, receiver, set, buffer);
    }
}

fn pass_one(sender: &Endpoint, peer: Addr, receiver: &Endpoint, set: &PollSet, buffer: Buffer) -> Buffer {
    let start = Instant::now();
    receiver.receive(buffer).tag(TAG).try_post(0).unwrap();
    sender.inject(peer, &[0; 8]).tag(TAG).try_post().unwrap();
    while set.poll(&mut [0; 4]) == 0 {
        sender.domain().progress();
        assert!(start.elapsed() < PATIENCE);
    }
    receiver.receive_queue().try_read().unwrap().into_result().unwrap().into_buffer()
}
