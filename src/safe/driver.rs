//! Who drives a domain while its user does not.

use crate::{SetupError, raw};

/// Who moves a domain's data, beside the user's own reads and waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Nobody. Peers' reads and writes are served only during the user's calls, and a future keeps
    /// its executor busy until it is ready.
    #[default]
    Manual,
    /// A thread that sleeps while there is nothing to do. Futures then work under any executor.
    Thread,
    /// A task of the current tokio runtime, which the domain's file descriptor wakes. The runtime
    /// must have I/O enabled. If it shuts down, later calls make manual progress.
    #[cfg(feature = "tokio")]
    Tokio,
}

impl Progress {
    pub(super) fn in_raw_layer(self) -> raw::Progress {
        if self == Self::Thread { raw::Progress::Automatic } else { raw::Progress::Manual }
    }
}

#[derive(Debug)]
pub(super) enum Driver {
    Manual,
    /// The raw domain owns the thread.
    Thread,
    #[cfg(feature = "tokio")]
    Tokio(task::Task),
}

impl Driver {
    #[cfg_attr(not(feature = "tokio"), expect(unused_variables))]
    pub(super) fn start(progress: Progress, domain: &raw::Domain) -> Result<Self, SetupError> {
        Ok(match progress {
            Progress::Manual => Self::Manual,
            Progress::Thread => Self::Thread,
            #[cfg(feature = "tokio")]
            Progress::Tokio => Self::Tokio(task::Task::spawn(task::current_runtime()?, domain)?),
        })
    }

    /// A driver of the same kind for a listener, whose engine is its own.
    pub(super) fn start_like(
        &self,
        open: impl FnOnce(raw::Progress) -> Result<raw::Domain, SetupError>,
    ) -> Result<Option<(Self, raw::Domain)>, SetupError> {
        Ok(match self {
            Self::Manual => None,
            Self::Thread => Some((Self::Thread, open(raw::Progress::Automatic)?)),
            #[cfg(feature = "tokio")]
            Self::Tokio(task) => {
                let domain = open(raw::Progress::Manual)?;
                Some((Self::Tokio(task::Task::spawn(task.runtime.clone(), &domain)?), domain))
            }
        })
    }
}

#[cfg(feature = "tokio")]
#[allow(unsafe_code)]
mod task {
    use std::io;
    use std::os::fd::OwnedFd;

    use tokio::io::{Interest, unix::AsyncFd};
    use tokio::runtime::Handle;
    use tokio::task::JoinHandle;

    use crate::{SetupError, raw};

    #[derive(Debug)]
    pub struct Task {
        pub runtime: Handle,
        task: JoinHandle<io::Result<()>>,
    }

    pub fn current_runtime() -> Result<Handle, SetupError> {
        Handle::try_current()
            .map_err(|_| SetupError::Invalid("`Progress::Tokio` must be chosen inside a tokio runtime"))
    }

    impl Task {
        pub fn spawn(runtime: Handle, domain: &raw::Domain) -> Result<Self, SetupError> {
            let _inside = runtime.enter();
            let fd = domain.fd()?.try_clone_to_owned()?;
            // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
            let fd = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }.map_err(io::Error::from)?;
            Ok(Self { task: runtime.spawn(drive(Driven::new(domain), fd)), runtime: runtime.clone() })
        }
    }

    impl Drop for Task {
        fn drop(&mut self) {
            self.task.abort();
        }
    }

    /// Tells the domain's futures for how long they can rely on the task.
    struct Driven(raw::Domain);

    impl Driven {
        fn new(domain: &raw::Domain) -> Self {
            domain.set_driven(true);
            Self(domain.clone())
        }
    }

    impl Drop for Driven {
        fn drop(&mut self) {
            self.0.set_driven(false);
        }
    }

    async fn drive(domain: Driven, fd: AsyncFd<OwnedFd>) -> io::Result<()> {
        loop {
            // A try-wait drives progress, and makes the fd quiet, so the next work is a new edge.
            if domain.0.try_wait() {
                fd.readable().await?.clear_ready();
            } else {
                tokio::task::yield_now().await;
            }
        }
    }
}
