use std::io::Read;
use std::net::TcpListener;
use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::{Link, MAX_UPGRADE, Network, Port, Transport};
use zerocopy::{FromBytes, IntoBytes};

use super::checks::{self, Wire, credentials};
use super::handshake::{Handshake, Turn};
use super::wire::{Knock, Purpose};
use super::{Arrival, Arrived, Secret};
use crate::wrappers::Layers;
use crate::wrappers::agreement::Terms;
use crate::{HostNetwork, HostPort, NetworkSettings, PortKind};

fn take(wire: &mut Wire) -> Vec<u8> {
    let mut bytes = vec![0; 2048];
    let len = wire.read(&mut bytes).unwrap();
    bytes[..len].to_vec()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn an_offer_and_its_secret_keep_their_bytes() {
    let layers = Layers::RESUME.with(Layers::ENCRYPT, true);
    let terms = Terms::new(layers, 3, 2, Some(([10, 0, 1, 2], 7000).into()), [9; 16]).for_connected_endpoint(true);
    let terms = terms.with_source_port(0x1234);
    let expected =
        format!("570105030201581b00000000000000000000ffff0a000102{}3412{}", "09".repeat(16), "00".repeat(48));
    assert_eq!(hex(terms.as_bytes()), expected);
    assert_eq!(
        hex(Secret::of_link(Some(Secret::new([7; 32])), b"offer", b"answer").bytes()),
        "f64a49458306f3095d7b548a05c98067a9aac7cb8f47761b4bde81a50a27dea8"
    );
}

/// The proofs here follow the format's description, and not the code that makes them.
#[test]
fn a_join_keeps_its_bytes() {
    let (leader, follower) = (credentials(true), credentials(false));
    let rails = format!("581b00000000000000000000ffff0a000102{}", "00".repeat(15 * 18));
    let is_proved = |label: &[u8], side: u8, earlier: &[u8], message: &[u8]| {
        let (body, proof) = message.split_at(message.len() - 32);
        leader.secret.prove(&[label, &[side], &earlier[earlier.len().saturating_sub(32)..], body]) == proof
    };
    let mut dialler = Handshake::knock(Wire::new(), &leader, Purpose::Rail, 5, 6).unwrap();
    assert_eq!(dialler.send_knock(), Ok(true));
    let knock = take(&mut dialler.link);
    assert_eq!(hex(&knock[..44]), format!("52464142014aac0100000300{}05{1}06{1}", "09".repeat(16), "00".repeat(7)));
    assert_eq!(hex(&knock[60..396]), "00".repeat(48) + &rails);
    assert!(is_proved(b"knock", 1, &[], &knock));

    let parsed = Knock::read_from_bytes(&knock).unwrap();
    assert!(follower.is_peers(&parsed) && !leader.is_peers(&parsed), "a knock cannot be sent back");
    let mut answerer = Handshake::reply(Wire::new(), &follower, &parsed).unwrap();
    let reply = take(&mut answerer.link);
    assert_eq!((&reply[..4], hex(&reply[20..356])), (&b"RFJY"[..], "00".repeat(48) + &rails));
    assert!(reply.len() == 388 && is_proved(b"reply", 0, &knock, &reply));

    dialler.link.write(&reply, &[]);
    assert!(matches!(dialler.advance(&leader), Ok(Turn::Replied(_))));
    dialler.seal(&leader, 6).unwrap();
    let seal = take(&mut dialler.link);
    assert!(seal.len() == 40 && seal[..8] == 6u64.to_le_bytes() && is_proved(b"seal", 1, &reply, &seal));
    answerer.link.write(&seal, b"the link's own");
    assert!(matches!(answerer.advance(&follower), Ok(Turn::Sealed(6))));
    assert_eq!(take(&mut answerer.link), b"the link's own");
}

#[test]
fn a_hello_loses_no_byte_to_being_told_from_a_knock() {
    let hello = b"RFAB\x01\x00\x80\x00\x01\x01";
    for piece in 1..=hello.len() {
        let (mut arrival, mut wire, mut pieces) = (Arrival::new(), Wire::new(), hello.chunks(piece));
        let arrived =
            pieces.find_map(|piece| arrival.read(wire.write_whole(piece, &[]).then_some(&mut wire)?).unwrap());
        let Some(Arrived::Other(start)) = arrived else { panic!("it passed for a knock") };
        assert_eq!([start, &take(&mut wire), &pieces.collect::<Vec<_>>().concat()].concat(), hello);
    }
}

#[test]
fn no_bytes_pass_for_the_peers() {
    let mut random = fastrand::Rng::with_seed(18);
    for _ in 0..500 {
        let len = random.usize(..600);
        checks::joins(&std::iter::repeat_with(|| random.u8(..) >> random.u8(..8)).take(len).collect::<Vec<_>>());
    }
}

fn resuming(encrypts: bool) -> (HostNetwork, HostPort) {
    let settings = NetworkSettings::default().with_interface("lo".parse().unwrap()).with_transports(Transport::Tcp);
    let mut network = HostNetwork::new(settings.with_resume(true).with_encryption(encrypts)).unwrap();
    let mut port = network.open_port(PortKind::Listener, None, None).unwrap();
    port.set_link_secret(Some([1; 32])).unwrap();
    (network, port)
}

/// Firmware and earlier releases answer any offer with nothing.
#[test]
fn a_peer_that_ignores_the_offer_gets_plain_tcp_or_no_link() {
    for (encrypts, outcome) in [(false, Ok(())), (true, Err(Fault::Unencrypted))] {
        let (mut network, mut near) = resuming(encrypts);
        let far = network.open_port(PortKind::Listener, None, None).unwrap();
        let mut link = network.dial(&mut near, far.name(), 0).unwrap();
        assert_eq!(link.offer_upgrade(&mut [0; MAX_UPGRADE]), size_of::<Terms>());
        assert_eq!(link.finish_upgrade(&[]), outcome);
    }
}

/// On loopback a dial connects within its call, and no report follows.
#[test]
fn a_join_that_connects_at_once_knocks_at_once() {
    let [first, home] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let (mut network, mut port) = resuming(false);
    let mut link = network.dial(&mut port, first.local_addr().unwrap(), 0).unwrap();
    let answer = Terms::new(Layers::RESUME, 1, 0, home.local_addr().ok(), [9; 16]);
    link.finish_upgrade(answer.as_bytes()).unwrap();
    let (mut join, mut knock) = (home.accept().unwrap().0, [0; size_of::<Knock>()]);
    join.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    join.read_exact(&mut knock).unwrap();
    assert_eq!(Knock::read_from_bytes(&knock).unwrap().purpose(), Some(Purpose::Survey));
}
