//! Decides whether a path is under a route's prefix.
//!
//! Apps differ in how they read a path: some decode `%2F`, merge slashes, take `\` for `/`, drop
//! `;parameters` or resolve `..`. A path goes to the app as it came, so it is routed only where all
//! those readings agree.

use std::borrow::Cow;

use cutover_spec::below;
use percent_encoding::percent_decode_str;

#[derive(Debug, PartialEq, Eq)]
pub enum PrefixMatch {
    Inside,
    Outside,
    Ambiguous,
}

/// Some apps also ignore case. That makes a path ambiguous only if the prefix has a password.
pub fn classify(prefix: &str, path: &str, has_password: bool) -> PrefixMatch {
    let decoded = Cow::from(percent_decode_str(path));
    if loose_segments(&decoded).any(|segment| matches!(segment, b"." | b"..")) {
        return PrefixMatch::Ambiguous;
    }
    if below(prefix, path).is_some() {
        return PrefixMatch::Inside;
    }
    let mut segments = loose_segments(&decoded);
    let is_next = |wanted: &[u8]| match segments.next() {
        Some(segment) if has_password => segment.eq_ignore_ascii_case(wanted),
        segment => segment == Some(wanted),
    };
    if loose_segments(prefix.as_bytes()).all(is_next) {
        PrefixMatch::Ambiguous
    } else {
        PrefixMatch::Outside
    }
}

fn loose_segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| matches!(byte, b'/' | b'\\'))
        .filter_map(|segment| segment.split(|byte| *byte == b';').next())
        .filter(|segment| !segment.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_routed_only_where_every_reading_agrees() {
        let inside = ["/a/b", "/a/b/", "/a/b/c%2Fd", "/a/b//c", "/a/b/..c", "/a/b/c;d"];
        let outside = ["/", "*", "/a", "/a/bc", "/a/b.c", "/c/a/b", "/A/b", "/a/%zz"];
        let unclear = [
            "/a/b/../c",
            "/c/../a/b",
            "/a/./b",
            "/a/b/%2e%2E/c",
            "/a/b/..%2fc",
            "/a/b/..;x/c",
            "/a/b/..\\c",
            "/a%2Fb",
            "/a/b%2fc",
            "/%61/b",
            "//a/b",
            "/a//b",
            "/a;x/b",
            "/a%5Cb",
        ];
        for (paths, expected) in [
            (&inside[..], PrefixMatch::Inside),
            (&outside, PrefixMatch::Outside),
            (&unclear, PrefixMatch::Ambiguous),
        ] {
            paths
                .iter()
                .for_each(|path| assert_eq!(classify("/a/b", path, false), expected, "{path}"));
        }
        assert_eq!(classify("/a/b", "/A/b", true), PrefixMatch::Ambiguous);
    }

    #[test]
    fn no_path_that_an_app_could_resolve_to_a_prefix_is_outside_it() {
        cutover_testkit::fuzz::text(
            1000,
            &["/a/b/c", "/c/../a/%62", "/a;x//b", "/a/b/%2e./c"],
            |path| {
                let decoded = percent_decode_str(path).decode_utf8_lossy();
                let mut resolved = Vec::new();
                for segment in decoded.split('/').filter(|segment| !["", "."].contains(segment)) {
                    if segment == ".." {
                        resolved.pop();
                    } else {
                        resolved.push(segment);
                    }
                }
                let wrong = if resolved.starts_with(&["a", "b"]) {
                    PrefixMatch::Outside
                } else {
                    PrefixMatch::Inside
                };
                assert_ne!(classify("/a/b", path, true), wrong);
            },
        );
    }
}
