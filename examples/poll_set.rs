//! One poll set watches an endpoint's transmit queue and its receive queue.

use std::time::Duration;

use ringfab::{Buffer, Domain, Error};

const TRANSMIT: u64 = 1;
const RECEIVE: u64 = 2;

fn main() -> Result<(), Error> {
    let domain = Domain::open()?;
    let (transmits, receives) = (domain.completion_queue(16)?, domain.completion_queue(16)?);
    let endpoint =
        domain.endpoint().bind(([127, 0, 0, 1], 0)).transmit_queue(&transmits).receive_queue(&receives).open()?;
    let set = domain.poll_set()?;
    set.add(&transmits, TRANSMIT)?;
    set.add(&receives, RECEIVE)?;

    let myself = endpoint.insert(endpoint.name())?;
    for (context, word) in (0..).zip(["one", "two", "three"]) {
        endpoint.receive(Buffer::zeroed(16)).try_post(context)?;
        endpoint.send(myself, word).try_post(context)?;
    }

    let (mut sent, mut words) = (0, Vec::new());
    while sent < 3 || words.len() < 3 {
        let mut ready = [0; 2];
        let count = set.wait(&mut ready, Duration::from_secs(30))?;
        for &member in &ready[..count] {
            let queue = if member == TRANSMIT { &transmits } else { &receives };
            while let Some(completion) = queue.try_read() {
                let completion = completion.into_result()?;
                match member {
                    TRANSMIT => sent += 1,
                    _ => words.push(String::from_utf8_lossy(completion.bytes()).into_owned()),
                }
            }
        }
    }
    println!("sent {sent}, received {}", words.join(" "));
    Ok(())
}
