//! Two devices with a bad network between them. scripts/verbs/groups/network.sh lays the cable and runs these.

use std::process::Command;
use std::time::Instant;
use std::{fs, thread};

use ringfab::{Addr, Buffer, Domain, Endpoint, Level, Progress, Transport};

use super::{Duration, PATIENCE};

const ROCE: &str = "match ip protocol 17 0xff match ip dport 4791 0xffff";
/// An IP length from 1024 to 2047.
const FULL_PACKETS: &str = "match u16 0x0400 0xfc00 at 2";

fn tc(arguments: &str) {
    assert!(Command::new("tc").args(arguments.split_whitespace()).status().unwrap().success(), "tc {arguments}");
}

fn counter(side: u8, name: &str) -> usize {
    let path = format!("/sys/class/infiniband/rxe{side}/ports/1/hw_counters/{name}");
    fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

/// Harms the cable for as long as it lives.
struct Harm(String);

impl Harm {
    /// Drops the RoCE packets that arrive at one side and meet a further condition.
    fn firewall(side: u8, condition: &str) -> Self {
        tc(&format!("qdisc add dev cable{side} ingress"));
        tc(&format!("filter add dev cable{side} ingress protocol ip u32 {ROCE} {condition} action drop"));
        Self(format!("dev cable{side} ingress"))
    }

    fn loss(side: u8) -> Self {
        tc(&format!("qdisc add dev cable{side} root netem loss 1%"));
        Self(format!("dev cable{side} root"))
    }
}

impl Drop for Harm {
    fn drop(&mut self) {
        tc(&format!("qdisc del {}", self.0));
    }
}

fn endpoint(side: u8, transports: &[Transport]) -> Endpoint {
    assert!(std::env::var_os("RINGFAB_TEST_GUEST").is_some(), "this test belongs to `scripts/test verbs`");
    let transports: ringfab::Transports = transports.iter().copied().collect();
    // Each side is a host with one device. Else it would go round the cable by the other side's.
    let mut verbs = ringfab::verbs::Settings::default();
    verbs.device = Some(format!("rxe{side}"));
    let builder = Domain::builder().network(move |settings| settings.with_verbs(verbs.clone()));
    let domain = builder.transports(transports).progress(Progress::Thread).open().unwrap();
    domain.endpoint().bind(([198, 51, 100, side], 0)).open().unwrap()
}

fn either(side: u8) -> Endpoint {
    endpoint(side, &[Transport::Tcp, Transport::Verbs])
}

/// Sends one message, and says what carried it.
fn carrier(from: &Endpoint, peer: Addr, to: &Endpoint) -> Transport {
    from.send(peer, "hello").wait(PATIENCE).unwrap();
    assert_eq!(to.receive(Buffer::zeroed(8)).wait(PATIENCE).unwrap().bytes(), b"hello");
    from.peer_transport(peer).unwrap()
}

/// Says whether the first message came in time.
fn fall_back() -> bool {
    let (a, b, c) = (either(1), either(2), either(2));
    let [to_a, to_b, to_c] = [b.insert(a.name()), a.insert(b.name()), a.insert(c.name())].map(Result::unwrap);
    let start = Instant::now();
    assert_eq!(carrier(&a, to_b, &b), Transport::Tcp);
    let first = start.elapsed();
    assert_eq!(carrier(&b, to_a, &a), Transport::Tcp);

    let (packets, start) = (counter(1, "sent_pkts"), Instant::now());
    assert_eq!(carrier(&a, to_c, &c), Transport::Tcp);
    assert_eq!(counter(1, "sent_pkts"), packets, "the second peer was probed");
    let second = start.elapsed();
    println!("the first message took {first:.2?}, and the second peer's {second:.2?}");
    // On a starved guest, a link that waits for nothing takes most of a second. Only then is the bound wider.
    first < Duration::from_secs(2).max(Duration::from_millis(1250) + 4 * second)
}

#[test]
#[ignore = "needs the cable"]
fn a_firewall_in_either_direction_or_for_full_packets_means_tcp_within_2_s() {
    for (sides, condition) in [(&[1, 2][..], ""), (&[1], ""), (&[2], ""), (&[1], FULL_PACKETS), (&[2], FULL_PACKETS)] {
        let _walls: Vec<_> = sides.iter().map(|&side| Harm::firewall(side, condition)).collect();
        // A busy machine may stall the guest.
        assert!((0..5).any(|_| fall_back()), "{sides:?} {condition}");
    }
}

#[test]
#[ignore = "needs the cable"]
fn a_firewall_that_comes_in_traffic_fails_a_send_and_the_next_goes_by_tcp() {
    let (a, b) = (either(1), either(2));
    let to_b = a.insert(b.name()).unwrap();
    assert_eq!(carrier(&a, to_b, &b), Transport::Verbs);
    let _wall = Harm::firewall(2, "");
    // Beside it, an endpoint that may not fall back.
    let (only, other) = (endpoint(1, &[Transport::Verbs]), either(2));
    thread::scope(|scope| {
        for (from, peer) in [(&a, to_b), (&only, only.insert(other.name()).unwrap())] {
            scope.spawn(move || {
                let error = from.send(peer, "lost").level(Level::Delivery).wait(PATIENCE).unwrap_err();
                assert_eq!(ringfab::Error::from(error).kind(), std::io::ErrorKind::HostUnreachable);
            });
        }
    });
    assert_eq!(carrier(&a, to_b, &b), Transport::Tcp);
}

#[test]
#[ignore = "needs the cable"]
fn packet_loss_loses_and_doubles_nothing() {
    const COUNT: u32 = 100;
    let message = |index: u32| {
        let mut buffer = Buffer::zeroed(if index % 50 == 25 { 200_000 } else { 8 + index as usize * 97 });
        ringfab::pingpong::fill(&mut buffer, index);
        buffer
    };
    let (a, b) = (either(1), either(2));
    let to_b = a.insert(b.name()).unwrap();
    assert_eq!(carrier(&a, to_b, &b), Transport::Verbs);
    let _loss = [1, 2].map(Harm::loss);
    let total = |name| counter(1, name) + counter(2, name);
    let (packets, gaps) = (total("rcvd_pkts"), total("out_of_seq_request"));
    thread::scope(|scope| {
        scope.spawn(|| (0..COUNT).for_each(|index| _ = a.send(to_b, message(index)).wait(PATIENCE).unwrap()));
        for index in 0..COUNT {
            assert!(b.receive(Buffer::zeroed(200_000)).wait(PATIENCE).unwrap().bytes() == &message(index)[..]);
        }
    });
    // Nothing comes between the last of them and this.
    assert_eq!(carrier(&a, to_b, &b), Transport::Verbs);
    let (packets, gaps) = (total("rcvd_pkts") - packets, total("out_of_seq_request") - gaps);
    println!("the devices took {packets} packets, and saw {gaps} gaps");
    assert!(packets > 850);
}
