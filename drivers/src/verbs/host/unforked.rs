//! Keeps a forked child off its parent's queue pair, whose rings and descriptors it shares.

use std::ops::{Deref, DerefMut};

use super::Host;
use crate::os::Process;
use crate::verbs::link::Upgrading;
use crate::verbs::link::upgrade::Stage;

/// A link that, in a forked child, has failed before anything can be done with it.
pub(super) struct Unforked {
    link: Upgrading<Host>,
    process: Process,
}

impl Unforked {
    pub(super) fn new(link: Upgrading<Host>) -> Self {
        Self { link, process: Process::current() }
    }

    #[cold]
    fn disown(&mut self) {
        self.process = Process::current();
        if !matches!(self.link.stage, Stage::Inner | Stage::Unoffered(_) | Stage::Passed) {
            std::mem::forget(std::mem::replace(&mut self.link.stage, Stage::Inner));
            self.link.inner.abandon();
        }
    }
}

impl Deref for Unforked {
    type Target = Upgrading<Host>;

    fn deref(&self) -> &Self::Target {
        &self.link
    }
}

impl DerefMut for Unforked {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        if self.process.has_forked_us() {
            self.disown();
        }
        &mut self.link
    }
}

impl Drop for Unforked {
    fn drop(&mut self) {
        if !self.process.is_current() {
            self.disown();
        }
    }
}
