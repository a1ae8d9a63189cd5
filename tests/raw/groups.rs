//! Groups, with a thread and a domain for each member, or a process where that matters.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::pin::pin;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;
use std::{mem, process, thread};

use ringfab::hooks::Faults;
use ringfab::{
    AtomicOp, Buffer, Deadline::Never, Domain, DomainBuilder, Fault, Group, GroupError, Progress, Transport,
};

use crate::executor::block_on;
use crate::support::{BRIEFLY, PATIENCE, child, is_child, on_each_transport, watched};

/// A loopback address that no other test has.
fn place() -> SocketAddr {
    static COUNT: AtomicU32 = AtomicU32::new(1);
    let number = (process::id() % 0x7fff + 1) << 9 | COUNT.fetch_add(1, Relaxed);
    (Ipv4Addr::from_bits(127 << 24 | number), 7_015).into()
}

fn builder(transport: Transport) -> DomainBuilder {
    Domain::builder().interface("lo".parse().unwrap()).transports(transport)
}

fn usual() -> Domain {
    builder(Transport::Shm).open().unwrap()
}

/// Rank 0 starts last.
fn job<R: Send>(size: usize, open: impl Fn() -> DomainBuilder + Sync, member: impl Fn(Group) -> R + Sync) -> Vec<R> {
    let place = place();
    let run = |rank| member(Group::join_at(&open().open().unwrap(), rank, size, place, Never).unwrap());
    thread::scope(|scope| {
        let threads: Vec<_> = (0..size).rev().map(|rank| scope.spawn(move || run(rank))).collect();
        threads.into_iter().rev().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Even ranks block, and odd ones await. Wide values make long data cheap to check.
fn check_each(group: &mut Group, len: usize, root: usize) {
    let (rank, size, blocks) = (group.rank(), group.size(), group.rank().is_multiple_of(2));
    let of = |rank: usize| (0..len).map(move |place| (place as u128 + 1) << (4 * rank));
    let (own, mut all) = (Vec::from_iter(of(rank)), vec![0; size * len]);
    let (mut copies, mut sums) = (own.clone(), own.clone());
    if blocks {
        group.broadcast(&mut copies, root, Never).unwrap();
        group.barrier(Never).unwrap();
        group.all_reduce(&mut sums, AtomicOp::Sum, Never).unwrap();
        group.all_gather(&own, &mut all, Never).unwrap();
    } else {
        block_on(group.broadcast_async(&mut copies, root), None).unwrap();
        block_on(group.barrier_async(), None).unwrap();
        block_on(group.all_reduce_async(&mut sums, AtomicOp::Sum), None).unwrap();
        block_on(group.all_gather_async(&own, &mut all), None).unwrap();
    }
    let factor: u128 = (0..size).map(|rank| 1 << (4 * rank)).sum();
    assert!(copies.into_iter().eq(of(root)), "broadcast of {len} among {size}");
    assert!(sums.into_iter().eq(of(0).map(|value| value * factor)), "all-reduce of {len} among {size}");
    assert!(all.into_iter().eq((0..size).flat_map(of)), "all-gather of {len} among {size}");
}

#[test]
fn each_collective_works_for_any_size() {
    watched(|| {
        for size in [1, 2, 3, 4, 5, 6, 7, 8, 16] {
            let open = || builder(Transport::Shm).progress(Progress::Thread);
            job(size, open, |mut group| {
                for (len, root) in [(0, 0), (1, size - 1), (5, size / 2), (300, 1 % size)] {
                    check_each(&mut group, len, root);
                }
            });
        }
    });
}

#[test]
fn long_data_goes_in_pieces() {
    on_each_transport(|transport| {
        let open = || builder(transport).progress(Progress::Thread);
        job(2, open, |mut group| check_each(&mut group, 65_537, 1));
        job(3, open, |mut group| check_each(&mut group, 33_001, 1));
        job(4, open, |mut group| {
            let whole = b"seven b".repeat(400_000);
            let mut bytes = if group.rank() == 2 { whole.clone() } else { vec![0; whole.len()] };
            group.broadcast(&mut bytes, 2, Never).unwrap();
            assert!(bytes == whole);
        });
    });
}

#[test]
fn back_pressure_is_no_error() {
    watched(|| {
        let open = || builder(Transport::Shm).hook(Faults::new(1).busy(0.3)).progress(Progress::Thread);
        job(3, open, |mut group| [1, 2_000].map(|len| check_each(&mut group, len, 0)));
    });
}

#[test]
fn every_member_gets_the_same_bits() {
    watched(|| {
        let results = job(
            6,
            || builder(Transport::Shm),
            |mut group| {
                let mut random = fastrand::Rng::with_seed(group.rank() as u64);
                let mut bits = Vec::new();
                for (len, op) in
                    [(50, AtomicOp::Sum), (50, AtomicOp::Min), (50, AtomicOp::Product), (13_000, AtomicOp::Sum)]
                {
                    let mut values: Vec<f32> = (0..len).map(|_| (random.f32() * 20.0).exp()).collect();
                    values[0] = f32::from_bits(f32::NAN.to_bits() + group.rank() as u32);
                    values[1] = if group.rank().is_multiple_of(2) { 0.0 } else { -0.0 };
                    group.all_reduce(&mut values, op, Never).unwrap();
                    bits.extend(values.into_iter().map(f32::to_bits));
                }
                bits
            },
        );
        assert!(results.iter().all(|bits| *bits == results[0]));
    });
}

#[test]
fn each_operation_reduces() {
    use AtomicOp::*;
    watched(|| {
        let member = |mut group: Group| {
            let logical = [(LogicalOr, 1), (LogicalAnd, 1), (LogicalXor, 0)];
            for (op, right) in [(Min, -3), (Max, 127), (Sum, 124), (Product, -125), (Or, -1), (And, 125), (Xor, -126)]
                .into_iter()
                .chain(logical)
            {
                let mut value = [[-3i8, 127][group.rank()]];
                group.all_reduce(&mut value, op, Never).unwrap();
                assert_eq!(value, [right], "{op:?}");
            }
            let mut complex = [[[1.0, 2.0], [3.0, 4.0f64]][group.rank()]];
            group.all_reduce(&mut complex, Product, Never).unwrap();
            assert_eq!(complex, [[-5.0, 10.0]]);
        };
        job(2, || builder(Transport::Shm), member);
    });
}

#[test]
fn the_users_messages_pass_by_and_move_during_a_collective() {
    on_each_transport(|transport| {
        let member = |mut group: Group| {
            let (endpoint, other) = (group.endpoint().clone(), 1 - group.rank());
            assert_eq!(group.name(group.rank()), endpoint.name());
            if group.rank() == 0 {
                endpoint.receive(Buffer::zeroed(64)).try_post(0).unwrap();
                endpoint.receive(Buffer::zeroed(64)).tag(0).ignore(u64::MAX).try_post(0).unwrap();
                endpoint.send(group.address(other), Buffer::zeroed(1 << 20)).quiet().try_post(0).unwrap();
            } else {
                let message = endpoint.receive(Buffer::zeroed(1 << 20)).wait(Never).unwrap();
                assert_eq!(group.rank_of(message.source()), Some(other));
            }
            group.all_reduce(&mut [1u8], AtomicOp::Sum, Never).unwrap();
            assert!(group.rank() == 1 || endpoint.receive_queue().try_read().is_none());
            group.barrier(Never).unwrap();
        };
        job(2, || builder(transport), member);
    });
}

#[test]
fn calls_that_differ_fail_everywhere() {
    type Call = fn(&mut Group, bool) -> Result<(), GroupError>;
    let calls: [Call; 7] = [
        |group, odd| group.all_reduce(&mut vec![0u8; 1 + odd as usize], AtomicOp::Sum, Never),
        |group, odd| group.all_reduce(&mut vec![0u8; if odd { 1 << 20 } else { 9_000 }], AtomicOp::Sum, Never),
        |group, odd| group.all_reduce(&mut [0u8], if odd { AtomicOp::Max } else { AtomicOp::Sum }, Never),
        |group, odd| group.broadcast(&mut vec![0u8; 200_000], odd as usize, Never),
        |group, odd| match odd {
            true => group.all_reduce(&mut [0u32], AtomicOp::Sum, Never),
            false => group.all_reduce(&mut [0f32], AtomicOp::Sum, Never),
        },
        |group, odd| if odd { group.barrier(Never) } else { group.all_gather(&[0u8], &mut [0; 5], Never) },
        |group, odd| block_on(group.broadcast_async(&mut vec![0u8; 9_000 - odd as usize], 0), None),
    ];
    for transport in [Transport::Shm, Transport::Tcp] {
        watched(move || {
            for (number, call) in calls.into_iter().enumerate() {
                let member = |mut group: Group| {
                    let is_odd_one = group.rank() == number % 5;
                    let error = call(&mut group, is_odd_one).unwrap_err();
                    assert!(
                        matches!(error, GroupError::Mismatch { ranks, .. } if ranks.contains(&(number % 5))),
                        "{error}"
                    );
                    assert_eq!(group.barrier(Never).unwrap_err().to_string(), error.to_string());
                };
                job(5, || builder(transport).progress(Progress::Thread), member);
            }
        });
    }
}

#[test]
fn all_name_a_member_that_left_and_none_minds_until_it_is_needed() {
    on_each_transport(|transport| {
        for (size, len) in [(2, 1), (11, 1), (6, 1 << 17)] {
            let member = |mut group: Group| {
                let mut bytes = vec![1u8; len];
                group.broadcast(&mut bytes, 0, Never).unwrap();
                if group.rank() != size / 2 {
                    let error = group.all_reduce(&mut bytes, AtomicOp::Sum, Never).unwrap_err();
                    assert!(matches!(error, GroupError::Lost { rank, .. } if rank == size / 2), "{error}");
                }
            };
            job(size, || builder(transport), member);
        }
    });
}

#[test]
fn all_name_a_member_that_is_killed_in_a_collective() {
    const SIZE: usize = 6;
    let work = |transport, rank, place: &str, started: &dyn Fn()| {
        let mut group = Group::join_at(&builder(transport).open().unwrap(), rank, SIZE, place, Never).unwrap();
        let mut bytes = vec![1u8; 3 << 20];
        group.barrier(Never).unwrap();
        started();
        loop {
            if let Err(error) = group.broadcast(&mut bytes, 0, Never) {
                return error;
            }
        }
    };
    if is_child() {
        let line = std::io::stdin().lines().next().unwrap().unwrap();
        let (is_tcp, place) = line.split_once(' ').unwrap();
        let transport = if is_tcp == "true" { Transport::Tcp } else { Transport::Shm };
        panic!("{}", work(transport, 3, place, &|| eprintln!("started")));
    }
    for transport in [Transport::Shm, Transport::Tcp] {
        watched(move || {
            let (mut victim, place) = (
                child("groups::all_name_a_member_that_is_killed_in_a_collective").spawn().unwrap(),
                place().to_string(),
            );
            writeln!(victim.stdin.as_ref().unwrap(), "{} {place}", transport == Transport::Tcp).unwrap();
            thread::scope(|scope| {
                for rank in (0..SIZE).filter(|&rank| rank != 3) {
                    let place = &place;
                    scope.spawn(move || {
                        let error = work(transport, rank, place, &|| ());
                        assert!(matches!(error, GroupError::Lost { rank: 3, .. }), "rank {rank}: {error}");
                    });
                }
                assert!(BufReader::new(victim.stderr.take().unwrap()).lines().any(|line| line.unwrap() == "started"));
                thread::sleep(BRIEFLY);
                victim.kill().unwrap();
                victim.wait().unwrap();
            });
        });
    }
}

#[test]
fn a_member_that_gives_up_is_named_and_its_slice_is_its_own_again() {
    // A forgotten future leaks what it holds, so that way has a process to itself.
    if !is_child() {
        let mut command = child("groups::a_member_that_gives_up_is_named_and_its_slice_is_its_own_again");
        let output = command.env("ASAN_OPTIONS", "detect_leaks=0").output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    for &way in if is_child() { &["forget"][..] } else { &["drop", "deadline", "argument"] } {
        watched(move || {
            let given_up = Barrier::new(4);
            let member = |mut group: Group| {
                let mut bytes = vec![1u8; 200_000];
                if group.rank() == 1 {
                    match way {
                        "deadline" => _ = group.broadcast(&mut bytes, 0, Duration::ZERO).unwrap_err(),
                        "argument" => _ = group.broadcast(&mut bytes, 4, Never).unwrap_err(),
                        _ => {
                            let mut future = pin!(mem::ManuallyDrop::new(group.broadcast_async(&mut bytes, 0)));
                            // SAFETY: the future stays where it is, and is not used after its drop.
                            unsafe {
                                let place = future.as_mut().get_unchecked_mut();
                                let pinned = std::pin::Pin::new_unchecked(&mut **place);
                                assert!(pinned.poll(&mut Context::from_waker(Waker::noop())).is_pending());
                                if way == "drop" {
                                    mem::ManuallyDrop::drop(place);
                                }
                            }
                        }
                    }
                    bytes.fill(7);
                    given_up.wait();
                    group.barrier(Never).unwrap_err();
                    given_up.wait();
                    assert!(bytes.iter().all(|&byte| byte == 7));
                    return;
                }
                given_up.wait();
                // Rank 1 may have done its whole part in the first.
                let error = group.broadcast(&mut bytes, 0, Never).and_then(|()| group.barrier(Never)).unwrap_err();
                given_up.wait();
                match (way, &error) {
                    ("deadline", GroupError::TimedOut { rank: 1, awaited: 0, .. }) => {}
                    ("drop" | "forget" | "argument", GroupError::Abandoned { rank: 1, .. }) => {}
                    _ => panic!("{way}: {error}"),
                }
            };
            job(4, || builder(Transport::Shm).progress(Progress::Thread), member);
        });
    }
}

/// Tries until rank 0 listens.
fn visit(domain: &Domain, rank: usize, size: usize, place: SocketAddr) -> GroupError {
    let errors = std::iter::repeat_with(|| Group::join_at(domain, rank, size, place, Duration::ZERO).unwrap_err());
    let is_early = |error: &GroupError| matches!(error, GroupError::Absent { ranks, .. } if ranks == &[0]);
    errors.inspect(|_| thread::sleep(Duration::from_millis(2))).find(|error| !is_early(error)).unwrap()
}

#[test]
fn those_who_came_learn_who_did_not_and_strangers_are_turned_away() {
    watched(|| {
        let place = place();
        let alone = Group::join_at(&usual(), 1, 2, place, Duration::ZERO).unwrap_err();
        assert_eq!(alone.to_string(), "rank 0 did not join the group in time");
        assert!(matches!(Group::join_at(&usual(), 2, 2, place, Never), Err(GroupError::Launch(_))));

        let host = thread::spawn(move || Group::join_at(&usual(), 0, 4, place, Never).unwrap_err());
        assert!(visit(&usual(), 1, 3, place).to_string().ends_with("rank 0 was given the size 4"));
        let keyed = builder(Transport::Shm).job_key("another job's").open().unwrap();
        assert!(matches!(visit(&keyed, 1, 4, place), GroupError::Lost { rank: 0, fault: Fault::WrongJobKey, .. }));
        for error in [visit(&usual(), 2, 4, place), host.join().unwrap()] {
            assert_eq!(error.to_string(), "rank 1, rank 3 did not join the group in time");
        }
    });
}

/// The part of a process that a launcher has started.
fn report_joining() {
    let patience = if std::env::var_os("PMI_PORT").is_some() { Duration::ZERO } else { PATIENCE };
    match Group::join(&usual(), patience) {
        Ok(group) => eprint!("rank {} of {}", group.rank(), group.size()),
        Err(error) => eprint!("{error}"),
    }
}

fn launch(test: &str, variables: &[(&str, &str)]) -> process::Child {
    child(test).envs(variables.iter().copied()).spawn().unwrap()
}

fn report(process: process::Child) -> String {
    String::from_utf8(process.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
fn the_launchers_variables_decide() {
    const TEST: &str = "groups::the_launchers_variables_decide";
    if is_child() {
        return report_joining();
    }
    for (variables, expected) in [
        (&[][..], "rank 0 of 1"),
        (&[("SLURM_NTASKS", "4"), ("SLURM_PROCID", "0")], "rank 0 of 1"),
        (&[("SLURM_STEP_NUM_TASKS", "4"), ("SLURM_PROCID", "1")], "use srun --mpi=pmi2, or set MASTER_ADDR"),
        (&[("OMPI_COMM_WORLD_SIZE", "4"), ("OMPI_COMM_WORLD_RANK", "1")], "use MPICH's mpiexec"),
        (&[("WORLD_SIZE", "2")], "WORLD_SIZE is set, but RANK is not"),
        (&[("WORLD_SIZE", "2"), ("RANK", "-1")], "RANK is \"-1\""),
        (&[("PMI_FD", "999"), ("PMI_RANK", "0"), ("PMI_SIZE", "2")], "PMI_FD is 999"),
    ] {
        let said = report(launch(TEST, variables));
        assert!(said.contains(expected), "{said}");
    }

    let store = TcpListener::bind(place()).unwrap();
    let host = store.local_addr().unwrap().ip().to_string();
    let torchrun = [("WORLD_SIZE", "2"), ("MASTER_ADDR", &host), ("MASTER_PORT", "7015"), ("PMI_FD", "999")];
    let members = ["1", "0"].map(|rank| launch(TEST, &[&torchrun[..], &[("RANK", rank)]].concat()));
    assert_eq!(members.map(report), ["rank 1 of 2", "rank 0 of 2"]);
}

/// The answers are worded as those of Slurm's `pmi2` plug-in, after MPICH's greeting.
#[test]
fn version_1_over_pmi_names_the_absent() {
    if is_child() {
        return report_joining();
    }
    let launcher = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = launcher.local_addr().unwrap().to_string();
    let member = launch("groups::version_1_over_pmi_names_the_absent", &[("PMI_PORT", &port), ("PMI_ID", "1")]);
    let (socket, _) = launcher.accept().unwrap();
    let mut requests = BufReader::new(&socket).lines();
    for (request, answer) in [
        ("initack pmiid=1", "cmd=initack\ncmd=set size=3\ncmd=set rank=1\ncmd=set debug=0\n"),
        ("init pmi_version=1 pmi_subversion=1", "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1\n"),
        ("get_my_kvsname", "cmd=my_kvsname rc=0 kvsname=77.0\n"),
        ("barrier_in", ""),
        ("publish_name service=ringfab1-77.0-1-1 port=waiting", "cmd=publish_result info=ok\n"),
        ("lookup_name service=ringfab1-77.0-1-0", "cmd=lookup_result info=ok port=waiting\n"),
        ("lookup_name service=ringfab1-77.0-1-1", "cmd=lookup_result info=ok port=waiting\n"),
        ("lookup_name service=ringfab1-77.0-1-2", "cmd=lookup_result info=fail\n"),
        ("finalize", "cmd=finalize_ack rc=0\n"),
    ] {
        assert_eq!(requests.next().unwrap().unwrap(), format!("cmd={request}"));
        (&socket).write_all(answer.as_bytes()).unwrap();
    }
    assert_eq!(report(member), "rank 2 did not join the group in time");
}

#[test]
fn a_deadline_ends_a_call_while_a_stopped_neighbour_is_owed_bytes() {
    watched(|| {
        let (stopped, is_over) = (Barrier::new(2), Barrier::new(2));
        let member = |mut group: Group| {
            let mut bytes = vec![0u8; 8 << 20];
            if group.rank() == 1 {
                // It takes part in the butterfly, and then no longer moves.
                let mut call = Box::pin(group.broadcast_async(&mut bytes, 0));
                for _ in 0..4 {
                    _ = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                    thread::sleep(BRIEFLY / 10);
                }
                stopped.wait();
                is_over.wait();
            } else {
                let outcome = group.broadcast(&mut bytes, 0, 2 * BRIEFLY).and_then(|()| group.barrier(BRIEFLY));
                drop(bytes);
                stopped.wait();
                is_over.wait();
                assert!(matches!(outcome, Err(GroupError::TimedOut { rank: 0, awaited: 1, .. })), "{outcome:?}");
            }
        };
        job(2, || builder(Transport::Tcp).linger(10 * PATIENCE), member);
    });
}
