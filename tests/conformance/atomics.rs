//! Plain, fetching and comparing atomic operations.

use std::fmt::Debug;

use ringfab::{Access, AtomicOp, Buffer, CompletionFlags, Element, Fault, Level, PostError};

use crate::rma::{contents, open_region};
use crate::world::{Go, Side, World, patience, scaled};

crate::cases! {
    LINKED: each_operation_on_integers, each_operation_on_floats, conditional_swaps, the_query_agrees_with_posts,
        rights_and_ranges_are_checked, an_injected_atomic_counts;
    RELIABLE: additions_from_two_peers_lose_nothing;
}

/// Applies `op` both without and with fetching, to a vector of three elements.
fn check<E>(world: &World, (a, b): (&Side, &Side), op: AtomicOp, [target, operand, expected]: [E; 3])
where
    E: Element + PartialEq + Debug,
{
    let region = open_region(b, Buffer::from_values(&[target; 7]));
    let (operands, second_half) = (Buffer::from_values(&[operand; 3]), 3 * size_of::<E>() as u64);
    a.endpoint.fetch_atomic::<E>(a.peer, region.remote().offset(second_half), op, operands.clone()).go(1);
    let fetched = world.success(a, 1);
    assert_eq!(fetched.flags(), CompletionFlags::ATOMIC | CompletionFlags::READ);
    assert_eq!(fetched.into_buffer().values().collect::<Vec<E>>(), [target; 3], "{op:?} fetches the old values");
    if op != AtomicOp::Read {
        a.endpoint.atomic::<E>(a.peer, region.remote(), op, operands).level(Level::Delivery).go(2);
        assert_eq!(world.success(a, 2).flags(), CompletionFlags::ATOMIC | CompletionFlags::WRITE);
    }
    let stored: Vec<E> = region.close().values().collect();
    assert_eq!((&stored[..6], stored[6]), (&[expected; 6][..], target), "{op:?}");
}

fn each_operation_on_integers(world: &World) {
    use AtomicOp::*;
    let (a, b) = world.pair();
    macro_rules! check_types {
        ($($type:ty),*) => {$(
            let (min, max) = (<$type>::MIN, <$type>::MAX);
            for (op, values) in [
                (Min, [5, min, min]), (Min, [5, max, 5]), (Max, [5, max, max]), (Max, [5, min, 5]),
                (Sum, [max, 2, min + 1]), (Product, [6, 7, 42]), (LogicalOr, [0, 6, 1]), (LogicalAnd, [4, 0, 0]),
                (LogicalXor, [4, 6, 0]), (Or, [12, 10, 14]), (And, [12, 10, 8]), (Xor, [12, 10, 6]),
                (Read, [9, 1, 9]), (Write, [9, max, max]),
            ] {
                check::<$type>(world, (&a, &b), op, values);
            }
        )*};
    }
    check_types!(i8, u8, i16, u16, i32, u32, i64, u64, i128, u128);
}

fn each_operation_on_floats(world: &World) {
    use AtomicOp::*;
    let (a, b) = world.pair();
    for (op, values) in [
        (Min, [1.5, -2.5, -2.5]),
        (Max, [-1.5, -2.5, -1.5]),
        (Sum, [1.5, 0.25, 1.75]),
        (Product, [1.5, -4.0, -6.0]),
        (LogicalAnd, [0.5, 3.0, 1.0]),
        (Write, [1.0, 0.125, 0.125]),
    ] {
        check::<f32>(world, (&a, &b), op, values);
        check::<f64>(world, (&a, &b), op, values.map(f64::from));
    }
    check::<[f32; 2]>(world, (&a, &b), Product, [[1.0, 2.0], [3.0, 4.0], [-5.0, 10.0]]);
    check::<[f64; 2]>(world, (&a, &b), Sum, [[1.0, 2.0], [3.0, 4.0], [4.0, 6.0]]);
}

