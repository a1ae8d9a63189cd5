//! The epoll instance of a network, and the means by which its ports and links get reported.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfab_core::link::Token;
use ringfab_core::log;
use ringfab_std::sys::{Epoll, Event, EventFd, Interest, TimerFd, monotonic};

use super::lock;

/// A [`Token`] as epoll carries it. The number is in the lower half.
type Key = u64;
const PORT: Key = 1 << 32;
const TIMER: Key = 2 << 32;
const POSTS: Key = 3 << 32;
/// The engine's own alarm, which wakes the sleeper and reports nothing.
const OWNER: Key = 4 << 32;
/// News of what many links may share: a device, or a listener for joins.
const DEVICES: Key = 5 << 32;

fn key(token: Token) -> Key {
    match token {
        Token::Link(number) => number.into(),
        Token::Port(number) => PORT | Key::from(number),
    }
}

fn token(key: Key) -> Option<Token> {
    match key & !Key::from(u32::MAX) {
        0 => Some(Token::Link(key as u32)),
        PORT => Some(Token::Port(key as u32)),
        _ => None,
    }
}

#[derive(Debug)]
pub(crate) struct Poller {
    epoll: Epoll,
    timer: TimerFd,
    /// The timer is set for the first of these, and stopped if there is none.
    alarms: Mutex<BTreeSet<(Duration, Key)>>,
    /// Readable exactly while `posts` has something.
    posted: EventFd,
    posts: Mutex<BTreeSet<Key>>,
    /// A forked child shares the descriptors, and must leave them alone when it drops its copies.
    process: u32,
}

impl Poller {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        let (epoll, timer, posted) = (Epoll::new()?, TimerFd::new()?, EventFd::new()?);
        epoll.add(&timer, TIMER, Interest::READ)?;
        epoll.add(&posted, POSTS, Interest::READ)?;
        let (alarms, posts) = Default::default();
        Ok(Arc::new(Self { epoll, timer, alarms, posted, posts, process: std::process::id() }))
    }

    pub(crate) fn watcher(self: &Arc<Self>, token: Token) -> Watcher {
        Watcher { poller: self.clone(), key: key(token) }
    }

    pub(crate) fn owner_alarm(self: &Arc<Self>) -> Alarm {
        Watcher { poller: self.clone(), key: OWNER }.alarm()
    }

    /// What it reports shows in the result of [`collect`](Self::collect).
    pub(crate) fn device_watcher(self: &Arc<Self>) -> Watcher {
        Watcher { poller: self.clone(), key: DEVICES }
    }

    /// Hands over what is ready now. `events` grows until one call sees everything, since an edge comes only once
    /// and a level would come again and again. Says whether a device has news.
    pub(crate) fn collect(&self, events: &mut Vec<Event>, ready: &mut impl Extend<Token>) -> bool {
        let mut has_news = false;
        loop {
            let found = self.epoll.ready(events).unwrap_or_default();
            for event in found {
                match event.token() {
                    TIMER => self.take_alarms(ready),
                    POSTS => has_news |= self.take_posts(ready),
                    DEVICES => has_news = true,
                    key => ready.extend(token(key)),
                }
            }
            if found.len() < events.len() {
                return has_news;
            }
            events.resize(events.len() * 2, Event::EMPTY);
        }
    }

    fn take_alarms(&self, ready: &mut impl Extend<Token>) {
        let (mut alarms, now) = (lock(&self.alarms), monotonic());
        while let Some(&(_, key)) = alarms.first().filter(|(time, _)| *time <= now) {
            alarms.pop_first();
            ready.extend(token(key));
        }
        self.set_timer(alarms.first());
    }

    fn take_posts(&self, ready: &mut impl Extend<Token>) -> bool {
        let mut posts = lock(&self.posts);
        self.posted.clear();
        let has_news = posts.remove(&DEVICES);
        ready.extend(std::iter::from_fn(|| posts.pop_first()).filter_map(token));
        has_news
    }

    fn set_timer(&self, first: Option<&(Duration, Key)>) {
        if let Err(error) = first.map_or_else(|| self.timer.cancel(), |(time, _)| self.timer.set_at(*time)) {
            log::error!("cannot set a timer: {error}");
        }
    }

    fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// A network, and the token under which it reports one link or port.
#[derive(Clone, Debug)]
pub(crate) struct Watcher {
    poller: Arc<Poller>,
    key: Key,
}

impl Watcher {
    /// Reports the token while `fd` is ready. The result must be dropped before `fd` is closed.
    pub(crate) fn add(&self, fd: impl AsFd, interest: Interest) -> io::Result<Watch> {
        self.poller.epoll.add(&fd, self.key, interest)?;
        Ok(Watch { watcher: self.clone(), fd: fd.as_fd().as_raw_fd(), interest })
    }

    /// Reports the token once, now. Any thread may call this.
    pub(crate) fn post(&self) {
        let mut posts = lock(&self.poller.posts);
        if posts.is_empty() {
            self.poller.posted.set();
        }
        posts.insert(self.key);
    }

    /// An alarm that is not set. Two of one token must not be set to the very same time.
    pub(crate) fn alarm(&self) -> Alarm {
        Alarm { watcher: self.clone(), time: None }
    }
}

/// A descriptor's place in the epoll instance. Closing the descriptor would not end it while a peer or a forked
/// child holds a duplicate.
#[derive(Debug)]
pub(crate) struct Watch {
    watcher: Watcher,
    fd: RawFd,
    interest: Interest,
}

impl Watch {
    /// Whether `other` belongs to the same network.
    pub(crate) fn is_beside(&self, other: &Watcher) -> bool {
        Arc::ptr_eq(&self.watcher.poller, &other.poller)
    }

    /// Reports another token of the same network from now on.
    pub(crate) fn hand_to(&mut self, heir: &Watcher) -> io::Result<()> {
        self.watcher.key = heir.key;
        self.watcher.poller.epoll.modify(self.fd(), heir.key, self.interest)
    }

    pub(crate) fn set_interest(&mut self, interest: Interest) -> io::Result<()> {
        if interest != self.interest {
            self.watcher.poller.epoll.modify(self.fd(), self.watcher.key, interest)?;
            self.interest = interest;
        }
        Ok(())
    }

    #[allow(unsafe_code)]
    fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: a watch is dropped before its descriptor, which is only ever named to `epoll_ctl`.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if self.watcher.poller.is_ours()
            && let Err(error) = self.watcher.poller.epoll.remove(self.fd())
        {
            log::warn!("cannot stop watching descriptor {}: {error}", self.fd);
        }
    }
}

/// Reports a token once, at a time on the monotonic clock, unless it is dropped first.
#[derive(Debug)]
pub(crate) struct Alarm {
    watcher: Watcher,
    time: Option<Duration>,
}

impl Alarm {
    /// Replaces the time.
    pub(crate) fn set(&mut self, time: Option<Duration>) {
        if time == self.time && time.is_none_or(|time| time > monotonic()) {
            return;
        }
        let Watcher { poller, key } = &self.watcher;
        let mut alarms = lock(&poller.alarms);
        let first = alarms.first().copied();
        if let Some(old) = std::mem::replace(&mut self.time, time) {
            alarms.remove(&(old, *key));
        }
        alarms.extend(time.map(|time| (time, *key)));
        if alarms.first() != first.as_ref() {
            poller.set_timer(alarms.first());
        }
    }

    pub(crate) fn set_after(&mut self, delay: Duration) {
        self.set(Some(monotonic() + delay));
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if self.time.is_some() && self.watcher.poller.is_ours() {
            self.set(None);
        }
    }
}
