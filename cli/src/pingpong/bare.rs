//! The baseline: a busy-polled TCP socket with one `send` per message, and no library.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ringfab::pingpong::{fill, is_intact};

use super::PATIENCE;
use super::measure::{Exchange, Spinner};
use crate::options::MAX_SIZE;

/// The client. The server echoes on one kind of connection, and acknowledges bursts on the other.
pub struct Bare {
    server: SocketAddr,
    socket: Option<(Mode, Socket)>,
    message: Vec<u8>,
    sequence: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Echo,
    Sink,
}

impl Bare {
    /// `size` must not be 0: a byte stream has no empty messages.
    pub fn new(server: SocketAddr, size: usize) -> Self {
        Self { server, socket: None, message: vec![0; size], sequence: 0 }
    }

    /// The connection for `mode`. The server takes one at a time, so the other is closed first.
    fn connection(&mut self, mode: Mode) -> io::Result<(&mut Socket, &mut [u8])> {
        let socket = match self.socket.take().filter(|(current, _)| *current == mode) {
            Some((_, socket)) => socket,
            None => {
                let mut socket = Socket::new(TcpStream::connect(self.server)?)?;
                socket.send(&[mode as u8])?;
                socket.send(&(self.message.len() as u64).to_le_bytes())?;
                socket
            }
        };
        Ok((&mut self.socket.insert((mode, socket)).1, &mut self.message))
    }
}

impl Exchange for Bare {
    fn ping(&mut self) -> Result<Duration> {
        self.sequence = self.sequence.wrapping_add(1);
        let sequence = self.sequence;
        let (socket, message) = self.connection(Mode::Echo)?;
        fill(message, sequence);
        let start = Instant::now();
        socket.send(message)?;
        socket.receive(message)?;
        let round_trip = start.elapsed();
        ensure!(is_intact(message, sequence), "a message came back damaged");
        Ok(round_trip / 2)
    }

    fn burst(&mut self, count: usize) -> Result<()> {
        let (socket, message) = self.connection(Mode::Sink)?;
        socket.send(&(count as u64).to_le_bytes())?;
        for _ in 0..count {
            socket.send(message)?;
        }
        Ok(socket.receive(&mut [0])?)
    }
}

/// Serves one connection after another, for ever.
pub fn serve(listener: &TcpListener) {
    for stream in listener.incoming().map_while(Result::ok) {
        // Every connection ends in an error: the client hangs up.
        let _ = Socket::new(stream).and_then(serve_connection);
    }
}

fn serve_connection(mut socket: Socket) -> io::Result<()> {
    let mut mode = [0];
    socket.receive(&mut mode)?;
    let size = socket.receive_number()?.clamp(1, MAX_SIZE);
    let mut bytes = vec![0; size.max(1 << 16)];
    loop {
        if mode == [Mode::Echo as u8] {
            socket.receive(&mut bytes[..size])?;
            socket.send(&bytes[..size])?;
            continue;
        }
        // Reading in bulk keeps the receiver from being what limits the rate.
        let mut left = socket.receive_number()?.saturating_mul(size);
        while left > 0 {
            let part = left.min(bytes.len());
            socket.receive(&mut bytes[..part])?;
            left -= part;
        }
        socket.send(&[0])?;
    }
}

struct Socket(TcpStream);

impl Socket {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Self(stream))
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        transfer(bytes.len(), |done| self.0.write(&bytes[done..]))
    }

    fn receive(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        transfer(bytes.len(), |done| self.0.read(&mut bytes[done..]))
    }

    fn receive_number(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 8];
        self.receive(&mut bytes)?;
        Ok(u64::from_le_bytes(bytes) as usize)
    }
}

/// Busy-polls `step` until it has moved `len` bytes.
fn transfer(len: usize, mut step: impl FnMut(usize) -> io::Result<usize>) -> io::Result<()> {
    let (mut done, mut spinner, mut stalled) = (0, Spinner::new(), None);
    while done < len {
        match step(done) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(moved) => (done, stalled) = (done + moved, None),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                if spinner.pause() && stalled.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    return Err(ErrorKind::TimedOut.into());
                }
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
