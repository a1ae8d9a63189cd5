//! Which address an endpoint takes on hosts of each shape, and which its connections leave from.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::mpsc;

use ringfab_core::link::Transport::Tcp;
use ringfab_drivers::{NetworkSettings, PortKind};

use crate::support::*;
use crate::{ip, isolate, on_thread};

/// An interface with a carrier and these addresses. Its cable ends at `NAME-end`.
fn card(name: &str, addresses: &[&str]) {
    ip(&format!("link add {name} type veth peer name {name}-end"));
    ip(&format!("link set {name}-end up"));
    bring_up(name, addresses);
}

fn bring_up(name: &str, addresses: &[&str]) {
    for address in addresses {
        ip(&format!("address add dev {name} {address}{}", if address.contains("::") { " nodad" } else { "" }));
    }
    ip(&format!("link set {name} up"));
}

/// A bridge with one running container.
fn bridge(name: &str, address: &str) {
    ip(&format!("link add {name} type bridge"));
    card(&format!("v{name}"), &[]);
    ip(&format!("link set v{name} master {name}"));
    bring_up(name, &[address]);
}

fn order(settings: &NetworkSettings) -> String {
    let all = settings.addresses().unwrap();
    all.iter().map(|address| format!("{}={}", address.interface, address.ip)).collect::<Vec<_>>().join(" ")
}

fn node(address: Option<SocketAddr>) -> Node {
    Node::open(NetworkSettings::default().with_transports(Tcp), PortKind::Listener, address)
}

fn at(ip: &str) -> SocketAddr {
    SocketAddr::new(ip.parse().unwrap(), 0)
}

fn default_address() -> String {
    node(None).name().ip().to_string()
}

#[test]
fn addresses_that_stay_on_the_host_come_last_with_or_without_a_default_route() {
    isolate();
    ip("address add 10.96.0.10/32 dev lo");
    card("usb0", &["169.254.3.1/24"]);
    bridge("docker0", "172.17.0.1/16");
    bridge("pods", "172.18.0.1/16");
    card("eth0", &["fd00::1/64", "10.1.0.1/24"]);
    card("eth1", &["10.2.0.1/24"]);
    let last = "usb0=169.254.3.1 lo=10.96.0.10 docker0=172.17.0.1 pods=172.18.0.1 lo=127.0.0.1 lo=::1";
    assert_eq!(order(&NetworkSettings::default()), format!("eth0=10.1.0.1 eth1=10.2.0.1 eth0=fd00::1 {last}"));
    ip("route add default via 10.1.0.254");
    assert_eq!(order(&NetworkSettings::default()), format!("eth0=10.1.0.1 eth0=fd00::1 eth1=10.2.0.1 {last}"));
    assert_eq!(node(Some(at("0.0.0.0"))).name().ip(), at("10.1.0.1").ip());
}

#[test]
fn a_virtual_machines_way_out_gives_way_to_a_network_that_peers_share() {
    isolate();
    bridge("docker0", "172.17.0.1/16");
    card("eth0", &["10.0.2.15/24"]);
    ip("route add default via 10.0.2.2");
    assert_eq!(default_address(), "10.0.2.15");
    card("eth1", &["192.168.56.10/24"]);
    assert_eq!(default_address(), "192.168.56.10");
}

#[test]
fn the_routes_decide_between_networks() {
    isolate();
    card("eth0", &["10.1.0.1/24"]);
    card("eth1", &["10.2.0.1/24", "10.2.0.2/24"]);
    ip("address add 10.7.0.1/32 dev lo");
    for (route, expected) in [
        ("10.50.0.0/16 via 10.2.0.254", "10.2.0.1"),
        ("default via 10.1.0.254 metric 40", "10.1.0.1"),
        ("default via 10.2.0.254 metric 30", "10.2.0.1"),
        ("default via 10.2.0.254 metric 20 src 10.2.0.2", "10.2.0.2"),
        ("default via 10.2.0.254 metric 10 src 10.7.0.1", "10.7.0.1"),
    ] {
        ip(&format!("route add {route}"));
        assert_eq!(default_address(), expected, "{route}");
    }
}

