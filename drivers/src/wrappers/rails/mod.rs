//! A link that spreads one ordered stream of bytes over several connections.
//!
//! The stream is cut into numbered segments. The receiver reads from whichever connection has the next one and leaves
//! the rest in the kernel, so nothing is buffered for reordering. The link fails as a whole when a connection does.

#[cfg(any(test, fuzzing))]
pub(crate) mod hostile;
mod ledger;
mod link;
mod pace;
mod rail;
mod reader;
mod roster;
mod supply;
#[cfg(test)]
mod tests;
mod wire;
mod writer;

pub(crate) use link::Striped;
pub(crate) use supply::{Connection, News, Supply};
