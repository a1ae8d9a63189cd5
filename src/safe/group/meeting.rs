//! Start-up with no launcher to carry the names: rank 0 collects them at a known address, and hands out the list.
//!
//! It runs on endpoints of its own, so the domain's job key guards it.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use super::{Card, GRACE, GroupError, left};
use crate::{Addr, Buffer, Deadline, Domain, Endpoint, Error, Fault, Level, WaitError};

/// The first word of every message. Its number is the version of the start-up format.
const MAGIC: &str = "ringfab-group-1";
/// Bounds a request, and each member's part of an answer.
const MAX_ENTRY: usize = 256;
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];

/// Where a group meets.
pub(super) struct Place {
    addresses: Vec<SocketAddr>,
    /// Tells this job from another that has the same addresses.
    job: u16,
    /// The addresses are those of a host name that other hosts may resolve to something else.
    is_ambiguous: bool,
}

impl Place {
    pub(super) fn at(address: impl ToSocketAddrs) -> Result<Self, GroupError> {
        Self::new(address.to_socket_addrs(), "the meeting address")
    }

    /// torchrun's own store listens on `port`, and the next ports are those of other jobs. So this takes one that is far
    /// from it, and below those that the kernel hands out.
    pub(super) fn beside_store(host: &str, port: u16) -> Result<Self, GroupError> {
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let ours = if port / 10_000 == 1 { 20_000 } else { 10_000 } + port % 10_000;
        let place = Self::new((host, ours).to_socket_addrs(), &format!("MASTER_ADDR ({host})"))?;
        // Many hosts know their own name as a loopback address.
        let is_ambiguous = host != "localhost"
            && host.parse::<IpAddr>().is_err()
            && place.addresses.iter().all(|address| address.ip().is_loopback());
        Ok(Self { job: port, is_ambiguous, ..place })
    }

    fn new(found: io::Result<impl Iterator<Item = SocketAddr>>, what: &str) -> Result<Self, GroupError> {
        let addresses: Vec<_> = found.map_err(|error| GroupError::Launch(format!("{what}: {error}")))?.collect();
        if addresses.is_empty() || addresses.iter().any(|address| address.port() == 0) {
            return Err(GroupError::Launch(format!("{what} needs a host, and a port other than 0")));
        }
        Ok(Self { addresses, job: 0, is_ambiguous: false })
    }

    /// Everyone's card, by rank.
    pub(super) fn meet(
        &self,
        domain: &Domain,
        rank: usize,
        size: usize,
        own: Card,
        deadline: Option<Instant>,
    ) -> Result<Vec<Card>, GroupError> {
        match (rank, size) {
            (_, 1) => Ok(vec![own]),
            (0, _) => self.host(domain, size, own, deadline),
            _ => self.visit(domain, rank, size, own, deadline),
        }
    }

    fn host(
        &self,
        domain: &Domain,
        size: usize,
        own: Card,
        deadline: Option<Instant>,
    ) -> Result<Vec<Card>, GroupError> {
        let queue = domain.completion_queue(0)?;
        let open = |address: SocketAddr| domain.endpoint().bind(address).queue(&queue).open();
        let tries: Vec<_> = self.addresses.iter().map(|&address| open(address)).collect();
        let refusal = tries.iter().find_map(|tried| tried.as_ref().err().map(ToString::to_string)).unwrap_or_default();
        let mut doors: Vec<Endpoint> = tries.into_iter().flatten().collect();
        if self.is_ambiguous {
            doors.extend(open(SocketAddr::new(own.user.ip(), self.addresses[0].port())));
        }
        if doors.is_empty() {
            return Err(GroupError::Launch(format!("rank 0 cannot listen at {}: {refusal}", self.addresses[0])));
        }
        let listen =
            |door: usize| doors[door].receive(Buffer::zeroed(MAX_ENTRY)).post(door as u64, GRACE).map_err(Error::from);
        (0..doors.len()).try_for_each(|door| listen(door).map(drop))?;
        let answer = |(door, guest): (usize, Addr), text: &str| {
            doors[door].send(guest, Buffer::from(format!("{MAGIC} {text}").into_bytes())).post(u64::MAX, GRACE).is_ok()
        };

        let (mut cards, mut guests, mut unsent) = (vec![None; size], Vec::new(), 0);
        cards[0] = Some(own);
        while guests.len() + 1 < size {
            let request = match queue.read(until(deadline)) {
                Ok(request) => request,
                Err(WaitError::TimedOut) => break,
                Err(error) => return Err(error.into()),
            };
            if request.context() == u64::MAX {
                unsent -= 1;
                continue;
            }
            let guest = (request.context() as usize, request.source());
            listen(guest.0)?;
            match words(request.bytes()).as_deref() {
                Some(["late"]) if guests.contains(&guest) => break,
                Some(["late"]) => {}
                request => match self.admit(request.unwrap_or_default(), &mut cards) {
                    Ok(()) => guests.push(guest),
                    Err(reason) => unsent += usize::from(answer(guest, &format!("refused {reason}"))),
                },
            }
        }

        let ranks: Vec<_> = (0..size).filter(|&rank| cards[rank].is_none()).collect();
        let cards: Vec<_> = cards.into_iter().flatten().collect();
        let text =
            if ranks.is_empty() { format!("members {}", list(&cards)) } else { format!("absent {}", list(&ranks)) };
        unsent += guests.into_iter().filter(|&guest| answer(guest, &text)).count();
        // A guest that has died since is found out by its neighbours.
        while unsent > 0
            && let Ok(completion) = queue.read(if ranks.is_empty() { left(deadline).max(GRACE) } else { GRACE })
        {
            unsent -= usize::from(completion.context() == u64::MAX);
        }
        if ranks.is_empty() { Ok(cards) } else { Err(GroupError::Absent { ranks }) }
    }

