//! The tree. Each node knows its own file, so that trees of several files can be merged.

use std::rc::Rc;

use crate::Problem;
use crate::source::Source;

#[derive(Clone)]
pub(crate) struct Place {
    pub source: Rc<Source>,
    pub line: usize,
    pub column: usize,
}

impl Place {
    pub fn problem(&self, message: &str, mend: &str) -> Problem {
        self.bare_problem(message, mend)
            .at_column(self.column, self.source.excerpt(self.line, self.column))
    }

    /// A problem that does not show its line.
    pub fn bare_problem(&self, message: &str, mend: &str) -> Problem {
        Problem::new(&self.source.path, message, mend)
            .on_line(self.line)
            .at_column(self.column, None)
    }
}

/// Cheap to clone: an alias shares the value of its anchor.
#[derive(Clone)]
pub(crate) struct Node {
    pub place: Place,
    pub value: Value,
}

#[derive(Clone)]
pub(crate) enum Value {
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
pub(crate) struct Entry {
    pub key: Rc<str>,
    pub place: Place,
    pub node: Node,
}

impl Node {
    /// The text of an unquoted scalar.
    pub fn plain(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, plain: true } => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }
}
