//! Short operations through the safe API, for `scripts/instructions` to count. `provider.c` does the same works.
//!
//! One thread drives both ends in lock step, so that no idle polling is counted. Callgrind counts inside `counted`, and
//! writes a total at each `end_sample`, whose line of output names the row and the number of operations.

use std::hint::black_box;
use std::time::{Duration, Instant};

use ringfab::{Access, Addr, AtomicOp, Buffer, Domain, Endpoint, Remote, Threading, Transport};

const SAMPLES: usize = 5;
const OPERATIONS: usize = 1024;
const BURST: usize = 64;
const TAG: u64 = 7;
const PAYLOAD: [u8; 8] = *b"12345678";

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Initiator,
    Target,
}

#[derive(Clone, Copy)]
enum Work {
    /// So many receives, and then as many sends.
    Send(usize),
    Unexpected,
    Inject,
    Write,
    Atomic,
}

const ROWS: [(&str, Work, Side); 10] = [
    ("send", Work::Send(1), Side::Initiator),
    ("receive", Work::Send(1), Side::Target),
    ("send-in-burst", Work::Send(BURST), Side::Initiator),
    ("receive-in-burst", Work::Send(BURST), Side::Target),
    ("receive-unexpected", Work::Unexpected, Side::Target),
    ("inject", Work::Inject, Side::Initiator),
    ("write", Work::Write, Side::Initiator),
    ("write-at-target", Work::Write, Side::Target),
    ("atomic", Work::Atomic, Side::Initiator),
    ("atomic-at-target", Work::Atomic, Side::Target),
];

#[inline(never)]
fn counted(step: &mut dyn FnMut()) {
    black_box(step)();
    // Keeps this frame on the stack during the step.
    black_box(());
}

#[inline(never)]
fn end_sample(api: &str, row: &str) {
    println!("{api} {row} {OPERATIONS}");
}

struct End<T: Threading> {
    endpoint: Endpoint<T>,
    buffers: Vec<Buffer>,
    is_counted: bool,
}

impl<T: Threading> End<T> {
    fn open(domain: &Domain<T>) -> Self {
        let queue = domain.completion_queue(2 * BURST).unwrap();
        let endpoint = domain.endpoint().bind(([127, 0, 0, 1], 0)).queue(&queue).open().unwrap();
        Self { endpoint, buffers: (0..BURST).map(|_| Buffer::zeroed(PAYLOAD.len())).collect(), is_counted: false }
    }

    fn step(&mut self, mut step: impl FnMut(&mut Self)) {
        if self.is_counted { counted(&mut || step(self)) } else { step(self) }
    }

    fn post(&mut self, count: usize, post: impl Fn(&Endpoint<T>, Buffer)) {
        self.step(|end| (0..count).for_each(|_| post(&end.endpoint, end.buffers.pop().unwrap())));
    }

    fn receive(&mut self, count: usize) {
        self.post(count, |endpoint, buffer| _ = endpoint.receive(buffer).tag(TAG).try_post(0).unwrap());
    }

    fn progress(&mut self) {
        self.step(|end| _ = end.endpoint.domain().progress());
    }

    fn is_busy(&self) -> bool {
        self.buffers.len() < BURST
    }

    fn read(&mut self) {
        self.step(|end| {
            while end.is_busy()
                && let Some(completion) = end.endpoint.receive_queue().try_read()
            {
                end.buffers.push(completion.into_result().unwrap().into_buffer());
            }
        });
    }
}

struct Pair<T: Threading> {
    initiator: End<T>,
    target: End<T>,
    peer: Addr,
    remote: Remote,
}

impl<T: Threading> Pair<T> {
    /// Does `work` once, and says how many operations that was.
    fn round(&mut self, work: Work) -> usize {
        let Self { initiator, target, peer, remote } = self;
        let (peer, remote, mut count) = (*peer, *remote, 1);
        let inject = |end: &mut End<T>| end.endpoint.inject(peer, &PAYLOAD).tag(TAG).try_post().unwrap();
        match work {
            Work::Send(burst) => {
                count = burst;
                target.receive(count);
                initiator.post(count, |endpoint, buffer| _ = endpoint.send(peer, buffer).tag(TAG).try_post(0).unwrap());
                initiator.read();
            }
            Work::Unexpected => {
                initiator.step(inject);
                target.progress();
                target.receive(1);
            }
            Work::Inject => {
                target.receive(1);
                initiator.step(inject);
            }
            Work::Write => {
                initiator.post(1, |endpoint, buffer| _ = endpoint.write(peer, remote, buffer).try_post(0).unwrap());
                target.progress();
            }
            Work::Atomic => {
                initiator.post(1, |endpoint, buffer| {
                    endpoint.fetch_atomic::<u64>(peer, remote, AtomicOp::Sum, buffer).try_post(0).unwrap();
                });
                target.progress();
            }
        }
        self.finish();
        count
    }

    fn finish(&mut self) {
        let start = Instant::now();
        loop {
            for end in [&mut self.target, &mut self.initiator] {
                if end.is_busy() {
                    end.read();
                }
            }
            if !self.target.is_busy() && !self.initiator.is_busy() {
                return;
            }
            assert!(start.elapsed() < Duration::from_secs(60), "an operation did not end");
            self.initiator.progress();
            self.target.progress();
        }
    }

    fn sample(&mut self, work: Work, side: Option<Side>) {
        self.initiator.is_counted = side == Some(Side::Initiator);
        self.target.is_counted = side == Some(Side::Target);
        let mut done = 0;
        while done < OPERATIONS {
            done += self.round(work);
        }
    }
}

fn run<T: Threading>(api: &str, open: impl Fn() -> Domain<T>) {
    let (near, far) = (open(), open());
    let (initiator, target) = (End::open(&near), End::open(&far));
    let region = far.region(Buffer::zeroed(8)).access(Access::READ | Access::WRITE).register().unwrap();
    let peer = initiator.endpoint.insert(target.endpoint.name()).unwrap();
    let mut pair = Pair { initiator, target, peer, remote: region.remote() };
    for (row, work, side) in ROWS {
        pair.sample(work, None);
        for _ in 0..SAMPLES {
            pair.sample(work, Some(side));
            end_sample(api, row);
        }
    }
    assert_eq!(pair.target.buffers[BURST - 1][..], PAYLOAD);
}

fn main() {
    let builder = || Domain::builder().transports(Transport::Shm);
    run("single-owner", || builder().open_single_owner().unwrap());
    run("thread-safe", || builder().open().unwrap());
}
