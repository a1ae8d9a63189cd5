//! The shared memory of many local ranks that all talk.

mod support;

use ringfab_core::link::{Link, Transport};
use ringfab_drivers::HostLink;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::{Node, finish_opening};

/// Each page counts once, however often it is mapped.
fn shared_kib() -> usize {
    let report = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = report.lines().find_map(|line| line.strip_prefix("Pss_Shmem:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// A rank's share, once every link has been filled to the brim.
fn kib_for_each_of(ranks: usize) -> usize {
    let mut nodes: Vec<_> = (0..ranks).map(|_| Node::new(Transport::Shm)).collect();
    let mut links: Vec<HostLink> = Vec::new();
    for (from, to) in (0..ranks).flat_map(|from| (0..from).map(move |to| (from, to))) {
        let name = nodes[to].name();
        let (mut near, mut far) = (nodes[from].try_dial(name).unwrap(), nodes[to].next_link());
        finish_opening(&mut near, &mut far);
        links.extend([near, far]);
    }
    let mut bytes = vec![1; 1 << 20];
    let fill =
        |link: &mut HostLink| link.write(&[], &bytes) + (0..).take_while(|_| link.write_whole(b"x", &[])).count();
    let lens: Vec<_> = links.iter_mut().map(fill).collect();
    for (index, link) in links.iter_mut().enumerate() {
        assert!(lens[index ^ 1] > 12_000 && link.read(&mut bytes) == Ok(lens[index ^ 1]));
    }
    shared_kib() / ranks
}

#[test]
fn shared_memory_grows_with_the_ranks_and_not_their_pairs() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: Some(5000), maximum: most }).unwrap();
    let [few, many, most] = [8, 32, 64].map(kib_for_each_of);
    println!("a rank has {few} KiB among 8, {many} KiB among 32 and {most} KiB among 64");
    assert!(few > 500 && many <= 2 * few && 64 * most <= 128 << 10);
}
