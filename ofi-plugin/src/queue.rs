//! Completion queues. Each format has its own table, so a read writes straight into the caller's array.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use ringfab::raw::{self, Completion, Fault, WaitError};

use crate::abi::*;
use crate::boundary::{
    Argument, Errno, INVALID, Object, Out, Result, close, counted, lock, open, require, status, table,
};
use crate::domain::Domain;
use crate::endpoint::SenderNames;
use crate::errors::{self, ErrorEntry};
use crate::sets::{WaitObject, deadline};
use crate::sockaddr;
use crate::user_ids::QueueIds;

#[repr(C)]
pub struct Queue {
    pub head: fid_cq,
    pub raw: raw::CompletionQueue,
    wait: WaitObject,
    has_threshold: bool,
    api: u32,
    pub sender_names: SenderNames,
    pub user_ids: Arc<QueueIds>,
    error_data: Mutex<Vec<u8>>,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Queue>, control: control });

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for Queue {
    const FID_OPS: &fi_ops = &FID_OPS;

    fn is_in_use(&self) -> bool {
        self.raw.is_in_use()
    }
}

trait Entry: Sized {
    const OPS: fi_ops_cq = table!(fi_ops_cq {
        read: read::<Self>,
        readfrom: readfrom::<Self>,
        readerr: readerr,
        sread: sread::<Self>,
        sreadfrom: sreadfrom::<Self>,
        signal: signal,
        strerror: errors::strerror,
    });

    fn of(completion: &Completion) -> Self;
}

/// Each format is the start of the tagged one. A completion's flags are OFI's bits already.
macro_rules! entries {
    ($($entry:ident { $($field:ident),* })*) => {$(
        impl Entry for $entry {
            #[inline(always)]
            fn of(done: &Completion) -> Self {
                let whole = fi_cq_tagged_entry {
                    op_context: done.context as *mut c_void,
                    flags: done.flags.bits().into(),
                    len: done.len,
                    buf: done.buffer as *mut c_void,
                    data: done.data,
                    tag: done.tag,
                };
                Self { $($field: whole.$field),* }
            }
        }
    )*};
}

entries! {
    fi_cq_entry { op_context }
    fi_cq_msg_entry { op_context, flags, len }
    fi_cq_data_entry { op_context, flags, len, buf, data }
    fi_cq_tagged_entry { op_context, flags, len, buf, data, tag }
}

pub unsafe extern "C" fn open_queue(
    domain: &Domain,
    attr: Option<&mut fi_cq_attr>,
    out: Out<'_, *mut Queue>,
    context: *mut c_void,
) -> c_int {
    open(out, || {
        let attr = attr.ok_or(INVALID)?;
        require(attr.size <= raw::MAX_QUEUE_SIZE && attr.wait_cond <= FI_CQ_COND_THRESHOLD, FI_EINVAL)?;
        require(attr.flags & !FI_AFFINITY == 0, FI_EBADFLAGS)?;
        let ops = match attr.format {
            FI_CQ_FORMAT_UNSPEC | FI_CQ_FORMAT_CONTEXT => &fi_cq_entry::OPS,
            FI_CQ_FORMAT_MSG => &fi_cq_msg_entry::OPS,
            FI_CQ_FORMAT_DATA => &fi_cq_data_entry::OPS,
            FI_CQ_FORMAT_TAGGED => &fi_cq_tagged_entry::OPS,
            _ => return Err(INVALID),
        };
        attr.format = attr.format.max(FI_CQ_FORMAT_CONTEXT);
        let raw = domain.raw.completion_queue(attr.size)?;
        Ok(Queue {
            head: fid_cq { fid: Queue::head(FI_CLASS_CQ, context), ops },
            // SAFETY: the attributes name a wait set if they ask for one.
            wait: unsafe { WaitObject::new(attr.wait_obj, attr.wait_set, &raw) }?,
            raw,
            has_threshold: attr.wait_cond == FI_CQ_COND_THRESHOLD,
            api: domain.api,
            sender_names: SenderNames::default(),
            user_ids: Arc::default(),
            error_data: Mutex::default(),
        })
    })
}

unsafe extern "C" fn control(queue: &Queue, command: c_int, argument: Argument) -> c_int {
    // SAFETY: the argument is that of the command.
    status(|| unsafe { queue.wait.control(command, &argument, || queue.raw.fd()) })
}

fn source_of(completion: &Completion) -> u64 {
    completion.source.index().map_or(FI_ADDR_NOTAVAIL, u64::from)
}

