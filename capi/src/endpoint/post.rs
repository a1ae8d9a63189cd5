//! Posts messages, and counts and cancels operations.

use core::ffi::c_void;

use ringfab::device::{self, Addr, Counted, Refused};

use super::{Endpoint, Inner};
use crate::completion::{
    RINGFAB_HAS_DATA, RINGFAB_READ, RINGFAB_RECEIVE, RINGFAB_REMOTE_READ, RINGFAB_REMOTE_WRITE, RINGFAB_SEND,
    RINGFAB_TAGGED, RINGFAB_WRITE,
};
use crate::counter::Counter;
use crate::memory::{Object, array, checked};
use crate::status::{Error, status};

/// As a receive's peer: any sender.
pub const RINGFAB_ANY: u64 = 0xffff_ffff_ffff_ffff;
const _: () = assert!(RINGFAB_ANY == Addr::ANY.to_raw());
/// In a request: start only once every earlier operation to this peer has finished.
pub const RINGFAB_FENCE: u32 = 1 << 21;
/// In a request: complete only once the peer has placed or stored the bytes.
pub const RINGFAB_UNTIL_DELIVERED: u32 = 1 << 22;
/// In a request: the errors of `after` count towards `threshold` too.
pub const RINGFAB_AFTER_OUTCOMES: u32 = 1 << 23;

/// Whom an operation is for, and its options. It is copied. Start from zeros.
#[repr(C)]
pub struct Request {
    /// A completion's `source`, an event's `peer` or an inserted address. A receive may give `RINGFAB_ANY`.
    pub peer: u64,
    /// Comes back in the completion.
    pub context: u64,
    /// It needs `RINGFAB_TAGGED`. Tagged and untagged messages never match each other's receives.
    pub tag: u64,
    /// The bits of the tag that a receive is blind to. It needs `RINGFAB_TAGGED`.
    pub ignore: u64,
    /// Goes to the peer's completion. It needs `RINGFAB_HAS_DATA`.
    pub data: u64,
    /// The value that `after` must reach.
    pub threshold: u64,
    /// If not null, the operation starts when this counter reaches `threshold`. It needs a build with `--triggers`.
    pub after: *mut Counter,
    /// Any of the flags for a request.
    pub flags: u32,
}

impl Request {
    /// # Safety
    /// The crate's contract.
    unsafe fn translate(request: *const Self) -> Result<device::Request, Error> {
        // SAFETY: the caller's promise.
        let this = unsafe { checked(request)?.as_ref() };
        let has = |flags| this.flags & flags != 0;
        let known =
            RINGFAB_TAGGED | RINGFAB_HAS_DATA | RINGFAB_FENCE | RINGFAB_UNTIL_DELIVERED | RINGFAB_AFTER_OUTCOMES;
        // A value without its flag would be dropped unseen, and the message would never match.
        if has(!known)
            || !has(RINGFAB_TAGGED) && this.tag | this.ignore != 0
            || !has(RINGFAB_HAS_DATA) && this.data != 0
        {
            return Err(Error::Invalid);
        }
        let mut request = device::Request::new(Addr::from_raw(this.peer)).context(this.context);
        if has(RINGFAB_TAGGED) {
            request = request.tag(this.tag).ignore(this.ignore);
        }
        if has(RINGFAB_HAS_DATA) {
            request = request.data(this.data);
        }
        if has(RINGFAB_FENCE) {
            request = request.fence();
        }
        if has(RINGFAB_UNTIL_DELIVERED) {
            request = request.until_delivered();
        }
        if !this.after.is_null() {
            // SAFETY: the caller's promise.
            let counter = &unsafe { Counter::get(this.after) }?.inner;
            let after =
                if has(RINGFAB_AFTER_OUTCOMES) { device::Request::after_outcomes } else { device::Request::after };
            request = after(request, counter, this.threshold);
        }
        Ok(request)
    }
}

type Post<'a> = dyn Fn(&mut Inner, device::Request, &'static mut [u8]) -> Result<(), Refused> + 'a;

/// Posts an operation that keeps its buffer until its completion.
///
/// # Safety
/// The crate's contract.
pub(super) unsafe fn lend(
    endpoint: *mut Endpoint,
    request: *const Request,
    (buffer, len): (*mut c_void, usize),
    post: &Post<'_>,
) -> i32 {
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let (request, buffer) = (Request::translate(request)?, array(buffer.cast::<u8>(), len)?.as_mut());
        Endpoint::call(endpoint, |inner| post(inner, request, buffer).map_err(|refused| refused.error.into()))
    })
}

/// Sends `len` bytes. Leave them as they are until the completion. The library never writes to them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_send(
    endpoint: *mut Endpoint,
    request: *const Request,
    buffer: *const c_void,
    len: usize,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        lend(endpoint, request, (buffer.cast_mut(), len), &|inner, request, bytes| inner.send(request, bytes, len))
    }
}

/// Receives a message of up to `len` bytes. Leave the buffer alone until the completion.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_receive(
    endpoint: *mut Endpoint,
    request: *const Request,
    buffer: *mut c_void,
    len: usize,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { lend(endpoint, request, (buffer, len), &Inner::receive) }
}

/// Sends a copy of at most 64 bytes for each of `RINGFAB_CELLS`. Only a failure has a completion, with context 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_inject(
    endpoint: *mut Endpoint,
    request: *const Request,
    bytes: *const c_void,
    len: usize,
) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let (request, bytes) = (Request::translate(request)?, array(bytes.cast::<u8>(), len)?.as_ref());
        Endpoint::call(endpoint, |inner| Ok(inner.inject(request, bytes)?))
    })
}

/// Has one operation with this context complete as cancelled. With `RINGFAB_ERROR_NOT_FOUND`, none will.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_cancel(endpoint: *mut Endpoint, context: u64) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe { Endpoint::call(endpoint, |inner| inner.cancel(context).then_some(()).ok_or(Error::NotFound)) })
}

/// Counts one kind of operation on `counter`, or with null on none. `kind` is one of `RINGFAB_SEND`, `RINGFAB_RECEIVE`,
/// `RINGFAB_WRITE`, `RINGFAB_READ`, `RINGFAB_REMOTE_WRITE` and `RINGFAB_REMOTE_READ`. Completions still come.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_count(endpoint: *mut Endpoint, kind: u32, counter: *mut Counter) -> i32 {
    let bind = |inner: &mut Inner| {
        let kind = match kind {
            RINGFAB_SEND => Counted::Send,
            RINGFAB_RECEIVE => Counted::Receive,
            RINGFAB_WRITE => Counted::Write,
            RINGFAB_READ => Counted::Read,
            RINGFAB_REMOTE_WRITE => Counted::RemoteWrite,
            RINGFAB_REMOTE_READ => Counted::RemoteRead,
            _ => return Err(Error::Invalid),
        };
        if counter.is_null() {
            inner.stop_counting(kind);
            return Ok(());
        }
        // SAFETY: the crate's contract.
        Ok(inner.count(kind, &unsafe { Counter::get(counter) }?.inner)?)
    };
    // SAFETY: the crate's contract.
    status(|| unsafe { Endpoint::call(endpoint, bind) })
}
