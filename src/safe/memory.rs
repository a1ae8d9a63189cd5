//! The bytes of one segment of a buffer, whoever owns them.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;

use super::Owner;

/// How many empty boxes of a kind a thread keeps for its next buffers, and the largest that it keeps.
pub(super) const SPARE_BOXES: usize = 256;
const LARGEST_SPARE_BOX: usize = 128;

thread_local! {
    static BOXES: RefCell<Vec<Box<dyn Place>>> = const { RefCell::new(Vec::new()) };
}

/// Initialised bytes that stay where they are when this moves.
pub(super) struct Memory {
    start: *mut u8,
    len: usize,
    is_writable: bool,
    source: Source,
}

enum Source {
    Own(Vec<u8>),
    Owner(Pinned),
    /// The caller of a blocking call.
    Borrowed,
}

// SAFETY: every source is `Send`, and bytes are.
unsafe impl Send for Memory {}
// SAFETY: a shared reference reaches the bytes, and never their owner.
unsafe impl Sync for Memory {}
impl UnwindSafe for Memory {}
impl RefUnwindSafe for Memory {}

impl Memory {
    pub(super) fn of<O: Owner>(owner: O) -> Self {
        let pinned = Pinned::new(owner);
        // SAFETY: the place holds an `Option<O>`. Nothing else reaches it until the `Pinned` ends, so this borrow, and
        // that of the bytes, last until then.
        let owner = unsafe { pinned.0.cast::<Option<O>>().as_mut() }.as_mut().expect("it was just put there");
        let (start, len, is_writable) = match owner.bytes_mut() {
            Some(bytes) => (bytes.as_mut_ptr(), bytes.len(), true),
            None => {
                let bytes = O::bytes(owner);
                (bytes.as_ptr().cast_mut(), bytes.len(), false)
            }
        };
        Self { start, len, is_writable, source: Source::Owner(pinned) }
    }

    /// # Safety
    /// For as long as the value is used, it must stand for a borrow of the bytes: an exclusive one if `is_writable`.
    pub(super) unsafe fn borrowed(start: *mut u8, len: usize, is_writable: bool) -> Self {
        Self { start, len, is_writable, source: Source::Borrowed }
    }

    #[inline]
    pub(super) fn is_borrowed(&self) -> bool {
        matches!(self.source, Source::Borrowed)
    }

    #[inline(always)]
    pub(super) fn start(&self) -> *mut u8 {
        self.start
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// Whether dropping it runs the program's code.
    pub(super) fn has_owner(&self) -> bool {
        matches!(self.source, Source::Owner(_))
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the source keeps them alive.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// Read-only bytes are replaced by a copy first.
    #[inline]
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        if !self.is_writable {
            self.grow(self.len);
        }
        // SAFETY: the source keeps them alive, and has lent them exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    /// Makes it a vector of its own, with zeros up to `len`.
    #[cold]
    pub(super) fn grow(&mut self, len: usize) {
        let mut bytes = std::mem::take(self).into_vec();
        bytes.resize(len, 0);
        *self = bytes.into();
    }

    /// The range lies inside.
    pub(super) fn narrow(&mut self, range: Range<usize>) {
        self.len = self.bytes()[range.clone()].len();
        self.start = self.start.wrapping_add(range.start);
    }

    pub(super) fn into_vec(mut self) -> Vec<u8> {
        let (start, len) = (self.start, self.len);
        let Some(mut bytes) = self.take_owner::<Vec<u8>>() else { return self.bytes().to_vec() };
        bytes.drain(..start.addr() - bytes.as_ptr().addr());
        bytes.truncate(len);
        bytes
    }

    /// Takes out the whole owner, if it is an `O`, and leaves no bytes.
    pub(super) fn take_owner<O: Any>(&mut self) -> Option<O> {
        let owner = match &mut self.source {
            Source::Own(bytes) if (bytes as &dyn Any).is::<O>() => {
                (&mut Some(std::mem::take(bytes)) as &mut dyn Any).downcast_mut::<Option<O>>()?.take()
            }
            Source::Owner(pinned) => pinned.take(),
            _ => None,
        };
        owner.inspect(|_| *self = Self::default())
    }
}

impl From<Vec<u8>> for Memory {
    fn from(mut bytes: Vec<u8>) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), is_writable: true, source: Source::Own(bytes) }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Clone for Memory {
    fn clone(&self) -> Self {
        self.bytes().to_vec().into()
    }
}

/// Room for an owner of one type.
trait Place: Any + Send {
    fn clear(&mut self);
}

impl<O: Send + 'static> Place for Option<O> {
    fn clear(&mut self) {
        *self = None;
    }
}

/// An owner on the heap, and the type of its place. A `Box` would claim, whenever it moved, that nothing else points into it.
struct Pinned(NonNull<dyn Place>, std::any::TypeId);

impl Pinned {
    fn new<O: Owner>(owner: O) -> Self {
        let spare = BOXES.try_with(|boxes| {
            let mut boxes = boxes.borrow_mut();
            let at = boxes.iter().rposition(|place| (&**place as &dyn Any).is::<Option<O>>())?;
            (boxes.swap_remove(at) as Box<dyn Any>).downcast::<Option<O>>().ok()
        });
        let mut place = spare.ok().flatten().unwrap_or_default();
        *place = Some(owner);
        Self(NonNull::from(Box::leak(place) as &mut dyn Place), std::any::TypeId::of::<O>())
    }

    /// After `Some`, the owner's bytes must not be used.
    fn take<O: Any>(&mut self) -> Option<O> {
        // SAFETY: the place holds an `Option<O>`. No reference is made to one of another type, whose bytes stay lent.
        (self.1 == std::any::TypeId::of::<O>()).then(|| unsafe { self.0.cast::<Option<O>>().as_mut() }.take())?
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the bytes are no longer used.
        let mut place = unsafe { Box::from_raw(self.0.as_ptr()) };
        place.clear();
        if size_of_val(&*place) <= LARGEST_SPARE_BOX {
            _ = BOXES.try_with(|boxes| {
                let mut boxes = boxes.borrow_mut();
                // Those of a type that is no longer used make way.
                if boxes.len() == SPARE_BOXES {
                    boxes.drain(..SPARE_BOXES / 4);
                }
                boxes.push(place);
            });
        }
    }
}
