//! What a link that shares its work among several connections needs of each.

use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, Shutdown, sockopt};

use super::TcpLink;
use crate::os::sys::{self, Silence, Traffic};

pub(crate) trait Socket {
    fn traffic(&self) -> Option<Traffic>;

    /// `None` while everything sent is acknowledged.
    fn silence(&self) -> Option<Silence>;

    /// From the next arming on, input is not reported. A hang-up still is.
    fn mute(&mut self, is_muted: bool);

    /// Makes the kernel refuse writes while it holds this much that it has not yet sent.
    fn limit_unsent(&mut self, bytes: usize);

    /// Lets about this much input wait in the kernel, if the system allows it.
    fn widen_input(&mut self, bytes: usize);

    /// Sends any acknowledgement that the kernel has put off.
    fn acknowledge(&mut self);

    /// Tells the peer that nothing more will come. Input goes on.
    fn stop_sending(&mut self);

    /// Makes the close a reset, which does not queue behind unsent bytes.
    fn reset_on_close(&mut self);
}

// A kernel that refuses one of these options costs speed and nothing else.
impl Socket for TcpLink {
    fn traffic(&self) -> Option<Traffic> {
        sys::tcp_traffic(&self.socket).ok()
    }

    fn silence(&self) -> Option<Silence> {
        sys::unacknowledged(&self.socket).ok().filter(|bytes| *bytes > 0)?;
        sys::tcp_silence(&self.socket).ok()
    }

    fn mute(&mut self, is_muted: bool) {
        self.is_muted = is_muted;
    }

    fn limit_unsent(&mut self, bytes: usize) {
        _ = sys::limit_unsent(&self.socket, bytes);
    }

    fn widen_input(&mut self, bytes: usize) {
        _ = sys::widen_receive_buffer(&self.socket, bytes);
    }

    fn acknowledge(&mut self) {
        _ = sockopt::set_tcp_quickack(&self.socket, true);
    }

    fn stop_sending(&mut self) {
        if !self.is_shut && net::shutdown(&self.socket, Shutdown::Write).is_ok() {
            self.is_shut = true;
            self.discard_output();
            self.check_later();
        }
    }

    fn reset_on_close(&mut self) {
        _ = sockopt::set_socket_linger(&self.socket, Some(Duration::ZERO));
    }
}

impl TcpLink {
    pub(super) fn discard_output(&mut self) {
        self.discarded += self.output.bytes().len();
        self.output.consume(usize::MAX);
    }

    /// A send after [`Socket::stop_sending`] must not cut the input short.
    #[cold]
    pub(super) fn fail_to_send(&mut self, error: Errno) {
        if self.is_shut && error == Errno::PIPE { self.discard_output() } else { self.fail("send to", error) }
    }
}
