//! Which threads may hold a domain's objects.

use std::fmt::Debug;
use std::marker::PhantomData;

/// [`ThreadSafe`] or [`SingleOwner`]. Objects that are used together have the same one.
pub trait Threading: sealed::Sealed + Copy + Debug + Unpin + 'static {}

/// Any thread may use the objects, at any time. Calls take the domain's lock, which is never held
/// while asleep.
#[derive(Clone, Copy, Debug)]
pub enum ThreadSafe {}

/// The objects stay on the thread that opened them, and take no lock.
///
/// ```compile_fail,E0277
/// let counter = ringfab::raw::Domain::builder().open_single_owner().unwrap().counter().unwrap();
/// std::thread::spawn(move || counter.add(1));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct SingleOwner(PhantomData<*const ()>);

impl Threading for ThreadSafe {}
impl Threading for SingleOwner {}

pub(super) mod sealed {
    pub trait Sealed {
        const CROSSES_THREADS: bool;
    }

    impl Sealed for super::ThreadSafe {
        const CROSSES_THREADS: bool = true;
    }

    impl Sealed for super::SingleOwner {
        const CROSSES_THREADS: bool = false;
    }
}
