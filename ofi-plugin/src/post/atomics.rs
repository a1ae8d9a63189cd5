//! `fi_atomic`. libfabric counts elements where ringfab counts bytes.

use std::ffi::c_int;
use std::ptr::null_mut;

use ringfab::raw::{Atomic, AtomicOp, Datatype, MAX_ATOMIC_BYTES, MAX_SEGMENTS, RemoteRange, Segment, Work};

use super::{Terms, Unused, segment, sent};
use crate::abi::*;
use crate::boundary::{Array, Errno, INVALID, Out, Result, posted, require, status, table};
use crate::domain::Domain;
use crate::endpoint::Endpoint;

pub static OPS: fi_ops_atomic = table!(fi_ops_atomic {
    write: write,
    writev: writev,
    writemsg: writemsg,
    inject: inject,
    readwrite: readwrite,
    readwritev: readwritev,
    readwritemsg: readwritemsg,
    compwrite: compwrite,
    compwritev: compwritev,
    compwritemsg: compwritemsg,
    writevalid: valid::<0>,
    readwritevalid: valid::<FI_FETCH_ATOMIC>,
    compwritevalid: valid::<FI_COMPARE_ATOMIC>,
});

/// The type and the operation, if they go together in this `class` of call: 0, `FI_FETCH_ATOMIC` or
/// `FI_COMPARE_ATOMIC`.
#[inline(always)]
fn understand(datatype: u32, op: u32, class: u64) -> Result<(Datatype, AtomicOp)> {
    let known = || Some((Datatype::from_code(datatype.try_into().ok()?)?, AtomicOp::from_code(op.try_into().ok()?)?));
    let fits = |&(datatype, op): &(Datatype, AtomicOp)| {
        op.allows(datatype) && op.compares() == (class == FI_COMPARE_ATOMIC) && (op != AtomicOp::Read || class != 0)
    };
    known().filter(fits).ok_or(Errno(FI_EOPNOTSUPP))
}

pub extern "C" fn query_atomic(
    _domain: &Domain,
    datatype: u32,
    op: u32,
    attr: Out<'_, fi_atomic_attr>,
    flags: u64,
) -> c_int {
    status(|| {
        require(flags & FI_TAGGED == 0, FI_EOPNOTSUPP)?;
        require([0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC].contains(&flags), FI_EBADFLAGS)?;
        let size = understand(datatype, op, flags)?.0.size();
        attr.map(|attr| attr.write(fi_atomic_attr { count: MAX_ATOMIC_BYTES / size, size }));
        Ok(())
    })
}

extern "C" fn valid<const CLASS: u64>(_endpoint: &Endpoint, datatype: u32, op: u32, count: Out<'_, usize>) -> c_int {
    status(|| {
        count.ok_or(INVALID)?.write(MAX_ATOMIC_BYTES / understand(datatype, op, CLASS)?.0.size());
        Ok(())
    })
}

/// An array of the caller's.
pub type List = (*const fi_ioc, usize);

/// What a call has beside its operands.
#[derive(Clone, Copy)]
pub enum Extra {
    Nothing,
    Fetch { results: List },
    Compare { compare: List, results: List },
}

impl Extra {
    #[inline(always)]
    fn has_single_runs(self) -> bool {
        matches!(
            self,
            Self::Nothing | Self::Fetch { results: (_, 1) } | Self::Compare { compare: (_, 1), results: (_, 1) }
        )
    }
}

/// Converts an array into the start of `room`.
///
/// # Safety
/// The array has that many elements.
#[inline(always)]
unsafe fn convert<T, U>(
    (array, count): (*const T, usize),
    room: &mut [U],
    each: impl Fn(&T) -> Result<U>,
) -> Result<&[U]> {
    let room = room.get_mut(..count).ok_or(INVALID)?;
    // SAFETY: as the caller promises.
    for (to, from) in room.iter_mut().zip(unsafe { Array(array.cast_mut()).read(count) }?) {
        *to = each(from)?;
    }
    Ok(room)
}

/// # Safety
/// The arrays have the lengths given, and the buffers are lent.
pub unsafe fn post(endpoint: &Endpoint, message: &fi_msg_atomic, extra: Extra, terms: Terms<'_>) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { post_runs::<MAX_SEGMENTS>(endpoint, message, extra, terms) }
}

/// [`post`], for arrays of at most `RUNS`.
#[inline(always)]
unsafe fn post_runs<const RUNS: usize>(
    endpoint: &Endpoint,
    message: &fi_msg_atomic,
    extra: Extra,
    terms: Terms<'_>,
) -> Result<()> {
    let none: List = (std::ptr::null(), 0);
    let (class, compare, results) = match extra {
        Extra::Nothing => (0, none, None),
        Extra::Fetch { results } => (FI_FETCH_ATOMIC, none, Some(results)),
        Extra::Compare { compare, results } => (FI_COMPARE_ATOMIC, compare, Some(results)),
    };
    let (datatype, op) = understand(message.datatype, message.op, class)?;
    let operands = if op == AtomicOp::Read { none } else { (message.msg_iov, message.iov_count) };
    let bytes = |count: usize| count.saturating_mul(datatype.size());
    let local = |run: &fi_ioc| segment(run.addr, bytes(run.count));
    let remote = |run: &fi_rma_ioc| Ok(RemoteRange { address: run.addr, len: bytes(run.count), key: run.key });
    let [operand_room, compare_room, result_room] = &mut [[Segment::of(&[]); RUNS]; 3];
    let range_room = &mut [RemoteRange::default(); RUNS];
    let sending = endpoint.sending()?;
    let operation = terms.outgoing(sending, message.addr, message.data, message.context as u64);
    // SAFETY: as the caller promises.
    unsafe {
        let atomic = Atomic {
            op,
            datatype,
            ranges: convert((message.rma_iov, message.rma_iov_count), range_room, remote)?,
            operands: convert(operands, operand_room, local)?,
            compare: convert(compare, compare_room, local)?,
            results: results.map(|results| convert(results, result_room, local)).transpose()?,
        };
        terms.post_inline(&sending.raw, &operation, Work::Atomic(atomic))
    }
}

