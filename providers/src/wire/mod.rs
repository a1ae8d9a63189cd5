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

/// Firmware never encrypts, and so does without it.
const STATUS_UNENCRYPTED: Option<u8> = if cfg!(target_os = "none") { None } else { Some(11) };

/// The status byte for an outcome. A fault with no code of its own travels as [`Fault::Io`].
pub(crate) fn status_of(fault: Option<Fault>) -> u8 {
    if let (Some(status), Some(Fault::Unencrypted)) = (STATUS_UNENCRYPTED, fault) {
        return status;
    }
    fault.map_or(0, |fault| STATUSES.iter().position(|known| *known == fault).map_or(STATUSES.len(), |at| at + 1) as u8)
}

/// The outcome for a status byte. A code from a later release reads as [`Fault::Io`].
pub(crate) fn fault_of(status: u8) -> Option<Fault> {
    if STATUS_UNENCRYPTED == Some(status) {
        return Some(Fault::Unencrypted);
    }
    status.checked_sub(1).map(|at| STATUSES.get(usize::from(at)).copied().unwrap_or(Fault::Io))
}
