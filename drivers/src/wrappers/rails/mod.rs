//! A link that spreads one ordered stream of bytes over several connections.
#![allow(dead_code)]

mod supply;

#[allow(unused_imports)]
pub(crate) use supply::{Connection, News, Supply};

/// What one rail of a link has carried.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RailCounts {
    pub(crate) rail: String,
    pub(crate) connections: usize,
    pub(crate) sent: u64,
    pub(crate) received: u64,
}

pub(crate) enum Striped {
    One(super::Inner),
}

impl Striped {
    /// With `leaves_silent_rails`, for a link that can be resumed, a silent rail fails it long before the peer time-out.
    pub(crate) fn new(first: Connection, _supply: Box<dyn Supply>, _leaves_silent_rails: bool) -> Self {
        Self::One(first.link)
    }

    pub(crate) fn counts(&self) -> Vec<RailCounts> {
        Vec::new()
    }
}

impl ringfab_core::link::Link for Striped {
    crate::forward::forward_link!(Self::One);

    fn is_costly(&self) -> bool {
        true
    }
}

impl super::Watched for Striped {
    fn watch(&mut self, watcher: &crate::os::Watcher) -> std::io::Result<()> {
        let Self::One(link) = self;
        link.watch(watcher)
    }

    fn unwatch(&mut self) {
        let Self::One(link) = self;
        link.unwatch();
    }
}
