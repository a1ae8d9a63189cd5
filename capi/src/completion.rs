//! The record of a finished operation, as C has it.

use core::ffi::c_void;

use ringfab::device::{CompletionFlags, Finished, QueueEntry};

use crate::status::{Error, RINGFAB_OK};

/// In a completion: an untagged message.
pub const RINGFAB_MESSAGE: u32 = 1 << 1;
/// In a completion: a remote read or write.
pub const RINGFAB_RMA: u32 = 1 << 2;
/// In a request or a completion: the message has a tag.
pub const RINGFAB_TAGGED: u32 = 1 << 3;
/// In a completion: we read a peer's memory.
pub const RINGFAB_READ: u32 = 1 << 8;
/// In a completion: we wrote to a peer's memory.
pub const RINGFAB_WRITE: u32 = 1 << 9;
/// In a completion: we received.
pub const RINGFAB_RECEIVE: u32 = 1 << 10;
/// In a completion: we sent.
pub const RINGFAB_SEND: u32 = 1 << 11;
/// In a completion, or as a region's access: a peer reads our memory.
pub const RINGFAB_REMOTE_READ: u32 = 1 << 12;
/// In a completion, or as a region's access: a peer writes to our memory.
pub const RINGFAB_REMOTE_WRITE: u32 = 1 << 13;
/// In a request or a completion: `data` goes with the message.
pub const RINGFAB_HAS_DATA: u32 = 1 << 17;

const _: () = {
    assert!(RINGFAB_MESSAGE == CompletionFlags::MESSAGE.bits() && RINGFAB_RMA == CompletionFlags::RMA.bits());
    assert!(RINGFAB_TAGGED == CompletionFlags::TAGGED.bits() && RINGFAB_HAS_DATA == CompletionFlags::HAS_DATA.bits());
    assert!(RINGFAB_READ == CompletionFlags::READ.bits() && RINGFAB_WRITE == CompletionFlags::WRITE.bits());
    assert!(RINGFAB_RECEIVE == CompletionFlags::RECEIVE.bits() && RINGFAB_SEND == CompletionFlags::SEND.bits());
    assert!(RINGFAB_REMOTE_READ == CompletionFlags::REMOTE_READ.bits());
    assert!(RINGFAB_REMOTE_WRITE == CompletionFlags::REMOTE_WRITE.bits());
};

/// An operation that has ended, well or badly. A queue carries these as they are, so its fields may mean what you like.
#[repr(C)]
pub struct Completion {
    /// The request's context.
    pub context: u64,
    /// The sender of what was received. It can be sent to for as long as its link lasts.
    pub source: u64,
    /// The message's tag.
    pub tag: u64,
    /// The sender's data, with `RINGFAB_HAS_DATA`.
    pub data: u64,
    /// Bytes that did not fit, with `RINGFAB_ERROR_TRUNCATED`.
    pub overflow: u64,
    /// The buffer that was posted, which is yours again. Null if there was none.
    pub buffer: *mut c_void,
    /// Bytes that were received.
    pub len: usize,
    /// What kind of operation it was.
    pub flags: u32,
    /// `RINGFAB_OK` or an error.
    pub status: i32,
}

// SAFETY: the library only carries the pointer.
unsafe impl Send for Completion {}

impl QueueEntry for Completion {
    fn is_error(&self) -> bool {
        self.status != RINGFAB_OK
    }
}

impl From<Finished> for Completion {
    fn from(Finished { completion, buffer, .. }: Finished) -> Self {
        Self {
            context: completion.context,
            source: completion.source.to_raw(),
            tag: completion.tag,
            data: completion.data,
            overflow: completion.overflow,
            buffer: if buffer.as_ptr() == core::ptr::dangling() {
                core::ptr::null_mut()
            } else {
                buffer.as_mut_ptr().cast()
            },
            len: completion.len,
            flags: completion.flags.bits(),
            status: completion.fault.map_or(RINGFAB_OK, |fault| Error::from(fault) as i32),
        }
    }
}
