//! The host's side of DMA: the memory that a link has lent to the device, and how it comes back.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ringfab_core::link::{Direct, Direction, Exposure, Inbound, Start, Transfer};
use ringfab_core::unwinding::contain;
use ringfab_core::{Fault, log};
use zerocopy::IntoBytes;

use super::format::{self, Answer, ORDERS, Offer, Order};
use super::{DmaDirection, DmaMapper, DmaMapping};
use crate::window::layout::{MARK, Side, Word};
use crate::window::session::Pairing;
use crate::window::{Bus, Window};

/// How long a link that is dropped waits for the device to stop, before it revokes.
const GRACE: Duration = Duration::from_millis(10);

/// A transfer that we have started.
struct Ordered {
    ticket: u32,
    key: u32,
    mapping: DmaMapping,
}

/// Every mapping is in `exposed` or `ordered`, and leaves only once the device cannot touch it.
/// The link must be closed before this is dropped.
pub(in crate::window) struct Loans<B: Bus> {
    /// Dropped first, so that the last handle is the window's, which contains a panic.
    mapper: Arc<dyn DmaMapper>,
    window: Arc<Window<B>>,
    offer: Offer,
    /// Set once the device has agreed, and until the link has failed.
    answer: Option<Answer>,
    pairing: Pairing,
    exposed: Vec<DmaMapping>,
    /// The first `posted` are in the window, and the first of those has the number `filled`.
    ordered: VecDeque<Ordered>,
    posted: u32,
    filled: u32,
    finished: VecDeque<u32>,
    is_keeping: bool,
}

impl<B: Bus> Loans<B> {
    pub(in crate::window) fn new(window: Arc<Window<B>>, mapper: Arc<dyn DmaMapper>) -> Self {
        Self {
            offer: Offer::new(contain(|| mapper.ranges()).unwrap_or_default()),
            window,
            mapper,
            answer: None,
            pairing: Pairing { device: 0, host: 0, ring_len: 0 },
            exposed: Vec::new(),
            ordered: VecDeque::new(),
            posted: 0,
            filled: 0,
            finished: VecDeque::new(),
            is_keeping: false,
        }
    }

    pub(in crate::window) fn offer(&self, into: &mut [u8]) -> usize {
        Inbound::new(self.offer.as_bytes()).copy_to(into)
    }

    /// Says whether the device has agreed.
    pub(in crate::window) fn agree(&mut self, answer: &[u8], pairing: Pairing) -> bool {
        (self.answer, self.pairing) = (Answer::parse(answer), pairing);
        self.filled = self.window.recall(Side::Host, Word::Orders);
        self.answer.inspect(|_| _ = contain(|| self.mapper.resume())).is_some()
    }

    fn map(&self, start: *mut u8, len: usize, direction: DmaDirection) -> Option<DmaMapping> {
        let answer = self.answer?;
        let address = contain(|| self.mapper.map(start, len, direction))??;
        let mapping = DmaMapping { start, len, direction, address };
        let is_usable = answer.suits(address, len as u64) && self.offer.covers(address, len as u64);
        if !is_usable {
            unmap(&*self.mapper, mapping);
        }
        is_usable.then_some(mapping)
    }

    fn has_window(&self) -> bool {
        self.window.current() == self.pairing.host
    }

    /// Puts waiting orders in the window, as far as there is room.
    fn post(&mut self) {
        let before = self.posted;
        while self.posted < ORDERS
            && self.has_window()
            && let Some(&Ordered { key, mapping, .. }) = self.ordered.get(self.posted as usize)
        {
            let (direction, address, len) = (mapping.direction as u32, mapping.address, mapping.len as u64);
            let order =
                Order { key: key.into(), direction: direction.into(), address: address.into(), len: len.into() };
            self.window.put(Order::place(self.filled.wrapping_add(self.posted)), order.as_bytes(), &mut [0; 4]);
            self.posted += 1;
        }
        if self.posted != before {
            self.window.bus().barrier();
            self.window.set(Side::Host, Word::Orders, self.filled.wrapping_add(self.posted));
            self.window.bus().ring_doorbell();
        }
    }

