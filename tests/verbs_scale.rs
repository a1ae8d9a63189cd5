//! One process with 200 peers on a Soft-RoCE device, for the guest of `scripts/test verbs`. The peers are the endpoints of
//! a second process, so that what is pinned here is one side's alone.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use ringfab::{Buffer, Domain, Endpoint, Progress, Transport};

const PEERS: usize = 200;
/// Three buffers, which is more than a peer has credit for at first.
const LEN: usize = 20_000;
const PATIENCE: Duration = Duration::from_secs(120);
const SERVER: &str = "RINGFAB_TEST_SERVER";

/// TCP is allowed, so a link that lacked locked memory would show by its transport.
fn domain() -> Domain {
    Domain::builder().transports([Transport::Tcp, Transport::Verbs]).progress(Progress::Manual).open().unwrap()
}

fn endpoint(domain: &Domain) -> Endpoint {
    domain.endpoint().bind(([192, 0, 2, 1], 0)).open().unwrap()
}

fn pinned_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix("VmPin:")?.trim().strip_suffix(" kB")?.parse().ok()).unwrap()
}

/// Each peer sends back what it is sent.
fn echo(server: SocketAddr) {
    let domain = domain();
    let peers: Vec<_> = (0..PEERS).map(|_| endpoint(&domain)).collect();
    peers.iter().for_each(|peer| println!("peer {}", peer.name()));
    for peer in &peers {
        let message = peer.receive(Buffer::zeroed(LEN)).wait(PATIENCE).unwrap();
        peer.send(peer.insert(server).unwrap(), message.bytes().to_vec()).wait(PATIENCE).unwrap();
    }
    peers[0].receive(Buffer::zeroed(8)).wait(PATIENCE).unwrap();
}

#[test]
fn two_hundred_peers_fit_8_mib_of_locked_memory() {
    assert!(env::var_os("RINGFAB_TEST_GUEST").is_some(), "this test belongs to `scripts/test verbs`");
    if let Ok(server) = env::var(SERVER) {
        return echo(server.parse().unwrap());
    }
    let server = endpoint(&domain());
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--nocapture", "-q"]).env(SERVER, server.name().to_string()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let names = lines.by_ref().filter_map(|line| line.strip_prefix("peer ")?.parse::<SocketAddr>().ok());
    let peers: Vec<_> = names.take(PEERS).map(|name| server.insert(name).unwrap()).collect();

    let mut pinned = Vec::new();
    for (index, &peer) in peers.iter().enumerate() {
        server.send(peer, vec![index as u8; LEN]).wait(PATIENCE).unwrap();
        assert!(server.receive(Buffer::zeroed(LEN)).wait(PATIENCE).unwrap().bytes() == [index as u8; LEN]);
        pinned.push(pinned_kib());
    }
    let on_verbs = peers.iter().filter(|&&peer| server.peer_transport(peer) == Some(Transport::Verbs)).count();
    println!("{on_verbs} peers on verbs: VmPin is {} KiB, and was {} KiB with two", pinned[PEERS - 1], pinned[1]);
    assert_eq!(on_verbs, PEERS);
    assert!((1..8192).contains(&pinned[PEERS - 1]));
    server.send(peers[0], "goodbye").wait(PATIENCE).unwrap();
    assert!(child.wait().unwrap().success());
}
