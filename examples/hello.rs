//! Hello between two processes: the program starts a copy of itself, and tells it where to write.

use std::{env, error::Error, process::Command, time::Duration};

use ringfab::{Buffer, Domain};

fn main() -> Result<(), Box<dyn Error>> {
    let patience = Duration::from_secs(30);
    let endpoint = Domain::open()?.endpoint().bind(([127, 0, 0, 1], 0)).open()?;
    if let Some(name) = env::args().nth(1) {
        let parent = endpoint.insert(name.parse()?)?;
        endpoint.send(parent, "hello from the child").wait(patience)?;
    } else {
        let mut child = Command::new(env::current_exe()?).arg(endpoint.name().to_string()).spawn()?;
        let message = endpoint.receive(Buffer::zeroed(64)).wait(patience)?;
        println!("{}", String::from_utf8_lossy(message.bytes()));
        child.wait()?;
    }
    Ok(())
}
