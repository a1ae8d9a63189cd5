//! One message of over 4 GiB, on each transport: no length or offset on its way is cut to 32 bits.

use std::time::Duration;

use ringfab::{Buffer, Domain, Progress, Transport};

const LEN: usize = (4 << 30) + (1 << 20) + 123;
const PATIENCE: Duration = Duration::from_secs(600);

/// Marks spread over the message. The sender's other pages are never written, and so take no memory.
fn marks(seed: u64) -> impl Iterator<Item = (usize, [u8; 8])> {
    let places = (0..LEN - 16).step_by((1 << 20) - 9).chain([(4 << 30) - 4, LEN - 8]);
    places.map(move |at| (at, (at as u64 ^ seed << 56).to_le_bytes()))
}

#[test]
fn over_four_gibibytes_arrive_in_place() {
    let (mut outgoing, mut incoming) = (Buffer::zeroed(LEN), Buffer::zeroed(LEN + 100));
    for (seed, transport) in (1..).zip([Transport::Shm, Transport::Tcp]) {
        let open = || {
            let domain = Domain::builder().transports(transport).progress(Progress::Thread).open().unwrap();
            domain.endpoint().bind(([127, 0, 0, 1], 0)).open().unwrap()
        };
        let (sender, receiver) = (open(), open());
        marks(seed).for_each(|(at, mark)| outgoing[at..at + 8].copy_from_slice(&mark));
        receiver.receive(incoming).tag(seed).try_post(0).unwrap();
        let peer = sender.insert(receiver.name()).unwrap();
        outgoing = sender.send(peer, outgoing).tag(seed).wait(PATIENCE).unwrap().into_buffer();
        let received = receiver.receive_queue().read(PATIENCE).unwrap().into_result().unwrap();
        assert_eq!((received.len(), sender.peer_transport(peer)), (LEN, Some(transport)));
        incoming = received.into_buffer();
        assert!(incoming[..] == outgoing[..], "over {transport}");
    }
}
