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

/// Names an InfiniBand partition. As text it is a key such as `0x8001`, or an index such as `index:1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Partition {
    /// By its key, with or without the top bit that marks a full member.
    Key(u16),
    /// By the key's place in the port's table, which may differ from host to host.
    Index(u16),
}

impl FromStr for Partition {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        let lower = text.trim().to_ascii_lowercase();
        let key = |digits| u16::from_str_radix(digits, 16).ok().map(Self::Key);
        let partition = match (lower.strip_prefix("index"), lower.strip_prefix("0x"), lower.parse::<u16>()) {
            (Some(index), ..) => index.trim_start_matches([':', '=', ' ']).parse().ok().map(Self::Index),
            (_, Some(digits), _) => key(digits),
            (.., Ok(full_member @ 0x8000..)) => Some(Self::Key(full_member)),
            // UCX takes such a number for a key, and NCCL for an index.
            (.., Ok(number)) => {
                let choices =
                    format!("write 0x{lower} for a partition key in hexadecimal, or index:{number} for its index");
                return Err(SetupError::invalid(format!("`{text}` is ambiguous; {choices}")));
            }
            _ => key(&lower),
        };
        partition.filter(|partition| !matches!(partition, Self::Key(0 | 0x8000))).ok_or_else(|| {
            SetupError::invalid(format!(
                "`{text}` is neither a partition key such as 0x8001 nor an index such as index:1"
            ))
        })
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(key) => write!(out, "{key:#06x}"),
            Self::Index(index) => write!(out, "index:{index}"),
        }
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
    /// The partition to use. By default it is one that both ports are in, and one of them as a full member.
    pub partition: Option<Partition>,
    /// The service level of our packets, from 0 to 15.
    pub service_level: u8,
    /// The traffic class of our packets. On RoCE v2 it is the IP header's byte: four times the DSCP, plus the ECN bits.
    pub traffic_class: u8,
}

impl Settings {
    pub(super) fn names_port(&self) -> bool {
        self.device.is_some() || self.port.is_some() || self.gid_index.is_some()
    }
}
