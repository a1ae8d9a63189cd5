use super::*;
use crate::buffer::Buffer;
use crate::engine::fixtures::{Heap, Vec, scatter};
use crate::engine::op::{Body, Message};
use crate::{Flags, Operation};

struct Rig(Matcher<Heap>, Pool<Heap>, MatchQueueId);

impl Rig {
    fn new() -> Self {
        let mut matcher = Matcher::new();
        let queue = matcher.open_queue().unwrap();
        Self(matcher, Pool::new(u32::MAX), queue)
    }

    fn post(&mut self, tag: u64, ignore: u64, from: Option<u64>) -> OpId {
        let mut operation = Operation::new(from.map_or(Addr::ANY, Addr::from_raw), 0);
        (operation.flags, operation.tag, operation.ignore) = (Flags::TAGGED, tag, ignore);
        let id = self.1.post(Role::Receive(Receive::new(None, self.2, &operation, Buffer::EMPTY))).unwrap();
        self.0.post(&mut self.1, id, from.map(|from| PeerId::at(from as usize)));
        id
    }

    fn arrive(&mut self, tag: u64, from: u64, arrival: Arrival) -> OpId {
        let envelope = Envelope { queue: self.2, is_tagged: true, tag, sender: Addr::from_raw(from) };
        let message = Message {
            arrival,
            is_retractable: true,
            ..Message::new(envelope, None, None, Body::new(Buffer::EMPTY, 0, None))
        };
        let peer = PeerId::at(from as usize);
        assert!(self.1.reserve() && self.0.reserve_peer(peer));
        let id = self.1.take(Role::Message(message), Some(peer));
        if !self.0.arrive(&mut self.1, id) {
            self.0.keep(&mut self.1, id);
        }
        id
    }

    /// The messages that have ended, each with its receive.
    fn ended(&mut self) -> Vec<(OpId, Option<OpId>)> {
        core::iter::from_fn(|| self.1.next_ended().map(|id| (id, self.1[id].message().receive))).collect()
    }
}

#[test]
fn a_message_goes_to_the_earliest_receive_of_any_class() {
    let mut rig = Rig::new();
    let receives =
        [(9, 0, None), (1, 0, Some(1)), (0, 1, None), (1, 0, None), (0, 3, None), (0, 7, None), (0, !0, None)]
            .map(|(tag, ignore, from)| rig.post(tag, ignore, from));
    for (tag, from, wanted) in [(64, 0, 6), (1, 0, 2), (1, 1, 1), (1, 1, 3), (4, 0, 5), (1, 0, 4), (9, 0, 0)] {
        let message = rig.arrive(tag, from, Arrival::Whole);
        assert_eq!(rig.ended(), [(message, Some(receives[wanted]))]);
    }
}

#[test]
fn a_receive_gets_the_oldest_message_that_is_not_claimed() {
    let mut rig = Rig::new();
    let messages = [(1, 0), (1, 1), (2, 1), (1, 1)].map(|(tag, from)| rig.arrive(tag, from, Arrival::Whole));
    rig.0.claim(&mut rig.1, messages[1], 7);
    for (tag, ignore, from, wanted) in [(1, 0, Some(1), 3), (0, !0, None, 0), (0, !0, None, 2)] {
        let receive = rig.post(tag, ignore, from);
        assert_eq!(rig.ended(), [(messages[wanted], Some(receive))]);
    }
    assert_eq!(rig.0.find_claimed(&rig.1, rig.2, 7), Some(messages[1]));
}

#[test]
fn a_receive_whose_message_is_withdrawn_keeps_its_place() {
    let mut rig = Rig::new();
    let (first, _second) = (rig.post(1, 0, None), rig.post(1, 0, None));
    let withdrawn = rig.arrive(1, 0, Arrival::Rendezvous);
    assert_eq!(rig.0.next_to_clear(&mut rig.1), Some(withdrawn));
    rig.0.withdraw(&mut rig.1, withdrawn);
    let next = rig.arrive(1, 0, Arrival::Whole);
    assert_eq!(rig.ended(), [(withdrawn, None), (next, Some(first))]);
}

