//! The rules of env files.

use crate::folder::Folder;

fn folder(env: &str) -> Folder {
    Folder::container("env: {file: .env}").with(".env", env)
}

#[test]
fn values() {
    for (text, value) in [
        ("A=b", "b"),
        ("A=", ""),
        ("A= # none", ""),
        ("\u{feff}# note\r\n\r\n  export A = b c  # note\r\n", "b c"),
        ("A=#fff", "#fff"),
        ("A=b#c==", "b#c=="),
        ("A=$B${C}", "$B${C}"),
        ("A=é'\"\\n", "é'\"\\n"),
        (r#"A='b # \n"\' # note"#, r#"b # \n"\"#),
        (r#"A="$B\n\t\r\"\$\\""#, "$B\n\t\r\"$\\"),
        (r#"A="^\d+$""#, r"^\d+$"),
        ("A=\"b \r\n\r\n# c\r\nD=e\"", "b \n\n# c\nD=e"),
        ("A='b\nc'", "b\nc"),
    ] {
        let template = folder(text).service().template;
        assert_eq!(template.env().collect::<Vec<_>>(), [("A", value)], "{text}");
        assert!(template.app.vars.is_empty());
    }
}

#[test]
fn doubtful_lines_are_errors() {
    for (text, part) in [
        ("B", "has no `=`"),
        ("B: c", "has no `=`"),
        ("B C=d", "variable name"),
        ("=d", "variable name"),
        ("A=again", "already set on line 1"),
        ("B=\"c\nD=e", "never closed"),
        ("B=\"c\nD=\"e\"", "follows the closing quote"),
        ("B='it''s'", "follows the closing quote"),
        ("B=`c`", "backtick"),
        ("B=“c”", "typographic"),
        ("B=c\\", "backslash"),
        ("B=c\u{a0}", "invisible"),
        (r#"B="C:\data\new""#, "mixes escapes"),
        ("B=\0", "UTF-8"),
        (&format!("B={}", "c".repeat(128 * 1024)), "128 KiB"),
    ] {
        folder(&format!("A=b\n{text}\n")).assert_only_error(2, part);
    }
}
