//! The domain's deferred work queue.

use std::ffi::c_int;

use ringfab::raw::{CounterUpdate, Flags, Trigger};

use super::Terms;
use super::atomics::{self, Extra};
use super::messages::Envelope;
use super::rma::Direction;
use crate::abi::*;
use crate::boundary::{Handle, INVALID, Result, UNSUPPORTED, require, status};
use crate::counter::Counter;
use crate::domain::Domain;
use crate::endpoint::Endpoint;

/// `fi_control` on a domain.
pub unsafe extern "C" fn control_deferred_work(domain: &Domain, command: c_int, work: *mut fi_deferred_work) -> c_int {
    // SAFETY: each of these commands takes work, whose objects are open and whose buffers are lent.
    status(|| unsafe {
        match command {
            FI_QUEUE_WORK => queue(domain, work.as_mut().ok_or(INVALID)?),
            FI_CANCEL_WORK => {
                let context = work.as_ref().ok_or(INVALID)?.context[0] as u64;
                require(domain.raw.cancel_deferred(context, false), FI_ENOENT)
            }
            FI_FLUSH_WORK => {
                let counter = work.as_ref().map(|work| Handle::new(work.triggering_cntr));
                let counter = counter.as_ref().map(Handle::get::<Counter>).transpose()?;
                domain.raw.flush_deferred(counter.map(|counter| &counter.raw), false);
                Ok(())
            }
            _ => Err(UNSUPPORTED),
        }
    })
}

/// # Safety
/// The work's operation is of its type, its objects are open and its buffers are lent.
unsafe fn queue(domain: &Domain, work: &mut fi_deferred_work) -> Result<()> {
    require(!work.op.is_null(), FI_EINVAL)?;
    let own_address = std::ptr::from_mut(work).cast();
    // SAFETY: as the caller promises.
    unsafe {
        let [watched, counting] = [work.triggering_cntr, work.completion_cntr].map(|counter| Handle::new(counter));
        let mut trigger = Trigger::new(&watched.get::<Counter>()?.raw, work.threshold);
        trigger.counts_errors = true;
        trigger.completion_counter =
            (!counting.is_null()).then(|| counting.get::<Counter>()).transpose()?.map(|it| &it.raw);

        // Evaluates `$post` for a copy of the operation. Its context, by which it is cancelled, is noted in
        // the work, since the operation need not outlast this call.
        macro_rules! transfer {
            ($type:ty, |$endpoint:ident, $op:ident, $terms:ident| $post:expr) => {{
                let mut $op = *work.op.cast::<$type>();
                if $op.msg.context.is_null() {
                    $op.msg.context = own_address;
                }
                work.context[0] = $op.msg.context as usize;
                trigger.skips_endpoint_counters = $op.flags & FI_COMPLETION == 0;
                let implied = if trigger.skips_endpoint_counters { Flags::SILENT } else { Flags::empty() };
                let $terms = Terms { trigger: Some(&trigger), ..Terms::checked($op.flags)?.with(implied) };
                let handle = Handle::new($op.ep);
                let $endpoint = handle.get::<Endpoint>()?;
                $post
            }};
        }
        let results = |fetch: fi_msg_fetch| (fetch.msg_iov, fetch.iov_count);
        match work.op_type {
            FI_OP_RECV => transfer!(fi_op_msg, |ep, op, terms| {
                Envelope::of(&op.msg).and_then(|(envelope, into)| envelope.receive(ep, into, terms))
            }),
            FI_OP_SEND => transfer!(fi_op_msg, |ep, op, terms| {
                Envelope::of(&op.msg).and_then(|(envelope, from)| envelope.send(ep, from, terms))
            }),
            FI_OP_TRECV => transfer!(fi_op_tagged, |ep, op, terms| {
                Envelope::of_tagged(&op.msg).and_then(|(envelope, into)| envelope.receive(ep, into, terms))
            }),
            FI_OP_TSEND => transfer!(fi_op_tagged, |ep, op, terms| {
                Envelope::of_tagged(&op.msg).and_then(|(envelope, from)| envelope.send(ep, from, terms))
            }),
            FI_OP_READ => transfer!(fi_op_rma, |ep, op, terms| Direction::Read.post_message(ep, &op.msg, terms)),
            FI_OP_WRITE => transfer!(fi_op_rma, |ep, op, terms| Direction::Write.post_message(ep, &op.msg, terms)),
            FI_OP_ATOMIC => transfer!(fi_op_atomic, |ep, op, terms| atomics::post(ep, &op.msg, Extra::Nothing, terms)),
            FI_OP_FETCH_ATOMIC => transfer!(fi_op_fetch_atomic, |ep, op, terms| {
                atomics::post(ep, &op.msg, Extra::Fetch { results: results(op.fetch) }, terms)
            }),
            FI_OP_COMPARE_ATOMIC => transfer!(fi_op_compare_atomic, |ep, op, terms| {
                let compare = (op.compare.msg_iov, op.compare.iov_count);
                atomics::post(ep, &op.msg, Extra::Compare { compare, results: results(op.fetch) }, terms)
            }),
            FI_OP_CNTR_SET | FI_OP_CNTR_ADD => {
                require(counting.is_null(), FI_EINVAL)?;
                let fi_op_cntr { cntr, value } = *work.op.cast();
                let update = if work.op_type == FI_OP_CNTR_SET { CounterUpdate::Set } else { CounterUpdate::Add };
                work.context[0] = own_address as usize;
                let target = Handle::new(cntr);
                Ok(domain.raw.defer_update(
                    &target.get::<Counter>()?.raw,
                    update(value),
                    own_address as u64,
                    &trigger,
                )?)
            }
            _ => Err(UNSUPPORTED),
        }
    }
}
