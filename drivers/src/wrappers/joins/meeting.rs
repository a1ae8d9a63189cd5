//! What the greeting has settled for a link's joins.

use std::net::{IpAddr, SocketAddr};

use super::{Name, Rail, Secret};
use crate::wrappers::Layers;

pub(in crate::wrappers) struct Meeting {
    pub(in crate::wrappers) layers: Layers,
    pub(in crate::wrappers) streams: usize,
    pub(in crate::wrappers) secret: Secret,
    pub(in crate::wrappers) peers_name: Name,
    pub(in crate::wrappers) peers_home: Option<SocketAddr>,
    /// None, unless the peer has some too.
    pub(in crate::wrappers) own_rails: Vec<Rail>,
    pub(in crate::wrappers) is_connected: bool,
    pub(in crate::wrappers) is_relayed: bool,
    /// On the leader: from where, and to where.
    pub(in crate::wrappers) dialled: Option<(Option<SocketAddr>, SocketAddr)>,
    /// The ends of the first connection.
    pub(in crate::wrappers) local: IpAddr,
    pub(in crate::wrappers) remote: IpAddr,
}
