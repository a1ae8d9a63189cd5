//! Windows that a setting names. Every endpoint has them, so each is opened only by an endpoint that dials its device.

use std::fs::File;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use super::{address, typed};
use crate::os::SetupError;
use crate::window::file::{WindowFile, WindowSettings};

const EXAMPLE: &str = "/dev/shm/dpu,device=10.0.2.15:7000";

#[derive(Clone, Debug)]
pub(super) struct NamedWindow {
    pub(super) device: SocketAddr,
    /// Text gives it no callbacks, so the settings that hold it are still safe across a panic.
    settings: Arc<AssertUnwindSafe<WindowSettings>>,
    interrupt: Option<PathBuf>,
}

impl NamedWindow {
    /// Windows with semicolons between them.
    pub(super) fn parse_list(text: &str) -> Result<Vec<Self>, SetupError> {
        let mut windows = Vec::<Self>::new();
        for item in text.split(';').filter(|item| !item.trim().is_empty()) {
            let window = Self::parse(item).map_err(SetupError::invalid)?;
            if windows.iter().any(|other| other.device == window.device) {
                return Err(SetupError::invalid(format!("two windows lead to {}", window.device)));
            }
            windows.push(window);
        }
        Ok(windows)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let [mut path, mut device, mut offset, mut length, mut interrupt] = [None; 5];
        for field in text.split(',').map(str::trim).filter(|field| !field.is_empty()) {
            let (key, value) = match field.split_once('=') {
                Some((key, value)) if !key.contains('/') => (key.trim().to_ascii_lowercase(), value.trim()),
                _ if field.parse::<SocketAddr>().is_ok() => ("device".into(), field),
                _ if path.is_none() => ("path".into(), field),
                _ => return Err(format!("{field} is not NAME=VALUE; a semicolon parts two windows")),
            };
            let place = match &*key {
                "path" => &mut path,
                "device" | "address" => &mut device,
                "offset" => &mut offset,
                "length" | "len" | "size" => &mut length,
                "interrupt" => &mut interrupt,
                _ => return Err(format!("a window has no {key}; choose from device, offset, length and interrupt")),
            };
            if value.is_empty() {
                return Err(format!("the {key} is empty"));
            }
            if place.replace(value).is_some() {
                return Err(format!("the {key} is given twice; a semicolon parts two windows"));
            }
        }
        let path = path.ok_or_else(|| format!("a window needs a path, as in {EXAMPLE}"))?;
        let device = device.ok_or_else(|| format!("a window needs its device's address, as in {EXAMPLE}"))?;
        let parsed = device.parse().ok().filter(|it: &SocketAddr| it.port() != 0 && !it.ip().is_unspecified());
        let device = parsed.ok_or_else(|| format!("{device} is not an address and a port, such as 10.0.2.15:7000"))?;
        let device = address::canonical(device);
        let mut settings = WindowSettings::new(path, device).with_offset(offset.map_or(Ok(0), parse_bytes)?);
        if let Some(length) = length {
            settings = settings.with_length(parse_bytes(length)?);
        }
        Ok(Self { device, settings: Arc::new(AssertUnwindSafe(settings)), interrupt: interrupt.map(PathBuf::from) })
    }

    /// Whether it would open, if no other endpoint had it.
    pub(super) fn check(&self) -> Result<(), SetupError> {
        // To close a `uio_pci_generic` device stops its DMA, and another process may be using it.
        let access = rustix::fs::Access::READ_OK | rustix::fs::Access::WRITE_OK;
        if let Some(path) = &self.interrupt {
            rustix::fs::access(path, access).map_err(|error| interrupt_failed(path, error.into()))?;
            // Such as its directory in sysfs, or the device's `irq` there.
            if path.is_dir() || path.is_file() {
                let path = path.display();
                return Err(SetupError::invalid(format!("the interrupt {path} is not a device, such as /dev/uio0")));
            }
        }
        self.settings.check()
    }

    pub(super) fn open(&self) -> Result<WindowFile, SetupError> {
        WindowFile::open_with(self.settings.0.clone(), |settings| {
            let Some(path) = &self.interrupt else { return Ok(settings) };
            let file = File::options().read(true).write(true).open(path);
            Ok(settings.with_interrupt(file.map_err(|error| interrupt_failed(path, error))?.into()))
        })
    }
}

fn interrupt_failed(path: &std::path::Path, error: std::io::Error) -> SetupError {
    SetupError::system(format_args!("use the interrupt {}", path.display()), error)
}

fn parse_bytes(text: &str) -> Result<u64, String> {
    let number = typed::hexadecimal(text).or_else(|| typed::size(text));
    number.ok_or_else(|| format!("{text} is not a number of bytes, such as 4096, 64K or 0x10000"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_may_come_after_other_fields() {
        NamedWindow::parse("device=127.0.0.1:1,/dev/shm/dpu").unwrap();
        assert!(NamedWindow::parse("/one,device=127.0.0.1:1,/other").unwrap_err().contains("semicolon"));
    }

    #[test]
    fn an_interrupt_that_is_no_device_is_found_by_the_check() {
        let text = format!("/dev/shm/dpu,device=127.0.0.1:1,interrupt={}", std::env::temp_dir().display());
        let error = NamedWindow::parse(&text).unwrap().check().unwrap_err();
        assert!(error.to_string().contains("is not a device"), "{error}");
    }
}
