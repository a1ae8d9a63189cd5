//! Address vectors. A map is a table: both give indices.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};

use ringfab::raw::{self, Addr, Sharing};

use crate::abi::*;
use crate::boundary::{
    Array, Errno, Handle, INVALID, Object, Out, Result, Text, close, counted, open, or_on_panic, require, status, table,
};
use crate::domain::Domain;
use crate::endpoint::without_lane;
use crate::event_queue::{self, EventQueue};
use crate::sockaddr;
use crate::user_ids::VectorIds;

#[repr(C)]
pub struct Vector {
    head: fid_av,
    pub raw: raw::AddressVector,
    /// How many of an address's top bits name a receive context.
    pub lane_bits: u32,
    pub user_ids: Arc<VectorIds>,
    format: u32,
    reports_events: bool,
    events: OnceLock<raw::EventQueue>,
    /// What `map_addr` points at: the address of each entry of a named vector, which is its index.
    _shared_addresses: Box<[u64]>,
}

const MAX_LANE_BITS: u32 = 16;
/// The bounds on the length of `map_addr`.
const MAPPED: std::ops::RangeInclusive<usize> = 1024..=1 << 22;

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Vector>, bind: bind });
static OPS: LaterVectorOps = LaterVectorOps::new(
    table!(fi_ops_av {
        insert: insert,
        insertsvc: insertsvc,
        insertsym: insertsym,
        remove: remove,
        lookup: lookup,
        straddr: straddr,
    }),
    Slot(set_user_id as *const ()),
);

// SAFETY: it starts with its head, and the table is its own.
unsafe impl Object for Vector {
    const FID_OPS: &fi_ops = &FID_OPS;

    fn is_in_use(&self) -> bool {
        self.raw.is_in_use()
    }
}

pub unsafe extern "C" fn open_vector(
    domain: &Domain,
    attr: Option<&mut fi_av_attr>,
    out: Out<'_, *mut Vector>,
    context: *mut c_void,
) -> c_int {
    open(out, || {
        let attr = attr.ok_or(INVALID)?;
        let lane_bits = attr.rx_ctx_bits as u32;
        require(attr.r#type <= FI_AV_TABLE && lane_bits <= MAX_LANE_BITS, FI_EINVAL)?;
        require(attr.flags & !(FI_EVENT | FI_READ | FI_SYMMETRIC | FI_AV_USER_ID) == 0, FI_EBADFLAGS)?;
        // SAFETY: the name is null or a string.
        let (raw, mut shared_addresses) = match unsafe { Text::new(attr.name) }.get()? {
            None => (domain.raw.address_vector()?, Box::default()),
            Some(name) => {
                require(attr.count <= *MAPPED.end(), FI_EINVAL)?;
                let sharing = if attr.flags & FI_READ == 0 { Sharing::ReadWrite } else { Sharing::ReadOnly };
                let mapped = 0..attr.count.max(*MAPPED.start()) as u64;
                (domain.raw.named_address_vector(name, sharing)?, mapped.collect::<Box<[u64]>>())
            }
        };
        if !shared_addresses.is_empty() {
            attr.map_addr = shared_addresses.as_mut_ptr().cast();
        }
        if attr.r#type == FI_AV_UNSPEC {
            attr.r#type = FI_AV_TABLE;
        }
        Ok(Vector {
            head: fid_av { fid: Vector::head(FI_CLASS_AV, context), ops: &OPS.first },
            raw,
            lane_bits,
            user_ids: VectorIds::new(attr.flags & FI_AV_USER_ID != 0),
            format: domain.description.addr_format,
            reports_events: attr.flags & FI_EVENT != 0,
            events: OnceLock::new(),
            _shared_addresses: shared_addresses,
        })
    })
}

extern "C" fn bind(vector: &Vector, events: Handle, flags: u64) -> c_int {
    status(|| {
        require(flags == 0, FI_EBADFLAGS)?;
        vector.events.set(events.get::<EventQueue>()?.raw.clone()).map_err(|_| Errno(FI_EOPBADSTATE))
    })
}

