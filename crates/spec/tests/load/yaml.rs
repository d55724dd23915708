//! YAML's traps, and the ways in which editors save it.

use crate::folder::{CONTAINER, Folder};

#[test]
fn text_stays_as_typed() {
    for text in ["no", "1.10", "010", "12e3456", "2122:22", "0x1F", "True", "null", "~", "1_000"] {
        let more = format!("command:\n- {text}\nenv:\n  vars:\n    A: {text}");
        let template = Folder::container(&more).service().template;
        assert_eq!((&*template.app.vars["A"], &*template.app.command[0]), (text, text));
    }
    let port = Folder::container("ports:\n- 2122:22").service().template.ports[0];
    assert_eq!((port.host, port.container), (Some(2122), 22));
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    let more = "x-a: &a {A: a, B: a}\nx-b: &b {<<: *a, B: b, C: b}\nx-word: &word w
env: {vars: {A: own, <<: [*b, *a], D: *word}}";
    let template = Folder::container(more).service().template;
    let env: Vec<_> = template.env().collect();
    assert_eq!(env, [("A", "own"), ("B", "b"), ("C", "b"), ("D", "w")]);
}

#[test]
fn line_ends_and_encodings_change_nothing() {
    let text = format!("{CONTAINER}env:\n  vars:\n    A: |\n      é\n      b\n");
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let expected = Folder::new(&text).service();
    for bytes in [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into_bytes(),
    ] {
        let service = Folder::new(bytes).service();
        assert_eq!(service.template, expected.template);
        assert_eq!(service.content_revision, expected.content_revision);
    }
    Folder::new(b"version: 2\n# caf\xe9\n").assert_only_error(2, "save the file as UTF-8");
    Folder::new(b"v\0e\0").assert_only_error(1, "save the file as UTF-8");
}

#[test]
fn markers_and_emptied_blocks_are_harmless() {
    let text = format!("---\n{CONTAINER}env:\n  # file: a\nvolumes:\nproxy:\nssh:\n---\n");
    assert_eq!(Folder::new(text).service().template, Folder::container("").service().template);
}

#[test]
fn broken_yaml_has_a_line_and_a_hint() {
    for (more, line, part) in [
        ("image: app:2", 5, "already set on line 3"),
        ("stop:\n\ttimeout: 1", 6, "indented with a tab"),
        ("stop:\n  signal: INT\n\ttimeout: 1", 7, "indented with a tab"),
        ("stop:\n\u{a0}\u{a0}timeout: 1", 6, "plain spaces"),
        ("role:\u{a0}web\nreplicas: 1", 5, "no-break space"),
        ("stop:\n  signal:\u{a0}INT\n  timeout: 1", 6, "no-break space"),
        ("---\nversion: 2", 6, "second document"),
        ("proxy:\n  host: *.example.com", 6, "quote a value that starts with `*`"),
        ("proxy:\n  host: *", 6, "quote a value that starts with `*`"),
        ("x-a: &a [*a]", 5, "its own anchor"),
        ("stop: {<<: a}", 5, "merges only blocks"),
        ("role: !secret a", 5, "tag"),
        ("env: {vars: {A: &b }}", 5, "has no value"),
    ] {
        Folder::container(more).assert_only_error(line, part);
    }
}

#[test]
fn every_spelling_of_a_boolean_means_the_same() {
    for yes in ["true", "True", "TRUE"] {
        let daemon = format!("placement: daemon\nrollout: {{recreate: {yes}}}");
        let service = Folder::container(&daemon).service();
        assert!(service.policy.recreates && service.strategy.batching.serial.is_empty(), "{yes}");
        let spread = Folder::container(&format!("placement: spread\nsingleton: {yes}"));
        assert!(spread.load(&crate::folder::RELEASE).is_err(), "{yes}");
    }
}
