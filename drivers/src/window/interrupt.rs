//! Quietens a device's interrupt on the host, and enables the next.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use ringfab_core::unwinding::contain;
use rustix::event::epoll;
use rustix::io::Errno;

pub(super) type Reenable = Arc<dyn Fn() -> io::Result<()> + Send + Sync>;

/// Makes reads of it return at once. One that cannot be waited on is refused here, where the reason can be given.
pub(super) fn prepare(interrupt: &OwnedFd) -> io::Result<()> {
    let trial = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    match epoll::add(&trial, interrupt, epoll::EventData::new_u64(0), epoll::EventFlags::IN) {
        Err(Errno::PERM) => Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a UIO device or an eventfd")),
        added => Ok(added.and_then(|()| rustix::io::ioctl_fionbio(interrupt, true))?),
    }
}

/// After an error no further interrupt may come.
pub(super) fn acknowledge(interrupt: &OwnedFd, reenable: Option<&Reenable>) -> io::Result<()> {
    // An eventfd gives 8 bytes. A UIO device gives only 4.
    let is_uio = rustix::io::read(interrupt, &mut [0; 8]) == Err(Errno::INVAL);
    if is_uio {
        _ = rustix::io::read(interrupt, &mut [0; 4]);
    }
    match reenable {
        Some(reenable) => contain(&**reenable).unwrap_or_else(|| Err(io::Error::other("the function panicked"))),
        None if is_uio => reenable_uio(interrupt),
        None => Ok(()),
    }
}

fn reenable_uio(interrupt: &OwnedFd) -> io::Result<()> {
    match rustix::io::write(interrupt, &1u32.to_ne_bytes()) {
        // The kernel's answer for a driver with no `irqcontrol`.
        Err(Errno::NOSYS) => {
            let device = rustix::fs::fstat(interrupt)?.st_rdev;
            unmask_intx(format!("/sys/dev/char/{}:{}", rustix::fs::major(device), rustix::fs::minor(device)).as_ref())
        }
        written => Ok(written.map(drop)?),
    }
}

/// Clears the Interrupt Disable bit, which `uio_pci_generic` sets at each interrupt. `uio` is the directory in sysfs.
fn unmask_intx(uio: &Path) -> io::Result<()> {
    // Bit 10 of the command register, which is at 4.
    const AT: u64 = 5;
    const DISABLED: u8 = 1 << 2;
    let driver = fs::read_to_string(uio.join("name"))?;
    if driver.trim() != "uio_pci_generic" {
        return Err(io::Error::other(format!("the UIO driver {} has no way to", driver.trim())));
    }
    let path = uio.join("device/config");
    let unmask = || {
        let (config, mut byte) = (File::options().read(true).write(true).open(&path)?, [0]);
        config.read_exact_at(&mut byte, AT)?;
        if byte[0] & DISABLED == 0 { Ok(()) } else { config.write_all_at(&[byte[0] & !DISABLED], AT) }
    };
    unmask().map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_waited_on_is_no_interrupt() {
        let error = prepare(&File::open("/dev/null").unwrap().into()).unwrap_err();
        assert!(error.to_string().contains("not a UIO device"), "{error}");
        let line = rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC).unwrap();
        prepare(&line).unwrap();
        assert_eq!(rustix::io::read(&line, &mut [0; 8]), Err(Errno::AGAIN));
    }

    #[test]
    fn only_the_interrupt_disable_bit_of_uio_pci_generic_is_cleared() {
        let uio = std::env::temp_dir().join(format!("ringfab-uio-{}", std::process::id()));
        let config = uio.join("device/config");
        fs::create_dir_all(uio.join("device")).unwrap();
        fs::write(&config, [0xff; 8]).unwrap();

        fs::write(uio.join("name"), "other\n").unwrap();
        assert!(unmask_intx(&uio).unwrap_err().to_string().contains("other"));
        assert_eq!(fs::read(&config).unwrap(), [0xff; 8]);

        fs::write(uio.join("name"), "uio_pci_generic\n").unwrap();
        unmask_intx(&uio).unwrap();
        assert_eq!(fs::read(&config).unwrap(), [0xff, 0xff, 0xff, 0xff, 0xff, 0xfb, 0xff, 0xff]);

        fs::remove_file(&config).unwrap();
        assert!(unmask_intx(&uio).unwrap_err().to_string().contains("device/config"));
        fs::remove_dir_all(uio).unwrap();
    }
}
