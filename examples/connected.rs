//! A connected client and server: the server turns one caller away, and serves the next until it hangs up.

use std::net::SocketAddr;
use std::{thread, time::Duration};

use ringfab::{Addr, Buffer, Domain, Error, EventKind, EventQueue, Fault};

const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> Result<(), Error> {
    let (domain, events) = (Domain::open()?, EventQueue::new(16)?);
    let listener = domain.listen(([127, 0, 0, 1], 0), &events, 0)?;
    let name = listener.name();
    let client = thread::spawn(move || call(name, "version 0").and_then(|()| call(name, "version 1")));

    let connection = loop {
        let event = events.read(PATIENCE)?;
        match event.kind {
            EventKind::ConnectionRequest(request) if event.data == b"version 1" => {
                break domain.endpoint().accept(&request, b"welcome")?;
            }
            EventKind::ConnectionRequest(request) => request.reject(b"please upgrade")?,
            _ => {}
        }
    };
    let mut buffer = Buffer::zeroed(256);
    loop {
        buffer = match connection.receive(buffer).wait(PATIENCE) {
            Ok(message) => message.into_buffer(),
            Err(_) => break,
        };
        buffer.make_ascii_uppercase();
        buffer = connection.send(Addr::ANY, buffer).wait(PATIENCE)?.into_buffer();
    }
    client.join().expect("the client does not panic")?;
    println!("the client hung up");
    Ok(())
}

fn call(server: SocketAddr, greeting: &str) -> Result<(), Error> {
    let events = EventQueue::new(16)?;
    let builder = Domain::open()?.endpoint().bind(([127, 0, 0, 1], 0)).events(&events);
    let connection = builder.connect(server, greeting.as_bytes())?;
    let answer = events.read(PATIENCE)?;
    println!("{greeting}: {}", String::from_utf8_lossy(&answer.data));
    match answer.kind {
        EventKind::ConnectFailed(Fault::Rejected) => return Ok(()),
        EventKind::ConnectFailed(fault) => return Err(fault.into()),
        _ => {}
    }
    connection.send(Addr::ANY, "quiet words").wait(PATIENCE)?;
    let reply = connection.receive(Buffer::zeroed(256)).wait(PATIENCE)?;
    println!("{}", String::from_utf8_lossy(reply.bytes()));
    Ok(connection.shutdown()?)
}
