//! Keeps pinned pages with their process across a `fork`, on kernels that do not see to that.
//!
//! Such a kernel shares a pinned page with the child, and gives the parent a copy at its next write, while the device
//! goes on with the original. The cure is to leave the page out of the child. That is done only to whole pages of a
//! buffer, since the child may need whatever else is in a page.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use rustix::mm::{Advice, madvise};

use crate::os::{lock, netlink};

/// The first Linux that copies every kind of pinned page for a child, huge ones too.
const FIRST_TO_COPY: (u32, u32) = (5, 12);

/// The ranges that are left out of a child, by start and end, and how often each.
static WITHHELD: Mutex<BTreeMap<(usize, usize), usize>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::verbs) enum Protection {
    /// The kernel copies pinned pages.
    Unneeded,
    /// A buffer that shares a page with something else is not registered.
    WholePages,
    /// The user has asked for libibverbs's way: the child loses every page that a buffer touches.
    AnyPages,
}

impl Protection {
    pub(in crate::verbs) fn of_this_process() -> Self {
        static FOUND: LazyLock<Protection> = LazyLock::new(|| {
            let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
            // A vendor's kernel may do it under an older number.
            if is_known_to_copy(&release) || netlink::copies_pinned_pages().unwrap_or(false) {
                Protection::Unneeded
            } else if ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"].into_iter().any(|name| std::env::var_os(name).is_some()) {
                Protection::AnyPages
            } else {
                Protection::WholePages
            }
        });
        *FOUND
    }

    /// Must come before the memory is pinned, and outlast that.
    pub(in crate::verbs) fn withhold(self, start: *mut u8, len: usize) -> io::Result<Option<Withheld>> {
        if self == Self::Unneeded {
            return Ok(None);
        }
        let (bytes, page) = (start.addr()..start.addr() + len, page_size());
        let pages = bytes.start / page * page..bytes.end.next_multiple_of(page);
        if self == Self::WholePages && pages != bytes {
            let why = "this kernel does not copy pinned pages at a fork, so only whole pages are registered; \
                       set RDMAV_FORK_SAFE=1 if a forked child needs no page that a buffer touches";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        *lock(&WITHHELD).entry((pages.start, pages.end)).or_default() += 1;
        let withheld = Withheld(pages);
        advise(&withheld.0, Advice::LinuxDontFork)?;
        Ok(Some(withheld))
    }
}

pub(in crate::verbs) fn page_size() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub(in crate::verbs) fn is_known_to_copy(release: &str) -> bool {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    numbers.next().zip(numbers.next()).is_some_and(|version| version >= FIRST_TO_COPY)
}

fn advise(pages: &Range<usize>, advice: Advice) -> io::Result<()> {
    // SAFETY: neither kind of advice changes this process's memory.
    Ok(unsafe { madvise(std::ptr::without_provenance_mut(pages.start), pages.len(), advice) }?)
}

/// Pages that a forked child does not get.
pub(in crate::verbs) struct Withheld(Range<usize>);

impl Drop for Withheld {
    fn drop(&mut self) {
        let (mut all, Range { mut start, end }) = (lock(&WITHHELD), self.0.clone());
        match all.get_mut(&(start, end)) {
            Some(count @ 2..) => return *count -= 1,
            _ => all.remove(&(start, end)),
        };
        // The kernel keeps no count, so only the gaps between the other ranges are given back.
        for &(next, next_end) in all.range(..(end, 0)).map(|(range, _)| range).chain(&[(end, end)]) {
            if start < next {
                _ = advise(&(start..next), Advice::LinuxDoFork);
            }
            start = start.max(next_end);
        }
    }
}
