//! Serves a mapped file of tensors to tokio clients, with no copy of its own: by messages, by remote reads and, to compare,
//! over tokio's `TcpStream`.
//!
//! `tensor_server [MIB]` makes a file of that size (1 GiB by default) in the temporary directory. For each way it starts a
//! server, stops one client and kills another in the middle of their transfers, and then has four clients fetch and check the
//! whole file. The figures go to standard error.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::SocketAddr;
use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use memmap2::Mmap;
use ringfab::{Access, Buffer, Domain, Endpoint, Progress, Remote};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The bytes of a tensor. Each word of the file holds its own number.
const TENSOR: usize = 1 << 20;
const WORDS: usize = TENSOR / 8;
const CLIENTS: usize = 4;
/// How many tensors each client asks for at once.
const TASKS: usize = 2;
/// A request is the number of a tensor, or this for the key to the whole file.
const KEY: u64 = u64::MAX;
/// For how long a tensor is kept on offer to a client that does not take it.
const PATIENCE: Duration = Duration::from_secs(60);

fn open() -> Result<Endpoint> {
    Ok(Domain::builder().progress(Progress::Tokio).open()?.endpoint().bind(([127, 0, 0, 1], 0)).open()?)
}

fn place_of(tensor: u64) -> Range<usize> {
    let start = (tensor as usize).saturating_mul(TENSOR);
    start..start.saturating_add(TENSOR)
}

async fn serve(file: Arc<Mmap>) -> Result {
    let server = open()?;
    // Remote reads need nothing more of this program.
    let region = server.domain().region(file.clone().into()).access(Access::READ).register()?;
    println!("{}", server.name());
    loop {
        let Ok(request) = server.receive(Buffer::from_owner([0u64])).tag(0).ignore(!0).await else { continue };
        let (client, tag) = (request.source(), request.tag());
        let answer = match request.into_buffer().values().next() {
            Some(KEY) => Buffer::from_owner(region.remote().to_bytes()),
            // A request for what is not there gets an empty answer.
            Some(tensor) => Buffer::from(file.clone()).slice(place_of(tensor)).unwrap_or_default(),
            None => Buffer::new(),
        };
        // Each answer has a task, so a client that stops or dies holds up only its own.
        let server = server.clone();
        tokio::spawn(async move { server.send(client, answer).tag(tag).timeout(PATIENCE).await.is_ok() });
    }
}

async fn serve_stream(file: Arc<Mmap>) -> Result {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    loop {
        let ((mut stream, _), file) = (listener.accept().await?, file.clone());
        stream.set_nodelay(true)?;
        tokio::spawn(async move {
            while let Ok(tensor) = stream.read_u64().await
                && let Some(bytes) = file.get(place_of(tensor))
                && stream.write_all(bytes).await.is_ok()
            {}
        });
    }
}

/// One task's way to the server.
enum Source {
    Messages(Endpoint, ringfab::Addr, u64),
    Reads(Endpoint, ringfab::Addr, Remote),
    Stream(TcpStream),
}

impl Source {
    async fn fetch(&mut self, tensor: u64, words: Vec<u64>) -> Result<Vec<u64>> {
        let mut buffer = Buffer::from_owner(words);
        match self {
            Self::Messages(client, server, tag) => buffer = ask(client, *server, *tag, tensor, buffer).await?,
            Self::Reads(client, server, file) => {
                buffer = client.read(*server, file.offset(tensor * TENSOR as u64), buffer).await?.into_buffer();
            }
            Self::Stream(stream) => {
                stream.write_u64(tensor).await?;
                stream.read_exact(&mut buffer).await?;
            }
        }
        Ok(buffer.into_owner().expect("the same type comes back"))
    }
}

async fn ask(client: &Endpoint, server: ringfab::Addr, tag: u64, request: u64, answer: Buffer) -> Result<Buffer> {
    client.inject(server, &request.to_ne_bytes()).tag(tag).await?;
    Ok(client.receive(answer).tag(tag).from(server).await?.into_buffer())
}