    /// Takes in the orders that the device has filled.
    pub(in crate::window) fn collect(&mut self) -> Result<(), Fault> {
        if self.posted == 0 || self.answer.is_none() {
            return Ok(());
        }
        let count = self.window.get(Side::Device, Word::Orders).wrapping_sub(self.filled);
        // The stream reports a device that has gone.
        if count == 0 || !self.window.is_paired(Side::Host, self.pairing) {
            return Ok(());
        }
        self.posted = self.posted.checked_sub(count).ok_or(Fault::Protocol)?;
        self.filled = self.filled.wrapping_add(count);
        for Ordered { ticket, mapping, .. } in self.ordered.drain(..count as usize) {
            unmap(&*self.mapper, mapping);
            self.finished.push_back(ticket);
        }
        self.post();
        Ok(())
    }

    /// Whether there is nothing to do until the device rings, as it does for every order that it fills.
    pub(in crate::window) fn is_idle(&mut self) -> bool {
        self.collect().is_ok() && self.finished.is_empty()
    }

    /// Whether the link has failed, and waits only for the device to stop.
    pub(in crate::window) fn is_keeping(&self) -> bool {
        self.is_keeping
    }

    /// A block that was wiped or overwritten, or that reads as all ones, proves nothing.
    fn has_device_stopped(&self) -> bool {
        let has_left = self.window.get(Side::Device, Word::Closed) == self.pairing.host
            || !self.window.is_paired(Side::Host, self.pairing);
        has_left && self.window.get(Side::Device, Word::Mark) == MARK
    }

    fn is_all_back(&self) -> bool {
        self.exposed.is_empty() && self.ordered.is_empty()
    }

    /// Once the link is closed: ends the mappings that can be ended, and says whether that was all of them.
    pub(in crate::window) fn take_back(&mut self) -> bool {
        self.answer = None;
        self.exposed.extend(self.ordered.drain(..).map(|order| order.mapping));
        if self.is_all_back() || self.has_device_stopped() {
            self.exposed.drain(..).for_each(|mapping| unmap(&*self.mapper, mapping));
        } else if !self.is_keeping {
            self.exposed.retain(|mapping| contain(|| self.mapper.revoke(*mapping)) != Some(true));
            if !self.exposed.is_empty() {
                let bytes: usize = self.exposed.iter().map(|mapping| mapping.len).sum();
                log::warn!("keeping {bytes} bytes that a device may still reach by DMA, until it answers or is reset");
            }
        }
        self.is_keeping = !self.is_all_back();
        !self.is_keeping
    }
}

fn unmap(mapper: &dyn DmaMapper, mapping: DmaMapping) {
    contain(|| mapper.unmap(mapping));
}

impl<B: Bus> Drop for Loans<B> {
    fn drop(&mut self) {
        let start = Instant::now();
        while !(self.is_all_back() || self.has_device_stopped()) && start.elapsed() < GRACE {
            sleep(GRACE / 100);
        }
        while !self.take_back() {
            sleep(GRACE / 10);
        }
    }
}

impl<B: Bus> Direct for Loans<B> {
    fn threshold(&self) -> usize {
        self.answer.map_or(usize::MAX, |answer| answer.threshold())
    }

    fn shuns_copies(&self) -> bool {
        true
    }

    fn keeps_order(&self) -> bool {
        true
    }

    unsafe fn expose(&mut self, start: *mut u8, len: usize, direction: Direction) -> Option<Exposure> {
        let mapping = self.map(start, len, DmaDirection::of(Side::Device, direction))?;
        self.exposed.push(mapping);
        Some(format::exposure(mapping.address, len, mapping.direction))
    }

    fn conceal(&mut self, exposure: Exposure) {
        let is_meant = |it: &DmaMapping| format::exposure(it.address, it.len, it.direction) == exposure;
        if let Some(at) = self.exposed.iter().position(is_meant) {
            unmap(&*self.mapper, self.exposed.swap_remove(at));
        }
    }

    unsafe fn start(&mut self, Transfer { direction, local, len, remote, ticket }: Transfer) -> Start {
        let Ok(key) = u32::try_from(remote.key) else { return Start::Refused };
        let Some(mapping) = self.map(local, len, DmaDirection::of(Side::Host, direction)) else {
            return Start::Refused;
        };
        self.ordered.push_back(Ordered { ticket, key, mapping });
        self.post();
        Start::Started
    }

    fn finished(&mut self) -> Option<u32> {
        self.finished.pop_front()
    }
}
