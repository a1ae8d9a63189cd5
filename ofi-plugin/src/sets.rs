//! Poll sets, wait sets, wait objects and `fi_trywait`.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;
use std::time::Duration;

use ringfab::raw::{self, Deadline, Member, ThreadSafe};

use crate::abi::*;
use crate::boundary::{
    Argument, Array, Dependants, Handle, INVALID, Object, Out, Result, UNSUPPORTED, close, counted, open, require,
    status, table,
};
use crate::counter::Counter;
use crate::domain::Domain;
use crate::event_queue::EventQueue;
use crate::fabric::Fabric;
use crate::queue::Queue;

/// A time-out in milliseconds, of which a negative one never ends.
#[inline]
pub fn deadline(timeout: c_int) -> Deadline {
    u64::try_from(timeout).map_or(Deadline::Never, |milliseconds| Duration::from_millis(milliseconds).into())
}

/// The kind of wait object that was asked for. Every object can block and has an fd, made on first use.
pub struct WaitObject(u32);

impl WaitObject {
    /// # Safety
    /// `set` is null or an open object, if `kind` is `FI_WAIT_SET`.
    pub unsafe fn new(kind: u32, set: *mut fid, member: &impl Member<ThreadSafe>) -> Result<Self> {
        if kind != FI_WAIT_SET {
            return Self::alone(kind);
        }
        // SAFETY: as the caller promises.
        unsafe { Handle::new(set) }.get::<WaitSet>()?.raw.add(member)?;
        Ok(Self(kind))
    }

    fn alone(kind: u32) -> Result<Self> {
        match kind {
            FI_WAIT_UNSPEC | FI_WAIT_FD => Ok(Self(FI_WAIT_FD)),
            FI_WAIT_NONE | FI_WAIT_YIELD => Ok(Self(kind)),
            FI_WAIT_MUTEX_COND | FI_WAIT_POLLFD => Err(UNSUPPORTED),
            _ => Err(INVALID),
        }
    }

    /// # Safety
    /// The argument is that of the command.
    pub unsafe fn control<'a>(
        &self,
        command: c_int,
        argument: &Argument,
        fd: impl FnOnce() -> std::result::Result<BorrowedFd<'a>, raw::Error>,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match command {
                FI_GETWAITOBJ => argument.set(self.0),
                FI_GETWAIT => require(self.0 == FI_WAIT_FD, FI_ENODATA).and_then(|()| argument.set(fd()?.as_raw_fd())),
                _ => Err(UNSUPPORTED),
            }
        }
    }
}

/// Evaluates `$body` with `$member` as the queue, counter or event queue behind a handle.
macro_rules! with_member {
    ($handle:expr, |$member:ident| $body:expr) => {
        if let Ok($member) = $handle.get::<Queue>() {
            $body
        } else if let Ok($member) = $handle.get::<Counter>() {
            $body
        } else {
            let $member = $handle.get::<EventQueue>()?;
            $body
        }
    };
}

#[repr(C)]
pub struct PollSet {
    head: fid_poll,
    raw: raw::PollSet,
}

static POLL_FID_OPS: fi_ops = table!(fi_ops { close: close::<PollSet> });
static POLL_OPS: fi_ops_poll = table!(fi_ops_poll { poll: poll, poll_add: poll_add, poll_del: poll_del });

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for PollSet {
    const FID_OPS: &fi_ops = &POLL_FID_OPS;
}

pub extern "C" fn open_poll_set(domain: &Domain, attr: Option<&fi_poll_attr>, out: Out<'_, *mut PollSet>) -> c_int {
    open(out, || {
        require(attr.is_none_or(|attr| attr.flags == 0), FI_EBADFLAGS)?;
        let head = fid_poll { fid: PollSet::head(FI_CLASS_POLL, null_mut()), ops: &POLL_OPS };
        Ok(PollSet { head, raw: domain.raw.poll_set()? })
    })
}

unsafe extern "C" fn poll(set: &PollSet, contexts: Array<u64>, count: c_int) -> c_int {
    counted(|| {
        // SAFETY: the array has room for `count`, and the set only writes to it.
        let contexts = unsafe { contexts.room(count.try_into().map_err(|_| INVALID)?)?.assume_init_mut() };
        Ok(set.raw.poll(contexts))
    }) as c_int
}

extern "C" fn poll_add(set: &PollSet, member: Handle, _flags: u64) -> c_int {
    status(|| Ok(with_member!(member, |member| set.raw.add(&member.raw, member.head.fid.context as u64))?))
}

extern "C" fn poll_del(set: &PollSet, member: Handle, _flags: u64) -> c_int {
    status(|| Ok(with_member!(member, |member| set.raw.remove(&member.raw))?))
}

#[repr(C)]
pub struct WaitSet {
    head: fid_wait,
    raw: raw::WaitSet,
    wait: WaitObject,
    _fabric: Dependants,
}

static WAIT_FID_OPS: fi_ops = table!(fi_ops { close: close::<WaitSet>, control: control });
static WAIT_OPS: fi_ops_wait = table!(fi_ops_wait { wait: wait });

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for WaitSet {
    const FID_OPS: &fi_ops = &WAIT_FID_OPS;

    fn is_in_use(&self) -> bool {
        self.raw.is_in_use()
    }
}

pub extern "C" fn open_wait_set(fabric: &Fabric, attr: Option<&fi_wait_attr>, out: Out<'_, *mut WaitSet>) -> c_int {
    open(out, || {
        let attr = attr.ok_or(INVALID)?;
        require(attr.flags == 0, FI_EBADFLAGS)?;
        Ok(WaitSet {
            head: fid_wait { fid: WaitSet::head(FI_CLASS_WAIT, null_mut()), ops: &WAIT_OPS },
            raw: raw::WaitSet::new(),
            wait: WaitObject::alone(attr.wait_obj)?,
            _fabric: fabric.dependants.clone(),
        })
    })
}

unsafe extern "C" fn control(set: &WaitSet, command: c_int, argument: Argument) -> c_int {
    // SAFETY: the argument is that of the command.
    status(|| unsafe { set.wait.control(command, &argument, || set.raw.fd()) })
}

extern "C" fn wait(set: &WaitSet, timeout: c_int) -> c_int {
    status(|| Ok(set.raw.wait(deadline(timeout))?))
}

pub unsafe extern "C" fn trywait(_fabric: &Fabric, objects: Array<Handle>, count: c_int) -> c_int {
    status(|| {
        // SAFETY: the array has that many elements.
        for object in unsafe { objects.read(count.try_into().map_err(|_| INVALID)?) }? {
            let may_sleep = match object.get::<WaitSet>() {
                Ok(set) => set.raw.try_wait(),
                Err(_) => with_member!(object, |member| member.raw.try_wait()),
            };
            require(may_sleep, FI_EAGAIN)?;
        }
        Ok(())
    })
}