/// Fetches and checks `count` tensors, going round a file that has `tensors`.
async fn fetch(way: &str, name: SocketAddr, tensors: u64, count: u64) -> Result {
    let client = if way == "TcpStream" { None } else { Some(open()?) };
    let mut tasks = JoinSet::<Result>::new();
    for task in 0..TASKS as u64 {
        let mut source = match client.clone() {
            Some(client) => {
                let server = client.insert(name)?;
                if way == "reads" {
                    let key = ask(&client, server, task, KEY, Buffer::zeroed(16)).await?;
                    Source::Reads(client, server, Remote::from_bytes(key[..].try_into()?))
                } else {
                    Source::Messages(client, server, task)
                }
            }
            None => {
                let stream = TcpStream::connect(name).await?;
                stream.set_nodelay(true)?;
                Source::Stream(stream)
            }
        };
        tasks.spawn(async move {
            let mut words = vec![0u64; WORDS];
            for turn in (task..count).step_by(TASKS) {
                let tensor = turn % tensors;
                words = source.fetch(tensor, words).await?;
                if words.iter().zip(tensor * WORDS as u64..).fold(0, |wrong, (word, due)| wrong | (word ^ due)) != 0 {
                    return Err(format!("tensor {tensor} is damaged").into());
                }
                if turn == 0 {
                    println!("under way");
                }
            }
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect()
}

/// This program in another role. It is killed when dropped.
struct Process(Child);

impl Process {
    fn start(arguments: &[&str], input: impl Into<Stdio>) -> Result<Self> {
        Ok(Self(Command::new(std::env::current_exe()?).args(arguments).stdin(input).stdout(Stdio::piped()).spawn()?))
    }

    fn first_line(&mut self) -> Result<String> {
        Ok(BufReader::new(self.0.stdout.as_mut().ok_or("no output")?).lines().next().ok_or("a process failed")??)
    }

    /// The KiB that it has in memory, apart from mapped files.
    fn own_memory(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let lines = status.lines().filter(|line| line.starts_with("RssAnon") || line.starts_with("RssShmem"));
        Ok(lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn show(way: &str, file: &File, tensors: u64) -> Result {
    let mut server = Process::start(&["serve", way, "/dev/stdin"], file.try_clone()?)?;
    let (name, size) = (server.first_line()?, tensors.to_string());
    let client = |count: u64| Process::start(&["fetch", way, &name, &size, &count.to_string()], Stdio::null());

    let mut victims = [client(u64::MAX)?, client(u64::MAX)?];
    for (victim, signal) in victims.iter_mut().zip([Signal::STOP, Signal::KILL]) {
        victim.first_line()?;
        kill_process(Pid::from_child(&victim.0), signal)?;
    }

    let (start, mut peak) = (Instant::now(), 0);
    for mut client in (0..CLIENTS).map(|_| client(tensors)).collect::<Result<Vec<_>>>()? {
        while client.0.try_wait()?.is_none() {
            peak = peak.max(server.own_memory()?);
            std::thread::sleep(Duration::from_millis(5));
        }
        if !client.0.wait()?.success() {
            return Err("a client failed".into());
        }
    }
    let rate = (CLIENTS * TENSOR) as f64 * tensors as f64 / start.elapsed().as_secs_f64() / 1e9;
    println!("{way}: {CLIENTS} clients got {tensors} tensors intact, beside one stopped and one killed");
    eprintln!("    {rate:.2} GB/s; at most {:.1} MiB in the server beside the file", peak as f64 / 1024.0);
    Ok(())
}

fn show_all(tensors: u64) -> Result {
    let path = std::env::temp_dir().join(format!("ringfab-tensors-{}", std::process::id()));
    let file = File::create_new(&path)?;
    fs::remove_file(path)?;
    let mut writer = BufWriter::with_capacity(TENSOR, &file);
    (0..tensors.saturating_mul(WORDS as u64)).try_for_each(|word| writer.write_all(&word.to_ne_bytes()))?;
    writer.flush()?;
    // Writing it back later would disturb the figures.
    file.sync_all()?;
    ["messages", "reads", "TcpStream"].into_iter().try_for_each(|way| show(way, &file, tensors))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    const USAGE: &str = "usage: tensor_server [MIB]";
    set_parent_process_death_signal(Some(Signal::KILL))?;
    match std::env::args().skip(1).collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => show_all(1024),
        [mebibytes] => show_all(mebibytes.parse().ok().filter(|size| *size > 0).ok_or(USAGE)?),
        ["serve", way, path] => {
            // SAFETY: nothing changes the file while it is served.
            let file = Arc::new(unsafe { Mmap::map(&File::open(path)?) }?);
            if way == "TcpStream" { serve_stream(file).await } else { serve(file).await }
        }
        ["fetch", way, name, tensors, count] => fetch(way, name.parse()?, tensors.parse()?, count.parse()?).await,
        _ => Err(USAGE.into()),
    }
}
