//! The results as a table or as JSON.

use std::fmt::Write;

use serde::Serialize;

use super::measure::Row;
use crate::options::{Link, Op, Wait, size_text, word};

#[derive(Serialize)]
pub struct Report {
    pub op: Op,
    pub wait: Wait,
    pub results: Vec<Row>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stats: Vec<StatsTable>,
}

/// What the stats hook saw on the client's side of one link.
#[derive(Serialize)]
pub struct StatsTable {
    pub transport: Link,
    pub table: String,
}

impl Report {
    pub fn to_table(&self) -> String {
        let latency = if self.op == Op::Send { "half a round trip" } else { "from post to completion" };
        let mut text = format!("op {}, wait {}; latency is {latency}\n\n", word(&self.op), word(&self.wait));
        let mut line = |[link, size, median, p99, rate, bandwidth]: [&str; 6]| {
            let _ = writeln!(text, "{link:<9} {size:>8} {median:>11} {p99:>11} {rate:>12} {bandwidth:>10}");
        };
        line(["transport", "size", "median µs", "p99 µs", "messages/s", "MB/s"]);
        for row in &self.results {
            line([
                row.transport.name(),
                &size_text(row.size),
                &format!("{:.2}", row.median_us),
                &format!("{:.2}", row.p99_us),
                &format!("{:.0}", row.messages_per_second),
                &format!("{:.1}", row.bytes_per_second / 1e6),
            ]);
        }
        for note in self.comparison().iter().chain(&self.notes) {
            let _ = write!(text, "\n{note}\n");
        }
        for stats in &self.stats {
            let _ = write!(text, "\nstats for {}\n{}\n", stats.transport.name(), stats.table.trim_end());
        }
        text
    }

    fn comparison(&self) -> Option<String> {
        let bare = self.results.iter().find(|row| row.transport == Link::BareTcp)?;
        let ours = self.results.iter().find(|row| row.transport == Link::Tcp && row.size == bare.size)?;
        Some(format!(
            "bare-tcp is a busy-polled socket with one send per message.\n\
             At {}, tcp has {:.2} times its latency and {:.1} times its message rate.",
            size_text(bare.size),
            ours.median_us / bare.median_us,
            ours.messages_per_second / bare.messages_per_second,
        ))
    }
}
