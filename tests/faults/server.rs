//! The program of a peer process: it carries out commands until its standard input closes.
#![allow(unsafe_code)]

use std::io::Read;
use std::time::Duration;

use ringfab::{Access, Buffer, Domain, Remote};

use crate::heap;
use crate::support::{ANY_PORT, PATIENCE, Station, Way, jitter};

/// The tag of a command. Its first eight bytes are an argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    /// Answers with the same bytes.
    Echo,
    /// Answers with the bytes of heap in use.
    Heap,
    /// Answers with the number of peers.
    Peers,
    /// Answers, and then makes no call for so many seconds.
    Compute,
    /// Receives so many numbered messages, and answers with how many were in order.
    TakeFlood,
    /// Refuses allocations longer than this.
    Starve,
    /// Answers, and logs [`REPORT`] once all its answers have had time to leave.
    Report,
}

const COMMANDS: [Command; 7] = [
    Command::Echo,
    Command::Heap,
    Command::Peers,
    Command::Compute,
    Command::TakeFlood,
    Command::Starve,
    Command::Report,
];
pub const REPORT: &str = "all is answered";
pub const ANSWER: u64 = 8;
/// Messages that no receive waits for.
pub const UNEXPECTED: u64 = 9;
/// The region that the option `region` opens.
pub const REGION: Remote = Remote::new(1, 0);
pub const REGION_LEN: usize = 32 << 20;
pub const LONGEST: usize = 1 << 20;

struct ToStderr;

impl log::Log for ToStderr {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        eprintln!("{}", record.args());
    }

    fn flush(&self) {}
}

/// Prints its name, and with the option `call=NAME` then the outcome of an echo from there.
pub fn serve(options: &[&str]) {
    let option = |name: &str| options.iter().find_map(|option| option.strip_prefix(name));
    log::set_logger(&ToStderr).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    std::thread::spawn(|| {
        _ = std::io::stdin().read_to_end(&mut Vec::new());
        std::process::exit(0);
    });
    let way = Way::ALL.into_iter().find(|way| option("way=") == Some(&format!("{way:?}"))).unwrap_or(Way::Queue);
    let handshakes = option("handshakes=").map(|count| count.parse().unwrap());
    let domain = Domain::builder().spin(Duration::ZERO);
    let domain = domain.limits(move |limits| limits.handshakes = handshakes.unwrap_or(limits.handshakes));
    let mut station = Station::open(domain, option("bind=").map_or(ANY_PORT.into(), |name| name.parse().unwrap()), way);
    station.patience = None;
    let memory = option("region").map(|_| station.endpoint.domain().region(Buffer::zeroed(REGION_LEN)));
    let _region = memory.map(|region| region.key(REGION.key).access(Access::all()).register().unwrap());
    log::debug!("{:?}", station.endpoint.domain());
    println!("{}", station.endpoint.name());
    if let Some(name) = option("call=") {
        let other = station.endpoint.insert(name.parse().unwrap()).unwrap();
        println!("{:?}", station.try_ask(other, Command::Echo, 7));
    }
    if option("interrupted").is_some() {
        interrupt_every_millisecond();
    }
    obey(&mut station);
}

fn obey(station: &mut Station) {
    let (mut random, mut buffer) = (fastrand::Rng::with_seed(1), Buffer::zeroed(LONGEST));
    loop {
        buffer.resize(LONGEST);
        station.endpoint.receive(buffer).tag(0).ignore(7).try_post(0).unwrap();
        let (request, endpoint) = (station.next(), &station.endpoint);
        if let Some(argument) = request.bytes().first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) {
            let command = COMMANDS[request.tag() as usize];
            let answer = match command {
                Command::Heap => heap::in_use() as u64,
                Command::Peers => endpoint.domain().usage().peers.into(),
                Command::TakeFlood => take_flood(station, argument),
                _ => argument,
            };
            jitter(&mut random);
            // The client may have gone.
            if request.len() > 8 {
                _ = endpoint.send(request.source(), request.bytes()).tag(ANSWER).wait(PATIENCE);
            } else {
                _ = endpoint.inject(request.source(), &answer.to_le_bytes()).tag(ANSWER).post(PATIENCE);
            }
            match command {
                Command::Compute => std::thread::sleep(Duration::from_secs(argument)),
                Command::Report => {
                    std::thread::sleep(Duration::from_millis(200));
                    log::info!("{REPORT}");
                }
                Command::Starve => heap::grant_at_most(argument as usize),
                _ => {}
            }
        }
        while endpoint.transmit_queue().try_read().is_some() {}
        buffer = request.into_buffer();
    }
}

/// Receives are numbered as they are posted, so each must get the message with its own number.
fn take_flood(station: &Station, count: u64) -> u64 {
    const AHEAD: u64 = 200;
    let post = |number| station.endpoint.receive(Buffer::zeroed(4096)).tag(UNEXPECTED).try_post(number).unwrap();
    (0..AHEAD.min(count)).for_each(|number| _ = post(number));
    let is_right = |taken: &u64| {
        let message = station.endpoint.receive_queue().read(PATIENCE).unwrap().into_result().unwrap();
        if taken + AHEAD < count {
            post(taken + AHEAD);
        }
        message.data() == Some(message.context()) && message.bytes() == vec![message.context() as u8; message.len()]
    };
    (0..count).filter(is_right).count() as u64
}

/// With no `SA_RESTART`, so that system calls fail with `EINTR`.
fn interrupt_every_millisecond() {
    extern "C" fn ignore(_: libc::c_int) {}
    let interval = libc::timeval { tv_sec: 0, tv_usec: 1000 };
    let timer = libc::itimerval { it_interval: interval, it_value: interval };
    // SAFETY: a zeroed `sigaction` is valid, and the handler does nothing.
    unsafe {
        let action = libc::sigaction { sa_sigaction: ignore as *const () as usize, ..std::mem::zeroed() };
        assert_eq!(libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut()), 0);
        assert_eq!(libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut()), 0);
    }
}
