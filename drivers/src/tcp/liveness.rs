//! Telling a silent peer from a busy one.
//!
//! A peer is alive while its kernel answers, even if its program reads nothing for minutes. `TCP_USER_TIMEOUT` would
//! end such a connection once the receive window is full. So the kernel's keepalive watches an idle connection, and
//! while bytes are unacknowledged, when keepalive rests, the link itself looks at how the kernel's own retries fare.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::sockopt;

use crate::os::sys::{self, Silence};

/// Leaves an eighth of the time-out for late timers, and for the time between two checks.
fn patience(timeout: Duration) -> Duration {
    timeout - check_interval(timeout)
}

pub(super) fn check_interval(timeout: Duration) -> Duration {
    timeout / 8
}

/// The seconds of idleness before the first keepalive probe, the seconds between probes, and their number.
fn keepalive(timeout: Duration) -> (u64, u64, u64) {
    let total = patience(timeout).as_secs().max(2);
    let count = (total / 2).min(4);
    let interval = total / 2 / count;
    (total - count * interval, interval, count)
}

pub(super) fn configure(socket: &OwnedFd, timeout: Duration) -> io::Result<()> {
    let (idle, interval, count) = keepalive(timeout);
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(idle))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs(interval))?;
    sockopt::set_tcp_keepcnt(socket, count as u32)?;
    sockopt::set_socket_keepalive(socket, true)?;
    // An older kernel lacks this, and finds a peer that goes silent behind a full receive window later.
    _ = sys::set_tcp_max_backoff(socket, timeout / 4);
    Ok(())
}

/// A long silence alone proves nothing, since nothing may have been asked; nor does one lost packet.
pub(super) fn is_dead(silence: Silence, timeout: Duration) -> bool {
    silence.unanswered >= 2 && silence.length >= patience(timeout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keepalive_gives_up_within_every_allowed_timeout() {
        for seconds in 2..=3600 {
            let (idle, interval, count) = keepalive(Duration::from_secs(seconds));
            assert!(idle >= 1 && interval >= 1 && count >= 1);
            assert!((seconds * 2 / 3..=seconds).contains(&(idle + interval * count)), "{seconds}");
        }
    }

    #[test]
    fn only_a_long_silence_to_repeated_questions_is_death() {
        let verdict = |unanswered, seconds| {
            is_dead(Silence { unanswered, length: Duration::from_secs(seconds) }, Duration::from_secs(8))
        };
        assert!(verdict(2, 7));
        assert!(!verdict(9, 6) && !verdict(1, 120) && !verdict(0, 120));
    }
}
