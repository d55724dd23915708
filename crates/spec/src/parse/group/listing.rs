//! Reads group.yml itself: the group's name, and each member's file and `needs`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::file_kind::is_group_file;
use super::order;
use crate::parse::layers::{self, Layered};
use crate::parse::service;
use crate::problem::Report;
use crate::source::Source;
use crate::yaml::{self, Block, Field, Node, Place, Reader, Shape, Vocabulary, key, nearest};
use crate::{
    Environment, Group, Invalid, MAX_MEMBERS, Membership, Options, ServiceName, ShortName,
};

#[rustfmt::skip]
pub(crate) const VOCABULARY: Vocabulary = Vocabulary {
    blocks: &[
        ("", &[
            key("version", Shape::Count(1, 2), "The format of the file: 2."),
            key("group", Shape::Name, "The first part of every member's name.").required(),
            key("services", Shape::List(&Shape::Block("services")),
                "The members, in the order of their install.").required(),
        ]),
        ("services", &[
            key("name", Shape::Name, "What needs calls this member.").required(),
            key("file", Shape::Path, "The file of a service or an accessory.").required(),
            key("needs", Shape::List(&Shape::Name), "Members that are installed before it."),
        ]),
    ],
    unsupported: &[],
};

/// The content of group.yml. What could not be read is `None` or left out, and has been reported.
pub(super) struct Listing {
    pub layered: Layered,
    pub group: Group,
    pub entries: Vec<Entry>,
    /// Indexes of `entries`, in install order.
    pub order: Vec<usize>,
}

pub(super) struct Entry {
    pub name: Option<ShortName>,
    pub file: Option<MemberFile>,
    /// Indexes of other entries.
    pub needs: Vec<usize>,
}

pub(super) struct MemberFile {
    pub path: PathBuf,
    /// There is none if the file does not exist.
    pub canonical: Option<PathBuf>,
    /// Where the group file names it.
    pub place: Place,
}

impl Entry {
    /// Reads the member's file, with its bases and overlays.
    pub fn read_file(&self, options: &Options, report: &Report) -> Option<Layered> {
        let file = self.file.as_ref()?;
        let root = yaml::parse(file.open(report)?, report)?;
        if is_group_file(&root) {
            let message =
                format!("{} is a group's file, and groups do not nest", file.path.display());
            report.error(|| file.place.problem(&message, "list the file of each service"));
            return None;
        }
        service::layered(&root, options, report)
    }
}

impl MemberFile {
    pub fn open(&self, report: &Report) -> Option<Source> {
        self.place.open("`services.file`", &self.path, report)
    }
}

impl Listing {
    pub fn read(root: &Node, environment: Option<&Environment>, report: &Report) -> Option<Self> {
        let reader = Reader { report, vocabulary: &VOCABULARY };
        let layered = layers::of_group(root, environment, reader)?;
        let file = reader.root(&layered.root).block("")?;
        version(&file);
        let parse = |text: &str| parse_group(text)?.in_environment(environment);
        let group = file.parse_required("group", "add `group: NAME`", parse);
        let blocks = blocks(&file)?;
        let mut entries = Vec::new();
        for block in &blocks {
            let (name, file) = (name(block, &entries), member_file(block, &entries));
            entries.push(Entry { name, file, needs: Vec::new() });
        }
        let names: Vec<_> =
            blocks.iter().map(|block| block.get("name").and_then(Field::scalar)).collect();
        for (entry, block) in entries.iter_mut().zip(&blocks) {
            entry.needs = needs(block, &names);
        }
        let needs: Vec<_> = entries.iter().map(|entry| entry.needs.as_slice()).collect();
        let order = order::sort(&needs, |cycle| {
            let path: Vec<_> = cycle.iter().filter_map(|&index| names[index]).collect();
            let message = format!("`needs` goes in a circle: {}", path.join(" -> ").escape_debug());
            blocks[cycle[0]].refuse("needs", &message, "remove one of these needs");
        });
        Some(Self { layered, group: group.unwrap_or_else(Group::unknown), entries, order })
    }

