//! What the user may choose about a network.

use std::ffi::OsString;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use ringfab_core::link::Transport;

use super::named_window::NamedWindow;
use super::wrapping::{ENCRYPT, RAILS, RESUME, STREAMS, Wrapping, parse_rails, parse_switch};
use super::{Interface, typed};
use crate::os::SetupError;
use crate::wrappers::MAX_STREAMS;
use crate::{shm, verbs};

/// A set of transports for reliable endpoints. As text it is a comma list, such as `shm,tcp`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Transports(u32);

impl Transports {
    /// TCP, shared memory and verbs.
    pub const DEFAULT: Self = Self(bit(Transport::Tcp) | bit(Transport::Shm) | bit(Transport::Verbs));

    /// Whether `transport` is in the set.
    pub const fn contains(self, transport: Transport) -> bool {
        self.0 & bit(transport) != 0
    }

    /// The transports in the set.
    pub fn iter(self) -> impl Iterator<Item = Transport> {
        Transport::ALL.iter().copied().filter(move |&transport| self.contains(transport))
    }

    /// Verbs links are set up over TCP too.
    pub(crate) const fn use_tcp(self) -> bool {
        self.contains(Transport::Tcp) || self.contains(Transport::Verbs)
    }
}

const fn bit(transport: Transport) -> u32 {
    1 << transport as u32
}

impl Default for Transports {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl From<Transport> for Transports {
    fn from(transport: Transport) -> Self {
        Self(bit(transport))
    }
}

impl<const N: usize> From<[Transport; N]> for Transports {
    fn from(transports: [Transport; N]) -> Self {
        transports.into_iter().collect()
    }
}

impl FromIterator<Transport> for Transports {
    fn from_iter<I: IntoIterator<Item = Transport>>(transports: I) -> Self {
        Self(transports.into_iter().fold(0, |bits, transport| bits | bit(transport)))
    }
}

impl FromStr for Transports {
    type Err = SetupError;

    fn from_str(list: &str) -> Result<Self, SetupError> {
        let find = |name: &str| {
            Transport::ALL.iter().copied().find(|known| known.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
                SetupError::invalid(format!(
                    "`{name}` is not a transport; choose from tcp, shm, verbs, window and local"
                ))
            })
        };
        // An item between commas may not be empty, but any number of spaces may part two names.
        let words = list.split_whitespace().collect::<Vec<_>>().join(" ");
        words.split(',').flat_map(|item| item.trim().split(' ')).map(find).collect()
    }
}

impl fmt::Display for Transports {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.iter().map(Transport::name).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Transports {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_set().entries(self.iter()).finish()
    }
}

const TRANSPORTS: &str = "FI_RINGFAB_TRANSPORTS";
pub(super) const IFACE: &str = "FI_RINGFAB_IFACE";
const PORTS: &str = "FI_RINGFAB_PORTS";
const PEER_TIMEOUT: &str = "FI_RINGFAB_PEER_TIMEOUT";
const SHM_DIR: &str = "FI_RINGFAB_SHM_DIR";
pub(super) const WINDOW: &str = "FI_RINGFAB_WINDOW";
const VERBS_DEVICE: &str = "FI_RINGFAB_VERBS_DEVICE";
const VERBS_PORT: &str = "FI_RINGFAB_VERBS_PORT";
const VERBS_GID: &str = "FI_RINGFAB_VERBS_GID";
const VERBS_DRIVER: &str = "FI_RINGFAB_VERBS_DRIVER";
const VERBS_PKEY: &str = "FI_RINGFAB_VERBS_PKEY";
const VERBS_SL: &str = "FI_RINGFAB_VERBS_SL";
const VERBS_TRAFFIC_CLASS: &str = "FI_RINGFAB_VERBS_TRAFFIC_CLASS";

const MAX_SERVICE_LEVEL: u8 = 15;

/// The kernel's keepalive counts in seconds, and needs one of silence and one for an answer.
const PEER_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_secs(3600);

