//! Instructions and doorbells per posted 8-byte send, for each ring format. Needs valgrind.
//!
//! The count covers the loop, the post and the doorbell, with a length that the compiler does not know. The rings are
//! ordinary memory. rxe's doorbell is a system call, which is counted as a doorbell but not as instructions.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::hint::black_box;
use std::process::{Command, ExitCode};

use ringfab_drivers::verbs::{
    Doorbell, MmioDoorbell, Outcome, Payload, QueuePair, Request, Status, WorkFormat, mlx5, rxe,
};

const SENDS: u32 = 1 << 14;
const SLOTS: u32 = 64;
const MLX5_BUDGET: f64 = 60.0;

struct Counted<'a>(&'a Cell<u32>);

impl Doorbell for Counted<'_> {
    fn ring(&mut self, _: [u8; 8]) -> Result<(), Status> {
        self.0.set(self.0.get() + 1);
        Ok(())
    }
}

fn memory(len: usize) -> *mut u8 {
    vec![0_u64; len / 8].leak().as_mut_ptr().cast()
}

fn mlx5_format(doorbell: impl Doorbell) -> impl WorkFormat {
    let layout = mlx5::WorkLayout {
        number: 1,
        send_ring: memory(SLOTS as usize * 64),
        send_blocks: SLOTS,
        max_inline: 128,
        receive_ring: memory(16),
        receive_entries: 1,
        receive_stride: 16,
        record: memory(8).cast(),
    };
    // SAFETY: the memory is never freed.
    unsafe { mlx5::Work::new(black_box(layout), doorbell) }.unwrap()
}

fn rxe_format(doorbell: impl Doorbell) -> impl WorkFormat {
    let ring = || {
        let len = 384 + SLOTS as usize * 512;
        let start = memory(len);
        // SAFETY: the memory is never freed. The header starts with the slot size's logarithm and the index mask.
        unsafe {
            start.cast::<[u32; 2]>().write([9, SLOTS - 1]);
            rxe::Ring::new(black_box(start), len).unwrap()
        }
    };
    rxe::Work::new(ring(), ring(), black_box(128), doorbell).unwrap()
}

#[inline(always)]
fn post(pair: &mut QueuePair<impl WorkFormat>, bytes: &[u8]) -> bool {
    // SAFETY: an inline payload borrows nothing.
    unsafe { pair.post(&Request::Send { payload: Payload::Inline(bytes), immediate: None }, false) }.is_ok()
}

#[inline(never)]
fn measured_single(pair: &mut QueuePair<impl WorkFormat>, bytes: &[u8]) -> bool {
    post(pair, bytes) && pair.ring().is_ok()
}

#[inline(never)]
fn measured_batch(pair: &mut QueuePair<impl WorkFormat>, batch: &[&[u8]]) -> bool {
    batch.iter().all(|bytes| post(pair, bytes)) && pair.ring().is_ok()
}

fn send_all(format: impl WorkFormat, batch: u32) {
    let mut pair = QueuePair::new(format);
    let messages = vec![&b"8 bytes."[..]; batch as usize];
    for round in 1..=SENDS / batch {
        assert!(match black_box(&messages[..]) {
            [bytes] => measured_single(black_box(&mut pair), bytes),
            messages => measured_batch(black_box(&mut pair), messages),
        });
        pair.retire(Outcome::Sent { position: (round * batch - 1) as u16 }).unwrap();
    }
}

fn doorbells(format: &str, batch: u32) -> f64 {
    let count = Cell::new(0);
    match format {
        "mlx5" => send_all(mlx5_format(Counted(&count)), batch),
        _ => send_all(rxe_format(Counted(&count)), batch),
    }
    f64::from(count.get()) / f64::from(SENDS)
}

fn instructions(format: &str, batch: u32) -> f64 {
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--callgrind-out-file=/dev/null", "--toggle-collect=*measured_*"])
        .arg(std::env::current_exe().unwrap())
        .args([format, &batch.to_string()])
        .output()
        .expect("valgrind must be installed");
    let log = String::from_utf8_lossy(&output.stderr);
    let count = log.lines().find_map(|line| line.split_once("Collected :")?.1.trim().parse::<f64>().ok());
    match count {
        Some(count) if count > 0.0 && output.status.success() => count / f64::from(SENDS),
        _ => panic!("callgrind counted nothing:\n{log}"),
    }
}

fn main() -> ExitCode {
    if let [_, format, batch] = &std::env::args().collect::<Vec<_>>()[..]
        && let Ok(batch) = batch.parse()
    {
        match format.as_str() {
            // SAFETY: the memory is never freed.
            "mlx5" => send_all(mlx5_format(unsafe { MmioDoorbell::new(memory(512), black_box(256)) }), batch),
            _ => send_all(rxe_format(Counted(&Cell::new(0))), batch),
        }
        return ExitCode::SUCCESS;
    }

    let mut status = ExitCode::SUCCESS;
    println!("format  batch  instructions/send  doorbells/send");
    for (format, batch) in [("mlx5", 1), ("mlx5", 16), ("rxe", 1), ("rxe", 16)] {
        let instructions = instructions(format, batch);
        println!("{format:<6}  {batch:>5}  {instructions:>17.1}  {:>14.4}", doorbells(format, batch));
        if format == "mlx5" && instructions > MLX5_BUDGET {
            eprintln!("an mlx5 send may take at most {MLX5_BUDGET} instructions");
            status = ExitCode::FAILURE;
        }
    }
    status
}
