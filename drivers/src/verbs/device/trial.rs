//! Finds out whether a device's memory windows work, before a link depends on them.
//!
//! The kernel's driver says that there are windows, but the provider has to make and bind them, and some cannot. A bind
//! that is refused fails its queue pair, so it is tried on one that is connected to itself. No packet is sent.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfab_core::log;

use super::fork::page_size;
use super::{Access, Device, Registration, Rings, Transition, Window};
use crate::os::Mapping;
use crate::verbs::LocalPort;
use crate::verbs::link::wire::QueuePairInfo;
use crate::verbs::queue::WindowRequest;
use crate::verbs::regions::with_room_for_link;

const PATIENCE: Duration = Duration::from_secs(2);

/// Gives the device's verdict, unless it has one or locked memory is lacking. `pause` is called while the device works.
pub(in crate::verbs) fn try_windows(device: &Arc<dyn Device>, name: &str, port: LocalPort, pause: impl Fn()) {
    let Some(maker) = device.window_maker().filter(|maker| maker.verdict().get().is_none()) else { return };
    let port = LocalPort { requires_grh: device.requires_grh(port.number), ..port };
    match with_room_for_link(|| bind_twice(device, &port, &pause)) {
        Ok(()) => _ = maker.verdict().set(true),
        Err(error) if matches!(error.kind(), io::ErrorKind::OutOfMemory | io::ErrorKind::PermissionDenied) => {}
        Err(error) => {
            log::info!("verbs: the memory windows of {name} do not work, so a key opens a whole region: {error}");
            _ = maker.verdict().set(false);
        }
    }
}

/// Twice, since links use a window again once it is shut.
fn bind_twice(device: &Arc<dyn Device>, port: &LocalPort, pause: &impl Fn()) -> io::Result<()> {
    let memory = Mapping::private(page_size())?;
    let start = memory.start().as_ptr();
    // SAFETY: the memory is dropped after the registration.
    let registration = unsafe { Registration::if_room(device, start, page_size(), Access::BindWrite) }?;
    let mut queues = Arc::clone(device).create_queues()?;
    let mut window = Window::new(device)?;
    let itself = QueuePairInfo::new(port, queues.control.number(), 0);
    let (route, limits) = itself.route_from(port).ok_or(io::ErrorKind::Unsupported)?;
    queues.control.modify(&Transition::initialise(port.number))?;
    queues.control.modify(&Transition::start_receiving(route, limits))?;
    queues.control.modify(&Transition::start_sending(0, limits))?;
    let outcome = [Access::RemoteRead, Access::RemoteWrite].into_iter().try_for_each(|access| {
        let bind = window.bind(&registration, start, 1, access);
        // SAFETY: the window, the registration and the memory outlast the queue pair's work, which is stopped below.
        unsafe {
            execute(&mut *queues.rings, &bind, pause)?;
            execute(&mut *queues.rings, &WindowRequest::Invalidate { key: window.key() }, pause)
        }
    });
    _ = queues.control.modify(&Transition::fail());
    outcome
}

/// # Safety
/// As for [`QueuePair::post_window`](crate::verbs::QueuePair::post_window).
unsafe fn execute(rings: &mut dyn Rings, request: &WindowRequest, pause: &impl Fn()) -> io::Result<()> {
    // SAFETY: passed on to the caller.
    let ticket = unsafe { rings.post_window(request) }.map_err(io::Error::other)?;
    rings.ring().map_err(io::Error::other)?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        // The clock is read first, so that a pause of our own cannot come between a look and the deadline.
        let is_late = deadline <= Instant::now();
        rings.poll().map_err(io::Error::other)?;
        if rings.is_done(ticket) {
            return Ok(());
        } else if is_late {
            return Err(io::ErrorKind::TimedOut.into());
        }
        pause();
    }
}
