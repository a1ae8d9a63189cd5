use std::os::fd::BorrowedFd;
use std::thread;
use std::time::Duration;

use ringfab::raw::{Addr, Event, EventKind, EventQueue, Flags, Operation, Peek, Segment, Transport, WaitSet};

use crate::support::*;

/// Runs an event loop until the fd stays quiet, and says how often it woke.
fn settle(fd: BorrowedFd<'_>, try_wait: impl Fn() -> bool) -> usize {
    (0..100).take_while(|_| !try_wait() || fires(fd, BRIEFLY)).count()
}

#[test]
fn the_fd_is_quiet_after_a_message_and_after_the_peer_has_gone() {
    on_each_transport(|transport| {
        let (sender, receiver) = (Station::open(builder(transport)), Station::open(builder(transport)));
        let (peer, fd) = (link(&sender, &receiver), receiver.queue.fd().unwrap());
        for context in 0..3 {
            receiver.expect(context);
            assert!(settle(fd, || receiver.queue.try_wait()) < 5);
            assert_eq!(receiver.queue.read(), None);
            assert!(!fires(fd, Duration::ZERO));
            sender.nudge(peer);
            assert!(fires(fd, PATIENCE));
            assert_eq!(receiver.queue.read().map(|entry| entry.context), Some(context));
        }
        drop(sender);
        assert!(settle(fd, || receiver.queue.try_wait()) < 10);
    });
}

#[test]
fn entries_that_no_peer_caused_fire_the_fd() {
    watched(|| {
        let station = Station::open(builder(Transport::Tcp));
        let myself = link(&station, &station);
        let mut peek = Operation::new(Addr::ANY, 0);
        peek.flags = Flags::TAGGED;
        let causes: [&dyn Fn(); 4] = [
            &|| assert!(station.endpoint.cancel(1)),
            &|| station.endpoint.receiver().peek(&peek, Peek::Look).unwrap(),
            &|| station.nudge(myself),
            &|| station.queue.signal(),
        ];
        let fd = station.queue.fd().unwrap();
        for cause in causes {
            station.expect(1);
            assert!(settle(fd, || station.queue.try_wait()) < 5);
            cause();
            assert!(fires(fd, Duration::ZERO));
            assert!(!station.queue.try_wait());
            while station.queue.read().is_some() {}
        }
    });
}

#[test]
fn every_fd_of_a_domain_fires_although_another_call_took_the_input() {
    on_each_transport(|transport| {
        let (sender, receiver) = (Station::open(builder(transport)), Station::open(builder(transport)));
        let (peer, bystander) = (link(&sender, &receiver), Station::on(&receiver.domain));
        let to_bystander = link(&sender, &bystander);
        let (poll_set, wait_set) = (receiver.domain.poll_set().unwrap(), WaitSet::new());
        poll_set.add(&receiver.queue, 0).unwrap();
        wait_set.add(&receiver.received).unwrap();
        let fds = [receiver.queue.fd(), receiver.received.fd(), poll_set.fd(), wait_set.fd()].map(Result::unwrap);
        let try_all =
            || receiver.queue.try_wait() & receiver.received.try_wait() & poll_set.try_wait() & wait_set.try_wait();
        receiver.expect(1);
        bystander.expect(2);
        assert!(settle(fds[0], try_all) < 5);
        assert!(!fds.iter().any(|&fd| fires(fd, Duration::ZERO)));

        sender.nudge(to_bystander);
        bystander.next();
        while receiver.domain.progress() {}
        sender.nudge(peer);
        assert!(fds.iter().all(|&fd| fires(fd, PATIENCE)));
    });
}

#[test]
fn a_long_message_crosses_with_both_sides_asleep_on_fds() {
    on_each_transport(|transport| {
        let (sender, receiver) = (Station::open(builder(transport)), Station::open(builder(transport)));
        let (message, mut buffer) = (vec![0xa5; 32 << 20], vec![0; 32 << 20]);
        let finish = |station: &Station| loop {
            if let Some(entry) = station.queue.read() {
                break assert_eq!(entry.fault, None);
            }
            assert!(!station.queue.try_wait() || fires(station.queue.fd().unwrap(), PATIENCE));
        };
        let (to, from) = (Operation::new(sender.address_of(&receiver), 0), Operation::new(Addr::ANY, 0));
        // SAFETY: the buffer is left alone until the receive has ended.
        unsafe { receiver.endpoint.receiver().receive(&from, &[Segment::of_mut(&mut buffer)]) }.unwrap();
        // SAFETY: the message is left alone until the send has ended.
        unsafe { sender.endpoint.send(&to, &[Segment::of(&message)]) }.unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                finish(&sender);
                sender.endpoint.shutdown().unwrap();
            });
            finish(&receiver);
        });
        assert!(buffer == message);
    });
}

