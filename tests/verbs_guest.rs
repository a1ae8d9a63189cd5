//! Endpoints on a Soft-RoCE device. These tests change the device's address, so they run only in the guest of
//! `scripts/test verbs`, one at a time.

#[path = "verbs_guest/network.rs"]
mod network;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ringfab::{Access, Addr, Buffer, Completion, Domain, Endpoint, EventKind, EventQueue, Level, Progress, Transport};

const PATIENCE: Duration = Duration::from_secs(60);
const LONG: usize = 1 << 20;

fn counter(name: &str) -> usize {
    let path = format!("/sys/class/infiniband/rxe0/ports/1/hw_counters/{name}");
    fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

/// Two endpoints with a link between them, each with the address of the other.
fn linked(progress: Progress) -> [(Endpoint, Addr); 2] {
    assert!(std::env::var_os("RINGFAB_TEST_GUEST").is_some(), "this test belongs to `scripts/test verbs`");
    let [a, b] = [(); 2].map(|()| {
        let domain = Domain::builder().transports(Transport::Verbs).progress(progress).open().unwrap();
        domain.endpoint().bind(([127, 0, 0, 1], 0)).open().unwrap()
    });
    let (to_b, to_a) = (a.insert(b.name()).unwrap(), b.insert(a.name()).unwrap());
    assert!(carries(&a, to_b, &b));
    assert_eq!(a.peer_transport(to_b), Some(Transport::Verbs));
    [(a, to_b), (b, to_a)]
}

fn carries(from: &Endpoint, peer: Addr, to: &Endpoint) -> bool {
    thread::scope(|scope| {
        let receiver = scope.spawn(|| to.receive(Buffer::zeroed(8)).wait(PATIENCE / 10).is_ok());
        from.send(peer, "hello").level(Level::Delivery).wait(PATIENCE / 10).is_ok() & receiver.join().unwrap()
    })
}

fn pattern(seed: u32) -> Buffer {
    let mut buffer = Buffer::zeroed(LONG);
    ringfab::pingpong::fill(&mut buffer, seed);
    buffer
}

#[test]
fn long_messages_and_rma_move_by_the_devices_own_reads_and_writes() {
    let [(a, to_b), (b, _)] = linked(Progress::Thread);
    let region = b.domain().region(Buffer::zeroed(LONG)).access(Access::READ | Access::WRITE).register().unwrap();
    let (packets, sends) = (counter("sent_pkts"), counter("rdma_sends"));

    a.send(to_b, pattern(1)).post(1, PATIENCE).unwrap();
    assert!(b.receive(Buffer::zeroed(LONG)).wait(PATIENCE).unwrap().bytes() == &pattern(1)[..]);
    a.write(to_b, region.remote(), pattern(2)).wait(PATIENCE).unwrap();
    assert!(a.read(to_b, region.remote(), Buffer::zeroed(LONG)).wait(PATIENCE).unwrap().bytes() == &pattern(2)[..]);

    // As frames, each MiB would take 128 sends.
    assert!(counter("sent_pkts") - packets >= 3 * LONG / 1024);
    assert!(counter("rdma_sends") - sends < 20);
}

/// The kernel numbers registrations in turn.
fn newest_registration() -> usize {
    let listed = Command::new("rdma").args(["resource", "show", "mr"]).output().unwrap();
    let text = String::from_utf8(listed.stdout).unwrap();
    let number = |rest: &str| rest.split_whitespace().next().unwrap().parse().unwrap();
    text.split(" mrn ").skip(1).map(number).max().expect("`rdma` lists registrations")
}

#[test]
fn transfers_within_regions_register_nothing_and_keep_their_order() {
    const PART: usize = 160 << 10;
    let [(a, to_b), (b, _)] = linked(Progress::Thread);
    let open =
        |side: &Endpoint, memory| side.domain().region(memory).access(Access::READ | Access::WRITE).register().unwrap();
    // A first use leaves one registration on each side, so the newest shows how many came and went before.
    let first_use = || {
        let regions = (open(&a, pattern(1)), open(&b, pattern(2)));
        a.write(to_b, regions.1.remote(), regions.0.span(0..PART).unwrap()).wait(PATIENCE).unwrap();
        (regions, newest_registration())
    };
    let ((near, far), before) = first_use();
    let sends = counter("rdma_sends");
    for start in 1..=20 {
        a.write(to_b, far.remote(), near.span(start..start + PART).unwrap()).post(start as u64, PATIENCE).unwrap();
    }
    a.read(to_b, far.remote(), near.span(2 * PART..3 * PART).unwrap()).post(21, PATIENCE).unwrap();
    for context in 1..=21 {
        let end = a.transmit_queue().read(PATIENCE).unwrap();
        assert_eq!((end.context(), end.fault()), (context, None));
    }
    a.send(to_b, near.span(2 * PART..3 * PART).unwrap()).post(22, PATIENCE).unwrap();
    b.receive(far.span(PART..2 * PART).unwrap()).wait(PATIENCE).unwrap();
    let mut bytes = vec![0; PART];
    far.read(PART, &mut bytes).unwrap();
    assert!(bytes == pattern(1)[20..20 + PART] && counter("rdma_sends") - sends < 80);
    assert_eq!(first_use().1 - before, 2);
}

#[test]
fn a_blocked_receiver_sleeps_until_a_completion_event_wakes_it() {
    let [(a, to_b), (b, _)] = linked(Progress::Manual);
    let (tell, told) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        let receiver = scope.spawn(|| {
            tell.send(fs::canonicalize("/proc/thread-self").unwrap().join("status")).unwrap();
            b.receive(Buffer::zeroed(8)).wait(PATIENCE).unwrap()
        });
        let path = told.recv().unwrap();
        let activity = || -> Vec<String> {
            let status = fs::read_to_string(&path).unwrap();
            status.lines().filter(|line| line.starts_with("State") || line.contains("ctxt")).map(Into::into).collect()
        };
        let start = Instant::now();
        loop {
            let before = activity();
            thread::sleep(Duration::from_secs(1));
            if before[0].contains("sleeping") && activity() == before {
                break;
            }
            assert!(start.elapsed() < PATIENCE / 4, "the receiver never rests");
        }
        a.send(to_b, "wake up").wait(PATIENCE).unwrap();
        assert_eq!(receiver.join().unwrap().bytes(), b"wake up");
        assert!(start.elapsed() < PATIENCE / 2, "only its deadline woke the receiver");
    });
}