impl Vector {
    fn index_of(&self, address: u64) -> Addr {
        without_lane(address, self.lane_bits)
    }

    fn insert_one(&self, name: SocketAddr, id: Option<u64>) -> Result<u64> {
        let mut ids = self.user_ids.table();
        let index = self.raw.insert(name)?.to_raw();
        ids.inserted(index, id);
        Ok(index)
    }

    fn remove_one(&self, address: u64) -> Result<()> {
        let (index, mut ids) = (self.index_of(address), self.user_ids.table());
        self.raw.remove(index)?;
        if self.raw.lookup(index).is_none() {
            ids.removed(index.to_raw());
        }
        Ok(())
    }

    /// Inserts `count` names, and reports on each in the way that the vector and `flags` ask for.
    ///
    /// # Safety
    /// `addresses` is null or has room for `count`; so has `context`, as ints, with `FI_SYNC_ERR`.
    /// With `FI_AV_USER_ID`, `addresses` holds the IDs.
    unsafe fn insert_each(
        &self,
        count: usize,
        mut name: impl FnMut(usize) -> Option<SocketAddr>,
        addresses: Array<u64>,
        flags: u64,
        context: *mut c_void,
    ) -> Result<usize> {
        let has_ids = flags & FI_AV_USER_ID != 0;
        require(flags & !(FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID) == 0, FI_EBADFLAGS)?;
        require(!has_ids || !(self.user_ids.are_required() || addresses.0.is_null()), FI_EINVAL)?;
        require(count <= c_int::MAX as usize, FI_EINVAL)?;
        let events = self.reports_events.then(|| self.events.get().ok_or(Errno(FI_ENOEQ))).transpose()?;
        // SAFETY: as the caller promises.
        let (addresses, errors) = unsafe {
            let errors = if flags & FI_SYNC_ERR == 0 { 0 } else { count };
            (addresses.room(count).unwrap_or_default(), Array(context.cast::<c_int>()).room(errors)?)
        };
        if has_ids {
            self.user_ids.turn_on()?;
        }
        let about = |data: usize| fi_eq_entry { fid: self.as_fid(), context, data: data as u64 };
        let mut inserted = 0;
        for place in 0..count {
            // SAFETY: with the flag, the caller has put an ID in each place.
            let id = has_ids.then(|| unsafe { addresses[place].assume_init() });
            let outcome = name(place).ok_or(INVALID).and_then(|name| self.insert_one(name, id));
            inserted += usize::from(outcome.is_ok());
            if let Some(address) = addresses.get_mut(place) {
                address.write(outcome.unwrap_or(FI_ADDR_NOTAVAIL));
            }
            if let Some(error) = errors.get_mut(place) {
                error.write(outcome.err().map_or(0, |Errno(error)| error));
            }
            if let (Some(events), Err(error)) = (events, outcome) {
                event_queue::report(events, Err(error), about(place))?;
            }
        }
        match events {
            Some(events) => event_queue::report(events, Ok(FI_AV_COMPLETE), about(inserted)).map(|()| 0),
            None => Ok(inserted),
        }
    }
}

unsafe extern "C" fn insert(
    vector: &Vector,
    mut names: Array<u8>,
    count: usize,
    addresses: Array<u64>,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the caller passes `count` names end to end, and the room that `insert_each` asks for.
    counted(|| unsafe {
        require(count == 0 || !names.0.is_null(), FI_EINVAL)?;
        let next = |_| {
            let name = sockaddr::read(&names).ok();
            names.0 = names.0.add(name.map_or(sockaddr::len_of_format(vector.format), |(_, len)| len));
            name.map(|(name, _)| name)
        };
        vector.insert_each(count, next, addresses, flags, context)
    }) as c_int
}

unsafe extern "C" fn insertsvc(
    vector: &Vector,
    node: Text,
    service: Text,
    addresses: Array<u64>,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    // SAFETY: it is the same call, for one node and one service.
    unsafe { insertsym(vector, node, 1, service, 1, addresses, flags, context) }
}

