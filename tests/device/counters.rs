//! Counters' places, and operations that wait for a counter.

use super::*;

fn counters<const N: usize>() -> [&'static Counter; N] {
    [(); N].map(|()| &*leak(Counter::new()))
}

/// The host's endpoint has one place.
#[test]
fn a_counter_keeps_its_place_only_while_it_is_in_use() {
    let mut pair = Pair::<Messages>::new();
    let [first, second, third] = counters();
    for counter in [first, second, first] {
        pair.host.send(pair.to_device.after(counter, counter.value() + 1), &mut [], 0).unwrap();
        let refused = pair.host.send(pair.to_device.after(third, 1), bytes(b"mine"), 4).unwrap_err();
        assert_eq!((refused.error, &*refused.buffer), (PostError::TooManyCounters, &b"mine"[..]));
        counter.add(1);
        assert_eq!(pair.host_result().completion.fault, None);
    }
    pair.host.send(pair.to_device.context(1).after(third, 1), &mut [], 0).unwrap();
    assert!(pair.host.cancel(1));
    assert_eq!(pair.host_result().completion.fault, Some(Fault::Canceled));

    let [old, new, other] = counters();
    pair.host.count(Counted::Send, old).unwrap();
    pair.host.count(Counted::Send, new).unwrap();
    pair.host.count(Counted::Write, new).unwrap();
    assert_eq!(pair.host.count(Counted::Send, other), Err(SetupError::NoResources));
    pair.host.send(pair.to_device, &mut [], 0).unwrap();
    pair.host_result();
    assert_eq!([old, new, other].map(Counter::value), [0, 1, 0]);
    [Counted::Send, Counted::Write].into_iter().for_each(|kind| pair.host.stop_counting(kind));
    pair.host.count(Counted::Receive, other).unwrap();
}

/// The device's endpoint has two.
#[test]
fn a_region_gives_back_its_own_place_and_its_counters() {
    let mut pair = Pair::<Everything>::new();
    for _ in 0..5 {
        let [kept, old, new, other] = counters();
        pair.device.count(Counted::Send, kept).unwrap();
        let key = pair.device.register(bytes(&[0]), Access::all(), None).unwrap();
        pair.device.count_region(key, Access::all(), old).unwrap();
        pair.device.count_region(key, Access::all(), new).unwrap();
        assert_eq!(pair.device.count_region(key, Access::WRITE, other), Err(SetupError::NoResources));
        pair.host.write(pair.to_device, bytes(&[1]), 1, Remote { key, address: 0 }).unwrap();
        pair.host_result();
        assert_eq!([old, new, other].map(Counter::value), [0, 1, 0]);
        pair.device.stop_counting_region(key, Access::READ).unwrap();
        pair.device.count_region(key, Access::WRITE, other).unwrap();
        pair.device.deregister(key).unwrap();
    }
}

#[test]
fn a_trigger_that_cannot_start_says_why() {
    let (mut pair, [go]) = (Pair::<Messages>::new(), counters());
    for number in 1..=5 {
        let address = pair.host.insert(([192, 0, 2, 9], number).into()).unwrap();
        pair.host.send(Request::new(address).after(go, number.into()), &mut [], 0).unwrap();
        pair.host.remove(address).unwrap();
        go.add(1);
        assert_eq!(pair.host_result().completion.fault, Some(Fault::UnknownAddress));
    }
}

#[test]
fn a_failed_predecessor_starts_what_waits_for_outcomes() {
    let (mut pair, [written]) = (Pair::<Everything>::new(), counters());
    pair.host.count(Counted::Write, written).unwrap();
    pair.host.send(pair.to_device.context(1).after(written, 1), &mut [], 0).unwrap();
    pair.host.send(pair.to_device.context(2).after_outcomes(written, 1), &mut [], 0).unwrap();
    pair.host.write(pair.to_device.context(3), bytes(&[1]), 1, Remote { key: 1, address: 0 }).unwrap();
    let ended: Vec<_> = pair.settle().0.iter().map(|it| (it.completion.context, it.completion.fault)).collect();
    assert_eq!(ended, [(3, Some(Fault::BadKey)), (2, None)]);
}
