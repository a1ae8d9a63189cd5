//! Requests that open and shut a memory window of type 2, which only its own queue pair's peer can use.

use crate::verbs::Access;

/// A window or a registration, by its key and by the name that its device gave it.
#[derive(Clone, Copy, Debug)]
pub struct Object {
    pub(crate) key: u32,
    #[cfg_attr(not(feature = "std"), expect(dead_code, reason = "only libibverbs asks for it"))]
    pub(crate) handle: usize,
}

/// It takes one slot, and always asks for a completion.
#[derive(Clone, Copy, Debug)]
pub enum WindowRequest {
    /// Opens a part of a registration under a new key. Later requests start only once it has taken effect.
    Bind {
        window: Object,
        key: u32,
        registration: Object,
        address: u64,
        len: u64,
        access: Access,
    },
    Invalidate {
        key: u32,
    },
}
