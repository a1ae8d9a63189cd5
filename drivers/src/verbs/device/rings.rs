//! A queue pair together with its own completion ring, with their formats erased.

use crate::verbs::link::{OwnRings, Polling, Posting};
use crate::verbs::{CompletionFormat, WorkFormat};

pub(in crate::verbs) trait Rings: Posting + Polling + Send {}

impl<R: Posting + Polling + Send> Rings for R {}

pub(in crate::verbs) fn rings(
    work: impl WorkFormat + Send + 'static,
    completions: impl CompletionFormat + Send + 'static,
) -> Box<dyn Rings> {
    Box::new(OwnRings::new(work, completions))
}
