//! What was reported as sent arrives, whether its sender computes, closes or exits.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Child;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ringfab::raw::{
    Access, Addr, DomainBuilder, Error, Fault, Flags, Operation, PostError, Progress, RegionConfig, RemoteRange,
    Segment, Threading, Transport, Work,
};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{
    BRIEFLY, PATIENCE, Station, TRANSPORTS, builder, child, is_child, link, on_each_transport, watched,
};

const FILLING: [u8; 4096] = [7; 4096];

/// A child that has a station on the transport that it is told, and is killed when this is dropped.
struct Process(Child);

impl Process {
    /// In the parent, runs `parent` on each transport with a station and a child. In that child, runs `own`
    /// with the settings for a domain and that station's name.
    fn fork(test: &'static str, own: fn(DomainBuilder, std::net::SocketAddr), parent: fn(Station, Self)) {
        if is_child() {
            let mut lines = std::io::stdin().lines().map(Result::unwrap);
            let transport = TRANSPORTS[lines.next().unwrap().parse::<usize>().unwrap()];
            let name = lines.next().unwrap().parse().unwrap();
            drop(lines);
            return own(builder(transport), name);
        }
        for (index, transport) in TRANSPORTS.into_iter().enumerate() {
            watched(move || {
                let station = Station::open(builder(transport));
                let mut command = child(&format!("promises::{test}"));
                // A fork leaves the other threads behind, and the sanitizers must bear with that.
                command.env("ASAN_OPTIONS", "detect_leaks=0").env("TSAN_OPTIONS", "halt_on_error=1 die_after_fork=0");
                let process = Self(command.spawn().unwrap());
                writeln!(process.0.stdin.as_ref().unwrap(), "{index}\n{}", station.endpoint.name()).unwrap();
                parent(station, process);
            });
        }
    }

