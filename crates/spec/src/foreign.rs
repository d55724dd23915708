//! Other tools' files, read within the limits of our own. No problem shows a line of them.

use std::collections::BTreeMap;
use std::path::Path;

use crate::problem::Report;
use crate::source::Source;
use crate::{Problems, Secret, dotenv, yaml};

/// YAML with its aliases and `<<` resolved.
#[derive(Debug, Clone)]
pub struct Tree {
    /// That of its key, where it has one.
    pub line: usize,
    pub shape: Shape,
    /// Whether it is a single value with no quotes, which may stand for a boolean or a number.
    pub is_plain: bool,
}

#[derive(Debug, Clone)]
pub enum Shape {
    Null,
    /// As typed.
    Text(String),
    List(Vec<Tree>),
    /// A value with a tag, such as `!reset`, is a map whose one key is that tag.
    Map(Vec<(String, Tree)>),
}

/// Decoded, and with `\n` for every line end.
pub fn read_text(path: &Path) -> Result<String, Problems> {
    let report = Report::default();
    let source = Source::read_or_report(path, &report);
    Ok(report.finish(path, source)?.0.text)
}

/// `rewrite` gets the text before it is parsed, and must keep each line in its place.
pub fn read_yaml(
    path: &Path,
    rewrite: impl FnOnce(&str) -> Result<String, Problems>,
) -> Result<Tree, Problems> {
    let report = Report::default();
    let mut source = Source::read_or_report(path, &report);
    if let Some(source) = &mut source {
        source.text = rewrite(&source.text)?;
    }
    let root = source.and_then(|source| yaml::parse_foreign(source, &report));
    let (root, _) = report.finish(path, root)?;
    Ok(tree(&root, root.place.line))
}

/// Every document of a stream, which `name` stands for in messages.
pub fn read_documents(name: &Path, stream: impl std::io::Read) -> Result<Vec<Tree>, Problems> {
    let source = Source::read_from(name, stream).map_err(|it| Problems(vec![it.problem(name)]))?;
    let report = Report::default();
    let documents = yaml::parse_stream(source, &report);
    Ok(report.finish(name, documents)?.0.iter().map(|root| tree(root, root.place.line)).collect())
}

/// What the file gives as an `env.file`, if it is valid as one.
pub fn read_as_env_file(path: &Path) -> Option<BTreeMap<String, Secret>> {
    let report = Report::default();
    let assignments = dotenv::parse(&Source::read(path).ok()?, &report);
    let values = assignments.into_iter().map(|(name, assignment)| (name, assignment.value));
    (!report.has_errors()).then(|| values.collect())
}

pub fn is_variable_name(name: &str) -> bool {
    dotenv::check_name(name).is_ok()
}

fn tree(node: &yaml::Node, line: usize) -> Tree {
    let shape = match &node.value {
        _ if node.is_null() => Shape::Null,
        yaml::Value::Scalar { text, .. } => Shape::Text(text.to_string()),
        yaml::Value::List(items) => {
            Shape::List(items.iter().map(|item| tree(item, item.place.line)).collect())
        }
        yaml::Value::Map(entries) => Shape::Map(
            entries.iter().map(|it| (it.key.to_string(), tree(&it.node, it.place.line))).collect(),
        ),
    };
    Tree { line, shape, is_plain: node.plain().is_some() }
}
