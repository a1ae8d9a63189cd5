//! The instructions for one operation stay flat when ten times as many like it are pending.

use std::net::SocketAddr;
use std::pin::Pin;
use std::process::Command;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use ringfab::{Addr, Buffer, Domain, Endpoint, Fault, Transport};

use crate::load::Crowd;
use crate::support::{ANY_PORT, PATIENCE, sleepy};

const FEW: u64 = 150;
const FLAT: u64 = 125;
/// The logarithm of the size grows by this much.
const ORDERED: u64 = 146;

/// A name, the most that ten times the size may cost in percent, and a program that has one piece of work [`counted`].
type Case = (&'static str, u64, fn(&Pair, u64));

const CASES: &[Case] = &[
    ("deferred_work_in_random_order", ORDERED, deferred_work_in_random_order),
    ("counters_with_deferred_work", FLAT, counters_with_deferred_work),
    ("cancels_of_deferred_work", FLAT, cancels_of_deferred_work),
    ("receives_that_ignore_a_bit", FLAT, |pair, count| receives_that_ignore(pair, count, &[1 << 40])),
    ("receives_of_several_masks", FLAT, |pair, count| {
        receives_that_ignore(pair, count, &[0, 1 << 40, 1 << 41, !0 << 32])
    }),
    ("claims", FLAT, claims),
    ("cancels", FLAT, cancels),
    ("dropped_receives", FLAT, dropped_receives),
    ("dropped_receives_with_messages", ORDERED, dropped_receives_with_messages),
    ("withdrawals", FLAT, withdrawals),
    ("time_outs_in_random_order", ORDERED, time_outs_in_random_order),
    ("inserts_after_removals", FLAT, inserts_after_removals),
    ("endpoints_that_share_an_address", FLAT, endpoints_that_share_an_address),
    ("sleeps_beside_idle_peers", FLAT, sleeps_beside_idle_peers),
];

/// One process runs every case, since most of valgrind's time goes into starting.
pub fn there_are_none() {
    let out = std::env::temp_dir().join(format!("ringfab-cliffs-{}", std::process::id()));
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--toggle-collect=faults::cliffs::counted", "--dump-after=faults::cliffs::counted"])
        .arg(format!("--callgrind-out-file={}", out.display()))
        .arg(std::env::current_exe().unwrap())
        .arg("cliffs-work")
        .output()
        .expect("valgrind is needed");
    _ = std::fs::remove_file(&out);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let (mut dumps, mut cliffs) =
        ((1..).map(|part: u32| out.with_added_extension(part.to_string())), Vec::<&str>::new());
    for &(name, most, _) in CASES {
        let [few, many] = [FEW, 10 * FEW].map(|count| {
            let path = dumps.next().unwrap();
            let dump = std::fs::read_to_string(&path).unwrap();
            std::fs::remove_file(path).unwrap();
            dump.lines().find_map(|line| line.strip_prefix("totals: ")).unwrap().parse::<u64>().unwrap() / count
        });
        println!("{name}: {few} instructions each, and {many} at ten times the size");
        cliffs.extend((few < 100 || many * 100 > few * most).then_some(name));
    }
    assert!(cliffs.is_empty(), "{cliffs:?}");
}

/// The program that is counted.
pub fn work() {
    for (_, _, case) in CASES {
        [FEW, 10 * FEW].into_iter().for_each(|count| case(&Pair::new(), count));
    }
}

#[inline(never)]
fn counted(work: &mut dyn FnMut()) {
    work();
}

struct Pair {
    sender: Endpoint,
    peer: Addr,
    receiver: Endpoint,
}

impl Pair {
    fn new() -> Self {
        let domain = || sleepy(Transport::Shm).linger(Duration::ZERO).open().unwrap();
        let [sender, receiver] = [(); 2].map(|()| domain().endpoint().bind(ANY_PORT).open().unwrap());
        let pair = Self { peer: sender.insert(receiver.name()).unwrap(), sender, receiver };
        pair.pass_one();
        pair
    }

    fn domain(&self) -> &Domain {
        self.receiver.domain()
    }

    /// Whatever was sent before has then arrived.
    fn pass_one(&self) {
        pass_one(&self.sender, self.peer, &self.receiver);
    }

    fn send_early(&self, tags: impl Iterator<Item = u64>) {
        for tag in tags {
            self.sender.inject(self.peer, &tag.to_le_bytes()).tag(tag).try_post().unwrap();
            if tag % 32 == 0 {
                self.pass_one();
            }
        }
        self.pass_one();
    }

    fn expect(&self, tag: u64) {
        assert_eq!(self.receiver.receive_queue().try_read().unwrap().bytes(), tag.to_le_bytes());
    }

    /// A send that waits for its receive.
    fn announce(&self, tag: u64, timeout: Duration) -> ringfab::Ticket {
        self.domain().progress();
        let send = self.sender.send(self.peer, Buffer::zeroed(8)).tag(tag).level(ringfab::Level::Match);
        send.timeout(timeout).try_post(tag).unwrap()
    }
}

fn pass_one(sender: &Endpoint, peer: Addr, receiver: &Endpoint) {
    const TAG: u64 = u64::MAX;
    let start = Instant::now();
    receiver.receive(Buffer::zeroed(8)).tag(TAG).try_post(TAG).unwrap();
    sender.inject(peer, &[0; 8]).tag(TAG).try_post().unwrap();
    while receiver.receive_queue().try_read().is_none_or(|entry| entry.context() != TAG) {
        sender.domain().progress();
        assert!(start.elapsed() < PATIENCE);
    }
}

fn shuffled<T>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    fastrand::Rng::with_seed(7).shuffle(&mut items);
    items
}

