//! Connections in memory, with a rate and a kernel's buffers, on a clock that the test moves.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Transport};

use super::super::{Connection, News, Supply};
use crate::os::Watcher;
use crate::os::sys::{Silence, Traffic};
use crate::tcp::Socket;
use crate::wrappers::Watched;

thread_local!(static NOW: Cell<Duration> = const { Cell::new(Duration::from_secs(1)) });

pub(super) fn now() -> Duration {
    NOW.get()
}

/// One direction of a connection.
#[derive(Default)]
pub(super) struct Way {
    pub(super) unsent: VecDeque<u8>,
    pub(super) arrived: VecDeque<u8>,
    /// The calls in which the receiver has asked its kernel for input.
    pub(super) receives: usize,
    limit: Option<usize>,
    traffic: Traffic,
    unanswered_for: Duration,
    is_shut: bool,
    is_muted: bool,
    wants_room: bool,
}

#[derive(Default)]
pub(super) struct Cable {
    pub(super) ways: [Way; 2],
    /// In bytes a second; 0 is silence.
    pub(super) rate: f64,
    pub(super) buffer: usize,
    pub(super) is_reset: bool,
}

impl Cable {
    fn has_hung_up(&self, side: usize) -> bool {
        let way = &self.ways[1 - side];
        self.is_reset || (way.is_shut && way.unsent.is_empty() && self.rate > 0.0)
    }

    fn room(&self, side: usize) -> usize {
        let way = &self.ways[side];
        way.limit.unwrap_or(self.buffer).min(self.buffer).saturating_sub(way.unsent.len())
    }

    fn carry(&mut self, time: Duration) {
        for way in self.ways.iter_mut().filter(|way| !way.unsent.is_empty() && !self.is_reset) {
            let (most, window) = ((self.rate * time.as_secs_f64()).ceil() as usize, self.buffer - way.arrived.len());
            let count = most.min(window).min(way.unsent.len());
            way.arrived.extend(&way.unsent.make_contiguous()[..count]);
            way.unsent.drain(..count);
            way.traffic.acknowledged += count as u64;
            way.traffic.busy += time;
            way.traffic.held_back += if window < most { time } else { Duration::ZERO };
            way.unanswered_for = if most == 0 { way.unanswered_for + time } else { Duration::ZERO };
        }
    }
}

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<(Cable, [bool; 2])>>);

impl Shared {
    pub(super) fn new(rate: f64, buffer: usize) -> Self {
        Self(Arc::new(Mutex::new((Cable { rate, buffer, ..Cable::default() }, [true; 2]))))
    }

    fn lock(&self) -> MutexGuard<'_, (Cable, [bool; 2])> {
        self.0.lock().unwrap()
    }

    pub(super) fn with<T>(&self, act: impl FnOnce(&mut Cable) -> T) -> T {
        act(&mut self.lock().0)
    }

    /// Whether epoll would report this side's socket.
    pub(super) fn is_reported(&self, side: usize) -> bool {
        let (cable, is_watched) = &*self.lock();
        let (out, back) = (&cable.ways[side], &cable.ways[1 - side]);
        let has_input = !back.arrived.is_empty() && !back.is_muted;
        is_watched[side] && (has_input || cable.has_hung_up(side) || (out.wants_room && cable.room(side) > 0))
    }

    pub(super) fn end(&self, side: usize, place: Option<usize>, rail: usize) -> Connection {
        let link = Box::new(End { cable: self.clone(), side, input: Vec::new() });
        Connection { link, place, rail: rail.to_string() }
    }
}

pub(super) fn pass(time: Duration, cables: &[Shared]) {
    NOW.set(now() + time);
    cables.iter().for_each(|cable| cable.with(|cable| cable.carry(time)));
}

struct End {
    cable: Shared,
    side: usize,
    input: Vec<u8>,
}

