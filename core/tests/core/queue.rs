use std::collections::VecDeque;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use proptest::prelude::*;
use ringfab_core::{
    Clock, Completion, CompletionFlags, CompletionQueue, ContextEntry, Full, Queue, ReadError, Ring, Slot, StaticQueue,
    TaggedEntry, WaitError,
};

use crate::support::{Script, Wakes, seeded};

type Event = Result<u32, u32>;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    #[allow(unsafe_code)]
    fn a_queue_behaves_as_a_list(calls in prop::collection::vec((0..8u8, 0..6usize, any::<bool>()), 0..200)) {
        let queue: &Queue<Event> = &StaticQueue::<_, 4>::new();
        let mut model = VecDeque::new();
        for (number, (call, size, exclusive)) in (0..).zip(calls) {
            match call {
                0..4 => {
                    let event = if size == 0 { Err(number) } else { Ok(number) };
                    // SAFETY: there is one thread.
                    let pushed = if exclusive { unsafe { queue.push_exclusive(event) } } else { queue.push(event) };
                    prop_assert_eq!(pushed, if model.len() == 4 { Err(Full(event)) } else { Ok(()) });
                    model.extend(pushed.map(|()| event));
                }
                4 | 5 => {
                    let expected = match model.front() {
                        None => Err(ReadError::Empty),
                        Some(Err(_)) => Err(ReadError::ErrorPending),
                        Some(Ok(_)) => Ok(model.iter().take(size).take_while(|event| event.is_ok()).count()),
                    };
                    let each = |event| assert_eq!(Some(event), model.pop_front());
                    // SAFETY: there is one thread.
                    let read = if exclusive { unsafe { queue.read_exclusive(size, each) } } else { queue.read(size, each) };
                    prop_assert_eq!(read, expected);
                }
                6 => prop_assert_eq!(queue.read_error(), model.pop_front_if(|event| event.is_err())),
                _ => prop_assert_eq!(queue.pop(), model.pop_front()),
            }
            prop_assert_eq!((queue.len(), queue.is_empty()), (model.len(), model.is_empty()));
            prop_assert_eq!(queue.peek(|event| *event), model.front().copied());
            prop_assert_eq!(queue.holds(size), model.len() >= size.clamp(1, 4) || model.iter().any(Result::is_err));
        }
    }
}

#[test]
fn a_reader_picks_its_format() {
    let queue = CompletionQueue::<2>::new();
    let mut sent = Completion::new(7, CompletionFlags::TAGGED);
    (sent.len, sent.buffer, sent.data, sent.tag) = (1, 2, 3, 4);
    (0..2).for_each(|_| queue.push(sent).unwrap());
    let (mut short, mut long) = ([ContextEntry::default()], [TaggedEntry::default(); 2]);
    assert_eq!((queue.read_into(&mut short), queue.read_into(&mut long)), (Ok(1), Ok(1)));
    assert_eq!(short[0].context, 7);
    assert_eq!(long[0], TaggedEntry { context: 7, flags: CompletionFlags::TAGGED, len: 1, buffer: 2, data: 3, tag: 4 });
}

#[test]
fn unread_entries_are_dropped_with_the_queue() {
    let (queue, value) = (StaticQueue::<Result<Rc<()>, Rc<()>>, 4>::new(), Rc::new(()));
    [Ok, Ok, Err].into_iter().for_each(|kind| queue.push(kind(value.clone())).unwrap());
    queue.pop();
    assert_eq!(Rc::strong_count(&value), 3);
    drop(queue);
    assert_eq!(Rc::strong_count(&value), 1);
}

#[test]
fn storage_must_be_a_power_of_two() {
    assert!(Ring::with_storage(<[Slot<u8>; 0]>::default()).is_none());
    assert!(Ring::with_storage(<[Slot<u8>; 3]>::default()).is_none());
    assert!(Ring::with_storage(<[Slot<u8>; 1]>::default()).is_some());
}

#[test]
fn a_peek_that_panics_leaves_its_entry() {
    let queue = StaticQueue::<Event, 2>::new();
    queue.push(Err(1)).unwrap();
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| queue.peek(|_| panic!("on purpose")))).is_err());
    assert_eq!(queue.read_error(), Some(Err(1)));
}

#[test]
fn a_blocking_read_sleeps_once_for_its_threshold() {
    let (queue, mut buffer) = (StaticQueue::<Event, 4>::new(), [Ok(0); 8]);
    let signal = Script::new(|now| queue.push(Ok(now)).unwrap());
    assert_eq!(queue.read_blocking::<Event, _>(&mut buffer, 3, &signal, None), Ok(3));
    // A threshold that the queue cannot hold means "full".
    assert_eq!(queue.read_blocking(&mut buffer, 8, &signal, None), Ok(4));
    assert_eq!(signal.sleeps.get(), 2);
    // At the deadline it takes what there is.
    assert_eq!(queue.read_blocking(&mut buffer, 4, &signal, Some(signal.now() + 2)), Ok(2));
}

#[test]
fn a_signal_is_remembered_for_one_wait() {
    let queue = StaticQueue::<Event, 4>::new();
    let signal = Script::new(|now| {
        if now == 5 {
            queue.signal()
        }
    });
    queue.signal();
    queue.signal();
    assert_eq!((queue.wait(1, &signal, None), signal.now()), (Err(WaitError::Signaled), 0));
    assert_eq!((queue.wait(1, &signal, None), signal.now()), (Err(WaitError::Signaled), 5));
    assert_eq!((queue.wait(1, &signal, Some(50)), signal.now()), (Err(WaitError::TimedOut), 50));
}

#[test]
fn a_signal_releases_everyone_who_is_waiting() {
    let (queue, wakes) = (StaticQueue::<Event, 4>::new(), Wakes::new());
    let mut waits = [1, 2].map(|threshold| Box::pin(queue.wait_async(threshold)));
    assert!(waits.iter_mut().all(|wait| wakes.poll(wait.as_mut()).is_pending()));
    queue.signal();
    assert_eq!(wakes.count(), 2);
    assert!(waits.iter_mut().all(|wait| wakes.poll(wait.as_mut()) == Poll::Ready(Err(WaitError::Signaled))));
    assert!(wakes.poll(pin!(queue.wait_async(1))).is_pending());
}

#[test]
fn a_dropped_read_loses_no_entry() {
    let (queue, wakes, mut buffer) = (StaticQueue::<Event, 4>::new(), Wakes::new(), [Event::Ok(0); 2]);
    let mut read = Box::pin(queue.read_async(&mut buffer, 1));
    assert!(wakes.poll(read.as_mut()).is_pending());
    queue.push(Ok(1)).unwrap();
    drop(read);
    assert_eq!((wakes.count(), wakes.poll(pin!(queue.pop_async()))), (1, Poll::Ready(Ok(1))));
}
