//! What the device's engine does for one link: the buffers that are open to the host, its orders, and our transfers.
#![allow(unsafe_code)]

use core::cell::{RefCell, RefMut};

use ringfab_core::link::{Direction, Exposure, Start, Transfer};
use ringfab_core::{Fault, log};
use zerocopy::IntoBytes;

use super::format::{self, Answer, ORDERS, Offer, Order};
use super::mover::{Bounce, Mover};
use super::{Dma, DmaDirection, DmaTransfer};
use crate::window::layout::{Side, Word};
use crate::window::{Bus, Window};

/// A [`Dma`] engine with what it needs to serve one window.
///
/// Up to `BUFFERS` of the device's long receives, reads and writes can be under way by DMA at once, for 16 bytes each
/// on 32 bits. The bytes of further ones take the window. The engine must reach the channel itself, unless it is coherent.
pub struct DmaChannel<D, const BUFFERS: usize = 32> {
    bounce: Bounce,
    work: RefCell<Work<D, BUFFERS>>,
}

impl<D: Dma, const BUFFERS: usize> DmaChannel<D, BUFFERS> {
    /// Nothing is touched yet.
    ///
    /// # Panics
    /// If the engine's limits fail their [check](super::DmaLimits::check).
    pub fn new(engine: D) -> Self {
        let work = Work {
            mover: Mover::new(engine),
            link: 0,
            offer: None,
            open: [None; _],
            last_key: 0,
            filled: 0,
            task: None,
            own: Own::None,
            fault: None,
        };
        Self { bounce: Bounce::new(), work: RefCell::new(work) }
    }

    /// Stops the engine, and takes the channel from its link. Returns the number of the next link.
    pub(super) fn reset(&self) -> u32 {
        let work = &mut *self.work.borrow_mut();
        work.mover.stop();
        work.open.fill(None);
        (work.offer, work.task, work.own, work.fault) = (None, None, Own::None, None);
        work.link = work.link.wrapping_add(1);
        work.link
    }

    /// The channel, unless a later link has it.
    pub(super) fn lease(&'static self, link: u32) -> Option<Lease<D, BUFFERS>> {
        Some(Lease { work: self.work.borrow_mut(), bounce: &self.bounce }).filter(|lease| lease.work.link == link)
    }

    pub(super) fn wake_time(&self, now: u64) -> Option<u64> {
        self.work.borrow().mover.wake_time(now)
    }
}

/// A buffer of ours that the host may name in an order.
#[derive(Clone, Copy)]
struct Open {
    key: u32,
    direction: DmaDirection,
    start: *mut u8,
    len: usize,
}

/// What the mover is busy with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Task {
    Own(u32),
    Order(u32),
}

/// The one transfer that we have started, with its ticket.
#[derive(Clone, Copy)]
enum Own {
    None,
    Waiting(u32, DmaTransfer),
    Moving,
    Finished(u32),
}

/// After a fault the engine is stopped, and nothing starts.
struct Work<D, const BUFFERS: usize> {
    mover: Mover<D>,
    link: u32,
    /// Set once the link has agreed on DMA.
    offer: Option<Offer>,
    open: [Option<Open>; BUFFERS],
    last_key: u32,
    filled: u32,
    task: Option<Task>,
    own: Own,
    fault: Option<Fault>,
}

/// A link's use of its channel, for one call.
pub(super) struct Lease<D: 'static, const BUFFERS: usize> {
    work: RefMut<'static, Work<D, BUFFERS>>,
    bounce: &'static Bounce,
}

impl<D: Dma, const BUFFERS: usize> Lease<D, BUFFERS> {
    pub(super) fn accept(&mut self, offer: Offer, window: &Window<impl Bus>) -> Answer {
        // The count goes on from whatever the window held.
        (self.work.offer, self.work.filled) = (Some(offer), window.get(Side::Host, Word::Orders));
        window.set(Side::Device, Word::Orders, self.work.filled);
        self.answer()
    }

    pub(super) fn answer(&self) -> Answer {
        Answer::new(self.work.mover.limits())
    }

    pub(super) fn fault(&self) -> Option<Fault> {
        self.work.fault
    }

    fn fail(&mut self, fault: Fault) {
        self.work.mover.stop();
        self.work.task = None;
        self.work.fault.get_or_insert(fault);
    }

    fn is_registered(&self, address: u64, len: u64) -> bool {
        self.work.offer.is_some_and(|offer| offer.covers(address, len))
    }

    /// # Safety
    /// As for [`Direct::expose`](ringfab_core::link::Direct::expose).
    pub(super) unsafe fn expose(&mut self, start: *mut u8, len: usize, direction: Direction) -> Option<Exposure> {
        let work = &mut *self.work;
        let vacant =
            work.open.iter().position(Option::is_none).filter(|_| work.mover.suits(start, len, self.bounce))?;
        let mut key = work.last_key.wrapping_add(1);
        while work.open.iter().flatten().any(|open| open.key == key) {
            key = key.wrapping_add(1);
        }
        work.last_key = key;
        work.open[vacant] = Some(Open { key, direction: DmaDirection::of(Side::Host, direction), start, len });
        Some(Exposure { address: 0, key: key.into() })
    }