#[test]
fn an_interface_that_is_down_or_has_no_carrier_is_passed_over() {
    isolate();
    for number in 0..4 {
        card(&format!("eth{number}"), &[&format!("10.{number}.0.1/24")]);
    }
    ip("route add default via 10.1.0.254 metric 1");
    ip("route add default via 10.3.0.254 metric 2");
    ip("link set eth0 down");
    ip("link set eth1-end down");
    assert_eq!(order(&NetworkSettings::default()), "eth3=10.3.0.1 eth2=10.2.0.1 lo=127.0.0.1 lo=::1");
}

#[test]
fn a_host_that_routes_only_ipv6_takes_an_address_that_will_last() {
    isolate();
    bridge("docker0", "172.17.0.1/16");
    card("eth1", &["fd01::1/64"]);
    card("eth0", &[]);
    let set = |name, value| std::fs::write(format!("/proc/sys/net/ipv6/conf/eth0/{name}"), value).unwrap();
    set("use_tempaddr", "2");
    set("accept_dad", "0");
    bring_up("eth0", &["2001:db8::1/64 mngtmpaddr", "2001:db8::2/64 preferred_lft 0"]);
    ip("-6 route add default via 2001:db8::fe");
    let passing = || {
        let all = NetworkSettings::default().addresses().unwrap();
        all.iter().filter(|address| address.reason.contains("temporary")).count()
    };
    // The kernel makes the temporary address in the background.
    let deadline = std::time::Instant::now() + PATIENCE;
    while passing() < 2 {
        assert!(std::time::Instant::now() < deadline, "{}", order(&NetworkSettings::default()));
        std::thread::yield_now();
    }
    set("accept_dad", "1");
    set("dad_transmits", "1000");
    ip("address add 2001:db8::3/64 dev eth0");
    let order = order(&NetworkSettings::default());
    assert!(order.starts_with("eth0=2001:db8::1 eth1=fd01::1 eth0=") && !order.contains("db8::3 "), "{order}");
    assert_eq!(default_address(), "2001:db8::1");
}

#[test]
fn a_list_overrules_the_routes_and_no_match_lists_what_there_is() {
    isolate();
    bridge("docker0", "172.17.0.1/16");
    card("eth0", &["10.1.0.1/24", "10.3.0.1/24 label eth0:1"]);
    card("ib0", &["10.2.0.1/24"]);
    ip("route add default via 10.1.0.254");
    let with = |text: &str| NetworkSettings::default().with_interface(text.parse().unwrap());
    assert_eq!(order(&with("eno1,ib0,eth0")), "ib0=10.2.0.1 eth0=10.1.0.1");
    assert_eq!(order(&with("^docker0,lo")), "eth0=10.1.0.1 eth0:1=10.3.0.1 ib0=10.2.0.1");
    let error = with("ib1").addresses().unwrap_err().to_string();
    assert!(error.contains("`ib1`") && error.contains("ib0 10.2.0.1/24"), "{error}");
}

/// Moves the far end of `eth0` to another host, sets that up, and returns its listener.
fn other_host(address: &str, routes: &[&str]) -> TcpListener {
    let ((tell_thread, thread), (tell_moved, moved)) = (mpsc::channel(), mpsc::channel());
    std::thread::scope(|scope| {
        let host = scope.spawn(move || {
            isolate();
            tell_thread.send(rustix::thread::gettid().as_raw_nonzero()).unwrap();
            moved.recv_timeout(PATIENCE).unwrap();
            bring_up("eth0-end", &[address]);
            routes.iter().for_each(|route| ip(&format!("route add {route} dev eth0-end")));
            TcpListener::bind(at(address.split('/').next().unwrap())).unwrap()
        });
        ip(&format!("link set eth0-end netns {}", thread.recv().unwrap()));
        tell_moved.send(()).unwrap();
        host.join().unwrap()
    })
}

