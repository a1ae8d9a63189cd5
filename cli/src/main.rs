//! The `ringfab` program: measures links and lists transports.

mod info;
mod options;
mod pingpong;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

use options::{Command, Options};

fn main() -> ExitCode {
    let options = match Options::try_parse() {
        Ok(options) => options,
        Err(error) => return explain_usage(&error),
    };
    let result = match options.command {
        Command::Pingpong(options) => pingpong::run(&options),
        Command::Info { json } => info::run(json),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads our output, such as `head`, has seen enough.
        Err(error) if error.downcast_ref::<OutputClosed>().is_some() => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ringfab: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Prints help as it is, and squeezes a complaint into one line.
fn explain_usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let lines =
        text.lines().map(str::trim).take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let complaint =
        lines.filter(|line| !line.is_empty() && !line.starts_with("tip: to pass")).collect::<Vec<_>>().join(" ");
    eprintln!("ringfab: {} (see --help)", complaint.trim_start_matches("error: "));
    ExitCode::from(2)
}

#[derive(Debug)]
struct OutputClosed;

impl std::fmt::Display for OutputClosed {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("standard output is closed")
    }
}

/// Like `print!`, but a closed pipe is an error and not a panic.
fn print(text: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(anyhow::Error::msg(OutputClosed)),
        result => Ok(result?),
    }
}