#[test]
fn the_domains_fd_fires_for_a_new_peer_and_for_a_burst_that_waits() {
    watched(|| {
        let (sender, receiver) = (Station::open(builder(Transport::Tcp)), Station::open(builder(Transport::Tcp)));
        assert!(receiver.domain.try_wait() && !fires(receiver.domain.fd().unwrap(), BRIEFLY));
        sender.nudge(sender.address_of(&receiver));
        assert!(fires(receiver.domain.fd().unwrap(), PATIENCE));

        let mut held = Operation::new(link(&sender, &receiver), 0);
        held.flags = Flags::MORE;
        assert!(settle(sender.domain.fd().unwrap(), || sender.domain.try_wait()) < 5);
        // SAFETY: no memory is lent.
        unsafe { sender.endpoint.send(&held, &[]) }.unwrap();
        assert!(fires(sender.domain.fd().unwrap(), Duration::ZERO));
    });
}

#[test]
fn a_written_event_fires_the_fd_at_once_and_reading_does_not_clear_it() {
    let events: EventQueue = EventQueue::new(0).unwrap();
    let fd = events.fd().unwrap();
    assert!(events.try_wait() && !fires(fd, Duration::ZERO));
    events.write(Event::new(EventKind::User(3), 4, b"five")).unwrap();
    assert!(fires(fd, Duration::ZERO) && !events.try_wait());
    assert_eq!(events.peek().unwrap().context, 4);
    assert!(events.read_if(|event| event.context == 0).is_none());
    assert_eq!(events.read().unwrap().data, b"five");
    assert!(fires(fd, Duration::ZERO));
    assert!(events.try_wait() && !fires(fd, Duration::ZERO));
}

#[test]
fn a_change_that_another_thread_has_seen_refuses_a_try() {
    let counter = builder(Transport::Tcp).open().unwrap().counter().unwrap();
    let set = WaitSet::new();
    set.add(&counter).unwrap();
    let looks: [&(dyn Fn() + Sync); 5] = [
        &|| _ = (counter.value(), counter.errors()),
        &|| _ = counter.wait(1, Duration::ZERO),
        &|| _ = counter.try_wait(),
        &|| _ = set.wait(Duration::ZERO),
        &|| _ = set.try_wait(),
    ];
    for look in looks {
        for change in [ringfab::raw::Counter::add, ringfab::raw::Counter::add_errors] {
            assert!(counter.try_wait() && set.try_wait());
            change(&counter, 1);
            thread::scope(|scope| scope.spawn(look).join().unwrap());
            assert!(!counter.try_wait() && !set.try_wait());
        }
    }
    counter.add(1);
    assert!(counter.value() == 6 && counter.try_wait(), "a thread's own read counts");
}

#[test]
fn closing_after_a_wait_leaves_no_descriptor() {
    if !is_child() {
        let output = child("fds::closing_after_a_wait_leaves_no_descriptor").output().unwrap();
        return assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    let station = Station::open(sleepy(Transport::Tcp));
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let round = || {
        let (queue, counter) = (station.domain.completion_queue(0).unwrap(), station.domain.counter().unwrap());
        let (wait_set, poll_set) = (WaitSet::new(), station.domain.poll_set().unwrap());
        wait_set.add(&queue).unwrap();
        assert!(queue.try_wait() && counter.try_wait() && wait_set.try_wait() && poll_set.try_wait());
        assert!(wait_set.wait(Duration::ZERO).is_err());
    };
    let before = descriptors();
    (0..50).for_each(|_| round());
    assert_eq!(descriptors(), before);
}

#[test]
fn crossing_local_dials_take_one_descriptor_for_each_peer() {
    if !is_child() {
        let output = child("fds::crossing_local_dials_take_one_descriptor_for_each_peer").output().unwrap();
        return assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    watched(|| {
        const PEERS: usize = 12;
        let domains = [(); 2].map(|()| sleepy(Transport::Shm).open().unwrap());
        let [near, far] = domains.each_ref().map(|domain| [(); PEERS].map(|()| Station::on(domain)));
        let pairs = || near.iter().flat_map(|one| far.iter().map(move |other| (one, other)));
        for (one, other) in pairs() {
            one.send(one.address_of(other), 0, &[]);
            other.send(other.address_of(one), 0, &[]);
        }
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let dialled = descriptors();
        (0..500).for_each(|_| _ = domains[0].progress());
        assert!(descriptors() <= dialled + 16, "{} after {dialled}", descriptors());
        pairs().for_each(|(one, other)| _ = [one, other].map(|side| side.expect(0)));
        while near.iter().chain(&far).any(|station| station.received.value() < PEERS as u64) {
            domains.iter().for_each(|domain| _ = domain.progress());
        }
    });
}
