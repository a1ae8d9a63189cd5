//! Puts the layers together, and gives those that need further connections their share of the link's [`Joiner`].

use std::io;
use std::sync::{Arc, Mutex};

use ringfab_core::link::Link;
use ringfab_core::{Fault, log};

use super::encrypt::{Encrypted, Keys};
use super::joins::{Connection, Joiner, RailNews, Resumption, rail_name};
use super::rails::{self, News, Striped, Supply};
use super::resume::{self, Redial, Redialled, Resumable};
use super::{Domain, Inner, Layers};
use crate::os::{Watcher, fault, lock};

/// A link that will never have another connection.
pub(super) fn alone(first: Connection, domain: &Domain) -> Result<Inner, Fault> {
    encrypted(Box::new(first.tcp), first.keys, domain)
}

pub(super) fn joinable(first: Connection, joiner: Joiner, domain: &Arc<Domain>) -> Result<Inner, Fault> {
    let (layers, is_relayed, peer) = (joiner.layers(), joiner.is_relayed(), joiner.peer());
    let joins = Joins { joiner: Arc::new(Mutex::new(joiner)), domain: Arc::clone(domain), layers, generation: 0 };
    let link = joins.carrier(first)?;
    if !layers.has(Layers::RESUME) {
        return Ok(link);
    }
    let terms = resume::Terms { is_relayed, timeout: domain.timeout, peer };
    Ok(Box::new(Resumable::new(link, Box::new(joins), terms, &domain.store)))
}

fn encrypted(link: Inner, keys: Option<Keys>, domain: &Domain) -> Result<Inner, Fault> {
    match keys {
        Some(keys) => Ok(Box::new(Encrypted::new(link, keys, &domain.record_spares)?)),
        None => Ok(link),
    }
}

#[derive(Clone)]
struct Joins {
    joiner: Arc<Mutex<Joiner>>,
    domain: Arc<Domain>,
    layers: Layers,
    /// How many carriers the link had before the one that this serves.
    generation: u64,
}

impl Joins {
    /// All that lies beneath the resumable link.
    fn carrier(&self, first: Connection) -> Result<Inner, Fault> {
        if !self.layers.has(Layers::STRIPE) {
            return alone(first, &self.domain);
        }
        let place = first.tcp.local_addr().ok().and_then(|local| lock(&self.joiner).place_of_first(local.ip()));
        Ok(Box::new(Striped::new(self.on_rail(first, place)?, Box::new(self.clone()), self.layers.has(Layers::RESUME))))
    }

    fn on_rail(&self, Connection { tcp, keys }: Connection, place: Option<usize>) -> Result<rails::Connection, Fault> {
        let local = tcp.local_addr().map_err(|error| fault("name a socket", error))?.ip();
        let rail = rail_name(local, tcp.remote_ip().ok_or(Fault::Reset)?);
        let link = encrypted(Box::new(self.domain.counts.count(tcp, local)), keys, &self.domain)?;
        Ok(rails::Connection { link, place, rail })
    }
}

impl Redial for Joins {
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        lock(&self.joiner).watch(watcher)
    }

    fn unwatch(&mut self) {
        lock(&self.joiner).unwatch();
    }

    fn dial(&mut self, has_heard: bool) {
        lock(&self.joiner).seek(has_heard);
    }

    fn cancel(&mut self) {
        lock(&self.joiner).stop_seeking();
    }

    fn is_waiting_for_peer(&self) -> bool {
        lock(&self.joiner).is_waiting_for_peer()
    }

    fn next(&mut self) -> Option<Redialled> {
        let resumption = lock(&self.joiner).next_resumption()?;
        let Resumption::Joined { connection, generation } = resumption else { return Some(Redialled::Gone) };
        self.generation = generation;
        Some(self.carrier(*connection).map_or(Redialled::Unreachable, Redialled::Joined))
    }

    fn note_resumed(&mut self) {
        self.domain.counts.note_resumption();
    }
}

/// The outermost layer watches the joiner, which outlives the striped links beneath a resumable one.
impl Supply for Joins {
    fn places(&self) -> usize {
        lock(&self.joiner).places()
    }

    fn dial(&mut self, place: usize) {
        lock(&self.joiner).dial_rail(self.generation, place);
    }

    fn note_silence(&mut self, rail: &str, has_worked: bool) {
        lock(&self.joiner).note_silence(rail, has_worked);
    }

    fn next(&mut self) -> Option<News> {
        loop {
            let news = lock(&self.joiner).next_rail(self.generation)?;
            let (place, connection) = match news {
                RailNews::Joined { place, connection } => (place, connection),
                RailNews::Missed { place, rail, cause } => return Some(News::Missed { place, rail, cause }),
            };
            match (self.on_rail(*connection, place), place) {
                (Ok(connection), _) => return Some(News::Joined(connection)),
                (Err(fault), Some(place)) => {
                    return Some(News::Missed { place, rail: "a rail".into(), cause: fault.to_string() });
                }
                (Err(fault), None) => log::warn!("cannot take a connection on a rail: {fault}"),
            }
        }
    }

    fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        if self.layers.has(Layers::RESUME) { Ok(()) } else { Redial::watch(self, watcher) }
    }

    fn unwatch(&mut self) {
        if !self.layers.has(Layers::RESUME) {
            Redial::unwatch(self);
        }
    }
}
