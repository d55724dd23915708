//! Makes text that an app or one of its clients chose safe to show on a terminal.

/// Without colours, and without any character that moves the cursor or reorders the text. Tabs stay.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    console::strip_ansi_codes(text).replace(is_unsafe, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_and_tabs_are_left() {
        assert_eq!(printable("\x1b[31mError\x1b[0m:\té\rok\u{202e}!"), "Error:\té ok !");
        for text in ["\x1b]52;c;aGk=\x07", "\x1b[2J", "\u{9b}2J", "a\x08", "\x1b"] {
            assert!(!printable(text).contains(char::is_control), "{text:?}");
        }
    }
}
