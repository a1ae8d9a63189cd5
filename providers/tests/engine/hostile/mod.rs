//! Bad input for an engine, spelt out by a string of bytes. Each function panics if the engine breaks a promise.
//!
//! The fuzz targets call them with bytes that a fuzzer chose, and the tests with bytes from a seed.

mod calls;
pub mod mock;
mod subject;
mod tape;

use ringfab_core::link::Port;
use ringfab_providers::{EndpointKind, EventKind, JobKey};

use crate::sim::{Firmware, Host, SimLink, SimPlatform, Weather, World, name};
use mock::{HELLO, MOCK, WELCOME, credit, greeting, say};
use subject::Subject;
use tape::Tape;

macro_rules! on_either_platform {
    ($($(#[$doc:meta])* $name:ident => $check:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(bytes: &[u8]) {
            let tape = &mut Tape::new(bytes);
            let weather = Weather {
                is_rough: tape.one_in(4),
                capacity: tape.pick(&[1 << 16, 1 << 16, 200]),
                direct_from: tape.pick(&[None, Some(1)]),
                ..Weather::CALM
            };
            let world = World::new(tape.below(256) as u64, weather);
            if tape.one_in(4) { $check::<Firmware>(&world, tape) } else { $check::<Host>(&world, tape) }
        }
    )*};
}

on_either_platform! {
    /// A peer that has been admitted sends frames, some nearly right, while operations with it are pending.
    frames => check_frames,
    /// A stranger mangles the handshake, as the caller or the one who is called.
    handshake => check_handshake,
    /// Two engines take any call on any kind of endpoint, while their traffic is corrupted.
    whole_engine => check_whole_engine,
}

/// Returns the mock's end of an open link.
fn introduce<P: SimPlatform>(world: &World, subject: &mut Subject<P>, dials: u64) -> SimLink {
    let mut link = world.dial(name(0));
    say(world, &mut link, &greeting(HELLO, dials), || subject.run());
    say(world, &mut link, &credit(8, 8), || subject.run());
    link
}

fn check_frames<P: SimPlatform>(world: &World, tape: &mut Tape<'_>) {
    let mut subject = Subject::<P>::new(world, 0, None);
    let first = tape.below(4) as u64;
    let mut link = introduce(world, &mut subject, first);
    for dials in first + 1..200 {
        match tape.below(4) {
            _ if tape.is_empty() => break,
            0 => subject.post(tape),
            _ => say(world, &mut link, &mock::frame(tape), || subject.run()),
        }
        if link.take_input().is_err() {
            link = introduce(world, &mut subject, dials);
        }
    }
    drop(link);
    subject.outlive_peers(world);
    subject.serve_a_newcomer(world);
    subject.close();
}

fn check_handshake<P: SimPlatform>(world: &World, tape: &mut Tape<'_>) {
    let key = tape.one_in(2).then(|| JobKey::new(b"unknown to the mock"));
    let (mut subject, mut port) = (Subject::<P>::new(world, 0, key), world.listen(name(MOCK)));
    let listener = subject.open(world, EndpointKind::Listener, 1);
    let mut links = Vec::new();
    for _ in 0..60 {
        let place = tape.below(links.len());
        match tape.below(10) {
            _ if tape.is_empty() => break,
            0 | 1 => links.push((world.dial(tape.pick(&[name(0), listener.unwrap_or(name(0))])), HELLO)),
            2 => subject.post(tape),
            3 => subject.connect(world, name(MOCK)),
            _ if links.is_empty() => {}
            4 => drop(links.swap_remove(place)),
            _ => {
                let (link, kind) = &mut links[place];
                say(world, link, &mock::handshake_message(tape, *kind), || subject.run());
            }
        }
        world.deliver_all();
        subject.run();
        links.extend(port.accept().map(|link| (link, WELCOME)));
    }
    let lets_in =
        |kind: &EventKind| matches!(kind, EventKind::PeerUp | EventKind::Connected | EventKind::ConnectionRequest(_));
    assert!(key.is_none() || !subject.events.iter().any(lets_in), "a stranger got in without the key");
    // The strangers are still there, and cannot keep a real peer out. Those that got in may have used up the peers.
    if key.is_some() && subject.node.engine.usage().peers < 3 {
        subject.serve_a_newcomer(world);
    }
    drop((links, port));
    subject.outlive_peers(world);
    subject.close();
}

fn check_whole_engine<P: SimPlatform>(world: &World, tape: &mut Tape<'_>) {
    let mut subjects = [0, MOCK].map(|number| Subject::<P>::new(world, number, None));
    let mut stranger = world.listen(name(77));
    for _ in 0..400 {
        let subject = &mut subjects[tape.below(2)];
        match tape.below(16) {
            _ if tape.is_empty() => break,
            0..5 => subject.post(tape),
            5..9 => subject.call(world, tape),
            9 => world.corrupt(tape.below(256), tape.below(256) as u8),
            10 => _ = stranger.send_datagram(subject.any_name(tape), &[&mock::datagram(tape)]),
            11 => _ = subject.node.engine.progress(),
            _ => {
                world.deliver_all();
                subject.run();
            }
        }
    }
    subjects.into_iter().for_each(Subject::close);
}
