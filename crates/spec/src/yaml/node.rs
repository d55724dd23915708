//! Defines the tree. Each node knows its own file, so that trees of several files can be merged.

use std::path::Path;
use std::rc::Rc;

use crate::problem::Report;
use crate::source::{Source, Unreadable};
use crate::{Invalid, Problem};

#[derive(Clone)]
pub struct Place {
    pub(crate) source: Rc<Source>,
    pub line: usize,
    pub column: usize,
}

impl Place {
    pub fn problem(&self, message: &str, hint: &str) -> Problem {
        self.bare_problem(message, hint)
            .at_column(self.column, self.source.excerpt(self.line, self.column))
    }

    /// Reads the file that `key` names here.
    pub(crate) fn open(&self, key: &str, path: &Path, report: &Report) -> Option<Source> {
        let problem = |unreadable| match unreadable {
            Unreadable::Content(problem) => *problem,
            Unreadable::Path(Invalid { problem, hint }) => {
                self.problem(&format!("{key} names {}, which {problem}", path.display()), &hint)
            }
        };
        Source::read(path).map_err(|unreadable| report.error(|| problem(unreadable))).ok()
    }

    /// A problem that does not show its line.
    pub fn bare_problem(&self, message: &str, hint: &str) -> Problem {
        Problem::new(&self.source.path, message, hint)
            .on_line(self.line)
            .at_column(self.column, None)
    }
}

/// Cheap to clone: an alias shares the value of its anchor.
#[derive(Clone)]
pub struct Node {
    pub place: Place,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    /// As typed. Whoever reads it decides whether it is a number, a boolean or text.
    Scalar {
        text: Rc<str>,
        plain: bool,
    },
    List(Rc<[Node]>),
    /// With `<<` resolved, and no key twice.
    Map(Rc<[Entry]>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub place: Place,
    pub node: Node,
}

impl Entry {
    pub fn without_value(key: &str, place: &Place) -> Self {
        let value = Value::Scalar { text: "".into(), plain: true };
        Self { key: key.into(), place: place.clone(), node: Node { place: place.clone(), value } }
    }
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Value::Scalar { text, .. } = &self.value { Some(text) } else { None }
    }

    /// The text of an unquoted scalar.
    pub fn plain(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, plain: true } => Some(text),
            _ => None,
        }
    }

    /// The value, if it is a boolean in any of its spellings.
    pub fn boolean(&self) -> Option<bool> {
        crate::model::units::parse_boolean(self.text()?).ok()
    }

    /// A value of a map. Unlike a `Block`, it reports nothing.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Map(entries) = &self.value else { return None };
        entries.iter().find(|entry| *entry.key == *key).map(|entry| &entry.node)
    }

    pub fn entries(&self) -> Option<&[Entry]> {
        if let Value::Map(entries) = &self.value { Some(entries) } else { None }
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }
}
