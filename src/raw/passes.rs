//! The completions that go straight to their queue, with no call to its [`Interceptor`](super::Interceptor).

/// The contexts that have a pass. The lower half of a context is its place here plus one, so those must be dense.
#[derive(Default)]
pub(crate) struct Passes {
    /// 0 where there is none. That context has no place.
    contexts: Vec<u64>,
    latest: u64,
}

#[inline(always)]
fn place_of(context: u64) -> usize {
    (context as u32).wrapping_sub(1) as usize
}

impl Passes {
    /// Says whether the next completion of `context` passes. Whatever had its place before loses its pass.
    #[inline(always)]
    pub(crate) fn set(&mut self, context: u64, passes: bool) {
        let mark = if passes { context } else { 0 };
        match self.contexts.get_mut(place_of(context)) {
            Some(place) => *place = mark,
            None => self.extend(place_of(context), mark),
        }
    }

    #[cold]
    fn extend(&mut self, place: usize, mark: u64) {
        self.contexts.resize(place, 0);
        self.contexts.push(mark);
    }

    pub(crate) fn is_unused(&self, context: u64) -> bool {
        self.contexts.get(place_of(context)) == Some(&context)
    }

    /// Uses up the pass of `context`, if it has one.
    #[inline(always)]
    pub(crate) fn redeem(&mut self, context: u64) -> bool {
        let Some(place) = self.contexts.get_mut(place_of(context)).filter(|it| **it == context) else { return false };
        (*place, self.latest) = (0, context);
        true
    }

    /// Notes a completion that had no pass, and says which came before it, with one or without.
    pub(crate) fn follow(&mut self, context: u64) -> u64 {
        std::mem::replace(&mut self.latest, context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_serves_one_context_once() {
        let (mut passes, old, new) = (Passes::default(), 1 << 32 | 3, 3 << 32 | 3);
        passes.set(old, true);
        assert_eq!([0, 1, 4, new].map(|other| passes.redeem(other)), [false; 4]);
        assert_eq!([passes.is_unused(old), passes.redeem(old)], [true; 2]);
        assert_eq!([passes.is_unused(old), passes.redeem(old)], [false; 2]);
        assert_eq!([passes.follow(1), passes.follow(2)], [old, 1]);
        passes.set(old, true);
        passes.set(new, false);
        assert_eq!([passes.redeem(old), passes.redeem(new)], [false; 2]);
    }
}
