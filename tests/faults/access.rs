//! Who gets in, and what strangers can do to a listener.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

use ringfab::{Fault, Limits, Transport};
use sha2::{Digest, Sha256};

use crate::process::Process;
use crate::server::Command;
use crate::support::{ANY_PORT, PATIENCE, Station, Way, eventually, sleepy};

const SECRET: &str = "Zq8xV3wKp7Lm2RtY9bNc";

/// Looks for a piece of the secret or of the key that is made of it: as it is, in hex, or as a list of numbers.
fn assert_keeps_secret(seen: &[u8]) {
    for piece in [SECRET.as_bytes(), &Sha256::digest(SECRET)].into_iter().flat_map(|whole| whole.windows(6)) {
        let hex: String = piece.iter().map(|byte| format!("{byte:02x}")).collect();
        for form in [piece, hex.as_bytes(), format!("{piece:?}").trim_matches(['[', ']']).as_bytes()] {
            assert!(!seen.windows(form.len()).any(|window| window == form), "the job key was given away");
        }
    }
}

pub fn a_wrong_job_key_is_named_on_both_sides_and_never_logged(transport: Transport) {
    let right = format!("FI_RINGFAB_KEY={SECRET}");
    for (own, other) in [(&*right, "FI_RINGFAB_KEY=another"), (&right, "FI_RINGFAB_KEY="), ("FI_RINGFAB_KEY=", &right)]
    {
        let server = Process::start(transport, &[own]);
        let call = format!("call={}", server.name);
        let (mut stranger, mut friend) =
            (Process::start(transport, &[other, &call]), Process::start(transport, &[own, &call]));
        assert_eq!((stranger.line(), friend.line()), ("Err(WrongJobKey)".into(), "Ok(7)".into()));
        [&server, &stranger].into_iter().for_each(|side| side.await_log(&Fault::WrongJobKey.to_string()));
        [server, stranger, friend].iter().for_each(|side| assert_keeps_secret(side.log().as_bytes()));
    }
}

/// Passes bytes on until the sender hangs up, and returns them.
fn relay(mut from: &TcpStream, mut to: &TcpStream) -> Vec<u8> {
    let (mut seen, mut piece) = (Vec::new(), [0; 1024]);
    from.set_read_timeout(Some(PATIENCE)).unwrap();
    while let Ok(count @ 1..) = from.read(&mut piece) {
        seen.extend(&piece[..count]);
        _ = to.write_all(&piece[..count]);
    }
    _ = to.shutdown(Shutdown::Write);
    seen
}

pub fn the_job_key_never_reaches_the_wire(transport: Transport) {
    let process = Process::start(transport, &[&format!("FI_RINGFAB_KEY={SECRET}")]);
    let tap = TcpListener::bind(SocketAddr::from(ANY_PORT)).unwrap();
    let seen = thread::scope(|scope| {
        let name = tap.local_addr().unwrap();
        scope.spawn(move || Station::open(sleepy(transport).job_key(SECRET), ANY_PORT.into(), Way::Queue).meet(name));
        let (near, far) = (tap.accept().unwrap().0, TcpStream::connect(process.name).unwrap());
        thread::scope(|scope| {
            let back = scope.spawn(|| relay(&far, &near));
            [relay(&near, &far), back.join().unwrap()]
        })
    });
    seen.iter().for_each(|bytes| assert_keeps_secret(bytes));

    // What an eavesdropper has seen does not get it in: the server hangs up with no frame.
    let answer = answer_to(process.name, &seen[0]);
    assert!(answer.len() < seen[1].len());
    process.await_log(&Fault::WrongJobKey.to_string());
}

/// What the server says before it hangs up.
fn answer_to(server: SocketAddr, bytes: &[u8]) -> Vec<u8> {
    let (mut stream, mut answer) = (TcpStream::connect(server).unwrap(), Vec::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    let ending = stream.read_to_end(&mut answer).map_err(|error| error.kind());
    assert!(matches!(ending, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "the server did not hang up");
    answer
}

pub fn garbage_closes_one_link_with_a_logged_cause(transport: Transport) {
    let name = [&[4, 0, 1, 0, 127, 0, 0, 1][..], &[0; 12]].concat();
    let hello = [&b"RFAB\x01\0\x80\0\x01\x01\0\x01\x03\0\x01\0"[..], &[0; 24], &name, &name, &[0; 48]].concat();
    let huge_message = [&hello[..], &[1, 0, 0, 0], &[0xff; 4], &[0; 16]].concat();
    let unknown_frame = [&hello[..], &[0x7f; 24]].concat();
    for (bytes, fault) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], Fault::Protocol),
        (b"RFAB\x01\0\xff\xff", Fault::Protocol),
        (b"RFAB\x01\0\x0a\0\x09\x09", Fault::Version),
        (&huge_message, Fault::Protocol),
        (&unknown_frame, Fault::Protocol),
    ] {
        let (process, mut station) = (Process::start(transport, &[]), Station::new(transport));
        let server = station.meet(process.name);
        let before = station.ask(server, Command::Heap, 0);
        answer_to(process.name, bytes);
        process.await_log(&fault.to_string());
        assert!(station.ask(server, Command::Heap, 0) < before + (256 << 10));
    }
}

pub fn unfinished_handshakes_cannot_starve_a_real_peer(transport: Transport) {
    let process = Process::start(transport, &[]);
    let (most, idle) = (Limits::HOST.handshakes as usize, process.descriptors());
    let mut loiterers: Vec<_> = (0..3 * most).map(|_| TcpStream::connect(process.name).unwrap()).collect();
    loiterers.iter_mut().step_by(2).for_each(|stream| _ = stream.write_all(b"RFAB"));
    let mut station = Station::new(transport);
    let server = station.meet(process.name);
    assert!(process.descriptors() <= idle + most + 4);
    loiterers[0].set_read_timeout(Some(PATIENCE)).unwrap();
    let first = loiterers[0].read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(first, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "the oldest did not make way");
    drop(loiterers);
    eventually("the loiterers are forgotten", || process.descriptors() <= idle + 4);
    assert_eq!(station.ask(server, Command::Peers, 0), 1);
}
