//! The shim's two sleep loops, against a source that another thread also drives.

use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use loom::sync::Mutex;
use ringfab_core::Counter;

use super::{EventFd, FdSignal, boot, number, sleep};
use crate::support::{check, spawn};
use crate::wait::{Selector, SignalCache, Sleeper, Source, SourceList, Target, Watched};

/// Like a domain: progress counts the input that its descriptor shows, and a call may leave work that it does not show.
struct Network {
    input: EventFd,
    counter: Arc<Counter>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    has_hidden_work: bool,
    sleeper: Option<FdSignal>,
}

impl Network {
    fn progress(&self) {
        let mut state = self.state.lock().unwrap();
        if self.input.clear() | std::mem::take(&mut state.has_hidden_work) {
            self.counter.add(1);
        }
    }

    fn leave_work(&self) {
        let mut state = self.state.lock().unwrap();
        state.has_hidden_work = true;
        state.sleeper.take().iter().for_each(FdSignal::raise);
    }
}

impl Source for Network {
    fn arm(&self, signal: &FdSignal) -> bool {
        let mut state = self.state.lock().unwrap();
        state.sleeper = Some(signal.clone());
        !state.has_hidden_work
    }
}

impl AsFd for Network {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }
}

struct Counted([Arc<Network>; 1]);

impl SourceList for Counted {
    type Source = Network;

    fn sources(&self) -> impl Deref<Target = [Arc<Network>]> {
        &self.0[..]
    }
}

impl Target for Counted {
    fn watched(&self) -> Option<Watched> {
        Some(self.0[0].counter.clone())
    }
}

/// `wait` must return in each of the ways that the counter can come to move.
fn against_each_cause(wait: fn(&Counted, &Network)) {
    let causes: [fn(&Network); 3] = [
        |network| network.input.set(),
        |network| {
            network.input.set();
            network.progress();
        },
        Network::leave_work,
    ];
    for cause in causes {
        check(3, move || {
            boot();
            let (input, counter) = (EventFd::new().unwrap(), Arc::new(Counter::new()));
            let network = Arc::new(Network { input, counter, state: Mutex::default() });
            let target = Counted([network.clone()]);
            let other = spawn(move || cause(&network));
            wait(&target, &target.0[0]);
            other.join().unwrap();
        });
    }
}

#[test]
fn a_blocked_thread_sleeps_through_no_work() {
    against_each_cause(|target, network| {
        let signals = SignalCache::default();
        let mut sleeper = Sleeper::new(target, &signals);
        while network.counter.value() == 0 {
            sleeper.sleep(1, None, |_| network.counter.check(1, 0)).unwrap();
            network.progress();
        }
    });
}

#[test]
fn an_event_loop_sleeps_through_no_work() {
    against_each_cause(|target, network| {
        let selector = Selector::default();
        while network.counter.value() == 0 {
            if selector.try_wait(target, || network.counter.value() > 0) {
                sleep(&[number(selector.fd(target).unwrap())]);
            }
            network.progress();
        }
    });
}
