//! A seeded property test: tag matching does what two plain lists would do.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use ringfab::{Addr, Buffer, Endpoint, Fault, Level, Ticket};

use crate::world::{Go, Parts, World, patience, scaled};

crate::cases! {
    RELIABLE: matching_agrees_with_a_list_model;
}

const SENDERS: usize = 2;

#[derive(Clone, Copy, Debug)]
struct Filter {
    tag: u64,
    ignore: u64,
    sender: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Send { tag: u64, sender: usize },
    Receive(Filter),
    Peek(Filter),
    Discard(Filter),
    Cancel(prop::sample::Index),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let tag = || (0..4u64, 0..2u64).prop_map(|(low, high)| low | high << 63);
    let ignore = prop::sample::select(&[0, 0, 0, 1, 3, 1 << 63, u64::MAX][..]);
    let filter = (tag(), ignore, prop::option::weighted(0.3, 0..SENDERS))
        .prop_map(|(tag, ignore, sender)| Filter { tag, ignore, sender })
        .boxed();
    let step = prop_oneof![
        6 => (tag(), 0..SENDERS).prop_map(|(tag, sender)| Step::Send { tag, sender }),
        6 => filter.clone().prop_map(Step::Receive),
        1 => filter.clone().prop_map(Step::Peek),
        1 => filter.prop_map(Step::Discard),
        1 => any::<prop::sample::Index>().prop_map(Step::Cancel),
    ];
    prop::collection::vec(step, 1..60)
}

/// Messages and receives are known by the number of the step that made them.
#[derive(Default)]
struct Model {
    unexpected: Vec<(u64, u64, usize)>,
    posted: Vec<(u64, Filter, Ticket)>,
    /// The message that each finished receive got; none if it was cancelled.
    finished: BTreeMap<u64, Option<u64>>,
}

impl Filter {
    fn accepts(self, tag: u64, sender: usize) -> bool {
        (self.tag ^ tag) & !self.ignore == 0 && self.sender.is_none_or(|wanted| wanted == sender)
    }
}

impl Model {
    fn first_unexpected(&self, filter: Filter) -> Option<usize> {
        self.unexpected.iter().position(|&(_, tag, sender)| filter.accepts(tag, sender))
    }
}

struct Rig<'a> {
    world: &'a World,
    receiver: (Parts, Endpoint),
    /// Each sender, with its address for the receiver and the receiver's for it.
    senders: [(Parts, Endpoint, Addr, Addr); SENDERS],
}

impl Rig<'_> {
    fn source(&self, filter: Filter) -> Addr {
        filter.sender.map_or(Addr::ANY, |sender| self.senders[sender].3)
    }

    fn apply(&self, model: &mut Model, number: u64, step: Step) {
        let receiver = &self.receiver.1;
        match step {
            Step::Send { tag, sender } => {
                // Waiting for delivery fixes the order of arrival between the senders.
                let (parts, endpoint, to, _) = &self.senders[sender];
                endpoint.send(*to, Buffer::from_values(&[number])).tag(tag).data(number).level(Level::Delivery).go(0);
                self.world.success(parts, 0);
                match model.posted.iter().position(|(_, filter, _)| filter.accepts(tag, sender)) {
                    Some(at) => drop(model.finished.insert(model.posted.remove(at).0, Some(number))),
                    None => model.unexpected.push((number, tag, sender)),
                }
            }
            Step::Receive(filter) => {
                let receive = receiver.receive(Buffer::zeroed(8)).tag(filter.tag).ignore(filter.ignore);
                let ticket = receive.from(self.source(filter)).post(number, patience()).unwrap();
                match model.first_unexpected(filter) {
                    Some(at) => drop(model.finished.insert(number, Some(model.unexpected.remove(at).0))),
                    None => model.posted.push((number, filter, ticket)),
                }
            }
            Step::Peek(filter) | Step::Discard(filter) => {
                let probe = receiver.probe(filter.tag).ignore(filter.ignore).from(self.source(filter));
                let at = model.first_unexpected(filter);
                let (seen, expected) = match step {
                    Step::Peek(_) => (probe.peek(), at.map(|at| model.unexpected[at].0)),
                    _ => (probe.discard(), at.map(|at| model.unexpected.remove(at).0)),
                };
                assert_eq!(seen.unwrap().map(|envelope| envelope.data.unwrap()), expected);
            }
            Step::Cancel(_) if model.posted.is_empty() => {}
            Step::Cancel(index) => {
                let (number, _, ticket) = model.posted.remove(index.index(model.posted.len()));
                assert!(receiver.cancel(ticket));
                model.finished.insert(number, None);
            }
        }
    }

    fn check(&self, steps: &[Step]) {
        let mut model = Model::default();
        (0..).zip(steps).for_each(|(number, &step)| self.apply(&mut model, number, step));
        for (number, _, ticket) in model.posted.drain(..) {
            assert!(self.receiver.1.cancel(ticket), "receive {number} should still be posted");
            model.finished.insert(number, None);
        }
        let left = std::iter::from_fn(|| self.receiver.1.probe(0).ignore(!0).discard().unwrap());
        let left: Vec<_> = left.map(|envelope| envelope.data.unwrap()).collect();
        let outcome = |_| {
            let completion = self.world.next(&self.receiver.0.queue);
            let (number, is_cancelled) = (completion.context(), completion.fault() == Some(Fault::Canceled));
            (number, (!is_cancelled).then(|| completion.into_buffer().values().next().unwrap()))
        };
        assert_eq!((0..model.finished.len()).map(outcome).collect::<BTreeMap<_, _>>(), model.finished);
        assert_eq!(left, model.unexpected.iter().map(|message| message.0).collect::<Vec<_>>());
    }
}

fn matching_agrees_with_a_list_model(world: &World) {
    let open = || {
        let parts = world.parts();
        let endpoint = world.open(parts.endpoint());
        (parts, endpoint)
    };
    let receiver = open();
    let senders = [(); SENDERS].map(|()| {
        let (parts, endpoint) = open();
        let (to, from) = (endpoint.insert(receiver.1.name()).unwrap(), receiver.1.insert(endpoint.name()).unwrap());
        (parts, endpoint, to, from)
    });
    let rig = Rig { world, receiver, senders };
    // A failed case leaves the endpoints in use, so it cannot be shrunk on them.
    let config =
        Config { cases: scaled(64) as u32, max_shrink_iters: 0, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let result = runner.run(&steps(), |steps| {
        rig.check(&steps);
        Ok(())
    });
    result.unwrap();
}
