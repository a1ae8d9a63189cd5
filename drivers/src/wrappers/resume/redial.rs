//! What a resumable link asks of whoever makes its connections.

use std::io;
use std::time::Duration;

use crate::os::Watcher;
use crate::wrappers::Inner;

/// What has come of dials, by either side.
pub(crate) enum Redialled {
    /// A new connection to the same incarnation, proved and ready for bytes. The peer is given its other end. Both
    /// sides get theirs in the same order, and each replaces all that came before.
    Joined(Inner),
    /// The link has ended at the peer, or the peer is dead or has restarted.
    Gone,
    /// The dial failed in a way that says nothing about the peer.
    Unreachable,
}

/// The source of one link's further connections. No call blocks. After it is dropped, the peer's dials find it
/// [`Gone`](Redialled::Gone).
pub(crate) trait Redial: Send {
    /// Reports the token whenever [`next`](Redial::next) has work, also for a connection that the peer dialled.
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()>;

    fn unwatch(&mut self);

    /// Starts one attempt, on any route that may work, unless one is under way. It ends in one [`Redialled`]. An
    /// attempt that has connected waits for a peer that computes. The caller paces the attempts and keeps the time-out.
    /// `has_heard` says whether the peer has ever sent anything on the link.
    fn dial(&mut self, has_heard: bool);

    /// Gives up the attempt under way, if any.
    fn cancel(&mut self);

    /// Whether the attempt under way has reached the peer's host, and only waits for the peer to answer.
    fn is_waiting_for_peer(&self) -> bool;

    /// Moves the attempt on, and takes the next news. It is called whenever the token is reported, so it should be
    /// cheap when there is none.
    fn next(&mut self) -> Option<Redialled>;

    /// The link has gone on over the latest connection.
    fn note_resumed(&mut self) {}

    /// The clock that the link's alarms go by.
    fn now(&self) -> Duration {
        ringfab_std::sys::monotonic()
    }
}