/// Ends a read that gave `taken` entries: puts the caller's IDs, if it uses any, in place of their sources.
///
/// # Safety
/// `sources` is null, or holds that many.
#[inline(always)]
unsafe fn identify(queue: &Queue, sources: *mut u64, taken: usize) -> usize {
    if queue.user_ids.are_on() && !sources.is_null() {
        // SAFETY: as the caller promises.
        queue.user_ids.translate(unsafe { std::slice::from_raw_parts_mut(sources, taken) });
    }
    taken
}

/// What stores the completions of a read of at most `count`.
///
/// # Safety
/// `entries` has room for `count`, and so has `sources` unless it is null.
#[inline(always)]
unsafe fn store<E: Entry>(
    entries: *mut E,
    sources: *mut u64,
    count: usize,
) -> Result<impl Fn(usize, &Completion) + Copy> {
    require(!entries.is_null() || count == 0, FI_EINVAL)?;
    // SAFETY: a read passes only places below the count that it was given.
    Ok(move |place: usize, completion: &Completion| unsafe {
        entries.add(place).write(E::of(completion));
        if !sources.is_null() {
            sources.add(place).write(source_of(completion));
        }
    })
}

unsafe extern "C" fn read<E: Entry>(queue: &Queue, entries: *mut E, count: usize) -> isize {
    // SAFETY: the array has room for `count`.
    counted(|| Ok(queue.raw.read_with(count, unsafe { store(entries, std::ptr::null_mut(), count) }?)?))
}

unsafe extern "C" fn readfrom<E: Entry>(queue: &Queue, entries: *mut E, count: usize, sources: *mut u64) -> isize {
    // SAFETY: both arrays have room for `count`.
    counted(|| unsafe { Ok(identify(queue, sources, queue.raw.read_with(count, store(entries, sources, count)?)?)) })
}

unsafe extern "C" fn sread<E: Entry>(
    queue: &Queue,
    entries: *mut E,
    count: usize,
    condition: usize,
    timeout: c_int,
) -> isize {
    // SAFETY: it is the same call, without sources.
    unsafe { sreadfrom(queue, entries, count, std::ptr::null_mut(), condition, timeout) }
}

/// The condition is a pointer by its type, and the threshold by its value.
unsafe extern "C" fn sreadfrom<E: Entry>(
    queue: &Queue,
    entries: *mut E,
    count: usize,
    sources: *mut u64,
    condition: usize,
    timeout: c_int,
) -> isize {
    counted(|| {
        // SAFETY: both arrays have room for `count`.
        let store = unsafe { store(entries, sources, count) }?;
        let threshold = if queue.has_threshold { condition.min(count).max(1) } else { 1 };
        let taken = match queue.raw.wait_read_with(count, threshold, deadline(timeout), store) {
            Ok(outcome) => outcome?,
            Err(WaitError::NoResources) => return Err(Errno(FI_ENOMEM)),
            Err(_) if threshold > 1 => queue.raw.read_with(count, store)?,
            Err(_) => return Err(Errno(FI_EAGAIN)),
        };
        // SAFETY: the read stored that many.
        Ok(unsafe { identify(queue, sources, taken) })
    })
}

unsafe extern "C" fn readerr(queue: &Queue, entry: *mut fi_cq_err_entry, _flags: u64) -> isize {
    counted(|| {
        // SAFETY: the entry is as the caller's version has it.
        let out = unsafe { ErrorEntry::new(entry, queue.api) }?;
        let failed = queue.raw.read_failure().ok_or(Errno(FI_EAGAIN))?;
        let fault = failed.fault.unwrap_or(Fault::Io);
        let sender = (fault == Fault::UnknownSender).then(|| queue.sender_names.of(failed.source)).flatten();
        let fi_cq_tagged_entry { op_context, flags, len, buf, data, tag } = Entry::of(&failed);
        let ((err, prov_errno), olen) = (errors::numbers_of(fault), failed.overflow as usize);
        let (err_data, err_data_size) = (std::ptr::null_mut(), 0);
        out.write(
            fi_cq_err_entry { op_context, flags, len, buf, data, tag, olen, err, prov_errno, err_data, err_data_size },
            sender.map(sockaddr::encode).unwrap_or_default(),
            &mut lock(&queue.error_data),
        );
        if queue.api >= version(1, 20) {
            // SAFETY: from that version the entry has this field.
            unsafe {
                let source = entry.byte_add(ERROR_SOURCE_OFFSET).cast::<u64>();
                source.write(source_of(&failed));
                identify(queue, source, 1);
            }
        }
        Ok(1)
    })
}

extern "C" fn signal(queue: &Queue) -> c_int {
    status(|| {
        queue.raw.signal();
        Ok(())
    })
}
