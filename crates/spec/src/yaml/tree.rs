//! Builds the tree from the parser's events, within limits.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::slice;

use granit_parser::{Event, Marker, Parser, ScalarStyle, Span, StrInput};

use super::node::{Entry, Node, Place, Value};
use super::syntax;
use super::vocabulary::quote_key;
use crate::Problem;
use crate::problem::Report;
use crate::source::Source;

pub(super) const MAX_DEPTH: usize = 64;
/// Counted with every alias expanded.
const MAX_NODES: usize = 1_000_000;
/// Long text counts as several nodes, or aliases of one large scalar could fill the memory.
const BYTES_PER_NODE: usize = 64;

/// Reads a file that no other file names.
pub(crate) fn read(path: &Path, report: &Report) -> Option<Node> {
    parse(Source::read_or_report(path, report)?, report)
}

/// Reads a file of one document. Errors that leave a tree, such as a duplicate key, do not stop it.
pub(crate) fn parse(source: Source, report: &Report) -> Option<Node> {
    parse_as(Dialect::Own, source, report)
}

/// Reads a file of Ansible's, none of whose lines is shown. It may be empty, which gives nothing.
pub(crate) fn parse_ansible(source: Source, report: &Report) -> Option<Node> {
    parse_as(Dialect::Ansible, source.hidden(), report)
}

/// Reads a file that is to be imported, none of whose lines is shown.
pub(crate) fn parse_foreign(source: Source, report: &Report) -> Option<Node> {
    parse_as(Dialect::Foreign, source.hidden(), report)
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Own,
    /// Any value may have a tag. Such a value, as that of `!vault`, reads as an empty list.
    Ansible,
    /// Any value may have a tag. It reads as a block whose one key is the tag.
    Foreign,
}

/// Reads a file of any number of documents that is to be imported, none of whose lines is shown.
pub(crate) fn parse_stream(source: Source, report: &Report) -> Option<Vec<Node>> {
    documents(Dialect::Foreign, &Rc::new(source.hidden()), report)
}

/// Returns the documents that are not empty.
fn documents(dialect: Dialect, source: &Rc<Source>, report: &Report) -> Option<Vec<Node>> {
    let options = granit_parser::options! { emit_comments: false };
    let builder = Builder {
        parser: Parser::new_from_str_with_options(&source.text, options),
        source,
        dialect,
        report,
        anchors: HashMap::new(),
        nodes: 0,
    };
    let documents = builder.documents().map_err(|problem| report.error(|| *problem)).ok()?;
    Some(documents.into_iter().filter(|node| !node.is_null()).collect())
}

fn parse_as(dialect: Dialect, source: Source, report: &Report) -> Option<Node> {
    let source = Rc::new(source);
    let mut documents = documents(dialect, &source, report)?.into_iter();
    let first = documents.next();
    if first.is_none() && source.is_overlay {
        let place = Place { source: source.clone(), line: 1, column: 1 };
        return Some(Node { place, value: Value::Map(Rc::new([])) });
    }
    if first.is_none() && dialect != Dialect::Ansible {
        let hint = "write its settings, or name another file";
        report.error(|| Problem::new(&source.path, "the file is empty", hint));
    }
    if let Some(second) = documents.next() {
        let hint = "remove the `---` above, or give each document its own file";
        report.error(|| second.place.problem("a second document starts here", hint));
    }
    first
}

type Built<T> = Result<T, Box<Problem>>;

#[derive(Clone)]
struct Subtree {
    node: Node,
    /// How many levels of lists and maps it has.
    height: usize,
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    source: &'a Rc<Source>,
    dialect: Dialect,
    report: &'a Report,
    /// Each with its number of nodes.
    anchors: HashMap<usize, (Subtree, usize)>,
    nodes: usize,
}

impl<'a> Builder<'a> {
    fn documents(mut self) -> Built<Vec<Node>> {
        let mut documents = Vec::new();
        while let Some((event, span)) = self.next()? {
            if event.is_node() {
                documents.push(self.subtree(&event, &span, 0)?.node);
            }
        }
        Ok(documents)
    }

    fn next(&mut self) -> Built<Option<(Event<'a>, Span)>> {
        let next = self.parser.next_event().transpose();
        next.map_err(|error| syntax::explain(error.kind(), &self.place(error.marker())).into())
    }

    fn place(&self, marker: &Marker) -> Place {
        Place { source: self.source.clone(), line: marker.line(), column: marker.col() + 1 }
    }

