//! Describes what a key may hold, for the schema, for merging and for `validate --print`.

#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub name: &'static str,
    pub shape: Shape,
    /// One line, for an editor.
    pub about: &'static str,
    pub is_required: bool,
    /// Its value may hold a credential, so it is never printed.
    pub is_private: bool,
}

pub(crate) const fn key(name: &'static str, shape: Shape, about: &'static str) -> Key {
    Key { name, shape, about, is_required: false, is_private: false }
}

impl Key {
    pub const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub const fn private(self) -> Self {
        Self { is_private: true, ..self }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Text,
    /// Text that may well look like a number or a boolean.
    Scalar,
    /// A segment of a name.
    Name,
    /// On the operator's machine, relative to the file that holds it.
    Path,
    /// Text that matches a regular expression.
    Pattern(&'static str),
    Words(&'static [&'static str]),
    Boolean,
    /// A whole number, between these two inclusive.
    Count(u32, u32),
    Number,
    Duration,
    /// A list of words, or text that is split into them.
    Command,
    /// Where a secret is fetched from.
    Secret,
    /// One item may stand alone.
    List(&'static Shape),
    /// The user chooses the keys.
    Map(&'static Shape),
    /// With the keys that the vocabulary gives to this kind.
    Block(&'static str),
    Either(&'static [Shape]),
}

impl Shape {
    /// A number of bytes, with or without a unit.
    pub const SIZE: Self =
        Self::Either(&[Self::Number, Self::Pattern("^[0-9.]+ *([KkMmGgTt][Ii]?)?[Bb]?$")]);
    /// The kind of block that a [`Self::Secret`] is.
    pub const SECRET: &str = "env.secrets.NAME";

    /// Whether it, or any of its alternatives, passes `test`.
    pub fn can_be(self, test: fn(Self) -> bool) -> bool {
        match self {
            Self::Either(shapes) => shapes.iter().any(|shape| shape.can_be(test)),
            _ => test(self),
        }
    }

    /// The shape of a list's items, and any other as it is.
    pub fn item(self) -> Self {
        if let Self::List(item) = self { *item } else { self }
    }
}
