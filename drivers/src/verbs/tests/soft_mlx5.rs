//! A software mlx5 device. It learns of work only from the rings, the doorbell records and the doorbell page, shares no
//! code with the format, and panics at whatever a real one could not make sense of.

mod set_up;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, OnceLock};

use ringfab_std::sys::EventFd;

pub(super) use self::set_up::{Completions, Owner, Work};
use super::soft_shared::{self, SoftShared};
use super::soft_windows::{WINDOW_REQUEST, Windowed, Windows};
use crate::os::{Mapping, lock};
use crate::verbs::device::Access;
use crate::verbs::device::uverbs::abi::ModifyQp;
use crate::verbs::queue::Object;

// Where things are in a queue pair's memory.
const ARM_REGISTER: usize = 0x20;
const REGISTERS: [usize; 2] = [0x800, 0x900];
const RECEIVE_RECORD: usize = 0x1000;
const SEND_RECORD: usize = 0x1004;
const CONSUMER_RECORD: usize = 0x1040;
const ARM_RECORD: usize = 0x1044;
const RECEIVE_RING: usize = 0x2000;
const SEND_RING: usize = 0x3000;
const COMPLETION_RING: usize = 0x8000;

const RECEIVES: u32 = 32;
/// Sets a remote key apart from a local one, so that mixing them up fails.
const REMOTE_KEY: u32 = 1 << 31;

type Syndrome = u8;

#[derive(Clone, Copy, Debug)]
pub(in crate::verbs) struct Geometry {
    pub(super) send_blocks: u32,
    pub(super) receive_stride: u32,
    pub(super) completions: u32,
    pub(super) completion_size: u32,
}

impl Geometry {
    pub(in crate::verbs) const USUAL: Self =
        Self { send_blocks: 64, receive_stride: 16, completions: 128, completion_size: 64 };
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub(super) doorbells: usize,
    pub(super) requests: usize,
    pub(super) request_completions: usize,
    pub(super) wrapped_requests: usize,
    pub(super) registrations: usize,
}

struct Pair {
    memory: Mapping,
    geometry: Geometry,
    number: u32,
    peer: Option<u32>,
    has_failed: bool,
    fetched: u32,
    received: u32,
    completed: u32,
    is_armed: bool,
    events: u32,
    channel: Arc<EventFd>,
    shared: Option<Arc<Mutex<soft_shared::Rings>>>,
}

impl Pair {
    fn at(&self, offset: usize) -> *mut u8 {
        self.memory.start().as_ptr().wrapping_add(offset)
    }

    fn bytes<const N: usize>(&self, offset: usize) -> [u8; N] {
        // SAFETY: every offset is within the memory, and the driver runs on this thread.
        unsafe { self.at(offset).cast::<[u8; N]>().read() }
    }

