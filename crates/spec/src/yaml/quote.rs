//! Quotes text so that every YAML parser reads it back unchanged.

use std::fmt::Write;

/// YAML 1.1 reads these as booleans or null.
const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

/// On one line, and fit for use inside brackets.
pub fn quote(text: &str) -> String {
    let start = text.trim_start_matches('-').trim_start_matches("../").trim_start_matches("./");
    let is_plain = (start.starts_with(|c: char| c.is_ascii_alphabetic() || "/_".contains(c))
        || [".", ".."].contains(&start))
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_./@:+=-".contains(c))
        && !text.ends_with(':')
        && !text.starts_with("---")
        && !KEYWORDS.contains(&&*text.to_lowercase());
    let is_unseen = |c: char| {
        c.is_control() || (c.is_whitespace() && c != ' ') || "\u{feff}\u{fffe}\u{ffff}".contains(c)
    };
    if is_plain {
        return text.to_owned();
    }
    if text.contains(['"', '\\']) && !text.contains(is_unseen) && !text.contains('\'') {
        return format!("'{text}'");
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted += "\\n",
            _ if is_unseen(c) => _ = write!(quoted, "\\u{:04x}", u32::from(c)),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_read_back_as_it_was() {
        use crate::other_tools::{Value, read_documents};
        cutover_testkit::fuzz::text(
            300,
            &["a", "./a:b", "a: 'b' \"c\" \\ #d", "null", "-a"],
            |text| {
                let text = text.replace('\0', "");
                let yaml = format!("- {0}\n- [{0}]", quote(&text));
                let documents = read_documents("a".as_ref(), yaml.as_bytes()).unwrap();
                let Value::List(items) = &documents[0].value else { panic!("{yaml}") };
                let Value::List(inner) = &items[1].value else { panic!("{yaml}") };
                for item in [&items[0], &inner[0]] {
                    assert!(!item.is_null() && item.text() == Some(&text), "{yaml}");
                }
            },
        );
    }
}
