//! Numbers, sizes and durations as people type them.

use std::time::Duration;

/// A number such as `4096`, `64K`, `64 MB` or `1.5GiB`. Every prefix is a power of 1024.
pub fn size(text: &str) -> Option<u64> {
    parse_size::Config::new().with_binary().parse_size(bounded(text)?).ok()
}

/// A duration with its unit, such as `30s`, `500 MS` or `1min 30s`.
pub fn duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(&bounded(text)?.to_lowercase()).ok()
}

/// A number such as `0x10` or `0X1_0000`.
pub(crate) fn hexadecimal(text: &str) -> Option<u64> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))?;
    u64::from_str_radix(&digits.replace('_', ""), 16).ok()
}

/// Both parsers can overflow on more digits than 64 bits have, and neither takes a sign.
fn bounded(text: &str) -> Option<&str> {
    let text = text.trim();
    let text = text.strip_prefix('+').unwrap_or(text);
    (text.trim_start_matches('0').bytes().filter(u8::is_ascii_digit).count() <= 20).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_however_they_are_spelled() {
        for text in ["67108864", "64M", "64m", "+64M", "64MB", " 64 mb ", "64MiB", "65536k", "0.0625G"] {
            assert_eq!(size(text), Some(64 << 20), "{text}");
        }
        assert_eq!(size("18446744073709551615"), Some(u64::MAX));
        for text in ["", "M", "-1", "64X", "1,5M", "18446744073709551616", "184467440737095516159", "99999999999G"] {
            assert_eq!(size(text), None, "{text}");
        }
    }

    #[test]
    fn durations_take_any_unit() {
        for text in ["90s", "90 S", "1.5min", "1M 30s", "90000ms", "90 Seconds"] {
            assert_eq!(duration(text), Some(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "90", "-3s", "soon", "18446744073709551615s 1000ms"] {
            assert_eq!(duration(text), None, "{text}");
        }
    }
}
