//! Address vectors, private or shared by name.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use ringfab_providers::{Engine, VectorId};

use super::named::{Change, Journal};
use super::platform::Host;
use super::shared::State;
use super::{Addr, Domain, Error, ThreadSafe, Threading};

/// How a process takes part in a named address vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharing {
    /// It may insert and remove, and starts the vector if no process has it open.
    ReadWrite,
    /// It only sees what others do, and one of them must have the vector open.
    ReadOnly,
}

/// A table of peers' names. Each gets the lowest free index as its [`Addr`].
#[derive(Clone, Debug)]
pub struct AddressVector<T: Threading = ThreadSafe>(Arc<Open<T>>);

#[derive(Debug)]
struct Open<T: Threading> {
    domain: Domain<T>,
    id: VectorId,
    sharing: Sharing,
}

impl<T: Threading> Domain<T> {
    /// Opens an empty address vector.
    ///
    /// # Errors
    /// If there is no memory left.
    pub fn address_vector(&self) -> Result<AddressVector<T>, Error> {
        self.open_vector(Sharing::ReadWrite)
    }

    /// Opens the address vector that this user's processes on this host share under `name`. All see
    /// the same peer at the same index. It lasts until the last of them closes it or dies.
    ///
    /// A name is 1 to 60 printable ASCII characters. The processes must share their network and
    /// process namespaces. A vector can be changed about four million times.
    ///
    /// # Errors
    /// [`Error::NotFound`] if it is to be read only and no process has it open.
    pub fn named_address_vector(&self, name: &str, sharing: Sharing) -> Result<AddressVector<T>, Error> {
        let journal = Journal::open(name, sharing == Sharing::ReadWrite).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::NotFound,
            _ => Error::Io(error),
        })?;
        let vector = self.open_vector(sharing)?;
        let mut inside = self.shared.enter();
        inside.mirrors.push(Mirror { id: vector.0.id, journal });
        inside.needs_slow_path = true;
        drop(inside);
        Ok(vector)
    }

    fn open_vector(&self, sharing: Sharing) -> Result<AddressVector<T>, Error> {
        let id = self.shared.enter().engine.open_vector()?;
        Ok(AddressVector(Arc::new(Open { domain: self.clone(), id, sharing })))
    }
}

impl<T: Threading> AddressVector<T> {
    /// Adds a peer. A name that is there already keeps its index, and must be removed once more.
    ///
    /// # Errors
    /// If the name has port 0, the vector is read-only, or there is no room.
    pub fn insert(&self, name: SocketAddr) -> Result<Addr, Error> {
        if name.port() == 0 {
            return Err(Error::Invalid("no endpoint has a name with port 0"));
        }
        self.change(Change::Insert(name))
    }

    /// Removes a peer. Its index may be given out again.
    ///
    /// # Errors
    /// [`Error::NotFound`] if nothing has this index, or if the vector is read-only.
    pub fn remove(&self, peer: Addr) -> Result<(), Error> {
        self.change(Change::Remove(peer.index().ok_or(Error::NotFound)?)).map(drop)
    }

    /// The name at this index.
    pub fn lookup(&self, peer: Addr) -> Option<SocketAddr> {
        self.read(|engine| engine.lookup_address(self.0.id, peer))
    }

    /// The index of this name.
    pub fn find(&self, name: SocketAddr) -> Option<Addr> {
        self.read(|engine| engine.find_address(self.0.id, name))
    }

    /// Whether an endpoint, or another handle, keeps it open.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(super) fn id_in(&self, domain: &Domain<T>) -> Result<VectorId, Error> {
        domain.check_same(&self.0.domain).map(|()| self.0.id)
    }

    fn read<R>(&self, read: impl FnOnce(&Engine<Host>) -> R) -> R {
        let mut inside = self.0.domain.shared.enter();
        inside.catch_up();
        read(&inside.engine)
    }

    fn change(&self, change: Change) -> Result<Addr, Error> {
        if self.0.sharing == Sharing::ReadOnly {
            return Err(Error::Invalid("the address vector was opened read-only"));
        }
        let State { engine, mirrors, .. } = &mut *self.0.domain.shared.enter();
        match mirrors.iter_mut().find(|mirror| mirror.id == self.0.id) {
            None => apply(engine, self.0.id, change),
            Some(mirror) => {
                mirror.journal.lock()?;
                let outcome = mirror.publish(engine, change);
                mirror.journal.unlock();
                outcome
            }
        }
    }
}

impl<T: Threading> Drop for Open<T> {
    fn drop(&mut self) {
        let mut inside = self.domain.shared.enter();
        inside.mirrors.retain(|mirror| mirror.id != self.id);
        let closed = inside.engine.close_vector(self.id);
        debug_assert_eq!(closed, Ok(()));
    }
}

/// Keeps one of the engine's vectors equal to a journal.
pub(super) struct Mirror {
    id: VectorId,
    journal: Journal,
}

impl Mirror {
    pub(super) fn catch_up(&mut self, engine: &mut Engine<Host>) -> Result<(), Error> {
        while let Some(change) = self.journal.pending()? {
            apply(engine, self.id, change)?;
            self.journal.advance();
        }
        Ok(())
    }

    /// Only a change that is known to work is published, so that no process gets stuck on one.
    fn publish(&mut self, engine: &mut Engine<Host>, change: Change) -> Result<Addr, Error> {
        self.catch_up(engine)?;
        match change {
            Change::Insert(_) => {
                let peer = apply(engine, self.id, change)?;
                self.journal.append(change).inspect_err(|_| _ = engine.remove_address(self.id, peer))?;
                Ok(peer)
            }
            Change::Remove(index) => {
                engine.lookup_address(self.id, Addr::from_raw(index.into())).ok_or(Error::NotFound)?;
                self.journal.append(change)?;
                apply(engine, self.id, change)
            }
        }
    }
}

fn apply(engine: &mut Engine<Host>, id: VectorId, change: Change) -> Result<Addr, Error> {
    match change {
        Change::Insert(name) => Ok(engine.insert_address(id, name)?),
        Change::Remove(index) => {
            let peer = Addr::from_raw(index.into());
            engine.remove_address(id, peer)?;
            Ok(peer)
        }
    }
}
