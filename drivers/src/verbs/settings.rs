//! What the user may choose about the `verbs` transport.

use std::fmt;
use std::str::FromStr;

use crate::os::SetupError;

/// What posts work and polls completions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Driver {
    /// [`Rxe`](Self::Rxe) on Soft-RoCE, and [`Library`](Self::Library) on any other device.
    #[default]
    Auto,
    /// Soft-RoCE's mapped rings, set up through the kernel's uverbs device.
    Rxe,
    /// The mapped rings and doorbells of a ConnectX or BlueField, set up through `mlx5dv`. No hardware has run it.
    Mlx5,
    /// libibverbs, loaded at run time.
    Library,
}

impl Driver {
    const NAMES: [(Self, &str); 4] =
        [(Self::Auto, "auto"), (Self::Rxe, "rxe"), (Self::Mlx5, "mlx5"), (Self::Library, "library")];
}

impl FromStr for Driver {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        let found = Self::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        found.map(|&(driver, _)| driver).ok_or_else(|| {
            SetupError::invalid(format!("`{text}` is not a verbs driver; choose from auto, rxe, mlx5 and library"))
        })
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::NAMES.iter().filter(|(driver, _)| driver == self).try_for_each(|(_, name)| out.write_str(name))
    }
}

/// The choices for the `verbs` transport. What is left at `None` is chosen for each link, by its IP address.
///
/// ```
/// use ringfab_drivers::{NetworkSettings, verbs};
///
/// let mut choice = verbs::Settings::default();
/// choice.device = Some("mlx5_1".into());
/// choice.gid_index = Some(3);
/// let settings = NetworkSettings::default().with_verbs(choice);
/// assert_eq!(settings.verbs().driver, verbs::Driver::Auto);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The device's name, such as `mlx5_0`.
    pub device: Option<String>,
    /// The device's port, from 1.
    pub port: Option<u8>,
    /// The entry of the port's GID table to send from.
    pub gid_index: Option<u8>,
    /// What drives the device.
    pub driver: Driver,
}
