//! The files by which ports meet in a directory. `tests/isolation` has them meet across namespaces.

use std::fs;
use std::os::unix::net::UnixListener;

use ringfab_core::link::Transport::Shm;
use ringfab_drivers::{HostNetwork, PortKind};

use crate::support::*;

#[test]
fn a_port_removes_stale_files_and_its_own() {
    let (directory, name) = (Directory::new(), Node::open(settings(Shm), PortKind::Dialler, own_address()).name());
    let path = directory.0.join(format!("ringfab-2-{name}"));
    let [other, foreign] = ["ringfab-2-10.0.0.1:7", "foreign"].map(|name| directory.0.join(name));
    [&path, &other, &foreign].iter().for_each(|path| drop(UnixListener::bind(path).unwrap()));
    drop(Node::open(settings(Shm).with_shm_dir(&directory.0), PortKind::Listener, Some(name)));
    assert!(!path.exists() && !other.exists() && foreign.exists());
}

#[test]
fn a_port_leaves_a_live_socket_and_any_other_file_alone() {
    let (directory, name) = (Directory::new(), Node::open(settings(Shm), PortKind::Dialler, own_address()).name());
    let path = directory.0.join(format!("ringfab-2-{name}"));
    let open = || drop(Node::open(settings(Shm).with_shm_dir(&directory.0), PortKind::Listener, Some(name)));
    let _live = UnixListener::bind(&path).unwrap();
    open();
    fs::remove_file(&path).and(fs::write(&path, "notes")).unwrap();
    open();
    assert_eq!(fs::read(&path).unwrap(), b"notes");
}

#[test]
fn a_bad_directory_is_named_with_its_variable() {
    let directory = Directory::new();
    fs::write(directory.0.join("file"), "").unwrap();
    for path in ["absent", "file"].map(|name| directory.0.join(name)) {
        let mut network = HostNetwork::new(settings(Shm).with_shm_dir(&path)).unwrap();
        let error = network.open_port(PortKind::Listener, None, None).unwrap_err().to_string();
        assert!(error.starts_with("FI_RINGFAB_SHM_DIR") && error.contains(path.to_str().unwrap()), "{error}");
    }
}