/// The choices for a [`HostNetwork`](super::HostNetwork), which checks them.
///
/// ```
/// use std::time::Duration;
/// use ringfab_core::link::Transport;
/// use ringfab_drivers::NetworkSettings;
///
/// let settings = NetworkSettings::default()
///     .with_transports([Transport::Shm, Transport::Tcp])
///     .with_interface("127.0.0.0/8".parse()?)
///     .with_peer_timeout(Duration::from_secs(5));
/// assert!(settings.addresses()?[0].ip.is_loopback());
/// # Ok::<(), ringfab_drivers::SetupError>(())
/// ```
#[derive(Clone, Debug)]
pub struct NetworkSettings {
    transports: Transports,
    pub(super) interface: Option<Interface>,
    /// Whether `interface` came from the environment, so that an error can name the variable.
    pub(super) is_interface_from_env: bool,
    pub(super) ports: Option<RangeInclusive<u16>>,
    peer_timeout: Duration,
    pub(super) shm_dir: Option<PathBuf>,
    pub(super) windows: Vec<NamedWindow>,
    verbs: verbs::Settings,
    pub(super) wrapping: Wrapping,
}

impl Default for NetworkSettings {
    fn default() -> Self {
        Self {
            transports: Transports::DEFAULT,
            interface: None,
            is_interface_from_env: false,
            ports: None,
            peer_timeout: Duration::from_secs(30),
            shm_dir: None,
            windows: Vec::new(),
            verbs: verbs::Settings::default(),
            wrapping: Wrapping::NONE,
        }
    }
}

impl NetworkSettings {
    /// The name of each environment variable that [`from_env`](Self::from_env) reads, with a line of help.
    pub const VARIABLES: &[(&str, &str)] = &[
        (
            TRANSPORTS,
            "Transports for reliable endpoints: a comma list of tcp, shm, verbs and local (default: tcp,shm,verbs)",
        ),
        (
            IFACE,
            "Interfaces or subnets to listen on when no address is given, in order of choice; ^ excludes (default: the one that the routes use)",
        ),
        (PORTS, "Port or range of ports, such as 7000-7099, to listen on when none is given (default: any)"),
        (PEER_TIMEOUT, "Seconds after which a silent peer counts as dead, from 2 to 3600 (default: 30)"),
        (RESUME, "Whether a TCP link whose connection breaks dials again and goes on: on or off (default: off)"),
        (RAILS, "Interfaces or subnets over which each TCP link spreads; ^ excludes (default: none)"),
        (STREAMS, "A TCP link's connections on each rail, or on the usual route, from 1 to 16 (default: 1)"),
        (ENCRYPT, "Whether TCP links are encrypted under the job key: on or off (default: off)"),
        (
            SHM_DIR,
            "Directory in which containers with no common network namespace meet to share memory (default: none)",
        ),
        (
            WINDOW,
            "Memory windows to firmware: PATH,device=ADDRESS:PORT[,offset=N][,length=N][,interrupt=PATH], with ; between two (default: none)",
        ),
        (
            VERBS_DEVICE,
            "RDMA device to use, such as mlx5_0, or mlx5_0:1 with its port (default: the fastest that reaches the peer)",
        ),
        (VERBS_PORT, "Port of the RDMA device, from 1 (default: the best that is active)"),
        (
            VERBS_GID,
            "Index of the GID to send from (default: the RoCE v2 one on the peer's subnet, else with the link's address)",
        ),
        (VERBS_DRIVER, "What drives the RDMA device: auto, rxe, mlx5 or library (default: auto)"),
        (
            VERBS_PKEY,
            "InfiniBand partition key, such as 0x8001, or its index, such as index:1 (default: a full member's that the peer shares)",
        ),
        (VERBS_SL, "RDMA service level, from 0 to 15 (default: 0)"),
        (
            VERBS_TRAFFIC_CLASS,
            "RDMA traffic class, from 0 to 255; on RoCE v2, four times the DSCP plus the ECN bits (default: 0)",
        ),
    ];