fn deferred_work_in_random_order(pair: &Pair, count: u64) {
    let ([on, target], thresholds) = ([(); 2].map(|()| pair.domain().counter().unwrap()), shuffled(1..=count));
    counted(&mut || thresholds.iter().for_each(|at| _ = pair.domain().set_after(&target, *at, &on, *at).unwrap()));
    for threshold in 1..=count {
        on.add(1);
        assert_eq!(target.value(), threshold);
    }
}

/// A message passes, one counter's work runs, and another's is dropped.
fn counters_with_deferred_work(pair: &Pair, count: u64) {
    let target = pair.domain().counter().unwrap();
    let counter = || pair.domain().counter().inspect(|on| _ = pair.domain().add_after(&target, 1, on, 1).unwrap());
    let mut counters = shuffled((0..count).map(|_| [counter().unwrap(), counter().unwrap()]));
    counted(&mut || {
        for [moved, _closed] in counters.drain(..) {
            pair.pass_one();
            moved.add(1);
        }
    });
    assert_eq!(target.value(), count);
}

fn cancels_of_deferred_work(pair: &Pair, count: u64) {
    let [on, target] = [(); 2].map(|()| pair.domain().counter().unwrap());
    let tickets = shuffled((1..=count).map(|at| pair.domain().add_after(&target, 1, &on, at).unwrap()));
    counted(&mut || assert!(tickets.iter().all(|ticket| pair.domain().cancel(*ticket))));
}

fn receives_that_ignore(pair: &Pair, count: u64, masks: &[u64]) {
    pair.send_early(0..count);
    let tags = shuffled(0..count);
    counted(&mut || {
        for (tag, mask) in tags.iter().zip(masks.iter().cycle()) {
            pair.receiver.receive(Buffer::zeroed(8)).tag(tag | mask).ignore(*mask).try_post(0).unwrap();
            pair.expect(*tag);
        }
    });
}

fn claims(pair: &Pair, count: u64) {
    pair.send_early(0..count);
    counted(&mut || {
        for (tag, claim) in shuffled((0..count).map(|tag| (tag, pair.receiver.probe(tag).claim().unwrap().unwrap()))) {
            claim.receive(Buffer::zeroed(8)).try_post(0).unwrap();
            pair.expect(tag);
        }
    });
}

