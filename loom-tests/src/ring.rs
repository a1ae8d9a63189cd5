//! Rings: each value arrives once, in its producer's order, and whole.
//!
//! A side that may do nothing but load is spawned last. Loom does not reorder it if it runs first.

use ringfab_core::{StaticQueue, StaticRing};

use crate::support::{Item, check, leak, spawn};

#[test]
fn a_finished_push_is_never_hidden_by_an_unfinished_one() {
    check(3, || {
        let ring = leak(StaticRing::<u8, 2>::new());
        let other = spawn(|| ring.push(1).unwrap());
        ring.push(2).unwrap();
        let first = ring.pop().expect("our own value, if no other");
        other.join().unwrap();
        assert_eq!(first + ring.pop().unwrap(), 3);
        assert_eq!((ring.pop(), ring.len()), (None, 0));
    });
}

#[test]
fn passing_a_gap_keeps_each_producers_order() {
    check(3, || {
        let ring = leak(StaticRing::<u8, 4>::new());
        let other = spawn(|| ring.push(9).unwrap());
        let consumer = spawn(|| ring.pop());
        (1..=2).for_each(|value| ring.push(value).unwrap());
        other.join().unwrap();
        let mut seen = Vec::from_iter(consumer.join().unwrap());
        seen.extend(std::iter::from_fn(|| ring.pop()));
        assert!([[1, 2, 9], [1, 9, 2], [9, 1, 2]].iter().any(|order| seen == order), "{seen:?}");
    });
}

#[test]
fn consumers_share_the_values_while_the_ring_laps() {
    check(3, || {
        let ring = leak(StaticRing::<u8, 2>::new());
        (1..=2).for_each(|value| ring.push(value).unwrap());
        let other = spawn(|| ring.pop().expect("there are two values for two consumers"));
        let mut seen = vec![ring.pop().expect("there are two values for two consumers")];
        let refused = ring.push(3).err().map(|full| full.0);
        seen.push(other.join().unwrap());
        seen.extend(std::iter::from_fn(|| ring.pop()).chain(refused));
        seen.sort();
        assert_eq!((seen, ring.len()), (vec![1, 2, 3], 0));
    });
}

#[test]
fn the_length_is_right_once_consumers_have_raced() {
    check(3, || {
        let ring = leak(StaticRing::<u8, 4>::new());
        (1..=3).for_each(|value| ring.push(value).unwrap());
        let other = spawn(|| ring.pop().unwrap());
        ring.pop().unwrap();
        other.join().unwrap();
        assert_eq!(ring.len(), 1);
    });
}

#[test]
fn the_length_is_right_once_a_producer_has_been_passed() {
    check(3, || {
        let ring = leak(StaticRing::<u8, 4>::new());
        let other = spawn(|| ring.push(1).unwrap());
        (2..=3).for_each(|value| ring.push(value).unwrap());
        ring.pop().unwrap();
        other.join().unwrap();
        assert_eq!(ring.len(), 2);
    });
}

#[test]
fn a_ring_that_is_never_empty_never_seems_so() {
    check(3, || {
        let ring = leak(StaticRing::<u8, 4>::new());
        ring.push(0).unwrap();
        let observer = spawn(|| assert!(!ring.is_empty()));
        (1..=2).for_each(|value| _ = (ring.push(value).unwrap(), ring.pop().unwrap()));
        observer.join().unwrap();
    });
}

#[test]
fn owned_halves_reuse_a_slot() {
    check(4, || {
        let (mut producer, mut consumer) = Box::leak(Box::new(StaticRing::<u8, 1>::new())).split();
        let popping = spawn(move || ((0..2).filter_map(|_| consumer.pop()).collect::<Vec<_>>(), consumer));
        let pushed: Vec<_> = (1..=3).filter(|&value| producer.push(value).is_ok()).collect();
        let (mut seen, mut consumer) = popping.join().unwrap();
        seen.extend(consumer.pop());
        assert_eq!(seen, pushed);
    });
}

#[test]
fn an_owned_consumer_serves_shared_producers() {
    check(3, || {
        let (producer, mut consumer) = Box::leak(Box::new(StaticRing::<u8, 2>::new())).split_consumer();
        let producers = [1, 2].map(|value| spawn(move || producer.push(value).unwrap()));
        let early = consumer.pop().unwrap_or(0);
        producers.into_iter().for_each(|producer| producer.join().unwrap());
        assert_eq!(early + std::iter::from_fn(|| consumer.pop()).sum::<u8>(), 3);
    });
}

#[test]
fn a_peek_lets_no_reader_pass_or_take_its_entry() {
    check(3, || {
        let queue = leak(StaticQueue::<Item, 2>::new());
        (1..=2).for_each(|value| queue.push(Item(value)).unwrap());
        let peeker = spawn(|| queue.peek(|item| *item));
        let mut seen = Vec::from_iter(queue.pop());
        assert!(peeker.join().unwrap().is_some());
        seen.extend(std::iter::from_fn(|| queue.pop()));
        assert_eq!(seen, [Item(1), Item(2)]);
    });
}

#[test]
#[allow(unsafe_code)]
fn a_batch_read_frees_each_slot_only_once_it_is_done_with_it() {
    check(3, || {
        let queue = leak(StaticQueue::<Item, 2>::new());
        (1..=2).for_each(|value| queue.push(Item(value)).unwrap());
        let producer = spawn(|| Vec::from_iter((3..=4).filter(|&value| queue.push(Item(value)).is_ok())));
        let mut seen = Vec::new();
        for _ in 0..2 {
            // SAFETY: this is the only consumer.
            let _ = unsafe { queue.read_exclusive(2, |item| seen.push(item.0)) };
        }
        let accepted = producer.join().unwrap();
        seen.extend(std::iter::from_fn(|| queue.pop()).map(|item| item.0));
        assert_eq!(seen, [vec![1, 2], accepted].concat());
    });
}

#[test]
fn a_split_ring_gives_its_first_value_first() {
    check(3, || {
        let (mut producer, mut consumer) = Box::leak(Box::new(StaticRing::<u8, 2>::new())).split();
        spawn(move || (1..=2).for_each(|value| producer.push(value).unwrap()));
        spawn(move || assert_ne!(consumer.pop(), Some(2)));
    });
}

#[test]
#[allow(unsafe_code)]
fn an_exclusive_queue_that_is_never_empty_never_seems_so() {
    check(3, || {
        let queue = leak(StaticQueue::<Item, 4>::new());
        (1..=2).for_each(|value| queue.push(Item(value)).unwrap());
        // SAFETY: only this thread pushes and reads from now on.
        spawn(|| unsafe {
            queue.push_exclusive(Item(3)).unwrap();
            // The second is taken as part of a row.
            assert_eq!(queue.read_exclusive(2, drop), Ok(2));
        });
        spawn(|| assert!(queue.holds(1)));
    });
}

#[test]
fn a_head_that_one_observer_moves_shows_another_no_false_emptiness() {
    check(2, || {
        let ring = leak(StaticRing::<u8, 4>::new());
        (1..=2).for_each(|value| ring.push(value).unwrap());
        spawn(|| {
            assert_eq!(ring.pop(), Some(1));
            ring.push(3).unwrap();
            assert_eq!(ring.pop(), Some(2));
        });
        let _ = [(); 2].map(|()| spawn(|| assert!(!ring.is_empty())));
    });
}
