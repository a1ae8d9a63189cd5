//! The bytes of version 1 of the wire protocol, written out from `docs/protocol.md`.
//!
//! Firmware outlives its host's software, so none of these may ever change.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod puppet;

use puppet::Puppet;
use ringfab_core::link::{Direction, Exposure};
use ringfab_core::{Addr, Fault};
use ringfab_providers::*;

/// Computed with Python's `hmac`, for the secret "secret".
const RESPONSE_PROOF: &str = "c91d9ac52554aa2b11ed99dd222812ab88e1778021655d226fa07b9a80a52c57";
const WELCOME_PROOF: &str = "ee45d265d9d5ef81f81b8b014807ab39b2f4f0d99d001962e8a4cf0793c73207";
const OURS: &str = "04 00 0201 0a000001 000000000000000000000000";
const THEIRS: &str = "06 00 0403 fe800000000000000000000000000002";
/// Eight slots and eight cells.
const FIRST_CREDIT: &str = "06000000 00000000 0800000000000000 0800000000000000";

fn zeros(count: usize) -> String {
    "00".repeat(count)
}

fn their_hello(versions: &str, features: &str) -> String {
    let (nonce, proof) = ("22".repeat(16), zeros(32));
    format!(
        "52464142 01 00 8000  {versions} 00 01 {features} 01 00 00000000 00000200
         1111111111111111 0500000000000000 {THEIRS} {OURS} {nonce} {proof}"
    )
}

fn our_welcome(status: &str, features: &str, proof: &str) -> String {
    let nonce = zeros(16);
    format!(
        "52464142 04 00 8000  0101 {status} 01 {features} 01 00 00000000 00000200
         abababababababab 0000000000000000 {OURS} {OURS} {nonce} {proof}"
    )
}

fn called(job_key: Option<&[u8]>) -> Puppet {
    let puppet = Puppet::new(EndpointKind::Reliable, job_key);
    puppet.wire.0.borrow_mut().has_caller = true;
    puppet
}

/// An open link, on which the engine has been given these cells and many slots.
fn open(cells: &str) -> Puppet {
    let mut puppet = called(None);
    puppet.say(&their_hello("0101", "0300"));
    puppet.expect(&(our_welcome("00", "8300", &zeros(32)) + FIRST_CREDIT));
    puppet.say(&format!("06000000 00000000 4000000000000000 {cells}00000000000000"));
    puppet
}

fn operation(puppet: &Puppet, flags: Flags) -> Operation {
    let mut operation = Operation::new(puppet.peer, 7);
    (operation.flags, operation.tag, operation.data) = (flags, 0x0102_0304_0506_0708, 0xda7a);
    operation
}

fn post(puppet: &mut Puppet, flags: Flags, work: Work<'_>) {
    let operation = operation(puppet, flags);
    unsafe { puppet.engine.post(puppet.endpoint, &operation, work) }.unwrap();
}

fn register(puppet: &mut Puppet, memory: &mut [u8]) {
    let mut config = RegionConfig::default();
    (config.access, config.key) = (Access::all(), Some(0x4b));
    unsafe { puppet.engine.register(memory.as_mut_ptr(), memory.len(), &config) }.unwrap();
}

const RANGE: RemoteRange = RemoteRange { address: 0x10, len: 2, key: 0x4b };
const RANGE_BYTES: &str = "1000000000000000 0200000000000000 4b00000000000000";
const NOTHING: &str = "0000000000000000";

#[test]
fn a_dial_is_a_hello_and_then_credit() {
    let mut puppet = Puppet::new(EndpointKind::Reliable, None);
    post(&mut puppet, Flags::empty(), Work::Send(&[]));
    let (nonce, proof) = ("ab".repeat(16), zeros(32));
    puppet.expect(&format!(
        "52464142 01 00 8000  0101 00 01 8300 01 00 00000000 00000200
         abababababababab 0100000000000000 {OURS} {THEIRS} {nonce} {proof}"
    ));
    // A later release may add features, and bytes at the end.
    puppet.say(&format!(
        "52464142 04 00 8200  0101 00 01 03ff 01 00 00000000 00000200
         1111111111111111 {NOTHING} {THEIRS} {THEIRS} {} {proof} eeee",
        zeros(16)
    ));
    puppet.expect(FIRST_CREDIT);
    puppet.say(FIRST_CREDIT);
    puppet.expect(&format!("01000000 00000000 {NOTHING} {NOTHING}"));
    assert_eq!(puppet.outcomes(), [(7, None)]);
}

#[test]
fn a_connection_request_carries_its_data() {
    let mut puppet = Puppet::new(EndpointKind::Connected, None);
    puppet.engine.connect(puppet.endpoint, puppet::PEER_NAME.parse().unwrap(), b"hi").unwrap();
    let (nonce, proof) = ("ab".repeat(16), zeros(32));
    puppet.expect(&format!(
        "52464142 01 00 8200  0101 00 02 8300 01 00 02000000 00000200
         abababababababab 0100000000000000 {OURS} {THEIRS} {nonce} {proof} 6869"
    ));
}

