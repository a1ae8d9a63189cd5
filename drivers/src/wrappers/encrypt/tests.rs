use std::sync::Arc;

use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::checks::{End, encrypted_records};
use super::record::{HEADER, MAX_TEXT, OVERHEAD, RECORDS_PER_KEY};
use super::{Buffer, Spares};
use super::{EXCHANGE_LEN, Initiator, respond};
use crate::tcp::Socket;

const KEY: [u8; 32] = [7; 32];
const TEXTS: [&[u8]; 3] = [b"the first record", b"the second one, which is longer", b"and the last"];
/// Runs of input, reads shorter than a record, and reads that take one whole.
const STEPS: [usize; 3] = [0, 5, 4096];

fn pair() -> (End, End) {
    let spares = Arc::default();
    (End::keyed(1, 2, &spares), End::keyed(2, 1, &spares))
}

fn exchanged() -> (End, End) {
    let (initiator, offer) = Initiator::start(&KEY, b"binding").unwrap();
    let (keys, answer) = respond(&KEY, b"binding", &offer).unwrap();
    (End::new(initiator.finish(&answer).unwrap(), &Arc::default()), End::new(keys, &Arc::default()))
}

fn records() -> [Vec<u8>; 3] {
    let mut sender = pair().0;
    TEXTS.map(|text| sender.record(text))
}

/// How many records end within the first `len` bytes.
fn whole_within(len: usize) -> usize {
    (1..=TEXTS.len()).filter(|count| TEXTS[..*count].concat().len() + count * OVERHEAD <= len).count()
}

#[track_caller]
fn assert_rejected(mut receiver: End, wire: &[u8], step: usize, delivered: &[&[u8]]) {
    let mut text = Vec::new();
    assert_eq!(receiver.receive(wire, step, &mut text), Err(Fault::Protocol));
    assert_eq!(receiver.receive(&records().concat(), step, &mut text), Err(Fault::Protocol));
    assert_eq!(text, delivered.concat());
    let link = &mut receiver.link;
    assert!(link.has_hung_up() && !link.arm(false) && !link.write_whole(b"a", b"b") && link.write(b"a", b"b") == 0);
}

#[test]
fn an_exchange_gives_new_keys_for_each_direction() {
    let ((mut dialler, mut acceptor), (mut other, _)) = (exchanged(), exchanged());
    let (there, back) = (dialler.record(b"text"), acceptor.record(b"text"));
    assert!(there != back && there != other.record(b"text"));
    let mut text = Vec::new();
    acceptor.receive(&there, 0, &mut text).and(dialler.receive(&back, 0, &mut text)).unwrap();
    assert_eq!(text, b"texttext");
    assert_rejected(other, &back, 0, &[]);
}

#[test]
fn an_exchange_fails_under_another_key_or_binding_or_with_any_byte_changed() {
    let (_, offer) = Initiator::start(&KEY, b"binding").unwrap();
    assert_eq!(respond(&[8; 32], b"binding", &offer).err(), Some(Fault::WrongJobKey));
    assert_eq!(respond(&KEY, b"another", &offer).err(), Some(Fault::WrongJobKey));
    let (_, stale) = respond(&KEY, b"binding", &offer).unwrap();
    assert_eq!(Initiator::start(&KEY, b"binding").unwrap().0.finish(&stale).err(), Some(Fault::WrongJobKey));
    for place in 0..EXCHANGE_LEN {
        let (initiator, mut offer) = Initiator::start(&KEY, &[]).unwrap();
        let (_, mut answer) = respond(&KEY, &[], &offer).unwrap();
        offer[place] ^= 0x80;
        answer[place] ^= 0x80;
        assert_eq!(respond(&KEY, &[], &offer).err(), Some(Fault::WrongJobKey));
        assert_eq!(initiator.finish(&answer).err(), Some(Fault::WrongJobKey));
    }
}

#[test]
fn records_are_noise_transport_messages_also_after_a_change_of_key() {
    let builder = snow::Builder::new("Noise_NNpsk0_25519_AESGCM_SHA256".parse().unwrap());
    let mut noise = builder.psk(0, &KEY).unwrap().prologue(b"binding").unwrap().build_responder().unwrap();
    let ((initiator, offer), mut answer) = (Initiator::start(&KEY, b"binding").unwrap(), [0; EXCHANGE_LEN]);
    noise.read_message(&offer, &mut []).unwrap();
    assert_eq!(noise.write_message(&[], &mut answer), Ok(EXCHANGE_LEN));
    let (mut noise, mut keys) = (noise.into_stateless_transport_mode().unwrap(), initiator.finish(&answer).unwrap());

    keys.sending.skip_to(RECORDS_PER_KEY - 1);
    keys.receiving.skip_to(RECORDS_PER_KEY - 1);
    let mut end = End::new(keys, &Arc::default());
    for count in [RECORDS_PER_KEY - 1, RECORDS_PER_KEY] {
        let (mut record, mut text) = (end.record(b"text"), vec![0; 4]);
        noise.read_message(count, &record[HEADER..], &mut text).unwrap();
        noise.write_message(count, b"back", &mut record[HEADER..]).unwrap();
        end.receive(&record, 0, &mut text).unwrap();
        assert_eq!(text, b"textback");
        noise.rekey_incoming();
        noise.rekey_outgoing();
    }
}

