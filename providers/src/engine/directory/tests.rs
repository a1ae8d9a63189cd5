use super::*;
use crate::engine::fixtures::{Small, Vec, name};

fn open(kind: EndpointKind) -> (Directory<Small>, EndpointId, VectorId) {
    let (mut directory, mut config) = (Directory::new(4), EndpointConfig::new(kind));
    config.vector = directory.open_vector().ok();
    let root = directory.add_lane(&config, (name(1), 0, None), MatchQueueId::FIRST, None).unwrap();
    (directory, root, config.vector.unwrap())
}

#[test]
fn a_stranger_gets_an_index_and_loses_it_again() {
    let ((mut directory, root, vector), mut moves) = (open(EndpointKind::Reliable), Vec::new());
    let peer = directory.add_peer(root, name(2)).unwrap();
    let reply_address = directory.identity(peer).address;
    let index = directory.insert_address(vector, name(2), |peer, to| moves.push((peer, to))).unwrap();
    assert_eq!(directory.known_peer(&directory.endpoints()[root], index), Some(peer));
    directory.remove_address(vector, index, |peer, to| moves.push((peer, to))).unwrap();
    assert_eq!(moves, [(peer, Addr::from_raw(0)), (peer, reply_address)]);
    assert_eq!(directory.destination(&directory.endpoints()[root], index), Err(PostError::UnknownAddress));
    assert_eq!(directory.close_vector(vector), Err(SetupError::InUse));
}

#[test]
fn a_reply_address_never_names_the_next_peer_in_its_record() {
    let (mut directory, root, _) = open(EndpointKind::Reliable);
    let first = directory.add_peer(root, name(2)).unwrap();
    let address = directory.identity(first).address;
    directory.reap(first);
    assert_eq!(directory.peer_name(&directory.endpoints()[root], address), Some(name(2)));
    assert_eq!(directory.add_peer(root, name(3)), Ok(first));
    assert_eq!(directory.peer_name(&directory.endpoints()[root], address), None);
}

#[test]
fn senders_of_datagrams_make_way_for_new_ones() {
    let (mut directory, root, _) = open(EndpointKind::Datagram);
    (10..16).for_each(|port| assert!(directory.remember_sender(root, name(port)).is_some()));
    let known = (10..16).filter(|port| directory.find_peer(root, name(*port)).is_some());
    assert_eq!(known.collect::<Vec<_>>(), [12, 13, 14, 15]);
}
