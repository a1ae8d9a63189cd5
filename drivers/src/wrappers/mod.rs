//! Links that wrap TCP links: one that resumes, over one that stripes, over connections that encrypt.

mod agreement;
mod counts;
mod domain;
pub(crate) mod encrypt;
pub(crate) mod joins;
mod link;
mod opening;
pub(crate) mod rails;
pub(crate) mod resume;
#[cfg(any(test, fuzzing))]
mod script;
mod stack;

use std::io;

pub(crate) use agreement::{Layers, MAX_STREAMS, demands_encryption};
pub(crate) use domain::Domain;
pub(crate) use joins::{Listeners, MAX_RAILS, Rail, Secret};
pub(crate) use link::WrappedLink;
pub(crate) use opening::Origin;
use ringfab_core::link::Link;

use crate::os::Watcher;
use crate::tcp::{Socket, TcpLink};

/// A link that a wrapper can hold. All the links within a wrapper are reported under the wrapper's token.
pub(crate) trait Watched: Link + Send {
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()>;

    fn unwatch(&mut self);

    /// The connection beneath, if there is just one.
    fn tcp(&self) -> Option<&TcpLink> {
        None
    }

    /// Its controls.
    fn socket(&mut self) -> Option<&mut dyn Socket> {
        None
    }
}

pub(crate) type Inner = Box<dyn Watched>;

impl Watched for TcpLink {
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        Self::watch(self, watcher)
    }

    fn unwatch(&mut self) {
        Self::unwatch(self);
    }

    fn tcp(&self) -> Option<&TcpLink> {
        Some(self)
    }

    fn socket(&mut self) -> Option<&mut dyn Socket> {
        Some(self)
    }
}
