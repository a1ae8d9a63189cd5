//! A window file attached to a port, with a device that maps the same file.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network, Transport};
use ringfab_drivers::window::{Bus, DeviceLink, Window, WindowNetwork};
use ringfab_drivers::{PortKind, WindowSettings};
use ringfab_std::sys::EventFd;
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::support::*;

const LEN: usize = 8192;
const DEVICE: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

/// Its doorbell is an eventfd, as with VFIO.
struct Board(EventFd);

impl Bus for Board {
    fn now(&self) -> u64 {
        0
    }

    fn random(&self, bytes: &mut [u8]) {
        bytes.fill(0);
    }

    fn ring_doorbell(&self) {
        self.0.set();
    }
}

fn file(len: usize) -> (File, WindowSettings) {
    let file = File::from(rustix::fs::memfd_create("window", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    file.set_len(len as u64).unwrap();
    let settings = WindowSettings::new(format!("/proc/self/fd/{}", file.as_raw_fd()), DEVICE);
    (file, settings)
}

fn device_side(file: &File) -> Window<Board> {
    device_side_at(file, 0)
}

fn device_side_at(file: &File, offset: u64) -> Window<Board> {
    let lead = offset as usize % (64 << 10);
    // SAFETY: the kernel chooses the place, and the mapping is never undone.
    unsafe {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        let start = mmap(std::ptr::null_mut(), lead + LEN, rights, MapFlags::SHARED, file, offset - lead as u64);
        Window::new(start.unwrap().byte_add(lead).cast(), LEN, Board(EventFd::new().unwrap()))
    }
}

fn host(window: WindowSettings, timeout: Duration) -> Node {
    let mut node = Node::open(settings(Transport::Window).with_peer_timeout(timeout), PortKind::Listener, None);
    node.network.attach_window(&mut node.port, window).unwrap();
    node
}

/// Starts the device, and lets the host sleep until it has been accepted.
fn boot<'a>(window: &'a Window<Board>, host: &mut End) -> DeviceLink<'a, Board> {
    let (mut network, deadline) = (WindowNetwork::new([window]), Instant::now() + PATIENCE);
    loop {
        if let Some(link) = network.accept(&mut network.port(DEVICE)) {
            return link;
        }
        assert!(Instant::now() < deadline);
        host.sleep(false);
    }
}

#[test]
fn a_polling_host_sees_the_device_start_talk_and_restart() {
    let (file, settings) = file(LEN);
    let (window, mut end) = (device_side(&file), host(settings, PATIENCE).dial(DEVICE));
    assert_eq!(end.link.transport(), Transport::Window);
    for _ in 0..2 {
        let mut device = boot(&window, &mut end);
        end.settle(false);
        assert!(device.write_whole(b"from the ", b"device") && device.flush());
        assert!(is_readable(&end.node.network, PATIENCE));
        assert_eq!(end.receive(15), b"from the device");
        end.say(b"thanks");
        assert_eq!(device.read(&mut [0; 9]), Ok(6));

        WindowNetwork::new([&window]);
        assert!(!end.link.write_whole(b"late", &[]) && end.link.write(b"late", &[]) == 0);
        assert_eq!(end.read_to_fault(), (vec![], Fault::Reset));
        end = end.node.dial(DEVICE);
    }
    drop(end.link);
    assert!(is_quiet(&end.node.network), "a window with no link is not polled");
}

#[test]
fn with_doorbells_neither_side_polls() {
    let ((file, settings), rings) = (file(LEN), Arc::new(AtomicUsize::new(0)));
    let (window, count) = (device_side(&file), rings.clone());
    let settings = settings
        .with_interrupt(window.bus().0.as_fd().try_clone_to_owned().unwrap())
        .with_doorbell(move || _ = count.fetch_add(1, Ordering::Relaxed));
    let mut end = host(settings, Duration::from_secs(3600)).dial(DEVICE);
    let mut device = boot(&window, &mut end);
    for _ in 0..2 {
        end.settle(false);
        assert!(is_quiet(&end.node.network));
        assert!(device.write_whole(b"irq", &[]) && device.flush());
        assert!(is_readable(&end.node.network, Duration::ZERO) && end.collect());
        assert_eq!(end.receive(3), b"irq");
    }
    assert!(device.arm(false));
    let before = rings.load(Ordering::Relaxed);
    end.say(b"one");
    end.say(b"two");
    assert_eq!(rings.load(Ordering::Relaxed), before + 1);
}

#[test]
fn a_doorbell_that_panics_cuts_no_write_short() {
    let (file, settings) = file(LEN);
    let settings = settings.with_doorbell(|| panic!("on purpose"));
    let (window, mut end) = (device_side(&file), host(settings, PATIENCE).dial(DEVICE));
    let mut device = boot(&window, &mut end);
    assert!(device.arm(false));
    end.say(b"ring");
    assert_eq!(device.read(&mut [0; 9]), Ok(4));
}

