//! Where a port is found by the peers that can share memory with it, and how it finds them.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use ringfab_core::{Fault, log};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

use super::ShmLink;
use super::directory::{self, Entry};
use super::pool::PoolFile;
use super::socket::Socket;
use crate::os::socket::{Listener, Reserve, open_socket};
use crate::os::{Alarm, fault};

/// Each version has a socket of its own, so a dialler knows what to speak before the listener has done anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Door {
    Version2,
    Version1,
    /// Version 2 too.
    Directory,
}

pub(crate) struct Place {
    directory: Option<PathBuf>,
    entry: Option<Entry>,
    listeners: Vec<(Door, Listener)>,
    /// A port that does not listen has one peer, and its link makes a pool for itself.
    pool: Option<Arc<PoolFile>>,
}

/// Abstract names belong to a network namespace, as IP addresses do, and vanish with their socket.
fn abstract_name(door: Door, bound: SocketAddr) -> io::Result<SocketAddrUnix> {
    let prefix = if door == Door::Version1 { "ringfab" } else { "ringfab-2" };
    Ok(SocketAddrUnix::new_abstract_name(format!("{prefix}/{bound}").as_bytes())?)
}

fn new_socket() -> io::Result<OwnedFd> {
    open_socket(AddressFamily::UNIX, SocketType::SEQPACKET)
}

/// A connection, if our own user listens there.
fn connect(address: &SocketAddrUnix) -> io::Result<Option<Socket>> {
    let socket = new_socket()?;
    match net::connect(&socket, address) {
        Ok(()) => Ok(Socket::of_our_user(socket)),
        Err(Errno::CONNREFUSED | Errno::NOENT | Errno::ACCESS | Errno::PROTOTYPE) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

impl Place {
    pub(crate) fn new(directory: Option<PathBuf>) -> Self {
        // The program may change its working directory.
        let directory = directory.map(|path| std::path::absolute(&path).unwrap_or(path));
        Self { directory, entry: None, listeners: Vec::new(), pool: None }
    }

    pub(crate) fn listen(&mut self, bound: SocketAddr) -> io::Result<()> {
        // The later version comes first: a peer that finds the earlier would settle for it.
        for door in [Door::Version2, Door::Version1] {
            let socket = new_socket()?;
            net::bind(&socket, &abstract_name(door, bound)?)?;
            self.listeners.push((door, Listener::new(socket)?));
        }
        self.pool = PoolFile::new().map_err(|error| fault("create a pool of shared memory", error)).ok();
        // The first registration can take milliseconds, which no message should wait for.
        ringfab_std::sys::Barrier::Host.register();
        Ok(())
    }

    pub(crate) fn stop_listening(&mut self) {
        self.entry = None;
        self.listeners.clear();
    }

    /// If another container has the name, that is an error only for a port that `may_move` to another.
    pub(crate) fn listen_in_directory(&mut self, name: SocketAddr, may_move: bool) -> io::Result<()> {
        let Some(directory) = &self.directory else { return Ok(()) };
        let socket = new_socket()?;
        match Entry::bind(&socket, directory, name) {
            Ok(entry) => {
                self.listeners.push((Door::Directory, Listener::new(socket)?));
                self.entry = Some(entry);
            }
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && !may_move => {
                let path = directory::path_of(directory, name);
                log::warn!("{} is in use or not ours to replace, so no peer finds us by it", path.display());
            }
            Err(error) => return Err(io::Error::new(error.kind(), format!("in {}: {error}", directory.display()))),
        }
        Ok(())
    }

    pub(crate) fn listeners(&mut self) -> impl Iterator<Item = &mut Listener> {
        self.listeners.iter_mut().map(|(_, listener)| listener)
    }

    /// The next link from our own user.
    pub(crate) fn accept(&mut self, reserve: &mut Reserve, mut retry: Option<&mut Alarm>) -> Option<ShmLink> {
        self.listeners.iter_mut().find_map(|(door, listener)| {
            let socket = Socket::of_our_user(listener.accept(reserve, retry.as_deref_mut())?)?;
            Some(match door {
                Door::Version1 => ShmLink::accepted_in_version_1(socket),
                _ => ShmLink::accepted(socket, self.pool.clone(), *door == Door::Directory),
            })
        })
    }

    /// A link to the port of our own user that is bound to exactly `bound` in this namespace, if there is one.
    pub(crate) fn dial(&self, bound: SocketAddr) -> Result<Option<ShmLink>, Fault> {
        let failed = |error| fault(format_args!("share memory with {bound}"), error);
        let knock = |door| abstract_name(door, bound).and_then(|name| connect(&name)).map_err(failed);
        match knock(Door::Version2)? {
            Some(socket) => Ok(Some(ShmLink::dialled(socket, self.pool.clone()))),
            None => knock(Door::Version1)?.map(ShmLink::dialled_in_version_1).transpose(),
        }
    }

    pub(crate) fn is_in_directory(&self, name: SocketAddr) -> bool {
        self.directory.as_ref().is_some_and(|directory| directory::path_of(directory, name).exists())
    }

    /// A link to the port of our own user that has this name in the directory, if there is one.
    pub(crate) fn dial_in_directory(&self, name: SocketAddr) -> Result<Option<ShmLink>, Fault> {
        let Some(directory) = &self.directory else { return Ok(None) };
        let socket = directory::with_address(&directory::path_of(directory, name), connect)
            .map_err(|error| fault(format_args!("share memory with {name} in {}", directory.display()), error))?;
        Ok(socket.map(|socket| ShmLink::dialled(socket, self.pool.clone())))
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Place")
            .field("entry", &self.entry)
            .field("listeners", &self.listeners)
            .finish_non_exhaustive()
    }
}
