//! The wire format, as `docs/protocol.md` specifies it. Every number is little-endian.

pub(crate) mod brief;
pub(crate) mod frame;
pub(crate) mod greeting;

use ringfab_core::Fault;

/// The version of the wire protocol that this release speaks.
pub const PROTOCOL_VERSION: u8 = 1;

/// Asks the initiator to send a write again, as frames.
pub(crate) const STATUS_RESEND: u8 = 0xff;

const STATUSES: [Fault; 10] = [
    Fault::Rejected,
    Fault::Version,
    Fault::WrongJobKey,
    Fault::Unsupported,
    Fault::NoResources,
    Fault::BadKey,
    Fault::BadRange,
    Fault::AccessDenied,
    Fault::Closed,
    Fault::Io,
];

/// The status byte for an outcome. A fault with no code of its own travels as [`Fault::Io`].
pub(crate) fn status_of(fault: Option<Fault>) -> u8 {
    fault.map_or(0, |fault| STATUSES.iter().position(|known| *known == fault).map_or(STATUSES.len(), |at| at + 1) as u8)
}

/// The outcome for a status byte. A code from a later release reads as [`Fault::Io`].
pub(crate) fn fault_of(status: u8) -> Option<Fault> {
    status.checked_sub(1).map(|at| STATUSES.get(usize::from(at)).copied().unwrap_or(Fault::Io))
}
