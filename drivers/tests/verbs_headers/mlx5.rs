//! Compares the mlx5 format's bytes with those that `mlx5dv.h` makes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use ringfab_drivers::verbs::{
    Completion, CompletionRing, MmioDoorbell, Outcome, Payload, QueuePair, Remote, Request, Segment, Status, mlx5,
};

const NUMBER: u32 = 0xc1_d2e3;
const BLOCKS: usize = 8;
const LOCAL: Segment = Segment { address: 0x0102_0304_0506_0708, len: 0x1112_1314, key: 0xa1a2_a3a4 };
const REMOTE: Remote = Remote { address: 0xf1f2_f3f4_f5f6_f7f8, key: 0xb1b2_b3b4 };

struct Oracle(Child);

impl Oracle {
    fn start(name: &str) -> Self {
        let program = crate::compile(name, include_str!("mlx5_oracle.c"));
        Self(Command::new(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn ask(&mut self, order: &str) -> Vec<u8> {
        writeln!(self.0.stdin.as_mut().unwrap(), "{order}").unwrap();
        let hex = BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().expect(order).unwrap();
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

/// Memory that is never freed.
#[derive(Clone, Copy)]
struct Memory(*mut u8, usize);

impl Memory {
    fn new(len: usize, fill: u8) -> Self {
        Self(vec![u64::from_ne_bytes([fill; 8]); len / 8].leak().as_mut_ptr().cast(), len)
    }

    /// Wraps round the end.
    fn read(self, start: usize, len: usize) -> Vec<u8> {
        // SAFETY: each offset is within the memory.
        (start..start + len).map(|at| unsafe { self.0.add(at % self.1).read() }).collect()
    }

    fn write(self, start: usize, bytes: &[u8]) {
        assert!(start + bytes.len() <= self.1);
        // SAFETY: just checked.
        unsafe { self.0.add(start).copy_from(bytes.as_ptr(), bytes.len()) }
    }
}

fn describe(request: &Request<'_>, position: usize) -> String {
    let payload = |payload: Payload<'_>| match payload {
        Payload::Inline(bytes) => format!("1 {}", bytes.len()),
        Payload::Registered(Segment { address, len, key }) => format!("0 {address} {len} {key}"),
    };
    let (word, rest) = match *request {
        Request::Send { payload: bytes, immediate: None } => ("send", payload(bytes)),
        Request::Send { payload: bytes, immediate: Some(word) } => {
            ("send_immediate", format!("{word} {}", payload(bytes)))
        }
        Request::Write { payload: bytes, to } => ("write", format!("{} {} {}", to.address, to.key, payload(bytes))),
        Request::Read { into, from } => {
            ("read", format!("{} {} {}", from.address, from.key, payload(Payload::Registered(into))))
        }
        _ => unreachable!(),
    };
    format!("{word} {} {NUMBER} SIGNAL {rest}", position as u16)
}

#[test]
fn work_entries_records_and_doorbells_match() {
    let mut oracle = Oracle::start("mlx5_work");
    let [send, receive, record, page] = [BLOCKS * 64, 4 * 32, 8, 512].map(|len| Memory::new(len, 0xcc));
    let layout = mlx5::WorkLayout {
        number: NUMBER,
        send_ring: send.0,
        send_blocks: BLOCKS as u32,
        max_inline: 220,
        receive_ring: receive.0,
        receive_entries: 4,
        receive_stride: 32,
        record: record.0.cast(),
    };
    // SAFETY: the memory is never freed, and no device follows the made-up addresses.
    let mut pair = QueuePair::new(unsafe { mlx5::Work::new(layout, MmioDoorbell::new(page.0, 256)) }.unwrap());

    let bytes: Vec<u8> = (1..=220).collect();
    let registered = [LOCAL, Segment { len: 0, ..LOCAL }].map(Payload::Registered);
    let payloads = (0..=bytes.len()).map(|len| Payload::Inline(&bytes[..len])).chain(registered);
    let requests = payloads.flat_map(|payload| {
        let send = |immediate| Request::Send { payload, immediate };
        [
            send(None),
            send(Some(0xd1d2_d3d4)),
            Request::Write { payload, to: REMOTE },
            Request::Read { into: LOCAL, from: REMOTE },
        ]
    });

    let (mut position, mut quiet) = (0, 0);
    for (index, request) in requests.enumerate() {
        let (signal, start) = (index % 5 == 0, position * 64);
        // SAFETY: as above.
        unsafe { pair.post(&request, signal).and_then(|_| pair.post_receive(LOCAL)) }.unwrap();
        pair.ring().unwrap();
        // The queue pair may ask for more completions than it is told to.
        let is_signalled = signal || send.read(start + 11, 1) != [0];
        quiet += usize::from(!is_signalled);
        let expected =
            oracle.ask(&describe(&request, position).replace("SIGNAL", if is_signalled { "1" } else { "0" }));
        assert_eq!(send.read(start, expected.len()), expected, "{request:?}");
        assert_eq!(page.read(index % 2 * 256, 8), expected[..8]);
        assert_eq!(
            receive.read(index * 32, 32),
            oracle.ask(&format!("receive {} {} {}", LOCAL.address, LOCAL.len, LOCAL.key))
        );

        pair.retire(Outcome::Sent { position: position as u16 }).unwrap();
        pair.retire(Outcome::Received { len: 0, immediate: None }).unwrap();
        position += expected.len().div_ceil(64);
        assert_eq!(record.read(0, 8), oracle.ask(&format!("record {} {position}", index + 1)));
    }
    assert!(quiet > 0);
}

#[test]
fn completions_and_arming_match() {
    let mut oracle = Oracle::start("mlx5_completions");
    let received = |immediate| Outcome::Received { len: 0x0123_4567, immediate };
    let cases = [
        ("sent", Outcome::Sent { position: 0xfedc }),
        ("received", received(None)),
        ("received_immediate", received(Some(0x89ab_cdef))),
        ("written_immediate", received(Some(0x89ab_cdef))),
        ("scattered", Outcome::Failed(Status::Device)),
        ("length", Outcome::Failed(Status::Length)),
        ("protection", Outcome::Failed(Status::Protection)),
        ("local_access", Outcome::Failed(Status::Protection)),
        ("flushed", Outcome::Failed(Status::Flushed)),
        ("remote_access", Outcome::Failed(Status::RemoteAccess)),
        ("remote_invalid", Outcome::Failed(Status::RemoteFailure)),
        ("remote_operation", Outcome::Failed(Status::RemoteFailure)),
        ("no_answer", Outcome::Failed(Status::NoAnswer)),
        ("no_receive", Outcome::Failed(Status::NoReceive)),
        ("bad_response", Outcome::Failed(Status::Device)),
    ];
    let order =
        |word: &str, owner: usize| format!("{word} {owner} {NUMBER} {} {} {}", 0xfedc, 0x0123_4567, 0x89ab_cdef_u32);
    for size in [64, 128] {
        let [entries, record, page] = [4 * size, 8, 64].map(|len| Memory::new(len, 0));
        let place = |index: usize| (index % 4 + 1) * size - 64;
        (0..4).for_each(|index| entries.write(place(index), &oracle.ask(&order("unwritten", 0))));
        let layout = mlx5::CompletionLayout {
            number: 77,
            ring: entries.0,
            entries: 4,
            entry_size: size as u32,
            record: record.0.cast(),
        };
        // SAFETY: the memory is never freed.
        let format = unsafe {
            mlx5::Completions::new(layout, MmioDoorbell::new(page.0.add(mlx5::CompletionLayout::ARM_REGISTER), 0))
        };
        let mut ring = CompletionRing::new(format.unwrap());

        for (index, (word, outcome)) in cases.into_iter().enumerate() {
            assert_eq!(ring.arm(), Ok(true));
            let armed = oracle.ask(&format!("arm {} {index} 77", index % 4));
            assert_eq!(page.read(0, 64), armed);
            assert_eq!(record.read(0, 8), [&(index as u32).to_be_bytes(), &armed[0x20..0x24]].concat());

            entries.write(place(index), &oracle.ask(&order(word, index / 4 % 2)));
            ring.acknowledge_event();
            assert_eq!(ring.poll(), Some(Completion { queue_pair: NUMBER, outcome }), "{word}");
        }
    }
}
