//! The safe API's memory that others write while its owner holds it.

use ringfab::{Access, Buffer, Transport};

use crate::room::{builder, driven};
use crate::support::PATIENCE;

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
