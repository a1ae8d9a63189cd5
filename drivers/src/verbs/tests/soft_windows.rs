//! Memory windows for the software device. The mlx5 format has no entries for them, so they travel as inline writes to
//! a key of their own.

use std::collections::HashMap;
use std::ops::Range;

use crate::verbs::queue::{Object, WindowRequest};
use crate::verbs::{Access, Payload, Remote, Request, Segment, Status, WorkFormat};

pub(super) const WINDOW_REQUEST: u32 = 0x7777_7777;

pub(super) struct Windowed<W>(pub(super) W);

impl<W: WorkFormat> WorkFormat for Windowed<W> {
    fn send_slots(&self) -> u32 {
        self.0.send_slots()
    }
    fn receive_slots(&self) -> u32 {
        self.0.receive_slots()
    }
    fn max_inline(&self) -> usize {
        self.0.max_inline()
    }
    fn slots_for(&self, request: &Request<'_>) -> u32 {
        self.0.slots_for(request)
    }
    fn max_slots(&self) -> u32 {
        self.0.max_slots()
    }
    fn slots_at(&self, position: u32) -> u32 {
        self.0.slots_at(position)
    }
    unsafe fn write_send(&mut self, position: u32, request: &Request<'_>, signal: bool) {
        // SAFETY: the terms are the same.
        unsafe { self.0.write_send(position, request, signal) }
    }
    unsafe fn ring(&mut self, end: u32) -> Result<(), Status> {
        // SAFETY: the terms are the same.
        unsafe { self.0.ring(end) }
    }
    unsafe fn write_receive(&mut self, position: u32, buffer: Segment) -> Result<(), Status> {
        // SAFETY: the terms are the same.
        unsafe { self.0.write_receive(position, buffer) }
    }

    unsafe fn write_window(&mut self, position: u32, request: &WindowRequest) -> bool {
        let (address, words) = match *request {
            WindowRequest::Bind { window, key, registration, address, len, access } => {
                (address, [window.key, key, registration.key, len as u32, access.of_peer()])
            }
            WindowRequest::Invalidate { key } => (0, [key, 0, 0, 0, 0]),
        };
        let bytes: [u8; 20] = zerocopy::transmute!(words);
        let request = Request::Write { payload: Payload::Inline(&bytes), to: Remote { address, key: WINDOW_REQUEST } };
        // SAFETY: the request takes one slot.
        unsafe { self.0.write_send(position, &request, true) };
        true
    }
}

struct Bound {
    pair: u32,
    registration: u32,
    bytes: Range<usize>,
    rights: u32,
}

/// By their present keys.
#[derive(Default)]
pub(super) struct Windows {
    all: HashMap<u32, Option<Bound>>,
    pub(super) created: u32,
}

impl Windows {
    pub(super) fn create(&mut self) -> Object {
        self.created += 1;
        let key = 0x4000_00fe | self.created << 8;
        self.all.insert(key, None);
        Object { key, handle: self.created as usize }
    }

    pub(super) fn destroy(&mut self, window: Object) {
        self.all.retain(|key, _| key >> 8 != window.key >> 8);
    }

    pub(super) fn open(&self) -> usize {
        self.all.values().flatten().count()
    }

    /// Whether one is bound to the queue pair, or to the registration, with this number.
    pub(super) fn uses(&self, number: u32) -> bool {
        self.all.values().flatten().any(|bound| bound.pair == number || bound.registration == number)
    }

    /// `allows` says whether a registration has these bytes and rights. `None` for a request that fails.
    pub(super) fn execute(
        &mut self,
        pair: u32,
        start: usize,
        request: &[u8],
        allows: impl Fn(u32, &Range<usize>, Access) -> bool,
    ) -> Option<()> {
        let [old, key, registration, len, rights]: [u32; 5] =
            zerocopy::transmute!(<[u8; 20]>::try_from(request).unwrap());
        if len == 0 {
            return self.all.get_mut(&old)?.take().map(drop);
        }
        let bytes = start..start + len as usize;
        let need = if rights == Access::RemoteRead.of_peer() { Access::Bind } else { Access::BindWrite };
        assert!(key >> 8 == old >> 8 && key != old && allows(registration, &bytes, need));
        assert!(self.all.remove(&old)?.is_none(), "a window was bound twice");
        self.all.insert(key, Some(Bound { pair, registration, bytes, rights }));
        Some(())
    }

    /// The registration behind a key, if that lets this queue pair's peer at these bytes.
    pub(super) fn resolve(&self, pair: u32, key: u32, bytes: Range<usize>, access: Access) -> Option<u32> {
        let bound = self.all.get(&key)?.as_ref()?;
        let is_inside = bound.bytes.start <= bytes.start && bytes.end <= bound.bytes.end;
        (bound.pair == pair && is_inside && bound.rights == access.of_peer()).then_some(bound.registration)
    }
}
