//! The one loop behind every asynchronous wait.

use std::future::poll_fn;
use std::pin::pin;

use super::wait::Waitable;

/// Ends when `look` finds something, waking when the object reaches `threshold` (0 for any change).
/// While one of the object's domains has nobody to drive it, it does that, and asks to be polled again.
pub(super) async fn until<R>(on: &impl Waitable, threshold: u64, look: impl FnMut() -> Option<R>) -> R {
    let watched = on.watched().expect("only a domain has no watch list, and nothing awaits one");
    let mut found = pin!(watched.watchers().until(threshold, look));
    poll_fn(|task| {
        let sources = on.sources();
        sources.iter().for_each(|source| source.note_async_use());
        let needs_polls = !sources.iter().all(|source| source.is_driven());
        if needs_polls {
            sources.progress();
        }
        let outcome = found.as_mut().poll(task);
        if needs_polls && outcome.is_pending() {
            task.waker().wake_by_ref();
        }
        outcome
    })
    .await
}