#[test]
fn a_message_that_is_taken_back_holds_up_only_what_must_follow_it() {
    let mut rig = Rig::new();
    let (abandoned, arriving) = (rig.post(1, 0, None), rig.arrive(1, 0, Arrival::Eager));
    rig.0.take_back(&mut rig.1, abandoned, arriving, 1);
    let [follower, other_tag] = [1, 2].map(|tag| rig.arrive(tag, 0, Arrival::Whole));
    let [a, b, c, d] = [1, 2, 1, 1].map(|tag| rig.post(tag, 0, None));
    let other_sender = rig.arrive(1, 1, Arrival::Whole);
    assert_eq!(rig.ended(), [(other_tag, Some(b)), (other_sender, Some(a))]);
    rig.0.complete(&mut rig.1, arriving, None);
    assert_eq!(rig.ended(), [(arriving, Some(c)), (follower, Some(d))]);
}

#[test]
fn a_stalled_senders_receive_goes_to_another_and_its_order_holds() {
    let (mut rig, stalled) = (Rig::new(), PeerId::FIRST);
    let (receive, long) = (rig.post(1, 0, None), rig.arrive(1, 0, Arrival::Rendezvous));
    rig.0.next_to_clear(&mut rig.1);
    let follower = rig.arrive(1, 0, Arrival::Whole);
    assert!(!rig.0.is_starved_by(&rig.1, stalled));
    let other = rig.arrive(1, 1, Arrival::Whole);
    assert!(rig.0.take_contest() && rig.0.is_starved_by(&rig.1, stalled));
    rig.0.retract(&mut rig.1, long);
    let [a, b] = [(); 2].map(|()| rig.post(1, 0, None));
    assert_eq!(rig.ended(), [(other, Some(receive))]);
    rig.0.resume(&mut rig.1, long);
    assert_eq!((rig.1[long].message().receive, rig.ended()), (Some(a), [(follower, Some(b))].into()));
}

#[test]
fn a_match_is_final_once_a_later_message_has_passed_it() {
    let mut rig = Rig::new();
    let _receives = [1, 2, 1].map(|tag| rig.post(tag, 0, None));
    let long = rig.arrive(1, 0, Arrival::Rendezvous);
    rig.arrive(2, 0, Arrival::Whole);
    assert_eq!(rig.0.first_capture(PeerId::FIRST), Some(long));
    rig.arrive(1, 0, Arrival::Whole);
    assert_eq!(rig.0.first_capture(PeerId::FIRST), None);
}

#[test]
fn receives_of_any_masks_get_the_oldest_message_also_of_those_taken_back() {
    const MASKS: [u64; 6] = [0, 1, 1 << 3, 0xf0, !0 << 2, 0x3ff << 1];
    let (mut rig, mut waiting) = (Rig::new(), Vec::<(u64, u64, OpId)>::new());
    for step in 0..12_000 {
        let pick = |salt: u64, end| scatter(step * 8 + salt, end);
        // Views lapse and change while the masks in use drift.
        let ignore = MASKS[(step as usize / 1500 + pick(0, 3)) % MASKS.len()];
        if waiting.len() < 20 + pick(1, 100) {
            let tag = pick(2, 256) as u64;
            waiting.push((ARRIVED | step, tag, rig.arrive(tag, pick(3, 3) as u64, Arrival::Whole)));
            continue;
        }
        let wanted = waiting[pick(2, waiting.len())].1;
        let receive = rig.post(wanted, ignore, None);
        let (_, tag, id) = waiting.remove(waiting.iter().position(|it| (it.1 ^ wanted) & !ignore == 0).unwrap());
        assert_eq!(rig.ended(), [(id, Some(receive))]);
        if pick(3, 2) == 0 {
            let rank = pick(4, 50) as u64;
            rig.0.take_back(&mut rig.1, receive, id, rank);
            waiting.insert(waiting.partition_point(|it| it.0 <= rank), (rank, tag, id));
        } else {
            [id, receive].into_iter().for_each(|id| _ = rig.1.free(id));
        }
    }
}
