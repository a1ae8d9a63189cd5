//! One link's joins: dials them, answers the peer's, and says which count.

mod outcomes;

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ringfab_core::{Fault, log};
use ringfab_std::sys::monotonic;

use super::handshake::{Connection, Credentials, Handshake};
use super::mailbox::{MAX_JOINS, Mailbox};
use super::map::Map;
use super::routes::{Path, Route, Standing};
use super::wire::{Knock, Purpose, Rails};
use super::{Meeting, allowance};
use crate::os::{Alarm, Watcher, fault};
use crate::tcp::TcpLink;
use crate::wrappers::{Domain, Layers};

/// How long a survey or a rail may take to connect. It allows for one lost packet.
const PATIENCE: Duration = Duration::from_secs(2);

pub(in crate::wrappers) enum Resumption {
    Joined { connection: Box<Connection>, generation: u64 },
    Gone,
}

pub(in crate::wrappers) enum RailNews {
    Joined { place: Option<usize>, connection: Box<Connection> },
    Missed { place: usize, rail: String, cause: String },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aim {
    /// On this route.
    Survey(usize),
    Resume(usize),
    /// For this place.
    Rail(usize),
    /// The peer's dial. One that is not `fresh` has been overtaken, or is a replay.
    Answer {
        purpose: Purpose,
        serial: u64,
        is_fresh: bool,
    },
}

struct Join {
    handshake: Handshake,
    aim: Aim,
    connect_by: Duration,
}

pub(in crate::wrappers) struct Joiner {
    ours: Credentials,
    layers: Layers,
    domain: Arc<Domain>,
    map: Map,
    mailbox: Mailbox,
    watch: Option<(Watcher, Alarm)>,
    joins: VecDeque<Join>,
    /// The serial of our last knock, and the highest of the peer's.
    serials: (u64, u64),
    /// How many resumptions the leader has granted, as far as this side knows, and when the last was.
    generation: (u64, Duration),
    is_seeking: bool,
    resumption: Option<Resumption>,
    /// The places whose dial waits for a survey.
    unmapped: Vec<usize>,
    rail_news: VecDeque<RailNews>,
}

impl Joiner {
    pub(in crate::wrappers) fn new(meeting: Meeting, mailbox: Mailbox, domain: Arc<Domain>) -> Self {
        let ours = Credentials {
            secret: meeting.secret,
            peers_name: meeting.peers_name,
            is_leader: meeting.dialled.is_some(),
            encrypts: meeting.layers.has(Layers::ENCRYPT),
            rails: Rails::of(meeting.own_rails.iter().map(|rail| rail.address)),
        };
        let mut joiner = Self {
            ours,
            layers: meeting.layers,
            domain,
            map: Map::new(meeting),
            mailbox,
            watch: None,
            joins: VecDeque::new(),
            serials: (0, 0),
            generation: (0, Duration::ZERO),
            is_seeking: false,
            resumption: None,
            unmapped: Vec::new(),
            rail_news: VecDeque::new(),
        };
        // Only a route that has worked can show later that the peer is dead.
        if joiner.layers.has(Layers::RESUME) {
            joiner.survey(Standing::Connected);
        }
        joiner
    }

    pub(in crate::wrappers) fn layers(&self) -> Layers {
        self.layers
    }

    pub(in crate::wrappers) fn is_relayed(&self) -> bool {
        self.map.is_relayed
    }

    fn is_leader(&self) -> bool {
        self.ours.is_leader
    }

    pub(in crate::wrappers) fn peer(&self) -> SocketAddr {
        self.map.peer()
    }

    /// Only the leader dials rails.
    pub(in crate::wrappers) fn places(&self) -> usize {
        if self.is_leader() { self.map.places() } else { 0 }
    }

    /// The place that a striped link's first connection fills, if it is on a rail.
    pub(in crate::wrappers) fn place_of_first(&self, local: IpAddr) -> Option<usize> {
        self.map.place_at(local).filter(|_| self.is_leader())
    }

    pub(in crate::wrappers) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.unwatch();
        self.watch = Some((watcher.clone(), watcher.alarm()));
        self.mailbox.report_to(Some(watcher));
        watcher.post();
        self.joins.iter_mut().try_for_each(|join| join.handshake.link.watch(watcher))
    }

