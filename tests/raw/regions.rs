//! Memory that others write while its owner holds it.

use std::sync::atomic::AtomicU64;

use ringfab::raw::{Atomic, AtomicOp, Datatype, Fault, Operation, RegionConfig, RemoteRange, Segment, Work};
use ringfab::{Access, Buffer, Transport};

use crate::room::{builder, driven};
use crate::support::{self, PATIENCE, Station, link, on_each_transport};

#[test]
fn debug_shows_no_key_and_no_shared_bytes() {
    const KEY: u64 = 987_654_321_987;
    let endpoint = driven(builder(Transport::Tcp));
    let myself = endpoint.insert(endpoint.name()).unwrap();
    let region = endpoint.domain().region(Buffer::zeroed(64)).access(Access::WRITE).key(KEY);
    let unregistered = format!("{region:?}");
    let region = region.register().unwrap();
    endpoint.receive_many(Buffer::zeroed(4096), 64).try_post(0).unwrap();
    endpoint.inject(myself, b"one").try_post().unwrap();
    let message = endpoint.receive_queue().read(PATIENCE).unwrap();
    let write = endpoint.inject_write(myself, region.remote(), b"two");
    let shared = format!("{region:?} {:?} {message:?} {write:?}", region.span(0..8).unwrap());
    assert!(!(unregistered + &shared).contains(&KEY.to_string()));
    // A buffer describes itself through a slice.
    assert!(!shared.contains("Buffer"), "{shared}");
}

#[test]
fn copies_of_any_alignment_touch_only_their_own_bytes() {
    let domain = builder(Transport::Tcp).open().unwrap();
    let region = domain.region(Buffer::zeroed(48)).register().unwrap();
    for (offset, len) in (0..16).flat_map(|offset| (0..32).map(move |len| (offset, len))) {
        let (bytes, mut expected) = (Vec::from_iter(1..=len as u8), [0; 48]);
        region.write(0, &expected).unwrap();
        region.write(offset, &bytes).unwrap();
        expected[offset..][..len].copy_from_slice(&bytes);
        let (mut whole, mut part) = ([9; 48], vec![0; len]);
        region.read(0, &mut whole).and(region.read(offset, &mut part)).unwrap();
        assert_eq!((whole, part), (expected, bytes));
    }
}

#[test]
fn all_of_memory_serves_what_is_mapped_and_counts_a_fetch_as_a_write() {
    on_each_transport(|transport| {
        let (target, initiator) =
            (Station::open(support::builder(transport)), Station::open(support::builder(transport)));
        let (peer, writes) = (link(&initiator, &target), target.domain.counter().unwrap());
        let mut config = RegionConfig::default();
        config.access = Access::all();
        // SAFETY: the peer names only `cell`, which outlives the region, and addresses that are not mapped.
        let (cell, region) = (AtomicU64::new(40), unsafe { target.domain.register_all(&config) }.unwrap());
        region.bind_counter(Access::WRITE, &writes).unwrap();
        let fetch = |op, address| {
            let (two, mut old) = (2_u64.to_ne_bytes(), [0; 8]);
            let (ranges, results) =
                (&[RemoteRange { address, len: 8, key: region.key() }], [Segment::of_mut(&mut old)]);
            let (datatype, operands) = (Datatype::U64, &[Segment::of(&two)]);
            let work = Work::Atomic(Atomic { op, datatype, ranges, operands, compare: &[], results: Some(&results) });
            // SAFETY: the buffers stay until the operation has ended.
            initiator.retry(|| unsafe { initiator.endpoint.post(&Operation::new(peer, 0), work) });
            loop {
                target.domain.progress();
                if let Some(end) = initiator.queue.read() {
                    break end.fault.map_or(Ok(u64::from_ne_bytes(old)), Err);
                }
            }
        };
        let address = cell.as_ptr().expose_provenance() as u64;
        assert_eq!([AtomicOp::Sum, AtomicOp::Read].map(|op| fetch(op, address)), [Ok(40), Ok(42)]);
        assert_eq!([0, 8, 1 << 63, u64::MAX - 7].map(|at| fetch(AtomicOp::Sum, at)), [Err(Fault::BadRange); 4]);
        assert_eq!(writes.value(), 1);
    });
}
