//! What an import has to tell about the keys that it read.

use std::cell::RefCell;
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use crate::source::Place;

/// It never holds a value that may be secret.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Note {
    pub file: PathBuf,
    pub line: usize,
    pub key: String,
    #[serde(skip)]
    pub kind: NoteKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NoteKind {
    /// Our files have nothing in its place.
    LeftOut,
    /// It was carried over, but by a guess or with another meaning.
    ToCheck,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, key, message, .. } = self;
        let key = if key.is_empty() { String::new() } else { format!("{key}: ") };
        write!(f, "{}:{line}: {key}{message}", file.display())
    }
}

#[derive(Default)]
pub(crate) struct Notes(RefCell<Vec<Note>>);

impl Notes {
    pub fn left_out(&self, place: &Place, message: impl Into<String>) {
        self.add(NoteKind::LeftOut, place, message.into());
    }

    pub fn to_check(&self, place: &Place, message: impl Into<String>) {
        self.add(NoteKind::ToCheck, place, message.into());
    }

    fn add(&self, kind: NoteKind, place: &Place, message: String) {
        let (file, line) = (place.file().path.clone(), place.line());
        self.0.borrow_mut().push(Note { file, line, key: place.key(), kind, message });
    }

    /// By file and line, each once.
    pub fn finish(self) -> Vec<Note> {
        let mut notes = self.0.into_inner();
        notes.sort();
        notes.dedup();
        notes
    }
}