    pub(in crate::wrappers) fn unwatch(&mut self) {
        self.watch = None;
        self.mailbox.report_to(None);
        self.joins.iter_mut().for_each(|join| join.handshake.link.unwatch());
    }

    /// Dials every route, again and again, until there is a [`Resumption`].
    pub(in crate::wrappers) fn seek(&mut self, has_heard: bool) {
        self.map.has_heard |= has_heard;
        if !self.is_seeking && self.resumption.is_none() {
            self.is_seeking = true;
            self.map.begin_search(monotonic(), self.is_leader());
            self.advance();
        }
    }

    pub(in crate::wrappers) fn stop_seeking(&mut self) {
        self.is_seeking = false;
        self.map.routes.iter_mut().for_each(|route| route.end_search());
        self.joins.retain(|join| !matches!(join.aim, Aim::Resume(_)));
    }

    /// Whether the peer's kernel holds a join open, so that the peer lives, and may only be computing.
    pub(in crate::wrappers) fn is_waiting_for_peer(&self) -> bool {
        self.has_open_resumption(|route| route.standing > Standing::Untried)
    }

    /// Whether the peer has knocked to resume, or our own dial has connected on a route that `counts`.
    fn has_open_resumption(&self, counts: fn(&Route) -> bool) -> bool {
        self.joins.iter().any(|join| match join.aim {
            Aim::Resume(at) => join.handshake.has_connected() && counts(&self.map.routes[at]),
            Aim::Answer { purpose, is_fresh, .. } => purpose == Purpose::Resume && is_fresh,
            _ => false,
        })
    }

    pub(in crate::wrappers) fn next_resumption(&mut self) -> Option<Resumption> {
        self.advance();
        self.resumption.take()
    }

    pub(in crate::wrappers) fn dial_rail(&mut self, generation: u64, place: usize) {
        if generation == self.generation.0 {
            self.unmapped.push(place);
            if !self.map.knows_places() {
                self.survey(Standing::Answered);
            }
            self.advance();
        }
    }

    pub(in crate::wrappers) fn note_silence(&mut self, rail: &str, has_worked: bool) {
        let rest = self.map.penalties.note_silence(rail, has_worked, monotonic());
        if !rest.is_zero() {
            log::warn!(
                "rail {rail} keeps going silent, and rests for {rest:?}; check its cable and the MTU on its way"
            );
        }
    }

    pub(in crate::wrappers) fn next_rail(&mut self, generation: u64) -> Option<RailNews> {
        if self.rail_news.is_empty() {
            self.advance();
        }
        (generation == self.generation.0).then(|| self.rail_news.pop_front())?
    }

    /// Tries the routes that stand below `wanted`.
    fn survey(&mut self, wanted: Standing) {
        for at in 0..self.map.routes.len() {
            let (aim, route) = (Aim::Survey(at), &self.map.routes[at]);
            if route.standing < wanted && self.joins.iter().all(|join| join.aim != aim) {
                self.dial(aim, &route.path.clone(), PATIENCE);
            }
        }
    }

    fn dial(&mut self, aim: Aim, path: &Path, patience: Duration) {
        let purpose = match aim {
            Aim::Survey(_) => Purpose::Survey,
            Aim::Resume(_) => Purpose::Resume,
            _ => Purpose::Rail,
        };
        self.serials.0 += 1;
        let (source, Domain { timeout, spares, .. }) = (path.source.map(|ip| SocketAddr::new(ip, 0)), &*self.domain);
        let outcome = TcpLink::dial_through(path.device.as_deref(), source, path.to, *timeout, spares)
            .and_then(|tcp| Handshake::knock(tcp, &self.ours, purpose, self.serials.0, self.generation.0))
            .and_then(|mut handshake| {
                // A dial that has connected within its call is never reported for that.
                handshake.send_knock()?;
                self.add(Join { handshake, aim, connect_by: monotonic() + patience })
            });
        outcome.unwrap_or_else(|fault| self.note_failure(aim, fault));
    }

    fn add(&mut self, mut join: Join) -> Result<(), Fault> {
        if let Some((watcher, _)) = &self.watch {
            join.handshake.link.watch(watcher).map_err(|error| fault("watch a join", error))?;
        }
        self.joins.push_back(join);
        Ok(())
    }

