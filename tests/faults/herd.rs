//! A message wakes only the thread that waits for it.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ringfab::{Buffer, Endpoint, Transport};

use crate::support::{ANY_PORT, PATIENCE, eventually, sleepy};

const MESSAGES: u64 = 200;

fn status(thread: i32, field: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/self/task/{thread}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().into()
}

fn sleeps(thread: i32) -> u64 {
    status(thread, "voluntary_ctxt_switches:").parse().unwrap()
}

fn await_sleep(thread: i32) {
    eventually("a thread sleeps", || status(thread, "State:").starts_with('S'));
}

pub fn a_message_wakes_only_its_own_waiter(transport: Transport) {
    let domain = || sleepy(transport).linger(Duration::ZERO).open().unwrap();
    let [sender, receiver, stopped] = [(); 3].map(|()| domain().endpoint().bind(ANY_PORT).open().unwrap());
    let (peer, jammed) = (sender.insert(receiver.name()).unwrap(), receiver.insert(stopped.name()).unwrap());
    let (domain, set) = (receiver.domain(), receiver.domain().poll_set().unwrap());
    let (counter, other) = (domain.counter().unwrap(), domain.endpoint().bind(ANY_PORT).open().unwrap());
    let other_peer = sender.insert(other.name()).unwrap();
    set.add(&counter, 0).unwrap();
    while receiver.inject(jammed, b"in line").try_post().is_ok() {}
    let receive = |at: &Endpoint| drop(at.receive(Buffer::zeroed(8)).wait(PATIENCE).unwrap());
    let waits: [&(dyn Fn() + Sync); 6] = [
        &|| counter.wait(1, PATIENCE).unwrap(),
        &|| _ = set.wait(&mut [0], PATIENCE).unwrap(),
        &|| receive(&other),
        &|| receiver.inject(jammed, b"waits").post(PATIENCE).unwrap(),
        &|| receiver.inject(jammed, b"waits").post(PATIENCE).unwrap(),
        &|| (0..MESSAGES + 10).for_each(|_| receive(&receiver)),
    ];
    thread::scope(|scope| {
        let threads = waits.map(|wait| {
            let (tell, told) = mpsc::channel();
            let handle = scope.spawn(move || {
                tell.send(rustix::thread::gettid().as_raw_pid()).unwrap();
                wait();
            });
            let id = told.recv().unwrap();
            await_sleep(id);
            (id, handle)
        });
        let [idle @ .., (busy, _)] = &threads;
        let send = |to| drop(sender.send(to, &b"message"[..]).wait(PATIENCE).unwrap());
        let send_to_sleeper = |_| {
            thread::sleep(Duration::from_millis(1));
            await_sleep(*busy);
            send(peer);
        };
        let idle_sleeps = || idle.iter().map(|(id, _)| sleeps(*id)).sum::<u64>();
        (0..10).for_each(send_to_sleeper);
        let before = idle_sleeps();
        (0..MESSAGES).for_each(send_to_sleeper);
        let wake_ups = idle_sleeps() - before;
        // Each of the others must still get what it waits for, once the busy thread has gone.
        send(other_peer);
        eventually("an idle waiter gets its message", || idle[2].1.is_finished());
        counter.add(1);
        eventually("the jam ends", || {
            stopped.domain().progress();
            idle.iter().all(|(_, handle)| handle.is_finished())
        });
        println!("{MESSAGES} messages woke five idle threads {wake_ups} times");
        // One of them stands in whenever a message finds the busy thread between two waits.
        assert!(wake_ups < MESSAGES / 4);
    });
}