    /// The defaults, changed by those of the [`VARIABLES`](Self::VARIABLES) that are set and not empty.
    ///
    /// # Errors
    /// If a value is not valid; the error names the variable.
    pub fn from_env() -> Result<Self, SetupError> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    fn from_variables(get: impl Fn(&str) -> Option<OsString>) -> Result<Self, SetupError> {
        type Apply = fn(NetworkSettings, &str) -> Result<NetworkSettings, SetupError>;
        let steps: [(&str, Apply); 16] = [
            (TRANSPORTS, |settings, text| Ok(settings.with_transports(text.parse::<Transports>()?))),
            (IFACE, |settings, text| {
                Ok(Self { is_interface_from_env: true, ..settings.with_interface(text.parse()?) })
            }),
            (PORTS, |settings, text| Ok(settings.with_ports(parse_ports(text)?))),
            (PEER_TIMEOUT, |settings, text| Ok(settings.with_peer_timeout(parse_seconds(text)?))),
            (RESUME, |settings, text| Ok(settings.with_resume(parse_switch(text)?))),
            (RAILS, |settings, text| Ok(settings.with_rails(parse_rails(text)?))),
            (STREAMS, |settings, text| Ok(settings.with_streams(parse_byte(text, 1..=MAX_STREAMS)?))),
            (ENCRYPT, |settings, text| Ok(settings.with_encryption(parse_switch(text)?))),
            (WINDOW, |settings, text| Ok(Self { windows: NamedWindow::parse_list(text)?, ..settings })),
            (VERBS_DEVICE, |mut settings, text| {
                // UCX, NCCL and Open MPI name a port as `mlx5_0:1`.
                let with_port = text.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
                settings.verbs.device = unless_auto(with_port.map_or(text, |(name, _)| name)).map(Into::into);
                settings.verbs.port = with_port.map(|(_, port)| port);
                Ok(settings)
            }),
            (VERBS_PORT, |mut settings, text| {
                settings.verbs.port =
                    unless_auto(text).map(|text| parse_byte(text, 1..=u8::MAX)).transpose()?.or(settings.verbs.port);
                Ok(settings)
            }),
            (VERBS_GID, |mut settings, text| {
                settings.verbs.gid_index = unless_auto(text).map(|text| parse_byte(text, 0..=u8::MAX)).transpose()?;
                Ok(settings)
            }),
            (VERBS_DRIVER, |mut settings, text| {
                settings.verbs.driver = text.parse()?;
                Ok(settings)
            }),
            (VERBS_PKEY, |mut settings, text| {
                settings.verbs.partition = unless_auto(text).map(str::parse).transpose()?;
                Ok(settings)
            }),
            (VERBS_SL, |mut settings, text| {
                settings.verbs.service_level = parse_byte(unless_auto(text).unwrap_or("0"), 0..=MAX_SERVICE_LEVEL)?;
                Ok(settings)
            }),
            (VERBS_TRAFFIC_CLASS, |mut settings, text| {
                settings.verbs.traffic_class = parse_byte(unless_auto(text).unwrap_or("0"), 0..=u8::MAX)?;
                Ok(settings)
            }),
        ];
        // A path need not be text.
        let shm_dir = get(SHM_DIR).filter(|path| !path.is_empty()).map(PathBuf::from);
        steps.into_iter().try_fold(Self { shm_dir, ..Self::default() }, |settings, (name, apply)| {
            match get(name).unwrap_or_default().to_string_lossy().trim() {
                "" => Ok(settings),
                text => apply(settings, text).and_then(Self::checked).map_err(|error| {
                    let quoted = format!("`{text}`");
                    if error.to_string().contains(&quoted) { error } else { error.within(&quoted) }.within(name)
                }),
            }
        })
    }

    /// Narrows or widens the transports of reliable endpoints. Datagram endpoints always use UDP.
    #[must_use]
    pub fn with_transports(self, transports: impl Into<Transports>) -> Self {
        Self { transports: transports.into(), ..self }
    }

    /// Chooses where to listen when no address is given.
    #[must_use]
    pub fn with_interface(self, interface: Interface) -> Self {
        Self { interface: Some(interface), is_interface_from_env: false, ..self }
    }

    /// Chooses the ports to listen on when none is given.
    #[must_use]
    pub fn with_ports(self, ports: RangeInclusive<u16>) -> Self {
        Self { ports: Some(ports), ..self }
    }

    /// Sets how long a peer's host or device may stay silent: from 2 seconds to an hour.
    #[must_use]
    pub fn with_peer_timeout(self, peer_timeout: Duration) -> Self {
        Self { peer_timeout, ..self }
    }

