//! Counters.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use ringfab::raw;

use crate::abi::*;
use crate::boundary::{Argument, INVALID, Object, Out, close, open, or_on_panic, require, status, table};
use crate::domain::Domain;
use crate::post::transmit_flags;
use crate::sets::{WaitObject, deadline};

#[repr(C)]
pub struct Counter {
    pub head: fid_cntr,
    pub raw: raw::Counter,
    wait: WaitObject,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Counter>, control: control });
static OPS: fi_ops_cntr = table!(fi_ops_cntr {
    read: read,
    readerr: readerr,
    add: add,
    set: set,
    wait: wait,
    adderr: adderr,
    seterr: seterr
});

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for Counter {
    const FID_OPS: &fi_ops = &FID_OPS;

    fn is_in_use(&self) -> bool {
        self.raw.is_in_use()
    }
}

pub unsafe extern "C" fn open_counter(
    domain: &Domain,
    attr: Option<&fi_cntr_attr>,
    out: Out<'_, *mut Counter>,
    context: *mut c_void,
) -> c_int {
    open(out, || {
        let attr = attr.ok_or(INVALID)?;
        require(attr.events == FI_CNTR_EVENTS_COMP, FI_ENOSYS)?;
        require(attr.flags == 0, FI_EBADFLAGS)?;
        let raw = domain.raw.counter()?;
        // SAFETY: the attributes name a wait set if they ask for one.
        let wait = unsafe { WaitObject::new(attr.wait_obj, attr.wait_set, &raw) }?;
        Ok(Counter { head: fid_cntr { fid: Counter::head(FI_CLASS_CNTR, context), ops: &OPS }, raw, wait })
    })
}

unsafe extern "C" fn control(counter: &Counter, command: c_int, argument: Argument) -> c_int {
    // SAFETY: the argument is that of the command.
    status(|| unsafe {
        match command {
            FI_GETOPSFLAG => argument.set(u64::from(counter.raw.flags().bits())),
            FI_SETOPSFLAG => argument.get::<u64>().map(|&flags| counter.raw.set_flags(transmit_flags(flags))),
            _ => counter.wait.control(command, &argument, || counter.raw.fd()),
        }
    })
}

extern "C" fn read(counter: &Counter) -> u64 {
    or_on_panic(0, || counter.raw.value())
}

extern "C" fn readerr(counter: &Counter) -> u64 {
    or_on_panic(0, || counter.raw.errors())
}

macro_rules! changes {
    ($($call:ident => $method:ident,)*) => {$(
        extern "C" fn $call(counter: &Counter, value: u64) -> c_int {
            status(|| {
                counter.raw.$method(value);
                Ok(())
            })
        }
    )*};
}

changes! {
    add => add,
    set => set,
    adderr => add_errors,
    seterr => set_errors,
}

extern "C" fn wait(counter: &Counter, threshold: u64, timeout: c_int) -> c_int {
    status(|| Ok(counter.raw.wait(threshold, deadline(timeout))?))
}
