use std::time::Duration;

use ringfab::raw::{CounterUpdate, Fault, Flags, Operation, PostError, Transport, Trigger, Work};

use crate::support::*;

#[test]
fn a_users_add_sends_what_is_due_with_no_further_call() {
    on_each_transport(|transport| {
        let (sender, receiver) = (Station::open(builder(transport)), Station::open(builder(transport)));
        let (peer, counter) = (link(&sender, &receiver), sender.domain.counter().unwrap());
        counter.set_flags(Flags::HAS_DATA);
        for threshold in [3, 1, 2, 9] {
            let mut operation = Operation::new(peer, threshold);
            operation.data = threshold;
            // SAFETY: no memory is lent.
            unsafe { sender.endpoint.defer(&operation, Work::Send(&[]), &Trigger::new(&counter, threshold)) }.unwrap();
            receiver.expect(0);
        }
        assert!(receiver.queue.wait(1, BRIEFLY).is_err());
        counter.add(3);
        assert_eq!([(); 3].map(|()| receiver.next().data), [1, 2, 3]);

        assert!(counter.is_in_use());
        drop(counter);
        let last = std::iter::from_fn(|| sender.queue.read()).find(|entry| entry.context == 9);
        assert_eq!(last.unwrap().fault, Some(Fault::Canceled));
    });
}

#[test]
fn counter_updates_chain_in_a_domain_with_no_endpoint() {
    let domain = builder(Transport::Tcp).open_single_owner().unwrap();
    let [first, second, third] = [(); 3].map(|()| domain.counter().unwrap());
    domain.defer_update(&third, CounterUpdate::Set(40), 1, &Trigger::new(&second, 5)).unwrap();
    domain.defer_update(&second, CounterUpdate::Add(5), 2, &Trigger::new(&first, 2)).unwrap();
    domain.defer_update(&third, CounterUpdate::Add(1), 3, &Trigger::new(&second, 5)).unwrap();
    assert!(domain.cancel_deferred(3, false) && !domain.cancel_deferred(3, false));
    first.add(1);
    assert_eq!(third.value(), 0);
    first.set(2);
    assert_eq!((third.wait(40, Duration::ZERO), third.value()), (Ok(()), 40));

    domain.defer_update(&third, CounterUpdate::Add(2), 4, &Trigger::new(&first, 2)).unwrap();
    assert_eq!(third.value(), 42);
    let foreign = builder(Transport::Tcp).open_single_owner().unwrap().counter().unwrap();
    let refused = domain.defer_update(&third, CounterUpdate::Add(1), 5, &Trigger::new(&foreign, 0));
    assert_eq!(refused, Err(PostError::WrongDomain));
}