/// The arguments that end each call without a message.
struct Target {
    peer: u64,
    address: u64,
    key: u64,
    datatype: u32,
    op: u32,
    context: Unused,
}

impl Target {
    /// # Safety
    /// As for [`post`].
    #[inline(always)]
    unsafe fn post(self, endpoint: &Endpoint, operands: List, extra: Extra, terms: Terms<'_>) -> Result<()> {
        let Self { peer, address, key, datatype, op, context } = self;
        // A read may come without operands, but never without results.
        let (runs, count) = match extra {
            Extra::Fetch { results } if op == AtomicOp::Read as u32 => results,
            _ => operands,
        };
        require(count <= MAX_SEGMENTS, FI_EINVAL)?;
        // SAFETY: as the caller promises.
        unsafe {
            let count = Array(runs.cast_mut()).read(count)?.iter().fold(0, |sum, run| run.count.saturating_add(sum));
            let message = fi_msg_atomic {
                msg_iov: operands.0,
                desc: null_mut(),
                iov_count: operands.1,
                addr: peer,
                rma_iov: &fi_rma_ioc { addr: address, count, key },
                rma_iov_count: 1,
                datatype,
                op,
                context,
                data: 0,
            };
            if extra.has_single_runs() && operands.1 == 1 {
                post_runs::<1>(endpoint, &message, extra, terms)
            } else {
                post(endpoint, &message, extra, terms)
            }
        }
    }
}

type Runs = *const fi_ioc;

posts! {
    fn write(
        ep, addr: *mut u8, count: usize, _: Unused,
        peer: u64, address: u64, key: u64, datatype: u32, op: u32, context: Unused,
    ) {
        let operand = &fi_ioc { addr, count };
        Target { peer, address, key, datatype, op, context }.post(ep, (operand, 1), Extra::Nothing, sent(ep))
    }
    fn writev(
        ep, iov: Runs, _: Unused, count: usize,
        peer: u64, address: u64, key: u64, datatype: u32, op: u32, context: Unused,
    ) {
        Target { peer, address, key, datatype, op, context }.post(ep, (iov, count), Extra::Nothing, sent(ep))
    }
    fn writemsg(ep, message: Option<&fi_msg_atomic>, flags: u64) {
        post(ep, message.ok_or(INVALID)?, Extra::Nothing, Terms::checked(flags)?)
    }
    fn inject(ep, addr: *mut u8, count: usize, peer: u64, address: u64, key: u64, datatype: u32, op: u32) {
        let target = Target { peer, address, key, datatype, op, context: null_mut() };
        target.post(ep, (&fi_ioc { addr, count }, 1), Extra::Nothing, Terms::injected(ep))
    }

    fn readwrite(
        ep, addr: *mut u8, count: usize, _: Unused, result: *mut u8, _: Unused,
        peer: u64, address: u64, key: u64, datatype: u32, op: u32, context: Unused,
    ) {
        let [operand, result] = &[addr, result].map(|addr| fi_ioc { addr, count });
        let extra = Extra::Fetch { results: (result, 1) };
        Target { peer, address, key, datatype, op, context }.post(ep, (operand, 1), extra, sent(ep))
    }
    fn readwritev(
        ep, iov: Runs, _: Unused, count: usize, results: Runs, _: Unused, result_count: usize,
        peer: u64, address: u64, key: u64, datatype: u32, op: u32, context: Unused,
    ) {
        let extra = Extra::Fetch { results: (results, result_count) };
        Target { peer, address, key, datatype, op, context }.post(ep, (iov, count), extra, sent(ep))
    }
    fn readwritemsg(ep, message: Option<&fi_msg_atomic>, results: Runs, _: Unused, result_count: usize, flags: u64) {
        post(ep, message.ok_or(INVALID)?, Extra::Fetch { results: (results, result_count) }, Terms::checked(flags)?)
    }

    fn compwrite(
        ep, addr: *mut u8, count: usize, _: Unused, compare: *mut u8, _: Unused, result: *mut u8, _: Unused,
        peer: u64, address: u64, key: u64, datatype: u32, op: u32, context: Unused,
    ) {
        let [operand, compare, result] = &[addr, compare, result].map(|addr| fi_ioc { addr, count });
        let extra = Extra::Compare { compare: (compare, 1), results: (result, 1) };
        Target { peer, address, key, datatype, op, context }.post(ep, (operand, 1), extra, sent(ep))
    }
    fn compwritev(
        ep, iov: Runs, _: Unused, count: usize, compare: Runs, _: Unused, compare_count: usize,
        results: Runs, _: Unused, result_count: usize,
        peer: u64, address: u64, key: u64, datatype: u32, op: u32, context: Unused,
    ) {
        let extra = Extra::Compare { compare: (compare, compare_count), results: (results, result_count) };
        Target { peer, address, key, datatype, op, context }.post(ep, (iov, count), extra, sent(ep))
    }
    fn compwritemsg(
        ep, message: Option<&fi_msg_atomic>, compare: Runs, _: Unused, compare_count: usize,
        results: Runs, _: Unused, result_count: usize, flags: u64,
    ) {
        let extra = Extra::Compare { compare: (compare, compare_count), results: (results, result_count) };
        post(ep, message.ok_or(INVALID)?, extra, Terms::checked(flags)?)
    }
}
