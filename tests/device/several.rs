//! One wait for two endpoints, a queue, a counter and a deadline.

use super::*;

/// A signal that runs the rest of the world at one chosen step of the sleep protocol, and fails a sleep that nothing ends.
struct Sleep<'a> {
    wakes: Arc<Wakes>,
    now: Cell<u64>,
    /// Counts down at each step.
    steps: Cell<u32>,
    world: RefCell<Option<Box<dyn FnOnce() + 'a>>>,
    wires: [&'static Wire; 2],
}

impl Sleep<'_> {
    fn step(&self, is_asleep: bool) {
        self.wires.iter().for_each(|wire| _ = wire.listener.replace(Some(self.waker())));
        if self.steps.replace(self.steps.get().wrapping_sub(1)) == 0 || is_asleep {
            self.world.take().into_iter().for_each(|world| world());
        }
    }
}

impl Clock for Sleep<'_> {
    type Instant = u64;

    fn now(&self) -> u64 {
        self.step(false);
        self.now.get()
    }
}

impl Signal for Sleep<'_> {
    fn waker(&self) -> Waker {
        Arc::clone(&self.wakes).into()
    }

    fn clear(&self) {
        self.step(false);
        self.wakes.0.store(0, Relaxed);
        self.step(false);
    }

    fn sleep(&self, deadline: Option<u64>) {
        self.step(true);
        if self.wakes.0.load(Relaxed) == 0 {
            self.now.set(deadline.expect("a wake-up was lost"));
        }
    }
}

#[test]
fn each_source_ends_the_wait_whenever_its_news_comes() {
    const DEADLINE: u64 = 1_000_000;
    let (mut left, mut right) = (Pair::<Messages>::new(), Pair::<Everything>::new());
    let (queue, counter, go) =
        (&*leak(StaticQueue::<Completion, 2>::new()), &*leak(Counter::new()), &*leak(Counter::new()));
    let set = &*leak(StaticPollSet::<2>::new());
    set.add(queue, 10).unwrap();
    set.add(counter, 11).unwrap();
    left.host.inject(left.to_device.tag(1), &[]).unwrap();
    right.host.inject(right.to_device, &[]).unwrap();
    right.device.receive(Request::new(Addr::ANY), &mut []).unwrap();
    let ([], [Finished { completion, .. }]) = (&left.settle().1[..], &right.settle().1[..]) else { panic!() };
    let entry = *completion;

    for (source, steps) in (0..6).flat_map(|source| (0..6).map(move |steps| (source, steps))) {
        match source {
            0 => left.device.receive(Request::new(Addr::ANY), &mut []).unwrap(),
            1 => right.device.receive(Request::new(Addr::ANY), &mut []).unwrap(),
            2 => {
                right.host.receive(Request::new(Addr::ANY), &mut []).unwrap();
                right.device.send(Request::new(entry.source).after(go, go.value() + 1), &mut [], 0).unwrap();
            }
            _ => {}
        }
        let world = Box::new(|| match source {
            0 => left.host.inject(left.to_device, &[]).unwrap(),
            1 => right.host.inject(right.to_device, &[]).unwrap(),
            2 => _ = go.add(1),
            3 => assert!(queue.push(entry).is_ok()),
            4 => _ = counter.add(1),
            _ => {}
        });
        let (wires, mut contexts) = ([left.wire, right.wire], [0; 2]);
        let sleep = Sleep {
            wakes: Arc::default(),
            now: Cell::new(0),
            steps: Cell::new(steps),
            world: RefCell::new(Some(world)),
            wires,
        };
        let ready = wait_any([left.device, right.device], set, &mut contexts, &sleep, Some(DEADLINE));
        let members: &[u64] = [&[][..], &[], &[], &[10], &[11], &[]][source];
        assert_eq!(ready.endpoints, [source == 0, source == 1 || source == 2], "source {source}, step {steps}");
        assert_eq!((&contexts[..ready.members], ready.is_due), (members, source == 5), "source {source}, step {steps}");
        drop(sleep);
        assert_eq!([left.device.next_finished().is_some(), right.device.next_finished().is_some()], ready.endpoints);
        assert_eq!(queue.read(1, drop) == Ok(1), source == 3);
        _ = (left.settle(), right.settle());
    }
}
