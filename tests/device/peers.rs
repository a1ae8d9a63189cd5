//! Peers that come and go.

use super::*;

struct Watching;

impl Features for Watching {
    const PEER_EVENTS: bool = true;
}

fn watching() -> Pair<Watching> {
    let pair = Pair::<Watching>::new();
    assert_eq!(pair.device.watch_peers(leak([None; 4])), Err(SetupError::NoResources));
    pair.device.watch_peers(leak([None; 5])).unwrap();
    assert_eq!(pair.device.watch_peers(leak([None; 5])), Err(SetupError::WrongState));
    pair
}

/// Returns the address that the host's message carried.
fn greet(pair: &mut Pair<Watching>) -> Addr {
    pair.device.receive(Request::new(Addr::ANY), &mut []).unwrap();
    pair.host.inject(pair.to_device, &[]).unwrap();
    let [received] = pair.settle().1.try_into().unwrap();
    received.completion.source
}

fn events(pair: &mut Pair<Watching>) -> Vec<PeerEvent> {
    std::iter::from_fn(|| pair.device.next_peer_event()).collect()
}

#[test]
fn events_name_the_peer_and_the_cause_and_end_a_wait() {
    let (mut pair, signal) = (watching(), DelaySignal::new(Stopped, 300));
    let first = greet(&mut pair);
    assert!(pair.device.wait(&signal, Some(1000)).is_none() && signal.now() == 0);
    assert_eq!(pair.device.arm(Waker::noop()).longest_sleep(), Some(0));
    pair.reset_host();
    let second = greet(&mut pair);
    let events = events(&mut pair);
    let told: Vec<_> = events.iter().map(|event| (event.peer, event.down, event.missed)).collect();
    assert_eq!(told, [(first, None, 0), (first, Some(Fault::Reset), 0), (second, None, 0)]);
    assert!(events.iter().all(|event| event.name.to_string() == "192.0.2.1:1") && events[0].slot == events[1].slot);
    assert_eq!(pair.device.arm(Waker::noop()).longest_sleep(), None);
}

#[test]
fn an_event_wakes_a_task() {
    let Pair { host, device, to_device, wire } = watching();
    let Ok(()) = sleep_until(device.ready_async(&mut InterruptLine::new(wire, Stopped)), |is_time| {
        assert!(host.poll().is_none() && (!is_time || host.inject(to_device, &[]).is_ok()));
    });
    assert_eq!(device.next_peer_event().map(|event| event.down), Some(None));
}

#[test]
fn a_slow_reader_keeps_no_host_out_and_ends_up_right() {
    let (mut pair, mut present, mut heard_of, mut hosts) = (watching(), [None; 2], 0, 0);
    for unread in [1, 2, 3, 20, 1, 7] {
        let mut newest = None;
        for _ in 0..unread {
            pair.reset_host();
            (newest, hosts) = (Some(greet(&mut pair)), hosts + 1);
        }
        for event in events(&mut pair) {
            let was = std::mem::replace(&mut present[event.slot], event.down.is_none().then_some(event.peer));
            assert_eq!(was, event.down.map(|_| event.peer));
            heard_of += event.missed + u32::from(event.down.is_none());
        }
        assert_eq!((present.iter().flatten().collect::<Vec<_>>(), heard_of), (vec![&newest.unwrap()], hosts));
    }
}
