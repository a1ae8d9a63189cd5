//! Where the in-process links of a port wait to be accepted.

use std::collections::VecDeque;
use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;

use super::LocalLink;
use crate::os::{Watcher, lock};

#[derive(Default)]
struct Backlog {
    links: VecDeque<LocalLink>,
    watcher: Option<Watcher>,
}

impl Backlog {
    fn report(&self) {
        self.watcher.iter().filter(|_| !self.links.is_empty()).for_each(Watcher::post);
    }
}

/// By the address that each port is bound to.
static BACKLOGS: Mutex<BTreeMap<SocketAddr, Backlog>> = Mutex::new(BTreeMap::new());

#[derive(Debug)]
pub(crate) struct Listener(SocketAddr);

impl Listener {
    pub(crate) fn bind(address: SocketAddr) -> io::Result<Self> {
        match lock(&BACKLOGS).entry(address) {
            Entry::Occupied(_) => return Err(io::Error::from_raw_os_error(libc::EADDRINUSE)),
            Entry::Vacant(place) => place.insert(Backlog::default()),
        };
        Ok(Self(address))
    }

    pub(crate) fn watch(&self, watcher: &Watcher) {
        with_backlog(self.0, |backlog| backlog.watcher = Some(watcher.clone()));
    }

    pub(crate) fn accept(&self) -> Option<LocalLink> {
        with_backlog(self.0, |backlog| backlog.links.pop_front())?
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        lock(&BACKLOGS).remove(&self.0);
    }
}

impl LocalLink {
    /// A link to the port of this process that is bound to exactly `address`, if there is one.
    pub(crate) fn dial(address: SocketAddr) -> Option<Self> {
        with_backlog(address, |backlog| {
            let (near, far) = Self::pair();
            backlog.links.push_back(far);
            near
        })
    }
}

/// Runs `change`, and has the port reported if links are waiting afterwards.
fn with_backlog<R>(address: SocketAddr, change: impl FnOnce(&mut Backlog) -> R) -> Option<R> {
    let mut backlogs = lock(&BACKLOGS);
    let backlog = backlogs.get_mut(&address)?;
    let result = change(backlog);
    backlog.report();
    Some(result)
}