    fn admit(&self, request: &[&str], cards: &mut [Option<Card>]) -> Result<(), String> {
        let malformed = || "rank 0 speaks another version of the start-up format".to_owned();
        let ["join", job, size, rank, card] = request else { return Err(malformed()) };
        let (Ok(rank), Some(card)) = (rank.parse::<usize>(), Card::parse(card)) else { return Err(malformed()) };
        if job.parse() != Ok(self.job) {
            return Err("another job meets at this address".into());
        } else if size.parse() != Ok(cards.len()) {
            return Err(format!("rank 0 was given the size {}", cards.len()));
        }
        let seat = cards.get_mut(rank).ok_or_else(malformed)?;
        if seat.is_some() {
            return Err(format!("rank {rank} has joined already"));
        }
        *seat = Some(card);
        Ok(())
    }

    fn visit(
        &self,
        domain: &Domain,
        rank: usize,
        size: usize,
        own: Card,
        deadline: Option<Instant>,
    ) -> Result<Vec<Card>, GroupError> {
        let endpoint = domain.endpoint().open()?;
        let host = self.call(&endpoint, &format!("{MAGIC} join {} {size} {rank} {own}", self.job), deadline)?;
        let room = Buffer::zeroed(MAX_ENTRY * (size + 1));
        endpoint.receive(room).from(host).post(0, GRACE).map_err(Error::from)?;
        let answer = endpoint.receive_queue().read(until(deadline)).or_else(|_| {
            // Only rank 0 knows who is absent.
            _ = endpoint.send(host, Buffer::from(format!("{MAGIC} late").into_bytes())).wait(GRACE);
            endpoint.receive_queue().read(GRACE)
        });
        let answer = answer.map_err(|_| GroupError::TimedOut { rank, awaited: 0 })?;
        if let Some(fault) = answer.fault() {
            return Err(GroupError::Lost { rank: 0, fault });
        }
        let understood = match words(answer.bytes()).as_deref() {
            Some(["members", cards @ ..]) if cards.len() == size => {
                let cards: Option<Vec<_>> = cards.iter().map(|card| Card::parse(card)).collect();
                cards.filter(|cards| cards[rank] == own).map(Ok)
            }
            Some(["absent", ranks @ ..]) => {
                let ranks: Option<_> = ranks.iter().map(|rank| rank.parse().ok()).collect();
                ranks.map(|ranks| Err(GroupError::Absent { ranks }))
            }
            Some(["refused", reason @ ..]) => Some(Err(GroupError::Launch(reason.join(" ")))),
            _ => None,
        };
        understood
            .unwrap_or_else(|| Err(GroupError::Launch("rank 0 speaks another version of the start-up format".into())))
    }

    /// Tries each address in turn until rank 0 has the request.
    fn call(&self, endpoint: &Endpoint, request: &str, deadline: Option<Instant>) -> Result<Addr, GroupError> {
        let insert = |&address: &SocketAddr| endpoint.0.addresses.insert(address);
        let hosts = self.addresses.iter().map(insert).collect::<Result<Vec<_>, _>>()?;
        let mut pause = PAUSES[0];
        loop {
            for &host in &hosts {
                let sending = endpoint.send(host, Buffer::from(request.as_bytes().to_vec())).level(Level::Delivery);
                let Err(failed) = sending.wait(left(deadline).max(GRACE)) else { return Ok(host) };
                match failed.completion().and_then(|completion| completion.fault()) {
                    Some(fault @ (Fault::WrongJobKey | Fault::Version | Fault::Unencrypted)) => {
                        return Err(GroupError::Lost { rank: 0, fault });
                    }
                    _ if left(deadline).is_zero() => return Err(GroupError::Absent { ranks: vec![0] }),
                    _ => {}
                }
            }
            thread::sleep(pause.min(left(deadline)));
            pause = PAUSES[1].min(pause * 2);
        }
    }
}

fn until(deadline: Option<Instant>) -> Deadline {
    deadline.map_or(Deadline::Never, Deadline::At)
}

/// What follows the magic word.
fn words(message: &[u8]) -> Option<Vec<&str>> {
    let mut words = str::from_utf8(message).ok()?.split(' ');
    (words.next()? == MAGIC).then(|| words.collect())
}

fn list(items: &[impl ToString]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}
