//! A client of the PMI-1 wire protocol, which MPICH's `mpiexec` and Slurm's `pmi2` plug-in serve.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{FromRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Card, GRACE, GroupError, check_rank, left};

/// The number is the version of the start-up format.
const PREFIX: &str = "ringfab1";
const MAX_LINE: usize = 4096;
/// A barrier that takes this long may never end.
const SLOW: Duration = Duration::from_secs(1);

/// How the launcher is reached.
pub(super) enum Contact {
    Inherited { fd: RawFd, rank: usize, size: usize },
    Listening { address: String, id: u32 },
}

pub(super) struct Pmi {
    /// It may be a Unix socket, on which the calls that are used here work alike.
    socket: BufReader<TcpStream>,
    /// The start of a line that a time-out interrupted.
    partial: Vec<u8>,
    rank: usize,
    size: usize,
    space: String,
    deadline: Option<Instant>,
    barriers: u32,
    /// The end of a barrier can come at any time, also ahead of the answer to something else.
    is_in_barrier: bool,
}

/// A line of `name=value` words.
struct Line(String);

impl Line {
    fn field(&self, name: &str) -> Option<&str> {
        self.0.split_ascii_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    fn is_success(&self) -> bool {
        self.field("rc").is_none_or(|code| code == "0")
    }
}

fn failure(reason: impl Display) -> GroupError {
    GroupError::Launch(format!("PMI: {reason}"))
}

/// A copy of the descriptor, whose owner may be some other part of the program.
#[allow(unsafe_code)]
fn duplicate(fd: RawFd) -> io::Result<TcpStream> {
    // SAFETY: the call touches no memory, and fails for a number that is not open.
    match unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        copy => Ok(unsafe { TcpStream::from_raw_fd(copy) }),
    }
}

