//! The server that a run without an address starts for itself.

use std::io::{self, BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow};

use super::{LOOPBACK, bare};
use crate::options::{Link, Wait, word};

pub struct SecondProcess {
    child: Child,
    pub address: SocketAddr,
    pub bare_address: SocketAddr,
}

impl SecondProcess {
    pub fn start(link: Link, wait: Wait) -> Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["pingpong", "--second-process", "--transport", link.name(), "--wait", &word(&wait)])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the second process")?;
        let mut line = String::new();
        BufReader::new(child.stdout.take().context("no pipe from the second process")?).read_line(&mut line)?;
        let Some((address, bare_address)) = parse_addresses(&line) else {
            child.wait()?;
            return Err(anyhow!("the second process failed: {}", line.trim()));
        };
        Ok(Self { child, address, bare_address })
    }
}

impl Drop for SecondProcess {
    fn drop(&mut self) {
        // Either call fails only if the process has already gone.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn parse_addresses(line: &str) -> Option<(SocketAddr, SocketAddr)> {
    let (address, bare_address) = line.trim().split_once(' ')?;
    Some((address.parse().ok()?, bare_address.parse().ok()?))
}

/// Runs in the second process: starts the bare server, tells the first process both addresses, and
/// makes sure that this process ends with it, however it ends.
pub fn print_addresses(address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(LOOPBACK)?;
    crate::print(&format!("{address} {}\n", listener.local_addr()?))?;
    std::thread::spawn(move || bare::serve(&listener));
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0)
    });
    Ok(())
}
