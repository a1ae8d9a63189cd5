//! A bounded queue of bytes whose content is always one run.

/// The bytes of `storage` from `start` to `end`. Room is at the end only, and comes back when the queue empties.
#[derive(Debug)]
pub(crate) struct ByteQueue<S> {
    storage: S,
    start: usize,
    end: usize,
}

impl<S> ByteQueue<S> {
    pub(crate) const fn new(storage: S) -> Self {
        Self { storage, start: 0, end: 0 }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Drops up to `count` bytes from the front.
    #[inline]
    pub(crate) fn consume(&mut self, count: usize) {
        self.start += count.min(self.end - self.start);
        if self.is_empty() {
            (self.start, self.end) = (0, 0);
        }
    }
}

impl<S: AsRef<[u8]> + AsMut<[u8]>> ByteQueue<S> {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.storage.as_ref().get(self.start..self.end).unwrap_or_default()
    }

    #[cfg(feature = "std")]
    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        self.storage.as_mut().get_mut(self.start..self.end).unwrap_or_default()
    }

    /// Wins back the room before the content.
    #[cfg(feature = "std")]
    pub(crate) fn move_to_front(&mut self) {
        if self.start > 0 {
            self.storage.as_mut().copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
    }

    /// The room at the end, for the caller to write to and then [`commit`](Self::commit).
    #[inline]
    pub(crate) fn room(&mut self) -> &mut [u8] {
        self.storage.as_mut().get_mut(self.end..).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn commit(&mut self, count: usize) {
        self.end += count;
    }

    /// Appends both parts, or nothing.
    #[inline(always)]
    pub(crate) fn push_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        let Some(room) = self.room().get_mut(..len) else { return false };
        let (for_head, for_body) = room.split_at_mut(head.len());
        for_head.copy_from_slice(head);
        for_body.copy_from_slice(body);
        self.commit(len);
        true
    }

    /// Appends as much of `head` followed by `body` as fits.
    pub(crate) fn push(&mut self, head: &[u8], body: &[u8]) -> usize {
        let mut push = |part| {
            let count = copy_prefix(part, self.room());
            self.commit(count);
            count
        };
        push(head) + push(body)
    }

    /// Moves bytes from the front to `into`.
    pub(crate) fn pop(&mut self, into: &mut [u8]) -> usize {
        let count = copy_prefix(self.bytes(), into);
        self.consume(count);
        count
    }
}

#[inline]
fn copy_prefix(from: &[u8], into: &mut [u8]) -> usize {
    let count = from.len().min(into.len());
    into[..count].copy_from_slice(&from[..count]);
    count
}

/// The first `count` bytes of `head` followed by `body`, or all if there are fewer.
#[inline]
pub(crate) fn prefix<'a>(head: &'a [u8], body: &'a [u8], count: usize) -> (&'a [u8], &'a [u8]) {
    let head = &head[..count.min(head.len())];
    (head, &body[..(count - head.len()).min(body.len())])
}
