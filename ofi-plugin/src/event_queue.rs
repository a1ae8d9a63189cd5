//! Event queues.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use ringfab::raw::{self, Deadline, Event, EventKind, WaitError};

use crate::abi::*;
use crate::boundary::{
    Argument, Array, Dependants, Errno, INVALID, Object, Out, Result, close, counted, lock, open, require, status,
    table,
};
use crate::errors::{self, ErrorEntry};
use crate::fabric::Fabric;
use crate::request::Origin;
use crate::sets::{WaitObject, deadline};

/// An endpoint or listener, as its events name it.
#[derive(Clone)]
struct Source {
    fid: *mut fid,
    context: *mut c_void,
    /// Set for a listener.
    origin: Option<Box<Origin>>,
}

// SAFETY: the pointers are only handed back to the caller.
unsafe impl Send for Source {}

/// Events name their source by a number, so that those of a closed object are dropped, not left dangling.
static SOURCES: Mutex<BTreeMap<u64, Source>> = Mutex::new(BTreeMap::new());

/// A source's number, for as long as it is open.
pub struct SourceNumber(pub u64);

impl SourceNumber {
    pub fn new(fid: *mut fid, context: *mut c_void, origin: Option<Box<Origin>>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // Relaxed: the numbers need only differ.
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        lock(&SOURCES).insert(number, Source { fid, context, origin });
        Self(number)
    }
}

impl Drop for SourceNumber {
    fn drop(&mut self) {
        lock(&SOURCES).remove(&self.0);
    }
}

#[repr(C)]
pub struct EventQueue {
    pub head: fid_eq,
    pub raw: raw::EventQueue,
    wait: WaitObject,
    api: u32,
    reader: Mutex<Reader>,
    _fabric: Dependants,
}

#[derive(Default)]
struct Reader {
    /// The `fi_info` of the request at the head, so that a peek and the read give the same one.
    request: Option<*mut fi_info>,
    error_data: Vec<u8>,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<EventQueue>, control: control });
static OPS: fi_ops_eq =
    table!(fi_ops_eq { read: read, readerr: readerr, write: write, sread: sread, strerror: errors::strerror });

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for EventQueue {
    const FID_OPS: &fi_ops = &FID_OPS;

    fn is_in_use(&self) -> bool {
        self.raw.is_in_use()
    }
}

pub unsafe extern "C" fn open_event_queue(
    fabric: &Fabric,
    attr: Option<&fi_eq_attr>,
    out: Out<'_, *mut EventQueue>,
    context: *mut c_void,
) -> c_int {
    open(out, || {
        let attr = attr.ok_or(INVALID)?;
        require(attr.size <= raw::MAX_QUEUE_SIZE, FI_EINVAL)?;
        require(attr.flags & !(FI_WRITE | FI_AFFINITY) == 0, FI_EBADFLAGS)?;
        let raw = raw::EventQueue::new(attr.size)?;
        Ok(EventQueue {
            head: fid_eq { fid: EventQueue::head(FI_CLASS_EQ, context), ops: &OPS },
            // SAFETY: the attributes name a wait set if they ask for one.
            wait: unsafe { WaitObject::new(attr.wait_obj, attr.wait_set, &raw) }?,
            raw,
            api: fabric.api(),
            reader: Mutex::default(),
            _fabric: fabric.dependants.clone(),
        })
    })
}

