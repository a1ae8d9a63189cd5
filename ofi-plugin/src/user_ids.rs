//! `FI_AV_USER_ID`: the caller's own numbers for senders, which a queue reports in place of a vector's indices.
//!
//! A completion has an index, and does not say of which vector. So a queue that reports IDs has only one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use crate::abi::*;
use crate::boundary::{Errno, Result, lock};

/// The IDs of one vector.
#[derive(Default)]
pub struct VectorIds {
    /// The vector was opened with the flag, so an address with no ID is reported as unknown.
    are_required: bool,
    table: Mutex<Table>,
    readers: Mutex<Readers>,
}

#[derive(Default)]
struct Readers {
    queues: Vec<Weak<QueueIds>>,
    want_ids: bool,
}

/// By index. `None` is for an address that had an ID and was removed, of which entries may still be queued.
#[derive(Default)]
pub struct Table(HashMap<u64, Option<u64>>);

impl Table {
    /// A name that is inserted again with no ID keeps the one that it has.
    pub fn inserted(&mut self, index: u64, id: Option<u64>) {
        if id.is_some() {
            self.0.insert(index, id);
        } else if self.0.get(&index) == Some(&None) {
            self.0.remove(&index);
        }
    }

    pub fn removed(&mut self, index: u64) {
        self.0.entry(index).and_modify(|id| *id = None);
    }
}

impl VectorIds {
    pub fn new(are_required: bool) -> Arc<Self> {
        let readers = Mutex::new(Readers { queues: Vec::new(), want_ids: are_required });
        Arc::new(Self { are_required, table: Mutex::default(), readers })
    }

    pub fn are_required(&self) -> bool {
        self.are_required
    }

    /// Held while the vector changes, so that no queue reports a new index before its ID is there.
    pub fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }

    /// Has the vector's queues report IDs from now on.
    pub fn turn_on(&self) -> Result<()> {
        let mut readers = lock(&self.readers);
        if !readers.want_ids {
            for queue in readers.queues.iter().filter_map(Weak::upgrade) {
                let vectors = queue.vectors();
                if vectors.len() > 1 {
                    return Err(ambiguous());
                }
                queue.are_on.store(true, Ordering::Release);
            }
            readers.want_ids = true;
        }
        Ok(())
    }

    fn add_reader(self: &Arc<Self>, queue: &Arc<QueueIds>) -> Result<()> {
        let mut readers = lock(&self.readers);
        let mut vectors = queue.vectors();
        if vectors.iter().any(|known| known.as_ptr() == Arc::as_ptr(self)) {
            return Ok(());
        }
        if !vectors.is_empty() && (readers.want_ids || queue.are_on.load(Ordering::Acquire)) {
            return Err(ambiguous());
        }
        vectors.push(Arc::downgrade(self));
        queue.are_on.store(readers.want_ids, Ordering::Release);
        readers.queues.retain(|queue| queue.strong_count() > 0);
        readers.queues.push(Arc::downgrade(queue));
        Ok(())
    }
}

fn ambiguous() -> Errno {
    log::warn!("with FI_AV_USER_ID, the endpoints that share a queue for receives must share their address vector too");
    Errno(FI_EOPNOTSUPP)
}

/// What one queue knows of the vectors of the endpoints that receive into it.
#[derive(Default)]
pub struct QueueIds {
    are_on: AtomicBool,
    vectors: Mutex<Vec<Weak<VectorIds>>>,
}

impl QueueIds {
    /// Those that are open.
    fn vectors(&self) -> MutexGuard<'_, Vec<Weak<VectorIds>>> {
        let mut vectors = lock(&self.vectors);
        vectors.retain(|vector| vector.strong_count() > 0);
        vectors
    }

    #[inline(always)]
    pub fn are_on(&self) -> bool {
        self.are_on.load(Ordering::Acquire)
    }

    /// Replaces indices with IDs. Call it outside the domain, which an insert enters with the table held.
    #[inline(never)]
    pub fn translate(&self, sources: &mut [u64]) {
        let Some(vector) = self.vectors().first().and_then(Weak::upgrade) else {
            return sources.fill(FI_ADDR_NOTAVAIL);
        };
        let table = vector.table();
        for source in sources {
            let without_id = (!vector.are_required).then_some(*source);
            *source = table.0.get(source).copied().unwrap_or(without_id).unwrap_or(FI_ADDR_NOTAVAIL);
        }
    }
}

/// Introduces an endpoint's vector to its receive queues, which may be bound in any order.
#[derive(Default)]
pub struct Introductions(Mutex<Bound>);

#[derive(Default)]
struct Bound {
    vector: Option<Arc<VectorIds>>,
    queues: Vec<Arc<QueueIds>>,
}

impl Introductions {
    pub fn of_vector(&self, vector: &Arc<VectorIds>) -> Result<()> {
        let mut bound = lock(&self.0);
        bound.queues.iter().try_for_each(|queue| vector.add_reader(queue))?;
        bound.vector = Some(vector.clone());
        Ok(())
    }

    pub fn of_queue(&self, queue: &Arc<QueueIds>) -> Result<()> {
        let mut bound = lock(&self.0);
        bound.vector.iter().try_for_each(|vector| vector.add_reader(queue))?;
        bound.queues.push(queue.clone());
        Ok(())
    }
}
