//! The tree. Whatever no translation has read is listed at the end, so no key is dropped in silence.

use std::cell::Cell;

use cutover_spec::foreign::{Shape, Tree};
use indexmap::IndexMap;

use super::budget::BYTES_PER_VALUE;
use super::{Budget, Dialect, Origin, Place, Text, Variable};
use crate::Result;
use crate::notes::Notes;
use crate::secrecy::{has_credentials, is_secret_name};

#[derive(Clone)]
pub(crate) struct Node {
    pub place: Place,
    pub value: Value,
    reading: Cell<Reading>,
}

#[derive(Clone)]
pub(crate) enum Value {
    Null,
    Text(Text),
    List(Vec<Node>),
    Map(IndexMap<String, Node>),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Reading {
    Unread,
    /// Asked for by its key.
    Found,
    /// A list or a map, whose parts count for themselves.
    Opened,
    Done,
}

impl Node {
    pub fn new(place: Place, value: Value) -> Self {
        Self { place, value, reading: Cell::new(Reading::Unread) }
    }

    /// `expand` gives each single value its variables.
    pub fn of(
        tree: Tree,
        place: Place,
        dialect: Dialect,
        budget: &Budget,
        expand: &mut impl FnMut(&str, &Place) -> Result<Text>,
    ) -> Result<Self> {
        let mut child = |key: Option<&str>, tree: Tree| {
            let place = place.child(key, tree.line);
            budget.spend_text(key.map_or(0, str::len), &place)?;
            Self::of(tree, place, dialect, budget, expand)
        };
        let value = match tree.shape {
            Shape::Null => Value::Null,
            Shape::List(items) => {
                Value::List(items.into_iter().map(|it| child(None, it)).collect::<Result<_>>()?)
            }
            Shape::Map(entries) => {
                let entry = |(key, tree): (String, _)| child(Some(&key), tree).map(|it| (key, it));
                Value::Map(entries.into_iter().map(entry).collect::<Result<_>>()?)
            }
            Shape::Text(text) => {
                let resolved = if tree.is_plain { dialect.resolve(&text, &place) } else { None };
                let text = expand(&resolved.unwrap_or(text), &place)?;
                budget.spend(text.size() / BYTES_PER_VALUE, &place)?;
                Value::Text(text)
            }
        };
        Ok(Self::new(place, value))
    }

    fn mark(&self, reading: Reading) {
        if reading > self.reading.get() {
            self.reading.set(reading);
        }
    }

    /// Counts it as dealt with, with all that is below it.
    pub fn skip(&self) {
        self.mark(Reading::Done);
    }

    pub fn leave_out(&self, notes: &Notes, message: impl Into<String>) {
        self.skip();
        notes.left_out(&self.place, message);
    }

    /// Counts these keys as dealt with. `keys` are joined by dots.
    pub fn skip_all(&self, keys: &[&str]) {
        for node in keys.iter().filter_map(|keys| self.at(keys)) {
            node.skip();
        }
    }

    /// Whether any single value in it satisfies `is_it`. None counts as read.
    pub fn has_text(&self, is_it: &dyn Fn(&str) -> bool) -> bool {
        match &self.value {
            Value::Null => false,
            Value::Text(text) => is_it(&text.value()),
            Value::List(items) => items.iter().any(|item| item.has_text(is_it)),
            Value::Map(entries) => entries.values().any(|node| node.has_text(is_it)),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// A value of a map, which does not count as read.
    pub fn peek(&self, key: &str) -> Option<&Self> {
        let Value::Map(entries) = &self.value else { return None };
        entries.get(key).filter(|node| !node.is_null())
    }

    /// A value of a map, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Self> {
        if self.is_map() {
            self.mark(Reading::Opened);
        }
        self.peek(key).inspect(|node| node.mark(Reading::Found))
    }

    /// `keys` are joined by dots.
    pub fn at(&self, keys: &str) -> Option<&Self> {
        keys.split('.').try_fold(self, Self::get)
    }

    pub fn entries(&self) -> Vec<(&str, &Self)> {
        let Value::Map(entries) = &self.value else { return Vec::new() };
        self.mark(Reading::Opened);
        entries.values().for_each(|node| node.mark(Reading::Found));
        entries.iter().map(|(key, node)| (key.as_str(), node)).collect()
    }

    /// Anything but a list or null is a list of one.
    pub fn items(&self) -> Vec<&Self> {
        match &self.value {
            Value::Null => Vec::new(),
            Value::List(items) => {
                self.mark(Reading::Opened);
                items.iter().inspect(|item| item.mark(Reading::Found)).collect()
            }
            _ => vec![self],
        }
    }

    pub fn items_of(&self, key: &str) -> Vec<&Self> {
        self.get(key).map(Self::items).unwrap_or_default()
    }

    pub fn entries_of(&self, key: &str) -> Vec<(&str, &Self)> {
        self.get(key).map(Self::entries).unwrap_or_default()
    }

    /// A single value, which may be secret.
    pub fn text(&self) -> Option<&Text> {
        let Value::Text(text) = &self.value else { return None };
        self.skip();
        Some(text)
    }

    /// A single value of a file that has no variables. It does not count as read.
    pub fn literal(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text.masked()) } else { None }
    }

