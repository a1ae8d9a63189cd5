//! Operations that run out of time. A domain that the case does not drive stands for a stopped peer.

use std::time::{Duration, Instant};

use ringfab::operation::{Operation, Single};
use ringfab::{Access, AtomicOp, Buffer, Deadline, Error, Fault, Level, Progress};

use crate::executor::block_on;
use crate::world::{Go, LONG, Side, World, assert_pattern, patience, pattern};

crate::cases! {
    EVERY: a_receive_times_out_however_it_is_started, a_deadline_wakes_a_sleeper,
        a_deadline_ends_a_wait_for_room;
    LINKED: a_deadline_leaves_the_level_alone, deferred_work_times_out, a_long_write_gives_its_buffer_back;
}

/// The link outlives these deadlines, which it does not where a device moves the bytes.
pub mod by_frames {
    use super::*;

    crate::cases! {
        LINKED: a_send_that_times_out_arrives_whole_or_not_at_all, a_half_received_message_goes_to_the_next_receive,
            one_sided_operations_give_their_buffers_back, short_deadlines_do_not_starve_a_long_message;
    }
}

const SOON: Duration = Duration::from_millis(5);
/// More than any link takes in one turn.
const HUGE: usize = (12 << 20) + 7;

/// Drives only the operation's own domain.
#[track_caller]
fn time_out<K: Single>(operation: Operation<'_, K>) -> Buffer {
    let failed = operation.deadline(SOON).wait(Deadline::Never).unwrap_err();
    assert!(matches!(failed.error(), Error::Fault(Fault::TimedOut)), "{failed}");
    failed.into_buffer()
}

/// Drives only `side`.
#[track_caller]
fn timed_out(side: &Side, context: u64) -> Buffer {
    let completion = side.queue.read(patience()).unwrap();
    assert_eq!((completion.context(), completion.fault()), (context, Some(Fault::TimedOut)));
    completion.into_buffer()
}

fn a_receive_times_out_however_it_is_started(world: &World) {
    let (a, b) = world.pair();
    let buffer = time_out(b.endpoint.receive(Buffer::zeroed(8)));
    let buffer =
        block_on(b.endpoint.receive(buffer).deadline(SOON).into_future(), Some(patience())).unwrap_err().into_buffer();
    b.endpoint.receive(buffer).deadline(SOON).go(1);
    assert_eq!(timed_out(&b, 1).capacity(), 8);
    world.exchange(&a, &b);
}

fn a_deadline_wakes_a_sleeper(world: &World) {
    let (_a, b) = world.automatic_pair();
    b.endpoint.receive(Buffer::zeroed(8)).deadline(Duration::from_secs(3600)).go(1);
    b.endpoint.receive(Buffer::zeroed(8)).deadline(SOON * 4).go(2);
    let failed =
        block_on(b.endpoint.receive(Buffer::zeroed(8)).deadline(SOON).into_future(), Some(patience())).unwrap_err();
    assert!(matches!(failed.error(), Error::Fault(Fault::TimedOut)));
    timed_out(&b, 2);
}

fn a_deadline_ends_a_wait_for_room(world: &World) {
    let builder = world.domain_builder().progress(Progress::Thread).limits(|limits| limits.operations = 4);
    let (_a, b) = world.join(world.parts(), world.parts_of(builder, 64));
    (0..4).for_each(|context| _ = b.endpoint.receive(Buffer::zeroed(8)).go(context));
    let buffer = time_out(b.endpoint.receive(Buffer::zeroed(8)));
    let failed = block_on(b.endpoint.receive(buffer).deadline(SOON).into_future(), Some(patience())).unwrap_err();
    assert!(matches!(failed.error(), Error::Fault(Fault::TimedOut)));
    assert_eq!((failed.completion().is_some(), failed.into_buffer().capacity()), (false, 8));
}

fn a_deadline_leaves_the_level_alone(world: &World) {
    let (a, b) = world.pair();
    world.exchange(&a, &b);
    a.endpoint.send(a.peer, "unmatched").tag(1).deadline(Duration::from_secs(3600)).go(1);
    world.success(&a, 1);
    assert_eq!(&time_out(a.endpoint.send(a.peer, "withdrawn").level(Level::Match))[..], b"withdrawn");
    world.exchange(&a, &b);
}

