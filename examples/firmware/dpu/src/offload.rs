//! An offload: the host writes blocks into the device's memory, and a counter trigger sends back their sum.
//!
//! 1. The host sends a [`JOB`] whose data is the number of blocks.
//! 2. The device posts the [`RESULT`], to leave once `SUMMED` has grown by that number, and answers [`READY`] with
//!    its region's key as the data.
//! 3. The host writes block `n` at offset `n * BLOCK`, with `n` as the data.
//! 4. The device adds each block to the waiting result, as little-endian 32-bit words, and counts it.
//!
//! It serves one job at a time: a new one cancels the last.

use core::mem::MaybeUninit;

use ringfab::device::{Access, Addr, CompletionFlags, Counter, DeviceNetwork, Endpoint, Features, Finished, Request};
use static_cell::ConstStaticCell;
use virt::println;

use crate::Wake;

/// The tag of the host's request.
pub const JOB: u64 = 1;
/// The tag of the device's answer.
pub const READY: u64 = 2;
/// The tag of the sum.
pub const RESULT: u64 = 3;
/// The length of a block, and of the sum.
pub const BLOCK: usize = 4096;
/// The most blocks in a job.
pub const MAX_BLOCKS: usize = 64;

/// An accelerator's interrupt could add to it just as well.
static SUMMED: Counter = Counter::new();

struct Offload;

impl Features for Offload {
    const RMA: bool = true;
    const TRIGGERS: bool = true;
}

type Device<N> = Endpoint<N, 2, 64, 16, Offload>;

/// Serves one job after another, for ever.
pub fn serve<N: DeviceNetwork>(network: N, port: N::Port, wake: Wake) -> ! {
    static BLOCKS: ConstStaticCell<[u8; MAX_BLOCKS * BLOCK]> = ConstStaticCell::new([0; _]);
    static SUM: ConstStaticCell<[u8; BLOCK]> = ConstStaticCell::new([0; _]);

    let mut place = MaybeUninit::uninit();
    let endpoint: &mut Device<N> = Endpoint::open(&mut place, network, port).unwrap();
    let key = endpoint.register(BLOCKS.take(), Access::WRITE, None).unwrap();
    let next_job = Request::new(Addr::ANY).tag(JOB).context(JOB);
    endpoint.receive(next_job, &mut []).unwrap();
    println!("ready");

    // A job starts when both are at hand.
    let (mut sum, mut job) = (Some(&mut SUM.take()[..]), None);
    loop {
        let Finished { completion, buffer, .. } = wake.next(endpoint);
        match completion.context {
            JOB => {
                endpoint.cancel(RESULT);
                endpoint.receive(next_job, buffer).unwrap();
                job = completion.fault.is_none().then_some(completion);
            }
            RESULT => {
                println!("result {}", if completion.fault.is_none() { "sent" } else { "dropped" });
                sum = Some(buffer);
            }
            _ if completion.flags.contains(CompletionFlags::REMOTE_WRITE) => {
                let is_summed = add_block(endpoint, key, completion.data).is_some();
                SUMMED.add(is_summed.into());
            }
            _ => {}
        }

        if let Some(job) = job.take_if(|_| sum.is_some())
            && let Some(buffer) = sum.take()
        {
            buffer.fill(0);
            let host = Request::new(job.source);
            let result = host.tag(RESULT).context(RESULT).after(&SUMMED, SUMMED.value().saturating_add(job.data));
            sum = endpoint.send(result, buffer, BLOCK).err().map(|refused| refused.buffer);
            if let Err(error) = endpoint.inject(host.tag(READY).data(key), &[]) {
                println!("failed: {error}");
            }
        }
    }
}

/// Gives `None` if there is no such block, or no job.
fn add_block<N: DeviceNetwork>(endpoint: &mut Device<N>, key: u64, number: u64) -> Option<()> {
    let block = *endpoint.region(key)?.as_chunks::<BLOCK>().0.get(usize::try_from(number).ok()?)?;
    for (total, word) in endpoint.pending_buffer(RESULT)?.as_chunks_mut().0.iter_mut().zip(block.as_chunks().0) {
        *total = u32::from_le_bytes(*total).wrapping_add(u32::from_le_bytes(*word)).to_le_bytes();
    }
    Some(())
}