fn conditional_swaps(world: &World) {
    use AtomicOp::*;
    let (a, b) = world.pair();
    // The compared value, 5, is on the left of each comparison.
    for (op, expected) in [
        (SwapIfEqual, [4, -1, 6]),
        (SwapIfNotEqual, [-1, 5, -1]),
        (SwapIfLessOrEqual, [4, -1, -1]),
        (SwapIfLess, [4, 5, -1]),
        (SwapIfGreaterOrEqual, [-1, -1, 6]),
        (SwapIfGreater, [-1, 5, 6]),
        (MaskedSwap, [5, 5, 7]),
    ] {
        let region = open_region(&b, Buffer::from_values(&[4i32, 5, 6]));
        let (operands, compared) = (Buffer::from_values(&[-1i32; 3]), Buffer::from_values(&[5i32; 3]));
        a.endpoint.compare_atomic::<i32>(a.peer, region.remote(), op, operands, compared).go(1);
        let mut fetched = world.success(&a, 1).into_buffer();
        assert_eq!(fetched.values().collect::<Vec<i32>>(), [4, 5, 6]);
        assert_eq!(fetched.unchain().values().collect::<Vec<i32>>(), [5; 3]);
        assert_eq!(region.close().values().collect::<Vec<i32>>(), expected, "{op:?}");
    }
}

fn the_query_agrees_with_posts(world: &World) {
    let (a, b) = world.pair();
    let region = open_region(&b, Buffer::zeroed(1 << 16));
    let post = |op, len| a.endpoint.fetch_atomic::<f64>(a.peer, region.remote(), op, Buffer::zeroed(len));
    assert_eq!(a.endpoint.atomic_limit::<f64>(AtomicOp::Xor), None);
    assert!(matches!(post(AtomicOp::Xor, 8).post(1, patience()).unwrap_err().error(), PostError::Unsupported));

    let most = a.endpoint.atomic_limit::<f64>(AtomicOp::Sum).unwrap();
    assert!(matches!(post(AtomicOp::Sum, 8 * most + 8).post(1, patience()).unwrap_err().error(), PostError::TooLong));
    assert!(post(AtomicOp::Sum, 12).post(1, patience()).is_err(), "one and a half elements");
    assert!(post(AtomicOp::SwapIfEqual, 8).post(1, patience()).is_err(), "nothing to compare with");
    post(AtomicOp::Sum, 8 * most).go(2);
    world.success(&a, 2);
}

fn rights_and_ranges_are_checked(world: &World) {
    let (a, b) = world.pair();
    let register = |access| b.domain.region(Buffer::from_values(&[7u64])).access(access).register().unwrap();
    let (readable, writable) = (register(Access::READ), register(Access::WRITE));
    let one = || Buffer::from_values(&[1u64]);
    a.endpoint.atomic::<u64>(a.peer, readable.remote(), AtomicOp::Sum, one()).go(1);
    world.failure(&a, 1, Fault::AccessDenied);
    a.endpoint.fetch_atomic::<u64>(a.peer, writable.remote(), AtomicOp::Sum, one()).go(2);
    world.failure(&a, 2, Fault::AccessDenied);
    a.endpoint.atomic::<u64>(a.peer, writable.remote().offset(8), AtomicOp::Sum, one()).go(3);
    world.failure(&a, 3, Fault::BadRange);
    a.endpoint.fetch_atomic::<u64>(a.peer, readable.remote(), AtomicOp::Read, one()).go(4);
    assert_eq!(world.success(&a, 4).bytes(), 7u64.to_ne_bytes());
    assert_eq!([&contents(&readable)[..], &contents(&writable)[..]], [7u64.to_ne_bytes(); 2]);
}

fn an_injected_atomic_counts(world: &World) {
    let (a, b) = world.pair();
    let region = open_region(&b, Buffer::from_values(&[1u16, 2]));
    a.endpoint.inject_atomic(a.peer, region.remote(), AtomicOp::Sum, &[10u16, 20]).post(patience()).unwrap();
    world.reach(&a.writes, 1);
    world.exchange(&a, &b);
    assert_eq!(region.close().values().collect::<Vec<u16>>(), [11, 22]);
}

fn additions_from_two_peers_lose_nothing(world: &World) {
    let (a, b) = world.pair();
    let region = open_region(&b, Buffer::zeroed(8));
    let (myself, each) = (b.endpoint.insert(b.endpoint.name()).unwrap(), scaled(400));
    for _ in 0..each {
        for (side, peer) in [(&a, a.peer), (&b, myself)] {
            world.retry(Buffer::from_values(&[1u64]), |one| {
                side.endpoint.fetch_atomic::<u64>(peer, region.remote(), AtomicOp::Sum, one).try_post(0)
            });
        }
    }
    let all = [&a, &b].into_iter().flat_map(|side| world.successes(side, each));
    let mut seen: Vec<u64> = all.map(|fetched| fetched.into_buffer().values().next().unwrap()).collect();
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..2 * each as u64));
}
