//! Does an endpoint's work, takes its completions, and sleeps on it.

use core::ffi::c_void;
use core::ptr::NonNull;

use ringfab::device::{Clock, Finished, Registration, Signal};

use super::{Endpoint, Inner};
use crate::completion::Completion;
use crate::hooks::RINGFAB_FOREVER;
use crate::memory::{Object, array, checked};
use crate::poll_set::PollSet;
use crate::status::{Error, count, status};
use crate::waiting::Task;

/// # Safety
/// `place` must be writable.
unsafe fn deliver(finished: Option<Finished>, place: NonNull<Completion>) -> usize {
    // SAFETY: the caller's promise.
    finished.map(|finished| unsafe { place.write(finished.into()) }).is_some().into()
}

impl Endpoint {
    /// Sleeps until `look` has a result. Unlike the Rust endpoint's waits, it lets other tasks in while it sleeps.
    fn block(
        &self,
        task: &Task,
        deadline: u64,
        look: &mut dyn FnMut(&mut Inner) -> Option<usize>,
    ) -> Result<usize, Error> {
        let mut round = |inner: &mut Inner| {
            self.sleeper.set(None);
            if let Some(result) = look(inner) {
                return Ok(Ok(result));
            }
            // Arming does work too.
            let armed = inner.arm(&task.waker());
            match look(inner) {
                Some(result) => Ok(Ok(result)),
                None if task.now() >= deadline => Err(Error::TimedOut),
                None => {
                    self.sleeper.set(Some(task.waker()));
                    Ok(Err(armed))
                }
            }
        };
        self.waiting.take(|| {
            loop {
                let armed = match self.enter(&mut round)? {
                    Ok(result) => return Ok(result),
                    Err(armed) => armed,
                };
                let longest = armed.longest_sleep().unwrap_or(RINGFAB_FOREVER).min(self.window.bus().longest_sleep());
                if longest > 0 {
                    task.sleep(Some(task.now().saturating_add(longest).min(deadline)));
                }
            }
        })
    }
}

/// Does a round of the endpoint's work. Returns 1 with the next operation that has ended, or else 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_poll(endpoint: *mut Endpoint, completion: *mut Completion) -> i32 {
    // SAFETY: the crate's contract.
    count(|| unsafe {
        let place = checked(completion)?;
        Endpoint::call(endpoint, |inner| Ok(deliver(inner.poll(), place)))
    })
}

/// As `ringfab_endpoint_poll`, with at most this much work. `*has_more` says whether to poll again before a sleep.
#[cfg(feature = "budget")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_poll_within(
    endpoint: *mut Endpoint,
    frames: u32,
    bytes: u32,
    triggers: u32,
    completion: *mut Completion,
    has_more: *mut bool,
) -> i32 {
    // SAFETY: the crate's contract.
    count(|| unsafe {
        let (place, has_more) = (checked(completion)?, checked(has_more)?);
        let budget = ringfab::device::Budget::new(frames, bytes, triggers);
        let polled = Endpoint::call(endpoint, |inner| Ok(inner.poll_within(budget)))?;
        has_more.write(polled.has_more);
        Ok(deliver(polled.finished, place))
    })
}

/// As `ringfab_endpoint_poll`, but it does no work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_take(endpoint: *mut Endpoint, completion: *mut Completion) -> i32 {
    // SAFETY: the crate's contract.
    count(|| unsafe {
        let place = checked(completion)?;
        Endpoint::call(endpoint, |inner| Ok(deliver(inner.next_finished(), place)))
    })
}

/// Works and sleeps until an operation ends, and returns 1. It returns 0, with no completion, while a peer event is
/// unread. One task at a time may wait on an endpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_wait(
    endpoint: *mut Endpoint,
    completion: *mut Completion,
    task: *mut c_void,
    deadline: u64,
) -> i32 {
    // SAFETY: the crate's contract.
    count(|| unsafe {
        let place = checked(completion)?;
        Endpoint::get(endpoint)?.block(&Task::new(task)?, deadline, &mut |inner| {
            let finished = inner.next_finished().or_else(|| inner.poll());
            (finished.is_some() || inner.is_ready()).then(|| deliver(finished, place))
        })
    })
}

/// One wait for an endpoint, a set and a deadline. It works and sleeps until the endpoint has a completion or a peer
/// event to take, or the set reports something. It returns how many contexts it wrote, which may be 0. `max` is at least 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_wait_any(
    endpoint: *mut Endpoint,
    set: *mut PollSet,
    contexts: *mut u64,
    max: usize,
    task: *mut c_void,
    deadline: u64,
) -> i32 {
    // SAFETY: the crate's contract.
    count(|| unsafe {
        let (this, set, contexts) = (Endpoint::get(endpoint)?, PollSet::get(set)?, array(contexts, max)?);
        if max == 0 {
            return Err(Error::Invalid);
        }
        let task = Task::new(task)?;
        let watch = Registration::new(&set.inner, &task.waker())?;
        let mut has_worked = false;
        this.block(&task, deadline, &mut |inner| {
            // A set that is always ready must not keep the endpoint from its work.
            core::mem::replace(&mut has_worked, true).then_some(())?;
            watch.arm(0);
            let members = set.poll(contexts);
            (members > 0 || inner.is_ready()).then_some(members)
        })
    })
}

/// Gets ready for a sleep of your own, of at most `*longest` nanoseconds: 0 if there is something to do now. Whatever
/// comes after this call rings the doorbell, or wakes `task`. After any other call on the endpoint, arm it again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_arm(endpoint: *mut Endpoint, task: *mut c_void, longest: *mut u64) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let (this, place, task) = (Endpoint::get(endpoint)?, checked(longest)?, Task::new(task)?);
        Endpoint::call(endpoint, |inner| {
            this.armed.set(None);
            let armed = inner.arm(&task.waker());
            place.write(armed.longest_sleep().unwrap_or(RINGFAB_FOREVER).min(this.window.bus().longest_sleep()));
            this.armed.set(Some(armed));
            Ok(())
        })
    })
}
