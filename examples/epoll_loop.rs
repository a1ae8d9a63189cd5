//! A queue's file descriptor in the program's own epoll loop, beside a pipe.

use std::io::{Read, Write};
use std::{error::Error, mem::MaybeUninit, thread, time::Duration};

use ringfab::{Buffer, Domain};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

const QUEUE: u64 = 0;
const PIPE: u64 = 1;

fn main() -> Result<(), Box<dyn Error>> {
    let endpoint = Domain::builder().open_single_owner()?.endpoint().bind(([127, 0, 0, 1], 0)).open()?;
    let (queue, name) = (endpoint.receive_queue(), endpoint.name());
    let (mut pipe, mut pipe_input) = std::io::pipe()?;
    let poller = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(&poller, queue.fd()?, EventData::new_u64(QUEUE), EventFlags::IN)?;
    epoll::add(&poller, &pipe, EventData::new_u64(PIPE), EventFlags::IN | EventFlags::ONESHOT)?;
    endpoint.receive(Buffer::zeroed(64)).try_post(0)?;

    let other = thread::spawn(move || -> Result<(), Box<dyn Error + Send + Sync>> {
        let endpoint = Domain::open()?.endpoint().bind(([127, 0, 0, 1], 0)).open()?;
        endpoint.send(endpoint.insert(name)?, "a message").wait(Duration::from_secs(30))?;
        Ok(pipe_input.write_all(b"a line")?)
    });

    let mut heard = 0;
    loop {
        while let Some(completion) = queue.try_read() {
            println!("the queue brought {}", String::from_utf8_lossy(completion.into_result()?.bytes()));
            heard += 1;
        }
        if heard == 2 {
            break;
        }
        // Only a try-wait that succeeds makes it safe to sleep on the queue's descriptor.
        if !queue.try_wait() {
            continue;
        }
        let mut events = [MaybeUninit::uninit(); 2];
        if epoll::wait(&poller, &mut events, None)?.0.iter().any(|event| event.data.u64() == PIPE) {
            let mut line = [0; 64];
            let len = pipe.read(&mut line)?;
            println!("the pipe brought {}", String::from_utf8_lossy(&line[..len]));
            heard += 1;
        }
    }
    other.join().expect("the other thread does not panic").map_err(|error| error as _)
}