#[test]
fn a_caller_that_also_speaks_later_versions_gets_ours() {
    let mut puppet = called(None);
    puppet.say(&their_hello("0109", "0300"));
    puppet.expect(&(our_welcome("00", "8300", &zeros(32)) + FIRST_CREDIT));
}

#[test]
fn a_caller_with_only_later_versions_is_told_so() {
    let mut puppet = called(None);
    puppet.say("52464142 01 00 0a00 0209");
    puppet.expect(&our_welcome("02", "8300", &zeros(32)));
    assert!(puppet.wire.0.borrow().is_dropped);
}

#[test]
fn a_job_key_is_proved_by_both_sides() {
    let mut puppet = called(Some(b"secret"));
    puppet.say(&their_hello("0101", "0700"));
    puppet.expect(&format!("52464142 02 00 1800 {}", "ab".repeat(16)));
    puppet.say(&format!("52464142 03 00 2800 {RESPONSE_PROOF}"));
    puppet.expect(&(our_welcome("00", "8700", WELCOME_PROOF) + FIRST_CREDIT));
}

#[test]
fn a_wrong_response_gets_no_proof_back() {
    let mut puppet = called(Some(b"another secret"));
    puppet.say(&their_hello("0101", "0700"));
    puppet.expect(&format!("52464142 02 00 1800 {}", "ab".repeat(16)));
    puppet.say(&format!("52464142 03 00 2800 {RESPONSE_PROOF}"));
    puppet.expect(&our_welcome("03", "8700", &zeros(32)));
}

#[test]
fn a_message_and_its_acknowledgement() {
    let mut puppet = open("01");
    post(&mut puppet, Flags::TAGGED | Flags::HAS_DATA | Flags::DELIVERY_COMPLETE, Work::Send(&[Segment::of(b"abc")]));
    puppet.expect("01070000 03000000 0807060504030201 7ada000000000000 616263");
    assert_eq!(puppet.outcomes(), []);
    puppet.say(&format!("06000000 01000000 {NOTHING} {NOTHING}"));
    assert_eq!(puppet.outcomes(), [(7, None)]);

    let mut into = [0; 4];
    post(&mut puppet, Flags::TAGGED, Work::Receive(&[Segment::of_mut(&mut into)]));
    puppet.say("01070000 03000000 0807060504030201 7ada000000000000 616263");
    puppet.expect("06000000 01000000 0100000000000000 0100000000000000");
    let entry = puppet.wire.0.borrow().completions[0];
    assert_eq!((entry.len, entry.data, entry.source, &into), (3, 0xda7a, puppet.peer, b"abc\0"));
}

#[test]
fn a_rendezvous_request_is_cleared_to_send() {
    let mut puppet = open("00");
    post(&mut puppet, Flags::TAGGED, Work::Send(&[Segment::of(b"abc")]));
    puppet.expect(&format!("02010000 00000000 0807060504030201 {NOTHING} {NOTHING} 0300000000000000"));
    puppet.say(&format!("03000000 00000000 {NOTHING} 9900000000000000 0200000000000000"));
    puppet.expect(&format!("04000000 02000000 9900000000000000 {NOTHING} 6162"));
    assert_eq!(puppet.outcomes(), [(7, None)]);
}

#[test]
fn a_receive_answers_a_rendezvous_request() {
    let (mut puppet, mut into) = (open("00"), [0; 4]);
    post(&mut puppet, Flags::empty(), Work::Receive(&[Segment::of_mut(&mut into)]));
    puppet.say(&format!("02000000 00000000 {NOTHING} {NOTHING} 9900000000000000 0300000000000000"));
    puppet.expect(&format!("03000000 00000000 9900000000000000 {NOTHING} 0300000000000000"));
    puppet.say(&format!("04000000 01000000 {NOTHING} {NOTHING} 61  04000000 02000000 {NOTHING} {NOTHING} 6263"));
    assert_eq!((puppet.outcomes(), &into), (vec![(7, None)], b"abc\0"));
}

#[test]
fn a_withdrawal_and_a_goodbye() {
    let mut puppet = open("00");
    post(&mut puppet, Flags::empty(), Work::Send(&[Segment::of(b"abc")]));
    puppet.expect(&format!("02000000 00000000 {NOTHING} {NOTHING} {NOTHING} 0300000000000000"));
    assert!(puppet.engine.cancel(Receiver::Endpoint(puppet.endpoint), 7));
    puppet.expect(&format!("07000000 00000000 {NOTHING} {NOTHING}"));
    assert_eq!(puppet.outcomes(), [(7, Some(Fault::Canceled))]);
    assert!(puppet.engine.drain(puppet.endpoint));
    puppet.expect(&format!("08000000 00000000 {NOTHING} {NOTHING}"));
}

