//! One side's endpoint, and the five ways to wait for its completions.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringfab::{
    Completion, CompletionFlags, CompletionQueue, Counter, Domain, Endpoint, EventQueue, PollSet, SingleOwner,
    Transports, WaitError, WindowSettings,
};
use rustix::event::epoll;
use rustix::fd::OwnedFd;

use super::measure::Spinner;
use crate::options::{Pingpong, Wait};

/// The most completions in one read: as many as a burst has in flight.
pub const BATCH: usize = 512;

/// How a station is attached to the world.
#[derive(Clone, Copy)]
pub enum Attachment<'a> {
    Network { address: Option<SocketAddr>, transports: Option<Transports> },
    Window { path: &'a Path, device: SocketAddr },
}

pub struct Station {
    pub domain: Domain<SingleOwner>,
    pub endpoint: Endpoint<SingleOwner>,
    pub events: EventQueue<SingleOwner>,
    queue: CompletionQueue<SingleOwner>,
    waiter: Waiter,
}

enum Waiter {
    Spin,
    Block,
    Epoll(OwnedFd),
    Counter(Counter<SingleOwner>),
    PollSet(PollSet<SingleOwner>),
}

impl Station {
    pub fn open(attachment: Attachment<'_>, options: &Pingpong) -> Result<Self> {
        let mut builder = Domain::builder();
        if options.stats {
            builder = builder.hook(ringfab::hooks::Stats::new());
        }
        if let Attachment::Network { transports: Some(transports), .. } = attachment {
            builder = builder.transports(transports);
        }
        let domain = builder.open_single_owner()?;
        let (queue, events) = (domain.completion_queue(2048)?, EventQueue::new(256)?);
        let waiter = Waiter::new(options.wait, &domain, &queue)?;

        let mut builder = domain.endpoint().queue(&queue).events(&events);
        if let Waiter::Counter(counter) = &waiter {
            use CompletionFlags as Kinds;
            builder = builder.counter(counter, Kinds::SEND | Kinds::RECEIVE | Kinds::READ | Kinds::WRITE);
        }
        let endpoint = match attachment {
            Attachment::Network { address: Some(address), .. } => builder.bind(address),
            Attachment::Network { address: None, .. } => builder,
            Attachment::Window { path, device } => builder
                .bind(super::LOOPBACK)
                .transports(ringfab::Transport::Window)
                .window(WindowSettings::new(path, device)),
        };
        Ok(Self { endpoint: endpoint.open()?, domain, events, queue, waiter })
    }

    /// Appends completions to `batch`, waiting in the chosen way. It may return with none, and does
    /// so at the latest after `patience`.
    pub fn read(&self, batch: &mut Vec<Completion>, patience: Duration) -> Result<()> {
        let mut try_read = || self.queue.try_read_batch(batch, BATCH) > 0;
        match &self.waiter {
            Waiter::Spin => {
                let (mut spinner, mut since) = (Spinner::new(), None);
                while !try_read() {
                    if spinner.pause() && since.get_or_insert_with(Instant::now).elapsed() > patience {
                        break;
                    }
                }
                return Ok(());
            }
            Waiter::Block => ignore_quiet(self.queue.wait(1, patience))?,
            Waiter::Epoll(poller) => {
                if try_read() {
                    return Ok(());
                }
                if self.queue.try_wait() {
                    let mut ready = [const { std::mem::MaybeUninit::uninit() }; 1];
                    match epoll::wait(poller, &mut ready, Some(&patience.try_into()?)) {
                        Ok(_) | Err(rustix::io::Errno::INTR) => {}
                        Err(error) => return Err(error.into()),
                    }
                }
            }
            Waiter::Counter(counter) => {
                let seen = counter.value();
                if try_read() {
                    return Ok(());
                }
                ignore_quiet(counter.wait(seen + 1, patience))?;
            }
            Waiter::PollSet(set) => ignore_quiet(set.wait(&mut [0], patience).map(drop))?,
        }
        try_read();
        Ok(())
    }

    /// Sleeps until there is a completion, whatever the chosen way to wait.
    pub fn sleep(&self, deadline: ringfab::Deadline) -> Result<()> {
        ignore_quiet(self.queue.wait(1, deadline))
    }

    pub fn stats_table(&self) -> Option<String> {
        self.domain.stats().map(|stats| stats.to_string())
    }
}

impl Waiter {
    fn new(wait: Wait, domain: &Domain<SingleOwner>, queue: &CompletionQueue<SingleOwner>) -> Result<Self> {
        Ok(match wait {
            Wait::Spin => Self::Spin,
            Wait::Block => Self::Block,
            Wait::Epoll => {
                let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
                epoll::add(&poller, queue.fd()?, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
                Self::Epoll(poller)
            }
            Wait::Counter => Self::Counter(domain.counter()?),
            Wait::Pollset => {
                let set = domain.poll_set()?;
                set.add(queue, 0)?;
                Self::PollSet(set)
            }
        })
    }
}

/// A failed operation is reported by its completion, and silence by the caller.
fn ignore_quiet(result: Result<(), WaitError>) -> Result<()> {
    match result {
        Ok(()) | Err(WaitError::TimedOut | WaitError::CounterFailed) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
