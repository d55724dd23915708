//! Parses durations, sizes, cores, percentages, ports and counts.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::invalid::not_a;
use crate::{Invalid, TrafficShare};

const MIB: u64 = 1 << 20;

/// Reads seconds (`30`, `0.5`), or `500ms`, `30s`, `5m`, `1h`. The most is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    let nanos = quantity(text, |unit| match unit {
        "ms" => Some(1_000_000),
        "" | "s" => Some(1_000_000_000),
        "m" => Some(60_000_000_000),
        "h" => Some(3_600_000_000_000),
        _ => None,
    });
    match nanos.map(Duration::from_nanos) {
        None => Err(not_a("a duration", text, "write seconds, or `500ms`, `30s`, `5m` or `1h`")),
        Some(duration) if duration > Duration::from_hours(24) => Err(Invalid::new(
            format!("`{text}` is longer than a day"),
            "use at most `24h`; a number with no unit is seconds",
        )),
        Some(duration) => Ok(duration),
    }
}

/// Reads a duration of at least a millisecond.
pub(crate) fn parse_nonzero_duration(text: &str) -> Result<Duration, Invalid> {
    let duration = parse_duration(text)?;
    if duration < Duration::from_millis(1) {
        return Err(Invalid::new(
            format!("`{text}` is too short"),
            "use at least `1ms`, or remove it",
        ));
    }
    Ok(duration)
}

/// Reads a number of bytes. Every unit is binary, as it is for Docker.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    quantity(text, |unit| match unit.to_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kb" | "ki" | "kib" => Some(1 << 10),
        "m" | "mb" | "mi" | "mib" => Some(MIB),
        "g" | "gb" | "gi" | "gib" => Some(MIB << 10),
        "t" | "tb" | "ti" | "tib" => Some(MIB << 20),
        _ => None,
    })
}

pub(crate) fn parse_memory(text: &str) -> Result<u64, Invalid> {
    match parse_size(text).filter(|bytes| i64::try_from(*bytes).is_ok()) {
        None => Err(not_a("an amount of memory", text, "write it as `512M`, `1G` or `1.5GiB`")),
        Some(bytes) if bytes < 6 * MIB => Err(Invalid::new(
            format!("`{text}` is less memory than a container can start with"),
            "use at least `6M`; a number with no unit is bytes",
        )),
        Some(bytes) => Ok(bytes),
    }
}

/// Reads cores into thousandths of a core. The engine's least is a hundredth.
pub(crate) fn parse_cpus(text: &str) -> Result<u32, Invalid> {
    quantity(text, |unit| unit.is_empty().then_some(1000))
        .and_then(|millicpus| u32::try_from(millicpus).ok())
        .filter(|millicpus| *millicpus >= 10)
        .ok_or_else(|| not_a("a number of cores", text, "write 0.01 or more, as in `0.5` or `2`"))
}

/// A bare number is refused: `0.5` could mean a half, or half a percent.
pub(crate) fn parse_share(text: &str, example: &str) -> Result<TrafficShare, Invalid> {
    let decimals = text.split_once('.').map_or("", |(_, rest)| rest.trim_end_matches(['%', ' ']));
    quantity(text, |unit| (unit == "%").then_some(100))
        .and_then(|hundredths| u16::try_from(hundredths).ok().map(TrafficShare))
        .filter(|share| *share <= TrafficShare::ALL && decimals.len() <= 2)
        .ok_or_else(|| {
            let hint = format!("write it as `{example}`, with the sign and at most two decimals");
            not_a("a percentage from 0% to 100%", text, hint)
        })
}

pub(crate) fn parse_boolean(text: &str) -> Result<bool, Invalid> {
    match text {
        "true" | "True" | "TRUE" => Ok(true),
        "false" | "False" | "FALSE" => Ok(false),
        _ => Err(not_a("a boolean", text, "write `true` or `false`")),
    }
}

pub(crate) fn parse_port(text: &str) -> Result<u16, Invalid> {
    whole(text)
        .and_then(|port| u16::try_from(port).ok())
        .filter(|port| *port != 0)
        .ok_or_else(|| not_a("a port", text, "use a number from 1 to 65535"))
}

pub(crate) fn parse_count(text: &str, range: RangeInclusive<u32>) -> Result<u32, Invalid> {
    whole(text).and_then(|n| u32::try_from(n).ok()).filter(|n| range.contains(n)).ok_or_else(|| {
        let what = format!("a whole number from {} to {}", range.start(), range.end());
        not_a(&what, text, "write one in that range, in plain digits with no leading zero")
    })
}

/// Refuses a leading zero: `010` is 8 in YAML 1.1 and 10 in YAML 1.2.
fn whole(text: &str) -> Option<u64> {
    let digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| digits && (text == "0" || !text.starts_with('0')))
}

/// A decimal number times its unit, without the rounding of floats. Too much saturates.
fn quantity(text: &str, scale: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = text.strip_suffix(unit)?;
    let scale = u128::from(scale(unit.trim_start())?);
    let (integer, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let integer = if number.starts_with('.') { 0 } else { whole(integer)? };
    let divisor = 10u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    let fraction = u128::from(fraction.parse::<u64>().ok()?) * scale / divisor;
    Some(u64::try_from(u128::from(integer) * scale + fraction).unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, millis) in [
            ("0", 0),
            ("30", 30_000),
            ("0.5", 500),
            (".05s", 50),
            ("500ms", 500),
            ("30 s", 30_000),
            ("1.5m", 90_000),
            ("24h", 86_400_000),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        let huge = format!("{}h", u64::MAX);
        for text in
            ["", ".", "s", "-1", "1e3", "010", "1.2.3", "1,5", "5M", "1m30s", "86401", "inf", &huge]
        {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn memory_is_in_binary_units() {
        for (text, mib) in [("6M", 6), ("512mb", 512), ("1G", 1024), ("1.5GiB", 1536), ("8Mi", 8)] {
            assert_eq!(parse_memory(text), Ok(mib * MIB), "{text}");
        }
        for text in ["512", "5M", "G", "1X", "-1G", "99999999999T"] {
            assert!(parse_memory(text).is_err(), "{text}");
        }
    }

    #[test]
    fn cores() {
        for (text, millicpus) in [("2", 2000), ("0.01", 10), ("1.10", 1100), ("0.29", 290)] {
            assert_eq!(parse_cpus(text), Ok(millicpus), "{text}");
        }
        for text in ["0", "0.001", "500m", "9999999999"] {
            assert!(parse_cpus(text).is_err(), "{text}");
        }
    }

    #[test]
    fn any_size_reads_the_same_in_bytes() {
        cutover_testkit::fuzz::text(
            1000,
            &["512", "1.5GiB", ".25 k", "16777215T", "99.99%"],
            |text| {
                if let Some(bytes) = parse_size(text) {
                    assert_eq!(parse_size(&bytes.to_string()), Some(bytes));
                }
                if let Ok(share) = parse_share(text, "") {
                    assert_eq!(parse_share(&share.to_string(), ""), Ok(share));
                }
                assert!(parse_cpus(text).ok().is_none_or(|millicpus| millicpus >= 10));
            },
        );
    }
}