/// The bytes are from OpenSSL's AES-256-GCM.
#[test]
fn the_framing_is_pinned() {
    let mut sender = pair().0;
    let hex = |bytes: Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    assert_eq!(hex(sender.record(b"ringfab")), "0700f8ffcd5cf6bb135a61d1eb8b04121ac117b2b843e99fe84ab9");
    assert_eq!(hex(sender.record(b"ringfab")), "0700f8ffc9b3fee0ba5f1b55fb081a8cc60345559236358bcf078f");
    assert_eq!(hex(sender.record(&[0; MAX_TEXT]))[..8], *"ec3f13c0");
    assert_eq!(RECORDS_PER_KEY, 65_536);
}

#[test]
fn a_change_to_any_byte_ends_the_link_after_the_records_before_it() {
    let wire = records().concat();
    for (place, step) in (0..wire.len()).flat_map(|place| STEPS.map(|step| (place, step))) {
        for bit in [0x01, 0x20] {
            let mut wire = wire.clone();
            wire[place] ^= bit;
            assert_rejected(pair().1, &wire, step, &TEXTS[..whole_within(place)]);
        }
    }
}

#[test]
fn a_record_that_is_replayed_left_out_reordered_or_reflected_ends_the_link() {
    let records = records();
    for step in STEPS {
        for (order, good) in [(&[0, 0][..], 1), (&[0, 1, 0], 2), (&[1, 2], 0), (&[0, 2], 1), (&[0, 2, 1], 1)] {
            let wire: Vec<_> = order.iter().flat_map(|index| records[*index].clone()).collect();
            assert_rejected(pair().1, &wire, step, &TEXTS[..good]);
        }
        let mut sender = exchanged().0;
        let own = sender.record(TEXTS[0]);
        assert_rejected(sender, &own, step, &[]);
    }
}

#[test]
fn an_empty_or_overlong_record_ends_the_link_at_its_header() {
    for header in [[0, 0, 0xff, 0xff], [1, 0x40, 0xfe, 0xbf], [0xff, 0xff, 0, 0]] {
        assert_rejected(pair().1, &header, 0, &[]);
    }
}

#[test]
fn a_cut_at_any_byte_is_a_reset_after_the_whole_records() {
    let wire = records().concat();
    for (len, step) in (0..=wire.len()).flat_map(|len| STEPS.map(|step| (len, step))) {
        let (mut receiver, mut text) = (pair().1, Vec::new());
        receiver.wire().is_reset = true;
        assert_eq!(receiver.receive(&wire[..len], step, &mut text), Err(Fault::Reset));
        assert_eq!(text, TEXTS[..whole_within(len)].concat());
    }
}

#[test]
fn a_link_may_sleep_on_part_of_a_record_but_not_on_a_whole_one() {
    let (wire, mut receiver) = (records().concat(), pair().1);
    receiver.wire().arrived.extend(&wire[..wire.len() - 1]);
    receiver.link.fetch().unwrap();
    for text in &TEXTS[..2] {
        assert!(!receiver.link.arm(false));
        receiver.link.consume(text.len());
    }
    assert!(receiver.link.arm(false));
}

#[test]
fn a_record_that_lacks_any_byte_is_undelivered_whole() {
    let total = records().concat().len();
    for (taken, arrived) in (0..=total).flat_map(|taken| [(taken, taken), (taken, taken / 2)]) {
        let mut sender = pair().0;
        sender.wire().room = taken;
        for (index, text) in TEXTS.iter().enumerate() {
            let before = sender.link.undelivered().unwrap();
            assert!(sender.link.write_whole(text, &[]));
            assert_eq!(sender.link.undelivered(), Some(before + text.len()));
            assert_eq!(sender.link.flush(), whole_within(taken) > index);
        }
        sender.wire().unacknowledged -= arrived;
        let lost = Some(TEXTS[whole_within(arrived)..].concat().len());
        assert_eq!((sender.link.undelivered(), sender.link.is_drained()), (lost, arrived == total));

        sender.wire().is_reset = true;
        assert!(sender.link.flush(), "a link that has failed holds nothing back");
        assert_eq!(sender.link.undelivered(), lost);
    }
}

