//! What each transport has carried.

use ringfab_core::link::Transport;

use crate::{Storage, Traffic};

cfg_select! {
    all(target_os = "none", target_pointer_width = "32") => {
        use crate::Store;

        pub(crate) struct Count<'a>(Option<&'a mut Traffic>);

        impl Count<'_> {
            #[inline(always)]
            fn with(&mut self, count: impl FnOnce(&mut Traffic)) {
                if let Some(traffic) = &mut self.0 {
                    count(traffic);
                }
            }
        }

        /// A small machine has few transports, so it has only as many counts as peers. One transport more than that
        /// takes the place of the first.
        pub(super) struct Tally<S: Storage>(crate::table::PerPeer<S, (Transport, Traffic)>);

        impl<S: Storage> Tally<S> {
            pub(super) const NONE: Self = Self(Store::EMPTY);

            pub(super) fn get(&self, transport: Transport) -> Traffic {
                self.0.iter().find(|(own, _)| *own == transport).map_or(Traffic::NONE, |(_, traffic)| *traffic)
            }

            pub(super) fn of(&mut self, transport: Transport) -> Count<'_> {
                if S::MINIMAL {
                    return Count(None);
                }
                let place = self.0.iter().position(|(own, _)| *own == transport).unwrap_or_else(|| {
                    let new = (transport, Traffic::NONE);
                    if self.0.try_push(new) {
                        return self.0.len() - 1;
                    }
                    self.0.first_mut().into_iter().for_each(|first| *first = new);
                    0
                });
                Count(self.0.get_mut(place).map(|(_, traffic)| traffic))
            }
        }
    }
    _ => {
        pub(crate) struct Count<'a>(&'a mut Traffic);

        impl Count<'_> {
            #[inline(always)]
            fn with(&mut self, count: impl FnOnce(&mut Traffic)) {
                count(self.0);
            }
        }

        pub(super) struct Tally<S>([Traffic; Transport::ALL.len()], core::marker::PhantomData<fn() -> S>);

        impl<S: Storage> Tally<S> {
            pub(super) const NONE: Self = Self([Traffic::NONE; _], core::marker::PhantomData);

            pub(super) fn get(&self, transport: Transport) -> Traffic {
                self.0[transport as usize]
            }

            #[inline(always)]
            pub(super) fn of(&mut self, transport: Transport) -> Count<'_> {
                Count(&mut self.0[transport as usize])
            }
        }
    }
}

impl Count<'_> {
    #[inline(always)]
    pub(super) fn count_sent(&mut self, bytes: u64) {
        self.with(|traffic| traffic.count_sent(bytes));
    }

    #[inline(always)]
    pub(super) fn count_received(&mut self, count: u64, bytes: u64) {
        self.with(|traffic| traffic.count_received(count, bytes));
    }
}
