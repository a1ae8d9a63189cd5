//! The DPU firmware in QEMU against a Linux host. `scripts/test firmware` builds both sides and runs this.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ringfab::pingpong::{Kind, Tag, fill, is_intact};
use ringfab::{Addr, Buffer, CompletionQueue, DmaMemory, Domain, Endpoint, Fault, Remote, Transport, WindowSettings};

const PATIENCE: Duration = Duration::from_secs(60);

macro_rules! cases {
    ($($module:ident: $image:literal on $target:literal => $($case:ident),+;)*) => {$(
        mod $module {$(
            #[test]
            fn $case() {
                super::$case(&super::Board::new($target, $image));
            }
        )+}
    )*};
}

cases! {
    riscv32_window: "window" on "riscv32imac-unknown-none-elf" => every_size, command_line, restart, host_first, garbage;
    aarch64_window: "window" on "aarch64-unknown-none" => every_size, command_line, restart, host_first, garbage;
    riscv32_tcp: "tcp" on "riscv32imac-unknown-none-elf" => every_size, command_line, restart;
    aarch64_tcp: "tcp" on "aarch64-unknown-none" => every_size, command_line, restart;
    riscv32_offload: "offload" on "riscv32imac-unknown-none-elf" => offload;
    aarch64_offload: "offload" on "aarch64-unknown-none" => offload;
    riscv32_dma: "dma" on "riscv32imac-unknown-none-elf" => dma, device_reset_in_a_transfer, host_reset_in_a_transfer;
    aarch64_dma: "dma" on "aarch64-unknown-none" => dma, device_reset_in_a_transfer, host_reset_in_a_transfer;
}

/// A file in the directory that the stage built into.
fn built(path: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(path)
}

/// An image, and the way to it, which outlasts a reset.
struct Board {
    image: PathBuf,
    /// A forwarded port, or the name of the window.
    address: SocketAddr,
    window: Option<PathBuf>,
    /// What the board's DMA engine reaches.
    host_memory: Option<PathBuf>,
}

impl Board {
    fn new(target: &str, image: &str) -> Self {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let window = (image != "tcp").then(|| built(&format!("tmp/window-{}-{}", std::process::id(), address.port())));
        window.iter().for_each(|path| fs::write(path, vec![0; 1 << 20]).unwrap());
        // A free port would not do for a window: the host could be given the same one, and send to itself.
        let address = if window.is_some() { SocketAddr::from((Ipv4Addr::LOCALHOST, 1)) } else { address };
        let host_memory = window.as_ref().filter(|_| image == "dma").map(|path| path.with_extension("host"));
        host_memory.iter().for_each(|path| fs::write(path, vec![0; 4 << 20]).unwrap());
        Self { image: built(&format!("firmware/{target}/release/{image}")), address, window, host_memory }
    }

    fn boot(&self) -> Running {
        let mut qemu = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/firmware/qemu"));
        match &self.window {
            Some(path) => qemu.arg(&self.image).arg("--window").arg(path),
            None => qemu.arg(&self.image).arg("--forward").arg(self.address.port().to_string()),
        };
        self.host_memory.iter().for_each(|path| _ = qemu.arg("--host-memory").arg(path));
        let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(qemu.stdout.take().unwrap()), channel());
        let echoed = output.lines().map_while(Result::ok).inspect(|line| println!("device: {line}"));
        thread::spawn(move || { echoed }.try_for_each(|line| sender.send(line)));
        let running = Running { qemu, lines };
        running.says("ready");
        running
    }

    fn host(&self) -> Host {
        self.host_with(|window| window)
    }

    fn host_with(&self, change: impl FnOnce(WindowSettings) -> WindowSettings) -> Host {
        let domain = Domain::builder().transports(Transport::Tcp).open().unwrap();
        let queue = domain.completion_queue(4).unwrap();
        let mut builder = domain.endpoint().queue(&queue).bind((Ipv4Addr::LOCALHOST, 0));
        if let Some(path) = &self.window {
            builder = builder.window(change(WindowSettings::new(path, self.address)));
        }
        let endpoint = builder.open().unwrap();
        Host { device: endpoint.insert(self.address).unwrap(), endpoint, queue }
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        self.window.iter().chain(&self.host_memory).for_each(|path| _ = fs::remove_file(path));
    }
}

