//! Where a link's joins go: the routes for a resumption, and the path of each place on the rails.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ringfab_core::log;

use super::pairing::pair;
use super::penalties::Penalties;
use super::routes::{End, Path, Route, Standing};
use super::wire::Purpose;
use super::{Meeting, Rail};
use crate::os::socket::is_local;
use crate::tcp::TcpLink;

/// The name that a rail's streams share.
pub(in crate::wrappers) fn rail_name(from: IpAddr, to: IpAddr) -> String {
    format!("{from} -> {to}")
}

pub(super) struct Map {
    /// On the leader, the first is the one that it dialled. None is ever removed.
    pub(super) routes: Vec<Route>,
    pub(super) is_relayed: bool,
    pub(super) penalties: Penalties,
    /// The peer is known to have had the link. One that has lost the welcome answers as a stranger does.
    pub(super) has_heard: bool,
    local: IpAddr,
    remote: IpAddr,
    streams: usize,
    rails: Vec<Rail>,
    /// The path from each of `rails`, once the peer has named its own.
    paths: Option<Vec<Option<Path>>>,
}

impl Map {
    pub(super) fn new(meeting: Meeting) -> Self {
        let Meeting { local, remote, streams, own_rails: rails, peers_home, is_relayed, .. } = meeting;
        let ((routes, penalties), has_heard) = (Default::default(), meeting.dialled.is_some());
        let mut map = Self { routes, penalties, is_relayed, has_heard, local, remote, streams, rails, paths: None };
        if let Some((source, to)) = meeting.dialled {
            let end = match () {
                () if meeting.is_connected => End::Listener,
                () if peers_home == Some(to) => End::Peer,
                () if is_relayed => End::Relay,
                () => End::Forwarder,
            };
            let path = Path { source: source.map(|source| source.ip()), device: None, to };
            map.routes.push(Route::new(path, end, Standing::Connected));
        }
        if let Some(to) = peers_home.filter(|to| map.may_dial(*to) && map.routes.iter().all(|it| it.path.to != *to)) {
            let is_alike = local.is_ipv4() == to.is_ipv4() && !local.is_loopback() && !to.ip().is_loopback();
            let path = Path { source: is_alike.then_some(local), device: None, to };
            map.routes.push(Route::new(path, End::Peer, Standing::Untried));
        }
        map
    }

    /// Another host's loopback address would lead to this one.
    fn may_dial(&self, to: SocketAddr) -> bool {
        !to.ip().is_loopback() || self.remote.is_loopback() || self.remote == self.local
    }

    /// Names the peer in the log.
    pub(super) fn peer(&self) -> SocketAddr {
        self.routes.first().map_or(SocketAddr::new(self.remote, 0), |route| route.path.to)
    }

    /// A route has taken a connection. If a stranger answered while the link was well, it leads elsewhere.
    pub(super) fn note_connected(&mut self, at: usize, leads_elsewhere: bool) {
        let route = &mut self.routes[at];
        if leads_elsewhere && route.end == End::Peer {
            // The host that a relayed link came from is the relay's, and may have an endpoint under the peer's name.
            route.standing = if self.is_relayed { Standing::Elsewhere } else { Standing::Untried };
        } else if route.path.to.ip() == self.remote
            && (route.standing == Standing::Untried || (route.standing == Standing::Elsewhere && !self.has_heard))
        {
            route.standing = Standing::Connected;
        }
    }

    pub(super) fn note_answered(&mut self, place: usize) {
        let path = self.path_of(place);
        let route = self.routes.iter_mut().find(|route| Some(&route.path) == path.as_ref());
        route.into_iter().for_each(|route| route.standing = Standing::Answered);
    }