    /// Names a directory in which to meet peers that share it but no network namespace, such as other containers.
    #[must_use]
    pub fn with_shm_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { shm_dir: Some(directory.into()), ..self }
    }

    /// Chooses the RDMA device, its port and GID, and what drives it.
    #[must_use]
    pub fn with_verbs(self, verbs: verbs::Settings) -> Self {
        Self { verbs, ..self }
    }

    /// The choices for the `verbs` transport.
    pub fn verbs(&self) -> &verbs::Settings {
        &self.verbs
    }

    /// The transports of reliable endpoints.
    pub fn transports(&self) -> Transports {
        self.transports
    }

    /// How long a peer's host or device may stay silent.
    pub fn peer_timeout(&self) -> Duration {
        self.peer_timeout
    }

    /// Whether this host has the interface, the directory and the windows that the settings name.
    #[doc(hidden)]
    pub fn check_host(&self) -> Result<(), SetupError> {
        if self.interface.is_some() {
            self.addresses()?;
        }
        self.check_shm_dir(self.transports)?;
        self.wrapping.check_port(super::PortKind::Listener, self.transports)?;
        self.windows.iter().try_for_each(NamedWindow::check).map_err(|error| error.within(WINDOW))?;
        let given = self.transports;
        let why = match given.iter().all(|it| [Transport::Udp, Transport::Verbs].contains(&it)) {
            true if given.contains(Transport::Verbs) => self.probe_verbs().err(),
            true => Some("it carries only datagrams".into()),
            false => None,
        };
        let useless =
            |why| SetupError::invalid(format!("`{given}` serves no reliable endpoint: {why}; add tcp or shm"));
        why.map_or(Ok(()), |why| Err(useless(why).within(TRANSPORTS)))
    }

    /// Why links would stay on TCP, if this host has RDMA devices but not the device, port or GID that is named.
    #[doc(hidden)]
    pub fn missing_verbs_port(&self) -> Option<String> {
        // Without TCP, opening an endpoint gives the reason.
        let is_silent = self.transports.contains(Transport::Verbs) && self.transports.contains(Transport::Tcp);
        let why = (is_silent && self.wrapping.why_no_verbs().is_none())
            .then(|| verbs::missing_port(&self.verbs))
            .flatten()?;
        Some(format!("TCP is used, since the FI_RINGFAB_VERBS_ settings leave no port for verbs: {why}"))
    }

    pub(super) fn check_shm_dir(&self, transports: Transports) -> Result<(), SetupError> {
        let directory = self.shm_dir.as_deref().filter(|_| transports.contains(Transport::Shm));
        directory.map_or(Ok(()), shm::check_directory).map_err(|error| error.within(SHM_DIR))
    }

    pub(super) fn checked(self) -> Result<Self, SetupError> {
        if let Some(ports) = self.ports.as_ref().filter(|ports| ports.is_empty() || *ports.start() == 0) {
            let (first, last) = (ports.start(), ports.end());
            return Err(SetupError::invalid(format!("the ports {first}-{last} must rise, and start at 1 or above")));
        }
        if !PEER_TIMEOUTS.contains(&self.peer_timeout) {
            let given = self.peer_timeout;
            return Err(SetupError::invalid(format!("the peer time-out must be 2 to 3600 seconds, not {given:?}")));
        }
        if self.verbs.service_level > MAX_SERVICE_LEVEL {
            let given = self.verbs.service_level;
            return Err(SetupError::invalid(format!(
                "the service level must be 0 to {MAX_SERVICE_LEVEL}, not {given}"
            )));
        }
        self.wrapping.check().map(|()| self)
    }
}

fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, SetupError> {
    let (first, last) = text.split_once(['-', ':']).or_else(|| text.split_once("..")).unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) => Ok(first..=last),
        _ => Err(SetupError::invalid(format!("`{text}` is neither a port nor a range such as 7000-7099"))),
    }
}

fn unless_auto(text: &str) -> Option<&str> {
    (!text.eq_ignore_ascii_case("auto")).then_some(text)
}

fn parse_byte(text: &str, range: RangeInclusive<u8>) -> Result<u8, SetupError> {
    let number = typed::hexadecimal(text).map_or_else(|| text.parse().ok(), |number| number.try_into().ok());
    number.filter(|number| range.contains(number)).ok_or_else(|| {
        SetupError::invalid(format!("`{text}` is not a number from {} to {}", range.start(), range.end()))
    })
}

