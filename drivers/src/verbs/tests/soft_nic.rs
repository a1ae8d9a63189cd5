//! What firmware would write around the software mlx5 device: a control path, and memory for one link.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Instant;

use ringfab_core::Fault;
use ringfab_std::sys::wait_readable;

use super::soft_mlx5::{Completions, Owner, SoftMlx5, Work};
use crate::verbs::device::{self, Control, Device, Transition};
use crate::verbs::{
    Access, Addressing, Completion, CompletionFormat, Keys, Limits, LocalPort, NewPair, Nic, Route, Status,
};

/// Two, for dials that cross.
const PLACES: usize = 2;

thread_local! {
    /// A device that works at each look into a ring: for a call that waits for it. The rings do not hold it, since a
    /// reset forgets them.
    pub(super) static RUNS_AT_EACH_LOOK: RefCell<Option<Arc<SoftMlx5>>> = RefCell::default();
}

pub(super) struct Watched(Completions);

impl CompletionFormat for Watched {
    fn take(&mut self) -> Option<Completion> {
        RUNS_AT_EACH_LOOK.with_borrow(|device| device.iter().for_each(|device| device.run()));
        self.0.take()
    }

    fn request_event(&mut self) -> Result<(), Status> {
        self.0.request_event()
    }

    fn count_event(&mut self) {
        self.0.count_event();
    }
}

pub(super) struct SoftNic<const REGISTERS: bool = false> {
    device: Arc<SoftMlx5>,
    pub(super) port: Cell<Option<LocalPort>>,
    pub(super) can_create: Cell<bool>,
    pub(super) can_connect: Cell<bool>,
    pairs: RefCell<[Option<(Owner, Keys)>; PLACES]>,
    memory: [Vec<Cell<u8>>; PLACES],
}

impl<const REGISTERS: bool> SoftNic<REGISTERS> {
    pub(super) fn new(device: &Arc<SoftMlx5>, memory_len: usize) -> Self {
        let port =
            LocalPort { lid: 9, ..LocalPort::new(Addressing::InfiniBand, (0xfe80_u128 << 112 | 3).to_be_bytes()) };
        Self {
            device: device.clone(),
            port: Some(port).into(),
            can_create: true.into(),
            can_connect: true.into(),
            pairs: RefCell::default(),
            memory: [(); _].map(|()| vec![Cell::new(0xa5); memory_len]),
        }
    }

    pub(super) fn numbers(&self) -> Vec<u32> {
        self.pairs.borrow().iter().flatten().map(|(owner, _)| owner.number()).collect()
    }

    pub(super) fn is_interrupting(&self) -> bool {
        let has_event = |(owner, _): &(Owner, _)| wait_readable(owner.channel(), Some(Instant::now())).unwrap();
        self.pairs.borrow().iter().flatten().any(has_event)
    }

    /// What firmware does as it starts. The memory keeps what it held.
    pub(super) fn reset(&self) {
        self.numbers().into_iter().for_each(|number| self.destroy(number));
    }

    fn place_of(&self, number: u32) -> usize {
        let is_it = |pair: &Option<(Owner, _)>| pair.as_ref().is_some_and(|(owner, _)| owner.number() == number);
        self.pairs.borrow().iter().position(is_it).expect("the queue pair exists")
    }

    fn with_owner<R>(&self, number: u32, task: impl FnOnce(&mut Owner) -> R) -> R {
        let place = self.place_of(number);
        task(&mut self.pairs.borrow_mut()[place].as_mut().unwrap().0)
    }
}

// SAFETY: a place's memory goes to one queue pair at a time, and the device checks every key.
unsafe impl<const REGISTERS: bool> Nic for SoftNic<REGISTERS> {
    type Work = Work;
    type Completions = Watched;

    const REGISTERS: bool = REGISTERS;

    fn port(&self) -> Option<LocalPort> {
        self.port.get()
    }

    fn create(&self) -> Result<NewPair<Work, Watched>, Fault> {
        let place = self.pairs.borrow().iter().position(Option::is_none).filter(|_| self.can_create.get());
        let place = place.ok_or(Fault::NoResources)?;
        let memory = std::ptr::slice_from_raw_parts_mut(
            self.memory[place].as_ptr().cast_mut().cast::<u8>(),
            self.memory[place].len(),
        );
        // SAFETY: the memory is in cells, and outlives the queue pair.
        let keys =
            unsafe { self.register(memory.cast(), memory.len(), Access::LocalWrite) }.ok_or(Fault::NoResources)?;
        let (work, completions, owner) = self.device.clone().create_pair().unwrap();
        let number = owner.number();
        self.pairs.borrow_mut()[place] = Some((owner, keys));
        let completions = Watched(completions);
        Ok(NewPair { number, work, completions, memory, keys })
    }

    fn connect(&self, number: u32, route: Route, limits: Limits, _sequence: u32) -> Result<(), Fault> {
        self.with_owner(number, |owner| owner.modify(&Transition::start_receiving(route, limits)).unwrap());
        if self.can_connect.get() { Ok(()) } else { Err(Fault::Io) }
    }

    fn take_event(&self, number: u32) -> bool {
        self.with_owner(number, Owner::take_event)
    }

    fn destroy(&self, number: u32) {
        let place = self.place_of(number);
        let (_, keys) = self.pairs.borrow_mut()[place].take().unwrap();
        self.deregister(keys);
    }

    unsafe fn register(&self, start: *mut u8, len: usize, access: Access) -> Option<Keys> {
        // SAFETY: passed on to the caller.
        let device::Keys { local, remote, .. } = unsafe { self.device.register(start, len, access) }.ok()?;
        Some(Keys { address: start.addr() as u64, local, remote })
    }

    fn deregister(&self, Keys { local, remote, .. }: Keys) {
        // SAFETY: the device panics at keys that it does not have.
        unsafe { self.device.deregister(device::Keys { local, remote, handle: 0 }) }
    }
}

impl<const REGISTERS: bool> Drop for SoftNic<REGISTERS> {
    fn drop(&mut self) {
        RUNS_AT_EACH_LOOK.take();
        self.reset();
    }
}
