use ringfab_core::CompletionFlags;

use super::*;
use crate::engine::fixtures::{Bench, Vec, pool, send};

#[test]
fn a_full_queue_gets_its_entries_later_and_in_order() {
    let (mut ops, mut reporter) = (pool(), Reporter::<Bench>::new());
    let (queue, counter) = (reporter.add_queue(None).unwrap(), reporter.add_counter([0; 2]).unwrap());
    let mut read = Vec::new();
    for context in 0..4 {
        let mut entry = Completion::new(context, CompletionFlags::SEND);
        entry.fault = (context == 2).then_some(Fault::Reset);
        if let Some(full) = reporter.submit(&Report { entry, queue: Some(queue), counters: [Some(counter), None] }) {
            let id = send(&mut ops);
            reporter.hold(&mut ops, id, entry, full);
        }
        // The room that this makes is not for a later entry.
        read.extend(reporter.sink_mut(queue).unwrap().take_if(|_| context == 1));
    }
    assert_eq!(*reporter.counter(counter), [3, 1]);
    while reporter.is_holding() {
        assert_eq!(reporter.retry(&mut ops).iter(&ops).count(), 1);
        read.extend(reporter.sink_mut(queue).unwrap().take());
    }
    assert_eq!(read, [0, 1, 2, 3]);
}

#[test]
fn a_bound_counter_stays() {
    let (mut reporter, mut bindings) = (Reporter::<Bench>::new(), Bindings::NONE);
    let counter = reporter.add_counter([0; 2]).unwrap();
    bindings.counters[0] = Some(counter);
    reporter.count_users(&bindings, 1);
    assert_eq!(reporter.remove_counter(counter), Err(SetupError::InUse));
    reporter.count_users(&bindings, -1);
    assert_eq!((reporter.remove_counter(counter), reporter.check(&bindings)), (Ok([0; 2]), Err(SetupError::NotFound)));
}
