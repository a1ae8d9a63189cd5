//! Operations and counter updates that wait for a counter.

use ringfab::{AtomicOp, Buffer, Fault, Level};

use crate::rma::{contents, open_region};
use crate::world::{Go, World, patience};

crate::cases! {
    LINKED: triggers_fire_in_threshold_order, a_threshold_that_holds_fires_at_once, each_kind_can_be_triggered,
        an_arrival_triggers_the_answer, deferred_work_has_its_own_counter_and_counts_errors,
        a_counter_raises_the_level_of_what_it_triggers, an_error_starts_what_waits_for_outcomes,
        counter_updates_chain, cancel_and_flush_return_the_buffers, another_thread_fires_a_sleeping_domain;
}

fn triggers_fire_in_threshold_order(world: &World) {
    let (a, b) = world.pair();
    let gate = a.domain.counter().unwrap();
    for (threshold, text) in [(3, "d"), (1, "a"), (2, "b"), (2, "c"), (9, "never")] {
        a.endpoint.send(a.peer, text).after(&gate, threshold).go(threshold);
    }
    (0..5).for_each(|number| _ = b.endpoint.receive(Buffer::zeroed(8)).go(number));
    world.assert_quiet(&b);
    gate.add(8);
    let order: Vec<u8> = world.successes(&b, 4).iter().flat_map(|received| received.bytes().to_vec()).collect();
    assert_eq!(order, b"abcd");
    world.assert_quiet(&b);
    assert_eq!(world.successes(&a, 4).len() as u64, a.sends.value());
}

fn a_threshold_that_holds_fires_at_once(world: &World) {
    let (a, b) = world.pair();
    let gate = a.domain.counter().unwrap();
    gate.set(5);
    a.endpoint.send(a.peer, "now").after(&gate, 5).go(1);
    b.endpoint.receive(Buffer::zeroed(8)).go(2);
    assert_eq!(world.success(&b, 2).bytes(), b"now");
    let foreign = a.endpoint.send(a.peer, "no").after(&b.sends, 0).post(3, patience());
    assert!(foreign.unwrap_err().to_string().contains("another domain"));
}

fn each_kind_can_be_triggered(world: &World) {
    let (a, b) = world.pair();
    let (gate, region) = (a.domain.counter().unwrap(), open_region(&b, Buffer::zeroed(1)));
    a.endpoint.receive(Buffer::zeroed(8)).after(&gate, 4).go(4);
    a.endpoint.read(a.peer, region.remote(), Buffer::zeroed(1)).after(&gate, 3).go(3);
    a.endpoint.atomic::<u8>(a.peer, region.remote(), AtomicOp::Sum, vec![2]).after(&gate, 2).go(2);
    a.endpoint.write(a.peer, region.remote(), vec![40]).level(Level::Delivery).after(&gate, 1).go(1);
    b.endpoint.send(b.peer, "early").go(0);
    world.assert_quiet(&a);
    assert_eq!(contents(&region)[0], 0);
    for (step, expected) in (1..).zip([&[40][..], &[2], &[42], b"early"]) {
        gate.add(1);
        assert_eq!(world.success(&a, step).bytes(), expected);
    }
}

fn an_arrival_triggers_the_answer(world: &World) {
    let (a, b) = world.pair();
    let relay = open_region(&b, Buffer::zeroed(6));
    b.endpoint.receive(relay.span(0..3).unwrap()).quiet().go(0);
    b.endpoint.receive(relay.span(3..6).unwrap()).quiet().go(0);
    b.endpoint.send(b.peer, relay.span(0..6).unwrap()).after(&b.receives, 2).quiet().go(0);
    a.endpoint.receive(Buffer::zeroed(8)).go(1);
    a.endpoint.send(a.peer, "abc").quiet().go(0);
    a.endpoint.send(a.peer, "def").quiet().go(0);
    assert_eq!(world.success(&a, 1).bytes(), b"abcdef");
}

