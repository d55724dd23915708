//! Expands host patterns, such as `web[01:20].example.com:2222` and `[2001:db8::1]:22`.

use std::net::Ipv6Addr;

use crate::Invalid;
use crate::model::host::is_plain_word;
use crate::model::units::parse_port;

/// The most hosts in an inventory.
pub(super) const MAX_LISTED: usize = 10_000;
pub(super) const MAX_NAME: usize = 255;
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// The names, and the port of them all.
pub(super) fn expand(pattern: &str) -> Result<(Vec<String>, Option<u16>), Invalid> {
    if pattern.len() > MAX_NAME {
        return Err(not_a_host());
    }
    let (mut rest, port) = split_port(pattern)?;
    let mut names = vec![String::new()];
    while let Some((head, tail)) = rest.split_once('[') {
        let (range, tail) = tail.split_once(']').ok_or_else(not_a_range)?;
        let items = items(range)?;
        if names.len() * items.len() > MAX_LISTED {
            return Err(too_wide());
        }
        let joined = |name| items.iter().map(move |item| format!("{name}{head}{item}"));
        names = names.iter().flat_map(joined).collect();
        rest = tail;
    }
    names.iter_mut().for_each(|name| name.push_str(rest));
    if names.iter().all(|name| is_address(name)) { Ok((names, port)) } else { Err(not_a_host()) }
}

pub(super) fn is_address(text: &str) -> bool {
    is_plain_word(text, "") || text.parse::<Ipv6Addr>().is_ok()
}

fn split_port(pattern: &str) -> Result<(&str, Option<u16>), Invalid> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let Some((host, port)) = pattern.rsplit_once(':').filter(|(_, port)| is_number(port)) else {
        return Ok((pattern, None));
    };
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(inner) if !inner.split('[').next().unwrap_or_default().contains(']') => inner,
        // The number is the last part of an IPv6 address.
        _ if has_colon_outside_ranges(host) => return Ok((pattern, None)),
        _ => host,
    };
    let port = parse_port(port)
        .map_err(|invalid| Invalid::new("this host's port is not valid", invalid.hint))?;
    Ok((host, Some(port)))
}

fn has_colon_outside_ranges(host: &str) -> bool {
    host.split(']').any(|part| part.split('[').next().unwrap_or_default().contains(':'))
}

fn items(range: &str) -> Result<Vec<String>, Invalid> {
    let (first, last, stride) = match range.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, "1"),
        [first, last, stride] => (first, last, stride),
        _ => return Err(not_a_range()),
    };
    let first = if first.is_empty() { "0" } else { first };
    let stride = stride.parse().ok().filter(|stride| *stride > 0).ok_or_else(not_a_range)?;
    let letter = |text: &str| LETTERS.find(text).filter(|_| text.len() == 1);
    let items: Vec<_> = if let (Some(first), Some(last)) = (letter(first), letter(last)) {
        (first..=last).step_by(stride).map(|index| LETTERS[index..=index].to_owned()).collect()
    } else {
        let width = if first.len() > 1 && first.starts_with('0') { first.len() } else { 0 };
        if width > 0 && last.len() != width {
            let hint = "give both ends as many digits, as in `[001:100]`";
            return Err(Invalid::new("the ends of this padded range differ in length", hint));
        }
        let number = |text: &str| text.parse::<u64>().map_err(|_| not_a_range());
        let numbers = (number(first)?..=number(last)?).step_by(stride);
        numbers.take(MAX_LISTED + 1).map(|number| format!("{number:0width$}")).collect()
    };
    if items.is_empty() {
        return Err(Invalid::new("this range runs backwards", "put the lower end first"));
    }
    Ok(items)
}

fn not_a_host() -> Invalid {
    Invalid::new(
        "this is not a host's name",
        "write NAME[:PORT], of letters, digits, `.`, `_` and `-`; a user goes in `ansible_user`",
    )
}

fn not_a_range() -> Invalid {
    Invalid::new(
        "these brackets hold no range",
        "write `[01:20]`, `[a:f]` or `[0:10:2]`; an IPv6 address has brackets only before a port",
    )
}

fn too_wide() -> Invalid {
    Invalid::new(format!("this range has over {MAX_LISTED} hosts"), "narrow it")
}
