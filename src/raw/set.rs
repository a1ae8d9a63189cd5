//! What poll sets and wait sets have in common: their members, and the domains that feed those.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use ringfab_core::{Waitable as _, WatchError};
use ringfab_providers::hooks::{Object, ObjectKind};
use ringfab_std::wait::{SignalCache, SourceList, Target, Watched};

use super::hooked::new_object;
use super::lock::hold;
use super::seen::Seen;
use super::shared::Shared;
use super::wait::{Sources, Waitable};
use super::{Error, Threading};

/// What a set can hold: a [`CompletionQueue`](super::CompletionQueue), a [`Counter`](super::Counter)
/// or an [`EventQueue`](super::EventQueue), of any domain.
///
/// A member may be in several sets. They do not keep it open: when it closes, it leaves them.
pub trait Member<T: Threading>: sealed::Sealed {}

pub(super) mod sealed {
    pub trait Sealed {
        fn joining(&self) -> super::Joining<'_>;
    }
}

/// What a set needs of a member. It is public only so that the sealed trait can name it.
pub struct Joining<'a> {
    pub(super) member: Arc<dyn ringfab_core::Member>,
    pub(super) feed: Feed,
    pub(super) sets: &'a Memberships,
}

/// Whose progress an object depends on.
#[derive(Clone)]
pub(super) enum Feed {
    Domain(Arc<Shared>),
    /// Whatever feeds an event queue, which can change.
    Events(Arc<Feeds>),
}

impl PartialEq for Feed {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Domain(ours), Self::Domain(theirs)) => Arc::ptr_eq(ours, theirs),
            (Self::Events(ours), Self::Events(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }
}

/// Distinct feeds, each with the number of times that it was added.
#[derive(Default)]
pub(super) struct Feeds {
    counted: Mutex<Vec<(Feed, usize)>>,
    /// Sequentially consistent, against the fence between a sleeper's arming and its listing of sources.
    any: AtomicBool,
}

impl Feeds {
    pub(super) fn add(&self, feed: Feed) {
        let mut counted = hold(&self.counted);
        match counted.iter_mut().find(|(known, _)| *known == feed) {
            Some((_, count)) => *count += 1,
            None => counted.push((feed, 1)),
        }
        self.any.store(true, Ordering::SeqCst);
    }

    pub(super) fn remove(&self, feed: &Feed) {
        let mut counted = hold(&self.counted);
        counted.retain_mut(|(known, count)| {
            *count -= usize::from(known == feed);
            *count > 0
        });
        self.any.store(!counted.is_empty(), Ordering::SeqCst);
    }

    /// `home` and the domains behind the feeds, each once.
    #[inline]
    pub(super) fn sources<'a>(&self, home: Option<&'a Arc<Shared>>) -> Sources<'a> {
        match home {
            Some(home) if !self.any.load(Ordering::SeqCst) => Sources::One(home),
            _ => Sources::Many(self.list(home)),
        }
    }

    #[inline(never)]
    fn list(&self, home: Option<&Arc<Shared>>) -> Vec<Arc<Shared>> {
        let mut sources = Vec::from_iter(home.cloned());
        for (feed, _) in hold(&self.counted).iter() {
            match feed {
                Feed::Domain(source) => sources.push(source.clone()),
                Feed::Events(feeds) => sources.extend(feeds.list(None)),
            }
        }
        sources.sort_unstable_by_key(Arc::as_ptr);
        sources.dedup_by_key(|source| Arc::as_ptr(source));
        sources
    }
}

/// The sets that an object is in. Dropping it leaves them.
#[derive(Default)]
pub(super) struct Memberships(Mutex<Vec<Membership>>);

struct Membership {
    set: Weak<Set>,
    member: Arc<dyn ringfab_core::Member>,
    /// `None` if it is the set's own domain.
    feed: Option<Feed>,
}

impl Memberships {
    pub(super) fn wake_sleepers(&self) {
        let sets: Vec<_> = hold(&self.0).iter().filter_map(|membership| membership.set.upgrade()).collect();
        sets.iter().for_each(|set| set.inner.watchers().wake_all());
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let Some(set) = self.set.upgrade() else { return };
        let removed = set.inner.remove(&*self.member);
        debug_assert_eq!(removed, Ok(()));
        if let Some(feed) = &self.feed {
            set.domains().others.remove(feed);
            set.inner.watchers().wake_all();
        }
    }
}

