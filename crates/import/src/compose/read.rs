//! Reads a project's files into one tree, with variables, `extends` and overrides applied.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cutover_spec::other_tools::read_yaml;

use super::interpolate::Variables;
use super::merge::{merge, normalize, untag};
use crate::Result;
use crate::input::{Budget, Dialect, InputFile, Node, Place, Value};

const MAX_CHAIN: usize = 32;

/// Also gives the paths of the files that were read.
pub(super) fn project(
    sources: &[PathBuf],
    folder: &Path,
    variables: &Variables,
    budget: &Budget,
) -> Result<(Node, Vec<PathBuf>)> {
    let mut reader = Reader { variables, files: HashMap::new(), budget };
    let mut root = untag(reader.extended(&sources[0], folder)?);
    for path in &sources[1..] {
        root = merge(root, reader.extended(path, folder)?, "");
    }
    Ok((root, reader.files.into_keys().collect()))
}

struct Reader<'a> {
    variables: &'a Variables<'a>,
    files: HashMap<PathBuf, Rc<Node>>,
    budget: &'a Budget,
}

impl Reader<'_> {
    fn file(&mut self, path: &Path, base: &Path) -> Result<Rc<Node>> {
        if let Some(root) = self.files.get(path) {
            return Ok(root.clone());
        }
        let tree = read_yaml(path, |text| Ok(text.to_owned()))?;
        let place = Place::root(InputFile { path: path.to_owned(), base: base.to_owned() });
        let mut root =
            Node::of(&tree, place, Dialect::Compose, self.budget, &mut |text, place| {
                self.variables.expand(text, place)
            })?;
        services(&mut root).for_each(normalize);
        Ok(self.files.entry(path.to_owned()).or_insert(root.into()).clone())
    }

    fn extended(&mut self, path: &Path, base: &Path) -> Result<Node> {
        let file = self.file(path, base)?;
        let mut root = Node::clone(&file);
        for service in services(&mut root) {
            *service = self.extend(service.clone(), &file, 0)?;
        }
        Ok(root)
    }

    fn extend(&mut self, mut service: Node, file: &Rc<Node>, depth: usize) -> Result<Node> {
        let Value::Map(entries) = &mut service.value else { return Ok(service) };
        let Some(extends) = entries.shift_remove("extends") else { return Ok(service) };
        let fail = |message, hint| extends.place.error(message, hint);
        if depth == MAX_CHAIN {
            return Err(fail(
                "it goes in a circle, or on for more than 32 services",
                "end the chain",
            ));
        }
        let text = |node: &Node| node.text().map(|text| text.value());
        let other = match extends.peek("file").and_then(text) {
            Some(path) => {
                let path = extends.place.resolve(&path);
                self.file(&path, path.parent().unwrap_or(&path))?
            }
            None => file.clone(),
        };
        let name = text(extends.peek("service").unwrap_or(&extends)).unwrap_or_default();
        let base = other.peek("services").and_then(|services| services.peek(&name));
        let base = base.ok_or_else(|| fail("there is no such service", "correct its name"))?;
        self.budget.spend(base.count(), &extends.place)?;
        Ok(merge(untag(self.extend(base.clone(), &other, depth + 1)?), service, ""))
    }
}

fn services(root: &mut Node) -> impl Iterator<Item = &mut Node> {
    let entries = |node| match node {
        &mut Node { value: Value::Map(ref mut entries), .. } => Some(entries),
        _ => None,
    };
    let services = entries(root).and_then(|root| root.get_mut("services")).and_then(entries);
    services.into_iter().flat_map(|services| services.values_mut())
}
