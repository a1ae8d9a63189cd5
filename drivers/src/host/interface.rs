//! The user's choice among the addresses of this host.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use super::LocalAddress;
use super::address::common_bits;
use crate::os::SetupError;

/// Picks addresses of this host. As text it is a comma list, in order of choice, of interfaces' names (`eth0`),
/// subnets (`10.1.0.0/16`, `fd00::/8`) and single addresses. Whatever follows a `^` is excluded (`^docker0,lo`).
///
/// A name that no interface has stands for those that start with it, in any letter case: `ib` for `ib0` and `ib1`,
/// but never `eth1` for `eth10`. `eth*` always does so, and no name does after a `=`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Empty for all.
    wanted: Vec<Choice>,
    excluded: Vec<Choice>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Choice {
    Name(String),
    Exactly(String),
    Start(String),
    Subnet(IpAddr, u8),
}

impl Interface {
    /// As [`pick`](Self::pick), with an error that lists `all` if it picks none.
    pub(super) fn pick_from(&self, all: &[LocalAddress]) -> Result<Vec<LocalAddress>, SetupError> {
        Some(self.pick(all)).filter(|picked| !picked.is_empty()).ok_or_else(|| {
            let all: Vec<_> = all.iter().map(|it| format!("{} {}/{}", it.interface, it.ip, it.prefix)).collect();
            let message = format!("no interface that is up matches `{self}`; this host has {}", all.join(", "));
            SetupError::new(std::io::ErrorKind::AddrNotAvailable, message)
        })
    }

    /// Those of `all` that it picks: in the order of the list, and then in their own.
    fn pick(&self, all: &[LocalAddress]) -> Vec<LocalAddress> {
        let place = |list: &[Choice], address: &LocalAddress| list.iter().position(|choice| choice.picks(address, all));
        // An address with a label, such as `eth0:1`, goes with its interface.
        let is_excluded = |address: &&LocalAddress| {
            let device = address.interface.split(':').next().unwrap_or_default().into();
            place(&self.excluded, address)
                .or(place(&self.excluded, &LocalAddress { interface: device, ..(*address).clone() }))
                .is_some()
        };
        let mut picked: Vec<_> = all.iter().filter(|address| !is_excluded(address)).collect();
        picked.retain(|address| self.wanted.is_empty() || place(&self.wanted, address).is_some());
        picked.sort_by_key(|address| place(&self.wanted, address));
        picked.into_iter().cloned().collect()
    }
}

impl Choice {
    fn parse(text: &str, is_exact: bool) -> Option<Self> {
        let bits = |ip: IpAddr| if ip.is_ipv4() { 32 } else { 128 };
        if let Some((ip, prefix)) = text.split_once('/') {
            let (ip, prefix) = (ip.parse().ok()?, prefix.parse().ok()?);
            return (prefix <= bits(ip)).then_some(Self::Subnet(ip, prefix));
        }
        Some(match (text.parse(), text.strip_suffix('*')) {
            (Ok(ip), _) => Self::Subnet(ip, bits(ip)),
            (_, Some(start)) => Self::Start(start.into()),
            _ if is_exact => Self::Exactly(text.into()),
            _ => Self::Name(text.into()),
        })
    }

    fn picks(&self, address: &LocalAddress, all: &[LocalAddress]) -> bool {
        let own = &address.interface;
        let after = |start: &str| {
            own.split_at_checked(start.len()).filter(|(head, _)| head.eq_ignore_ascii_case(start)).map(|(_, rest)| rest)
        };
        match self {
            Self::Subnet(net, prefix) => common_bits(*net, address.ip).is_some_and(|bits| bits >= u32::from(*prefix)),
            Self::Start(start) => after(start).is_some(),
            Self::Name(name) | Self::Exactly(name) if all.iter().any(|other| other.interface == *name) => own == name,
            Self::Name(name) if !all.iter().any(|other| other.interface.eq_ignore_ascii_case(name)) => {
                let is_digit = |letter: char| letter.is_ascii_digit();
                after(name).is_some_and(|rest| !(name.ends_with(is_digit) && rest.starts_with(is_digit)))
            }
            Self::Name(name) | Self::Exactly(name) => own.eq_ignore_ascii_case(name),
        }
    }
}

