//! Pinned memory that grows in steps.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::verbs::device::{Device, Piece, Pinned};
use crate::verbs::link::stream::BUFFER;

/// How long growth that can be done without is not tried again, once locked memory has run out.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Slab {
    device: Arc<dyn Device>,
    steps: Vec<Pinned>,
    failed_at: Option<Instant>,
}

impl Slab {
    pub(super) fn new(device: &Arc<dyn Device>) -> Self {
        Self { device: Arc::clone(device), steps: Vec::new(), failed_at: None }
    }

    pub(super) fn is_pausing(&self) -> bool {
        self.failed_at.is_some_and(|time| time.elapsed() < PAUSE)
    }

    /// New buffers, which last as long as the slab.
    pub(super) fn grow(&mut self, count: u32) -> io::Result<impl Iterator<Item = Piece> + use<>> {
        let step = Pinned::new(&self.device, count as usize * BUFFER);
        self.failed_at = step.is_err().then(Instant::now);
        let first = self.steps.push_mut(step?).piece(0);
        Ok((0..count as usize).map(move |index| first.at(index * BUFFER)))
    }
}
