//! Version 1 of a named address vector, as a process of another release finds it and reads it.
#![cfg(feature = "std")]

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{self, UnixDatagram};

use ringfab::raw::{Addr, AddressVector, Domain, Sharing};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, memfd_create};

const V4: &str = "127.0.0.9:258";
const V6: &str = "[fe80::1%3]:7";
const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::SEAL);

/// Both addresses are inserted, and the first is removed.
fn journal() -> Vec<u8> {
    let parts: [&[u8]; 5] = [
        b"RFABAV\x01\0",
        &3u64.to_ne_bytes(),
        b"\x04\0\x02\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x7f\0\0\x09",
        b"\x06\0\x07\0\x03\0\0\0\xfe\x80\0\0\0\0\0\0\0\0\0\0\0\0\0\x01",
        b"\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0",
    ];
    parts.concat()
}

/// A name of this process's own, and what its memfd is called.
fn names(test: &str) -> (String, String) {
    let name = format!("{test}-{}", std::process::id());
    let file_name = format!("ringfab-av/{}/{}/{name}", rustix::process::geteuid().as_raw(), name.len());
    (name, file_name)
}

fn open(name: &str, sharing: Sharing) -> AddressVector {
    Domain::builder().open().unwrap().named_address_vector(name, sharing).unwrap()
}

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

#[test]
fn a_vector_is_announced_and_written_as_version_1() {
    let (name, file_name) = names("written");
    let vector = open(&name, Sharing::ReadWrite);
    let [first, _] = [V4, V6].map(|text| vector.insert(address(text)).unwrap());
    vector.remove(first).unwrap();

    let notice = format!(" @{file_name}/{}/", std::process::id());
    // The kernel may skip a socket while others come and go.
    let fd = (0..10).find_map(|_| {
        let sockets = fs::read("/proc/net/unix").unwrap();
        String::from_utf8_lossy(&sockets).lines().find_map(|line| Some(line.split_once(&notice)?.1.to_owned()))
    });
    let path = format!("/proc/self/fd/{}", fd.expect("no socket announces the vector"));
    assert_eq!(fs::read_link(&path).unwrap().to_str().unwrap(), format!("/memfd:{file_name} (deleted)"));
    assert!(fcntl_get_seals(File::open(&path).unwrap()).unwrap().contains(SEALS));
    assert_eq!(fs::read(&path).unwrap(), journal());
}

#[test]
fn a_vector_of_version_1_is_found_and_replayed() {
    let (name, file_name) = names("replayed");
    let file = File::from(memfd_create(&file_name, MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC).unwrap());
    file.write_all_at(&journal(), 0).unwrap();
    fcntl_add_seals(&file, SEALS).unwrap();
    let notice = format!("{file_name}/{}/{}", std::process::id(), file.as_raw_fd());
    let _notice = UnixDatagram::bind_addr(&net::SocketAddr::from_abstract_name(notice).unwrap()).unwrap();

    let vector = open(&name, Sharing::ReadOnly);
    assert_eq!([0, 1].map(|index| vector.lookup(Addr::from_raw(index))), [None, Some(address(V6))]);
}