    /// The index of the entry for a file, given by its canonical path.
    pub fn index_of(&self, member: &Path) -> Option<usize> {
        let is_member = |file: &MemberFile| file.canonical.as_deref() == Some(member);
        self.entries.iter().position(|entry| entry.file.as_ref().is_some_and(is_member))
    }

    /// `names` has the full name of each entry.
    pub fn membership(&self, index: usize, names: &[ServiceName]) -> Membership {
        let (mut needed, mut pending) = (BTreeSet::new(), vec![index]);
        while let Some(next) = pending.pop() {
            pending.extend(self.entries[next].needs.iter().filter(|need| needed.insert(**need)));
        }
        Membership {
            declared: names.iter().map(|name| name.service.clone()).collect(),
            needs: needed.into_iter().map(|need| names[need].clone()).collect(),
        }
    }
}

/// Version 1 has the same keys, and may leave its number out.
fn version(file: &Block) {
    match file.get("version") {
        Some(field) if field.scalar() == Some("1") => {
            field.warn("version 1 is read as version 2", "write `version: 2`");
        }
        Some(field) => _ = field.choice(&[("2", ())]),
        None => {
            file.field.warn("with no `version`, the file is read as version 2", "add `version: 2`")
        }
    }
}

fn parse_group(text: &str) -> Result<Group, Invalid> {
    if text.eq_ignore_ascii_case(Group::default().as_str()) {
        let problem = format!("`{text}` is the group of every service that is in no group file");
        return Err(Invalid::new(problem, "choose another name"));
    }
    text.parse()
}

fn blocks<'a>(file: &Block<'a>) -> Option<Vec<Block<'a>>> {
    let hint = "list the members, each as `- {name: web, file: web/deploy.yml}`";
    let field = file.require("services", hint)?;
    let items = field.items();
    if items.is_empty() {
        field.error("`services` is empty", hint);
    } else if items.len() > MAX_MEMBERS {
        let message = format!("{} members are listed", items.len());
        field.error(&message, &format!("list at most {MAX_MEMBERS}"));
        return None;
    }
    Some(items.iter().filter_map(|item| item.block("services")).collect())
}

fn name(block: &Block, earlier: &[Entry]) -> Option<ShortName> {
    let field = block.require("name", "add `name: NAME`, by which `needs` refers to it")?;
    let name = field.parse(str::parse)?;
    if earlier.iter().any(|entry| entry.name.as_ref() == Some(&name)) {
        field.error(&format!("two members are named `{name}`"), "rename one of the two");
    }
    Some(name)
}

fn member_file(block: &Block, earlier: &[Entry]) -> Option<MemberFile> {
    let field = block.require("file", "add the path of its file, as in `file: web/deploy.yml`")?;
    let path = field.typed_path()?;
    let canonical = path.canonicalize().ok();
    let mut earlier = earlier.iter().filter_map(|entry| entry.file.as_ref());
    if canonical.is_some() && earlier.any(|file| file.canonical == canonical) {
        field.error(&format!("{} is listed twice", path.display()), "remove one of the two");
        return None;
    }
    Some(MemberFile { path, canonical, place: field.place() })
}

fn needs(block: &Block, names: &[Option<&str>]) -> Vec<usize> {
    let find = |text: &str| {
        names.iter().position(|name| *name == Some(text)).ok_or_else(|| {
            let names: Vec<_> = names.iter().flatten().copied().collect();
            let hint = match nearest(text, &names) {
                _ if text.contains([',', ' ']) => "write several as a list, as in `[a, b]`".into(),
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("use one of: {}", names.join(", ")),
            };
            Invalid::new(format!("no member is named `{}`", text.escape_debug()), hint)
        })
    };
    let items = block.items("needs");
    let mut seen = BTreeSet::new();
    items.iter().filter_map(|item| item.parse(find)).filter(|need| seen.insert(*need)).collect()
}