    /// What follows the next "said" that the child prints.
    fn said(&mut self) -> String {
        let mut lines = BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        lines.find_map(|line| Some(line.split_once("said ")?.1.to_owned())).expect("the child has ended")
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    fn succeeds(&mut self) {
        let mut errors = String::new();
        self.0.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
        assert!(self.0.wait().unwrap().success(), "{errors}");
    }

    /// Returns once its courier has not run for a while.
    fn await_sleeping_courier(&self) {
        let status = || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap().flatten();
            let mut statuses = threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
            let status = statuses.find(|status| status.starts_with("Name:\tringfab-courier\n")).unwrap_or_default();
            status.lines().filter(|line| line.contains("ctxt_switches") || line.contains("State")).collect::<String>()
        };
        let start = Instant::now();
        loop {
            let before = status();
            thread::sleep(7 * BRIEFLY);
            if before.contains("sleeping") && before == status() {
                return;
            }
            assert!(start.elapsed() < PATIENCE, "there is no courier, or it keeps waking");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Makes no call until the parent has gone.
fn compute() {
    _ = std::io::stdin().read(&mut [0]);
}

/// Receives `count` messages, with no room for their bytes.
fn take(station: &Station<impl Threading>, count: u64) {
    for context in 0..count {
        station.expect(context);
        station.queue.wait(1, PATIENCE).unwrap();
        let entry = station.queue.read().unwrap();
        assert!(entry.context == context && matches!(entry.fault, None | Some(Fault::Truncated)), "{entry:?}");
    }
}

/// Injects until the domain takes no more, with no progress, and says how many it took.
fn fill(station: &Station<impl Threading>, peer: Addr) -> u64 {
    let inject = || station.endpoint.inject(&Operation::new(peer, 0), &FILLING);
    let refusal = (0..2000).map(|count| (count, inject())).find(|(_, outcome)| outcome.is_err());
    refusal.inspect(|(_, outcome)| assert_eq!(*outcome, Err(PostError::Busy))).map_or(2000, |(count, _)| count)
}

#[test]
fn a_first_inject_leaves_while_its_sender_computes_and_then_nothing_wakes() {
    Process::fork(
        "a_first_inject_leaves_while_its_sender_computes_and_then_nothing_wakes",
        |settings, parent| {
            let station = Station::on(&settings.open_single_owner().unwrap());
            station.nudge(station.vector.insert(parent).unwrap());
            println!("said injected");
            compute();
        },
        |station, mut process| {
            process.said();
            // The dial is not answered yet, so the courier waits on the domain's descriptor.
            process.await_sleeping_courier();
            take(&station, 1);
            process.await_sleeping_courier();
        },
    );
}

#[test]
fn the_watch_over_links_that_resume_sleeps_while_they_are_idle() {
    Process::fork(
        "the_watch_over_links_that_resume_sleeps_while_they_are_idle",
        |settings, _| {
            let [sender, receiver] = [settings, builder(Transport::Tcp)].map(|it| Station::open(it.resume(true)));
            if sender.domain.network().transports().contains(Transport::Tcp) {
                link(&sender, &receiver);
            }
            println!("said linked");
            compute();
        },
        |_, mut process| {
            process.said();
            process.await_sleeping_courier();
        },
    );
}

#[test]
fn bursts_leave_while_their_sender_computes() {
    on_each_transport(|transport| {
        let sender = Station::on(&builder(transport).open_single_owner().unwrap());
        let receiver = Station::open(builder(transport));
        let peer = link(&sender, &receiver);
        for round in 0..50 {
            (0..8).for_each(|context| sender.send(peer, context, b""));
            (0..8).for_each(|_| sender.nudge(peer));
            take(&receiver, 16);
            // The courier has gone to sleep before some of the bursts.
            thread::sleep(Duration::from_millis(round % 10));
        }
    });
}

#[test]
fn injects_survive_an_exit_with_no_close() {
    Process::fork(
        "injects_survive_an_exit_with_no_close",
        |settings, parent| {
            let station = Station::on(&settings.open_single_owner().unwrap());
            println!("said {}", fill(&station, station.vector.insert(parent).unwrap()));
            std::process::exit(0);
        },
        |station, mut process| {
            let count = process.said().parse().unwrap();
            assert!(count > 0);
            thread::sleep(BRIEFLY);
            take(&station, count);
            process.succeeds();
        },
    );
}

#[test]
fn a_forked_child_has_its_own_courier_and_exits_without_its_parents_debts() {
    Process::fork(
        "a_forked_child_has_its_own_courier_and_exits_without_its_parents_debts",
        |settings, parent| {
            let (station, deaf) = (Station::open(settings), Station::open(builder(Transport::Tcp)));
            let debtor = Station::open(builder(Transport::Tcp).linger(10 * PATIENCE));
            debtor.nudge(debtor.address_of(&deaf));
            // SAFETY: the only other threads are the harness's, which waits, and the courier.
            let forked = unsafe { libc::fork() };
            if forked == 0 {
                let own = Station::open(builder(Transport::Tcp).network({
                    let network = station.domain.network().clone();
                    move |_| network.clone()
                }));
                own.nudge(own.vector.insert(parent).unwrap());
                _ = std::io::stdin().read(&mut [0]);
                std::process::exit(0);
            }
            let mut status = -1;
            // SAFETY: `status` is writable.
            assert_eq!((unsafe { libc::waitpid(forked, &mut status, 0) }, status), (forked, 0));
            take(&deaf, 1);
        },
        |station, mut process| {
            take(&station, 1);
            drop(process.0.stdin.take());
            process.succeeds();
        },
    );
}

#[test]
fn a_close_outlasts_its_linger_while_a_slow_reader_makes_headway() {
    Process::fork(
        "a_close_outlasts_its_linger_while_a_slow_reader_makes_headway",
        |settings, parent| {
            // With no eager bytes, an inject leaves only once it is matched.
            let settings = settings.linger(Duration::from_secs(2)).limits(|limits| limits.eager_bytes = 0);
            let station = Station::open(settings);
            let peer = station.vector.insert(parent).unwrap();
            (0..25).for_each(|_| station.endpoint.inject(&Operation::new(peer, 0), &FILLING).unwrap());
            station.endpoint.shutdown().unwrap();
        },
        |station, mut process| {
            for _ in 0..25 {
                take(&station, 1);
                thread::sleep(BRIEFLY);
            }
            process.succeeds();
        },
    );
}

#[test]
fn a_close_gives_up_on_a_stopped_peer_and_says_what_it_lost() {
    Process::fork(
        "a_close_gives_up_on_a_stopped_peer_and_says_what_it_lost",
        |settings, _| {
            let station = Station::open(settings.progress(Progress::Automatic));
            println!("said {}", station.endpoint.name());
            compute();
        },
        |station, mut process| {
            let network = station.domain.network().clone();
            let settings = || {
                let network = network.clone();
                builder(Transport::Tcp).network(move |_| network.clone())
            };
            let (injector, sender) =
                (Station::open(settings().linger(BRIEFLY)), Station::open(settings().linger(10 * PATIENCE)));
            let name = process.said().parse().unwrap();
            process.signal(Signal::STOP);
            // SAFETY: a null status is allowed.
            assert!(unsafe { libc::waitpid(process.0.id() as i32, std::ptr::null_mut(), libc::WUNTRACED) } > 0);
            let count = fill(&injector, injector.vector.insert(name).unwrap()) as usize;
            assert!(
                matches!(injector.endpoint.shutdown(), Err(Error::Undelivered { injects, .. }) if injects == count)
            );

            // A send that was never reported is not worth the linger, and is no loss.
            let operation = Operation::new(sender.vector.insert(name).unwrap(), 0);
            // SAFETY: the bytes never change or go away.
            unsafe { sender.endpoint.send(&operation, &[Segment::of(&FILLING)]) }.unwrap();
            sender.endpoint.shutdown().unwrap();
        },
    );
}

#[test]
fn two_sides_with_full_links_close_in_turn_on_one_thread() {
    on_each_transport(|transport| {
        let [a, b] =
            [(); 2].map(|()| Station::on(&builder(transport).linger(10 * PATIENCE).open_single_owner().unwrap()));
        let (to_b, to_a) = (link(&a, &b), link(&b, &a));
        (0..2000).for_each(|context| b.expect(context));
        let count = fill(&a, to_b);
        fill(&b, to_a);
        a.endpoint.shutdown().unwrap();
        for _ in 0..count {
            b.queue.wait(1, PATIENCE).unwrap();
            assert_eq!(b.queue.read().unwrap().fault, Some(Fault::Truncated));
        }
        drop(b);
    });
}

#[test]
fn two_sides_that_close_at_once_do_not_wait_for_each_others_receives() {
    on_each_transport(|transport| {
        // With no eager bytes, an inject leaves only once it is matched.
        let settings = || builder(transport).linger(10 * PATIENCE).limits(|limits| limits.eager_bytes = 0);
        let [a, b] = [(); 2].map(|()| Station::open(settings()));
        let sides = [(&a, link(&a, &b)), (&b, link(&b, &a))];
        for (side, peer) in sides {
            side.endpoint.inject(&Operation::new(peer, 0), &FILLING).unwrap();
        }
        thread::scope(|scope| {
            for (side, _) in sides {
                let lost_one = |outcome| matches!(outcome, Err(Error::Undelivered { injects: 1, .. }));
                scope.spawn(move || assert!(lost_one(side.endpoint.shutdown())));
            }
        });
    });
}

#[test]
fn a_write_that_had_to_wait_is_no_loss_once_it_has_left() {
    on_each_transport(|transport| {
        let [writer, target] = [(); 2].map(|()| Station::open(builder(transport).linger(10 * BRIEFLY)));
        // An inject that is never matched keeps the close going until the target has hung up.
        let deaf = Station::open(builder(transport).limits(|limits| limits.eager_bytes = 0));
        writer.endpoint.inject(&Operation::new(link(&writer, &deaf), 0), &FILLING).unwrap();
        let (mut memory, mut config) = (vec![0u8; 200 * FILLING.len()], RegionConfig::default());
        config.access = Access::WRITE;
        // SAFETY: the memory is left alone until the region is dropped.
        let region = unsafe { target.domain.register(memory.as_mut_ptr(), memory.len(), &config) }.unwrap();
        let mut operation = Operation::new(link(&writer, &target), 0);
        operation.flags = Flags::INJECT | Flags::SILENT;
        let write = |&at: &u64| {
            let range = [RemoteRange { address: at * 4096, len: 4096, key: region.key() }];
            // SAFETY: the bytes never change or go away.
            unsafe { writer.endpoint.post(&operation, Work::Write(&[Segment::of(&FILLING)], &range)) }.is_ok()
        };
        let count = (0..200).take_while(write).count();
        let outcome = writer.endpoint.shutdown();
        drop(region);
        assert!(matches!(outcome, Err(Error::Undelivered { injects: 1, bytes: 0, .. })), "{outcome:?}");
        assert!(memory[..count * 4096] == FILLING.repeat(count));
    });
}
