//! Reads `logs`: for how long, and in how much space, a host keeps a service's output.

use std::time::Duration;

use crate::invalid::not_a;
use crate::model::units::parse_size;
use crate::yaml::Block;
use crate::{Invalid, LogLimits};

const HOURS: std::ops::RangeInclusive<u64> = 1..=3650 * 24;
const SIZES: std::ops::RangeInclusive<u64> = (1 << 20)..=(1 << 40);

pub(super) fn read(file: &Block) -> LogLimits {
    let default = LogLimits::default();
    let Some(block) = file.block("logs") else { return default };
    LogLimits {
        keep: block.parse("keep", parse_keep).unwrap_or(default.keep),
        size: block.parse("size", parse_limit).unwrap_or(default.size),
    }
}

/// It needs a unit, since `7` would mean days to most, and seconds elsewhere in the file.
fn parse_keep(text: &str) -> Result<Duration, Invalid> {
    let in_unit =
        |unit: char, hours: u64| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(hours);
    let hours = in_unit('h', 1).or(in_unit('d', 24)).filter(|hours| HOURS.contains(hours));
    hours.map(Duration::from_hours).ok_or_else(|| {
        not_a("a time from 1h to 3650d", text, "write whole hours or days, as in `12h` or `7d`")
    })
}

fn parse_limit(text: &str) -> Result<u64, Invalid> {
    parse_size(text).filter(|bytes| SIZES.contains(bytes)).ok_or_else(|| {
        not_a("a size from 1M to 1T", text, "write it as `200M`; a number with no unit is bytes")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_need_their_units() {
        assert_eq!(parse_keep("7d"), Ok(LogLimits::default().keep));
        assert_eq!(parse_limit("200M"), Ok(LogLimits::default().size));
        for text in ["", "7", "0h", "1m", "1.5d", "-1d", "3651d", "18446744073709551615d"] {
            assert!(parse_keep(text).is_err(), "{text}");
        }
        for text in ["", "200", "0", "2T", "lots"] {
            assert!(parse_limit(text).is_err(), "{text}");
        }
    }
}
