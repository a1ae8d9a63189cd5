//! One program on many ranks, which checks each collective operation: `mpiexec -n 4 target/release/examples/spmd`.
//!
//! It runs the same under `srun --mpi=pmi2`, under `torchrun --no-python`, and alone.

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use ringfab::{AtomicOp, Buffer, Domain, Group};

const PATIENCE: Duration = Duration::from_secs(60);

fn run() -> Result<(), Box<dyn Error>> {
    let mut group = Group::join(&Domain::open()?, PATIENCE)?;
    let (rank, size) = (group.rank(), group.size());

    // A message of our own to the next rank. No collective operation can take it.
    group.endpoint().send(group.address((rank + 1) % size), "hello").try_post(0)?;
    group.barrier(PATIENCE)?;

    // Short data takes logarithmic steps, and long data goes round a ring.
    for len in [3, 100_000] {
        let values_of = |rank: usize| (0..len).map(move |place| (rank * len + place) as f64);

        let mut values: Vec<f64> = values_of(rank).collect();
        group.broadcast(&mut values, size - 1, PATIENCE)?;
        assert!(values.into_iter().eq(values_of(size - 1)));

        let mut sums: Vec<f64> = values_of(rank).collect();
        group.all_reduce(&mut sums, AtomicOp::Sum, PATIENCE)?;
        assert!(sums.into_iter().eq((0..len).map(|place| (len * size * (size - 1) / 2 + size * place) as f64)));

        let mut all = vec![0.0; size * len];
        group.all_gather(&values_of(rank).collect::<Vec<_>>(), &mut all, PATIENCE)?;
        assert!(all.into_iter().eq((0..size).flat_map(values_of)));
    }

    let greeting = group.endpoint().receive(Buffer::zeroed(8)).wait(PATIENCE)?;
    assert_eq!(group.rank_of(greeting.source()), Some((rank + size - 1) % size));

    // Only a rank that has passed every check comes here.
    group.barrier(PATIENCE)?;
    if rank == 0 {
        println!("{size} {}", if size == 1 { "rank agrees" } else { "ranks agree" });
    }
    Ok(())
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("spmd: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
