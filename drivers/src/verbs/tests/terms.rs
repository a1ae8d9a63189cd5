//! Partition keys, service levels, traffic classes, route headers and a port's own limits.

use std::sync::Arc;

use ringfab_core::link::Transport::{Tcp, Verbs};
use ringfab_core::link::{Link, MAX_UPGRADE};

use super::handshake::agree;
use super::harness::{LOCALHOST, dial, soft_adapter};
use super::proof::{either, soft};
use super::soft_mlx5::SoftMlx5;
use crate::verbs::domain::Adapter;
use crate::verbs::{Addressing, Limits, Partition, Settings};
use crate::{HostNetwork, NetworkSettings};

fn network_on(adapter: &Arc<Adapter>, settings: Settings, table: &[u16]) -> HostNetwork {
    let network = HostNetwork::new(NetworkSettings::default().with_verbs(settings)).unwrap();
    network.verbs.install(LOCALHOST, adapter);
    network.verbs.ways.key_table.set(table.to_vec()).unwrap();
    network
}

fn network(device: &Arc<SoftMlx5>, table: &[u16], partition: Option<Partition>) -> HostNetwork {
    network_on(&soft_adapter(device, Addressing::InfiniBand), Settings { partition, ..Settings::default() }, table)
}

/// The indices of the dialler's key and the acceptor's, or `None` if they stay on TCP.
fn indices(tables: [&[u16]; 2], partitions: [Option<Partition>; 2]) -> Option<[u16; 2]> {
    let (device, fabric) = soft();
    let networks = [0, 1].map(|side| network(&device, tables[side], partitions[side]));
    let is_verbs = agree(dial(&fabric, networks, either())).unwrap() == Verbs;
    is_verbs.then(|| [1, 0].map(|step| device.routes()[step].pkey_index))
}

#[test]
fn partition_keys_are_matched_by_value() {
    let by_default = |dialler: &[u16], acceptor: &[u16]| indices([dialler, acceptor], [None; 2]);
    assert_eq!(by_default(&[0x7fff, 0x8001], &[0x7fff, 0, 0x8001]), Some([1, 2]));
    assert_eq!(by_default(&[0x8001, 0x8002], &[0x8002, 0x8001]), Some([0, 1]));
    assert_eq!(by_default(&[0x8001, 0x8002], &[0x8002]), Some([1, 0]));
    assert_eq!(by_default(&[0x8002], &[0x8001, 0x8002]), Some([0, 1]));
    assert_eq!(by_default(&[0x7fff], &[0x8001, 0xffff]), Some([0, 1]));
    assert_eq!(by_default(&[0x7fff], &[0x7fff]), None);
    assert_eq!(by_default(&[0x8001], &[0x8002]), None);
    assert_eq!(by_default(&[0, 0x8000], &[0xffff]), None);
}

#[test]
fn a_named_partition_is_the_only_one_used() {
    let tables: [&[u16]; 2] = [&[0xffff, 0x8001, 0x8002], &[0xffff, 0x8002, 0x8001]];
    let [key, index, absent] = [Partition::Key(1), Partition::Index(1), Partition::Key(0x8003)].map(Some);
    assert_eq!(indices(tables, [key, None]), Some([1, 2]));
    assert_eq!(indices(tables, [None, index]), Some([2, 1]));
    assert_eq!(indices(tables, [key, index]), None);
    assert_eq!(indices(tables, [absent, None]), None);

    let why = network(&soft().0, &[0xffff], absent).verbs.probe(LOCALHOST, true).unwrap_err();
    assert!(why.contains("no partition key 0x8003; it has 0xffff at index 0"), "{why}");
}

#[test]
fn both_sides_send_a_route_header_if_either_port_requires_it() {
    for required in [[false, false], [true, false], [false, true]] {
        let (device, fabric) = soft();
        let settings = Settings { service_level: 3, traffic_class: 106, ..Settings::default() };
        let networks = required.map(|is_required| {
            device.require_grh(is_required);
            let network = network_on(&soft_adapter(&device, Addressing::InfiniBand), settings.clone(), &[0xffff]);
            network.verbs.probe(LOCALHOST, true).unwrap();
            network
        });
        assert_eq!(agree(dial(&fabric, networks, either())), Ok(Verbs));
        let expected = if required.contains(&true) { (1, 3, 106) } else { (0, 3, 0) };
        let routes = device.routes();
        assert_eq!(
            [0, 1].map(|step| routes[step].dest).map(|to| (to.is_global, to.sl, to.traffic_class)),
            [expected; 2]
        );
    }
}

#[test]
fn an_unknown_longest_message_is_served_and_unusable_limits_mean_tcp() {
    let usual = Limits { mtu: 3, reads: 1, max_message: 1 << 31 };
    for (limits, transport) in [
        (usual, Verbs),
        (Limits { max_message: 0, ..usual }, Verbs),
        (Limits { max_message: 4096, ..usual }, Tcp),
        (Limits { mtu: 0, ..usual }, Tcp),
        (Limits { reads: 0, ..usual }, Tcp),
    ] {
        let (device, fabric) = soft();
        let adapter =
            Arc::new(Adapter { limits, ..Arc::into_inner(soft_adapter(&device, Addressing::InfiniBand)).unwrap() });
        let odd = || network_on(&adapter, Settings::default(), &[0xffff]);
        for networks in [[odd(), odd()], [odd(), fabric.network(1)], [fabric.network(0), odd()]] {
            assert_eq!(agree(dial(&fabric, networks, either())), Ok(transport), "{limits:?}");
        }
    }
}

#[test]
fn the_flags_and_terms_of_the_proof_are_pinned() {
    let (device, fabric) = soft();
    device.require_grh(true);
    let networks = [(); 2].map(|()| network(&device, &[0x8123], None));
    let [mut near, mut far] = dial(&fabric, networks, [Verbs.into(), either()[1]]);
    let (mut offer, mut answer) = ([0; MAX_UPGRADE], [0; MAX_UPGRADE]);
    assert_eq!(near.link.offer_upgrade(&mut offer), 36);
    assert_eq!((offer[5] & 0x39, &offer[12..14]), (0x39, &[0x23, 0x81][..]));
    assert_eq!(far.link.answer_upgrade(&offer[..36], &mut answer), Ok(62));
    assert_eq!((answer[5] & 0x39, &answer[60..62]), (0x09, &[0x23, 0x81][..]));
    let [source, sink] = [36, 44].map(|at| u64::from_le_bytes(answer[at..at + 8].try_into().unwrap()));
    let [source_key, sink_key] = [52, 56].map(|at| u32::from_le_bytes(answer[at..at + 4].try_into().unwrap()));
    assert_eq!((sink - source, sink_key - source_key), (crate::verbs::device::fork::page_size() as u64, 1));

    // A side that has not finished the handshake reads the socket, and so sees the verdict.
    near.link.finish_upgrade(&answer[..62]).unwrap();
    fabric.until(|| (near.link.fetch().is_ok() && !near.link.is_upgrading()).then_some(()));
    assert_eq!(far.receive(1), b"Y");
}