unsafe extern "C" fn control(queue: &EventQueue, command: c_int, argument: Argument) -> c_int {
    // SAFETY: the argument is that of the command.
    status(|| unsafe { queue.wait.control(command, &argument, || queue.raw.fd()) })
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

/// Queues an event of our own, or with an error number an error entry.
pub fn report(queue: &raw::EventQueue, outcome: Result<u32>, about: fi_eq_entry) -> Result<()> {
    let kind = outcome.map_or_else(|Errno(error)| EventKind::UserError(error as u32), EventKind::User);
    Ok(queue.write(Event::new(kind, 0, &words(&[about.fid as u64, about.context as u64, about.data])))?)
}

impl EventQueue {
    /// The next event, with its source unless it was written. Those of closed sources are dropped.
    fn next(&self, reader: &mut Reader) -> Result<(Event, Option<Source>)> {
        loop {
            let event = self.raw.peek().ok_or(Errno(FI_EAGAIN))?;
            let source = lock(&SOURCES).get(&event.context).cloned();
            match event.kind {
                EventKind::User(_) | EventKind::UserError(_) => return Ok((event, None)),
                EventKind::ConnectionRequest(_)
                | EventKind::Connected
                | EventKind::ConnectFailed(_)
                | EventKind::Shutdown(_)
                    if source.is_some() =>
                {
                    return Ok((event, source));
                }
                _ => self.consume(reader),
            }
        }
    }

    fn consume(&self, reader: &mut Reader) {
        reader.request = None;
        self.raw.read();
    }

    /// # Safety
    /// The buffer has `room` bytes.
    unsafe fn read(&self, code: &mut Out<'_, u32>, buffer: &Array<u8>, room: usize, flags: u64) -> Result<usize> {
        let code = code.as_mut().ok_or(INVALID)?;
        let reader = &mut *lock(&self.reader);
        let (event, source) = self.next(reader)?;
        let kind = match event.kind {
            EventKind::User(kind) => kind,
            EventKind::ConnectionRequest(_) => FI_CONNREQ,
            EventKind::Connected => FI_CONNECTED,
            EventKind::Shutdown(_) => FI_SHUTDOWN,
            _ => return Err(Errno(FI_EAVAIL)),
        };
        let mut bytes = Vec::new();
        if let Some(source) = source {
            require(room >= size_of::<fi_eq_cm_entry>() && !buffer.0.is_null(), FI_ETOOSMALL)?;
            if let (EventKind::ConnectionRequest(request), Some(listener), None) =
                (&event.kind, source.origin, reader.request)
            {
                reader.request = Some(listener.describe(request.clone(), event.name)?);
            }
            bytes = words(&[source.fid as u64, reader.request.unwrap_or(null_mut()) as u64]);
        }
        bytes.extend(event.data);
        // SAFETY: as the caller promises.
        let len = unsafe { buffer.fill(room, &bytes) }?;
        code.write(kind);
        if flags & FI_PEEK == 0 {
            self.consume(reader);
        }
        Ok(len)
    }
}

unsafe extern "C" fn read(
    queue: &EventQueue,
    mut code: Out<'_, u32>,
    buffer: Array<u8>,
    room: usize,
    flags: u64,
) -> isize {
    // SAFETY: the buffer has that much room.
    counted(|| unsafe { queue.read(&mut code, &buffer, room, flags) })
}

unsafe extern "C" fn sread(
    queue: &EventQueue,
    mut code: Out<'_, u32>,
    buffer: Array<u8>,
    room: usize,
    timeout: c_int,
    flags: u64,
) -> isize {
    counted(|| {
        let end = match deadline(timeout) {
            Deadline::After(span) => Deadline::At(Instant::now() + span),
            never => never,
        };
        loop {
            // SAFETY: the buffer has that much room.
            match unsafe { queue.read(&mut code, &buffer, room, flags) } {
                Err(Errno(FI_EAGAIN)) => match queue.raw.wait(end) {
                    Err(WaitError::TimedOut) => return Err(Errno(FI_EAGAIN)),
                    outcome => outcome?,
                },
                outcome => return outcome,
            }
        }
    })
}

unsafe extern "C" fn readerr(queue: &EventQueue, entry: *mut fi_eq_err_entry, flags: u64) -> isize {
    counted(|| {
        // SAFETY: the entry is as the caller's version has it.
        let out = unsafe { ErrorEntry::new(entry, queue.api) }?;
        let reader = &mut *lock(&queue.reader);
        let (event, source) = queue.next(reader)?;
        let ([fid, context, data], (err, prov_errno), detail) = match (event.kind, source) {
            (EventKind::ConnectFailed(fault), Some(source)) => {
                ([source.fid as u64, source.context as u64, 0], errors::numbers_of(fault), event.data)
            }
            (EventKind::UserError(error), _) => {
                let reported = event.data.as_chunks().0;
                (std::array::from_fn(|word| u64::from_ne_bytes(reported[word])), (error as c_int, 0), Vec::new())
            }
            _ => return Err(Errno(FI_EAGAIN)),
        };
        let (fid, context, err_data, err_data_size) = (fid as *mut fid, context as *mut c_void, null_mut(), 0);
        let entry = fi_eq_err_entry { fid, context, data, err, prov_errno, err_data, err_data_size };
        out.write(entry, detail, &mut reader.error_data);
        if flags & FI_PEEK == 0 {
            queue.consume(reader);
        }
        let is_old = queue.api < version(1, 5);
        Ok(if is_old { offset_of!(fi_eq_err_entry, err_data_size) } else { size_of::<fi_eq_err_entry>() })
    })
}

unsafe extern "C" fn write(queue: &EventQueue, code: u32, bytes: Array<u8>, len: usize, _flags: u64) -> isize {
    counted(|| {
        // SAFETY: the buffer has that many bytes.
        let event = Event::new(EventKind::User(code), 0, unsafe { bytes.read(len) }?);
        queue.raw.write(event).map(|()| len).map_err(|_| Errno(FI_EAGAIN))
    })
}
