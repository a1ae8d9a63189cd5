//! A receiver sleeps until a counter says that a hundred messages are in place, and wakes once.

use std::{thread, time::Duration};

use ringfab::{Buffer, CompletionFlags, Domain, Error};

const MESSAGES: u64 = 100;
const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> Result<(), Error> {
    let domain = Domain::open()?;
    let arrived = domain.counter()?;
    let endpoint = domain.endpoint().bind(([127, 0, 0, 1], 0)).counter(&arrived, CompletionFlags::RECEIVE).open()?;
    for _ in 0..MESSAGES {
        // A quiet operation makes no queue entry unless it fails; its buffer goes to `reclaim`.
        endpoint.receive(Buffer::zeroed(8)).quiet().try_post(0)?;
    }

    let name = endpoint.name();
    let sender = thread::spawn(move || -> Result<(), Error> {
        let endpoint = Domain::open()?.endpoint().bind(([127, 0, 0, 1], 0)).open()?;
        let receiver = endpoint.insert(name)?;
        for number in 1..=MESSAGES {
            endpoint.inject(receiver, &number.to_ne_bytes()).post(PATIENCE)?;
        }
        Ok(())
    });

    arrived.wait(MESSAGES, PATIENCE)?;
    let sum: u64 = std::iter::from_fn(|| domain.reclaim()).map(|buffer| buffer.values::<u64>().sum::<u64>()).sum();
    println!("{} messages arrived, and their sum is {sum}", arrived.value());
    sender.join().expect("the sender does not panic")
}
