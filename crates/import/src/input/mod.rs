//! Reads another tool's files into a tree that remembers which of its keys were read.

mod budget;
mod dialect;
pub(crate) mod dotenv;
mod node;
mod place;
mod text;

pub(crate) use budget::Budget;
pub(crate) use dialect::Dialect;
pub(crate) use node::{Node, Value};
pub(crate) use place::{InputFile, Place};
pub(crate) use text::{Origin, PLACEHOLDER, Text, Variable};
