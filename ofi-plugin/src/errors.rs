//! ringfab's errors as libfabric's numbers.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::sync::LazyLock;

use ringfab::raw::{Error, Fault, PostError, ReadError, WaitError};

use crate::abi::*;
use crate::boundary::{Array, Errno, or_on_panic, require};
use crate::libfabric::c_string;

const FAULTS: [(Fault, c_int); 22] = [
    (Fault::Truncated, FI_ETRUNC),
    (Fault::Canceled, FI_ECANCELED),
    (Fault::NoMessage, FI_ENOMSG),
    (Fault::TimedOut, FI_ETIMEDOUT),
    (Fault::UnknownSender, FI_EADDRNOTAVAIL),
    (Fault::Refused, FI_ECONNREFUSED),
    (Fault::Unreachable, FI_EHOSTUNREACH),
    (Fault::Closed, FI_ESHUTDOWN),
    (Fault::Reset, FI_ECONNRESET),
    (Fault::Rejected, FI_ECONNREFUSED),
    (Fault::Protocol, FI_EIO),
    (Fault::Version, FI_ECONNREFUSED),
    (Fault::WrongJobKey, FI_EKEYREJECTED),
    (Fault::BadKey, FI_EKEYREJECTED),
    (Fault::BadRange, FI_EACCES),
    (Fault::AccessDenied, FI_EACCES),
    (Fault::Unsupported, FI_EOPNOTSUPP),
    (Fault::NoResources, FI_ENOMEM),
    (Fault::Io, FI_EIO),
    (Fault::Injected, FI_EIO),
    (Fault::UnknownAddress, FI_EADDRNOTAVAIL),
    (Fault::Unencrypted, FI_ECONNREFUSED),
];

/// The `err` and `prov_errno` of an error entry.
pub fn numbers_of(fault: Fault) -> (c_int, c_int) {
    (FAULTS.iter().find(|(known, _)| *known == fault).map_or(FI_EOTHER, |&(_, error)| error), fault as c_int)
}

/// `fi_cq_strerror` and `fi_eq_strerror`.
pub unsafe extern "C" fn strerror(
    _queue: *const c_void,
    prov_errno: c_int,
    _data: *const c_void,
    buffer: Array<u8>,
    room: usize,
) -> *const c_char {
    static TEXTS: LazyLock<[(c_int, CString); FAULTS.len()]> =
        LazyLock::new(|| FAULTS.map(|(fault, _)| (fault as c_int, c_string(fault.to_string()))));
    let unknown = c"no further detail";
    or_on_panic(unknown.as_ptr(), || {
        let text = TEXTS.iter().find(|(code, _)| *code == prov_errno).map_or(unknown, |(_, text)| text);
        // SAFETY: the buffer is null or has that much room.
        unsafe { buffer.fill_text(room, &text.to_string_lossy()) };
        text.as_ptr()
    })
}

impl From<PostError> for Errno {
    /// Inlined, it would send successes through its jump table too.
    #[cold]
    #[inline(never)]
    fn from(error: PostError) -> Self {
        Self(match error {
            PostError::Busy => FI_EAGAIN,
            PostError::NotConnected => FI_ENOTCONN,
            PostError::TooLong => FI_EMSGSIZE,
            PostError::Unsupported => FI_EOPNOTSUPP,
            PostError::Closed => FI_EOPBADSTATE,
            _ => FI_EINVAL,
        })
    }
}

impl From<ReadError> for Errno {
    #[inline(always)]
    fn from(error: ReadError) -> Self {
        Self(if error == ReadError::Empty { FI_EAGAIN } else { FI_EAVAIL })
    }
}

impl From<WaitError> for Errno {
    fn from(error: WaitError) -> Self {
        Self(match error {
            WaitError::CounterFailed => FI_EAVAIL,
            WaitError::NoResources => FI_ENOMEM,
            _ => FI_ETIMEDOUT,
        })
    }
}

fn of_system(code: Option<c_int>, kind: io::ErrorKind) -> c_int {
    code.unwrap_or(match kind {
        io::ErrorKind::AddrInUse => FI_EADDRINUSE,
        io::ErrorKind::AddrNotAvailable => FI_EADDRNOTAVAIL,
        io::ErrorKind::InvalidInput => FI_EINVAL,
        _ => FI_EIO,
    })
}

impl From<Error> for Errno {
    /// A number says less than the error does, so the text is logged.
    fn from(error: Error) -> Self {
        log::warn!("{error}");
        Self(match error {
            Error::NoResources => FI_ENOMEM,
            Error::InUse => FI_EBUSY,
            Error::Undelivered { .. } => FI_EIO,
            Error::KeyInUse => FI_ENOKEY,
            Error::WrongState => FI_EOPBADSTATE,
            Error::Network(error) => of_system(error.raw_os_error(), error.kind()),
            Error::Io(error) => of_system(error.raw_os_error(), error.kind()),
            _ => FI_EINVAL,
        })
    }
}

/// An error entry of the caller's, whose last field, `err_data_size`, exists only from API 1.5.
pub struct ErrorEntry<T> {
    at: *mut T,
    has_size: bool,
}

impl<T> ErrorEntry<T> {
    /// # Safety
    /// `T` ends with `err_data` and `err_data_size`, and `at` is null or an entry as `api` has it.
    pub unsafe fn new(at: *mut T, api: u32) -> Result<Self, Errno> {
        require(!at.is_null(), FI_EINVAL).map(|()| Self { at, has_size: api >= version(1, 5) })
    }

    /// Writes `entry`, with `data` as its error data. That goes to the caller's buffer if it brought
    /// one, and else to `kept`, which lasts until the next error is read.
    pub fn write(&self, entry: T, data: Vec<u8>, kept: &mut Vec<u8>) {
        let head = size_of::<T>() - 2 * size_of::<usize>();
        // SAFETY: as `new` was promised; a size that is not 0 is that of the buffer beside it.
        unsafe {
            let pointer = self.at.byte_add(head).cast::<*mut u8>();
            let size = pointer.add(1).cast::<usize>();
            self.at.cast::<u8>().copy_from_nonoverlapping((&raw const entry).cast(), head);
            if self.has_size && *size > 0 {
                *size = Array(*pointer).fill(*size, &data).unwrap_or(0);
                return;
            }
            *kept = data;
            *pointer = if kept.is_empty() { std::ptr::null_mut() } else { kept.as_mut_ptr() };
            if self.has_size {
                *size = kept.len();
            }
        }
    }
}
