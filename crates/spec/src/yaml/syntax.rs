//! Explains the parser's syntax errors, each with a hint.

use granit_parser::ErrorKind;

use super::node::Place;
use super::tree::MAX_DEPTH;
use crate::Problem;

pub(super) fn too_deep(place: &Place) -> Problem {
    place.problem(&format!("this is nested more than {MAX_DEPTH} levels deep"), "flatten it")
}

pub(super) fn explain(kind: &ErrorKind, place: &Place) -> Problem {
    // An odd space makes two lines run together, so the parser may blame a neighbour.
    let (back, reach) = match kind {
        ErrorKind::TabInPlainScalar => (1, usize::MAX),
        ErrorKind::MappingValueNotAllowed | ErrorKind::SimpleKeyExpected => (2, 2),
        _ => (1, 1),
    };
    let lines = place.source.text.lines().zip(1..).skip(place.line.saturating_sub(back));
    for (text, line) in lines.take(reach) {
        if let Some((column, message)) = odd_space(text) {
            let place = Place { line, column, source: place.source.clone() };
            return place.problem(message, "use plain spaces");
        }
    }
    let (message, hint) = match kind {
        ErrorKind::RecursionLimitExceeded => return too_deep(place),
        ErrorKind::UnknownAnchor => (
            "this alias has no anchor",
            "define `&NAME` above it, or quote a value that starts with `*`",
        ),
        ErrorKind::MissingAnchorOrAliasName => {
            ("this alias or anchor has no name", "quote a value that starts with `*` or `&`")
        }
        // The parser's own text quotes the character, which may belong to a secret.
        ErrorKind::UnexpectedCharacter { .. } => {
            ("YAML does not allow this character here", "put the value in double quotes")
        }
        _ => (&*format!("this is not valid YAML: {kind}"), general_hint(kind)),
    };
    place.problem(message, hint)
}

/// The column of a space that looks right and is not, in the indentation or after the key.
fn odd_space(line: &str) -> Option<(usize, &'static str)> {
    let mut indentation = line.chars().take_while(|c| c.is_whitespace()).zip(1..);
    match indentation.find(|(c, _)| *c != ' ') {
        Some(('\t', column)) => Some((column, "this line is indented with a tab")),
        Some((_, column)) => Some((column, "this line is indented with a no-break space")),
        None => {
            let (key, value) = line.split_once(':')?;
            let odd = value.starts_with(|c: char| c.is_whitespace() && !c.is_ascii());
            odd.then(|| (key.chars().count() + 2, "a no-break space follows this key"))
        }
    }
}

fn general_hint(kind: &ErrorKind) -> &'static str {
    match kind {
        ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabInPlainScalar
        | ErrorKind::InvalidMappingValueWhitespace => "use spaces in place of tabs",
        ErrorKind::UnclosedQuotedScalar | ErrorKind::InvalidQuotedScalarIndent => {
            "close the quote that opens here or above"
        }
        ErrorKind::UnknownQuotedScalarEscape | ErrorKind::InvalidQuotedScalarHexEscape => {
            "use single quotes, or write a backslash as `\\\\`"
        }
        ErrorKind::UnclosedFlowCollection { .. }
        | ErrorKind::MismatchedFlowCollectionEnd { .. }
        | ErrorKind::MisplacedFlowCollectionEnd
        | ErrorKind::ExpectedFlowMappingSeparator
        | ErrorKind::ExpectedFlowSequenceSeparator => {
            "close each bracket, put commas between items, and quote items that hold brackets"
        }
        ErrorKind::InvalidColonPlacement => "close a bracket that is still open above this line",
        _ => "line up the keys of a block, write `key: value`, and quote values that hold `: `",
    }
}