    /// A side's rails are the same in all of its joins.
    pub(super) fn learn_rails(&mut self, mut theirs: Vec<SocketAddr>) {
        if self.paths.is_some() {
            return;
        }
        // Hosts share addresses such as that of `docker0`.
        let is_near = is_local(SocketAddr::new(self.remote, 9));
        theirs.retain(|to| self.may_dial(*to) && (is_near || !is_local(*to)));
        let path = |(rail, to): (&Rail, Option<SocketAddr>)| {
            let Some(to) = to else {
                log::info!("the rail {} leads to none of {}", rail.address.ip(), self.peer());
                return None;
            };
            let stays_here = is_near && is_local(to);
            Some(Path { source: Some(rail.address.ip()), device: rail.device.clone().filter(|_| !stays_here), to })
        };
        let paths: Vec<_> = self.rails.iter().zip(pair(&self.rails, &theirs)).map(path).collect();
        for path in paths.iter().flatten() {
            let is_same = |route: &Route| route.path.to == path.to && path.source == Some(self.local);
            if !self.routes.iter().any(is_same) {
                self.routes.push(Route::new(path.clone(), End::Peer, Standing::Untried));
            }
        }
        self.paths = Some(paths);
    }

    /// The connections to keep. With no rails, they all take the usual route.
    pub(super) fn places(&self) -> usize {
        self.rails.len().max(1) * self.streams
    }

    pub(super) fn place_at(&self, local: IpAddr) -> Option<usize> {
        let rail = self.rails.iter().position(|rail| rail.address.ip() == local);
        if self.rails.is_empty() { Some(0) } else { rail.map(|rail| rail * self.streams) }
    }

    /// Whether [`path_of`](Self::path_of) has its final answers. A survey brings them.
    pub(super) fn knows_places(&self) -> bool {
        if self.rails.is_empty() { self.usual().is_some() } else { self.paths.is_some() }
    }

    /// A connected endpoint's listener may have nobody to drive it, so it is the last choice.
    pub(super) fn usual(&self) -> Option<usize> {
        let first = self.routes.first().filter(|route| route.end != End::Listener).map(|_| 0);
        first.or_else(|| self.routes.iter().rposition(|route| route.standing == Standing::Answered))
    }

    pub(super) fn path_of(&self, place: usize) -> Option<Path> {
        if self.rails.is_empty() {
            return self.usual().map(|at| self.routes[at].path.clone());
        }
        self.paths.as_ref()?.get(place / self.streams)?.clone()
    }

    pub(super) fn name_of(&self, place: usize) -> String {
        let from = self.rails.get(place / self.streams).map_or(self.local, |rail| rail.address.ip());
        rail_name(from, self.path_of(place).map_or(self.remote, |path| path.to.ip()))
    }

    /// The leader's usual route has a head start, and a resting rail comes last.
    pub(super) fn begin_search(&mut self, now: Duration, is_leader: bool) {
        let first = is_leader.then(|| self.usual().unwrap_or(0));
        for (at, route) in self.routes.iter_mut().enumerate() {
            let rail = rail_name(route.path.source.unwrap_or(self.local), route.path.to.ip());
            route.begin_search(self.penalties.may_resume_at(&rail, now), first == Some(at));
        }
    }

    /// Whether the peer's dial has come by a rail that rests. Only one side may have seen its silences.
    pub(super) fn shuns(&self, tcp: &TcpLink, purpose: Purpose, now: Duration) -> bool {
        let Ok(local) = tcp.local_addr() else { return false };
        let rail = rail_name(local.ip(), tcp.peer_addr().ip());
        match purpose {
            Purpose::Survey => false,
            Purpose::Resume => self.penalties.may_resume_at(&rail, now) > now,
            Purpose::Rail => self.penalties.is_resting(&rail, now),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wrappers::{Layers, Secret};

    #[test]
    fn an_endpoint_at_this_end_of_a_tunnel_does_not_speak_for_its_namesake() {
        for has_heard in [false, true] {
            let home = SocketAddr::from(([127, 0, 0, 1], 7000));
            let mut map = Map::new(Meeting {
                layers: Layers::RESUME,
                streams: 1,
                secret: Secret::of_link(None, &[], &[]),
                peers_name: Default::default(),
                peers_home: Some(home),
                own_rails: Vec::new(),
                is_connected: false,
                is_relayed: true,
                dialled: None,
                local: home.ip(),
                remote: home.ip(),
            });
            map.note_connected(0, true);
            map.has_heard = has_heard;
            map.note_connected(0, false);
            assert_eq!(map.routes[0].speaks_for_peer(), !has_heard);
        }
    }
}
