//! Runs every example, as `cargo test` has built it, and checks what it prints.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

const RANK: &str = "[1111, 2222, 3333, 4444, 5555, 6666, 7777, 8888]";

fn expected_output(example: &str) -> String {
    match example {
        "all_reduce" => (0..4).map(|rank| format!("rank {rank}: {RANK}\n")).collect(),
        "connected" => "version 0: please upgrade\nversion 1: welcome\nQUIET WORDS\nthe client hung up\n".into(),
        "counter_threshold" => "100 messages arrived, and their sum is 5050\n".into(),
        "epoll_loop" => "the queue brought a message\nthe pipe brought a line\n".into(),
        "hello" => "hello from the child\n".into(),
        "key_value" => "Kenya: Nairobi\nChile: Santiago\nAtlantis: not found\n\
            write: the target's region does not allow this access\n"
            .into(),
        "poll_set" => "sent 3, received one two three\n".into(),
        "spmd" => "1 rank agrees\n".into(),
        "tensor_server" => ["messages", "reads", "TcpStream"]
            .map(|way| format!("{way}: 4 clients got 8 tensors intact, beside one stopped and one killed\n"))
            .concat(),
        "tokio_echo" => "400 of 400 echoes came back intact\n".into(),
        _ => panic!("the example {example} has no expected output"),
    }
}

fn run_all(transports: &str) {
    let built = env::current_exe().unwrap().parent().unwrap().with_file_name("examples");
    // scripts/ordinary-user runs a copy.
    let root = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let sources = fs::read_dir(Path::new(&root).join("examples")).unwrap();
    let sources = sources.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("rs".as_ref()));
    let examples: Vec<_> = sources.map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned()).collect();
    assert!(examples.len() >= 8);
    // `offload` and `dma` need their devices, so the firmware stage runs them.
    for example in examples.into_iter().filter(|example| example != "offload" && example != "dma") {
        let program = built.join(&example);
        assert!(program.exists(), "{example} is not built: run `cargo test`, or `cargo build --examples` first");
        let size = (example == "tensor_server").then_some("8");
        let output = Command::new("timeout")
            .arg("120")
            .arg(program)
            .args(size)
            .env("FI_RINGFAB_IFACE", "lo")
            .env("FI_RINGFAB_TRANSPORTS", transports)
            .output()
            .unwrap();
        assert!(output.status.success(), "{example}: {output:?}");

        let (printed, expected) = (String::from_utf8(output.stdout).unwrap(), expected_output(&example));
        let [mut printed, mut expected] = [&printed, &expected].map(|text| text.lines().collect::<Vec<_>>());
        if example == "epoll_loop" {
            // Its two sources may be ready in either order.
            printed.sort_unstable();
            expected.sort_unstable();
        }
        assert_eq!(printed, expected, "{example}");
    }
}

#[test]
fn over_shared_memory() {
    run_all("shm");
}

#[test]
fn over_tcp() {
    run_all("tcp");
}
