//! Version 1 of the sends that follow the exchange of queue pairs.

use ringfab_core::link::Link;

use super::harness::{Fabric, LOCALHOST, as_version_1};
use crate::verbs::Outcome;
use crate::verbs::host::Connection;
use crate::verbs::link::Polling;

#[test]
fn version_1_of_the_first_sends_is_pinned() {
    let fabric = Fabric::from_env();
    let networks = [0, 1].map(|side| fabric.network(side));
    let [mut dialler, mut acceptor] = networks.each_ref().map(|network| {
        Connection::new(network.verbs.adapter(LOCALHOST, false).unwrap(), network.verbs.clone()).unwrap()
    });
    acceptor.connect(&as_version_1(dialler.queue_pair_info()), false).unwrap();
    dialler.connect(&as_version_1(acceptor.queue_pair_info()), true).unwrap();
    assert!(dialler.write(&[], &[7; 8200]) == 8200 && dialler.flush());

    let mut next_send = || {
        fabric.until(|| match acceptor.owner.rings.poll().unwrap()? {
            Outcome::Received { len, immediate } => Some((len, immediate)),
            _ => None,
        })
    };
    // The dialler's grant of every credit, and then buffers of 8 KiB.
    assert_eq!([(); 3].map(|()| next_send()), [(0, Some(28)), (8192, Some(0)), (8, Some(0))]);
}
