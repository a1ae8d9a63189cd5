//! The system calls for which rustix has no ready form.
#![allow(unsafe_code)]

use std::io;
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

fn tcp_info(socket: impl AsFd) -> io::Result<libc::tcp_info> {
    // SAFETY: `tcp_info` holds only integers.
    unsafe { socket_option(socket, libc::IPPROTO_TCP, libc::TCP_INFO) }
}

pub(crate) fn tcp_silence(socket: impl AsFd) -> io::Result<Silence> {
    let info = tcp_info(socket)?;
    Ok(Silence {
        unanswered: u32::from(info.tcpi_retransmits) + u32::from(info.tcpi_probes),
        length: Duration::from_millis(info.tcpi_last_ack_recv.into()),
    })
}

/// What a TCP connection has sent so far. The kernel counts the two totals of time in its ticks.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) acknowledged: u64,
    /// How long it has had bytes to send or to be acknowledged.
    pub(crate) busy: Duration,
    /// The part of that in which the peer's window held it back.
    pub(crate) held_back: Duration,
    /// The shortest seen.
    pub(crate) round_trip: Duration,
}

pub(crate) fn tcp_traffic(socket: impl AsFd) -> io::Result<Traffic> {
    let info = tcp_info(socket)?;
    Ok(Traffic {
        acknowledged: info.tcpi_bytes_acked,
        busy: Duration::from_micros(info.tcpi_busy_time),
        held_back: Duration::from_micros(info.tcpi_rwnd_limited),
        round_trip: Duration::from_micros(info.tcpi_min_rtt.min(info.tcpi_rtt).into()),
    })
}

pub(crate) fn limit_unsent(socket: impl AsFd, bytes: usize) -> io::Result<()> {
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, bytes.try_into().unwrap_or(libc::c_int::MAX))
}

/// The kernel grows the buffer to fit a low-water mark, and leaves it so. `SO_RCVBUF` has a far lower cap, and would
/// end the kernel's own tuning.
pub(crate) fn widen_receive_buffer(socket: impl AsFd, bytes: usize) -> io::Result<()> {
    set_option(&socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, bytes.try_into().unwrap_or(libc::c_int::MAX))?;
    set_option(&socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, 1)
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
    set_option(socket, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, millis)
}

/// Makes `bind` leave the port to `connect`, which can use one port towards many peers.
pub(crate) fn put_off_choice_of_port(socket: impl AsFd) -> io::Result<()> {
    set_option(socket, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1)
}

/// Makes a socket's packets take one interface. Before Linux 5.7 that needs `CAP_NET_RAW`.
pub(crate) fn bind_to_device(socket: impl AsFd, name: &str) -> io::Result<()> {
    let (fd, len) = (socket.as_fd().as_raw_fd(), name.len() as libc::socklen_t);
    // SAFETY: `name` has `len` readable bytes.
    check(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name.as_ptr().cast(), len) }).map(drop)
}

fn set_option(socket: impl AsFd, level: libc::c_int, name: libc::c_int, value: libc::c_int) -> io::Result<()> {
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: `value` has `len` readable bytes.
    check(unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), len) }).map(drop)
}

pub(crate) fn page_size() -> u64 {
    // SAFETY: it only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// Takes or gives up the lock on some bytes, for the open file and not for the process. It does not wait.
pub(crate) fn lock_range(file: impl AsFd, range: &std::ops::Range<u64>, is_held: bool) -> io::Result<()> {
    let offset = |value: u64| libc::off_t::try_from(value).map_err(|_| io::Error::from_raw_os_error(libc::EOVERFLOW));
    // SAFETY: it holds only integers.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = if is_held { libc::F_WRLCK } else { libc::F_UNLCK } as _;
    (lock.l_start, lock.l_len) = (offset(range.start)?, offset(range.end - range.start)?);
    // SAFETY: the command reads one `flock`.
    match unsafe { libc::fcntl(file.as_fd().as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
