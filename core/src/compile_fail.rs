//! Misuse that must not compile. The first example makes the same calls in the right way.
//!
//! ```
//! use ringfab_core::*;
//! fn send(_: impl Send) {}
//! fn share(_: &impl Sync) {}
//! static SET: StaticPollSet<1> = StaticPollSet::new();
//! static COUNTER: Counter = Counter::new();
//! static TRIGGER: Trigger = Trigger::new(drop);
//! send(StaticRing::<u8, 2>::new());
//! share(&StaticQueue::<std::cell::Cell<u8>, 2>::new());
//! send(StaticPool::<u8, 1>::new().insert(0).unwrap());
//! share(&StaticPool::<u8, 1>::new().insert(0).unwrap());
//! send(COUNTER.wait_async(1));
//! SET.add(&COUNTER, 0).unwrap();
//! COUNTER.submit(&TRIGGER, Threshold::Successes(1), 0).unwrap();
//! ```
//!
//! A value that cannot be sent does not cross threads in a ring, a queue or a pool:
//! ```compile_fail,E0277
//! fn send(_: impl Send) {}
//! send(ringfab_core::StaticRing::<std::rc::Rc<u8>, 2>::new());
//! ```
//! ```compile_fail,E0277
//! fn share(_: &impl Sync) {}
//! share(&ringfab_core::StaticQueue::<std::rc::Rc<u8>, 2>::new());
//! ```
//! ```compile_fail,E0277
//! fn send(_: impl Send) {}
//! send(ringfab_core::StaticPool::<_, 1>::new().insert(std::rc::Rc::new(0)).unwrap());
//! ```
//! ```compile_fail,E0277
//! fn share(_: &impl Sync) {}
//! share(&ringfab_core::StaticPool::<_, 1>::new().insert(std::cell::Cell::new(0)).unwrap());
//! ```
//!
//! A pool's owner and its values stay on their thread:
//! ```compile_fail,E0277
//! fn send(_: impl Send) {}
//! send(ringfab_core::StaticPool::<u8, 1>::new().owner());
//! ```
//! ```compile_fail,E0277
//! fn send(_: impl Send) {}
//! send(ringfab_core::StaticPool::<u8, 1>::new().owner().insert(0).unwrap());
//! ```
//!
//! What has an owner is not shared meanwhile:
//! ```compile_fail,E0502
//! let mut pool = ringfab_core::StaticPool::<u8, 2>::new();
//! let owned = pool.owner().insert(0);
//! let shared = pool.insert(1);
//! ```
//! ```compile_fail,E0502
//! let mut ring = ringfab_core::StaticRing::<u8, 2>::new();
//! let (mut producer, _) = ring.split();
//! ring.push(1).unwrap();
//! producer.push(2).unwrap();
//! ```
//!
//! A ring does not take a value that lives less long than its type says:
//! ```compile_fail,E0597
//! static RING: ringfab_core::StaticRing<&'static u8, 2> = ringfab_core::StaticRing::new();
//! let local = 0;
//! let ring: &ringfab_core::Ring<&u8> = &RING;
//! ring.push(&local).unwrap();
//! ```
//!
//! Nothing outlives what it points at:
//! ```compile_fail,E0505
//! let counter = ringfab_core::Counter::new();
//! let future = counter.wait_async(1);
//! drop(counter);
//! drop(future);
//! ```
//! ```compile_fail,E0597
//! static SET: ringfab_core::StaticPollSet<1> = ringfab_core::StaticPollSet::new();
//! let counter = ringfab_core::Counter::new();
//! SET.add(&counter, 0).unwrap();
//! ```
//! ```compile_fail,E0597
//! static COUNTER: ringfab_core::Counter = ringfab_core::Counter::new();
//! let set = ringfab_core::StaticPollSet::<1>::new();
//! set.add(&COUNTER, 0).unwrap();
//! ```
//! ```compile_fail,E0597
//! let trigger = ringfab_core::Trigger::new(drop);
//! ringfab_core::Counter::new().submit(&trigger, ringfab_core::Threshold::Successes(1), 0).unwrap();
//! ```
//!
//! A capacity is a power of two:
//! ```compile_fail,E0080
//! static RING: ringfab_core::StaticRing<u8, 3> = ringfab_core::StaticRing::new();
//! ```
