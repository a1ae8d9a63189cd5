//! A link's memory windows. Each opens one buffer within a region, in one way, to this link's peer alone.
//!
//! A bind is posted ahead of the send that tells its key, so it takes effect first. A window is used again only once
//! the device has reported it shut. Its key comes round after 256 binds, but a peer that kept the old one then reaches
//! only what it is being offered anyway.
#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::verbs::device::{Device, Registration, Window};
use crate::verbs::link::Posting;
use crate::verbs::queue::WindowRequest;
use crate::verbs::{Access, PostError, Ticket};

/// An mlx5 device binds no more.
pub(super) const LONGEST: usize = 1 << 31;
/// How many shut windows a link keeps.
const SPARE: usize = 256;

/// The window is dropped first: a registration cannot end while one is bound to it.
struct Open {
    window: Window,
    _registration: Arc<Registration>,
    /// Its latest request, once that is posted.
    request: Option<Ticket>,
    is_shutting: bool,
}

#[derive(Default)]
pub(super) struct Windows {
    spare: VecDeque<Window>,
    /// By key.
    open: HashMap<u32, Open>,
    /// The requests that wait for a slot, with their windows' keys.
    due: VecDeque<(u32, WindowRequest)>,
}

impl Windows {
    /// Returns the key, which the peer must not be told until [`post`](Self::post) has returned `true`.
    ///
    /// # Safety
    /// The memory must lie in the registration, and stay valid until the window is removed or this is dropped.
    pub(super) unsafe fn open(
        &mut self,
        device: &Arc<dyn Device>,
        registration: Arc<Registration>,
        (start, len): (*mut u8, usize),
        access: Access,
    ) -> Option<u32> {
        let mut window = self.spare.pop_front().or_else(|| Window::new(device).ok())?;
        let (request, key) = (window.bind(&registration, start, len, access), window.key());
        self.due.push_back((key, request));
        self.open.insert(key, Open { window, _registration: registration, request: None, is_shutting: false });
        Some(key)
    }

    pub(super) fn is_any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Posts the requests that fit, leaving a slot for the stream's open buffer. Says whether that was all of them.
    #[inline]
    pub(super) fn post(&mut self, rings: &mut (impl Posting + ?Sized)) -> Result<bool, PostError> {
        while let Some((key, request)) = self.due.pop_front_if(|_| rings.has_room_for(2)) {
            if let Some(open) = self.open.get_mut(&key) {
                // SAFETY: the window and its registration are kept here, and `open` was promised the memory.
                open.request = Some(unsafe { rings.post_window(&request) }?);
            }
        }
        Ok(self.due.is_empty())
    }

    /// Whether the device has reported every bind whose key the peer may use.
    pub(super) fn are_bound(&self, rings: &(impl Posting + ?Sized)) -> bool {
        self.open.iter().all(|(&key, open)| open.is_shutting || self.is_still(rings, key))
    }

    /// Has the window shut, and says whether it is. A key that is no window's needs no waiting for.
    pub(super) fn shut(&mut self, rings: &(impl Posting + ?Sized), key: u32) -> bool {
        let Some(open) = self.open.get_mut(&key) else { return true };
        // It can be invalidated only behind its bind.
        if !open.is_shutting && open.request.is_some() {
            (open.is_shutting, open.request) = (true, None);
            self.due.push_back((key, WindowRequest::Invalidate { key }));
        }
        open.is_shutting && self.is_still(rings, key)
    }

    /// Whether the device has no request left that names the window, so that removing it fails none.
    pub(super) fn is_still(&self, rings: &(impl Posting + ?Sized), key: u32) -> bool {
        self.open.get(&key).is_none_or(|open| open.request.is_some_and(|request| rings.is_done(request)))
    }

    /// A window that the device has not reported shut is destroyed, which shuts it at once.
    pub(super) fn remove(&mut self, rings: &(impl Posting + ?Sized), key: u32) {
        let is_still = self.is_still(rings, key);
        let Some(open) = self.open.remove(&key) else { return };
        if is_still && open.is_shutting && self.spare.len() < SPARE {
            self.spare.push_back(open.window);
        }
    }
}
