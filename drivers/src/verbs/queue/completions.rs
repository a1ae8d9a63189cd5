//! The consumer's side of a completion ring.

use super::{Completion, Status};

/// How one kind of device lays out completions and is asked for an event.
pub trait CompletionFormat {
    /// Takes the oldest entry, and gives its slot back to the device.
    fn take(&mut self) -> Option<Completion>;

    /// Asks for one event when the next entry is added.
    ///
    /// # Errors
    /// If the device is gone.
    fn request_event(&mut self) -> Result<(), Status>;

    /// The event that was asked for has come.
    fn count_event(&mut self) {}
}

/// A ring that a device fills with [`Completion`]s, for one queue pair or several.
#[derive(Debug)]
pub struct CompletionRing<F> {
    format: F,
    /// What the check after arming found.
    held: Option<Completion>,
    /// An event is asked for, or has fired and is not yet acknowledged.
    armed: bool,
}

impl<F: CompletionFormat> CompletionRing<F> {
    /// A ring that is not armed.
    pub const fn new(format: F) -> Self {
        Self { format, held: None, armed: false }
    }

    /// The next completion. Hand it to its queue pair's [`retire`](super::QueuePair::retire).
    #[inline]
    pub fn poll(&mut self) -> Option<Completion> {
        match self.held {
            None => self.format.take(),
            Some(_) => self.held.take(),
        }
    }

    /// Prepares for sleep. After `true`, an event has fired or will fire by the next completion;
    /// `false` means that there is one to poll now.
    ///
    /// # Errors
    /// If the device is gone.
    pub fn arm(&mut self) -> Result<bool, Status> {
        if !self.armed {
            self.format.request_event()?;
            self.armed = true;
        }
        // An entry that was added just before the request raises no event.
        if self.held.is_none() {
            self.held = self.format.take();
        }
        Ok(self.held.is_none())
    }

    /// Call this once for each event, be it an interrupt or an entry of a completion channel.
    pub fn acknowledge_event(&mut self) {
        self.armed = false;
        self.format.count_event();
    }
}