    pub(super) fn conceal(&mut self, exposure: Exposure) {
        let key = exposure.key as u32;
        self.work.open.iter_mut().for_each(|open| _ = open.take_if(|open| open.key == key));
        // The host has ended an operation before its own order was filled.
        if self.work.task == Some(Task::Order(key)) {
            self.fail(Fault::Protocol);
        }
    }

    /// # Safety
    /// As for [`Direct::start`](ringfab_core::link::Direct::start).
    pub(super) unsafe fn start(&mut self, Transfer { direction, local, len, remote, ticket }: Transfer) -> Start {
        let direction = DmaDirection::of(Side::Device, direction);
        if !(format::allows(remote, len, direction) && self.is_registered(remote.address, len as u64)) {
            log::warn!("the host has named memory that it has not registered for DMA");
            self.fail(Fault::Protocol);
        }
        if self.work.fault.is_some() {
            return Start::Busy;
        }
        if !(self.work.mover.suits(local, len, self.bounce) && self.answer().suits(remote.address, len as u64)) {
            return Start::Refused;
        }
        let Own::None = self.work.own else { return Start::Busy };
        self.work.own = Own::Waiting(ticket, DmaTransfer { direction, local, host: remote.address, len });
        Start::Started
    }

    pub(super) fn has_finished(&self) -> bool {
        matches!(self.work.own, Own::Finished(_))
    }

    pub(super) fn take_finished(&mut self) -> Option<u32> {
        let Own::Finished(ticket) = self.work.own else { return None };
        self.work.own = Own::None;
        Some(ticket)
    }

    /// Takes in the engine's piece if that is done, and gives it the next.
    pub(super) fn step(&mut self, window: &Window<impl Bus>, has_host_left: impl Fn() -> bool) {
        if self.work.fault.is_none()
            && let Err(fault) = self.try_step(window, &has_host_left)
        {
            self.fail(fault);
        }
    }

    fn try_step(&mut self, window: &Window<impl Bus>, has_host_left: &impl Fn() -> bool) -> Result<(), Fault> {
        self.collect(window, has_host_left)?;
        if self.work.task.is_none() {
            let next = match self.work.own {
                Own::Waiting(ticket, transfer) => {
                    self.work.own = Own::Moving;
                    Some(Ok((Task::Own(ticket), transfer)))
                }
                _ => self.next_order(window).transpose(),
            };
            let Some(next) = next else { return Ok(()) };
            // What a later link has left in the host's block is no order for this one.
            let (task, transfer) = if has_host_left() { Err(Fault::Reset) } else { next }?;
            self.work.task = Some(task);
            // SAFETY: the memory suits, and is lent until it is concealed, the transfer has finished or the link is
            // gone. Each of those ends or stops the task.
            unsafe { self.work.mover.begin(transfer) };
        }
        self.work.mover.start_piece(window.bus().now(), self.bounce);
        Ok(())
    }

    fn collect(&mut self, window: &Window<impl Bus>, has_host_left: &impl Fn() -> bool) -> Result<(), Fault> {
        let Some(task) = self.work.task else { return Ok(()) };
        let has_ended = self.work.mover.poll(window.bus().now());
        window.bus().barrier();
        // A host leaves before it takes memory away, so what was read while it stayed is true.
        if has_host_left() {
            return Err(Fault::Reset);
        }
        if has_ended? {
            self.work.task = None;
            if let Task::Own(ticket) = task {
                self.work.own = Own::Finished(ticket);
            } else {
                self.work.filled = self.work.filled.wrapping_add(1);
                window.set(Side::Device, Word::Orders, self.work.filled);
                window.bus().ring_doorbell();
            }
        }
        Ok(())
    }

    fn next_order(&self, window: &Window<impl Bus>) -> Result<Option<(Task, DmaTransfer)>, Fault> {
        match window.get(Side::Host, Word::Orders).wrapping_sub(self.work.filled) {
            0 => return Ok(None),
            1..=ORDERS => {}
            _ => return Err(Fault::Protocol),
        }
        let mut order: Order = zerocopy::FromZeros::new_zeroed();
        window.take(Order::place(self.work.filled), order.as_mut_bytes());
        let (host, len) = (order.address.get(), order.len.get());
        let open = self.work.open.iter().flatten().find(|open| open.key == order.key.get()).filter(|open| {
            order.direction.get() == open.direction as u32
                && len <= open.len as u64
                && self.is_registered(host, len)
                && self.answer().suits(host, len)
        });
        let &Open { key, direction, start, .. } = open.ok_or(Fault::Protocol)?;
        Ok(Some((Task::Order(key), DmaTransfer { direction, local: start, host, len: len as usize })))
    }

    /// Waits until the engine has let go of these bytes. It takes them up again only in a later step.
    pub(super) fn hold_still(
        &mut self,
        (start, len): (*const u8, usize),
        window: &Window<impl Bus>,
        has_host_left: impl Fn() -> bool,
    ) {
        while self.work.mover.touches(start, len) {
            if let Err(fault) = self.collect(window, &has_host_left) {
                self.fail(fault);
            }
        }
    }
}