    fn subtree(&mut self, event: &Event<'a>, span: &Span, depth: usize) -> Built<Subtree> {
        let place = self.place(&span.start);
        let is_opaque = self.check_tag(event, span);
        let nodes_before = self.nodes;
        let mut subtree = if let Some(id) = event.alias_id() {
            let (subtree, nodes) = self.anchors.get(&id).cloned().ok_or_else(|| {
                place.problem("this alias is inside its own anchor", "move it out of that block")
            })?;
            self.nodes += nodes;
            subtree
        } else if let Some((text, style)) = event.scalar() {
            self.nodes += 1 + text.len() / BYTES_PER_NODE;
            let plain = matches!(style, ScalarStyle::Plain { .. })
                && !event.tag().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
            // A missing value must not read as a typed `~`.
            let missing = matches!(style, ScalarStyle::Plain { implicit: true, .. });
            let value = Value::Scalar { text: if missing { "" } else { text }.into(), plain };
            Subtree { node: Node { place: place.clone(), value }, height: 0 }
        } else if depth < MAX_DEPTH {
            self.nodes += 1;
            self.collection(matches!(event, Event::MappingStart { .. }), place.clone(), depth)?
        } else {
            return Err(syntax::too_deep(&place).into());
        };
        if let Some(tag) = event.tag().filter(|_| is_opaque) {
            subtree.node.value = match self.dialect {
                Dialect::Foreign => {
                    let (key, place) = (tag.to_string().into(), place.clone());
                    Value::Map(Rc::new([Entry { key, place, node: subtree.node.clone() }]))
                }
                _ => Value::List(Rc::new([])),
            };
        }
        if depth + subtree.height > MAX_DEPTH {
            return Err(syntax::too_deep(&place).into());
        }
        if self.nodes > MAX_NODES {
            let message =
                format!("with its aliases expanded, the file has over {MAX_NODES} values");
            return Err(place.problem(&message, "use fewer aliases of large blocks").into());
        }
        if let Some(id) = event.anchor_id() {
            self.anchors.insert(id, (subtree.clone(), self.nodes - nodes_before));
        }
        Ok(subtree)
    }

    /// Says whether the tag hides the value's meaning.
    fn check_tag(&self, event: &Event<'a>, span: &Span) -> bool {
        let Some(tag) = event.tag() else { return false };
        let known = ["str", "int", "float", "bool", "null", "seq", "map", "merge"];
        if known.iter().any(|name| tag.is_yaml_core_schema_tag(name)) {
            return false;
        }
        if self.dialect != Dialect::Own {
            return tag.to_string() != "!unsafe";
        }
        let place = self.place(&span.tag_start().unwrap_or(span.start));
        let hint = "remove it, or quote a value that starts with `!`";
        self.report.error(|| place.problem("this YAML tag is not supported", hint));
        false
    }

    fn collection(&mut self, is_map: bool, place: Place, depth: usize) -> Built<Subtree> {
        let (mut children, mut height) = (Vec::new(), 1);
        while let Some((event, span)) = self.next()?.filter(|(event, _)| event.is_node()) {
            let child = self.subtree(&event, &span, depth + 1)?;
            height = height.max(child.height + 1);
            children.push(child.node);
        }
        let value =
            if is_map { Value::Map(self.entries(&children)) } else { Value::List(children.into()) };
        Ok(Subtree { node: Node { place, value }, height })
    }

    /// A map's own keys win over merged ones, and earlier merges over later ones.
    fn entries(&self, children: &[Node]) -> Rc<[Entry]> {
        let (mut entries, mut merged, mut lines) = (Vec::new(), Vec::new(), HashMap::new());
        for [key, node] in children.as_chunks().0 {
            let fail = |message: &str, hint| self.report.error(|| key.place.problem(message, hint));
            let Value::Scalar { text, .. } = &key.value else {
                fail("a key must be text", "quote a value that starts with `{` or `[`");
                continue;
            };
            if let Some(first) = lines.get(text) {
                let message = format!("{} is already set on line {first}", quote_key(text));
                fail(&message, "remove one of the two, or join them");
                continue;
            }
            lines.insert(text.clone(), key.place.line);
            if key.plain() != Some("<<") {
                let place = key.place.clone();
                entries.push(Entry { key: text.clone(), place, node: node.clone() });
                continue;
            }
            let maps =
                if let Value::List(maps) = &node.value { maps } else { slice::from_ref(node) };
            for map in maps {
                match &map.value {
                    Value::Map(more) => merged.extend(more.iter()),
                    _ => fail("`<<` merges only blocks", "write `<<: *NAME` or `<<: [*A, *B]`"),
                }
            }
        }
        merged.retain(|entry| lines.insert(entry.key.clone(), entry.place.line).is_none());
        entries.into_iter().chain(merged.into_iter().cloned()).collect()
    }
}
