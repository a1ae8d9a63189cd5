//! The `allreduce` work of mpi.c on a [`Group`], timed and checked as timing.h does it.

use std::error::Error;
use std::time::Instant;

use ringfab::{AtomicOp, Deadline, Domain, Group};
use rustix::thread::{CpuSet, sched_setaffinity};

const ROUNDS: usize = 15;

fn main() -> Result<(), Box<dyn Error>> {
    let size = std::env::args().nth(1).and_then(|size| size.parse::<usize>().ok()).filter(|&size| size >= 8);
    let size = size.ok_or("usage: mpiexec -n 2 group SIZE")?;
    let mut group = Group::join(&Domain::open()?, Deadline::Never)?;
    let mut cpu = CpuSet::new();
    cpu.set(group.rank());
    sched_setaffinity(None, &cpu)?;

    let repetitions = match size {
        ..=8192 => 2000,
        8193..=0x10_0000 => 100,
        _ => 1 + (100 << 20) / size / 2,
    };
    let (mut values, last, mut turn) = (vec![0.0; size / 8], size / 8 - 1, 0.0);
    let mut took = [0.0; ROUNDS + 1];
    for round in &mut took {
        let start = Instant::now();
        for _ in 0..repetitions {
            turn += 1.0;
            (values[0], values[last]) = (turn, turn);
            group.all_reduce(&mut values, AtomicOp::Sum, Deadline::Never)?;
            assert!(values[0] == 2.0 * turn && values[last] == 2.0 * turn, "turn {turn} has a wrong sum");
        }
        *round = start.elapsed().as_secs_f64() / repetitions as f64;
    }
    took[1..].sort_by(f64::total_cmp);
    if group.rank() == 0 {
        println!("{:.3} us each", took[1 + ROUNDS / 2] * 1e6);
    }
    Ok(())
}
