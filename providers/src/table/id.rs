//! Typed positions in tables.

/// A position in one kind of table. It is stored plus one, so that `Option` costs nothing and `None` is all zeroes.
pub(crate) trait Id: Copy + Eq {
    const FIRST: Self;

    fn at(index: usize) -> Self;

    fn number(self) -> u32;

    #[inline(always)]
    fn index(self) -> usize {
        index_of(Some(self))
    }

    /// The ids of a table of this length.
    fn below(len: usize) -> impl Iterator<Item = Self> {
        (0..len).map(Self::at)
    }
}

/// `None` is past the end of every table, so one bounds check serves for both.
#[inline(always)]
pub(crate) fn index_of(id: Option<impl Id>) -> usize {
    id.map_or(0, Id::number).wrapping_sub(1) as usize
}

macro_rules! ids {
    ($($(#[$doc:meta])* $visibility:vis $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $visibility struct $name(core::num::NonZeroU32);

        impl crate::table::Id for $name {
            const FIRST: Self = Self(core::num::NonZeroU32::MIN);

            #[inline(always)]
            fn at(index: usize) -> Self {
                Self(core::num::NonZeroU32::MIN.saturating_add(index as u32))
            }

            #[inline(always)]
            fn number(self) -> u32 {
                self.0.get()
            }
        }
    )*};
}
pub(crate) use ids;
