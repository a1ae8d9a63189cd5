//! How a driver sets the software mlx5 device up: its regions, its queue pairs and their states.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};

use ringfab_std::sys::EventFd;
use zerocopy::FromZeros;

use super::*;
use crate::verbs::device::library::{abi, mlx5dv};
use crate::verbs::device::{
    Access, Control, Depths, Device, Keys, Limits, Queues, SharedDepths, SharedQueues, Transition, WindowMaker, rings,
};
use crate::verbs::{MmioDoorbell, mlx5};

impl WindowMaker for SoftMlx5 {
    fn verdict(&self) -> &OnceLock<bool> {
        &self.window_verdict
    }

    fn create_window(&self) -> io::Result<Object> {
        let state = &mut *lock(&self.state);
        if state.quirks.makes_no_windows {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(state.windows.as_mut().unwrap().create())
    }

    unsafe fn destroy_window(&self, window: Object) {
        lock(&self.state).windows.as_mut().unwrap().destroy(window);
    }
}

impl Device for SoftMlx5 {
    fn window_maker(&self) -> Option<&dyn WindowMaker> {
        lock(&self.state).windows.is_some().then_some(self)
    }

    fn limits(&self, _port: u8) -> io::Result<Limits> {
        // Small messages, so that transfers are split.
        Ok(Limits { mtu: 5, reads: 16, max_message: 1 << 16 })
    }

    fn requires_grh(&self, _port: u8) -> bool {
        lock(&self.state).requires_grh
    }

    unsafe fn register(&self, start: *mut u8, len: usize, access: Access) -> io::Result<Keys> {
        let state = &mut *lock(&self.state);
        if state.lock_limit.is_some_and(|limit| len > limit)
            || state.most_locked.is_some_and(|most| state.locked() + len > most)
            || state.quirks.lockable.is_some_and(|most| state.pinned() + len > most)
        {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
        state.counts.registrations += 1;
        let (key, start) = (0x1000 + state.counts.registrations as u32, start.expose_provenance());
        state.regions.insert(key, (start..start + len, access as u32));
        Ok(Keys { local: key, remote: key ^ REMOTE_KEY, handle: 0 })
    }

    unsafe fn deregister(&self, keys: Keys) {
        lock(&self.state).assert_no_window_uses(keys.local);
        lock(&self.state).regions.remove(&keys.local).unwrap();
    }

    fn create_queues(self: Arc<Self>) -> io::Result<Queues> {
        let (work, completions, owner) = self.create_pair()?;
        Ok(Queues { rings: rings(Windowed(work), completions), control: Box::new(owner) })
    }

    fn lock_limit(&self) -> Option<u64> {
        lock(&self.state).quirks.told_limit
    }

    fn depths(&self) -> Depths {
        lock(&self.state).quirks.depths.unwrap_or(Depths::new(0, 0))
    }

    fn create_shared(self: Arc<Self>, depths: SharedDepths) -> io::Result<Box<dyn SharedQueues>> {
        let shared = SoftShared::new(&self, depths)?;
        lock(&self.state).shared_rings.push(Arc::downgrade(&shared.rings));
        Ok(Box::new(shared))
    }
}

pub(in crate::verbs::tests) type Work = mlx5::Work<MmioDoorbell>;
pub(in crate::verbs::tests) type Completions = mlx5::Completions<MmioDoorbell>;

impl SoftMlx5 {
    pub(in crate::verbs::tests) fn create_pair(self: Arc<Self>) -> io::Result<(Work, Completions, Owner)> {
        self.create_pair_on(None)
    }

    pub(in crate::verbs::tests) fn create_pair_on(
        self: Arc<Self>,
        shared: Option<&SoftShared>,
    ) -> io::Result<(Work, Completions, Owner)> {
        let geometry =
            shared.map_or(self.geometry, |shared| Geometry { send_blocks: shared.send_blocks(), ..self.geometry });
        let Geometry { send_blocks, receive_stride, completions, completion_size } = geometry;
        let channel = shared.map_or_else(|| EventFd::new().map(Arc::new), |shared| Ok(Arc::clone(&shared.channel)))?;
        let mut state = lock(&self.state);
        state.last_number += 1;
        let first = if state.quirks.reuses_numbers { 1 } else { state.last_number };
        let number = (0xab_0000 + first..).find(|number| !state.pairs.contains_key(number)).unwrap();
        let max_inline = state.quirks.max_inline.unwrap_or(if shared.is_some() { 28 } else { 200 });
        let pair = Pair {
            memory: Mapping::private(COMPLETION_RING + (completions * completion_size) as usize)?,
            geometry,
            number,
            peer: None,
            has_failed: false,
            fetched: 0,
            received: 0,
            completed: 0,
            is_armed: false,
            events: 0,
            channel: Arc::clone(&channel),
            shared: shared.map(|shared| Arc::clone(&shared.rings)),
        };
        (1..=completions)
            .for_each(|entry| pair.store(COMPLETION_RING + (entry * completion_size) as usize - 1, &[0xf0]));
        let work = abi::Mlx5Qp {
            dbrec: pair.at(RECEIVE_RECORD).cast(),
            send_ring: pair.at(SEND_RING),
            send_blocks,
            send_stride: 64,
            receive_ring: pair.at(RECEIVE_RING),
            receive_entries: RECEIVES,
            receive_stride,
            register: pair.at(REGISTERS[0]),
            register_size: (REGISTERS[1] - REGISTERS[0]) as u32,
            ..FromZeros::new_zeroed()
        };
        let ring = abi::Mlx5Cq {
            buf: pair.at(COMPLETION_RING),
            dbrec: pair.at(CONSUMER_RECORD).cast(),
            cqe_cnt: completions,
            cqe_size: completion_size,
            cq_uar: pair.at(0),
            cqn: number,
            comp_mask: 0,
        };
        // SAFETY: the memory lives until the owner is dropped.
        let (work, completions) = unsafe { mlx5dv::formats(number, &work, &ring, max_inline) }.unwrap();
        state.pairs.insert(number, pair);
        Ok((work, completions, Owner { device: Arc::clone(&self), number, channel }))
    }
}

pub(in crate::verbs::tests) struct Owner {
    device: Arc<SoftMlx5>,
    number: u32,
    channel: Arc<EventFd>,
}

impl Control for Owner {
    fn number(&self) -> u32 {
        self.number
    }

    fn modify(&mut self, Transition(step): &Transition) -> io::Result<()> {
        if step.dest_qp_num != 0 {
            let mut state = lock(&self.device.state);
            if state.refuses_routes {
                return Err(io::Error::from_raw_os_error(libc::ETIMEDOUT));
            }
            state.routes.push(*step);
            state.pair(self.number).peer = Some(step.dest_qp_num);
        }
        Ok(())
    }

    fn channel(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    fn take_event(&mut self) -> bool {
        self.channel.clear()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let state = &mut *lock(&self.device.state);
        state.assert_no_window_uses(self.number);
        state.quirks.silent.retain(|&number| number != self.number);
        if let Some(rings) = state.pairs.remove(&self.number).and_then(|pair| pair.shared) {
            lock(&rings).forget(self.number);
        }
    }
}