impl End {
    fn receive(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.cable.with(|cable| {
            let way = &mut cable.ways[1 - self.side];
            way.receives += 1;
            let count = io::Read::read(&mut way.arrived, into).unwrap();
            if count == 0 && cable.has_hung_up(self.side) { Err(Fault::Reset) } else { Ok(count) }
        })
    }

    fn out<T>(&self, act: impl FnOnce(&mut Way) -> T) -> T {
        self.cable.with(|cable| act(&mut cable.ways[self.side]))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.stop_sending();
        self.unwatch();
    }
}

impl Link for End {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.cable.with(|cable| cable.room(self.side)) >= head.len() + body.len() && self.write(head, body) > 0
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let room = if self.has_hung_up() { 0 } else { self.cable.with(|cable| cable.room(self.side)) };
        let (head, body) = crate::queue::prefix(head, body, room);
        self.out(|way| {
            assert!(!way.is_shut, "a write after the end");
            way.unsent.extend(head);
            way.unsent.extend(body);
        });
        head.len() + body.len()
    }

    fn has_hung_up(&mut self) -> bool {
        self.cable.with(|cable| cable.has_hung_up(self.side))
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        if self.input.is_empty() {
            let mut bytes = [0; 500];
            let count = self.receive(&mut bytes)?;
            self.input.extend(&bytes[..count]);
        }
        Ok(())
    }

    fn input(&mut self) -> Inbound<'_> {
        Inbound::new(&self.input)
    }

    fn consume(&mut self, count: usize) {
        self.input.drain(..count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        let count = self.input().copy_to(into);
        self.consume(count);
        if count > 0 { Ok(count) } else { self.receive(into) }
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        self.out(|way| way.wants_room = wants_room);
        self.input.is_empty()
    }

    fn notify(&mut self) {
        self.out(|way| way.wants_room = false);
    }

    fn is_drained(&mut self) -> bool {
        self.undelivered() == Some(0)
    }

    fn undelivered(&mut self) -> Option<usize> {
        Some(self.out(|way| way.unsent.len()))
    }
}

impl Watched for End {
    fn watch(&mut self, _: &Watcher) -> io::Result<()> {
        Ok(())
    }

    fn unwatch(&mut self) {
        self.cable.lock().1[self.side] = false;
    }

    fn socket(&mut self) -> Option<&mut dyn Socket> {
        Some(self)
    }
}

impl Socket for End {
    fn traffic(&self) -> Option<Traffic> {
        Some(self.out(|way| way.traffic))
    }

    fn silence(&self) -> Option<Silence> {
        let length = self.out(|way| (!way.unsent.is_empty()).then_some(way.unanswered_for))?;
        Some(Silence { unanswered: (length.as_millis() / 200 + 1).ilog2(), length })
    }

    fn mute(&mut self, is_muted: bool) {
        self.cable.with(|cable| cable.ways[1 - self.side].is_muted = is_muted);
    }

    fn limit_unsent(&mut self, bytes: usize) {
        self.out(|way| way.limit = Some(bytes));
    }

    fn widen_input(&mut self, _: usize) {}

    fn acknowledge(&mut self) {}

    fn stop_sending(&mut self) {
        self.out(|way| way.is_shut = true);
    }

    fn reset_on_close(&mut self) {}
}

/// A supply whose news the test makes.
#[derive(Clone, Default)]
pub(super) struct Desk {
    pub(super) places: usize,
    pub(super) dials: Arc<Mutex<Vec<usize>>>,
    pub(super) news: Arc<Mutex<VecDeque<News>>>,
}

impl Desk {
    pub(super) fn tell(&self, news: News) {
        self.news.lock().unwrap().push_back(news);
    }
}

impl Supply for Desk {
    fn places(&self) -> usize {
        self.places
    }

    fn dial(&mut self, place: usize) {
        self.dials.lock().unwrap().push(place);
    }

    fn next(&mut self) -> Option<News> {
        self.news.lock().unwrap().pop_front()
    }

    fn watch(&mut self, _: &Watcher) -> io::Result<()> {
        Ok(())
    }

    fn unwatch(&mut self) {}
}