    /// The same under `keys`, with its place. It counts as read.
    pub fn word(&self, keys: &str) -> Option<(&str, &Place)> {
        let node = self.at(keys)?;
        Some((node.text()?.masked(), &node.place))
    }

    /// A single value that is no secret by its nature, such as an image or a port.
    pub fn setting(&self, notes: &Notes) -> Option<String> {
        let text = self.text()?;
        let is_secret = |it: &Variable| is_secret_name(&it.name) || has_credentials(&it.value);
        if text.has(Origin::Code) {
            notes.left_out(&self.place, "it is computed by Ruby, which is not run");
        } else if let Some(secret) = text.variables().iter().find(|it| is_secret(it)) {
            notes.left_out(&self.place, format!("it holds ${}, which may be secret", secret.name));
        } else {
            for unset in text.variables().iter().filter(|it| it.origin == Origin::Unset) {
                let message = format!("${} is not set, and was read as empty", unset.name);
                notes.to_check(&self.place, message);
            }
            return Some(text.value());
        }
        None
    }

    /// The setting under `keys`, with its place.
    pub fn setting_at(&self, keys: &str, notes: &Notes) -> Option<(String, &Place)> {
        let node = self.at(keys)?;
        Some((node.setting(notes)?, &node.place))
    }

    pub fn boolean(&self) -> Option<bool> {
        let Value::Text(text) = &self.value else { return None };
        let is_true = match text.value().to_lowercase().as_str() {
            "true" | "yes" | "on" | "y" => true,
            "false" | "no" | "off" | "n" => false,
            _ => return None,
        };
        self.skip();
        Some(is_true)
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key).and_then(Self::boolean) == Some(true)
    }

    /// How many values it has, itself included.
    pub fn count(&self) -> usize {
        1 + match &self.value {
            Value::List(items) => items.iter().map(Self::count).sum(),
            Value::Map(entries) => {
                entries.iter().map(|(key, it)| key.len() / BYTES_PER_VALUE + it.count()).sum()
            }
            Value::Text(text) => text.size() / BYTES_PER_VALUE,
            Value::Null => 0,
        }
    }

    /// Lists all that was not read. `reasons` has some keys, each with what to say of it.
    pub fn list_unread(&self, notes: &Notes, reasons: &[(&[&str], &str)]) {
        self.each_unread(notes, &|key, node| {
            let reason = reasons.iter().find(|(keys, _)| keys.contains(&key));
            notes.left_out(&node.place, reason.map_or("cutover has no such setting", |it| it.1));
        });
    }

    /// Gives `judge` each value that nobody asked for, with its key, and lists those of a wrong form.
    pub fn each_unread(&self, notes: &Notes, judge: &dyn Fn(&str, &Self)) {
        self.list("", notes, judge);
    }

    fn list(&self, key: &str, notes: &Notes, judge: &dyn Fn(&str, &Self)) {
        match (self.reading.get(), &self.value) {
            (Reading::Done, _) | (_, Value::Null) => {}
            (_, Value::List(items)) if items.is_empty() => {}
            (_, Value::Map(entries)) if entries.is_empty() => {}
            (Reading::Opened, Value::List(items)) => {
                items.iter().for_each(|item| item.list(key, notes, judge));
            }
            (Reading::Opened, Value::Map(entries)) => {
                entries.iter().for_each(|(key, node)| node.list(key, notes, judge));
            }
            (Reading::Unread, _) if key.starts_with("x-") => {}
            (Reading::Unread, _) => judge(key, self),
            _ => notes.left_out(&self.place, "its value has a form that is not understood"),
        }
    }
}
