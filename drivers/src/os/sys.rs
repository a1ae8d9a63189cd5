//! The system calls for which rustix has no ready form.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use ringfab_std::sys::check;
use rustix::rand::{GetRandomFlags, getrandom};

pub(crate) fn try_random(mut bytes: &mut [u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let count = rustix::io::retry_on_intr(|| getrandom(&mut *bytes, GetRandomFlags::empty()))?;
        bytes = &mut bytes[count..];
    }
    Ok(())
}

pub(crate) fn random(bytes: &mut [u8]) {
    try_random(bytes).expect("`getrandom` worked when the network was made, and cannot fail after that");
}

/// An address of an interface that is up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalAddress {
    /// The interface's name.
    pub interface: String,
    /// The address.
    pub ip: IpAddr,
    /// The length of its subnet's prefix, in bits.
    pub prefix: u8,
}

/// The addresses of the interfaces that are up and have a carrier, in the kernel's order.
pub(crate) fn addresses() -> io::Result<Vec<LocalAddress>> {
    const USABLE: u32 = (libc::IFF_UP | libc::IFF_RUNNING) as u32;
    let mut list = std::ptr::null_mut();
    // SAFETY: `list` is writable.
    check(unsafe { libc::getifaddrs(&mut list) })?;
    let (mut found, mut next) = (Vec::new(), list);
    // SAFETY: until the list is freed, each pointer in it is null or valid, and each name ends in a zero.
    unsafe {
        while let Some(entry) = next.as_ref() {
            next = entry.ifa_next;
            if let Some(ip) = ip_in(entry.ifa_addr).filter(|_| entry.ifa_flags & USABLE == USABLE) {
                let prefix = ip_in(entry.ifa_netmask).map_or(0, |mask| match mask {
                    IpAddr::V4(mask) => mask.to_bits().count_ones(),
                    IpAddr::V6(mask) => mask.to_bits().count_ones(),
                });
                let interface = CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned();
                found.push(LocalAddress { interface, ip, prefix: prefix as u8 });
            }
        }
        libc::freeifaddrs(list);
    }
    Ok(found)
}

/// # Safety
/// `address` is null, or points to a socket address that is as long as its family says.
unsafe fn ip_in(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: as the caller says.
    unsafe {
        match address.as_ref()?.sa_family.into() {
            libc::AF_INET => {
                Some(address.cast::<libc::sockaddr_in>().read_unaligned().sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into()),
            _ => None,
        }
    }
}

/// # Safety
/// Any bit pattern must be a valid `T`.
unsafe fn socket_option<T>(socket: impl AsFd, level: libc::c_int, name: libc::c_int) -> io::Result<T> {
    let (mut value, mut len) = (std::mem::MaybeUninit::<T>::zeroed(), size_of::<T>() as libc::socklen_t);
    // SAFETY: `value` has `len` writable bytes, and is valid whatever they then hold.
    unsafe {
        check(libc::getsockopt(socket.as_fd().as_raw_fd(), level, name, value.as_mut_ptr().cast(), &mut len))?;
        Ok(value.assume_init())
    }
}

/// The effective user at the other end of a Unix socket, who may be in another process namespace.
pub(crate) fn peer_user(socket: impl AsFd) -> io::Result<u32> {
    // SAFETY: `ucred` is three integers.
    Ok(unsafe { socket_option::<libc::ucred>(socket, libc::SOL_SOCKET, libc::SO_PEERCRED) }?.uid)
}

/// What the kernel knows of a TCP peer's silence.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Silence {
    /// Retransmissions and probes in a row that got no answer.
    pub(crate) unanswered: u32,
    /// The time since the last acknowledgement.
    pub(crate) length: Duration,
}

pub(crate) fn tcp_silence(socket: impl AsFd) -> io::Result<Silence> {
    // SAFETY: `tcp_info` holds only integers.
    let info: libc::tcp_info = unsafe { socket_option(socket, libc::IPPROTO_TCP, libc::TCP_INFO) }?;
    Ok(Silence {
        unanswered: u32::from(info.tcpi_retransmits) + u32::from(info.tcpi_probes),
        length: Duration::from_millis(info.tcpi_last_ack_recv.into()),
    })
}

/// How many bytes the kernel holds that the peer's kernel has not acknowledged.
pub(crate) fn unacknowledged(socket: impl AsFd) -> io::Result<usize> {
    let mut count: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &mut count) })?;
    Ok(count as usize)
}

/// Caps the back-off between retransmissions and between probes of a full receive window. Linux can since 6.15.
pub(crate) fn set_tcp_max_backoff(socket: impl AsFd, backoff: Duration) -> io::Result<()> {
    const TCP_RTO_MAX_MS: libc::c_int = 44;
    let millis = backoff.as_millis().clamp(1000, 120_000) as libc::c_int;
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of_val(&millis) as libc::socklen_t);
    // SAFETY: `millis` has `len` readable bytes.
    check(unsafe { libc::setsockopt(fd, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, (&raw const millis).cast(), len) }).map(drop)
}
