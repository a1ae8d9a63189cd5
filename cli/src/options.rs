//! The command line.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use serde::Serialize;

/// The longest message that pingpong sends or serves.
pub const MAX_SIZE: usize = 64 << 20;

/// Measures ringfab's links and lists its transports.
#[derive(Parser)]
#[command(name = "ringfab", version)]
pub struct Options {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Measure latency, message rate and bandwidth with checked messages
    Pingpong(Pingpong),
    /// Show which address and transports would be chosen and why, with capabilities and limits
    Info {
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub struct Pingpong {
    /// A server started with --listen [default: start one on loopback]
    #[arg(value_name = "ADDR", value_parser = parse_address)]
    pub server: Option<SocketAddr>,

    /// Serve clients at this address until stopped
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    #[arg(conflicts_with_all = ["server", "window", "size", "op", "json", "time"])]
    pub listen: Option<SocketAddr>,

    /// Measure the device behind this PCIe window (a BAR or a shared file)
    #[arg(long, value_name = "FILE", conflicts_with_all = ["server", "transport"])]
    pub window: Option<PathBuf>,

    /// Transports, separated by commas [default: tcp,shm]
    #[arg(long, value_delimiter = ',')]
    pub transport: Vec<Link>,

    /// How this side waits for completions
    #[arg(long, default_value = "spin")]
    pub wait: Wait,

    /// The operation to measure
    #[arg(long, default_value = "send")]
    pub op: Op,

    /// Message sizes, separated by commas, such as 8,4K,1M [default: 8 bytes to 1 MiB]
    #[arg(long, value_name = "BYTES", value_delimiter = ',', value_parser = parse_size, allow_negative_numbers = true)]
    pub size: Vec<usize>,

    /// Seconds spent on each row
    #[arg(long, value_name = "SECONDS", default_value = "0.3", value_parser = parse_time, allow_negative_numbers = true)]
    pub time: Duration,

    /// Print the results as JSON
    #[arg(long)]
    pub json: bool,

    /// Run under the stats hook and print its table
    #[arg(long)]
    pub stats: bool,

    /// Be the second process of a run: also serve the bare socket, and end with standard input
    #[arg(long, hide = true)]
    pub second_process: bool,
}

/// What carries the messages of one row.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    Tcp,
    Shm,
    Verbs,
    #[value(skip)]
    Window,
    #[value(skip)]
    BareTcp,
}

impl Link {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Window => "window",
            Self::BareTcp => "bare-tcp",
        }
    }

    pub fn transport(self) -> Option<ringfab::Transport> {
        match self {
            Self::Tcp => Some(ringfab::Transport::Tcp),
            Self::Shm => Some(ringfab::Transport::Shm),
            Self::Verbs => Some(ringfab::Transport::Verbs),
            Self::Window | Self::BareTcp => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Wait {
    /// Poll the queue without sleeping
    Spin,
    /// Sleep in a queue read
    Block,
    /// Sleep in epoll on the queue's file descriptor
    Epoll,
    /// Sleep on a counter
    Counter,
    /// Sleep on a poll set
    Pollset,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    /// Tagged messages
    Send,
    /// Remote writes
    Write,
    /// Remote reads
    Read,
    /// Fetching 64-bit additions
    Atomic,
}

/// The word that selects `value` on the command line.
pub fn word(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let mut found = text.to_socket_addrs().map_err(|error| format!("{error}; expected HOST:PORT"))?;
    found.next().ok_or_else(|| "the host has no address".into())
}

fn parse_size(text: &str) -> Result<usize, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        _ => None,
    };
    let size = digits.parse::<usize>().ok().zip(unit).and_then(|(count, unit)| count.checked_mul(unit));
    size.filter(|&size| size <= MAX_SIZE).ok_or_else(|| format!("expected a size from 0 to {}M", MAX_SIZE >> 20))
}

fn parse_time(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "expected seconds from 0.001 to 3600".into())
}

pub fn size_text(size: usize) -> String {
    match size.trailing_zeros() {
        _ if size == 0 => "0 B".into(),
        20.. => format!("{} MiB", size >> 20),
        10.. => format!("{} KiB", size >> 10),
        _ => format!("{size} B"),
    }
}
