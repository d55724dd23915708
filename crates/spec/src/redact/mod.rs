//! Masks secrets in text that is shown. Masked text must never be used as data.

mod escapes;
mod forms;

use std::collections::BTreeSet;
use std::ops::Range;

use memchr::memmem;

use crate::Secret;

/// Shorter values, such as `true` or a port, would garble most lines and are soon guessed anyway.
const MIN_LENGTH: usize = 6;
const MASK: &str = "[secret]";

#[derive(Default, PartialEq)]
pub struct Redactor(Vec<Secret>);

impl Redactor {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a Secret>) -> Self {
        let values: BTreeSet<_> = secrets.map(Secret::expose).collect();
        let forms: BTreeSet<_> = values.into_iter().flat_map(forms::of).collect();
        Self(forms.into_iter().map(Secret::new).collect())
    }

    pub fn apply(&self, text: String) -> String {
        let mut found = self.find(text.as_bytes());
        for unescaped in escapes::readings(&text) {
            found.extend(self.find(&unescaped.bytes).into_iter().map(|at| unescaped.origin(at)));
        }
        found.extend(self.find_cut_off(&text));
        if found.is_empty() {
            return text;
        }
        // Text is masked twice, by an agent and by the CLI, and a secret may be the word `secret`.
        let masks: Vec<_> = text.match_indices(MASK).map(|(at, _)| at..at + MASK.len()).collect();
        found.extend(masks);

        // Matches that overlap become one mask, so that no piece of either is left.
        found.sort_by_key(|range| range.start);
        let (mut masked, mut end) = (String::new(), 0);
        for range in found {
            if range.start >= end {
                masked += &text[end..text.floor_char_boundary(range.start)];
                masked += MASK;
            }
            end = end.max(text.ceil_char_boundary(range.end));
        }
        masked + &text[end..]
    }

    fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for form in self.0.iter().map(Secret::expose).filter(|form| form.len() <= text.len()) {
            found.extend(memmem::find_iter(text, form).map(|start| start..start + form.len()));
        }
        found
    }

    /// A hook runner truncates a long line, and ends it with `…`. The cut may fall inside a secret.
    fn find_cut_off(&self, text: &str) -> Option<Range<usize>> {
        let kept = text.strip_suffix('…')?.trim_end_matches(char::REPLACEMENT_CHARACTER).as_bytes();
        let start_of = |form: &Secret| {
            let form = form.expose().as_bytes();
            memmem::find_iter(kept, &form[..MIN_LENGTH]).find(|at| form.starts_with(&kept[*at..]))
        };
        Some(self.0.iter().filter_map(start_of).min()?..kept.len())
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};

    use super::*;

    fn masked(secrets: &[&str], text: &str) -> String {
        let secrets: Vec<_> = secrets.iter().copied().map(Secret::new).collect();
        Redactor::new(secrets.iter()).apply(text.to_owned())
    }

    #[test]
    fn each_line_of_a_secret_is_masked() {
        let secrets = ["hunter2", "db://me:hunter2@host", "line-one\nline-two", "true"];
        let text = "db://me:hunter2@host hunter2 line-two true";
        assert_eq!(masked(&secrets, text), "[secret] [secret] [secret] true");
    }

    #[test]
    fn parts_and_escaped_forms_are_masked() {
        for (secret, text, expected) in [
            ("postgres://app:p%40ss-word@db/shop", "a p%40ss-word b", "a [secret] b"),
            ("postgres://app:p%40ss-word@db/shop", "a p@ss-word b", "a [secret] b"),
            ("redis://:pa/ss@word@cache:6379/0", "AUTH pa/ss@word", "AUTH [secret]"),
            ("amqp://a:first-one@x,amqp://b:second-one@y", "second-one", "[secret]"),
            ("postgres://app:abc@db/shop", "postgres://app:abc@db/x", "postgres://[secret]@db/x"),
            ("https://ghp_0123456789abcdef@git.test/a", "ghp_0123456789abcdef", "[secret]"),
            ("app:hunter22@tcp(db:3306)/shop", "hunter22 at db:3306", "[secret] at db:3306"),
            ("jdbc:mysql://db/shop?user=app&password=hunter%322", "hunter22", "[secret]"),
            ("host=db password='two words' user=app", "two words", "[secret]"),
            ("Server=db;Pwd=two words;Database=orders", "two words orders", "[secret] orders"),
            ("AccountName=a;AccountKey=c2VjcmV0cw==;", "c2VjcmV0cw==", "[secret]"),
            (
                r#"{"project": "orders", "api_key": "abc\/def"}"#,
                "orders abc/def",
                "orders [secret]",
            ),
            (
                "a\"b\\c/d&é😀",
                r#"{"v":"a\"b\\c\/d\u0026\u00e9\ud83d\ude00"}"#,
                r#"{"v":"[secret]"}"#,
            ),
            ("a b/c+d=é", "?v=a%20b/c%2bd%3D%C3%A9&w", "?v=[secret]&w"),
            ("a b/c+d=é", "?v=a+b%2Fc%2Bd%3D%C3%A9&w", "?v=[secret]&w"),
            ("a-long-token", "cut at a-long-t…", "cut at [secret]…"),
            ("secret", "a [secret] secret", "a [secret] [secret]"),
            ("postgres://orders@db/shop", "orders 100% \\ é", "orders 100% \\ é"),
        ] {
            assert_eq!(masked(&[secret], text), expected, "{secret}");
        }
        assert_eq!(masked(&["abcdefgh", "efghijkl"], "<abcdefghijkl>"), "<[secret]>");
    }

    #[test]
    fn base64_is_masked_wherever_the_secret_stands_in_it() {
        let secret = "a-token???>>>0123456789";
        assert_eq!(masked(&[secret], &BASE64_STANDARD.encode(secret)), MASK);
        for before in ["", "a", "a:", "me:"] {
            for engine in [BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD] {
                let shown = masked(&[secret], &engine.encode(format!("{before}{secret}\n")));
                assert!(shown.contains(MASK) && shown.len() <= MASK.len() + 8, "{shown}");
            }
        }
        let long: String = (0..60).map(|number| number.to_string()).collect();
        assert_eq!(masked(&[&long], &BASE64_STANDARD.encode(&long)[..76]), MASK);
    }

    #[test]
    fn no_text_makes_it_fail_or_show_a_secret() {
        let samples = [r#"a://b:c%40dé@e?pwd='f' \u00e9\ud83d %C3+ {"key": "1234567"}…"#];
        cutover_testkit::fuzz::text(500, &samples, |text| {
            masked(&[text], text);
            assert!(!masked(&["hunter2", text], &format!("{text}hunter2")).contains("hunter2"));
        });
    }
}
