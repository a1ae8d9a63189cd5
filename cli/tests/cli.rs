//! The `ringfab` program, as a user runs it.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

fn ringfab(arguments: &str) -> Command {
    // scripts/ordinary-user runs a copy.
    let program = std::env::var_os("CARGO_BIN_EXE_ringfab").unwrap_or(env!("CARGO_BIN_EXE_ringfab").into());
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).env("FI_RINGFAB_IFACE", "lo").env_remove("FI_RINGFAB_TRANSPORTS");
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Its output is small enough for the pipes.
fn finish(mut child: Child) -> Output {
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() {
        if start.elapsed() > Duration::from_secs(120) {
            child.kill().unwrap();
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    child.wait_with_output().unwrap()
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = finish(command.spawn().unwrap());
    assert!(output.status.success() && output.stderr.is_empty(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_one_line(output: Output, expected: &str) {
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{expected}: {complaint}");
    assert!(complaint.starts_with("ringfab: ") && complaint.lines().count() == 1, "{complaint}");
    assert!(complaint.contains(expected), "{complaint:?} lacks {expected:?}");
}

#[track_caller]
fn fails(command: &mut Command, expected: &str) {
    assert_one_line(finish(command.spawn().unwrap()), expected);
}

/// The transport and size of each row, whose figures must make sense.
#[track_caller]
fn rows(arguments: &str) -> Vec<String> {
    let report: Value =
        serde_json::from_str(&succeeds(&mut ringfab(&format!("pingpong --json --time 0.02 {arguments}")))).unwrap();
    let describe = |row: &Value| {
        let figure = |name: &str| row[name].as_f64().unwrap();
        assert!(0.0 < figure("median_us") && figure("median_us") <= figure("p99_us"), "{row}");
        assert!(figure("messages_per_second") > 0.0 && figure("round_trips") >= 1.0, "{row}");
        assert!((figure("bytes_per_second") - figure("messages_per_second") * figure("size")).abs() < 1.0, "{row}");
        format!("{} {}", row["transport"].as_str().unwrap(), row["size"])
    };
    report["results"].as_array().unwrap().iter().map(describe).collect()
}

struct Server {
    process: Child,
    address: String,
}

impl Server {
    fn start(arguments: &str) -> Self {
        let mut process = ringfab(&format!("pingpong --listen 127.0.0.1:0 {arguments}")).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        Self { process, address: line.trim().strip_prefix("listening on ").unwrap().into() }
    }

    /// Clock ticks of CPU time so far.
    fn cpu_time(&self) -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    fn wait_until_busy(&self) {
        let (start, before) = (Instant::now(), self.cpu_time());
        while self.cpu_time() < before + 5 {
            assert!(start.elapsed() < Duration::from_secs(60));
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn the_default_run_prints_both_transports_and_the_baseline() {
    let table = succeeds(&mut ringfab("pingpong --time 0.02"));
    for heading in ["median", "p99", "messages/s", "MB/s", "times its latency"] {
        assert!(table.contains(heading), "{table}");
    }
    for transport in ["tcp ", "shm ", "bare-tcp "] {
        let rows: Vec<_> = table.lines().filter(|line| line.starts_with(transport) && line.contains("B  ")).collect();
        assert!(rows.len() == 7 && rows[0].contains(" 8 B ") && rows[6].contains(" 1 MiB "), "{table}");
    }
}

#[test]
fn every_way_to_wait_works_on_both_transports() {
    for wait in ["spin", "block", "epoll", "counter", "pollset"] {
        let rows = rows(&format!("--wait {wait} --size 0,200K"));
        assert_eq!(rows, ["tcp 0", "tcp 204800", "bare-tcp 204800", "shm 0", "shm 204800"]);
    }
}

#[test]
fn one_sided_operations_are_measured() {
    for op in ["write", "read"] {
        assert_eq!(rows(&format!("--op {op} --size 9,1M")), ["tcp 9", "tcp 1048576", "shm 9", "shm 1048576"]);
    }
    assert_eq!(rows("--op atomic --wait counter"), ["tcp 8", "shm 8"]);
}

#[test]
fn stats_prints_the_table_of_the_hook() {
    let text = succeeds(&mut ringfab("pingpong --stats --transport shm --size 8 --time 0.02"));
    let (_, stats) = text.split_once("stats for shm").unwrap();
    assert!(stats.contains("transport shm") && !stats.contains("transport tcp"), "{text}");
}

#[test]
fn the_environment_narrows_the_transports() {
    let table = succeeds(ringfab("pingpong --size 8 --time 0.02").env("FI_RINGFAB_TRANSPORTS", "shm"));
    assert!(table.contains("\nshm ") && !table.contains("tcp"), "{table}");
}

#[test]
fn a_server_serves_clients_at_once_and_in_turn_and_then_sleeps() {
    let server = Server::start("");
    std::thread::scope(|scope| {
        for (arguments, count) in [("--size 8,64K", 4), ("--size 1M,1", 4), ("--op write --size 100", 2)] {
            let address = &server.address;
            scope.spawn(move || assert_eq!(rows(&format!("{address} {arguments}")).len(), count));
        }
    });
    assert_eq!(rows(&format!("{} --size 8", server.address)), ["tcp 8", "shm 8"]);
    std::thread::sleep(Duration::from_millis(200));
    let before = server.cpu_time();
    std::thread::sleep(Duration::from_millis(500));
    assert!(server.cpu_time() - before <= 2);
}

#[test]
fn a_transport_that_does_not_reach_the_server_is_skipped_unless_it_was_named() {
    let server = Server::start("--transport tcp");
    assert_eq!(rows(&format!("{} --size 8", server.address)), ["tcp 8"]);
    fails(&mut ringfab(&format!("pingpong {} --transport shm", server.address)), "over shm");
}

#[test]
fn a_server_that_dies_is_reported() {
    for transport in ["tcp", "shm"] {
        let server = Server::start("");
        let client =
            ringfab(&format!("pingpong {} --time 100 --transport {transport}", server.address)).spawn().unwrap();
        server.wait_until_busy();
        drop(server);
        assert_one_line(finish(client), &format!("over {transport}"));
    }
}

#[test]
fn a_server_outlives_a_killed_client() {
    let server = Server::start("");
    let mut client = ringfab(&format!("pingpong {} --time 100 --size 1M", server.address)).spawn().unwrap();
    server.wait_until_busy();
    client.kill().and_then(|()| client.wait()).unwrap();
    assert_eq!(rows(&format!("{} --size 1M", server.address)), ["tcp 1048576", "shm 1048576"]);
}

#[test]
fn a_wrong_flag_gets_one_line() {
    for (arguments, expected) in [
        ("pingpong --frobnicate", "'--frobnicate'"),
        ("pongping", "'pongping'"),
        ("pingpong --transport pigeon", "tcp, shm, verbs"),
        ("pingpong --wait forever", "spin, block, epoll, counter, pollset"),
        ("pingpong --op erase", "send, write, read, atomic"),
        ("pingpong --size", "--size"),
        ("pingpong --size -1", "from 0 to 64M"),
        ("pingpong --size 65M", "from 0 to 64M"),
        ("pingpong --size 99999999999999999999", "from 0 to 64M"),
        ("pingpong --size 8X", "from 0 to 64M"),
        ("pingpong --time 0", "from 0.001 to 3600"),
        ("pingpong --time NaN", "from 0.001 to 3600"),
        ("pingpong --op atomic --size 16", "can only be 8"),
        ("pingpong 127.0.0.1", "HOST:PORT"),
        ("pingpong 127.0.0.1:0", "port 0"),
        ("pingpong --listen 127.0.0.1:0 127.0.0.1:1", "cannot be used with"),
        ("pingpong --window /no/such/file", "/no/such/file"),
        ("pingpong --window /no/such/file --transport tcp", "cannot be used with"),
    ] {
        fails(&mut ringfab(arguments), expected);
    }
}

#[test]
fn a_wrong_setting_gets_one_line() {
    for command in ["info", "pingpong --transport tcp"] {
        for name in ["FI_RINGFAB_TRANSPORTS", "FI_RINGFAB_HOOKS", "FI_RINGFAB_PORTS"] {
            fails(ringfab(command).env(name, "nonsense"), name);
        }
    }
    fails(ringfab("pingpong --transport verbs").env("FI_RINGFAB_VERBS_DEVICE", "absent"), "verbs is unavailable");
}

#[test]
fn a_port_in_use_and_an_absent_peer_get_one_line() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    fails(&mut ringfab(&format!("pingpong --listen {address}")), "in use");
    drop(taken);
    fails(&mut ringfab(&format!("pingpong {address}")), "nothing listens");
}

#[test]
fn info_lists_what_there_is_and_why_not_but_no_secret() {
    let text = succeeds(ringfab("info").env("FI_RINGFAB_KEY", "open sesame").env("FI_RINGFAB_TRANSPORTS", "tcp"));
    for expected in
        ["tcp     available", "shm     unavailable: ", "127.0.0.1/8", "capabilities: ", "pending operations"]
    {
        assert!(text.contains(expected), "{text} lacks {expected:?}");
    }
    assert!(text.contains("FI_RINGFAB_KEY (set)") && !text.contains("sesame"));
}

#[test]
fn info_says_what_would_be_chosen_and_why() {
    let text = succeeds(&mut ringfab("info"));
    for expected in ["127.0.0.1 on lo: it is the first that FI_RINGFAB_IFACE=lo allows", "same host       shm: "] {
        assert!(text.contains(expected), "{text} lacks {expected:?}");
    }
    let text =
        succeeds(ringfab("info --json").env("FI_RINGFAB_KEY", "open sesame").env("FI_RINGFAB_TRANSPORTS", "tcp"));
    let info: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(info["chosen"]["address"]["ip"], "127.0.0.1");
    assert_eq!(info["chosen"]["same_host"]["transport"], "tcp");
    assert!(info["chosen"]["other_hosts"]["reason"].as_str().unwrap().contains("loopback"));
    let shm = info["transports"].as_array().unwrap().iter().find(|it| it["name"] == "shm").unwrap();
    assert!(shm["available"] == false && shm["reason"].is_string());
    assert_eq!(info["endpoints"][0]["capabilities"][1], "tagged");
    assert_eq!(info["limits"]["peer_timeout_seconds"], 30.0);
    assert!(text.contains("FI_RINGFAB_KEY") && !text.contains("sesame"));
}

/// The endpoint is opened before its window, so only a user who may open it hears of the file.
#[test]
fn a_window_needs_no_privileged_port() {
    fails(&mut ringfab("pingpong --window /no/such/file"), "No such file");
}