fn a_send_that_times_out_arrives_whole_or_not_at_all(world: &World) {
    for len in [LONG, 1 << 20, HUGE] {
        let (a, b) = world.pair();
        world.exchange(&a, &b);
        a.endpoint.send(a.peer, pattern(len, 1)).tag(1).level(Level::Delivery).deadline(SOON * 8).go(1);
        let is_announced = world.until(|| match b.endpoint.probe(1).peek().unwrap() {
            None => (a.sends.errors() > 0).then_some(false),
            Some(_) => Some(true),
        });
        // The post clears the sender, and nothing reads the data.
        b.endpoint.receive(Buffer::zeroed(len)).tag(1).go(2);
        let mut buffer = timed_out(&a, 1);
        assert_pattern(&buffer, len, 1);
        buffer.fill(0);
        a.endpoint.send(a.peer, "next").tag(1).quiet().go(3);
        let first = world.success(&b, 2);
        if first.bytes() != b"next" {
            assert!(is_announced && len < HUGE);
            assert_pattern(first.bytes(), len, 1);
        }
        world.exchange(&a, &b);
        assert_eq!(a.sends.errors(), 1);
    }
}

fn a_half_received_message_goes_to_the_next_receive(world: &World) {
    for is_directed in [false, true] {
        let (a, b) = world.pair();
        world.exchange(&a, &b);
        a.endpoint.send(a.peer, pattern(HUGE, 1)).tag(1).go(1);
        a.endpoint.send(a.peer, "later").tag(1).quiet().go(2);
        world.until(|| b.endpoint.probe(1).peek().unwrap());
        let receive = b.endpoint.receive(Buffer::zeroed(HUGE)).tag(1).deadline(SOON * 4);
        if is_directed { receive.from(b.peer) } else { receive }.go(3);
        a.domain.progress();
        let buffer = timed_out(&b, 3);
        b.endpoint.receive(buffer).tag(1).go(4);
        assert_pattern(world.success(&b, 4).bytes(), HUGE, 1);
        b.endpoint.receive(Buffer::zeroed(8)).tag(1).go(5);
        assert_eq!(world.success(&b, 5).bytes(), b"later");
        world.success(&a, 1);
        assert_eq!((b.receives.value(), b.receives.errors()), (3, 1));
    }
}

fn short_deadlines_do_not_starve_a_long_message(world: &World) {
    const LEN: usize = 2 << 20;
    let (a, b) = world.pair();
    world.exchange(&a, &b);
    a.endpoint.send(a.peer, pattern(LEN, 1)).go(1);
    let (mut buffer, start) = (Buffer::zeroed(LEN), Instant::now());
    loop {
        b.endpoint.receive(buffer).deadline(SOON).go(2);
        a.domain.progress();
        b.domain.progress();
        a.domain.progress();
        let completion = b.queue.read(patience()).unwrap();
        if completion.fault().is_none() {
            return assert_pattern(completion.bytes(), LEN, 1);
        }
        assert!(completion.fault() == Some(Fault::TimedOut) && start.elapsed() < patience());
        buffer = completion.into_buffer();
    }
}

fn one_sided_operations_give_their_buffers_back(world: &World) {
    let (a, b) = world.pair();
    world.exchange(&a, &b);
    let open = |len| b.domain.region(Buffer::zeroed(len)).access(Access::READ | Access::WRITE).register().unwrap();
    let (region, word) = (open(HUGE), open(8));
    let one = Buffer::from_values(&[1u64]);
    assert_eq!(time_out(a.endpoint.fetch_atomic::<u64>(a.peer, word.remote(), AtomicOp::Sum, one)).len(), 8);
    let mut buffer = time_out(a.endpoint.write(a.peer, region.remote(), pattern(HUGE, 1)));
    assert_pattern(&buffer, HUGE, 1);
    buffer.fill(0);
    world.exchange(&a, &b);
    let buffer = time_out(a.endpoint.read(a.peer, region.remote(), buffer));
    a.endpoint.read(a.peer, word.remote(), Buffer::zeroed(8)).fence().go(1);
    assert_eq!(world.success(&a, 1).into_buffer().values().next(), Some(1u64));
    assert!(buffer[..] == vec![0; HUGE][..], "a read went on into its buffer");
    assert_pattern(&region.close(), HUGE, 1);
    assert_eq!((a.writes.value(), a.writes.errors(), a.reads.value(), a.reads.errors()), (0, 1, 1, 2));
}

fn a_long_write_gives_its_buffer_back(world: &World) {
    let (a, b) = world.pair();
    world.exchange(&a, &b);
    let region = b.domain.region(Buffer::zeroed(1 << 20)).access(Access::WRITE).register().unwrap();
    assert_pattern(&time_out(a.endpoint.write(a.peer, region.remote(), pattern(1 << 20, 1))), 1 << 20, 1);
    assert_eq!((a.writes.value(), a.writes.errors()), (0, 1));
}

fn deferred_work_times_out(world: &World) {
    let (a, b) = world.pair();
    let never = a.domain.counter().unwrap();
    assert_eq!(&time_out(a.endpoint.send(a.peer, "held").after(&never, 1))[..], b"held");
    never.add(1);
    world.exchange(&a, &b);
}
