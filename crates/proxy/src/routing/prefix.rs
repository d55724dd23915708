//! Whether a path lies below a prefix.
//!
//! Apps differ in how they read a path: some decode `%2F`, merge slashes, take `\` for `/`, drop
//! `;parameters` or resolve `..`. A path goes to the app as it came, so it is routed only where all
//! those readings agree.

use std::borrow::Cow;

use cutover_spec::below;
use percent_encoding::percent_decode_str;

#[derive(Debug, PartialEq, Eq)]
pub enum Fit {
    Inside,
    Outside,
    Unclear,
}

/// Some apps ignore case too. That is worth a refusal only where the prefix `is_guarded` by a password.
pub fn fit(prefix: &str, path: &str, is_guarded: bool) -> Fit {
    let decoded = Cow::from(percent_decode_str(path));
    if loose_segments(&decoded).any(|segment| matches!(segment, b"." | b"..")) {
        return Fit::Unclear;
    }
    if below(prefix, path).is_some() {
        return Fit::Inside;
    }
    let mut segments = loose_segments(&decoded);
    let is_next = |wanted: &[u8]| match segments.next() {
        Some(segment) if is_guarded => segment.eq_ignore_ascii_case(wanted),
        segment => segment == Some(wanted),
    };
    if loose_segments(prefix.as_bytes()).all(is_next) { Fit::Unclear } else { Fit::Outside }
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
        for (paths, expected) in
            [(&inside[..], Fit::Inside), (&outside, Fit::Outside), (&unclear, Fit::Unclear)]
        {
            paths.iter().for_each(|path| assert_eq!(fit("/a/b", path, false), expected, "{path}"));
        }
        assert_eq!(fit("/a/b", "/A/b", true), Fit::Unclear);
    }

    #[test]
    fn no_path_that_an_app_could_resolve_to_a_prefix_is_outside_it() {
        cutover_testkit::fuzz::text(
            1000,
            &["/a/b/c", "/c/../a/%62", "/a;x//b", "/a/b/%2e./c"],
            |path| {
                let decoded = percent_decode_str(path).decode_utf8_lossy();
                let mut resolved = Vec::new();
                for segment in decoded.split('/').filter(|it| !["", "."].contains(it)) {
                    if segment == ".." {
                        resolved.pop();
                    } else {
                        resolved.push(segment);
                    }
                }
                let wrong =
                    if resolved.starts_with(&["a", "b"]) { Fit::Outside } else { Fit::Inside };
                assert_ne!(fit("/a/b", path, true), wrong);
            },
        );
    }
}
