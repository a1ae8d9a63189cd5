//! Times 8-byte operations on another process's memory: a registered region, by frames, and an allocated one, mapped.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ringfab::{Access, AtomicOp, Buffer, Domain, Endpoint, Remote, SingleOwner, Transport};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PATIENCE: Duration = Duration::from_secs(30);
const FRAMED: u64 = 1;
const MAPPED: u64 = 2;
const BATCHES: usize = 201;
const PER_BATCH: u32 = 1000;

fn open() -> Result<Endpoint<SingleOwner>> {
    let domain = Domain::builder().transports(Transport::Shm).spin(PATIENCE).open_single_owner()?;
    Ok(domain.endpoint().bind(([127, 0, 0, 1], 0)).open()?)
}

/// Polls without a pause until its input ends.
fn own() -> Result<()> {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let (endpoint, access) = (open()?, Access::READ | Access::WRITE);
    let _framed = endpoint.domain().region(Buffer::zeroed(8)).access(access).key(FRAMED).register()?;
    let _mapped = endpoint.domain().allocate(8)?.access(access).key(MAPPED).register()?;
    println!("{}", endpoint.name());
    std::thread::spawn(|| {
        _ = std::io::stdin().read(&mut [0]);
        IS_OVER.store(true, Relaxed);
    });
    while !IS_OVER.load(Relaxed) {
        endpoint.domain().progress();
    }
    Ok(())
}

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "--owner") {
        return own();
    }
    let mut command = Command::new(std::env::current_exe()?);
    let mut owner = command.arg("--owner").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let name = BufReader::new(owner.stdout.take().ok_or("no pipe")?).lines().next().ok_or("the owner has failed")??;
    let endpoint = open()?;
    let (peer, mut buffer) = (endpoint.insert(name.parse()?)?, Buffer::zeroed(8));
    println!("operation   framed ns   mapped ns   ratio");
    for operation in ["write", "read", "fetch-add"] {
        let mut times = [Vec::new(), Vec::new()];
        // The two take turns, so that both meet the same machine.
        for (place, key) in (0..BATCHES).flat_map(|_| [FRAMED, MAPPED].into_iter().enumerate()) {
            let (at, start) = (Remote::new(key, 0), Instant::now());
            for _ in 0..PER_BATCH {
                match operation {
                    "write" => endpoint.write(peer, at, buffer).try_post(0),
                    "read" => endpoint.read(peer, at, buffer).try_post(0),
                    _ => endpoint.fetch_atomic::<u64>(peer, at, AtomicOp::Sum, buffer).try_post(0),
                }?;
                buffer = endpoint.transmit_queue().read(PATIENCE)?.into_result()?.into_buffer();
            }
            times[place].push(start.elapsed());
        }
        let [framed, mapped] = times.map(|mut times| {
            times.sort();
            times[BATCHES / 2].as_nanos() as f64 / f64::from(PER_BATCH)
        });
        println!("{operation:9} {framed:11.0} {mapped:11.0} {:7.3}", mapped / framed);
    }
    owner.wait()?;
    Ok(())
}
