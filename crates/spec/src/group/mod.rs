//! group.yml and its members' files, read into a [`GroupFile`].

mod clashes;
mod listing;
mod order;
mod search;

use std::path::PathBuf;

pub(crate) use listing::VOCABULARY;
use listing::{Entry, Listing};
pub(crate) use search::{candidates, find};

use crate::layers::Layered;
use crate::problem::Report;
use crate::yaml::{self, Node};
use crate::{Group, GroupMember, Options, Service, ShortName, deploy};

/// The most members that one group may have.
pub const MAX_MEMBERS: usize = 100;

#[derive(Debug, Clone, PartialEq)]
pub struct GroupFile {
    pub name: Group,
    /// The absolute path of the file's folder.
    pub folder: PathBuf,
    /// In install order: each after those that it needs, and otherwise as listed.
    pub members: Vec<Member>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    /// What the group file calls it, which need not be its `service`.
    pub name: ShortName,
    /// The members that it needs directly, by their `name`.
    pub needs: Vec<ShortName>,
    pub service: Service,
}

/// A `service` that is no single value is rather a slip for `services`.
pub(crate) fn is_service_file(root: &Node) -> bool {
    root.get("service").and_then(Node::text).is_some()
        || (root.get("extends").is_some() && root.get("group").or(root.get("services")).is_none())
}

/// A Compose file has `services` too, but as a block.
pub(crate) fn is_group_file(root: &Node) -> bool {
    !is_service_file(root)
        && (root.get("group").is_some() || root.get("services").is_some_and(Node::is_list))
}

/// Also gives the trees that it was read from: the group's own, and each member's as listed.
pub(crate) fn read(
    root: &Node,
    options: &Options,
    report: &Report,
) -> Option<(GroupFile, Layered, Vec<Layered>)> {
    let listing = Listing::read(root, options.environment.as_ref(), report)?;
    let files: Vec<_> = listing.entries.iter().map(|it| member(it, options, report)).collect();
    let read =
        |file: &Option<Layered>| deploy::read(file.as_ref()?, &listing.group, options, report);
    let services: Vec<_> = files.iter().map(read).collect();
    let names: Vec<_> = services.iter().map(|it| it.as_ref().map(|it| it.name.clone())).collect();
    clashes::check_names(&listing, &names, report);
    clashes::check_volumes(&listing, &services, report);
    clashes::check_hosts(&listing, &services, report);
    clashes::check_clusters(&listing, &services, report);
    clashes::check_engines(&listing, &services, report);
    clashes::check_routes(&listing, &services, report);
    search::warn_if_hidden(&root.place.source.path, &listing, report);

    let names: Vec<_> = names.into_iter().collect::<Option<_>>()?;
    let group_members = GroupMember::across_hosts(services.iter().flatten());
    let member = |&index: &usize| {
        let entry = &listing.entries[index];
        let needs = entry.needs.iter().map(|&need| listing.entries[need].name.clone());
        let membership = listing.membership(index, &names);
        Some(Member {
            name: entry.name.clone()?,
            needs: needs.collect::<Option<_>>()?,
            service: Service { membership, ..services[index].clone()? }.among(&group_members),
        })
    };
    let members = listing.order.iter().map(member).collect::<Option<_>>()?;
    let group =
        GroupFile { name: listing.group, folder: root.place.source.folder.clone(), members };
    Some((group, listing.layered, files.into_iter().flatten().collect()))
}

fn member(entry: &Entry, options: &Options, report: &Report) -> Option<Layered> {
    let file = entry.file.as_ref()?;
    let root = yaml::parse(file.open(report)?, report)?;
    if is_group_file(&root) {
        let message = format!("{} is a group's file, and groups do not nest", file.path.display());
        report.error(|| file.place.problem(&message, "list the file of each service"));
        return None;
    }
    deploy::layered(&root, options, report)
}