    fn store(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: as for reading.
        unsafe { self.at(offset).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    fn word(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.bytes(offset))
    }

    fn take_register(&self, offset: usize) -> Option<[u8; 8]> {
        let value = self.bytes(offset);
        self.store(offset, &[0; 8]);
        (value != [0; 8]).then_some(value)
    }

    /// Only a later entry raises the event: the least that any device does.
    fn see_arming(&mut self) {
        let Some(value) = self.take_register(ARM_REGISTER) else { return };
        assert_eq!((word(&value, 0), word(&value, 4)), (self.word(ARM_RECORD), self.number));
        assert!(word(&value, 0) & 0xff_ffff <= self.word(CONSUMER_RECORD));
        self.is_armed |= word(&value, 0) >> 28 == self.events & 3;
    }

    fn complete(&mut self, opcode: u8, fields: &[(usize, u32)]) {
        if let Some(shared) = &self.shared {
            return lock(shared).complete(self.number, opcode, fields);
        }
        let Geometry { completions, completion_size, .. } = self.geometry;
        let unread = self.completed.wrapping_sub(self.word(CONSUMER_RECORD)) & 0xff_ffff;
        assert!(unread < completions, "the completion ring overflowed");
        let entry = COMPLETION_RING + ((self.completed % completions + 1) * completion_size - 64) as usize;
        self.store(entry, &[0xa5; 63]);
        for (offset, value) in [(56, 0x0a00_0000 | self.number)].iter().chain(fields) {
            self.store(entry + offset, &value.to_be_bytes());
        }
        self.store(entry + 63, &[opcode << 4 | (self.completed / completions % 2) as u8]);
        self.completed += 1;
        if std::mem::take(&mut self.is_armed) {
            self.events += 1;
            self.channel.set();
        }
    }

    fn has_receive(&self) -> bool {
        self.word(RECEIVE_RECORD) != self.received & 0xffff
    }

    fn take_receive(&mut self) -> Option<[u8; 16]> {
        if let Some(shared) = &self.shared {
            return lock(shared).take_receive();
        }
        self.has_receive().then(|| {
            let stride = self.geometry.receive_stride as usize;
            let entry = RECEIVE_RING + (self.received % RECEIVES) as usize * stride;
            assert!(stride == 16 || self.word(entry + 20) == 0x100, "a short list must be ended");
            self.received += 1;
            self.bytes(entry)
        })
    }

    fn flush_receives(&mut self) {
        while self.has_failed && self.has_receive() {
            self.received += 1;
            self.complete(14, &[(52, 0x05)]);
        }
    }

    /// The entries that a doorbell has announced, each with its position.
    fn fetch(&mut self, counts: &mut Counts) -> Vec<(u32, Vec<u8>)> {
        let rung: Vec<_> = REGISTERS.iter().filter_map(|&register| self.take_register(register)).collect();
        let (blocks, mut entries) = (self.geometry.send_blocks, Vec::new());
        counts.doorbells += rung.len();
        while !rung.is_empty() && self.fetched & 0xffff != self.word(SEND_RECORD) {
            let block = |position: u32| self.bytes::<64>(SEND_RING + (position % blocks) as usize * 64);
            let control = block(self.fetched);
            assert_eq!(word(&control, 0) >> 8, self.fetched & 0xffff, "the entry's index");
            assert_eq!(word(&control, 4) >> 8, self.number, "the entry's queue pair");
            let size = u32::from(control[7]).div_ceil(4);
            let bytes = (self.fetched..self.fetched + size).flat_map(block).take(usize::from(control[7]) * 16);
            entries.push((self.fetched, bytes.collect::<Vec<_>>()));
            counts.wrapped_requests += usize::from(self.fetched % blocks + size > blocks);
            self.fetched += size;
        }
        let is_newest = |value: &[u8; 8]| entries.last().is_some_and(|(_, entry)| entry.starts_with(value));
        assert!(rung.is_empty() || rung.iter().any(is_newest), "a doorbell must repeat the newest entry's start");
        entries
    }
}

fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(bytes[offset..offset + 4].try_into().unwrap())
}

fn address(bytes: &[u8], offset: usize) -> usize {
    u64::from_be_bytes(bytes[offset..offset + 8].try_into().unwrap()) as usize
}

#[derive(Default)]
struct State {
    pairs: BTreeMap<u32, Pair>,
    regions: HashMap<u32, (std::ops::Range<usize>, u32)>,
    last_number: u32,
    lock_limit: Option<usize>,
    /// Each step that has given a queue pair its peer.
    routes: Vec<ModifyQp>,
    refuses_routes: bool,
    requires_grh: bool,
    counts: Counts,
    windows: Option<Windows>,
    most_locked: Option<usize>,
    quirks: soft_shared::Quirks,
    /// Those that are shared, and what they pin.
    shared_rings: Vec<std::sync::Weak<Mutex<soft_shared::Rings>>>,
}

impl State {
    /// What a ConnectX would pin: the registrations, and all rings.
    fn pinned(&self) -> usize {
        let registered = self.regions.values().map(|(range, _)| range.len().next_multiple_of(4096));
        let pairs = self
            .pairs
            .values()
            .map(|pair| pair.shared.as_ref().map_or(soft_shared::OWN_RINGS, |rings| lock(rings).pinned_by_pair()));
        let shared = self.shared_rings.iter().filter_map(std::sync::Weak::upgrade).map(|rings| lock(&rings).pinned());
        registered.chain(pairs).chain(shared).sum()
    }

    fn pair(&mut self, number: u32) -> &mut Pair {
        self.pairs.get_mut(&number).unwrap()
    }

