//! Compiles the regular expression of `--grep`, and finds it in whole blocks.

use std::str::FromStr;

use regex::bytes::{Regex, RegexBuilder};

const MAX_LENGTH: usize = 1000;
/// For the compiled expression, and as much again for the cache of a search.
const MAX_MEMORY: usize = 1 << 20;

#[derive(Debug, Clone)]
pub struct Pattern {
    regex: Regex,
    /// It may look for the start or the end of the text, which in a block is somewhere else.
    needs_single_lines: bool,
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("the pattern has {} bytes: use at most {MAX_LENGTH}", text.len()));
        }
        let mut builder = RegexBuilder::new(text);
        builder.unicode(false).multi_line(true).size_limit(MAX_MEMORY).dfa_size_limit(MAX_MEMORY);
        let regex = builder.build().map_err(|error| match error {
            regex::Error::CompiledTooBig(_) => "it repeats too much: use lower counts".to_owned(),
            other => format!("{other}\nwrite a regular expression, with `\\` before a sign that stands for itself"),
        })?;
        let is_anchored = ["^", r"\A", r"\z"].iter().any(|anchor| text.contains(*anchor));
        let may_clear_flags = text.contains("(?") && text.contains('-');
        Ok(Self { regex, needs_single_lines: is_anchored || may_clear_flags })
    }
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        self.regex.as_str()
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        self.regex.is_match(text)
    }
}

/// The lines of a block that `pattern` may match, without their newlines. It leaves out none that does.
pub fn candidates<'a>(
    block: &'a [u8],
    pattern: Option<&'a Pattern>,
) -> impl Iterator<Item = &'a [u8]> {
    let mut pattern = pattern.filter(|pattern| !pattern.needs_single_lines);
    let mut rest = block;
    std::iter::from_fn(move || {
        let found = match pattern {
            Some(pattern) => pattern.regex.find(rest)?.range(),
            None => 0..0,
        };
        let start = memchr::memrchr(b'\n', &rest[..found.start]).map_or(0, |at| at + 1);
        let end = found.start + memchr::memchr(b'\n', &rest[found.start..])?;
        // A match that runs over many lines would be found again from each of them.
        if found.end > end {
            pattern = None;
        }
        let line = &rest[start..end];
        rest = &rest[end + 1..];
        Some(line)
    })
}
