//! The budget, and receives that nothing can match, through the safe API.

use ringfab::{Buffer, Error, Fault};

use crate::room::{builder, driven, idle_peer};
use crate::support::{PATIENCE, on_each_transport};

#[test]
fn a_matched_message_passes_a_hundred_thousand_others() {
    const COUNT: u64 = 100_000;
    on_each_transport(|transport| {
        let [sender, receiver] = [(); 2].map(|()| driven(builder(transport)));
        let to = sender.insert(receiver.name()).unwrap();
        (0..COUNT).for_each(|number| sender.inject(to, &number.to_le_bytes()).tag(1).post(PATIENCE).unwrap());
        sender.inject(to, b"last").tag(2).post(PATIENCE).unwrap();
        assert_eq!(receiver.receive(Buffer::zeroed(8)).tag(2).wait(PATIENCE).unwrap().bytes(), b"last");
        for number in 0..COUNT {
            let message = receiver.receive(Buffer::zeroed(8)).tag(1).wait(PATIENCE).unwrap();
            assert_eq!(message.bytes(), number.to_le_bytes());
        }
    });
}

#[test]
fn a_directed_receive_after_its_peer_died_fails() {
    on_each_transport(|transport| {
        let endpoint = driven(builder(transport));
        let (peer, address) = idle_peer(&endpoint, transport);
        drop(peer);
        // The first may be posted before the news comes, and the others are not.
        for _ in 0..3 {
            let failed = endpoint.receive(Buffer::new()).from(address).wait(PATIENCE).unwrap_err();
            assert!(
                matches!(failed.error(), Error::Fault(Fault::Closed | Fault::Reset | Fault::Refused)),
                "{failed:?}"
            );
        }
    });
}

#[test]
fn a_receive_after_a_shutdown_ends() {
    on_each_transport(|transport| {
        let [sender, receiver] = [(); 2].map(|()| driven(builder(transport)));
        let to = sender.insert(receiver.name()).unwrap();
        [1, 2].into_iter().for_each(|tag| sender.inject(to, b"early").tag(tag).post(PATIENCE).unwrap());
        receiver.receive(Buffer::zeroed(8)).tag(2).wait(PATIENCE).unwrap();
        receiver.shutdown().unwrap();
        assert_eq!(receiver.receive(Buffer::zeroed(8)).tag(1).wait(PATIENCE).unwrap().bytes(), b"early");
        let failed = receiver.receive(Buffer::new()).tag(1).wait(PATIENCE).unwrap_err();
        assert!(matches!(failed.error(), Error::Fault(Fault::Closed)), "{failed:?}");
    });
}
