//! Takes a join from the listener that accepted it to its link, which may be in another domain of this process.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ringfab_core::link::Link;
use ringfab_core::log;

use super::allowance;
use super::wire::{Knock, MAX_RAILS, Name, Purpose, UNKNOWN};
use crate::os::{Watcher, lock, sys};
use crate::tcp::TcpLink;
use crate::wrappers::MAX_STREAMS;

/// The most joins that an honest peer has under way: one for each place, and two on each route.
pub(super) const MAX_JOINS: usize = MAX_RAILS * MAX_STREAMS as usize + 2 * (MAX_RAILS + 2);

static MAILBOXES: Mutex<BTreeMap<Name, Arc<Mutex<Contents>>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Contents {
    joins: Vec<(TcpLink, Knock)>,
    watcher: Option<Watcher>,
}

/// While it lives, its link is known.
pub(in crate::wrappers) struct Mailbox {
    name: Name,
    contents: Arc<Mutex<Contents>>,
}

impl Mailbox {
    pub(in crate::wrappers) fn open() -> Self {
        let mut mailbox = Self { name: Name::default(), contents: Arc::default() };
        sys::random(&mut mailbox.name);
        lock(&MAILBOXES).insert(mailbox.name, Arc::clone(&mailbox.contents));
        mailbox
    }

    pub(in crate::wrappers) fn name(&self) -> Name {
        self.name
    }

    pub(super) fn report_to(&self, watcher: Option<&Watcher>) {
        lock(&self.contents).watcher = watcher.cloned();
    }

    pub(super) fn take(&self) -> Vec<(TcpLink, Knock)> {
        std::mem::take(&mut lock(&self.contents).joins)
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        lock(&MAILBOXES).remove(&self.name);
    }
}

/// Hands a join to the link that it names, or tells its dialler that there is none.
pub(in crate::wrappers) fn deliver(mut tcp: TcpLink, knock: &Knock) {
    tcp.unwatch();
    let Some(contents) = lock(&MAILBOXES).get(&knock.name).cloned() else {
        log::debug!("refused a join for a link that is not here");
        _ = tcp.write_whole(&UNKNOWN, &[]) && tcp.flush();
        return;
    };
    if knock.purpose() == Some(Purpose::Rail) && !allowance::covers(&tcp) {
        return;
    }
    let mut contents = lock(&contents);
    if contents.joins.len() < MAX_JOINS {
        contents.joins.push((tcp, *knock));
        contents.watcher.iter().for_each(Watcher::post);
    }
}