#[test]
fn sends_that_completed_arrive_after_their_sender_has_closed() {
    let [(a, to_b), (b, _)] = linked(Progress::Manual);
    thread::scope(|scope| {
        scope
            .spawn(move || (0..100_u8).for_each(|index| drop(a.send(to_b, vec![index; 3000]).wait(PATIENCE).unwrap())));
        for index in 0..100 {
            assert_eq!(b.receive(Buffer::zeroed(3000)).wait(PATIENCE).unwrap().bytes(), [index; 3000]);
        }
    });
}

#[test]
fn more_sends_than_credits_complete_and_outlive_their_sender_while_the_receiver_computes() {
    let [(a, to_b), (b, _)] = linked(Progress::Manual);
    (0..60_u8).for_each(|index| drop(a.send(to_b, vec![index; 100]).wait(PATIENCE).unwrap()));
    drop(a);
    for index in 0..60 {
        assert_eq!(b.receive(Buffer::zeroed(100)).wait(PATIENCE).unwrap().bytes(), [index; 100]);
    }
}

#[test]
fn a_servers_first_send_leaves_whether_it_then_computes_or_closes() {
    for closes in [false, true] {
        let [near, far] = [(); 2].map(|()| {
            let domain = Domain::builder().transports(Transport::Verbs).progress(Progress::Manual).open().unwrap();
            (domain, EventQueue::new(4).unwrap())
        });
        let listener = far.0.listen(([127, 0, 0, 1], 0), &far.1, 0).unwrap();
        let client = near.0.endpoint().bind(([127, 0, 0, 1], 0)).events(&near.1).connect(listener.name(), b"").unwrap();
        let start = Instant::now();
        let event = loop {
            assert!(near.1.try_read().is_none() && start.elapsed() < PATIENCE);
            if let Ok(event) = far.1.read(Duration::from_millis(10)) {
                break event;
            }
        };
        let EventKind::ConnectionRequest(request) = event.kind else { panic!("{event:?}") };
        // The client makes no call meanwhile, so there is no verdict yet.
        let server = far.0.endpoint().events(&far.1).accept(&request, b"").unwrap();
        far.1.read(PATIENCE).unwrap();
        if !closes {
            // This needs the server's credits, which must have left by now.
            near.1.read(PATIENCE).unwrap();
            client.send(Addr::ANY, "hello").wait(PATIENCE).unwrap();
        }
        server.inject(Addr::ANY, b"greeting").post(PATIENCE).unwrap();
        thread::scope(|scope| {
            let _kept = scope.spawn(move || (!closes).then_some(server));
            assert_eq!(client.receive(Buffer::zeroed(8)).wait(PATIENCE).unwrap().bytes(), b"greeting");
        });
    }
}

#[test]
fn a_queue_pair_error_ends_each_operation_and_the_peer_can_reconnect() {
    let address = |change| {
        assert!(Command::new("ip").args(["addr", change, "192.0.2.1/24", "dev", "dummy0"]).status().unwrap().success());
    };
    let [(a, to_b), (b, to_a)] = linked(Progress::Thread);
    // Nothing matches these, so they stay pending.
    a.send(to_b, pattern(1)).tag(1).post(1, PATIENCE).unwrap();
    b.send(to_a, pattern(2)).tag(2).post(2, PATIENCE).unwrap();
    assert!(carries(&a, to_b, &b) && carries(&b, to_a, &a));

    // The device loses the address that the queue pairs use. The socket, on loopback, is not touched.
    address("del");
    a.send(to_b, "lost").tag(3).level(Level::Delivery).post(3, PATIENCE).unwrap();
    let ends = [&a, &a, &b].map(|side| side.transmit_queue().read(PATIENCE));
    address("add");
    let mut ends = ends.map(Result::unwrap);
    ends.sort_by_key(Completion::context);
    assert_eq!(ends.map(|end| (end.context(), end.fault().is_some())), [(1, true), (2, true), (3, true)]);

    assert!((0..5).any(|_| carries(&a, to_b, &b)) && carries(&b, to_a, &a));
    assert_eq!(b.peer_transport(to_a), Some(Transport::Verbs));
}