/// The domains that feed a set.
pub(super) struct Domains {
    home: Option<Arc<Shared>>,
    others: Feeds,
}

impl Domains {
    #[inline]
    fn list(&self) -> Sources<'_> {
        self.others.sources(self.home.as_ref())
    }
}

impl SourceList for Domains {
    type Source = Shared;

    fn sources(&self) -> impl Deref<Target = [Arc<Shared>]> {
        self.list()
    }
}

/// The shim's wait set, with domains for its sources and members that leave when they close.
pub(super) struct Set {
    pub(super) inner: ringfab_std::WaitSet<Domains>,
    object: Object,
    /// How often a wait or a try has found work, and so used up the counters' changes.
    takings: Mutex<u64>,
    seen: Seen,
}

impl Set {
    pub(super) fn new(kind: ObjectKind, home: Option<Arc<Shared>>) -> Arc<Self> {
        let inner = ringfab_std::WaitSet::with_sources(Domains { home, others: Feeds::default() });
        Arc::new(Self { inner, object: new_object(kind), takings: Mutex::new(0), seen: Seen::default() })
    }

    /// Whether a member has work. This uses up the counters' changes.
    pub(super) fn take_work(&self) -> bool {
        let mut takings = hold(&self.takings);
        let has_work = self.inner.take_work();
        *takings += u64::from(has_work);
        self.seen.note(*takings);
        has_work
    }

    /// [`take_work`](Self::take_work), and whether another thread has taken any since this one last asked.
    pub(super) fn has_news(&self) -> bool {
        self.take_work() | self.seen.is_news(*hold(&self.takings))
    }

    #[inline]
    fn domains(&self) -> &Domains {
        self.inner.source_list()
    }

    /// Whether a member depends on anything but the set's own domain.
    #[inline]
    pub(super) fn has_other_sources(&self) -> bool {
        self.domains().others.any.load(Ordering::SeqCst)
    }

    pub(super) fn add<T: Threading>(
        self: &Arc<Self>,
        member: &impl Member<T>,
        context: u64,
        threshold: u64,
    ) -> Result<(), Error> {
        let Joining { member, feed, sets } = member.joining();
        let is_foreign = self.domains().home.as_ref().is_none_or(|home| feed != Feed::Domain(home.clone()));
        let mut sets = hold(&sets.0);
        let inside = match &feed {
            Feed::Domain(source) => {
                if is_foreign && T::CROSSES_THREADS {
                    source.start_locking();
                }
                // A queue's pushes have no fence of their own, so none may overlap the joining.
                Some(source.enter())
            }
            Feed::Events(_) => None,
        };
        self.inner.members().add_at(member.clone(), context, threshold).map_err(|error| match error {
            WatchError::AlreadyMember => Error::Invalid("the object is in this set already"),
            _ => Error::NoResources,
        })?;
        drop(inside);
        if is_foreign {
            self.domains().others.add(feed.clone());
            self.inner.watchers().wake_all();
        }
        sets.retain(|membership| membership.set.strong_count() > 0);
        sets.push(Membership { set: Arc::downgrade(self), member, feed: is_foreign.then_some(feed) });
        Ok(())
    }

    pub(super) fn remove<T: Threading>(&self, member: &impl Member<T>) -> Result<(), Error> {
        let mut sets = hold(&member.joining().sets.0);
        let place = sets.iter().position(|membership| std::ptr::eq(membership.set.as_ptr(), self));
        sets.swap_remove(place.ok_or(Error::NotFound)?);
        Ok(())
    }
}

impl Waitable for Set {
    fn object(&self) -> Object {
        self.object
    }

    #[inline]
    fn sources(&self) -> Sources<'_> {
        self.domains().list()
    }

    fn signals(&self) -> &SignalCache {
        self.inner.signals()
    }

    fn watched(&self) -> Option<Watched> {
        self.inner.watched()
    }
}

impl std::fmt::Debug for Set {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}", self.object)
    }
}
