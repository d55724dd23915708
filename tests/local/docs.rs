//! Tests that the documentation matches the program.

use std::collections::BTreeSet;

#[test]
fn troubleshooting_lists_every_error_code_and_no_other() {
    let source = include_str!("../../crates/protocol/src/failure.rs");
    let variants = source.split_once("pub enum Code {").unwrap().1.split_once("\n}").unwrap().0;
    let codes: BTreeSet<_> = (variants.lines())
        .filter_map(|line| line.trim().strip_suffix(',').filter(|it| !it.contains(' ')))
        .map(str::to_lowercase)
        .collect();
    let listed: BTreeSet<_> = (include_str!("../../docs/troubleshooting.md").lines())
        .filter_map(|line| line.strip_prefix("| `")?.split('|').next())
        .flat_map(|cell| cell.split(','))
        .map(|code| code.replace(['`', '_', ' '], ""))
        .collect();
    assert!(codes.contains("gatefailed"), "{codes:?}");
    assert_eq!(listed, codes);
}
