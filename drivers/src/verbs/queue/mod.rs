//! A queue pair and a completion ring, for any entry format and any doorbell.

pub(super) mod barrier;
mod completions;
mod doorbell;
mod pair;
mod window;
mod work;

pub use completions::{CompletionFormat, CompletionRing};
pub use doorbell::{Doorbell, MmioDoorbell};
pub use pair::{PostError, QueuePair, Ticket, WorkFormat};
#[cfg(feature = "std")]
pub(crate) use window::Object;
pub(crate) use window::WindowRequest;
pub use work::{BadLayout, Completion, Outcome, Payload, Remote, Request, Segment, Status};
