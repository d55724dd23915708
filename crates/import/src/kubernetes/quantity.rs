//! Parses Kubernetes quantities, such as `100m` and `64Mi`.

/// Returns thousandths, rounded up, of `100m`, `0.5`, `64Mi`, `1G` or `12e6`.
pub(super) fn thousandths(text: &str) -> Option<u128> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &text[..text.len() - unit.len()];
    let (integer, fraction) = number.split_once('.').unwrap_or((number, ""));
    let power = |units: [&str; 5]| Some(units.iter().position(|known| *known == unit)? as u32 + 1);
    let scale =
        match (unit, power(["k", "M", "G", "T", "P"]), power(["Ki", "Mi", "Gi", "Ti", "Pi"])) {
            ("m", ..) => 1,
            ("", ..) => 1000,
            (_, Some(power), _) => 1000u128.pow(power + 1),
            (_, _, Some(power)) => 1000 << (10 * power),
            _ => 10u128
                .checked_pow(unit.strip_prefix(['e', 'E'])?.parse().ok()?)?
                .checked_mul(1000)?,
        };
    let digits: u128 = format!("{integer}{fraction}").parse().ok()?;
    Some(digits.checked_mul(scale)?.div_ceil(10u128.checked_pow(fraction.len().try_into().ok()?)?))
}

pub(super) fn format_size(bytes: u128) -> String {
    if bytes.is_multiple_of(1 << 20) { format!("{}M", bytes >> 20) } else { bytes.to_string() }
}

#[cfg(test)]
mod tests {
    use super::thousandths;

    #[test]
    fn quantities_have_their_kubernetes_meaning() {
        for (text, expected) in [
            ("100m", 100),
            ("0.5", 500),
            ("2", 2000),
            ("1k", 1_000_000),
            ("1Ki", 1_024_000),
            ("12e1", 120_000),
            (".1m", 1),
        ] {
            assert_eq!(thousandths(text), Some(expected), "{text}");
        }
        for text in ["", "m", "1K", "1MB", "-1", "1e99", "1.2.3"] {
            assert_eq!(thousandths(text), None, "{text}");
        }
    }
}
