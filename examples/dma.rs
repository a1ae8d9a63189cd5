//! The host's side of DMA: a device moves long messages and RMA in and out of this program's memory.
//!
//! `examples/firmware/dpu-demo dma` boots the device, whose source describes the messages, and runs this.
#![allow(unsafe_code)]

use std::error::Error;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::time::Duration;

use ringfab::{Access, Buffer, DmaMemory, Domain, Remote, WindowSettings};

const PATIENCE: Duration = Duration::from_secs(30);
const INVERT: u64 = 1;
const MIRROR: u64 = 2;
const REGION: u64 = 1;
const LEN: usize = 256 << 10;
/// Where the emulated board finds the memory. With a u-dma-buf, read `phys_addr` in sysfs.
const BUS_ADDRESS: u64 = 0x1_0000_0000;

fn pattern(seed: u32) -> Vec<u8> {
    (0..LEN as u32).map(|at| ((at + seed).wrapping_mul(0x9e37_79b9) >> 24) as u8).collect()
}

fn check(what: &str, got: &[u8], expected: impl Iterator<Item = u8>) -> Result<(), String> {
    got.iter().copied().eq(expected).then(|| println!("{what}: the data is right")).ok_or(format!("{what}: wrong data"))
}

fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<_> = std::env::args_os().skip(1).collect();
    let [window, memory] = &paths[..] else { return Err("usage: dma WINDOW-FILE MEMORY-FILE".into()) };
    let file = File::options().read(true).write(true).open(memory)?;
    // SAFETY: the board reaches the file at that address, and nothing else uses it.
    let memory = unsafe { DmaMemory::new(&file, file.metadata()?.len() as usize, BUS_ADDRESS) }?;
    let block = |len, bytes: &[u8]| {
        let mut block = memory.allocate(len)?;
        block[..bytes.len()].copy_from_slice(bytes);
        Ok::<_, ringfab::SetupError>(Buffer::from(block))
    };

    // Only a name: what is sent to it goes through the window.
    let name = SocketAddr::from(([127, 0, 0, 1], 1));
    let (domain, settings) = (Domain::open()?, WindowSettings::new(window, name).with_dma(memory.clone()));
    let endpoint = domain.endpoint().bind(([127, 0, 0, 1], 0)).window(settings).open()?;
    let device = endpoint.insert(name)?;

    let bytes = pattern(1);
    endpoint.send(device, block(LEN, &bytes)?).tag(INVERT).wait(PATIENCE)?;
    let answer = endpoint.receive(block(LEN, &[])?).tag(INVERT).wait(PATIENCE)?;
    check("a message each way", answer.bytes(), bytes.iter().map(|byte| !byte))?;

    let bytes = pattern(2);
    endpoint.write(device, Remote::new(REGION, 0), block(LEN, &bytes)?).wait(PATIENCE)?;
    let read = endpoint.read(device, Remote::new(REGION, 0), block(LEN, &[])?).wait(PATIENCE)?;
    check("a write and a read by the host", read.bytes(), bytes.into_iter())?;

    let bytes = pattern(3);
    let region = domain.region(block(2 * LEN, &bytes)?).access(Access::READ | Access::WRITE).register()?;
    endpoint.send(device, Buffer::new()).tag(MIRROR).data(region.remote().key).wait(PATIENCE)?;
    endpoint.receive(Buffer::new()).tag(MIRROR).wait(PATIENCE)?;
    check("a read and a write by the device", &region.close()[LEN..], bytes.iter().map(|byte| !byte))?;

    // The window started as zeros, and whatever passes through its rings stays there.
    let traces = fs::read(window)?.iter().filter(|byte| **byte != 0).count();
    if traces > 4096 {
        return Err(format!("the window holds {traces} bytes, so it has carried data").into());
    }
    println!("{} bytes moved by DMA, and {traces} bytes of the window are not zero", 6 * LEN);
    Ok(())
}
