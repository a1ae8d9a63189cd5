//! Standing in for libfabric's `tcp`, for programs that know providers only by name.

use std::env;
use std::io::{Write, stderr};
use std::sync::OnceLock;

const SETTING: &str = "FI_RINGFAB_ALIAS";

/// Under which name the provider runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alias {
    Off,
    Tcp,
    /// The setting has a bad value, so we keep our name and offer nothing.
    Refused,
}

/// Decided once, when libfabric loads us.
pub fn alias() -> Alias {
    static CHOSEN: OnceLock<Alias> = OnceLock::new();
    *CHOSEN.get_or_init(|| {
        let text = |name| env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        let (alias, complaint) = choose(text(SETTING).trim(), &text("FI_PROVIDER"));
        // Not to the log: few programs have it on, and one that wanted the alias may never call us.
        if let Some(complaint) = complaint {
            _ = writeln!(stderr(), "ringfab: {complaint}");
        }
        alias
    })
}

/// A library has one name. Where the alias would have `filter` hide us, we keep our own.
fn choose(value: &str, filter: &str) -> (Alias, Option<String>) {
    if value.is_empty() {
        (Alias::Off, None)
    } else if !value.eq_ignore_ascii_case("tcp") {
        (Alias::Refused, Some(format!("{SETTING}: {value:?} is not an alias; set it to tcp, or unset it")))
    } else if admits(filter, "ringfab") && !admits(filter, "tcp") {
        let advice = "to use the alias, set FI_PROVIDER=tcp or unset it";
        (Alias::Off, Some(format!("{SETTING}={value} is ignored, since FI_PROVIDER={filter} leaves tcp out; {advice}")))
    } else {
        (Alias::Tcp, None)
    }
}

/// Whether libfabric uses a core provider of this name when `FI_PROVIDER` is `filter`.
fn admits(filter: &str, name: &str) -> bool {
    match filter.strip_prefix('^') {
        Some(excluded) => !excluded.split(',').any(|it| it.eq_ignore_ascii_case(name)),
        None => filter.is_empty() || filter.split([',', ';']).any(|it| it.eq_ignore_ascii_case(name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_alias_yields_only_to_a_filter_that_would_hide_it() {
        for filter in ["", "tcp", "ringfab,TCP", "^verbs", "^tcp;ofi_rxm", "verbs"] {
            assert_eq!(choose("Tcp", filter), (Alias::Tcp, None), "{filter}");
        }
        for filter in ["ringfab", "verbs,RingFab", "^udp,tcp"] {
            assert!(matches!(choose("tcp", filter), (Alias::Off, Some(why)) if why.contains(filter)), "{filter}");
        }
    }
}
