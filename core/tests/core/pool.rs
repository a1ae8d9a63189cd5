use std::rc::Rc;

use ringfab_core::{Full, Pool, Pooled, StaticPool};

#[test]
fn every_place_is_handed_out_once_and_comes_back() {
    let pool: &Pool<usize> = &StaticPool::<_, 130>::new();
    let mut held: Vec<_> = (0..130).map(|value| pool.insert(value).unwrap()).collect();
    assert_eq!(pool.insert(999).unwrap_err(), Full(999));
    for index in [129, 3, 64] {
        assert_eq!(Pooled::into_inner(held.remove(index)), index);
        held.insert(index, pool.insert(index).unwrap());
        assert!(pool.insert(0).is_err());
    }
    assert!(held.iter().map(|value| **value).eq(0..130));
    assert!(StaticPool::<u8, 0>::new().insert(0).is_err());
}

#[test]
fn an_owner_drops_each_value_once() {
    let (mut pool, value) = (StaticPool::<Rc<()>, 2>::new(), Rc::new(()));
    let owner = pool.owner();
    for _ in 0..2 {
        let held = [0; 3].map(|_| owner.insert(value.clone()).ok());
        assert_eq!((held.iter().flatten().count(), Rc::strong_count(&value)), (2, 3));
    }
    assert_eq!(Rc::strong_count(&value), 1);
}
