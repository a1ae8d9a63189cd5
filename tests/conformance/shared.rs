//! Receives, queues and counters shared by many endpoints, and endpoints with several lanes.

use ringfab::{Buffer, Fault};

use crate::world::{Go, LONG, World, any_port, assert_pattern, pattern};

crate::cases! {
    LINKED: endpoints_share_receives_and_a_queue, a_shared_receive_can_be_cancelled;
    RELIABLE: lanes_have_their_own_receives_and_queues;
}

fn endpoints_share_receives_and_a_queue(world: &World) {
    let (near, far) = (world.parts(), world.parts());
    let shared = far.domain.shared_receiver(&far.queue).unwrap();
    let link = || world.link_up((&near, near.endpoint()), (&far, far.endpoint().shared_receiver(&shared)));
    let mut links = vec![link(), link(), link()];
    for len in [9, LONG] {
        // One message finds a receive, and two wait for theirs.
        shared.receive(Buffer::zeroed(len)).ignore(!0).go(0);
        for (tag, ((sender, peer), _)) in (0..).zip(&links) {
            sender.send(*peer, pattern(len, tag)).tag(tag).go(tag);
        }
        world.settle();
        (1..3).for_each(|context| _ = shared.receive(Buffer::zeroed(len)).ignore(!0).go(context));
        let received = world.successes(&far, 3);
        received.iter().for_each(|message| assert_pattern(message.bytes(), len, message.tag()));
        assert_eq!(received.iter().map(|message| 1 << message.tag()).sum::<u32>(), 0b111);
        world.successes(&near, 3);
    }
    assert_eq!((near.sends.value(), far.receives.value()), (6, 6));

    // A posted receive outlives the endpoint through which it was posted.
    let (_, (closing, _)) = links.remove(0);
    closing.receive(Buffer::zeroed(8)).go(7);
    drop(closing);
    let ((sender, peer), _) = &links[0];
    sender.send(*peer, "kept").go(0);
    assert_eq!(world.success(&far, 7).bytes(), b"kept");
}

fn a_shared_receive_can_be_cancelled(world: &World) {
    let (near, far) = (world.parts(), world.parts());
    let shared = far.domain.shared_receiver(&far.queue).unwrap();
    let _link = world.link_up((&near, near.endpoint()), (&far, far.endpoint().shared_receiver(&shared)));
    assert!(shared.cancel(shared.receive(Buffer::zeroed(13)).go(1)));
    assert_eq!(world.failure(&far, 1, Fault::Canceled).into_buffer().capacity(), 13);
}

fn lanes_have_their_own_receives_and_queues(world: &World) {
    let open = || world.parts().domain.endpoint().bind(any_port()).open_scalable(3).unwrap();
    let (near, far) = (open(), open());
    assert!(far.iter().all(|lane| lane.name() == far[0].name()));
    let peer = near[0].insert(far[0].name()).unwrap();
    for (from, to) in [(0, 2), (2, 1), (1, 0)] {
        near[from].send(peer, pattern(LONG, to as u64)).lane(to).go(from as u64);
    }
    for (number, lane) in (0..).zip(&far) {
        lane.receive(Buffer::zeroed(LONG)).go(number);
        assert_pattern(world.next(lane.receive_queue()).bytes(), LONG, number);
    }
    for (number, lane) in (0..).zip(&near) {
        assert_eq!(world.next(lane.transmit_queue()).into_result().unwrap().context(), number);
    }
}