    fn memory<'a>(&self, key: u32, start: usize, len: usize, access: Access) -> Option<&'a mut [u8]> {
        let (range, rights) = self.regions.get(&key)?;
        let is_allowed = range.start <= start && start + len <= range.end && rights & access as u32 == access as u32;
        // SAFETY: registered memory is valid.
        is_allowed.then(|| unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(start), len) })
    }

    fn local<'a>(&self, segment: &[u8], access: Access) -> Result<&'a mut [u8], Syndrome> {
        assert!(segment.len() == 16 && word(segment, 0) != 0, "one data segment, and not of 2 GiB");
        self.memory(word(segment, 4), address(segment, 8), word(segment, 0) as usize, access).ok_or(0x04)
    }

    fn remote<'a>(&mut self, peer: u32, entry: &[u8], len: usize, access: Access) -> Result<&'a mut [u8], Syndrome> {
        let memory = self.memory(word(entry, 24) ^ REMOTE_KEY, address(entry, 16), len, access);
        let (key, start) = (word(entry, 24), address(entry, 16));
        let behind = self.windows.as_ref().and_then(|windows| windows.resolve(peer, key, start..start + len, access));
        let memory = memory.or_else(|| self.memory(behind?, start, len, Access::Bind));
        let memory = memory.or((len == 0).then_some(&mut []));
        self.pair(peer).has_failed |= memory.is_none();
        memory.ok_or(0x13)
    }

    fn gather(&self, segments: &[u8]) -> Result<Vec<u8>, Syndrome> {
        match segments.first() {
            None => Ok(Vec::new()),
            Some(0x80..) => {
                let len = (word(segments, 0) << 1 >> 1) as usize;
                assert_eq!((4 + len).next_multiple_of(16), segments.len(), "the count of segments");
                Ok(segments[4..4 + len].to_vec())
            }
            Some(_) => Ok(self.local(segments, Access::LocalRead)?.to_vec()),
        }
    }

    fn deliver(&mut self, to: u32, message: &[u8], immediate: Option<u32>) -> Result<(), Syndrome> {
        let peer = self.pair(to);
        let segment = peer.take_receive().ok_or(0x16)?;
        let buffer = self.local(&segment, Access::LocalWrite).expect("a receive buffer must be registered");
        let peer = self.pair(to);
        let Some(buffer) = buffer.get_mut(..message.len()) else {
            peer.has_failed = true;
            peer.complete(14, &[(52, 0x01)]);
            return Err(0x12);
        };
        buffer.copy_from_slice(message);
        peer.complete(2 + u8::from(immediate.is_some()), &[(44, message.len() as u32), (36, immediate.unwrap_or(!0))]);
        Ok(())
    }

    fn execute(&mut self, number: u32, entry: &[u8]) -> Result<(), Syndrome> {
        let pair = &self.pairs[&number];
        if pair.has_failed {
            return Err(0x05);
        }
        let answers =
            |peer: &u32| self.pairs.get(peer).is_some_and(|peer| peer.peer == Some(number) && !peer.has_failed);
        let peer = pair.peer.filter(answers).ok_or(0x15)?;
        match entry[3] {
            0x0a => self.deliver(peer, &self.gather(&entry[16..])?, None)?,
            0x0b => self.deliver(peer, &self.gather(&entry[16..])?, Some(word(entry, 12)))?,
            0x08 if word(entry, 24) == WINDOW_REQUEST && self.quirks.binds_no_windows => return Err(0x06),
            0x08 if word(entry, 24) == WINDOW_REQUEST => {
                let mut windows = self.windows.take().unwrap();
                let allows = |key, bytes: &std::ops::Range<usize>, need| {
                    self.memory(key, bytes.start, bytes.len(), need).is_some()
                };
                let outcome = windows.execute(number, address(entry, 16), &self.gather(&entry[32..])?, allows);
                self.windows = Some(windows);
                outcome.ok_or(0x06)?;
            }
            0x08 => {
                let bytes = self.gather(&entry[32..])?;
                self.remote(peer, entry, bytes.len(), Access::RemoteWrite)?.copy_from_slice(&bytes);
            }
            0x10 => {
                let into = self.local(&entry[32..], Access::LocalWrite)?;
                into.copy_from_slice(self.remote(peer, entry, into.len(), Access::RemoteRead)?);
            }
            opcode => panic!("opcode {opcode:#x}"),
        }
        Ok(())
    }
}

