//! The controls of the connection beneath an encrypted link.

use super::Encrypted;
use crate::os::sys::{Silence, Traffic};
use crate::tcp::Socket;

impl Encrypted {
    fn control(&mut self, act: impl FnOnce(&mut dyn Socket)) {
        self.inner.socket().map(act);
    }
}

impl Socket for Encrypted {
    fn traffic(&self) -> Option<Traffic> {
        self.inner.tcp()?.traffic()
    }

    fn silence(&self) -> Option<Silence> {
        self.inner.tcp()?.silence()
    }

    fn mute(&mut self, is_muted: bool) {
        self.control(|socket| socket.mute(is_muted));
    }

    fn limit_unsent(&mut self, bytes: usize) {
        self.control(|socket| socket.limit_unsent(bytes));
    }

    fn widen_input(&mut self, bytes: usize) {
        self.control(|socket| socket.widen_input(bytes));
    }

    /// Records that were held on would ask for room for ever.
    fn stop_sending(&mut self) {
        self.is_shut = true;
        self.writer.discard();
        self.control(|socket| socket.stop_sending());
    }

    fn acknowledge(&mut self) {
        self.control(|socket| socket.acknowledge());
    }

    fn reset_on_close(&mut self) {
        self.control(|socket| socket.reset_on_close());
    }
}
