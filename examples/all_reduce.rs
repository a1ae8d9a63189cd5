//! A ring all-reduce made of triggered operations. Each rank posts all its steps at once, and the
//! arrival of one step from its left neighbour starts the next towards its right.

use std::{thread, time::Duration};

use ringfab::{Access, AtomicOp, Buffer, Counter, Domain, Endpoint, Error, Region};

const RANKS: usize = 4;
/// Numbers in each rank's share of the vector.
const SHARE: usize = 2;
const SHARE_BYTES: usize = SHARE * size_of::<u64>();
const STEPS: usize = 2 * (RANKS - 1);
const PATIENCE: Duration = Duration::from_secs(30);

struct Rank {
    endpoint: Endpoint,
    vector: Region,
    /// Counts the steps that the left neighbour has made in `vector`.
    arrived: Counter,
}

impl Rank {
    fn new(number: usize) -> Result<Self, Error> {
        let domain = Domain::open()?;
        let arrived = domain.counter()?;
        let values: Vec<u64> = (1..=RANKS * SHARE).map(|index| (index * 10usize.pow(number as u32)) as u64).collect();
        let vector = domain.region(Buffer::from_values(&values)).access(Access::WRITE).counter(&arrived).register()?;
        Ok(Self { endpoint: domain.endpoint().bind(([127, 0, 0, 1], 0)).open()?, vector, arrived })
    }

    fn all_reduce(&self, number: usize, right: &Rank) -> Result<(), Error> {
        let peer = self.endpoint.insert(right.endpoint.name())?;
        for step in 0..STEPS {
            let start = (number + 2 * RANKS - step) % RANKS * SHARE_BYTES;
            // A span is read when its operation starts, so it carries what has arrived by then.
            let share = self.vector.span(start..start + SHARE_BYTES)?;
            let target = right.vector.remote().offset(start as u64);
            if step < RANKS - 1 {
                let add = self.endpoint.atomic::<u64>(peer, target, AtomicOp::Sum, share);
                add.after(&self.arrived, step as u64).try_post(0)?;
            } else {
                self.endpoint.write(peer, target, share).after(&self.arrived, step as u64).try_post(0)?;
            }
        }
        self.arrived.wait(STEPS as u64, PATIENCE)?;
        for _ in 0..STEPS {
            self.endpoint.transmit_queue().read(PATIENCE)?.into_result()?;
        }
        Ok(())
    }
}

fn main() -> Result<(), Error> {
    let ranks = (0..RANKS).map(Rank::new).collect::<Result<Vec<_>, _>>()?;
    thread::scope(|scope| {
        let ranks = &ranks;
        let start = |number: usize| scope.spawn(move || ranks[number].all_reduce(number, &ranks[(number + 1) % RANKS]));
        let threads: Vec<_> = (0..RANKS).map(start).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no rank panics"))
    })?;
    for (number, rank) in ranks.into_iter().enumerate() {
        println!("rank {number}: {:?}", rank.vector.close().values::<u64>().collect::<Vec<_>>());
    }
    Ok(())
}