/// Dropping it cuts the power.
struct Running {
    qemu: Child,
    lines: Receiver<String>,
}

impl Running {
    fn says(&self, line: &str) {
        assert_eq!(self.lines.recv_timeout(PATIENCE).as_deref(), Ok(line));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.qemu.kill(), self.qemu.wait());
    }
}

struct Host {
    endpoint: Endpoint,
    queue: CompletionQueue,
    device: Addr,
}

impl Host {
    /// A wrong echo is a panic, not an error.
    fn ping(&self, len: usize) -> Result<(), Fault> {
        let (mut payload, number) = (Buffer::zeroed(len), len as u32);
        fill(&mut payload, number);
        let [ping, pong] = [Kind::Ping, Kind::Pong].map(|kind| Tag::new(kind, number).encode());
        let receive =
            self.endpoint.receive(Buffer::zeroed(len)).from(self.device).tag(pong).post(pong, PATIENCE).unwrap();
        self.endpoint.send(self.device, payload).tag(ping).post(ping, PATIENCE).unwrap();
        let mut fault = None;
        for _ in [ping, pong] {
            let done = self.queue.read(PATIENCE).unwrap();
            fault = fault.or(done.fault());
            if fault.is_some() {
                self.endpoint.cancel(receive);
            } else if done.context() == pong {
                assert!(done.len() == len && is_intact(done.bytes(), number), "{len} bytes came back damaged");
            }
        }
        fault.map_or(Ok(()), Err)
    }

    /// Pings until that fails, and says why it did.
    fn fault(&self) -> Fault {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.ping(20_000) {
                Ok(()) => assert!(Instant::now() < deadline, "the host noticed nothing"),
                Err(fault) => return fault,
            }
        }
    }
}

