//! Pools: a place has one holder at a time.

use ringfab_core::{Pooled, StaticPool};

use crate::support::{check, leak, spawn};

#[test]
fn a_place_passes_from_holder_to_holder() {
    check(3, || {
        let pool = leak(StaticPool::<u8, 2>::new());
        let borrow = move |value| {
            if let Ok(mut held) = pool.insert(value) {
                *held += 10;
                assert_eq!(Pooled::into_inner(held), value + 10);
            }
        };
        let others = [1, 2].map(|value| spawn(move || borrow(value)));
        borrow(3);
        others.into_iter().for_each(|other| other.join().unwrap());
        let all = [pool.insert(0), pool.insert(0), pool.insert(0)];
        assert_eq!(all.map(|held| held.is_ok()), [true, true, false]);
    });
}

#[test]
#[allow(unsafe_code)]
fn a_reused_place_holds_what_its_last_holder_left() {
    check(3, || {
        let pool = leak(StaticPool::<u8, 1>::new());
        drop(pool.insert(0));
        // SAFETY: the only place has been filled.
        let reuse = move || unsafe { pool.reuse() };
        let bump = move || reuse().map(|mut held| *held += 1).is_some();
        let other = spawn(bump);
        let bumps = u8::from(bump()) + u8::from(other.join().unwrap());
        assert_eq!(reuse().as_deref(), Some(&bumps));
    });
}
