//! The engine's end of a completion queue.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use ringfab_core::unwinding::contain;
use ringfab_providers::CompletionSink;
use ringfab_providers::hooks::{Activity, Object};
use ringfab_std::HeapQueue;

use super::hooked::Hooks;
use super::{Completion, Passes};

pub(super) type Entries = HeapQueue<Completion>;

/// Sees each completion before its queue does, and may keep it or pass it on with the second argument.
///
/// It returns `false` to be offered the completion again later, as the second argument does when the
/// queue is full. It runs inside the domain's calls, and must not call into the domain.
#[doc(hidden)]
pub type Router = Arc<dyn Fn(&Completion, &mut dyn FnMut(&Completion) -> bool) -> bool + Send + Sync>;

/// Sees each completion once, when its operation ends, however full the queue is. It may be spared one that has a pass.
///
/// # Safety
/// Its passes live as long as it does, and nothing else refers to them while the engine runs.
pub(crate) unsafe trait Interceptor: Send + Sync {
    fn passes(&self) -> NonNull<Passes>;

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
    /// The interceptor's, unless hooks must see every completion.
    passes: Option<NonNull<Passes>>,
}

// SAFETY: the passes are part of the interceptor, which is `Send` and `Sync`.
unsafe impl Send for Sink {}

struct SlowPath {
    filter: Option<Filter>,
    hooks: Option<Arc<Hooks>>,
    object: Object,
}

/// A copy that the compiler can keep in registers, and of which it drops what is not used.
#[inline(always)]
pub(super) fn field_by_field(completion: &Completion) -> Completion {
    let &Completion { context, len, buffer, data, tag, source, overflow, flags, fault, .. } = completion;
    let mut copy = Completion::new(context, flags);
    (copy.len, copy.buffer, copy.data, copy.tag) = (len, buffer, data, tag);
    (copy.source, copy.overflow, copy.fault) = (source, overflow, fault);
    debug_assert_eq!(copy, *completion);
    copy
}

impl Sink {
    pub(super) fn new(
        entries: Arc<Entries>,
        filter: Option<Filter>,
        hooks: Option<Arc<Hooks>>,
        object: Object,
    ) -> Self {
        let is_plain = filter.is_none() && hooks.is_none();
        let passes = match (&filter, &hooks) {
            (Some(Filter::Interceptor(interceptor)), None) => Some(interceptor.passes()),
            _ => None,
        };
        Self { entries, passes, slow_path: (!is_plain).then(|| Box::new(SlowPath { filter, hooks, object })) }
    }

    #[inline(always)]
    fn store(&self, completion: &Completion) -> bool {
        // A copy of the whole would be wide loads of narrow stores, which wait for every earlier store, those to a
        // peer's ring among them.
        let entry = field_by_field(completion);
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
            // SAFETY: the sink keeps the interceptor alive, and the engine is running.
            if is_behind || !self.passes.is_some_and(|mut it| unsafe { it.as_mut() }.redeem(completion.context)) {
                return self.store_slowly(&{ *completion }, Some(is_behind));
            }
        }
        self.store(completion)
    }
}
