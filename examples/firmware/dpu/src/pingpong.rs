//! A server for `ringfab pingpong`.

use core::mem::MaybeUninit;

use ringfab::device::{Access, Addr, CompletionFlags, DeviceNetwork, Endpoint, Features, Finished, Request};
use ringfab::pingpong::{Kind, Offer, Tag, is_intact};
use static_cell::ConstStaticCell;
use virt::println;

use crate::Wake;

const MAX_SIZE: usize = 64 << 10;

/// Enough for `--op write`, `read` and `atomic`.
struct OneSided;

impl Features for OneSided {
    const RMA: bool = true;
    const ATOMICS: bool = true;
}

/// Serves one client after another, for ever.
pub fn serve<N: DeviceNetwork>(network: N, port: N::Port, wake: Wake) -> ! {
    static BUFFERS: ConstStaticCell<[[u8; MAX_SIZE]; 5]> = ConstStaticCell::new([[0; _]; _]);
    let [region, buffers @ ..] = BUFFERS.take();

    let mut place = MaybeUninit::uninit();
    let endpoint: &mut Endpoint<N, 3, 128, 64, OneSided> = Endpoint::open(&mut place, network, port).unwrap();
    let region_key = endpoint.register(region, Access::READ | Access::WRITE, None).unwrap();
    let offer = Offer { max_size: MAX_SIZE as u64, region_key, region_len: MAX_SIZE as u64 };

    let anything = Request::new(Addr::ANY).ignore(u64::MAX);
    for buffer in buffers {
        endpoint.receive(anything, buffer).unwrap();
    }
    println!("ready");

    let mut is_damaged = false;
    // Each buffer goes round: it takes a message, carries the answer if there is one, and is posted again.
    loop {
        let Finished { completion, mut buffer, .. } = wake.next(endpoint);
        if let Some(fault) = completion.fault {
            println!("failed: {fault}");
        } else if completion.flags.contains(CompletionFlags::RECEIVE)
            && let Some(tag) = Tag::decode(completion.tag)
        {
            if matches!(tag.kind, Kind::Stream | Kind::StreamEnd) {
                is_damaged |= !is_intact(&buffer[..completion.len], tag.sequence);
            }
            if let Some(reply) = tag.reply() {
                let len = match reply.kind {
                    Kind::Welcome => {
                        buffer[..Offer::LEN].copy_from_slice(&offer.encode());
                        Offer::LEN
                    }
                    Kind::Ack => core::mem::take(&mut is_damaged).into(),
                    _ => completion.len,
                };
                match endpoint.send(Request::new(completion.source).tag(reply.encode()), buffer, len) {
                    Ok(()) => continue,
                    // The client has gone.
                    Err(refused) => buffer = refused.buffer,
                }
            }
        }
        // A peer's write with data ends with no buffer of ours.
        if !buffer.is_empty() {
            endpoint.receive(anything, buffer).unwrap();
        }
    }
}
