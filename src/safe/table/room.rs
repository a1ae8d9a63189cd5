//! The posts of one domain that sleep under back-pressure.

use std::sync::{Arc, Mutex};
use std::task::{Poll, Wake, Waker};

use ringfab_core::unwinding::contain;

use super::slots::Slots;
use crate::raw::{Way, hold};
use crate::{Domain, PostError, Threading};

/// All are woken together, because each may wait for another kind of room. Its lock is taken last.
///
/// Only a [`Turn`] drops a waker, outside the domain, because dropping one can run anything.
#[derive(Default)]
pub(super) struct Sleepers(Mutex<Slots<Option<Waker>>>);

impl Wake for Sleepers {
    fn wake(self: Arc<Self>) {
        for waker in hold(&self.0).iter().filter_map(|(_, waker)| waker.as_ref()) {
            contain(|| waker.wake_by_ref());
        }
    }
}

/// The sleepers of each way that is jammed. Other traffic does not wake them.
#[derive(Default)]
pub(super) struct Jams(Vec<(Way, Arc<Sleepers>)>);

impl Jams {
    fn sleepers(&mut self, way: Way) -> Arc<Sleepers> {
        let is_unused = |(_, sleepers): &(_, Arc<_>)| Arc::strong_count(sleepers) == 1;
        let at = self.0.iter().position(|(known, _)| *known == way).or_else(|| self.0.iter().position(is_unused));
        let at = at.unwrap_or_else(|| {
            self.0.push((way, Arc::default()));
            self.0.len() - 1
        });
        self.0[at].0 = way;
        self.0[at].1.clone()
    }
}

/// One post's wait for room. It takes a place among the sleepers when it is first refused.
#[derive(Default)]
pub(in crate::safe) struct Turn(Option<Place>);

struct Place {
    sleepers: Arc<Sleepers>,
    id: u64,
}

impl Turn {
    /// Makes an attempt. If it meets back-pressure, `waker` is woken once there may be room. A request has a `way`.
    pub(in crate::safe) fn attempt<R, T: Threading>(
        &mut self,
        domain: &Domain<T>,
        way: Option<Way>,
        waker: Option<&Waker>,
        attempt: impl FnOnce() -> Result<R, PostError>,
    ) -> Poll<Result<R, PostError>> {
        // Armed first, so that no room is made unseen between the refusal and the sleep.
        waker.into_iter().for_each(|waker| self.arm(domain, way, waker.clone()));
        match attempt() {
            Err(PostError::Busy) => Poll::Pending,
            outcome => {
                self.0 = None;
                Poll::Ready(outcome)
            }
        }
    }

    /// [`attempt`](Self::attempt) for a future that was refused. With nobody else to drive the domain, it must do so.
    #[cold]
    pub(in crate::safe) fn poll<R, T: Threading>(
        &mut self,
        domain: &Domain<T>,
        way: Option<Way>,
        waker: &Waker,
        attempt: impl FnOnce() -> Result<R, PostError>,
    ) -> Poll<Result<R, PostError>> {
        domain.progress();
        let is_driven = domain.raw.is_driven();
        let outcome = self.attempt(domain, way, is_driven.then_some(waker), attempt);
        if !is_driven && outcome.is_pending() {
            waker.wake_by_ref();
        }
        outcome
    }

    /// Whether it has a place.
    #[inline]
    pub(in crate::safe) fn is_waiting(&self) -> bool {
        self.0.is_some()
    }

    fn arm<T: Threading>(&mut self, domain: &Domain<T>, way: Option<Way>, waker: Waker) {
        let mut locked = domain.lock();
        let sleepers;
        if let Some(way) = way.filter(|way| locked.raw().is_jammed(*way)) {
            sleepers = locked.table().jams.sleepers(way);
            locked.raw().await_way(way, sleepers.clone().into());
        } else {
            sleepers = locked.table().await_room();
            locked.raw().await_room(sleepers.clone().into());
        }
        let elsewhere = self.0.take_if(|place| !Arc::ptr_eq(&place.sleepers, &sleepers));
        let place = self.0.get_or_insert_with(|| {
            let id = hold(&sleepers.0).insert().0;
            Place { sleepers, id }
        });
        let old = place.replace(Some(waker));
        drop(locked);
        drop((old, elsewhere));
    }
}

impl Place {
    fn replace(&self, waker: Option<Waker>) -> Option<Waker> {
        std::mem::replace(hold(&self.sleepers.0).get(self.id)?, waker)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let _old = self.replace(None);
        hold(&self.sleepers.0).remove(self.id);
    }
}

impl std::fmt::Debug for Turn {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Turn").field("is_waiting", &self.is_waiting()).finish()
    }
}