#[test]
fn a_sleeping_host_gives_up_a_device_that_stopped_or_never_started() {
    let (file, settings) = file(LEN);
    let (window, mut end) = (device_side(&file), host(settings, TIMEOUT).dial(DEVICE));
    assert_eq!(end.read_to_fault().1, Fault::Unreachable);
    let mut end = end.node.dial(DEVICE);
    let _stopped = boot(&window, &mut end);
    assert_eq!(end.read_to_fault().1, Fault::Unreachable);
}

#[test]
fn a_window_that_cannot_be_used_gets_a_clear_error() {
    let ((_short, short), (_taken, taken), (_other, other)) = (file(100), file(LEN), file(LEN));
    let mut node = host(taken.clone(), TIMEOUT);
    let cases = [
        (WindowSettings::new("/nonexistent/window", DEVICE), ErrorKind::NotFound, "/nonexistent/window"),
        (short, ErrorKind::InvalidInput, "needs 1024"),
        (taken, ErrorKind::AddrInUse, "another endpoint"),
        (other.clone().with_poll_interval(Duration::ZERO), ErrorKind::InvalidInput, "poll interval"),
        (other, ErrorKind::InvalidInput, "already leads to"),
    ];
    for (settings, kind, cause) in cases {
        let error = node.network.attach_window(&mut node.port, settings).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
    }
}

fn part(file: &File, offset: u64, len: u64) -> WindowSettings {
    WindowSettings::from_fd(file.try_clone().unwrap().into(), offset, len, DEVICE)
}

fn refusal(window: WindowSettings) -> ringfab_drivers::SetupError {
    let mut node = Node::open(settings(Transport::Window), PortKind::Listener, None);
    node.network.attach_window(&mut node.port, window).unwrap_err()
}

#[test]
fn windows_share_a_descriptor_at_any_offset_and_each_has_one_user() {
    const FIRST: u64 = (2 << 40) + 260;
    let ((file, by_path), len) = (file(0), LEN as u64);
    file.set_len(FIRST + 2 * len).unwrap();
    let mut ends = [FIRST, FIRST + len].map(|at| (at, host(part(&file, at, len), PATIENCE).dial(DEVICE)));
    for (at, end) in &mut ends {
        let window = device_side_at(&file, *at);
        let mut device = boot(&window, end);
        assert!(device.write_whole(&at.to_le_bytes(), &[]) && device.flush());
        assert_eq!(end.receive(8), at.to_le_bytes());
    }
    for overlapping in [part(&file, FIRST, len), part(&file, FIRST - 1020, 1024), by_path.with_offset(FIRST + len)] {
        assert_eq!(refusal(overlapping).kind(), ErrorKind::AddrInUse);
    }
    drop(ends);
    host(part(&file, FIRST, 2 * len), PATIENCE);
}

#[test]
fn the_first_release_and_this_one_keep_each_other_out() {
    let (file, settings) = file(LEN);
    file.try_lock().unwrap();
    assert_eq!(refusal(settings.clone()).kind(), ErrorKind::AddrInUse);
    file.unlock().unwrap();
    let _host = host(settings, PATIENCE);
    assert!(file.try_lock().is_err());
}

#[test]
fn a_bad_offset_or_length_gets_a_clear_error() {
    let ((file, by_path), zero) = (file(LEN), File::options().read(true).write(true).open("/dev/zero").unwrap());
    let cases = [
        (part(&file, 2, 1024), "multiple of 4"),
        (part(&file, 4, LEN as u64), "past the end"),
        (part(&file, u64::MAX - 3, u64::MAX), "past the end"),
        (by_path.with_offset(1 << 20), "past the end"),
        (part(&file, 0, 0), "needs 1024"),
        (part(&zero, 1 << 63, 4096), "highest offset"),
        (WindowSettings::new("/dev/zero", DEVICE), "needs a length"),
    ];
    for (settings, cause) in cases {
        let error = refusal(settings);
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn an_interrupt_is_reenabled_and_once_that_fails_the_window_is_polled() {
    let ((file, settings), successes) = (file(LEN), Arc::new(AtomicUsize::new(usize::MAX)));
    let (window, left, line) = (device_side(&file), successes.clone(), EventFd::new().unwrap());
    let reenable = move || match left.try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)) {
        Ok(_) => Ok(()),
        Err(_) => Err(ErrorKind::Unsupported.into()),
    };
    // The device's doorbell does not reach this line.
    let settings = settings.with_interrupt(line.as_fd().try_clone_to_owned().unwrap()).with_reenable(reenable);
    let mut end = host(settings, Duration::from_secs(3600)).dial(DEVICE);
    let mut network = WindowNetwork::new([&window]);
    let mut device = loop {
        line.set();
        end.collect();
        _ = end.link.fetch();
        if let Some(link) = network.accept(&mut network.port(DEVICE)) {
            break link;
        }
    };
    successes.store(1, Ordering::Relaxed);
    line.set();
    assert!(end.collect() && successes.load(Ordering::Relaxed) == 0);
    end.settle(false);
    assert!(is_quiet(&end.node.network));

    line.set();
    assert!(end.collect());
    for _ in 0..2 {
        end.settle(false);
        assert!(device.write_whole(b"poll", &[]) && device.flush());
        assert!(is_readable(&end.node.network, PATIENCE));
        assert_eq!(end.receive(4), b"poll");
    }
}