impl FromStr for Interface {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        let refuse = |part: &str| {
            let advice = "give a list such as eth0,10.1.0.0/16 or ^docker0,lo";
            SetupError::invalid(format!("`{part}` is neither an interface nor a subnet; {advice}"))
        };
        let (mut wanted, mut excluded) = (Vec::new(), Vec::new());
        let (mut excludes, mut is_exact) = (false, false);
        for word in text.split(',').flat_map(str::split_whitespace) {
            let (marks, item) = word.split_at(word.len() - word.trim_start_matches(['^', '=']).len());
            excludes |= marks.contains('^');
            is_exact |= marks.contains('=');
            if !item.is_empty() {
                let list = if excludes { &mut excluded } else { &mut wanted };
                list.push(Choice::parse(item, is_exact).ok_or_else(|| refuse(item))?);
            }
        }
        if excluded.is_empty() && (excludes || wanted.is_empty()) {
            return Err(refuse(text));
        }
        Ok(Self { wanted, excluded })
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, choice) in self.wanted.iter().chain(&self.excluded).enumerate() {
            out.write_str(if at > 0 { "," } else { "" })?;
            out.write_str(if at == self.wanted.len() { "^" } else { "" })?;
            match choice {
                Choice::Name(name) => out.write_str(name),
                Choice::Exactly(name) => write!(out, "={name}"),
                Choice::Start(start) => write!(out, "{start}*"),
                Choice::Subnet(ip, prefix) => write!(out, "{ip}/{prefix}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picked(text: &str) -> String {
        let host = [
            ("eth1", "10.1.2.3"),
            ("eth10", "10.2.0.1"),
            ("eth1", "fd00::1"),
            ("ib0", "10.8.0.1"),
            ("docker0", "172.17.0.1"),
            ("lo", "127.0.0.1"),
            ("lo", "::1"),
        ];
        let all = host.map(|(name, ip)| LocalAddress {
            interface: name.into(),
            ip: ip.parse().unwrap(),
            prefix: 8,
            reason: "",
        });
        let interface: Interface = text.parse().unwrap();
        assert_eq!(interface.to_string().parse::<Interface>().unwrap(), interface);
        interface.pick(&all).iter().map(|address| address.ip.to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_name_or_a_subnet_narrows_the_choice() {
        assert_eq!(picked("eth1"), "10.1.2.3 fd00::1");
        assert_eq!(picked("10.2.0.0/15"), "10.2.0.1");
        assert_eq!(picked("10.1.2.3"), "10.1.2.3");
        assert_eq!(picked("::/0"), "fd00::1 ::1");
    }

    #[test]
    fn a_list_gives_the_order() {
        assert_eq!(picked("eno1,ib0, fd00::/8 eth1,"), "10.8.0.1 fd00::1 10.1.2.3");
    }

    #[test]
    fn all_that_follows_a_caret_is_excluded() {
        for text in ["^docker0,lo", "^docker0,^lo", "^ docker, LO", "^=docker0,lo", "^172.16.0.0/12,lo"] {
            assert_eq!(picked(text), "10.1.2.3 10.2.0.1 fd00::1 10.8.0.1", "{text}");
        }
        assert_eq!(picked("ib0,eth,^eth10,::/0"), "10.8.0.1 10.1.2.3");
    }

    #[test]
    fn a_name_that_no_interface_has_is_the_start_of_one() {
        assert_eq!(picked("IB"), "10.8.0.1");
        assert_eq!(picked("ETH1"), "10.1.2.3 fd00::1");
        assert_eq!(picked("eth1*"), "10.1.2.3 10.2.0.1 fd00::1");
        assert_eq!(picked("=ib,eth"), "");
        let only = [LocalAddress { interface: "eth10".into(), ip: [10, 0, 0, 1].into(), prefix: 8, reason: "" }];
        assert_eq!("eth1".parse::<Interface>().unwrap().pick(&only), []);
    }

    #[test]
    fn an_exclusion_covers_the_labels_of_its_interface() {
        let address =
            |name: &str| LocalAddress { interface: name.into(), ip: [10, 0, 0, 1].into(), prefix: 8, reason: "" };
        let all = ["eth2", "eth2:1", "eth1"].map(address);
        assert_eq!("^eth2".parse::<Interface>().unwrap().pick(&all), all[2..]);
        assert_eq!("^eth2:1".parse::<Interface>().unwrap().pick(&all), ["eth2", "eth1"].map(address));
    }

    #[test]
    fn a_list_of_nothing_is_refused() {
        for text in ["", " ", ",", "^", "=", "eth0,^", "eth0,10.0.0.0/33"] {
            assert!(text.parse::<Interface>().is_err(), "{text}");
        }
    }
}
