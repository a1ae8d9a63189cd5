//! A peer process, and what the kernel knows of it.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use ringfab::Transport;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::support::eventually;

/// Dropping it kills the process.
pub struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
    log: Arc<Mutex<String>>,
    pub name: SocketAddr,
}

impl Process {
    /// Options that start with `FI_` go into its environment, unless their value is empty.
    pub fn start(transport: Transport, options: &[&str]) -> Self {
        Self::try_start(transport, options).unwrap_or_else(|log| panic!("a peer did not start: {log}"))
    }

    /// Fails with what the process logged.
    pub fn try_start(transport: Transport, options: &[&str]) -> Result<Self, String> {
        let (variables, options): (Vec<&str>, _) = options.iter().partition(|option| option.starts_with("FI_"));
        let mut command = Command::new(env::current_exe().unwrap());
        command.arg("serve").args(options).env("FI_RINGFAB_TRANSPORTS", transport.name());
        command.envs(
            variables.iter().filter_map(|variable| variable.split_once('=')).filter(|(_, text)| !text.is_empty()),
        );
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (output, errors) = (BufReader::new(child.stdout.take().unwrap()), child.stderr.take().unwrap());
        let log = Arc::<Mutex<String>>::default();
        let kept = log.clone();
        let keeper = thread::spawn(move || {
            BufReader::new(errors)
                .lines()
                .map_while(Result::ok)
                .for_each(|line| *kept.lock().unwrap() += &(line + "\n"));
        });
        let mut process = Self { child, output, log, name: ([0; 4], 0).into() };
        process.name = process.line().parse().map_err(|_| keeper.join().map(|()| process.log()).unwrap())?;
        Ok(process)
    }

    /// The next line that it prints.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log says '{text}'"), || self.log().contains(text));
    }

    fn entries(&self, directory: &str) -> impl Iterator<Item = fs::DirEntry> {
        fs::read_dir(format!("/proc/{}/{directory}", self.child.id())).unwrap().map(Result::unwrap)
    }

    pub fn descriptors(&self) -> usize {
        self.entries("fd").count()
    }

    pub fn mappings(&self) -> usize {
        fs::read_to_string(format!("/proc/{}/maps", self.child.id())).unwrap().lines().count()
    }

    pub fn limit_descriptors(&self, count: usize) {
        let limit = Rlimit { current: Some(count as u64), ..getrlimit(Resource::Nofile) };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Nofile, limit).unwrap();
    }

    /// How often its threads have left the CPU, and whether all are asleep.
    fn switches(&self) -> (u64, bool) {
        let statuses: Vec<_> =
            self.entries("task").map(|task| fs::read_to_string(task.path().join("status")).unwrap()).collect();
        let counts =
            statuses.iter().flat_map(|status| status.lines()).filter_map(|line| line.split_once("ctxt_switches:"));
        let sum = counts.map(|(_, count)| count.trim().parse::<u64>().unwrap()).sum();
        (sum, statuses.iter().all(|status| status.contains("State:\tS")))
    }

    /// How often it wakes in `time`, once it has gone to sleep. It fails if it never does.
    pub fn wake_ups_in(&self, time: Duration) -> u64 {
        let mut before = (0, false);
        eventually("the peer sleeps", || std::mem::replace(&mut before, self.switches()) == before && before.1);
        thread::sleep(time);
        let mut after = before;
        eventually("the peer sleeps again", || {
            after = self.switches();
            after.1
        });
        after.0 - before.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("the log of {} ends:\n{}", self.name, lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}
