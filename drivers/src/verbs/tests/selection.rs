//! The choice of device, port and GID, from a made-up sysfs.

use std::fs;
use std::path::PathBuf;

use crate::verbs::Settings;
use crate::verbs::select::{Addressing, choose, rxe_file};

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
        let source = choose(&self.0, settings, ip.parse().unwrap(), may_fall_back);
        source.map_or_else(|why| why, |source| format!("{}:{}:{}", source.device, source.port, source.gid_index))
    }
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
    assert!(sysfs.choice(&any, "192.0.2.9", true).starts_with("no RoCE port has the address 192.0.2.9"));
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
    let source = choose(&sysfs.0, &Settings::default(), [192, 0, 2, 1].into(), true).unwrap();
    assert_eq!((source.port, source.gid_index, source.lid, source.addressing), (2, 0, 42, Addressing::InfiniBand));
}

#[test]
fn each_refusal_says_why() {
    let (sysfs, any) = (Sysfs::new("refusals"), Settings::default);
    let why = |settings: Settings| sysfs.choice(&settings, "192.0.2.1", false);
    assert!(why(any()).starts_with("this host has no RDMA device"));
    sysfs.add_port("ib0", 1, "1: DOWN", "InfiniBand", &[]);
    sysfs.write("infiniband/siw0/node_type", "4: RNIC");
    assert_eq!(why(any()), "ib0 port 1 is DOWN; siw0 is neither InfiniBand nor RoCE");
    sysfs.add_roce("rxe0", "::ffff:192.0.2.1");
    let rxe = || Settings { device: Some("rxe0".into()), ..any() };
    assert_eq!(why(Settings { port: Some(2), ..rxe() }), "rxe0 has no port 2");
    assert_eq!(why(Settings { gid_index: Some(4), ..rxe() }), "rxe0 port 1 has no GID 4");
    let absent = Settings { device: Some("../x".into()), ..any() };
    assert_eq!(why(absent), "there is no RDMA device `../x`; this host has ib0, rxe0, siw0");
}

#[test]
fn only_soft_roce_with_known_rings_is_mapped() {
    let sysfs = Sysfs::new("rxe");
    sysfs.write("infiniband_verbs/uverbs3/ibdev", "soft");
    sysfs.write("infiniband_verbs/uverbs3/abi_version", "2");
    sysfs.write("infiniband/soft/node_desc", "rxe");
    assert_eq!(rxe_file(&sysfs.0, "soft"), None);
    sysfs.write("infiniband/soft/parent", "eth0");
    assert_eq!(rxe_file(&sysfs.0, "soft"), Some("/dev/infiniband/uverbs3".into()));
    sysfs.write("infiniband_verbs/uverbs3/abi_version", "3");
    assert_eq!(rxe_file(&sysfs.0, "soft"), None);
}