#[test]
fn our_write_read_and_atomic() {
    let (mut puppet, mut into) = (open("00"), [0; 2]);
    post(&mut puppet, Flags::HAS_DATA, Work::Write(&[Segment::of(b"ab")], &[RANGE]));
    puppet.expect(&format!("09020001 00000000 {NOTHING} 7ada000000000000 {RANGE_BYTES} 6162"));
    puppet.say(&format!("05000006 00000000 {NOTHING} {NOTHING}"));
    assert_eq!(puppet.outcomes(), [(7, Some(Fault::BadKey))]);

    post(&mut puppet, Flags::empty(), Work::Read(&[Segment::of_mut(&mut into)], &[RANGE]));
    puppet.expect(&format!("0a000001 00000000 0000000001000000 {NOTHING} {RANGE_BYTES}"));
    puppet.say(&format!(
        "04000000 02000000 0000000001000000 {NOTHING} 6364  05000000 00000000 0000000001000000 {NOTHING}"
    ));
    assert_eq!((puppet.outcomes(), &into), (vec![(7, None)], b"cd"));

    let atomic = Atomic {
        op: AtomicOp::SwapIfEqual,
        datatype: Datatype::U16,
        ranges: &[RANGE],
        operands: &[Segment::of(b"ab")],
        compare: &[Segment::of(b"cd")],
        results: Some(&[Segment::of_mut(&mut into)]),
    };
    post(&mut puppet, Flags::empty(), Work::Atomic(atomic));
    puppet.expect(&format!("0b100001 04000000 0000000002000000 {NOTHING} 0c03000000000000 {RANGE_BYTES} 6162 6364"));
}

#[test]
fn a_peers_write_read_and_atomic() {
    let (mut puppet, mut memory) = (open("00"), [0; 18]);
    register(&mut puppet, &mut memory);
    puppet.say(&format!("09000001 00000000 9900000000000000 {NOTHING} {RANGE_BYTES} 0100"));
    puppet.expect(&format!("06000000 01000000 0100000000000000 {NOTHING}"));
    puppet.say(&format!("0b100001 02000000 9900000000000000 {NOTHING} 0203000000000000 {RANGE_BYTES} ff00"));
    let done = format!("05000000 00000000 9900000000000000 {NOTHING}");
    puppet.expect(&format!("04000000 02000000 9900000000000000 {NOTHING} 0100 {done}"));
    puppet.say(&format!("0a000001 00000000 9900000000000000 {NOTHING} {RANGE_BYTES}"));
    puppet.expect(&format!("04000000 02000000 9900000000000000 {NOTHING} 0001 {done}"));
    puppet.say(&format!(
        "0a000001 00000000 9900000000000000 {NOTHING} 1100000000000000 0200000000000000 4b00000000000000"
    ));
    puppet.expect(&format!("05000007 00000000 9900000000000000 {NOTHING}"));
}

#[test]
fn direct_transfers() {
    let (mut puppet, mut memory) = (open("00"), [0; 18]);
    register(&mut puppet, &mut memory);
    let exposure = "d2ad000000000000 e106000000000000";
    puppet.say(&format!("09080001 00000000 9900000000000000 {NOTHING} {RANGE_BYTES} {exposure}"));
    puppet.expect(&format!("050000ff 00000000 9900000000000000 {NOTHING}"));

    puppet.wire.0.borrow_mut().has_device = true;
    let request = format!("09080001 00000000 9900000000000000 {NOTHING} {RANGE_BYTES} {exposure}");
    puppet.wire.0.borrow_mut().to_engine = puppet::hex(&request);
    puppet.engine.progress();
    let transfer = puppet.wire.0.borrow().transfers[0];
    assert_eq!((transfer.direction, transfer.remote), (Direction::Read, Exposure { address: 0xadd2, key: 0x6e1 }));
    puppet.expect(&format!("05000000 00000000 9900000000000000 {NOTHING}"));

    post(&mut puppet, Flags::empty(), Work::Write(&[Segment::of(b"ab")], &[RANGE]));
    puppet.expect(&format!("09080001 00000000 0000000002000000 {NOTHING} {RANGE_BYTES} {exposure}"));
    puppet.say(&format!("050000ff 00000000 0000000002000000 {NOTHING}"));
    puppet.expect(&format!("09000001 00000000 0000000002000000 {NOTHING} {RANGE_BYTES} 6162"));
}

#[test]
fn a_datagram() {
    let mut puppet = Puppet::new(EndpointKind::Datagram, None);
    assert_eq!(puppet.peer, Addr::from_raw(0));
    post(&mut puppet, Flags::TAGGED, Work::Send(&[Segment::of(b"a"), Segment::of(b"bc")]));
    puppet.expect(&format!("d6010001 03000000 0807060504030201 {NOTHING} 616263"));
}
