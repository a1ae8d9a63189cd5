//! The choice of device, port and GID, from a made-up sysfs.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use crate::verbs::Settings;
use crate::verbs::select::{Addressing, Ends, Namespace, Peer, Survey, gid_of, is_rxe, missing_port_in};

struct Sysfs(PathBuf);

impl Sysfs {
    fn new(test: &str) -> Self {
        Self(std::env::temp_dir().join(format!("ringfab-sysfs-{}-{test}", std::process::id())))
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    fn add_port(&self, device: &str, port: u8, state: &str, layer: &str, gids: &[(&str, &str)]) {
        let folder = format!("infiniband/{device}/ports/{port}");
        self.write(&format!("infiniband/{device}/node_type"), "1: CA");
        for (name, text) in [("state", state), ("link_layer", layer), ("lid", "0x2a")] {
            self.write(&format!("{folder}/{name}"), text);
        }
        for (index, (gid, kind)) in gids.iter().enumerate() {
            self.write(&format!("{folder}/gids/{index}"), gid);
            self.write(&format!("{folder}/gid_attrs/types/{index}"), kind);
        }
    }

    fn add_roce(&self, device: &str, gid: &str) {
        let gids =
            [("fe80::1", "IB/RoCE v1"), ("fe80::1", "RoCE v2"), (gid, "IB/RoCE v1"), (gid, "RoCE v2"), ("::", "")];
        self.add_port(device, 1, "4: ACTIVE", "Ethernet", &gids);
    }

    fn choice(&self, settings: &Settings, ip: &str, may_fall_back: bool) -> String {
        let ends = Ends { local: ip.parse().unwrap(), peer: Peer::Unknown, may_fall_back };
        ranking(&Survey::take(&self.0, settings, None), settings, &ends).split(", ").next().unwrap().into()
    }

    /// With default settings, in a namespace that has `eth0` and these addresses in subnets of 256.
    fn ranking(&self, addresses: &[&str], peer: Peer) -> String {
        let addresses: Vec<IpAddr> = addresses.iter().map(|ip| ip.parse().unwrap()).collect();
        let subnets = addresses.iter().map(|&ip| (gid_of(ip), 120)).collect();
        let (namespace, any) = (Namespace { interfaces: vec!["eth0".into()], subnets }, Settings::default());
        let ends = Ends { local: addresses[0], peer, may_fall_back: true };
        ranking(&Survey::take(&self.0, &any, Some(&namespace)), &any, &ends)
    }

    fn set_rate(&self, device: &str, rate: &str) {
        self.write(&format!("infiniband/{device}/ports/1/rate"), &format!("{rate} Gb/sec (4X EDR)"));
    }
}

fn ranking(survey: &Survey, settings: &Settings, ends: &Ends) -> String {
    let ranked = survey.ranked(settings, ends);
    let names = ranked.iter().map(|it| format!("{}:{}:{}", it.source.device, it.source.port, it.source.gid_index));
    if ranked.is_empty() { survey.left_out(&ranked, ends).join("; ") } else { names.collect::<Vec<_>>().join(", ") }
}

impl Drop for Sysfs {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

#[test]
fn roce_follows_the_links_address_unless_told_otherwise() {
    let (sysfs, any) = (Sysfs::new("roce"), Settings::default());
    sysfs.add_roce("mlx5_0", "0000:0000:0000:0000:0000:ffff:c000:0201");
    sysfs.add_roce("mlx5_1", "2001:db8::1");
    assert_eq!(sysfs.choice(&any, "192.0.2.1", true), "mlx5_0:1:3");
    assert_eq!(sysfs.choice(&any, "::ffff:192.0.2.1", true), "mlx5_0:1:3");
    assert_eq!(sysfs.choice(&any, "2001:db8::1", true), "mlx5_1:1:3");
    assert!(sysfs.choice(&any, "192.0.2.9", true).starts_with("mlx5_0 port 1 has neither the address 192.0.2.9"));
    assert_eq!(sysfs.choice(&any, "192.0.2.9", false), "mlx5_0:1:3");
    assert_eq!(
        sysfs.choice(&Settings { device: Some("mlx5_1".into()), ..any.clone() }, "192.0.2.1", true),
        "mlx5_1:1:3"
    );
    assert_eq!(sysfs.choice(&Settings { gid_index: Some(2), ..any }, "192.0.2.1", true), "mlx5_0:1:2");
}

#[test]
fn infiniband_takes_the_first_active_port() {
    let sysfs = Sysfs::new("infiniband");
    let gids = [("fe80::2:c903:0:1", "IB/RoCE v1"), ("fe80::", "")];
    sysfs.add_port("ib0", 1, "1: DOWN", "InfiniBand", &gids);
    sysfs.add_port("ib0", 2, "4: ACTIVE", "InfiniBand", &gids);
    let source = Survey::take(&sysfs.0, &Settings::default(), None).candidates.remove(0).source;
    assert_eq!((source.port, source.gid_index, source.lid, source.addressing), (2, 0, 42, Addressing::InfiniBand));
}

#[test]
fn a_named_port_is_missed_only_where_there_are_devices() {
    let (sysfs, any) = (Sysfs::new("missing"), Settings::default());
    let missing =
        |device: &str, port| missing_port_in(&sysfs.0, &Settings { device: Some(device.into()), port, ..any.clone() });
    assert_eq!(missing("ib1", None), None);
    sysfs.add_port("ib0", 1, "1: DOWN", "InfiniBand", &[]);
    assert_eq!(missing_port_in(&sysfs.0, &any), None);
    sysfs.add_port("ib0", 2, "4: ACTIVE", "InfiniBand", &[("fe80::2:c903:0:1", "")]);
    assert_eq!(missing("ib0", None), None);
    assert_eq!(missing("ib0", Some(1)).unwrap(), "ib0 port 1 is DOWN");
    assert_eq!(missing("ib1", None).unwrap(), "there is no RDMA device `ib1`; this host has ib0");
}

#[test]
fn the_fastest_port_is_first_and_infiniband_wins_a_tie() {
    let sysfs = Sysfs::new("rates");
    sysfs.add_roce("eth", "::ffff:192.0.2.1");
    for (device, rate) in [("ib0", "2.5"), ("ib1", "100")] {
        sysfs.add_port(device, 1, "4: ACTIVE", "InfiniBand", &[("fe80::2:c903:0:1", "")]);
        sysfs.set_rate(device, rate);
    }
    for (rate, order) in [("25", "ib1:1:0, eth:1:3"), ("100", "ib1:1:0, eth:1:3"), ("400", "eth:1:3, ib1:1:0")] {
        sysfs.set_rate("eth", rate);
        assert_eq!(sysfs.ranking(&["192.0.2.1"], Peer::Unknown), format!("{order}, ib0:1:0"));
    }
}

#[test]
fn the_gid_suits_the_peer() {
    let (sysfs, own) = (Sysfs::new("peers"), ["192.0.2.1", "198.51.100.1", "203.0.113.1"]);
    let gids = [("::ffff:192.0.2.1", "RoCE v2"), ("::ffff:198.51.100.1", "RoCE v2")];
    sysfs.add_port("a", 1, "4: ACTIVE", "Ethernet", &gids);
    sysfs.add_roce("b", "::ffff:203.0.113.1");
    sysfs.set_rate("a", "100");
    let at = |ip: &str| sysfs.ranking(&own, Peer::At(ip.parse().unwrap()));
    assert_eq!([at("10.0.0.2"), at("198.51.100.2"), at("203.0.113.2")], ["a:1:0", "a:1:1", "a:1:0, b:1:3"]);

    let offered = |kind: Addressing, gid: &str| sysfs.ranking(&own, Peer::Offering(kind as u8, gid.parse().unwrap()));
    assert!(offered(Addressing::InfiniBand, "fe80::9").starts_with("the peer's port is addressed in another way"));
    for (device, gid) in [("ib0", "fec0:0:0:1::1"), ("ib1", "fec0:0:0:2::1")] {
        sysfs.add_port(device, 1, "4: ACTIVE", "InfiniBand", &[(gid, "")]);
        sysfs.set_rate(device, "400");
    }
    assert_eq!(offered(Addressing::RoceV2Ipv4, "::ffff:203.0.113.2"), "b:1:3, a:1:0");
    assert_eq!(offered(Addressing::RoceV1, "::ffff:203.0.113.2"), "b:1:2");
    assert_eq!(offered(Addressing::InfiniBand, "fec0:0:0:2::9"), "ib1:1:0, ib0:1:0");
}

#[test]
fn the_gids_of_other_namespaces_are_left_out() {
    let sysfs = Sysfs::new("namespaces");
    let own = "::ffff:192.0.2.1";
    let gids = [("::ffff:192.0.2.7", "RoCE v2"), (own, ""), (own, "RoCE v2"), ("fe80::1", "RoCE v2")];
    sysfs.add_port("a", 1, "4: ACTIVE", "Ethernet", &gids);
    let set_interface = |index, name| sysfs.write(&format!("infiniband/a/ports/1/gid_attrs/ndevs/{index}"), name);
    (2..4).for_each(|index| set_interface(index, "elsewhere"));
    let ranking = || sysfs.ranking(&["192.0.2.1"], Peer::At([192, 0, 2, 2].into()));
    assert_eq!(ranking(), "a port 1 has no GID in this network namespace");
    set_interface(2, "eth0");
    assert_eq!(ranking(), "a:1:2");
}

#[test]
fn each_refusal_says_why() {
    let (sysfs, any) = (Sysfs::new("refusals"), Settings::default);
    let ends = Ends { local: [192, 0, 2, 1].into(), peer: Peer::Unknown, may_fall_back: false };
    let why = |settings: Settings| ranking(&Survey::take(&sysfs.0, &settings, None), &settings, &ends);
    assert!(why(any()).starts_with("this host has no RDMA device"));
    sysfs.add_port("ib0", 1, "1: DOWN", "InfiniBand", &[]);
    sysfs.write("infiniband/siw0/node_type", "4: RNIC");
    assert_eq!(why(any()), "ib0 port 1 is DOWN; siw0 is neither InfiniBand nor RoCE");
    sysfs.add_roce("rxe0", "::ffff:192.0.2.1");
    let rxe = || Settings { device: Some("rxe0".into()), ..any() };
    assert_eq!(why(Settings { port: Some(2), ..rxe() }), "rxe0 has no port 2");
    assert_eq!(why(Settings { gid_index: Some(4), ..rxe() }), "rxe0 port 1 has no GID 4 in this network namespace");
    let absent = Settings { device: Some("../x".into()), ..any() };
    assert_eq!(why(absent), "there is no RDMA device `../x`; this host has ib0, rxe0, siw0");
}

#[test]
fn only_soft_roce_with_known_rings_is_mapped() {
    let sysfs = Sysfs::new("rxe");
    sysfs.write("infiniband_verbs/uverbs3/ibdev", "soft");
    sysfs.write("infiniband_verbs/uverbs3/abi_version", "2");
    sysfs.write("infiniband/soft/node_desc", "rxe");
    assert!(!is_rxe(&sysfs.0, "soft"));
    sysfs.write("infiniband/soft/parent", "eth0");
    assert!(is_rxe(&sysfs.0, "soft"));
    sysfs.write("infiniband_verbs/uverbs3/abi_version", "3");
    assert!(!is_rxe(&sysfs.0, "soft"));
}