/// Runs a program to its end, and returns what it printed.
fn run(program: &str, arguments: &[&str]) -> String {
    let output = Command::new("timeout").arg("120").arg(built(program)).args(arguments).output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn every_size(board: &Board) {
    let (_device, host) = (board.boot(), board.host());
    let edges = (7..=16).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
    for len in (0..=64).chain(edges).filter(|&len| len <= 64 << 10) {
        host.ping(len).unwrap();
    }
}

/// One client after another, more of them than the device has room for at once.
fn command_line(board: &Board) {
    let (_device, address) = (board.boot(), board.address.to_string());
    let link = match &board.window {
        Some(path) => vec!["--window", path.to_str().unwrap()],
        None => vec!["--transport", "tcp", &address],
    };
    for (op, sizes, rows) in [
        ("send", "0,8,4096,65536", 4),
        ("write", "65536", 1),
        ("read", "65536", 1),
        ("atomic", "8", 1),
        ("send", "1", 1),
    ] {
        let flags = ["pingpong", "--json", "--time", "0.02", "--op", op, "--size", sizes];
        assert_eq!(run("debug/ringfab", &[&flags, &link[..]].concat()).matches("median_us").count(), rows);
    }
}

/// The same endpoint sees an error, and then a working link.
fn restart(board: &Board) {
    let (device, host) = (board.boot(), board.host());
    host.ping(8).unwrap();
    let _device = thread::scope(|scope| {
        let reset = scope.spawn(move || {
            thread::sleep(Duration::from_millis(200));
            drop(device);
            board.boot()
        });
        let fault = host.fault();
        assert!(matches!(fault, Fault::Reset | Fault::Refused | Fault::Unreachable), "{fault}");
        reset.join().unwrap()
    });
    host.ping(64 << 10).unwrap();
}

fn host_first(board: &Board) {
    let host = board.host();
    thread::scope(|scope| {
        let device = scope.spawn(|| {
            thread::sleep(Duration::from_millis(200));
            board.boot()
        });
        let result = host.ping(100);
        let _device = device.join().unwrap();
        // On a slow machine the dial may have given up before the firmware was ready.
        assert_eq!(if result == Err(Fault::Unreachable) { host.ping(100) } else { result }, Ok(()));
    });
}

/// The window is overwritten under both sides. Neither crashes, and they link up again.
fn garbage(board: &Board) {
    let (_device, host) = (board.boot(), board.host());
    host.ping(8).unwrap();
    let mut garbage = vec![0; 1 << 20];
    fill(&mut garbage, 1);
    fs::File::options().write(true).open(board.window.as_ref().unwrap()).unwrap().write_all_at(&garbage, 0).unwrap();
    host.fault();
    assert!((0..3).any(|_| host.ping(64 << 10).is_ok()));
}

fn offload(board: &Board) {
    let device = board.boot();
    for _host in 0..2 {
        let printed = run("debug/examples/offload", &[board.window.as_ref().unwrap().to_str().unwrap()]);
        assert_eq!(printed, [1, 8, 64].map(|blocks| format!("the sum of {blocks} blocks is right\n")).concat());
        (0..3).for_each(|_| device.says("result sent"));
    }
}

fn dma(board: &Board) {
    let (_device, paths) = (board.boot(), [&board.window, &board.host_memory].map(|path| path.as_ref().unwrap()));
    let printed = run("debug/examples/dma", &paths.map(|path| path.to_str().unwrap()));
    assert_eq!(printed.matches("the data is right").count(), 3, "{printed}");
}

const DMA_LEN: usize = 256 << 10;
const STALLS_AT: usize = 100_000;

#[allow(unsafe_code)]
fn dma_host(board: &Board) -> (Host, DmaMemory) {
    let file = fs::File::options().read(true).write(true).open(board.host_memory.as_ref().unwrap()).unwrap();
    // SAFETY: the board finds the file at that address, and a test has one host at a time.
    let memory = unsafe { DmaMemory::new(file, 4 << 20, 0x1_0000_0000) }.unwrap();
    (board.host_with(|window| window.with_dma(memory.clone())), memory)
}

/// Fills the device's region with `byte`, and posts a read of it.
fn fill_and_read(host: &Host, memory: &DmaMemory, byte: u8, stalls: bool) {
    let (Host { endpoint, device, .. }, mut block) = (host, memory.allocate(DMA_LEN).unwrap());
    block.fill(byte);
    let mut block = endpoint.write(*device, Remote::new(1, 0), block).wait(PATIENCE).unwrap().into_buffer();
    block.fill(0);
    if stalls {
        endpoint.send(*device, Buffer::new()).tag(3).data(STALLS_AT as u64).wait(PATIENCE).unwrap();
        endpoint.receive(Buffer::new()).tag(3).wait(PATIENCE).unwrap();
    }
    endpoint.read(*device, Remote::new(1, 0), block).post(1, PATIENCE).unwrap();
}

/// How many bytes of the memory that the engine reaches have this value.
fn landed(board: &Board, byte: u8) -> usize {
    fs::read(board.host_memory.as_ref().unwrap()).unwrap()[..2 * DMA_LEN].iter().filter(|it| **it == byte).count()
}

fn device_reset_in_a_transfer(board: &Board) {
    let (device, (host, memory)) = (board.boot(), dma_host(board));
    fill_and_read(&host, &memory, 5, true);
    device.says("stalled");
    assert!(landed(board, 5) == STALLS_AT && host.queue.try_read().is_none());
    drop(device);
    let _device = board.boot();
    let fault = host.queue.read(PATIENCE).unwrap().fault();
    assert!(matches!(fault, Some(Fault::Reset | Fault::Unreachable)), "{fault:?}");

    fill_and_read(&host, &memory, 6, false);
    assert!(host.queue.read(PATIENCE).unwrap().into_result().unwrap().bytes() == vec![6; DMA_LEN]);
    assert_eq!(landed(board, 6), DMA_LEN);
}

/// The next host has the same bus addresses.
fn host_reset_in_a_transfer(board: &Board) {
    let (device, (host, memory)) = (board.boot(), dma_host(board));
    fill_and_read(&host, &memory, 5, true);
    device.says("stalled");
    drop((host, memory));
    assert_eq!(landed(board, 5), STALLS_AT);

    let (host, memory) = dma_host(board);
    fill_and_read(&host, &memory, 6, false);
    assert!(host.queue.read(PATIENCE).unwrap().into_result().unwrap().bytes() == vec![6; DMA_LEN]);
    assert_eq!((landed(board, 5), landed(board, 6)), (0, DMA_LEN));
}