fn deferred_work_has_its_own_counter_and_counts_errors(world: &World) {
    let (a, b) = world.pair();
    let [gate, done] = [(); 2].map(|()| a.domain.counter().unwrap());
    a.endpoint.send(a.peer, "strict").after(&gate, 2).go(1);
    a.endpoint.send(a.peer, "lenient").deferred(&gate, 2, Some(&done)).go(2);
    b.endpoint.receive(Buffer::zeroed(8)).go(3);
    gate.add(1);
    gate.add_errors(1);
    assert_eq!(world.success(&b, 3).bytes(), b"lenient");
    world.success(&a, 2);
    world.assert_quiet(&a);
    assert_eq!((done.value(), a.sends.value()), (1, 0));
}

fn an_error_starts_what_waits_for_outcomes(world: &World) {
    let (a, b) = world.pair();
    let gate = a.domain.counter().unwrap();
    a.endpoint.send(a.peer, "lenient").after_outcomes(&gate, 1).go(1);
    b.endpoint.receive(Buffer::zeroed(8)).go(2);
    gate.add_errors(1);
    assert_eq!(world.success(&b, 2).bytes(), b"lenient");
    world.success(&a, 1);
    assert_eq!(a.sends.value(), 1);
}

fn a_counter_raises_the_level_of_what_it_triggers(world: &World) {
    let (a, b) = world.pair();
    let gate = a.domain.counter().unwrap();
    assert_eq!(gate.least_level(), Level::Inject);
    gate.set_least_level(Level::Match);
    assert_eq!(gate.least_level(), Level::Match);
    a.endpoint.send(a.peer, "small").tag(1).after(&gate, 0).go(1);
    world.until(|| b.endpoint.probe(1).peek().unwrap());
    world.assert_quiet(&a);
    b.endpoint.receive(Buffer::zeroed(8)).tag(1).go(2);
    world.success(&a, 1);
}

fn counter_updates_chain(world: &World) {
    let (a, b) = world.pair();
    let [first, second] = [(); 2].map(|()| a.domain.counter().unwrap());
    a.endpoint.send(a.peer, "end").after(&second, 100).go(1);
    a.domain.set_after(&second, 100, &first, 10).unwrap();
    a.domain.add_after(&first, 10, &a.receives, 1).unwrap();
    let withdrawn = a.domain.add_after(&first, 1000, &a.receives, 1).unwrap();
    assert!(a.domain.cancel(withdrawn) && !a.domain.cancel(withdrawn));
    a.endpoint.receive(Buffer::zeroed(8)).quiet().go(0);
    b.endpoint.receive(Buffer::zeroed(8)).go(2);
    b.endpoint.send(b.peer, "start").quiet().go(0);
    assert_eq!(world.success(&b, 2).bytes(), b"end");
    assert_eq!((first.value(), second.value()), (10, 100));
    world.success(&a, 1);
    world.assert_quiet(&a);
}

fn cancel_and_flush_return_the_buffers(world: &World) {
    let (a, b) = world.pair();
    let [first, second] = [(); 2].map(|()| a.domain.counter().unwrap());
    let ticket = a.endpoint.send(a.peer, "one").after(&first, 1).go(1);
    a.endpoint.send(a.peer, "two").after(&first, 1).go(2);
    a.endpoint.send(a.peer, "three").after(&second, 1).go(3);
    assert!(a.endpoint.cancel(ticket));
    assert_eq!(world.failure(&a, 1, Fault::Canceled).bytes(), b"one");
    assert_eq!(a.domain.flush(Some(&first)), 1);
    assert_eq!(world.failure(&a, 2, Fault::Canceled).bytes(), b"two");
    assert_eq!(a.domain.flush(None), 1);
    assert_eq!(world.failure(&a, 3, Fault::Canceled).bytes(), b"three");
    first.add(1);
    second.add(1);
    world.exchange(&a, &b);
}

fn another_thread_fires_a_sleeping_domain(world: &World) {
    let (a, b) = world.automatic_pair();
    let gate = a.domain.counter().unwrap();
    a.endpoint.send(a.peer, "fired").after(&gate, 1).go(1);
    world.settle();
    gate.add(1);
    assert_eq!(b.endpoint.receive(Buffer::zeroed(8)).wait(patience()).unwrap().bytes(), b"fired");
}
