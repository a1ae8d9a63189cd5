//! An echo server and its clients as tokio tasks. Nothing polls: the domains' descriptors wake them.

use ringfab::{Addr, Buffer, Domain, Endpoint, Error, Progress, SetupError};

const CLIENTS: u64 = 8;
const ROUNDS: u64 = 50;

fn open() -> Result<Endpoint, SetupError> {
    Domain::builder().progress(Progress::Tokio).open()?.endpoint().bind(([127, 0, 0, 1], 0)).open()
}

/// Sends each message back to where it came from, under the same tag.
async fn echo(server: Endpoint) -> Result<(), Error> {
    let mut buffer = Buffer::zeroed(4096);
    loop {
        let message = server.receive(buffer).tag(0).ignore(!0).await?;
        let (source, tag) = (message.source(), message.tag());
        buffer = server.send(source, message.into_buffer()).tag(tag).await?.into_buffer();
    }
}

/// The tasks share one endpoint, and each one's tag picks out its own answers.
async fn talk(client: Endpoint, server: Addr, tag: u64) -> Result<u64, Error> {
    let mut intact = 0;
    for round in 0..ROUNDS {
        let text = format!("round {round} of task {tag}");
        client.send(server, text.as_str()).tag(tag).await?;
        let answer = client.receive(Buffer::zeroed(64)).tag(tag).await?;
        intact += u64::from(answer.bytes() == text.as_bytes());
    }
    Ok(intact)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = open()?;
    let name = server.name();
    for _ in 0..4 {
        tokio::spawn(echo(server.clone()));
    }

    let client = open()?;
    let peer = client.insert(name)?;
    let tasks: Vec<_> = (0..CLIENTS).map(|tag| tokio::spawn(talk(client.clone(), peer, tag))).collect();
    let mut intact = 0;
    for task in tasks {
        intact += task.await??;
    }
    println!("{intact} of {} echoes came back intact", CLIENTS * ROUNDS);
    Ok(())
}
