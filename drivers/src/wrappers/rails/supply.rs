//! Where a striped link gets its further connections.

use std::io;

use crate::os::Watcher;
use crate::wrappers::Inner;

/// A connection that has passed its greeting, and whose next byte each way belongs to the striped link.
pub(crate) struct Connection {
    pub(crate) link: Inner,
    /// The place that it fills, if this side dialled it for one.
    pub(crate) place: Option<usize>,
    /// Its rail, for the log and the counts, such as `10.0.1.1 -> 10.0.1.2`. The streams of a rail share a name.
    pub(crate) rail: String,
}

pub(crate) enum News {
    /// Either side may have dialled it. It is not watched yet.
    Joined(Connection),
    /// The dial for this place has ended with no connection.
    Missed { place: usize, rail: String, cause: String },
}

/// Makes the connections of one striped link. Each must reach the very striped link that is at the other end of the
/// first connection, and not one that came before or after it.
pub(crate) trait Supply: Send {
    /// How many connections this side should keep dialled: rails times streams. It is 0 on a side that does not dial.
    fn places(&self) -> usize;

    /// Starts a dial, which must end in one piece of [`News`] within a few seconds. The link asks again after a miss.
    fn dial(&mut self, place: usize);

    /// The link is about to fail for this rail's silence, which its successors should not meet again and again.
    /// It `has_worked` if it has delivered more than a few short packets.
    fn note_silence(&mut self, _rail: &str, _has_worked: bool) {}

    /// Moves the dials on. It is called until `None` whenever the token is reported.
    fn next(&mut self) -> Option<News>;

    /// From now on the token is reported when [`next`](Self::next) has work.
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()>;

    fn unwatch(&mut self);
}
