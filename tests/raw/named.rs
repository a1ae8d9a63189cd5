use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::os::unix::process::parent_id;

use ringfab::raw::{Addr, AddressVector, EndpointConfig, EndpointKind, Error, Operation, Progress, Sharing, Transport};

use crate::support::*;

fn open(name: &str, sharing: Sharing) -> Result<AddressVector, Error> {
    builder(Transport::Tcp).open()?.named_address_vector(name, sharing)
}

fn local(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

#[test]
fn a_vector_is_shared_between_processes_and_dies_with_the_last() {
    if is_child() {
        let vector = open(&format!("killed-{}", parent_id()), Sharing::ReadWrite).unwrap();
        eprintln!("{}", vector.insert(local(7)).unwrap().to_raw());
        // Lasts until the parent kills it, or dies.
        return drop(std::io::stdin().read(&mut [0]));
    }
    watched(|| {
        let name = format!("killed-{}", std::process::id());
        assert!(matches!(open(&name, Sharing::ReadOnly), Err(Error::NotFound)));
        let mut owner = child("named::a_vector_is_shared_between_processes_and_dies_with_the_last").spawn().unwrap();
        assert_eq!(BufReader::new(owner.stderr.take().unwrap()).lines().next().unwrap().unwrap(), "0");
        let reader = open(&name, Sharing::ReadOnly).unwrap();
        assert!(reader.insert(local(8)).is_err());
        owner.kill().unwrap();
        owner.wait().unwrap();

        let latecomer = open(&name, Sharing::ReadOnly).unwrap();
        assert_eq!(latecomer.lookup(Addr::from_raw(0)), Some(local(7)));
        drop((reader, latecomer));
        // Another test's child may hold our descriptors between its fork and its exec.
        while open(&name, Sharing::ReadOnly).is_ok() {}
        assert_eq!(open(&name, Sharing::ReadWrite).unwrap().lookup(Addr::from_raw(0)), None);
    });
}

#[test]
fn writers_that_race_agree_on_every_index() {
    watched(|| {
        let name = format!("racing-{}", std::process::id());
        let write = |first: u16| {
            let vector = open(&name, Sharing::ReadWrite).unwrap();
            let peers: Vec<_> = (first..first + 200).map(|port| (vector.insert(local(port)).unwrap(), port)).collect();
            peers.iter().step_by(2).for_each(|&(peer, _)| vector.remove(peer).unwrap());
            (vector, peers)
        };
        let writers = std::thread::scope(|scope| {
            [1_000, 2_000, 3_000].map(|first| scope.spawn(move || write(first))).map(|writer| writer.join().unwrap())
        });
        for ((vector, _), (_, peers)) in writers.iter().flat_map(|one| writers.iter().map(move |other| (one, other))) {
            for (place, &(peer, port)) in peers.iter().enumerate() {
                assert_eq!(vector.find(local(port)), (place % 2 == 1).then_some(peer));
            }
        }
    });
}

#[test]
fn a_post_sees_what_was_inserted_elsewhere() {
    watched(|| {
        let name = format!("posting-{}", std::process::id());
        let writer = open(&name, Sharing::ReadWrite).unwrap();
        let domain = builder(Transport::Tcp).progress(Progress::Automatic).open().unwrap();
        let mut config = EndpointConfig::new(EndpointKind::Reliable);
        config.vector = Some(domain.named_address_vector(&name, Sharing::ReadOnly).unwrap());
        let (sender, receiver) = (domain.endpoint(config).unwrap(), Station::open(builder(Transport::Tcp)));
        receiver.expect(1);
        sender.inject(&Operation::new(writer.insert(receiver.endpoint.name()).unwrap(), 0), &[]).unwrap();
        assert_eq!(receiver.next().context, 1);
    });
}

#[test]
fn a_bad_name_is_refused() {
    for name in ["", "two words", &"x".repeat(61)] {
        assert!(open(name, Sharing::ReadWrite).unwrap_err().to_string().contains("1 to 60 printable"));
    }
}
