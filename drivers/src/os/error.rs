//! Errors of the operating system, as the user and the engine get them.

use std::{fmt, io};

use ringfab_core::{Fault, log};
use rustix::io::Errno;

/// Why a setting was refused, or a network or port could not be opened. Its text names the cause.
#[derive(Clone, Debug)]
pub struct SetupError {
    message: String,
    kind: io::ErrorKind,
    code: Option<i32>,
}

impl SetupError {
    pub(crate) fn new(kind: io::ErrorKind, message: impl Into<String>) -> Self {
        Self { message: message.into(), kind, code: None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(io::ErrorKind::InvalidInput, message)
    }

    /// `error`, met while trying to do `what`.
    pub(crate) fn system(what: impl fmt::Display, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let hint = if error.raw_os_error() == Some(libc::EMFILE) { "; raise `ulimit -n`" } else { "" };
        Self { message: format!("cannot {what}: {error}{hint}"), kind: error.kind(), code: error.raw_os_error() }
    }

    pub(crate) fn within(self, context: &str) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// The kind of error: [`InvalidInput`](io::ErrorKind::InvalidInput) for a bad setting.
    pub fn kind(&self) -> io::ErrorKind {
        self.kind
    }

    /// The `errno`, if the operating system gave one.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.code
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for SetupError {}

impl From<SetupError> for io::Error {
    fn from(error: SetupError) -> Self {
        Self::new(error.kind, error)
    }
}

thread_local! {
    static LAST_CODE: std::cell::Cell<Option<i32>> = const { std::cell::Cell::new(None) };
}

/// The `errno` behind this thread's last [`fault`], once.
pub(crate) fn take_last_code() -> Option<i32> {
    LAST_CODE.take()
}

/// The fault for `error`, which was met while trying to do `what`. The cause goes to the log.
#[cold]
pub(crate) fn fault(what: impl fmt::Display, error: impl Into<io::Error>) -> Fault {
    let error = error.into();
    let fault = match Errno::from_io_error(&error).unwrap_or(Errno::IO) {
        Errno::CONNREFUSED => Fault::Refused,
        Errno::CONNRESET | Errno::CONNABORTED | Errno::PIPE | Errno::NETRESET => Fault::Reset,
        Errno::TIMEDOUT | Errno::HOSTUNREACH | Errno::HOSTDOWN | Errno::NETUNREACH | Errno::NETDOWN => {
            Fault::Unreachable
        }
        Errno::AFNOSUPPORT | Errno::ACCESS | Errno::PERM => Fault::Unreachable,
        Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS | Errno::NOSPC => Fault::NoResources,
        Errno::ADDRNOTAVAIL | Errno::AGAIN | Errno::TOOMANYREFS => Fault::NoResources,
        _ => Fault::Io,
    };
    LAST_CODE.set(error.raw_os_error());
    let level = if matches!(fault, Fault::NoResources | Fault::Io) { log::Level::Warn } else { log::Level::Debug };
    log::log!(level, "{}", SetupError::system(what, error));
    fault
}