/// Each is replaced, so the index has posts to follow too.
fn cancels(pair: &Pair, count: u64) {
    let post = |tag| pair.receiver.receive(Buffer::zeroed(8)).tag(tag).try_post(tag).unwrap();
    let tickets = shuffled((0..count).map(|tag| (tag, post(tag))));
    counted(&mut || {
        for (tag, ticket) in &tickets {
            assert!(pair.receiver.cancel(*ticket));
            let entry = pair.receiver.receive_queue().try_read().unwrap();
            assert_eq!((entry.context(), entry.fault()), (*tag, Some(Fault::Canceled)));
            post(*tag);
        }
    });
}

fn started_receives(pair: &Pair, count: u64) -> Vec<impl Future> {
    shuffled((0..count).map(|_| {
        let mut future = pair.receiver.receive(Buffer::zeroed(8)).tag(0).into_future();
        assert!(Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        future
    }))
}

fn dropped_receives(pair: &Pair, count: u64) {
    let mut futures = started_receives(pair, count);
    counted(&mut || futures.clear());
    assert_eq!(pair.domain().usage().operations, 0);
}

/// Their messages go back in front of as many others, and in their old order.
fn dropped_receives_with_messages(pair: &Pair, count: u64) {
    let mut futures = started_receives(pair, count);
    for number in 0..2 * count {
        pair.sender.inject(pair.peer, &number.to_le_bytes()).tag(0).try_post().unwrap();
        if number % 32 == 0 {
            pair.pass_one();
        }
    }
    pair.pass_one();
    counted(&mut || futures.clear());
    for number in 0..2 * count {
        pair.receiver.receive(Buffer::zeroed(8)).tag(0).try_post(0).unwrap();
        pair.expect(number);
    }
}

fn withdrawals(pair: &Pair, count: u64) {
    let tickets = shuffled((0..count).map(|tag| pair.announce(tag, 10 * PATIENCE)));
    pair.pass_one();
    assert_eq!(u64::from(pair.domain().usage().announcements), count);
    counted(&mut || {
        for ticket in &tickets {
            assert!(pair.sender.cancel(*ticket));
            assert_eq!(pair.sender.transmit_queue().try_read().unwrap().fault(), Some(Fault::Canceled));
            pair.domain().progress();
        }
    });
    assert_eq!(pair.domain().usage().announcements, 0);
}

fn time_outs_in_random_order(pair: &Pair, count: u64) {
    let minutes = shuffled(1..=count);
    counted(&mut || {
        for minutes in &minutes {
            pair.announce(0, Duration::from_mins(10 + minutes));
        }
    });
}

/// One gap is at the start and one at the end, so the lowest is never near the one before.
fn inserts_after_removals(pair: &Pair, count: u64) {
    let vector = pair.receiver.addresses();
    let name = |number: u64| SocketAddr::from((ANY_PORT.0, 1 + number as u16));
    let all = Vec::from_iter((0..count).map(|number| vector.insert(name(number)).unwrap()));
    counted(&mut || {
        for _ in 0..count {
            let ends = [0, count - 1];
            ends.iter().for_each(|end| vector.remove(all[*end as usize]).unwrap());
            ends.iter().for_each(|end| assert_eq!(vector.insert(name(*end)).unwrap(), all[*end as usize]));
        }
    });
}

fn endpoints_that_share_an_address(pair: &Pair, count: u64) {
    let open = || pair.sender.domain().endpoint().bind(ANY_PORT).addresses(pair.sender.addresses()).open().unwrap();
    let all = Vec::from_iter((0..count / 25).map(|_| open()));
    all.iter().for_each(|endpoint| pass_one(endpoint, pair.peer, &pair.receiver));
    let latest = all.last().unwrap();
    counted(&mut || (0..count).for_each(|_| assert_eq!(latest.peer_transport(pair.peer), Some(Transport::Shm))));
}

fn sleeps_beside_idle_peers(pair: &Pair, count: u64) {
    let crowd = Crowd::new(sleepy(Transport::Shm), count as usize / 25);
    for endpoint in &crowd.endpoints {
        pass_one(endpoint, endpoint.insert(pair.receiver.name()).unwrap(), &pair.receiver);
    }
    let round = || {
        assert!((0..100).any(|_| pair.receiver.receive_queue().try_wait()));
        pair.pass_one();
    };
    (0..100).for_each(|_| round());
    counted(&mut || (0..count).for_each(|_| round()));
}