fn source_seen(from: Node, listener: &TcpListener) -> IpAddr {
    from.dial(listener.local_addr().unwrap()).say(b"hello");
    listener.accept().unwrap().1.ip()
}

#[test]
fn a_connection_leaves_from_the_endpoints_own_address() {
    let by_source = ["route add 10.3.0.0/24 dev eth0 table 7", "rule add from 10.2.0.1 table 7"];
    for (own_routes, far_routes) in [
        (&["route add 10.3.0.0/24 dev eth0"][..], &["10.1.0.0/24", "10.2.0.0/24"][..]),
        (&["route add 10.3.0.0/24 dev eth0"], &["10.2.0.0/24"]),
        (&by_source, &["10.2.0.0/24"]),
    ] {
        on_thread(|| {
            isolate();
            card("eth0", &["10.1.0.1/24", "10.2.0.1/24"]);
            let listener = other_host("10.3.0.2/24", far_routes);
            own_routes.iter().for_each(|route| ip(route));
            assert_eq!(source_seen(node(Some(at("10.2.0.1"))), &listener), at("10.2.0.1").ip());
        });
    }
}

#[test]
fn an_ipv6_connection_does_so_too() {
    isolate();
    card("eth0", &["fd00::1/64", "fd00::2/64"]);
    let listener = other_host("fd00::9/64", &[]);
    for own in ["fd00::1", "fd00::2"] {
        assert_eq!(source_seen(node(Some(at(own))), &listener), at(own).ip());
    }
}

#[test]
fn the_routes_choose_where_the_endpoints_address_would_not_reach() {
    isolate();
    card("eth0", &["10.1.0.1/24", "fd00::1/64"]);
    card("eth1", &["10.2.0.1/24", "169.254.3.1/24", "10.4.0.1/24"]);
    ip("route add default via 10.2.0.254");
    let listener = other_host("10.1.0.2/24", &[]);
    for own in ["127.0.0.1", "::1", "0.0.0.0", "::", "fd00::1", "169.254.3.1"] {
        assert_eq!(source_seen(node(Some(at(own))), &listener), at("10.1.0.1").ip(), "{own}");
    }
    let bereft = node(Some(at("10.4.0.1")));
    ip("address del 10.4.0.1/24 dev eth1");
    assert_eq!(source_seen(bereft, &listener), at("10.1.0.1").ip());
    let nearby = TcpListener::bind("127.0.0.1:0").unwrap();
    assert!(source_seen(node(Some(at("10.1.0.1"))), &nearby).is_loopback());
}

#[test]
fn only_the_default_address_gives_way_on_the_subnet_of_another_interface() {
    isolate();
    card("eth0", &["10.1.0.1/24"]);
    card("eth1", &["10.2.0.1/24"]);
    card("eth2", &["10.4.0.1/24"]);
    ip("route add default via 10.2.0.254");
    let listener = other_host("10.1.0.2/24", &["10.4.0.0/24"]);
    for own in [None, Some(at("10.2.0.1"))] {
        assert_eq!(source_seen(node(own), &listener), at("10.1.0.1").ip());
    }
    assert_eq!(source_seen(node(Some(at("10.4.0.1"))), &listener), at("10.4.0.1").ip());
}

#[test]
fn links_to_many_peers_share_their_ports() {
    isolate();
    card("eth0", &["10.1.0.1/24"]);
    let mut node = node("10.1.0.1:7000".parse().ok());
    let peers: Vec<_> = (0..16).map(|_| TcpListener::bind("10.1.0.1:0").unwrap()).collect();
    std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", "20000 20001").unwrap();
    let links: Vec<_> = peers.iter().map(|peer| node.try_dial(peer.local_addr().unwrap()).unwrap()).collect();
    assert!(peers.iter().all(|peer| peer.accept().unwrap().1.port() <= 20001));
    drop(links);
}
