//! How two sides come to agree on verbs, on TCP, or on neither.

use ringfab_core::Fault;
use ringfab_core::link::Transport::{self, Tcp, Verbs};
use ringfab_core::link::{Link, MAX_UPGRADE};
use zerocopy::IntoBytes;

use super::harness::{Fabric, LOCALHOST, Side, dial, dial_verbs, offer, prove, soft_adapter};
use super::soft_mlx5::{Geometry, SoftMlx5};
use crate::verbs::Settings;
use crate::verbs::device::Limits;
use crate::verbs::link::wire::QueuePairInfo;
use crate::verbs::select::Addressing;
use crate::{HostNetwork, NetworkSettings, PortKind, Transports};

const GOLDEN: [u8; 36] = [
    b'V', 1, 1, 5, 16, 0, 9, 0, 0x56, 0x34, 0x12, 0, 0xef, 0xcd, 0xab, 0, 0, 0, 1, 0, //
    0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2,
];

/// What carries the bytes once the handshake is over, shown by sending some.
pub(super) fn agree(mut sides: [Side; 2]) -> Result<Transport, Fault> {
    let answer = offer(&mut sides)?;
    sides[0].link.finish_upgrade(&answer)?;
    prove(&mut sides)?;
    let [near, far] = &mut sides;
    near.take_reports();
    near.send(b"ping");
    assert_eq!(far.receive(4), b"ping");
    assert_eq!(near.link.transport(), far.link.transport());
    Ok(near.link.transport())
}

fn without_device() -> HostNetwork {
    let verbs = Settings { device: Some("absent".into()), ..Settings::default() };
    HostNetwork::new(NetworkSettings::default().with_verbs(verbs)).unwrap()
}

#[test]
fn the_best_transport_that_both_allow_is_used() {
    let [tcp, verbs, both]: [Transports; 3] = [Tcp.into(), Verbs.into(), [Tcp, Verbs].into()];
    let fabric = Fabric::from_env();
    for (transports, expected) in [
        ([both, both], Ok(Verbs)),
        ([verbs, both], Ok(Verbs)),
        ([both, verbs], Ok(Verbs)),
        ([tcp, both], Ok(Tcp)),
        ([both, tcp], Ok(Tcp)),
        ([tcp, verbs], Err(Fault::Unsupported)),
        ([verbs, tcp], Err(Fault::Unsupported)),
    ] {
        assert_eq!(
            agree(dial(&fabric, [0, 1].map(|side| fabric.network(side)), transports)),
            expected,
            "{transports:?}"
        );
    }
}

#[test]
fn a_side_without_a_device_means_tcp_or_a_clear_error() {
    let (fabric, both) = (Fabric::from_env(), Transports::from([Tcp, Verbs]));
    assert_eq!(agree(dial(&fabric, [without_device(), fabric.network(1)], [both; 2])), Ok(Tcp));
    assert_eq!(agree(dial(&fabric, [fabric.network(0), without_device()], [both; 2])), Ok(Tcp));
    assert_eq!(
        agree(dial(&fabric, [fabric.network(0), without_device()], [Verbs.into(), both])),
        Err(Fault::Unsupported)
    );

    let error =
        without_device().open_port(PortKind::Listener, Some((LOCALHOST, 0).into()), Some(Verbs.into())).unwrap_err();
    assert!(
        error.to_string().starts_with("cannot use verbs: ") && error.to_string().contains("no RDMA device"),
        "{error}"
    );
}

#[test]
fn another_fabric_or_too_little_locked_memory_means_tcp() {
    let device = SoftMlx5::new(Geometry::USUAL);
    let (fabric, both) = (Fabric::Soft(device.clone()), Transports::from([Tcp, Verbs]));
    let roce = without_device();
    roce.verbs.install(LOCALHOST, &soft_adapter(&device, Addressing::RoceV2Ipv4));
    assert_eq!(agree(dial(&fabric, [fabric.network(0), roce], [both; 2])), Ok(Tcp));

    let verbs_only = dial_verbs(&fabric);
    device.limit_registrations(4096);
    assert_eq!(agree(verbs_only), Err(Fault::Unsupported));
    assert_eq!(agree(dial(&fabric, [0, 1].map(|side| fabric.network(side)), [both; 2])), Ok(Tcp));
    assert_eq!(device.objects(), 0);
}

#[test]
fn version_1_of_the_queue_pair_info_is_pinned() {
    let adapter = soft_adapter(&SoftMlx5::new(Geometry::USUAL), Addressing::InfiniBand);
    let info = QueuePairInfo::new(&adapter.port(), 0x12_3456, 0xab_cdef);
    assert_eq!(info.as_bytes(), GOLDEN);
    assert_eq!(QueuePairInfo::parse(&GOLDEN), Ok(info));
}

fn altered(offset: usize, value: u8) -> Vec<u8> {
    let mut info = GOLDEN.to_vec();
    info[offset] = value;
    info
}

#[test]
fn routes_follow_the_addressing_and_limits_are_the_lower() {
    let device = SoftMlx5::new(Geometry::USUAL);
    let route = |info: &[u8], ours| QueuePairInfo::parse(info).unwrap().route_from(&soft_adapter(&device, ours).port());
    let (same_subnet, limits) = route(&altered(3, 2), Addressing::InfiniBand).unwrap();
    assert_eq!((same_subnet.lid, same_subnet.global, same_subnet.number), (9, None, 0x12_3456));
    assert_eq!(limits, Limits { mtu: 2, reads: 16, max_message: 1 << 16 });
    assert!(route(&altered(27, 1), Addressing::InfiniBand).unwrap().0.global.is_some());
    assert_eq!(route(&altered(2, 4), Addressing::RoceV2Ipv6).unwrap().0.global.unwrap().1, GOLDEN[20..]);
    assert!(route(&GOLDEN, Addressing::RoceV1).is_none());
}

#[test]
fn a_bad_offer_or_answer_fails_the_link() {
    let fabric = Fabric::Soft(SoftMlx5::new(Geometry::USUAL));
    let broken = [(3, 0), (3, 6), (4, 0), (11, 1), (15, 1), (19, 0x80)].map(|(at, value)| altered(at, value));
    let short = [&GOLDEN[..16], &[0xff, 0xff, 0, 0], &GOLDEN[20..]].concat();
    let cut = (2..GOLDEN.len()).step_by(11).map(|len| GOLDEN[..len].to_vec());
    let cases = broken.into_iter().chain(cut).chain([short]).map(|info| (info, Fault::Protocol));
    for (info, fault) in cases.chain([(altered(1, 2), Fault::Version), (altered(0, b'?'), Fault::Unsupported)]) {
        let [mut near, mut far] = dial_verbs(&fabric);
        assert_eq!(far.link.answer_upgrade(&info, &mut [0; MAX_UPGRADE]), Err(fault));
        near.link.offer_upgrade(&mut [0; MAX_UPGRADE]);
        assert_eq!(near.link.finish_upgrade(&info), Err(Fault::Protocol));
    }
}