fn parse_seconds(text: &str) -> Result<Duration, SetupError> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let refusal = || SetupError::invalid(format!("`{text}` is not a number of seconds, or a time such as 30s or 2min"));
    seconds.or_else(|| typed::duration(text)).ok_or_else(refusal)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(variable: &str, value: &str) -> Result<NetworkSettings, SetupError> {
        NetworkSettings::from_variables(|name| (name == variable).then(|| value.into()))
    }

    #[test]
    fn variables_are_read() {
        assert_eq!(with(TRANSPORTS, "SHM, tcp").unwrap().transports().to_string(), "tcp,shm");
        assert_eq!(with(TRANSPORTS, " ").unwrap().transports(), Transports::DEFAULT);
        assert_eq!(with(IFACE, "lo").unwrap().interface.unwrap().to_string(), "lo");
        assert_eq!(with(PORTS, "7000-7099").unwrap().ports, Some(7000..=7099));
        assert_eq!(with(PORTS, "7000").unwrap().ports, Some(7000..=7000));
        assert_eq!(with(PEER_TIMEOUT, "2.5").unwrap().peer_timeout(), Duration::from_millis(2500));
        assert_eq!(with(SHM_DIR, "/run/job ").unwrap().shm_dir, Some("/run/job ".into()));
        assert_eq!(with(SHM_DIR, "").unwrap().shm_dir, None);
        assert_eq!(with(VERBS_DEVICE, "mlx5_1").unwrap().verbs.device.unwrap(), "mlx5_1");
        assert_eq!(with(VERBS_PORT, "2").unwrap().verbs.port, Some(2));
        assert_eq!(with(VERBS_GID, "0").unwrap().verbs.gid_index, Some(0));
        assert_eq!(with(VERBS_DRIVER, "MLX5").unwrap().verbs.driver, verbs::Driver::Mlx5);
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        for text in ["TCP, Shm", "tcp  shm", " tcp ,shm "] {
            assert_eq!(with(TRANSPORTS, text).unwrap().transports().to_string(), "tcp,shm");
        }
        for text in ["7000:7099", "7000 - 7099", "7000..7099"] {
            assert_eq!(with(PORTS, text).unwrap().ports, Some(7000..=7099));
        }
        for text in ["120", "120s", "2 MIN", "2m", "120000ms "] {
            assert_eq!(with(PEER_TIMEOUT, text).unwrap().peer_timeout(), Duration::from_secs(120));
        }
    }

    #[test]
    fn wrappers_are_read_as_people_type_them() {
        for (text, is_on) in [("on", true), ("1", true), (" Yes", true), ("TRUE", true), ("off", false), ("0", false)] {
            assert_eq!(with(ENCRYPT, text).unwrap().encrypts(), is_on);
            assert_eq!(with(RESUME, text).unwrap().describe_wrappers().unwrap().len(), usize::from(is_on));
        }
        assert!(with(RAILS, "None").unwrap().describe_wrappers().unwrap().is_empty());
        assert_eq!(with(RAILS, "LO").unwrap().describe_wrappers().unwrap(), ["rail: lo 127.0.0.1/8"]);
        assert!(with(RAILS, "off").unwrap().describe_wrappers().unwrap().is_empty());
        assert_eq!(with(STREAMS, "4").unwrap().describe_wrappers().unwrap(), ["4 streams on each rail"]);
        let missing = with(RAILS, "nosuch0").unwrap().check_host().unwrap_err().to_string();
        assert!(missing.starts_with(RAILS) && missing.contains("nosuch0"), "{missing}");
    }

    #[test]
    fn a_fabrics_values_are_read_as_people_type_them() {
        use verbs::Partition::{Index, Key};

        let keys =
            [("0x8001", 0x8001), ("0X1", 1), ("32769", 0x8001), ("FFFF", 0xffff)].map(|(text, key)| (text, Key(key)));
        for (text, partition) in keys.into_iter().chain(["index:2", "Index=2", "index 2"].map(|text| (text, Index(2))))
        {
            assert_eq!(with(VERBS_PKEY, text).unwrap().verbs.partition, Some(partition));
        }
        assert_eq!(with(VERBS_PKEY, "auto").unwrap().verbs.partition, None);
        assert!(with(VERBS_PKEY, "1").unwrap_err().to_string().contains("0x1 for a partition key"));
        assert_eq!(with(VERBS_SL, "15").unwrap().verbs.service_level, 15);
        for text in ["106", "0x6A"] {
            assert_eq!(with(VERBS_TRAFFIC_CLASS, text).unwrap().verbs.traffic_class, 106);
        }
    }

    #[test]
    fn a_device_may_name_its_port_and_auto_names_nothing() {
        let named = |device: &str, port: &str| {
            let get = |name: &str| {
                [(VERBS_DEVICE, device), (VERBS_PORT, port)].iter().find(|it| it.0 == name).map(|it| it.1.into())
            };
            let verbs = NetworkSettings::from_variables(get).unwrap().verbs;
            (verbs.device.unwrap(), verbs.port)
        };
        for (port, chosen) in [("", 2), ("auto", 2), ("1", 1)] {
            assert_eq!(named("mlx5_0:2", port), ("mlx5_0".into(), Some(chosen)));
        }
        assert_eq!(named("mlx5_0:x", ""), ("mlx5_0:x".into(), None));
        for variable in [VERBS_DEVICE, VERBS_PORT, VERBS_GID] {
            assert_eq!(with(variable, "Auto").unwrap().verbs, verbs::Settings::default());
        }
    }

    #[test]
    fn windows_are_read_as_people_type_them() {
        let text = "/sys/0000:03:00.0/resource2, Device = 10.0.2.15:7000, offset=0x1_0000, length=64K; /b=c,[::1]:2;";
        let shown = format!("{:?}", with(WINDOW, text).unwrap().windows);
        for part in ["00.0/resource2\"", "10.0.2.15:7000", "offset: 65536, len: Some(65536)", "\"/b=c\"", "[::1]:2"] {
            assert!(shown.contains(part), "{part} in {shown}");
        }
        let mistakes = [
            ("/a", "needs its device's address"),
            ("device=10.0.0.1:1", "needs a path"),
            ("/a,device=10.0.0.1", "an address and a port"),
            ("/a,device=", "is empty"),
            ("/a,10.0.0.1:1,ofset=4", "no ofset"),
            ("/a,10.0.0.1:1,offset=-4", "number of bytes"),
            ("/a,10.0.0.1:1,/b,10.0.0.1:2", "a semicolon"),
            ("/a,10.0.0.1:1;/b,10.0.0.1:1", "two windows lead"),
        ];
        for (text, cause) in mistakes {
            let error = with(WINDOW, text).unwrap_err().to_string();
            assert!(error.starts_with(WINDOW) && error.contains(cause), "{error}");
        }
        let missing = with(WINDOW, "/nonexistent/window,10.0.0.1:1").unwrap().check_host().unwrap_err().to_string();
        assert!(missing.starts_with(WINDOW) && missing.contains("/nonexistent/window"), "{missing}");
    }

    #[test]
    fn a_named_window_is_taken_only_by_a_port_that_dials_its_device() {
        use std::os::fd::AsRawFd;

        use ringfab_core::link::{Link, Network};

        let file = rustix::fs::memfd_create("window", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
        rustix::fs::ftruncate(&file, 4096).unwrap();
        let settings = with(WINDOW, &format!("/proc/self/fd/{},127.0.0.1:1", file.as_raw_fd())).unwrap();
        let mut network = crate::HostNetwork::new(settings.clone()).unwrap();
        let [here, device] = [0, 1].map(|port| std::net::SocketAddr::from(([127, 0, 0, 1], port)));
        let [mut first, mut second] =
            [(); 2].map(|()| network.open_port(crate::PortKind::Listener, Some(here), None).unwrap());
        for _ in 0..2 {
            assert_eq!(network.dial(&mut second, device, 0).unwrap().transport(), Transport::Window);
            assert_eq!(network.dial(&mut first, device, 0).err(), Some(ringfab_core::Fault::Refused));
        }
        settings.check_host().unwrap();
        drop(second);
        assert_eq!(network.dial(&mut first, device, 0).unwrap().transport(), Transport::Window);
    }

    #[test]
    fn a_bad_value_names_its_variable() {
        let bad: [(&str, &[&str]); 14] = [
            (RESUME, &["maybe", "2"]),
            (RAILS, &["on", "4", "10.0.0.0/33"]),
            (STREAMS, &["0", "17", "many"]),
            (ENCRYPT, &["tls"]),
            (TRANSPORTS, &["tpc", "tcp,", ","]),
            (IFACE, &["10.0.0.0/33", "::/129", "eth0/8", "10.0.0.0/"]),
            (PORTS, &["0", "9-8", "70000", "1-2-3", "-"]),
            (PEER_TIMEOUT, &["1", "-3", "nan", "1e99", "3601", "soon", "500ms", "2h"]),
            (VERBS_PORT, &["0", "256"]),
            (VERBS_GID, &["-1", "first"]),
            (VERBS_DRIVER, &["mlx4"]),
            (VERBS_PKEY, &["8001", "0", "0x8000", "0x18001", "70000", "index:", "index:-1", "first"]),
            (VERBS_SL, &["16", "-1"]),
            (VERBS_TRAFFIC_CLASS, &["256", "0x"]),
        ];
        for (variable, values) in bad {
            for value in values {
                let error = with(variable, value).expect_err(value);
                assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
                assert!(error.to_string().starts_with(variable), "{error}");
                assert!(error.to_string().contains(&format!("`{value}`")), "{error}");
            }
        }
    }
}
