//! Reads a map with a fixed set of keys, and reports unknown and missing ones.

use super::field::Field;
use super::vocabulary::{dotted, nearest, quote_key};
use crate::Invalid;

pub(crate) struct Block<'a> {
    pub field: Field<'a>,
    known: Vec<&'static str>,
    entries: Vec<(&'a str, Field<'a>)>,
}

impl<'a> Block<'a> {
    pub(super) fn new(
        field: Field<'a>,
        kind: &str,
        mut entries: Vec<(&'a str, Field<'a>)>,
    ) -> Self {
        let vocabulary = field.reader.vocabulary;
        let known = vocabulary.keys(kind);
        entries.retain(|(key, _)| !(field.path.is_empty() && key.starts_with("x-")));
        for (key, entry) in entries.iter().filter(|(key, _)| !known.contains(key)) {
            if !entry.refuse_if_unsupported(&dotted(kind, key)) {
                let message = format!("{} is not a key of {}", quote_key(key), field.name());
                entry.refuse(&message, &vocabulary.unknown_hint(kind, key));
            }
        }
        Self { field, known, entries }
    }

    pub fn get(&self, key: &str) -> Option<&Field<'a>> {
        debug_assert!(
            self.known.contains(&key)
                || self.field.reader.vocabulary.unsupported_hint(key).is_some(),
            "`{key}` is read, but is not in the vocabulary"
        );
        self.entries.iter().find(|(name, _)| *name == key).map(|(_, field)| field)
    }

    /// For a list or a block, which is null when all of its lines are commented out.
    pub fn filled(&self, key: &str) -> Option<&Field<'a>> {
        self.get(key).filter(|field| !field.is_null())
    }

    /// Refuses a key that is there, and takes it out, so that its value causes no more errors.
    pub fn forbid(&mut self, key: &str, message: &str, hint: &str) {
        if let Some(field) = self.filled(key) {
            field.refuse(message, hint);
        }
        self.entries.retain(|(name, _)| *name != key);
    }

    /// The block under `key`, of the kind that has the same name.
    pub fn block(&self, key: &str) -> Option<Self> {
        self.filled(key)?.block(key)
    }

    pub fn parse<T>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T, Invalid>) -> Option<T> {
        self.get(key)?.parse(parse)
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Option<T> {
        self.get(key)?.choice(choices)
    }

    pub fn boolean(&self, key: &str) -> Option<bool> {
        self.get(key)?.boolean()
    }

    /// The items of the list under `key`. There are none if the key is absent.
    pub fn items(&self, key: &str) -> Vec<Field<'a>> {
        self.get(key).map(Field::items).unwrap_or_default()
    }

    /// Those of `keys` that the block has.
    pub fn present(&self, keys: &[&str]) -> impl Iterator<Item = &Field<'a>> {
        keys.iter().filter_map(|key| self.get(key))
    }

    /// Calls [`Field::error`], if the key is there.
    pub fn error(&self, key: &str, message: &str, hint: &str) {
        if let Some(field) = self.get(key) {
            field.error(message, hint);
        }
    }

    /// Calls [`Field::refuse`], if the key is there.
    pub fn refuse(&self, key: &str, message: &str, hint: &str) {
        if let Some(field) = self.get(key) {
            field.refuse(message, hint);
        }
    }

    /// Calls [`Field::warn`], if the key is there.
    pub fn warn(&self, key: &str, message: &str, hint: &str) {
        if let Some(field) = self.get(key) {
            field.warn(message, hint);
        }
    }

    pub fn parse_required<T>(
        &self,
        key: &str,
        hint: &str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Option<T> {
        self.require(key, hint)?.parse(parse)
    }

    pub fn require(&self, key: &str, hint: &str) -> Option<&Field<'a>> {
        let field = self.get(key);
        if field.is_none() {
            self.missing(key, hint);
        }
        field
    }

    /// Reports a missing key, unless it was reported already as a misspelt one.
    pub fn missing(&self, key: &str, hint: &str) {
        let misspelt = |name: &str| name != key && nearest(name, &self.known) == Some(key);
        if !self.entries.iter().any(|(name, _)| misspelt(name)) {
            self.field.refuse(&format!("{} has no `{key}`", self.field.name()), hint);
        }
    }
}
