use ringfab_core::Fault;

use super::*;
use crate::PostError;
use crate::engine::fixtures::{Small, Vec, pool, send};

#[test]
fn the_limit_binds_the_caller_and_not_peers() {
    let mut ops = Pool::<Small>::new(1);
    let own = send(&mut ops);
    assert_eq!(ops.post(Role::Free), Err(PostError::Busy));
    assert!(ops.reserve());
    let theirs = ops.take(Role::Withdrawal(0), Some(PeerId::FIRST));
    assert_eq!((ops.own(), ops.payer(own), ops.payer(theirs)), (1, Payer::Caller, Payer::Peer(PeerId::FIRST)));
    ops.charge_to(theirs, Payer::Budget);
    assert_eq!((ops.own(), ops.free(theirs), ops.free(own), ops.own()), (1, Payer::Budget, Payer::Caller, 0));
}

#[test]
fn a_wire_id_goes_stale_with_its_record() {
    let mut ops = pool();
    let id = send(&mut ops);
    let wire_id = ops.wire_id(id);
    assert_eq!((ops.named(wire_id), ops.named(wire_id + 1)), (Some(id), None));
    ops.free(id);
    assert_eq!((send(&mut ops), ops.named(wire_id)), (id, None));
}

#[test]
fn operations_come_out_in_the_order_of_their_ends_with_their_first_fault() {
    let mut ops = pool();
    let [a, b] = [(); 2].map(|()| send(&mut ops));
    ops[b].fault = Some(Fault::BadKey);
    ops.end(b, Some(Fault::Reset));
    ops.end(a, None);
    assert_eq!([(); 3].map(|()| ops.next_ended()), [Some(b), Some(a), None]);
    assert_eq!(ops[b].fault, Some(Fault::BadKey));
}

#[test]
fn a_sorted_list_keeps_ties_in_order() {
    let (mut ops, mut list) = (pool(), List::<ORDER>::EMPTY);
    let ids = [5, 9, 5, 1, 9].map(|order| {
        let id = send(&mut ops);
        ops[id].order = order;
        list.insert_in_order(&mut ops, id);
        id
    });
    assert_eq!(list.iter(&ops).collect::<Vec<_>>(), [3, 0, 2, 1, 4].map(|at| ids[at]));
    [3, 2, 4].into_iter().for_each(|at| list.remove(&mut ops, ids[at]));
    list.push_back(&mut ops, ids[3]);
    assert_eq!(list.iter(&ops).collect::<Vec<_>>(), [0, 1, 3].map(|at| ids[at]));
}

#[test]
fn a_sorter_keeps_several_lists_in_order_and_ties_as_they_came() {
    use crate::engine::fixtures::{Heap, Vec, scatter};

    let (mut ops, mut sorter) = (Pool::<Heap>::new(u32::MAX), Sorter::<Heap>::new());
    let mut lists = [(); 3].map(|()| (List::<MAIN>::EMPTY, Vec::new()));
    for step in 0..6000 {
        let pick = |salt: u64, end| scatter(step * 4 + salt, end);
        let (list, expected) = &mut lists[pick(0, 3)];
        if expected.len() > pick(1, 200) {
            let id = expected.remove(pick(2, expected.len()));
            list.remove(&mut ops, id);
            sorter.forget(id);
            ops.free(id);
        } else {
            let id = ops.post(Role::Free).unwrap();
            ops[id].order = pick(2, 40) as u64;
            sorter.insert(&mut ops, list, pick(0, 3) as u32, id);
            expected.insert(expected.partition_point(|it| ops[*it].order <= ops[id].order), id);
        }
        assert!(list.iter(&ops).eq(expected.iter().copied()));
    }
}

#[test]
fn a_context_is_found_while_its_index_lapses_and_comes_back() {
    use crate::engine::fixtures::{Heap, Vec, scatter};
    use crate::table::Id;

    let (mut ops, mut pending) = (Pool::<Heap>::new(100), Vec::new());
    for step in 0..20_000 {
        let pick = |salt: u64, end| scatter(step * 4 + salt, end);
        let context = pick(0, 150) as u64;
        let (posting, change) = (Posting::new(context, None, crate::Flags::empty()), crate::CounterUpdate::Add(1));
        match ops.post(Role::Update(Update { posting, target: CounterId::FIRST, change })) {
            Ok(id) => pending.push((context, id)),
            Err(_) => assert_eq!(pending.len(), 100),
        }
        if pending.len() > 50 + pick(1, 100) {
            ops.free(pending.swap_remove(pick(2, pending.len())).1);
        }
        if step % 1000 < 500 {
            let context = pick(3, 150) as u64;
            match ops.find(context, |_| true) {
                Some(id) => assert!(pending.contains(&(context, id))),
                None => assert!(pending.iter().all(|it| it.0 != context)),
            }
        }
    }
}
