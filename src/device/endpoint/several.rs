//! One wait for endpoints, queues, counters and a timer.

use core::task::Waker;

use ringfab_core::{PollSet, Registration, Signal};

use super::waiting::sleep;
use super::{DeviceNetwork, Endpoint, Features};

mod sealed {
    pub trait Sealed {
        /// Does a round of work, and says whether there is something to take.
        fn look(&mut self) -> bool;

        /// Runs `then`, with the longest sleep, while it is armed.
        fn while_armed(&mut self, waker: &super::Waker, then: &mut dyn FnMut(u64));
    }
}

/// An [`Endpoint`] of any size on any network, for [`wait_any`].
pub trait Sleeper: sealed::Sealed {}

impl<T: sealed::Sealed> Sleeper for T {}

impl<
    N: DeviceNetwork,
    const PEERS: usize,
    const OPERATIONS: usize,
    const CELLS: usize,
    F: Features,
    const OBJECTS: usize,
> sealed::Sealed for Endpoint<N, PEERS, OPERATIONS, CELLS, F, OBJECTS>
{
    fn look(&mut self) -> bool {
        self.work();
        self.is_ready()
    }

    fn while_armed(&mut self, waker: &Waker, then: &mut dyn FnMut(u64)) {
        let armed = self.arm(waker);
        then(armed.longest_sleep().unwrap_or(u64::MAX));
    }
}

/// All that has ended a [`wait_any`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ready<const N: usize> {
    /// For each endpoint, whether it [is ready](Endpoint::is_ready).
    pub endpoints: [bool; N],
    /// How many contexts of the set's members were written.
    pub members: usize,
    /// Whether the deadline has passed. A busy device sees that too.
    pub is_due: bool,
}

/// Does the endpoints' work, and sleeps when there is none, until an endpoint or a member of `set` is ready, or the
/// deadline passes. The members' contexts go to `contexts`, as in [`PollSet::poll`]; with no room there, the set is
/// ignored.
///
/// Each network's interrupt must end the sleep, as for [`Endpoint::wait`].
///
/// ```no_run
/// # use ringfab::device::*;
/// # fn main() {}
/// # fn run<N: DeviceNetwork>(
/// #     left: &mut Endpoint<N, 2, 40, 4>, right: &mut Endpoint<N, 1, 10, 4>, sleep: &impl Signal<Instant = u64>,
/// # ) -> Result<(), WatchError> {
/// # fn handle<T>(_: T) {}
/// static SAMPLES: CompletionQueue<16> = CompletionQueue::new();
/// static BLOCKS: Counter = Counter::new();
/// static SET: StaticPollSet<2> = StaticPollSet::new();
/// SET.add(&SAMPLES, 0)?;
/// SET.add(&BLOCKS, 1)?;
///
/// let (mut contexts, mut tick) = ([0; 2], sleep.now());
/// loop {
///     let ready = wait_any([left, right], &SET, &mut contexts, sleep, Some(tick));
///     handle(left.next_finished());
///     handle(right.next_finished());
///     contexts[..ready.members].iter().for_each(handle);
///     if ready.is_due {
///         tick += 1_000_000;
///     }
/// }
/// # }
/// ```
pub fn wait_any<const N: usize, S: Signal<Instant = u64> + ?Sized>(
    mut endpoints: [&mut dyn Sleeper; N],
    set: &PollSet,
    contexts: &mut [u64],
    signal: &S,
    deadline: Option<u64>,
) -> Ready<N> {
    let (deadline, waker) = (deadline.unwrap_or(u64::MAX), signal.waker());
    loop {
        // The endpoints come first, since their work may move the set's counters.
        let looks = endpoints.each_mut().map(|endpoint| endpoint.look());
        let ready = Ready { endpoints: looks, members: set.poll(contexts), is_due: signal.now() >= deadline };
        if looks.contains(&true) || ready.members > 0 || ready.is_due {
            return ready;
        }
        signal.clear();
        let watch = (!contexts.is_empty()).then(|| Registration::new(set, &waker).inspect(|watch| watch.arm(0)));
        // A set with no room for a waiter is polled.
        let is_idle = watch.as_ref().is_none_or(|watch| watch.is_ok() && !set.is_ready());
        let longest = if is_idle { u64::MAX } else { 0 };
        while_armed(&mut endpoints, &waker, longest, &mut |longest| sleep(signal, longest, deadline));
    }
}

/// Each endpoint's arming has its own size, so it lives in a frame of its own.
fn while_armed(endpoints: &mut [&mut dyn Sleeper], waker: &Waker, longest: u64, then: &mut dyn FnMut(u64)) {
    let [first, rest @ ..] = endpoints else { return then(longest) };
    first.while_armed(waker, &mut |own| while_armed(rest, waker, longest.min(own), then));
}