/// The node that comes `step` after `first`: an address counts up, and so do the digits that end a name.
fn later_node(first: &str, step: usize) -> Option<String> {
    Some(match first.parse() {
        _ if step == 0 => first.to_owned(),
        Ok(IpAddr::V4(ip)) => Ipv4Addr::from_bits(ip.to_bits().checked_add(step.try_into().ok()?)?).to_string(),
        Ok(IpAddr::V6(ip)) => Ipv6Addr::from_bits(ip.to_bits().checked_add(step as u128)?).to_string(),
        Err(_) => {
            let stem = first.trim_end_matches(|letter: char| letter.is_ascii_digit());
            let digits = &first[stem.len()..];
            format!("{stem}{:01$}", digits.parse::<usize>().ok()?.checked_add(step)?, digits.len())
        }
    })
}

unsafe extern "C" fn insertsym(
    vector: &Vector,
    node: Text,
    nodes: usize,
    service: Text,
    services: usize,
    addresses: Array<u64>,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    counted(|| {
        let first_node = node.get()?.ok_or(INVALID)?;
        let first_port = service.get()?.map_or(Some(0), sockaddr::port_of).ok_or(INVALID)?;
        let name = |place: usize| {
            let port = first_port.checked_add((place % services).try_into().ok()?)?;
            sockaddr::resolve(&later_node(first_node, place / services)?, port, vector.format, false)
        };
        // SAFETY: the caller has room for every pair of a node and a service.
        unsafe { vector.insert_each(nodes.saturating_mul(services), name, addresses, flags, context) }
    }) as c_int
}

unsafe extern "C" fn remove(vector: &Vector, addresses: Array<u64>, count: usize, flags: u64) -> c_int {
    status(|| {
        require(flags == 0, FI_EBADFLAGS)?;
        let mut outcome = Ok(());
        // SAFETY: the array has that many elements.
        for &address in unsafe { addresses.read(count) }? {
            outcome = outcome.and(vector.remove_one(address));
        }
        outcome
    })
}

extern "C" fn set_user_id(vector: &Vector, address: u64, id: u64, flags: u64) -> c_int {
    status(|| {
        require(flags == 0, FI_EBADFLAGS)?;
        let (index, mut ids) = (vector.index_of(address), vector.user_ids.table());
        require(vector.user_ids.are_required() && vector.raw.lookup(index).is_some(), FI_EINVAL)?;
        ids.inserted(index.to_raw(), Some(id));
        Ok(())
    })
}

unsafe extern "C" fn lookup(vector: &Vector, address: u64, name: Array<u8>, len: Option<&mut usize>) -> c_int {
    status(|| {
        let found = vector.raw.lookup(vector.index_of(address)).ok_or(INVALID)?;
        // SAFETY: the buffer has that much room.
        match unsafe { sockaddr::write(found, &name, len) } {
            // Here only the length tells of a truncation.
            Err(Errno(FI_ETOOSMALL)) => Ok(()),
            outcome => outcome,
        }
    })
}

unsafe extern "C" fn straddr(_vector: &Vector, name: Array<u8>, buffer: Array<u8>, len: Option<&mut usize>) -> *mut u8 {
    // SAFETY: the name is a socket address, and the buffer has that much room.
    or_on_panic(std::ptr::null_mut(), || unsafe {
        let text = sockaddr::read(&name).map_or("(not an address)".into(), |(name, _)| sockaddr::to_text(name));
        buffer.fill_text(len.map_or(0, |len| std::mem::replace(len, text.len() + 1)), &text);
        buffer.0
    })
}

#[cfg(test)]
mod tests {
    use super::later_node;

    #[test]
    fn nodes_count_up() {
        assert_eq!(later_node("192.0.2.255", 1).unwrap(), "192.0.3.0");
        assert_eq!(later_node("node009", 2).unwrap(), "node011");
        assert_eq!(later_node("head", 0).unwrap(), "head");
        assert_eq!(later_node("head", 1), None);
        assert_eq!(later_node("255.255.255.255", 1), None);
    }
}
