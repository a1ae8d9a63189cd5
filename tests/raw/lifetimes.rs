use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use ringfab::raw::{
    Access, Addr, Bindings, EndpointConfig, EndpointKind, Error, EventQueue, Fault, Operation, Progress, RegionConfig,
    RemoteRange, Segment, Transport, WaitSet, Work,
};

use crate::support::*;

#[test]
fn what_an_endpoint_uses_is_in_use_until_it_closes() {
    let Station { endpoint, queue, received, vector, domain } = Station::open(builder(Transport::Tcp));
    let events = EventQueue::new(0).unwrap();
    let mut bindings = endpoint.bindings();
    bindings.events = Some(events.clone());
    endpoint.rebind(bindings).unwrap();
    let in_use = || [queue.is_in_use(), received.is_in_use(), vector.is_in_use(), events.is_in_use()];
    assert_eq!(in_use(), [true; 4]);
    drop(endpoint);
    assert_eq!(in_use(), [false; 4]);
    assert!(domain.is_in_use());
    drop((queue, received, vector));
    assert!(!domain.is_in_use());
}

#[test]
fn a_member_that_closes_leaves_its_sets() {
    let domain = builder(Transport::Tcp).open().unwrap();
    let (counter, poll_set, wait_set) = (domain.counter().unwrap(), domain.poll_set().unwrap(), WaitSet::new());
    poll_set.add(&counter, 1).unwrap();
    wait_set.add(&counter).unwrap();
    counter.add(1);
    assert!(wait_set.is_in_use() && !counter.is_in_use());
    drop(counter);
    assert_eq!((poll_set.poll(&mut [0]), wait_set.is_in_use()), (0, false));
    assert!(matches!(poll_set.remove(&domain.counter().unwrap()), Err(Error::NotFound)));
}

#[test]
fn objects_of_another_domain_are_refused() {
    let (own, other) = (Station::open(builder(Transport::Tcp)), Station::open(builder(Transport::Tcp)));
    assert!(matches!(own.endpoint.rebind(Bindings::to_queue(&other.queue)), Err(Error::WrongDomain)));
    let mut config = EndpointConfig::new(EndpointKind::Reliable);
    config.vector = Some(other.vector);
    assert!(matches!(own.domain.endpoint(config), Err(Error::WrongDomain)));
}

#[test]
fn a_single_owner_domain_refuses_reentry_and_a_progress_thread() {
    let domain = builder(Transport::Tcp).open_single_owner().unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| domain.locked(|| domain.counter()))).is_err());
    assert!(domain.counter().is_ok());
    assert!(matches!(
        builder(Transport::Tcp).progress(Progress::Automatic).open_single_owner(),
        Err(Error::Invalid(_))
    ));
}

#[test]
fn the_progress_thread_leaves_signals_to_the_program() {
    let blocks_interrupts = |status: &str| {
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:\t")).unwrap();
        u64::from_str_radix(mask, 16).unwrap() & 1 << (libc::SIGINT - 1) != 0
    };
    watched(move || {
        let _domain = builder(Transport::Tcp).progress(Progress::Automatic).open().unwrap();
        let threads = std::iter::repeat_with(|| std::fs::read_dir("/proc/self/task").unwrap().flatten()).flatten();
        let mut statuses = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("status")).ok());
        assert!(blocks_interrupts(&statuses.find(|status| status.starts_with("Name:\tringfab\n")).unwrap()));
        assert!(!blocks_interrupts(&std::fs::read_to_string("/proc/thread-self/status").unwrap()));
    });
}

#[test]
fn closing_lets_the_last_injects_leave() {
    on_each_transport(|transport| {
        let receiver = Station::open(builder(transport).progress(Progress::Automatic));
        (0..100).for_each(|context| receiver.expect(context));
        let sender = Station::open(builder(transport).linger(PATIENCE));
        let peer = sender.address_of(&receiver);
        (0..100).for_each(|_| sender.nudge(peer));
        drop(sender);
        receiver.received.wait(100, None).unwrap();
    });
}

#[test]
fn closing_ends_although_the_peer_never_answers() {
    on_each_transport(|transport| {
        let deaf = Station::open(builder(transport));
        let sender = Station::open(builder(transport).linger(Duration::from_millis(50)));
        sender.nudge(sender.address_of(&deaf));
        let Station { endpoint, queue, .. } = sender;
        drop(endpoint);
        assert_eq!((queue.read(), queue.is_in_use()), (None, false));
    });
}

#[test]
fn a_region_counts_writes_and_takes_none_once_closed() {
    on_each_transport(|transport| {
        let target = Station::open(builder(transport).progress(Progress::Automatic));
        let (writer, counter) = (Station::open(builder(transport)), target.domain.counter().unwrap());
        let (mut memory, mut config) = ([0u8; 4], RegionConfig::default());
        config.access = Access::WRITE;
        // SAFETY: the memory is left alone until the region is dropped.
        let region = unsafe { target.domain.register(memory.as_mut_ptr(), memory.len(), &config) }.unwrap();
        region.bind_counter(Access::WRITE, &counter).unwrap();
        let mut operation = Operation::new(writer.address_of(&target), 0);
        operation.flags = ringfab::raw::Flags::DELIVERY_COMPLETE;
        let range = [RemoteRange { address: 0, len: 4, key: region.key() }];
        let write = |bytes: &'static [u8]| {
            // SAFETY: the bytes never change or go away.
            unsafe { writer.endpoint.post(&operation, Work::Write(&[Segment::of(bytes)], &range)) }.unwrap();
            writer.queue.wait(1, None).unwrap();
            writer.queue.read().unwrap().fault
        };
        assert_eq!(write(b"kept"), None);
        counter.wait(1, None).unwrap();
        assert!(counter.is_in_use());
        drop(region);
        assert_eq!((write(b"lost"), &memory, counter.is_in_use()), (Some(Fault::BadKey), b"kept", false));
    });
}

#[test]
fn lanes_and_shared_receivers_report_where_the_message_came() {
    watched(|| {
        let station = Station::open(builder(Transport::Shm));
        let (domain, shared) = (&station.domain, station.domain.shared_receiver().unwrap());
        let queues = [(); 2].map(|()| domain.completion_queue(0).unwrap());
        let (mut scalable, mut sharing) =
            (EndpointConfig::new(EndpointKind::Reliable), EndpointConfig::new(EndpointKind::Reliable));
        scalable.lanes = 3;
        let lane = domain.endpoint(scalable).unwrap().lane(2).unwrap();
        assert!(lane.lane(3).is_none());
        lane.rebind(Bindings::to_queue(&queues[0])).unwrap();
        sharing.shared_receiver = Some(shared.clone());
        sharing.bindings = Bindings::to_queue(&queues[1]);
        let sharing = domain.endpoint(sharing).unwrap();

        for (endpoint, receiver, number, queue) in
            [(&lane, lane.receiver(), 2, &queues[0]), (&sharing, &shared, 0, &queues[1])]
        {
            // SAFETY: no memory is lent.
            unsafe { receiver.receive(&Operation::new(Addr::ANY, 6), &[]) }.unwrap();
            let mut operation = Operation::new(station.vector.insert(endpoint.name()).unwrap(), 0);
            operation.lane = number;
            station.endpoint.inject(&operation, &[]).unwrap();
            queue.wait(1, None).unwrap();
            assert_eq!(queue.read().unwrap().context, 6);
        }
        assert!(shared.is_in_use());
        drop(sharing);
        assert!(!shared.is_in_use());
    });
}
