//! Threads that take turns to watch one source, each for a counter of its own.

use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use loom::sync::Mutex;
use ringfab_core::Counter;

use super::{EventFd, FdSignal, boot};
use crate::support::{check, spawn};
use crate::wait::{Rota, SignalCache, Sleeper, Source, SourceList, Target, Watched};

/// Like a domain with a shared-memory peer, which rings once for each arming.
struct Network {
    bell: EventFd,
    counters: Vec<Arc<Counter>>,
    state: Mutex<(Wire, Rota)>,
}

#[derive(Default)]
struct Wire {
    /// The counter that each message is for.
    messages: Vec<usize>,
    will_ring: bool,
}

impl Network {
    fn send(&self, to: usize) {
        let (wire, _) = &mut *self.state.lock().unwrap();
        wire.messages.push(to);
        if std::mem::take(&mut wire.will_ring) {
            self.bell.set();
        }
    }

    /// Says whether there was any input.
    fn take_input(&self, wire: &mut Wire) -> bool {
        let has_input = !wire.messages.is_empty();
        if has_input {
            self.bell.clear();
            wire.messages.drain(..).for_each(|to| _ = self.counters[to].add(1));
        }
        has_input
    }

    fn progress(&self) {
        let (wire, rota) = &mut *self.state.lock().unwrap();
        if self.take_input(wire) {
            rota.disarm();
        }
    }
}

impl Source for Network {
    fn arm(&self, _: &FdSignal) -> bool {
        unreachable!("every thread takes turns")
    }

    fn with_rota<R>(&self, user: impl FnOnce(&mut Rota, &mut dyn FnMut() -> bool) -> R) -> Option<R> {
        let (wire, rota) = &mut *self.state.lock().unwrap();
        let mut is_disarmed = false;
        let result = user(rota, &mut || {
            is_disarmed = self.take_input(wire);
            wire.will_ring = !is_disarmed;
            wire.will_ring
        });
        if is_disarmed {
            rota.disarm();
        }
        Some(result)
    }
}

impl AsFd for Network {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

struct Counted([Arc<Network>; 1], Arc<Counter>);

impl SourceList for Counted {
    type Source = Network;

    fn sources(&self) -> impl Deref<Target = [Arc<Network>]> {
        &self.0[..]
    }
}

impl Target for Counted {
    fn watched(&self) -> Option<Watched> {
        Some(self.1.clone())
    }
}

fn wait(network: &Arc<Network>, own: usize) {
    let (counter, signals) = (&network.counters[own], SignalCache::default());
    let target = Counted([network.clone()], counter.clone());
    let mut sleeper = Sleeper::in_turn(&target, &signals);
    sleeper.relieve_others();
    while counter.value() == 0 {
        sleeper.sleep(1, None, |_| counter.check(1, 0)).unwrap();
        network.progress();
    }
}

/// Each thread's message is sent once the one before has left, so a watch that is not handed over is a deadlock.
fn one_after_another(threads: usize, preemptions: usize, is_also_driven: bool) {
    check(preemptions, move || {
        boot();
        let counters = (0..threads).map(|_| Arc::new(Counter::new())).collect();
        let network = Arc::new(Network { bell: EventFd::new().unwrap(), counters, state: Mutex::default() });
        let start = |own| {
            let network = network.clone();
            spawn(move || wait(&network, own))
        };
        for (own, thread) in Vec::from_iter((0..threads).map(start)).into_iter().enumerate().rev() {
            network.send(own);
            if is_also_driven {
                network.progress();
            }
            thread.join().unwrap();
        }
    });
}

#[test]
fn a_lookout_that_leaves_hands_over_the_watch() {
    one_after_another(2, 2, false);
}

#[test]
fn a_call_that_takes_input_wakes_the_lookout() {
    one_after_another(2, 2, true);
}

#[test]
fn a_thread_that_watches_nothing_is_called_when_its_turn_comes() {
    one_after_another(3, 1, false);
}
