//! One type for the links of every transport.

use std::net::IpAddr;
use std::{fmt, io};

use ringfab_core::Fault;
use ringfab_core::link::{Direct, Inbound, Link, MAX_UPGRADE, Mapper, Transport};

use crate::local::{LocalLink, SelfLink};
use crate::os::Watcher;
use crate::shm::ShmLink;
use crate::tcp::TcpLink;
use crate::verbs::VerbsLink;
use crate::window::file::FileLink;
use crate::wrappers::{self, WrappedLink};

/// A link of a [`HostNetwork`](super::HostNetwork), over any transport.
pub struct HostLink(pub(super) Kind);

/// The tag is explicit, so that telling the variants apart is one comparison.
#[repr(u8)]
#[allow(clippy::large_enum_variant, reason = "a box would put a load on the fastest path")]
pub(super) enum Kind {
    Shm(ShmLink),
    Tcp(TcpLink),
    Verbs(Box<VerbsLink>),
    Window(FileLink),
    Local(LocalLink),
    ToSelf(SelfLink),
    Wrapped(WrappedLink),
}

macro_rules! each {
    ($kind:expr, $link:ident => $call:expr) => {
        match $kind {
            Kind::Shm($link) => $call,
            Kind::Tcp($link) => $call,
            Kind::Verbs($link) => $call,
            Kind::Window($link) => $call,
            Kind::Local($link) => $call,
            Kind::ToSelf($link) => $call,
            Kind::Wrapped($link) => $call,
        }
    };
}

/// A method of the fast path. Shared memory is inlined behind one comparison; the transports for which a call is
/// nothing beside their other costs stay out of the caller's way.
macro_rules! fast {
    (fn $name:ident(&mut self $(, $argument:ident: $type:ty)*) $(-> $result:ty)?) => {
        #[inline(always)]
        fn $name(&mut self $(, $argument: $type)*) $(-> $result)? {
            impl Kind {
                #[inline(never)]
                fn $name(&mut self $(, $argument: $type)*) $(-> $result)? {
                    each!(self, link => link.$name($($argument),*))
                }
            }
            match &mut self.0 {
                Kind::Shm(link) => link.$name($($argument),*),
                other => {
                    std::hint::cold_path();
                    other.$name($($argument),*)
                }
            }
        }
    };
}

impl HostLink {
    /// Whether it leaves the host, and can never be encrypted.
    pub(super) fn is_plaintext(&self) -> bool {
        matches!(self.0, Kind::Tcp(_) | Kind::Verbs(_))
    }

    pub(super) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        each!(&mut self.0, link => link.watch(watcher))
    }

    pub(super) fn unwatch(&mut self) {
        each!(&mut self.0, link => link.unwatch());
    }
}

impl fmt::Debug for HostLink {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("HostLink").field(&self.transport()).finish()
    }
}

#[allow(non_local_definitions, reason = "`fast!` keeps each method beside its out-of-line half")]
impl Link for HostLink {
    fast!(fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool);
    fast!(fn write_answer(&mut self, head: &[u8], body: &[u8]) -> bool);
    fast!(fn has_hung_up(&mut self) -> bool);
    fast!(fn flush(&mut self) -> bool);
    fast!(fn flush_or_gather(&mut self, after_post: bool) -> bool);
    fast!(fn fetch(&mut self) -> Result<(), Fault>);
    fast!(fn input(&mut self) -> Inbound<'_>);
    fast!(fn consume(&mut self, count: usize));

    #[inline(always)]
    fn is_quiet(&mut self) -> bool {
        match &mut self.0 {
            Kind::Shm(link) => link.is_quiet(),
            _ => false,
        }
    }

    fn is_urgent(&mut self) -> bool {
        if let Kind::Wrapped(link) = &mut self.0 { link.is_urgent() } else { false }
    }

    fn may_have_lost_welcome(&self) -> bool {
        matches!(&self.0, Kind::Wrapped(link) if link.may_have_lost_welcome())
    }

    fn os_error(&self) -> Option<i32> {
        each!(&self.0, link => link.os_error())
    }

    #[inline]
    fn transport(&self) -> Transport {
        each!(&self.0, link => link.transport())
    }

    #[inline]
    fn is_costly(&self) -> bool {
        each!(&self.0, link => link.is_costly())
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        each!(&mut self.0, link => link.write(head, body))
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        each!(&mut self.0, link => link.read(into))
    }

    #[inline]
    fn begin_arming(&mut self) -> bool {
        each!(&mut self.0, link => link.begin_arming())
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        each!(&mut self.0, link => link.arm(wants_room))
    }

    fn notify(&mut self) {
        each!(&mut self.0, link => link.notify());
    }

    fn is_drained(&mut self) -> bool {
        each!(&mut self.0, link => link.is_drained())
    }

    fn undelivered(&mut self) -> Option<usize> {
        each!(&mut self.0, link => link.undelivered())
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        each!(&self.0, link => link.remote_ip())
    }

    fn offer_upgrade(&mut self, offer: &mut [u8; MAX_UPGRADE]) -> usize {
        each!(&mut self.0, link => link.offer_upgrade(offer))
    }

    fn answer_upgrade(&mut self, offer: &[u8], answer: &mut [u8; MAX_UPGRADE]) -> Result<usize, Fault> {
        if self.is_plaintext() && wrappers::demands_encryption(offer) {
            return Err(Fault::Unencrypted);
        }
        each!(&mut self.0, link => link.answer_upgrade(offer, answer))
    }

    fn finish_upgrade(&mut self, answer: &[u8]) -> Result<(), Fault> {
        each!(&mut self.0, link => link.finish_upgrade(answer))
    }

    fn is_upgrading(&self) -> bool {
        each!(&self.0, link => link.is_upgrading())
    }

    #[inline]
    fn direct(&mut self) -> Option<&mut dyn Direct> {
        each!(&mut self.0, link => link.direct())
    }

    #[inline(always)]
    fn mapper(&mut self) -> Option<&mut dyn Mapper> {
        if let Kind::Shm(link) = &mut self.0 { Some(link) } else { None }
    }
}
