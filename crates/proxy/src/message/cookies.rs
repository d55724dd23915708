//! Reads cookies and query parameters.

use hyper::header::{COOKIE, HeaderMap};

pub fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    headers
        .get_all(COOKIE)
        .into_iter()
        .flat_map(move |line| pair_values(line.as_bytes(), b';', name))
}

/// The values of `name` in a list of `name=value`.
pub fn pair_values<'a>(
    list: &'a [u8],
    separator: u8,
    name: &'a str,
) -> impl Iterator<Item = &'a [u8]> {
    list.split(move |byte| *byte == separator)
        .filter_map(move |pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_is_found_after_any_others() {
        cutover_testkit::fuzz::bytes(500, &["a=b; own=1;c; xown=2; d=\"e;f\""], |others| {
            let Ok(line) =
                hyper::header::HeaderValue::from_bytes(&[others, b"; own=last"].concat())
            else {
                return;
            };
            let headers = HeaderMap::from_iter([(COOKIE, line)]);
            assert_eq!(cookies(&headers, "own").last(), Some(&b"last"[..]));
        });
    }
}
