//! Shared memory that a peer scribbles on, as spelt out by a string of bytes.
//!
//! The fuzz target calls this with bytes that a fuzzer chose, and a test with bytes from a seed. An access out of
//! bounds trips the memory's own check, or a sanitizer.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;

use ringfab_core::link::{Link, Network};
use ringfab_drivers::ring::{Mapped, Memory as _, RingPair};
use ringfab_drivers::window::{Bus, Window, WindowLink, WindowNetwork};

const LEN: usize = 1024;
/// What a window of that length, or a half of a ring pair, can hold.
const RING: usize = 256;
const TIMEOUT: u64 = 800;

type Half = Mapped<4, 256>;

#[repr(align(64))]
struct Memory<const N: usize>([Cell<u8>; N]);

impl<const N: usize> Memory<N> {
    fn new() -> Box<Self> {
        Box::new(Self([const { Cell::new(0) }; N]))
    }

    fn start(&self) -> NonNull<u8> {
        NonNull::from(&self.0).cast()
    }
}

struct Board<'a>(&'a Cell<u64>);

impl Bus for Board<'_> {
    fn now(&self) -> u64 {
        self.0.get()
    }

    fn random(&self, bytes: &mut [u8]) {
        bytes.fill(self.0.get() as u8);
    }
}

/// Each three bytes are one step: a call, or a change to a byte that the two sides rely on.
pub fn shared_memory(bytes: &[u8]) {
    let steps = bytes.as_chunks().0.iter().map(|step: &[u8; 3]| step.map(usize::from));
    window(steps.clone());
    ring_pair(steps);
}

fn window(steps: impl Iterator<Item = [usize; 3]>) {
    let (memory, time) = (Memory::<LEN>::new(), Cell::new(0));
    // SAFETY: the memory is aligned, may change behind a reference, and outlives the windows.
    let [host, device] = [(); 2].map(|()| unsafe { Window::new(memory.start().as_ptr(), LEN, Board(&time)) });
    let mut network = WindowNetwork::new([&device]).with_peer_timeout(TIMEOUT);
    let mut port = network.port(([127, 0, 0, 1], 1).into());
    let mut near = WindowLink::dial(&host, TIMEOUT);
    let mut far = network.accept(&mut port).unwrap();
    for [choice, first, second] in steps {
        let link: &mut dyn Link = if choice & 1 == 0 { &mut near } else { &mut far };
        let bytes = &mut [0; 512][..first + second];
        match choice / 2 % 16 {
            0 => memory.0[(choice & 1) * 256 + first % 48].set(second as u8),
            1..4 => assert!(link.write(&bytes[..first], &bytes[first..]) <= bytes.len().min(RING)),
            4 => assert!(!link.write_whole(&bytes[..first], &bytes[first..]) || bytes.len() <= RING),
            5 | 6 => _ = link.flush(),
            7..10 => assert!(link.read(bytes).unwrap_or(0) <= RING),
            10 => {
                _ = link.fetch();
                let count = link.input().copy_to(bytes);
                link.consume(count);
            }
            11 => _ = (link.arm(first & 1 == 0), link.is_drained()),
            12 => time.set(time.get() + first as u64),
            13 if first < 64 => near = WindowLink::dial(&host, TIMEOUT),
            14 if first < 32 => network = WindowNetwork::new([&device]),
            _ => far = network.accept(&mut port).unwrap_or(far),
        }
    }

    // Whatever was left in the window, both sides can start afresh on it.
    drop((near, far));
    let mut network = WindowNetwork::new([&device]);
    let mut near = WindowLink::dial(&host, TIMEOUT);
    let mut far = network.accept(&mut port).expect("the window never recovers");
    assert!(near.fetch().is_ok() && near.write_whole(b"sound", &[]) && near.flush() && far.fetch().is_ok());
    assert_eq!(far.input().first(), Some(*b"sound"));
}

fn ring_pair(steps: impl Iterator<Item = [usize; 3]>) {
    let memory = [(); 2].map(|()| Memory::<{ Half::LEN }>::new());
    // SAFETY: as for the window.
    let half = |side: usize| unsafe { Half::new(memory[side].start()) };
    let mut rings = [0, 1].map(|side| RingPair::new(half(side), half(1 - side)));
    for [choice, first, second] in steps {
        let (ring, bytes) = (&mut rings[choice & 1], &mut [0; 512][..first + second % 4 * (second / 4)]);
        match choice / 2 % 32 {
            0 => memory[choice & 1].0[[0, 4, 128, 316, 380, 444, 508, 256][first % 8] + first / 64].set(second as u8),
            1..8 => assert!(ring.write(&bytes[..first], &bytes[first..]) <= bytes.len()),
            8..14 => _ = ring.write_whole(&bytes[..first / 4], &[]),
            14..22 => assert!(ring.read(bytes) <= bytes.len()),
            22..28 => {
                let count = ring.input().copy_to(bytes);
                ring.consume(count);
            }
            _ => _ = (ring.must_wake_peer(), ring.arm(first & 1 == 0), ring.has_input()),
        }
        assert!(ring.input().len() <= RING);
    }
}
