//! A queue pair and a completion ring, for any entry format and any doorbell.

pub(super) mod barrier;
mod completions;
mod doorbell;
mod pair;
mod work;

pub use completions::{CompletionFormat, CompletionRing};
pub use doorbell::{Doorbell, MmioDoorbell};
pub use pair::{PostError, QueuePair, Ticket, WorkFormat};
pub use work::{BadLayout, Completion, Outcome, Payload, Remote, Request, Segment, Status};