    /// Does all that can be done now. With nothing under way, that takes no system call.
    fn advance(&mut self) {
        for (tcp, knock) in self.mailbox.take() {
            self.answer(tcp, &knock).unwrap_or_else(|fault| log::debug!("dropped a join of {}: {fault}", self.peer()));
        }
        // A join that ends may end others, so each leaves the queue for its turn.
        for _ in 0..self.joins.len() {
            self.joins.pop_front().into_iter().for_each(|join| self.take_turn(join));
        }
        for at in 0..if self.is_seeking { self.map.routes.len() } else { 0 } {
            if let Some(patience) = self.map.routes[at].take_turn(self.map.is_relayed, monotonic()) {
                // The oldest dial stays, since the peer may only be slow.
                let mut has_oldest = false;
                self.joins.retain(|join| join.aim != Aim::Resume(at) || !std::mem::replace(&mut has_oldest, true));
                self.dial(Aim::Resume(at), &self.map.routes[at].path.clone(), patience);
            }
        }
        self.dial_places();
        let connecting = self.joins.iter().filter(|join| !join.handshake.has_connected()).map(|join| join.connect_by);
        let next = connecting.chain(self.map.routes.iter().filter_map(|route| route.due())).min();
        self.watch.iter_mut().for_each(|(_, alarm)| alarm.set(next));
    }

    fn dial_places(&mut self) {
        let is_known = self.map.knows_places();
        if !is_known && self.joins.iter().any(|join| matches!(join.aim, Aim::Survey(_))) {
            return;
        }
        for place in std::mem::take(&mut self.unmapped) {
            match self.map.path_of(place) {
                Some(_) if self.map.penalties.is_resting(&self.map.name_of(place), monotonic()) => {
                    self.note_failure(Aim::Rail(place), Fault::Unreachable);
                }
                Some(_) if !allowance::has_room() => self.note_failure(Aim::Rail(place), Fault::NoResources),
                Some(path) => self.dial(Aim::Rail(place), &path, PATIENCE),
                // The peer has no rail for it, and never will have.
                None if is_known => {}
                None => self.note_failure(Aim::Rail(place), Fault::Unreachable),
            }
        }
    }

    fn answer(&mut self, tcp: TcpLink, knock: &Knock) -> Result<(), Fault> {
        let purpose = knock.purpose().filter(|_| self.ours.is_peers(knock)).ok_or(Fault::Protocol)?;
        let (serial, is_current) = (knock.serial.get(), knock.generation.get() == self.generation.0);
        let is_wanted = match purpose {
            Purpose::Survey => true,
            Purpose::Resume => self.layers.has(Layers::RESUME),
            Purpose::Rail => self.layers.has(Layers::STRIPE) && !self.is_leader() && is_current,
        };
        let serial_of = |join: &Join| if let Aim::Answer { serial, .. } = join.aim { Some(serial) } else { None };
        let answered: Vec<_> = self.joins.iter().filter_map(serial_of).collect();
        let oldest = answered.iter().min().copied().filter(|_| answered.len() >= MAX_JOINS);
        if !is_wanted
            || self.map.shuns(&tcp, purpose, monotonic())
            || answered.contains(&serial)
            || oldest > Some(serial)
        {
            return Err(Fault::Closed);
        }
        self.joins.retain(|join| oldest.is_none() || serial_of(join) != oldest);
        let aim = Aim::Answer { purpose, serial, is_fresh: serial > self.serials.1 };
        self.serials.1 = self.serials.1.max(serial);
        self.learn_rails(&knock.rails);
        let handshake = Handshake::reply(tcp, &self.ours, knock)?;
        if purpose == Purpose::Survey { Ok(()) } else { self.add(Join { handshake, aim, connect_by: Duration::ZERO }) }
    }

    fn learn_rails(&mut self, rails: &Rails) {
        let known = self.map.routes.len();
        self.map.learn_rails(rails.get());
        if self.is_seeking {
            self.map.routes[known..].iter_mut().for_each(|route| route.begin_search(monotonic(), false));
        }
    }

    fn conclude(&mut self, resumption: Resumption) {
        self.stop_seeking();
        self.resumption = Some(resumption);
        self.wake();
    }

    fn tell(&mut self, news: RailNews) {
        self.rail_news.push_back(news);
        self.wake();
    }

    /// The layer that asked may not be the one that the news is for.
    fn wake(&self) {
        self.watch.iter().for_each(|(watcher, _)| watcher.post());
    }
}
