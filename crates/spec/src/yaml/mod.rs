//! Parses YAML into a tree of text that knows its files and lines, and reads typed values from it.

mod block;
mod field;
mod node;
mod quote;
mod shape;
mod syntax;
mod tree;
mod vocabulary;

pub(crate) use block::Block;
pub(crate) use field::{Field, Reader};
pub use node::{Entry, Node, Place, Value};
pub use quote::quote;
pub(crate) use shape::{Key, Shape, key};
pub(crate) use tree::{parse, parse_ansible, parse_foreign, parse_stream, read};
pub use vocabulary::nearest;
pub(crate) use vocabulary::{Vocabulary, quote_key};