pub(in crate::verbs) struct SoftMlx5 {
    geometry: Geometry,
    state: Mutex<State>,
    window_verdict: OnceLock<bool>,
}

impl SoftMlx5 {
    pub(in crate::verbs) fn new(geometry: Geometry) -> Arc<Self> {
        Arc::new(Self { geometry, state: Mutex::default(), window_verdict: OnceLock::new() })
    }

    /// Does all the work that has been announced. Between calls the device stands still.
    pub(super) fn run(&self) {
        let state = &mut *lock(&self.state);
        state.pairs.values_mut().for_each(Pair::see_arming);
        for number in
            state.pairs.keys().copied().filter(|number| !state.quirks.silent.contains(number)).collect::<Vec<_>>()
        {
            for (position, entry) in state.pairs.get_mut(&number).unwrap().fetch(&mut state.counts) {
                let (result, counter) = (state.execute(number, &entry), (60, position << 16));
                let is_signalled = entry[11] & 0x08 != 0;
                state.counts.requests += 1;
                state.counts.request_completions += usize::from(is_signalled);
                let pair = state.pair(number);
                pair.has_failed |= result.is_err();
                match result {
                    Ok(()) if is_signalled => pair.complete(0, &[counter]),
                    Ok(()) => {}
                    Err(syndrome) => pair.complete(13, &[(52, 0x7700 | u32::from(syndrome)), counter]),
                }
            }
        }
        state.pairs.values_mut().for_each(Pair::flush_receives);
    }

    pub(super) fn with_quirks(quirks: soft_shared::Quirks) -> Arc<Self> {
        Arc::new(Self {
            geometry: Geometry::USUAL,
            state: Mutex::new(State { quirks, ..State::default() }),
            window_verdict: OnceLock::new(),
        })
    }

    pub(super) fn set_lockable(&self, bytes: Option<usize>) {
        lock(&self.state).quirks.lockable = bytes;
    }

    pub(super) fn pinned(&self) -> usize {
        lock(&self.state).pinned()
    }

    /// The queue pair's requests go unanswered, as those to a dead host do.
    pub(super) fn silence(&self, number: u32) {
        lock(&self.state).quirks.silent.push(number);
    }

    /// The queue pair takes a receive for a message that never ends.
    pub(super) fn begin_message(&self, number: u32) {
        lock(&self.state).pair(number).take_receive().unwrap();
    }

    pub(super) fn counts(&self) -> Counts {
        lock(&self.state).counts
    }

    /// How many queue pairs and registrations exist.
    pub(super) fn objects(&self) -> usize {
        let state = lock(&self.state);
        state.pairs.len() + state.regions.len()
    }

    /// Puts a queue pair in its error state.
    pub(super) fn fail(&self, number: u32) {
        lock(&self.state).pair(number).has_failed = true;
    }

    pub(super) fn routes(&self) -> Vec<ModifyQp> {
        lock(&self.state).routes.clone()
    }

    pub(super) fn refuse_routes(&self) {
        lock(&self.state).refuses_routes = true;
    }

    pub(super) fn require_grh(&self, is_required: bool) {
        lock(&self.state).requires_grh = is_required;
    }

    /// Refuses later registrations of more than `len` bytes.
    pub(super) fn limit_registrations(&self, len: usize) {
        lock(&self.state).lock_limit = Some(len);
    }
}

impl SoftMlx5 {
    pub(super) fn with_windows(self: Arc<Self>) -> Arc<Self> {
        lock(&self.state).windows = Some(Windows::default());
        self
    }

    /// How many were ever created, and how many are open.
    pub(super) fn windows(&self) -> (usize, usize) {
        lock(&self.state).windows.as_ref().map_or((0, 0), |windows| (windows.created as usize, windows.open()))
    }

    /// Allows only this many more bytes to be registered at a time than are now.
    pub(super) fn limit_locked_memory(&self, more: usize) {
        let state = &mut *lock(&self.state);
        state.most_locked = Some(state.locked() + more);
    }
}

impl State {
    fn locked(&self) -> usize {
        self.regions.values().map(|(bytes, _)| bytes.len()).sum()
    }

    fn assert_no_window_uses(&self, number: u32) {
        assert!(std::thread::panicking() || !self.windows.as_ref().is_some_and(|windows| windows.uses(number)));
    }
}
