//! Typed positions in tables.

cfg_select! {
    // Records are mostly ids, and no such machine has the memory for more of them than this counts.
    all(target_os = "none", target_pointer_width = "32") => {
        pub(crate) type Number = u16;
    }
    _ => {
        pub(crate) type Number = u32;
    }
}

/// No table that ids point into grows longer.
pub(crate) const MAX_ITEMS: usize = Number::MAX as usize;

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
        $visibility struct $name(core::num::NonZero<crate::table::Number>);

        impl crate::table::Id for $name {
            const FIRST: Self = Self(core::num::NonZero::<crate::table::Number>::MIN);

            #[inline(always)]
            fn at(index: usize) -> Self {
                Self(core::num::NonZero::<crate::table::Number>::MIN.saturating_add(index as crate::table::Number))
            }

            #[inline(always)]
            fn number(self) -> u32 {
                self.0.get() as u32
            }
        }
    )*};
}
pub(crate) use ids;
