use ringfab::raw::{Capabilities, Domain, EndpointConfig, EndpointKind, Hints, Transport, discover};

fn on_loopback(change: impl FnOnce(&mut Hints)) -> Hints {
    let mut hints = Hints::default();
    hints.interface = Some("127.0.0.0/8".parse().unwrap());
    change(&mut hints);
    hints
}

#[test]
fn every_configuration_on_offer_opens() {
    let offers = discover(&on_loopback(|_| {})).unwrap();
    let kinds: Vec<_> = offers.iter().map(|info| info.kind).collect();
    assert_eq!(kinds, [EndpointKind::Reliable, EndpointKind::Connected, EndpointKind::Datagram]);
    for info in offers {
        let mut config = EndpointConfig::new(info.kind);
        (config.address, config.transports) = (Some((info.address, 0).into()), Some(info.transports));
        config.lanes = info.max_lanes;
        assert_eq!(Domain::builder().open().unwrap().endpoint(config).unwrap().name().ip(), info.address);
    }
}

#[test]
fn hints_narrow_the_offer() {
    let offers = discover(&on_loopback(|hints| {
        hints.transports = Some(Transport::Shm.into());
        hints.capabilities = Capabilities::DIRECTED_RECEIVE;
    }));
    let [only] = &offers.unwrap()[..] else { panic!("one configuration should be left") };
    assert!(only.to_string().starts_with("reliable endpoint at 127.0.0.1 (lo) over shm\n"), "{only}");
}

#[test]
fn a_miss_names_the_hint_and_what_is_on_offer() {
    let datagram = |change: fn(&mut Hints)| {
        on_loopback(|hints| {
            hints.kind = Some(EndpointKind::Datagram);
            change(hints);
        })
    };
    let cases = [
        (datagram(|hints| hints.capabilities = Capabilities::RMA), "capabilities", "messages, remote-data"),
        (datagram(|hints| hints.message_size = 1 << 20), "message_size", "65480"),
        (datagram(|hints| hints.lanes = 2), "lanes", "1"),
        (datagram(|hints| hints.transports = Some(Transport::Tcp.into())), "transports", "udp"),
        (on_loopback(|hints| hints.kind = Some(EndpointKind::Listener)), "kind", "reliable; or connected"),
        (on_loopback(|hints| hints.inject_size = 1 << 20), "inject_size", "4096"),
        (on_loopback(|hints| hints.transports = Some(Transport::Window.into())), "transports", "not window (it needs"),
        (on_loopback(|hints| hints.interface = "nosuch0".parse().ok()), "interface", "lo (127.0.0.1/8)"),
    ];
    for (hints, hint, offered) in cases {
        let miss = discover(&hints).unwrap_err();
        assert!(miss.hint == hint && miss.offered.contains(offered), "{miss}");
    }
}
