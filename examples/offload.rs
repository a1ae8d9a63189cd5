//! The host's side of an offload: it writes blocks into a device's memory, and the device sends back their sum.
//!
//! `examples/firmware/dpu-demo offload` boots the device, whose source describes the messages, and runs this.

use std::net::SocketAddr;
use std::time::Duration;

use ringfab::{Buffer, Domain, Remote, WindowSettings};

const PATIENCE: Duration = Duration::from_secs(30);
const JOB: u64 = 1;
const READY: u64 = 2;
const RESULT: u64 = 3;
const BLOCK: usize = 4096;

fn word(block: u32, place: u32) -> u32 {
    (block + 1).wrapping_mul(0x9e37_79b9).rotate_left(place) ^ place
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let window = std::env::args_os().nth(1).ok_or("usage: offload WINDOW-FILE")?;
    // Only a name: what is sent to it goes through the window.
    let name = SocketAddr::from(([127, 0, 0, 1], 1));
    let endpoint =
        Domain::open()?.endpoint().bind(([127, 0, 0, 1], 0)).window(WindowSettings::new(window, name)).open()?;
    let device = endpoint.insert(name)?;
    let places = || 0..BLOCK as u32 / 4;

    for blocks in [1, 8, 64] {
        endpoint.send(device, Buffer::new()).tag(JOB).data(blocks.into()).wait(PATIENCE)?;
        let key = endpoint.receive(Buffer::new()).tag(READY).wait(PATIENCE)?.data().ok_or("the device sent no key")?;

        for block in 0..blocks {
            let bytes: Vec<u8> = places().flat_map(|place| word(block, place).to_le_bytes()).collect();
            let target = Remote::new(key, u64::from(block) * BLOCK as u64);
            endpoint.write(device, target, bytes).data(block.into()).wait(PATIENCE)?;
        }

        let sum = endpoint.receive(Buffer::zeroed(BLOCK)).tag(RESULT).wait(PATIENCE)?.into_buffer();
        let expected = |place| (0..blocks).map(|block| word(block, place)).fold(0, u32::wrapping_add).to_le_bytes();
        if !sum.iter().copied().eq(places().flat_map(expected)) {
            return Err(format!("the sum of {blocks} blocks is wrong").into());
        }
        println!("the sum of {blocks} blocks is right");
    }
    Ok(())
}