#[test]
fn only_records_that_may_be_lost_are_remembered() {
    let mut sender = pair().0;
    (0..2000).for_each(|_| _ = sender.record(b"abc"));
    assert_eq!(sender.link.undelivered(), Some(6000));
    for _ in 0..3000 {
        sender.record(b"a");
        sender.wire().unacknowledged = 10 * (1 + OVERHEAD);
    }
    assert!(sender.link.undelivered() == Some(10) && sender.link.writer.parts().1.len() < 300);
}

#[test]
fn held_bytes_ask_for_room_and_leave_when_that_is_reported() {
    let mut sender = pair().0;
    sender.wire().room = 3;
    assert!(sender.link.write_whole(b"head", b"body") && !sender.link.flush() && sender.wire().wants_room);
    assert!(sender.link.arm(false) && sender.wire().wants_room);
    sender.wire().room = 100;
    sender.link.notify();
    assert_eq!(sender.wire().written.len(), 8 + OVERHEAD);
    assert!(sender.link.arm(false) && !sender.wire().wants_room);
}

#[test]
fn a_link_that_stops_sending_holds_nothing_and_still_receives() {
    let (mut end, mut text) = (pair().1, Vec::new());
    end.wire().room = 0;
    assert!(end.link.write_whole(b"head", b"body") && !end.link.flush() && end.link.write_whole(b"more", &[]));
    end.link.stop_sending();
    assert!(end.link.write(b"late", &[]) == 0 && end.link.flush() && end.link.arm(false) && !end.wire().wants_room);
    end.receive(&records().concat(), 0, &mut text).unwrap();
    assert_eq!((end.link.undelivered(), text), (Some(12), TEXTS.concat()));
}

#[test]
fn a_lone_post_leaves_at_once_and_a_burst_shares_a_record() {
    let mut sender = pair().0;
    assert!(sender.link.write_whole(b"head", b"body") && sender.link.flush_or_gather(true));
    assert!((0..100).all(|_| sender.link.write_whole(b"head", b"body")) && sender.link.flush());
    assert_eq!(sender.wire().written.len(), 101 * 8 + 2 * OVERHEAD);
}

#[test]
fn the_wire_shows_nothing_of_the_text() {
    let (mut sender, text) = (exchanged().0, b"a secret".repeat(5000));
    for len in [8, 1000, text.len()] {
        assert!(sender.link.write(&text[..8], &text[..len]) == 8 + len && sender.link.flush());
    }
    let wire = &sender.wire().written;
    assert!(wire.len() > text.len() && !wire.windows(8).any(|seen| text[..15].windows(8).any(|part| part == seen)));
}

/// Buffers that hold every spare.
fn hoard(spares: &Arc<Spares>) -> Vec<Buffer> {
    let borrow = || {
        let mut buffer = Buffer::new(1, spares)?;
        buffer.borrow_spare();
        buffer.is_large().then_some(buffer)
    };
    std::iter::from_fn(borrow).collect()
}

#[test]
fn a_stream_arrives_however_it_is_cut_up_with_spares_or_without_and_leaves_small_buffers() {
    for seed in 0..6 {
        let (mut random, spares) = (fastrand::Rng::with_seed(seed), Arc::default());
        let _hoard = (seed % 2 == 1).then(|| hoard(&spares));
        let (mut sender, mut receiver) = (End::keyed(1, 2, &spares), End::keyed(2, 1, &spares));
        let (mut sent, mut text, mut done) = (vec![0; 500_000], Vec::new(), 0);
        random.fill(&mut sent);
        let mut size = || {
            let most = 1 << random.u32(..19);
            random.usize(..=most)
        };
        while text.len() < sent.len() {
            sender.wire().room = size();
            let (head, rest) = sent[done..].split_at(size().min(sent.len() - done));
            let body = &rest[..size().min(rest.len())];
            let is_whole = size() % 2 == 0 && sender.link.write_whole(head, body);
            done += if is_whole { head.len() + body.len() } else { sender.link.write(head, body) };
            _ = size() % 2 == 0 && sender.link.flush();
            let wire = std::mem::take(&mut sender.wire().written);
            sender.wire().unacknowledged = 0;
            receiver.receive(&wire, if size() % 3 == 0 { 0 } else { 100 + size() }, &mut text).unwrap();
            assert_eq!(sender.link.undelivered(), Some(done - text.len()), "seed {seed}");
        }
        assert!(text == sent, "seed {seed}");
        assert!(!sender.link.writer.parts().0.is_large() && !receiver.link.reader.buffer().is_large());
    }
}

#[test]
fn scribbled_records_deliver_only_what_came_before() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut script = vec![0; random.usize(5..20)];
        random.fill(&mut script);
        encrypted_records(&script);
    }
}
