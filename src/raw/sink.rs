//! The engine's end of a completion queue.
#![allow(unsafe_code)]

use std::sync::Arc;

use ringfab_core::unwinding::contain;
use ringfab_providers::CompletionSink;
use ringfab_providers::hooks::{Activity, Object};
use ringfab_std::HeapQueue;

use super::Completion;
use super::hooked::Hooks;

pub(super) type Entries = HeapQueue<Completion>;

/// Sees each completion before its queue does, and may keep it or pass it on with the second argument.
///
/// It returns `false` to be offered the completion again later, as the second argument does when the
/// queue is full. It runs inside the domain's calls, and must not call into the domain.
#[doc(hidden)]
pub type Router = Arc<dyn Fn(&Completion, &mut dyn FnMut(&Completion) -> bool) -> bool + Send + Sync>;

/// Sees each completion once, when its operation ends, however full the queue is.
pub(crate) trait Interceptor: Send + Sync {
    /// Says whether it keeps the completion from the queue.
    ///
    /// # Safety
    /// The call comes from the engine, inside the domain that it was given to.
    unsafe fn keeps(&self, completion: &Completion) -> bool;
}

pub(super) enum Filter {
    Router(Router),
    Interceptor(Arc<dyn Interceptor>),
}

pub(super) struct Sink {
    entries: Arc<Entries>,
    slow_path: Option<Box<SlowPath>>,
}

struct SlowPath {
    filter: Option<Filter>,
    hooks: Option<Arc<Hooks>>,
    object: Object,
}

impl Sink {
    pub(super) fn new(
        entries: Arc<Entries>,
        filter: Option<Filter>,
        hooks: Option<Arc<Hooks>>,
        object: Object,
    ) -> Self {
        let is_plain = filter.is_none() && hooks.is_none();
        Self { entries, slow_path: (!is_plain).then(|| Box::new(SlowPath { filter, hooks, object })) }
    }

    #[inline(always)]
    fn store(&self, completion: &Completion) -> bool {
        // Field by field, so that the values come from registers. A copy of the whole would be wide
        // loads of narrow stores, which wait for every earlier store, those to a peer's ring among them.
        let &Completion { context, len, buffer, data, tag, source, overflow, flags, fault, .. } = completion;
        let mut entry = Completion::new(context, flags);
        (entry.len, entry.buffer, entry.data, entry.tag) = (len, buffer, data, tag);
        (entry.source, entry.overflow, entry.fault) = (source, overflow, fault);
        debug_assert_eq!(entry, *completion);
        // SAFETY: every push happens inside the domain, whose engine owns the sink.
        unsafe { self.entries.push_exclusive(entry) }.is_ok()
    }

    /// `is_behind` is given for the first offer of a completion.
    #[inline(never)]
    fn store_slowly(&self, completion: &Completion, is_behind: Option<bool>) -> bool {
        let mut push = |completion: &Completion| self.store(completion);
        let slow_path = self.slow_path.as_deref();
        // SAFETY: only the engine has the sink.
        let is_kept = |it: &dyn Interceptor| contain(|| unsafe { it.keeps(completion) }).unwrap_or(true);
        let is_taken = match slow_path.and_then(|it| it.filter.as_ref()) {
            Some(Filter::Interceptor(it)) if is_behind.is_some() && is_kept(&**it) => true,
            _ if is_behind == Some(true) => false,
            Some(Filter::Router(router)) => contain(|| router(completion, &mut push)).unwrap_or(true),
            _ => push(completion),
        };
        if is_taken && let Some(SlowPath { hooks: Some(hooks), object, .. }) = slow_path {
            hooks.observe(&Activity::Completed { queue: *object, completion });
        }
        is_taken
    }
}

impl CompletionSink for Sink {
    fn push(&mut self, completion: &Completion) -> bool {
        self.store_slowly(completion, None)
    }

    #[inline(always)]
    fn push_first(&mut self, completion: &Completion, is_behind: bool) -> bool {
        if self.slow_path.is_some() || is_behind {
            std::hint::cold_path();
            return self.store_slowly(&{ *completion }, Some(is_behind));
        }
        self.store(completion)
    }
}
