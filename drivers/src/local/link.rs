//! A link between two endpoints of one process: plain buffers under a lock.

use std::io;
use std::sync::{Arc, Mutex};

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Transport};

use crate::os::{Watcher, lock};
use crate::queue::ByteQueue;

/// Each direction has two buffers of this length, which the reader swaps.
const BUFFER: usize = 32 * 1024;

type Buffer = ByteQueue<Box<[u8]>>;

fn buffer() -> Buffer {
    ByteQueue::new(vec![0; BUFFER].into())
}

/// What each side shows the other.
struct Side {
    incoming: Buffer,
    watcher: Option<Watcher>,
    is_armed: bool,
    wants_room: bool,
    is_closed: bool,
}

impl Side {
    fn wake(&mut self) {
        if self.is_armed {
            (self.is_armed, self.wants_room) = (false, false);
            self.watcher.iter().for_each(Watcher::post);
        }
    }
}

pub(crate) struct LocalLink {
    sides: Arc<Mutex<[Side; 2]>>,
    is_dialler: bool,
    input: Buffer,
}

impl LocalLink {
    pub(super) fn pair() -> (Self, Self) {
        let side = || Side { incoming: buffer(), watcher: None, is_armed: false, wants_room: false, is_closed: false };
        let sides = Arc::new(Mutex::new([side(), side()]));
        (
            Self { sides: sides.clone(), is_dialler: true, input: buffer() },
            Self { sides, is_dialler: false, input: buffer() },
        )
    }

    /// Runs `work` on our input, our side and the peer's.
    fn with<R>(&mut self, work: impl FnOnce(&mut Buffer, &mut Side, &mut Side) -> R) -> R {
        let [dialler, acceptor] = &mut *lock(&self.sides);
        let (ours, theirs) = if self.is_dialler { (dialler, acceptor) } else { (acceptor, dialler) };
        work(&mut self.input, ours, theirs)
    }

    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.with(|_, ours, _| ours.watcher = Some(watcher.clone()));
        watcher.post();
        Ok(())
    }

    pub(crate) fn unwatch(&mut self) {
        self.with(|_, ours, _| ours.watcher = None);
    }
}

impl Drop for LocalLink {
    fn drop(&mut self) {
        self.with(|_, ours, theirs| {
            (ours.is_closed, ours.watcher) = (true, None);
            theirs.watcher.iter().for_each(Watcher::post);
        });
    }
}

impl Link for LocalLink {
    fn transport(&self) -> Transport {
        Transport::Local
    }

    fn is_costly(&self) -> bool {
        false
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.with(|_, _, theirs| !theirs.is_closed && theirs.incoming.push_whole(head, body))
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        self.with(|_, _, theirs| if theirs.is_closed { 0 } else { theirs.incoming.push(head, body) })
    }

    fn has_hung_up(&mut self) -> bool {
        self.with(|_, _, theirs| theirs.is_closed)
    }

    fn flush(&mut self) -> bool {
        self.with(|_, _, theirs| {
            if !theirs.incoming.is_empty() {
                theirs.wake();
            }
        });
        true
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        if !self.input.is_empty() {
            return Ok(());
        }
        self.with(|input, ours, theirs| {
            if ours.incoming.is_empty() {
                return if theirs.is_closed { Err(Fault::Reset) } else { Ok(()) };
            }
            std::mem::swap(input, &mut ours.incoming);
            if theirs.wants_room {
                theirs.wake();
            }
            Ok(())
        })
    }

    fn input(&mut self) -> Inbound<'_> {
        // A failure comes again at the next fetch.
        _ = self.fetch();
        Inbound::new(self.input.bytes())
    }

    fn consume(&mut self, count: usize) {
        self.input.consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.fetch()?;
        Ok(self.input.pop(into))
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        self.with(|input, ours, theirs| {
            let has_room = wants_room && !theirs.incoming.room().is_empty();
            ours.is_armed = input.is_empty() && ours.incoming.is_empty() && !has_room && !theirs.is_closed;
            ours.wants_room = wants_room;
            ours.is_armed
        })
    }
}
