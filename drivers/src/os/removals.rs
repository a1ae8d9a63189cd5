//! The kernel's announcements that a device, of any kind, was removed.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

/// The group to which the kernel itself sends.
const KERNEL_GROUP: u32 = 1;

/// Readable once a device was removed.
pub(crate) struct Removals(OwnedFd);

impl Removals {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, Some(KOBJECT_UEVENT))?;
        // Only messages that start with "remove@" are to wake a sleeper.
        let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, u32::from_be_bytes(*b"remo"), 1),
            step(libc::BPF_RET | libc::BPF_K, u32::MAX, 0),
            step(libc::BPF_RET | libc::BPF_K, 0, 0),
        ];
        let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        let (value, len) = ((&raw const filter).cast(), size_of_val(&filter) as libc::socklen_t);
        // SAFETY: the kernel copies the program during the call. Without it there are only more wake-ups.
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, len) };
        net::bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP))?;
        Ok(Self(socket))
    }

    /// Whether anything was removed since the last call.
    pub(crate) fn take(&self) -> bool {
        let mut is_any = false;
        // `NOBUFS` stands for messages that were lost.
        while let Ok(_) | Err(Errno::NOBUFS) = net::recv(&self.0, &mut [0; 1], RecvFlags::empty()) {
            is_any = true;
        }
        is_any
    }
}

impl AsFd for Removals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
