//! Futures under tokio: driven by the descriptor alone, from many tasks, and dropped at any time.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use ringfab::pingpong::{fill, is_intact};
use ringfab::{Addr, Buffer, Domain, Endpoint, EventKind, EventQueue, Progress, Transport};
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(60);
const TRANSPORTS: [Transport; 2] = [Transport::Tcp, Transport::Shm];

fn domain(transport: Transport) -> Domain {
    Domain::builder().transports(transport).progress(Progress::Tokio).open().unwrap()
}

/// Two endpoints, and the first one's address for the second.
fn pair(transport: Transport) -> (Endpoint, Endpoint, Addr) {
    let [a, b] = [(); 2].map(|()| domain(transport).endpoint().bind(([127, 0, 0, 1], 0)).open().unwrap());
    let to_b = a.insert(b.name()).unwrap();
    (a, b, to_b)
}

fn message(len: usize, number: u32) -> Buffer {
    let mut buffer = Buffer::zeroed(len);
    fill(&mut buffer, number);
    buffer
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn many_tasks_share_two_endpoints() {
    for transport in TRANSPORTS {
        let (a, b, to_b) = pair(transport);
        let mut tasks = tokio::task::JoinSet::new();
        for tag in 0..16 {
            let (a, b, len) = (a.clone(), b.clone(), [8, 3000, 200_000][tag as usize % 3]);
            tasks.spawn(async move {
                for number in 0..30 {
                    a.send(to_b, message(len, number)).tag(tag).await.unwrap();
                }
            });
            tasks.spawn(async move {
                for number in 0..30 {
                    let received = b.receive(Buffer::zeroed(len)).tag(tag).await.unwrap();
                    assert!(received.len() == len && is_intact(received.bytes(), number));
                }
            });
        }
        assert_eq!(timeout(PATIENCE, tasks.join_all()).await.unwrap().len(), 32);
    }
}

#[tokio::test]
async fn a_waiting_future_is_not_polled_and_no_thread_polls_for_it() {
    for transport in TRANSPORTS {
        let (a, b, to_b) = pair(transport);
        let (mut receiving, mut polls) = (pin!(b.receive(Buffer::zeroed(8)).into_future()), 0);
        let counted = poll_fn(|task| {
            polls += 1;
            receiving.as_mut().poll(task)
        });
        let late_send = async {
            sleep(Duration::from_millis(100)).await;
            a.send(to_b, "at last").await.unwrap();
        };
        let (received, ()) = timeout(PATIENCE, async { tokio::join!(counted, late_send) }).await.unwrap();
        assert_eq!(received.unwrap().bytes(), b"at last");
        assert!(polls <= 6, "{polls} polls");

        let threads = std::fs::read_dir("/proc/self/task").unwrap();
        let mut names = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("comm")).ok());
        assert!(names.all(|name| name.trim() != "ringfab"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn receives_dropped_at_random_lose_nothing_and_keep_the_order() {
    const COUNT: u32 = 300;
    let len_of = |number: u32| [8, 8, 40_000, 300_000][number as usize % 4];
    for transport in TRANSPORTS {
        let (a, b, to_b) = pair(transport);
        let sender = a.clone();
        let sending = tokio::spawn(async move {
            for number in 0..COUNT {
                sender.send(to_b, message(len_of(number), number)).tag(number.into()).await.unwrap();
            }
        });
        let receiving = async {
            let (mut number, mut dropped) = (0, 0u32);
            while number < COUNT {
                let buffer = b.domain().reclaim().unwrap_or_else(|| Buffer::zeroed(300_000));
                let mut future = b.receive(buffer).ignore(!0).into_future();
                let outcome = poll_fn(|task| std::task::Poll::Ready(pin!(&mut future).poll(task))).await;
                let std::task::Poll::Ready(received) = outcome else {
                    // The message may be matched, arrive in part or arrive whole before the drop.
                    dropped += 1;
                    (0..dropped % 3).for_each(|_| std::thread::yield_now());
                    drop(future);
                    tokio::task::yield_now().await;
                    continue;
                };
                let received = received.unwrap();
                assert_eq!((received.tag(), received.len()), (number.into(), len_of(number)));
                assert!(is_intact(received.bytes(), number));
                number += 1;
            }
            dropped
        };
        assert!(timeout(PATIENCE, receiving).await.unwrap() > 0);
        sending.await.unwrap();
    }
}

#[tokio::test]
async fn connections_queues_and_counters_can_be_awaited() {
    let (near, far) = (domain(Transport::Tcp), domain(Transport::Tcp));
    let (events, arrived) = (EventQueue::new(8).unwrap(), far.counter().unwrap());
    let listener = far.listen(([127, 0, 0, 1], 0), &events, 0).unwrap();
    let steps = async {
        let client = near.endpoint().bind(([127, 0, 0, 1], 0)).events(&events).connect(listener.name(), &[]).unwrap();
        let EventKind::ConnectionRequest(request) = events.read_async().await.kind else { panic!("no request") };
        let server = far.endpoint().counter(&arrived, ringfab::CompletionFlags::RECEIVE).accept(&request, &[]).unwrap();
        assert!(matches!(events.read_async().await.kind, EventKind::Connected));
        server.receive(Buffer::zeroed(8)).try_post(5).unwrap();
        client.inject(Addr::ANY, b"hello").await.unwrap();
        arrived.wait_async(1).await.unwrap();
        assert_eq!(server.receive_queue().read_async().await.context(), 5);
    };
    timeout(PATIENCE, steps).await.unwrap();
}

#[test]
fn tokio_progress_needs_a_runtime_and_a_thread_safe_domain() {
    let builder = || Domain::builder().progress(Progress::Tokio);
    assert!(builder().open().unwrap_err().to_string().contains("inside a tokio runtime"));
    assert!(builder().open_single_owner().unwrap_err().to_string().contains("thread-safe"));
}

/// The peer's task shares the only thread, so a drop that waited for its receives would never see them.
#[tokio::test]
async fn a_drop_frees_the_port_at_once_and_delivers_later() {
    for transport in TRANSPORTS {
        let (a, b, to_b) = pair(transport);
        let name = a.name();
        // Until the link is open these wait here, though they count as sent.
        for number in 0..100 {
            a.inject(to_b, &message(4096, number)).await.unwrap();
        }
        a.send(to_b, message(100, 100)).try_post(0).unwrap();
        drop(a);
        let _heir = domain(transport).endpoint().bind(name).open().unwrap();
        for number in 0..=100 {
            let received = b.receive_up_to(4096).deadline(PATIENCE).await.unwrap();
            assert!(is_intact(received.bytes(), number));
        }
    }
}

#[tokio::test]
async fn a_drop_does_not_wait_for_a_stopped_peer() {
    let stopped = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let builder = Domain::builder().transports(Transport::Tcp).progress(Progress::Tokio);
    let domain = builder.linger(Duration::from_secs(3600)).open().unwrap();
    let endpoint = domain.endpoint().bind(([127, 0, 0, 1], 0)).open().unwrap();
    let peer = endpoint.insert(stopped.local_addr().unwrap()).unwrap();
    endpoint.inject(peer, b"owed").await.unwrap();
    endpoint.receive(Buffer::zeroed(66)).try_post(0).unwrap();
    let mut send = Box::pin(endpoint.send(peer, Buffer::zeroed(77)).into_future());
    assert!(poll_fn(|task| Poll::Ready(send.as_mut().poll(task))).await.is_pending());
    drop(send);
    drop(endpoint);
    assert_eq!(domain.reclaim().unwrap().capacity(), 66);
    assert_eq!(domain.usage().links, 1, "the drop has given up, or has waited until the link failed");
    drop(stopped);
    let reclaimed = async {
        while domain.reclaim().is_none_or(|buffer| buffer.capacity() != 77) {
            sleep(Duration::from_millis(1)).await;
        }
    };
    timeout(PATIENCE, reclaimed).await.unwrap();
}

#[tokio::test]
async fn an_exit_waits_for_what_a_dropped_endpoint_has_left() {
    const PARENT: &str = "RINGFAB_TEST_PARENT";
    let endpoint = domain(Transport::Tcp).endpoint().bind_host("127.0.0.1:0").open().unwrap();
    if let Ok(name) = std::env::var(PARENT) {
        let parent = endpoint.insert_host(name).unwrap();
        for number in 0..100 {
            endpoint.inject(parent, &message(4096, number)).await.unwrap();
        }
        drop(endpoint);
        std::process::exit(0);
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "an_exit_waits_for_what_a_dropped_endpoint_has_left"]);
    let mut child =
        command.env(PARENT, endpoint.name().to_string()).stdout(std::process::Stdio::null()).spawn().unwrap();
    for number in 0..100 {
        assert!(is_intact(endpoint.receive_up_to(4096).deadline(PATIENCE).await.unwrap().bytes(), number));
    }
    assert!(tokio::task::spawn_blocking(move || child.wait()).await.unwrap().unwrap().success());
}
