//! States that the public calls pass through too quickly to test.

use super::*;

#[test]
fn a_suspended_producer_holds_only_its_own_slot() {
    let ring = StaticRing::<u8, 4>::new();
    let suspended = ring.write(0, false).unwrap();
    assert!(ring.is_empty());
    for value in 1..4 {
        ring.push(value).unwrap();
        assert_eq!(ring.pop(), Some(value));
    }
    assert_eq!(ring.push(4), Err(Full(4)));
    suspended.stamp.store(suspended.full, Release);
    assert_eq!((ring.pop(), ring.pop(), ring.len()), (Some(0), None, 0));
    assert_eq!((ring.push(4), ring.pop()), (Ok(()), Some(4)));
}

#[test]
fn a_suspended_consumer_hides_nothing_and_its_old_head_does_no_harm() {
    let ring = StaticRing::<u8, 4>::new();
    (0..3).for_each(|value| ring.push(value).unwrap());
    let suspended = ring.front().unwrap();
    assert!(suspended.claim(TAKEN));
    assert_eq!(ring.pop(), Some(1));
    // SAFETY: the claim succeeded.
    assert_eq!(unsafe { ring.take(suspended) }, 0);
    assert_eq!((ring.pop(), ring.pop(), ring.len()), (Some(2), None, 0));
}

#[test]
fn the_length_leaves_out_what_was_taken_behind_suspended_producers() {
    let ring = StaticRing::<u8, 8>::new();
    let suspended = [0, 1].map(|value| ring.write(value, false).unwrap());
    (2..5).for_each(|value| ring.push(value).unwrap());
    assert_eq!(ring.pop(), Some(2));
    suspended.iter().for_each(|written| written.stamp.store(written.full, Release));
    for (len, value) in [(4, Some(0)), (3, Some(1)), (2, Some(3)), (1, Some(4)), (0, None)] {
        assert_eq!((ring.len(), ring.pop()), (len, value));
    }
}

#[test]
fn positions_wrap_round() {
    let ring = StaticRing::<u8, 4>::new();
    let last_lap = 0usize.wrapping_sub(ring.lap_length());
    [&*ring.head, &*ring.tail].into_iter().for_each(|end| end.store(last_lap, Relaxed));
    ring.slots.iter().for_each(|slot| slot.stamp.store(last_lap, Relaxed));
    for round in 0..4 {
        (0..3).for_each(|value| ring.push(round + value).unwrap());
        assert!(ring.len() == 3 && ring.holds(3) && !ring.holds(4));
        (0..3).for_each(|value| assert_eq!(ring.pop(), Some(round + value)));
    }
}
