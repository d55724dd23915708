//! Turns the members of an import, and their group, into files.

use std::path::{Path, PathBuf};

use super::{Document, Files, Layout, Member, Yaml};
use crate::Result;
use crate::input::Place;
use crate::notes::Notes;

const MEMBERS: &str = "deploy";

pub(crate) struct Project {
    /// A lone service may do without a group.
    pub group: Option<String>,
    pub place: Place,
    pub members: Vec<Member>,
    pub bare_names: BareNames,
    /// The files that its secrets may have come from.
    pub originals: Vec<PathBuf>,
}

/// Which members had names on the network.
#[derive(PartialEq)]
pub(crate) enum BareNames {
    All,
    Accessories,
    /// Each member's document says so itself.
    AsSet,
}

impl Project {
    /// What `validate` would refuse is left out and listed.
    pub fn into_files(self, root: &Path, notes: &Notes) -> Result<Files> {
        let (mut layout, mut group) = (Layout::default(), Document::default());
        layout.originals = self.originals.into_iter().filter(|path| path.is_file()).collect();
        group.set("version", Yaml::bare(2), &self.place);
        let has_others = self.group.is_some() && self.members.len() > 1;
        for mut member in self.members {
            let is_named = self.bare_names == BareNames::All
                || (self.bare_names == BareNames::Accessories && member.is_accessory);
            if has_others && is_named {
                member.document.set("bare_name", Yaml::bare(true), &member.place);
            }
            let path = match self.group {
                Some(_) => Path::new(MEMBERS).join(format!("{}.yml", member.name)),
                None => PathBuf::from("deploy.yml"),
            };
            let mut entry = vec![("name", member.name.as_str().into())];
            entry.push(("file", Yaml::Sibling(path.clone())));
            entry.extend((!member.needs.is_empty()).then(|| ("needs", Yaml::list(&member.needs))));
            group.push("services", Yaml::Map(entry), &member.place);
            layout.add(path, member, root);
        }
        if let Some(name) = self.group {
            group.set("group", name, &self.place);
            layout.documents.push(("group.yml".into(), "group", group));
        }
        layout.check(notes)?;
        Ok(layout.files(root))
    }
}
