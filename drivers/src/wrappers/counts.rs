//! What a network's wrapped links have done, for the `stats` hook.
//!
//! Relaxed throughout: the counts publish nothing.

use std::io;
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ringfab_core::Fault;
use ringfab_core::link::{Link, Transport};

use super::Watched;
use super::link::pass_on;
use crate::os::{Watcher, lock};
use crate::tcp::{Socket, TcpLink};

#[derive(Default)]
pub(crate) struct Counts {
    resumptions: AtomicU64,
    /// By the address on this host.
    rails: Mutex<Vec<(IpAddr, Arc<Carried>)>>,
}

#[derive(Default)]
struct Carried {
    connections: AtomicU64,
    sent: AtomicU64,
    received: AtomicU64,
}

impl Counts {
    pub(super) fn note_resumption(&self) {
        self.resumptions.fetch_add(1, Relaxed);
    }

    pub(crate) fn resumptions(&self) -> u64 {
        self.resumptions.load(Relaxed)
    }

    /// Each rail's address, with its connections so far and the bytes that they have sent and received.
    pub(crate) fn rails(&self) -> Vec<(IpAddr, [u64; 3])> {
        let figures = |it: &Carried| [&it.connections, &it.sent, &it.received].map(|count| count.load(Relaxed));
        lock(&self.rails).iter().map(|(ip, carried)| (*ip, figures(carried))).collect()
    }

    pub(super) fn count(&self, tcp: TcpLink, local: IpAddr) -> Counted {
        let mut rails = lock(&self.rails);
        let at = rails.iter().position(|(ip, _)| *ip == local).unwrap_or(rails.len());
        if at == rails.len() {
            rails.push((local, Arc::default()));
        }
        let carried = Arc::clone(&rails[at].1);
        carried.connections.fetch_add(1, Relaxed);
        Counted { tcp, carried }
    }
}

/// A connection whose bytes count for its rail.
pub(super) struct Counted {
    tcp: TcpLink,
    carried: Arc<Carried>,
}

impl Counted {
    fn inner(&mut self) -> &mut TcpLink {
        &mut self.tcp
    }
}

impl Watched for Counted {
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.tcp.watch(watcher)
    }

    fn unwatch(&mut self) {
        self.tcp.unwatch();
    }

    fn tcp(&self) -> Option<&TcpLink> {
        Some(&self.tcp)
    }

    fn socket(&mut self) -> Option<&mut dyn Socket> {
        Some(&mut self.tcp)
    }
}

impl Link for Counted {
    pass_on!(has_hung_up flush flush_or_gather fetch input arm notify is_drained undelivered);

    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        let is_taken = self.tcp.write_whole(head, body);
        self.carried.sent.fetch_add(if is_taken { (head.len() + body.len()) as u64 } else { 0 }, Relaxed);
        is_taken
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let count = self.tcp.write(head, body);
        self.carried.sent.fetch_add(count as u64, Relaxed);
        count
    }

    fn consume(&mut self, count: usize) {
        self.carried.received.fetch_add(count as u64, Relaxed);
        self.tcp.consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.tcp.read(into).inspect(|count| _ = self.carried.received.fetch_add(*count as u64, Relaxed))
    }

    fn os_error(&self) -> Option<i32> {
        self.tcp.os_error()
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        self.tcp.remote_ip()
    }
}
