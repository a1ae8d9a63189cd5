use ringfab_core::Fault;

use super::*;
use crate::engine::fixtures::{Bench, pool, request, send};
use crate::engine::op::OneSided;
use crate::table::Id;
use crate::wire::frame::{self, Header};
use crate::{EndpointKind, EventKind, Flags};

const LIMIT: Credit = Credit { records: 8, cells: 8 };

#[test]
fn credit_goes_back_once_half_is_spent_and_never_for_what_is_held() {
    let mut flow = Flow::NEW;
    flow.set_share(LIMIT, Credit::NONE, 0);
    assert_eq!(flow.grant(false).unwrap().0, LIMIT);
    (0..3).for_each(|_| flow.charge(1));
    assert!(!flow.is_due());
    flow.charge(0);
    assert!(flow.is_due());
    flow.hold(Credit { records: 1, cells: 1 });
    assert_eq!((flow.grant(false).unwrap().0, flow.grant(false)), (Credit { records: 3, cells: 2 }, None));
    assert_eq!(flow.receive_grant(1 << 32, 0, 0), Err(Fault::Protocol));
}

#[test]
fn a_sender_waits_only_for_cells_that_are_sure_to_come() {
    let (mut receiver, mut sender) = (Flow::NEW, Flow::NEW);
    let mut grant = |receiver: &mut Flow, share| {
        receiver.set_share(share, Credit::NONE, 0);
        let (credit, _, outlook) = receiver.grant(true).unwrap();
        sender.receive_grant(credit.records.into(), credit.cells.into(), outlook.cells).unwrap();
        sender.spend(credit.cells);
        receiver.charge(credit.cells);
        receiver.hold(Credit { records: 1, cells: credit.cells });
        [1, 4, 5].map(|cells| sender.lets_out(cells))
    };
    assert_eq!(grant(&mut receiver, LIMIT), [false, false, true]);
    assert!(receiver.is_due());
    assert_eq!(grant(&mut receiver, Credit::NONE), [true; 3]);
}

#[test]
fn writes_wait_for_reads_and_fences_for_everything() {
    let (mut ops, mut pending) = (pool(), Pending::NONE);
    let [read, write] = [OneSided::Read, OneSided::Write].map(|kind| request(&mut ops, Some(kind), Flags::empty()));
    let (plain, fenced) = (send(&mut ops), request(&mut ops, None, Flags::FENCE));
    pending.launch(ops[read].request_mut());
    assert_eq!(
        [write, plain, fenced].map(|id| pending.may_launch::<crate::engine::fixtures::Small>(ops[id].request())),
        [false, true, false]
    );
    pending.end(&mut ops, read, None);
    assert!(
        [write, plain, fenced]
            .iter()
            .all(|id| pending.may_launch::<crate::engine::fixtures::Small>(ops[*id].request()))
    );
}

#[test]
fn what_is_held_outlasts_the_link() {
    let terms = Terms { incarnation: 1, dials: 0, eager_bytes: 0, features: 0, lanes: 1, is_name_proved: true };
    let mut peer = Peer::new();
    peer.open(LinkId::FIRST, Transport::Tcp, terms);
    peer.open_mut().unwrap().session.flow.set_share(LIMIT, Credit::NONE, 0);
    *peer.held_mut() = Credit::RECORD;
    assert_eq!((peer.close(Fault::Reset), peer.has_departed()), (LIMIT, true));
    assert_eq!((peer.forget_held(), peer.is_in_use()), (true, false));
}

#[test]
fn a_head_is_read_whole_however_it_is_cut() {
    let (mut link, mut writer, mut reader) = (Bench::default(), Writer::IDLE, Reader::IDLE);
    writer.start(&Header::new(frame::CTS, 1, 2)).append_word(3);
    assert_eq!((writer.write(&mut link, &[]), writer.is_busy()), ((32, 0), false));
    let mut whole = None;
    for byte in core::mem::take(&mut link.output) {
        assert!(whole.is_none());
        link.input.push(byte);
        assert_eq!(reader.read_head(&mut link, &mut whole), Ok(true));
    }
    assert_eq!((whole.unwrap().word(0), reader.is_between_frames()), (3, true));
}

#[test]
fn pending_ups_and_downs_cancel_in_pairs() {
    let mut notices = Notices::new();
    [None, Some(Fault::Reset), None].into_iter().for_each(|change| notices.record(change));
    assert_eq!(notices.first(EndpointKind::Reliable).unwrap().0, EventKind::PeerUp);
    notices.remove_first();
    assert!(notices.is_empty());
}