impl Pmi {
    pub(super) fn open(contact: &Contact, deadline: Option<Instant>) -> Result<Self, GroupError> {
        static IS_USED: AtomicBool = AtomicBool::new(false);
        if IS_USED.swap(true, Relaxed) {
            return Err(failure("a process can join its launcher's group only once; use `Group::join_at` for another"));
        }
        let (socket, rank, size) = match *contact {
            Contact::Inherited { fd, rank, size } => {
                (duplicate(fd).map_err(|error| failure(format!("PMI_FD is {fd}: {error}")))?, rank, size)
            }
            Contact::Listening { ref address, .. } => {
                (TcpStream::connect(address).map_err(|error| failure(format!("PMI_PORT is {address}: {error}")))?, 0, 0)
            }
        };
        let (socket, partial, space) = (BufReader::new(socket), Vec::new(), String::new());
        let mut pmi = Self { socket, partial, rank, size, space, deadline, barriers: 0, is_in_barrier: false };
        if let Contact::Listening { id, .. } = contact {
            pmi.demand(&format!("initack pmiid={id}"), "initack")?;
            // Its size, its rank, and whether to debug.
            for _ in 0..3 {
                let line = pmi.answer("set")?;
                let number = |name| line.field(name).and_then(|text| text.parse().ok());
                (pmi.rank, pmi.size) = (number("rank").unwrap_or(pmi.rank), number("size").unwrap_or(pmi.size));
            }
        }
        check_rank(pmi.rank, pmi.size)?;
        pmi.demand("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let line = pmi.demand("get_my_kvsname", "my_kvsname")?;
        pmi.space = line.field("kvsname").ok_or_else(|| failure("the job has no name"))?.into();
        Ok(pmi)
    }

    pub(super) fn rank(&self) -> usize {
        self.rank
    }

    /// A fresh secret, the same for all members.
    pub(super) fn share_key(&mut self) -> Result<String, GroupError> {
        if self.rank == 0 {
            let mut bytes = [0; 16];
            let drawn = File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bytes));
            drawn.map_err(|error| GroupError::Launch(format!("no job key can be had from /dev/urandom: {error}")))?;
            self.put("key", format!("{:032x}", u128::from_le_bytes(bytes)))?;
        }
        self.barrier()?;
        self.get("key")
    }

    /// Everyone's card, by rank.
    pub(super) fn exchange(mut self, own: Card) -> Result<Vec<Card>, GroupError> {
        let size = self.size;
        self.put(self.rank, own)?;
        self.barrier()?;
        let card = |rank| Card::parse(&self.get(rank)?).ok_or_else(|| failure(format!("rank {rank} gave a bad name")));
        let cards = (0..size).map(card).collect::<Result<_, _>>()?;
        self.demand("finalize", "finalize_ack")?;
        Ok(cards)
    }

    fn put(&mut self, key: impl Display, value: impl Display) -> Result<(), GroupError> {
        self.demand(&format!("put kvsname={} key={PREFIX}-{key} value={value}", self.space), "put_result").map(drop)
    }

    fn get(&mut self, key: impl Display) -> Result<String, GroupError> {
        let line = self.ask(&format!("get kvsname={} key={PREFIX}-{key}", self.space), "get_result")?;
        let value = line.field("value").filter(|_| line.is_success()).map(String::from);
        value.ok_or_else(|| failure(format!("nobody gave {PREFIX}-{key}; do all ranks run the same version?")))
    }

    /// What is put stays hidden until a barrier ends, but a published name is seen at once. So members that have waited
    /// for long publish one, and at the deadline those with none are the absent.
    fn barrier(&mut self) -> Result<(), GroupError> {
        self.barriers += 1;
        self.write("barrier_in")?;
        self.is_in_barrier = true;
        if self.leaves_barrier(Instant::now().checked_add(SLOW.min(left(self.deadline) / 4)))? {
            return Ok(());
        }
        let stem = format!("{PREFIX}-{}-{}", self.space, self.barriers);
        self.ask(&format!("publish_name service={stem}-{} port=waiting", self.rank), "publish_result")?;
        if self.leaves_barrier(self.deadline)? {
            return Ok(());
        }
        let mut ranks = Vec::new();
        for rank in 0..self.size {
            let line = self.ask(&format!("lookup_name service={stem}-{rank}"), "lookup_result")?;
            ranks.extend((rank != self.rank && line.field("port") != Some("waiting")).then_some(rank));
        }
        if !self.is_in_barrier || (ranks.is_empty() && self.leaves_barrier(Some(Instant::now() + GRACE))?) {
            return Ok(());
        }
        // A launcher kills the others at once, before they can say why, if a process ends without this.
        _ = self.ask("finalize", "finalize_ack");
        Err(if ranks.is_empty() {
            failure("all have come, but the barrier did not end")
        } else {
            GroupError::Absent { ranks }
        })
    }

    fn leaves_barrier(&mut self, deadline: Option<Instant>) -> Result<bool, GroupError> {
        if !self.is_in_barrier {
            return Ok(true);
        }
        match self.read(deadline)? {
            Some(_) if self.is_in_barrier => Err(failure("the launcher answered what was not asked")),
            line => Ok(line.is_some()),
        }
    }

    fn demand(&mut self, request: &str, answer: &str) -> Result<Line, GroupError> {
        let line = self.ask(request, answer)?;
        let refusal = || failure(format!("{answer} has the code {}", line.field("rc").unwrap_or_default()));
        if line.is_success() { Ok(line) } else { Err(refusal()) }
    }

    fn ask(&mut self, request: &str, answer: &str) -> Result<Line, GroupError> {
        self.write(request)?;
        self.answer(answer)
    }

    fn answer(&mut self, command: &str) -> Result<Line, GroupError> {
        let deadline = self.deadline.map(|deadline| deadline.max(Instant::now() + GRACE));
        loop {
            let was_in_barrier = self.is_in_barrier;
            let line =
                self.read(deadline)?.ok_or_else(|| failure(format!("the launcher sent no {command} in time")))?;
            if line.field("cmd") == Some(command) {
                return Ok(line);
            } else if was_in_barrier == self.is_in_barrier {
                return Err(failure(format!("the launcher sent something other than {command}")));
            }
        }
    }

    fn write(&mut self, request: &str) -> Result<(), GroupError> {
        // In one piece, because Slurm takes each read for a whole request.
        let written = self.socket.get_mut().write_all(format!("cmd={request}\n").as_bytes());
        written.map_err(|error| failure(format!("cannot write to the launcher: {error}")))
    }

    /// `None` at the deadline.
    fn read(&mut self, deadline: Option<Instant>) -> Result<Option<Line>, GroupError> {
        loop {
            let patience = deadline.map(|_| left(deadline).max(Duration::from_millis(1)));
            self.socket.get_ref().set_read_timeout(patience).map_err(failure)?;
            let room = MAX_LINE.saturating_sub(self.partial.len()) as u64;
            match self.socket.by_ref().take(room).read_until(b'\n', &mut self.partial) {
                Ok(_) if self.partial.ends_with(b"\n") => break,
                Ok(_) => return Err(failure("the launcher hung up, or sent too long a line")),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(failure(error)),
                Err(_) if left(deadline).is_zero() => return Ok(None),
                // The launcher may have made the socket non-blocking.
                Err(_) => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        let line = Line(String::from_utf8_lossy(&std::mem::take(&mut self.partial)).into());
        if line.field("cmd") == Some("barrier_out") {
            self.is_in_barrier = false;
            if !line.is_success() {
                return Err(failure("the barrier failed"));
            }
        }
        Ok(Some(line))
    }
}
