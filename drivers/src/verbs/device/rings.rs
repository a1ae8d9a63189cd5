//! A queue pair together with its own completion ring, with their formats erased.

use crate::verbs::link::{OwnRings, Polling, Posting};
use crate::verbs::{CompletionFormat, Outcome, Status, WorkFormat};

pub(in crate::verbs) trait Rings: Posting + Polling + Send {
    /// Retires a completion that has come by a shared ring.
    fn retire(&mut self, outcome: Outcome) -> Result<(), Status>;
}

impl<W: WorkFormat + Send, C: CompletionFormat + Send> Rings for OwnRings<W, C> {
    fn retire(&mut self, outcome: Outcome) -> Result<(), Status> {
        self.pair.retire(outcome)
    }
}

pub(in crate::verbs) fn rings(
    work: impl WorkFormat + Send + 'static,
    completions: impl CompletionFormat + Send + 'static,
) -> Box<dyn Rings> {
    Box::new(OwnRings::new(work, completions))
}
