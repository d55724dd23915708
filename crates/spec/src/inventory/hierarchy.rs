//! Works out which groups each host is in, and whose variables win.

use indexmap::IndexSet;

use super::listing::{ListedGroup, Listing, MAX_MEMBERSHIPS, too_large};
use super::variables::{PRIORITY, Value};
use super::{ALL, UNGROUPED};
use crate::Problem;

type Checked<T> = Result<T, Box<Problem>>;

pub(super) struct Hierarchy {
    /// For each host, its groups and their ancestors, by depth, then priority, then name.
    pub groups_of_hosts: Vec<Vec<usize>>,
}

impl Hierarchy {
    /// Also fills the groups `all` and `ungrouped`.
    pub fn of(listing: &mut Listing) -> Checked<Self> {
        adopt_orphans(listing);
        let depths = depths(listing)?;
        let mut ranks = Vec::new();
        for ((name, group), depth) in listing.groups.iter().zip(depths) {
            ranks.push((depth, priority(group)?, name));
        }
        let mut groups_of_hosts = Vec::new();
        let mut memberships = 0;
        for host in listing.hosts.values() {
            let mut groups: IndexSet<usize> = host.groups.iter().copied().collect();
            let mut next = 0;
            while let Some(&group) = groups.get_index(next) {
                let parents = &listing.groups[group].parents;
                groups.extend(parents.iter().map(|(parent, _)| parent));
                memberships += parents.len();
                next += 1;
            }
            if memberships > MAX_MEMBERSHIPS {
                let invalid = too_large();
                return Err(listing.problem(host.line, &invalid.problem, &invalid.hint).into());
            }
            groups.sort_by_key(|group| ranks[*group]);
            groups_of_hosts.push(groups.into_iter().collect());
        }
        Ok(Self { groups_of_hosts })
    }
}

fn adopt_orphans(listing: &mut Listing) {
    for group in UNGROUPED..listing.groups.len() {
        if listing.groups[group].parents.is_empty() {
            listing.add_child(ALL, group, 0);
        }
    }
    for host in 0..listing.hosts.len() {
        if listing.hosts[host].groups.iter().all(|group| [ALL, UNGROUPED].contains(group)) {
            listing.join(UNGROUPED, host);
        } else {
            listing.hosts[host].groups.retain(|group| *group != UNGROUPED);
        }
    }
    let hosts = &listing.hosts;
    listing.groups[UNGROUPED].members.hosts.retain(|host| hosts[*host].groups.contains(&UNGROUPED));
}

/// The longest way from `all` to each group.
fn depths(listing: &Listing) -> Checked<Vec<usize>> {
    let groups = &listing.groups;
    let mut waiting: Vec<_> = groups.values().map(|group| group.parents.len()).collect();
    let mut depths = vec![0; groups.len()];
    let mut ready = if waiting[ALL] == 0 { vec![ALL] } else { Vec::new() };
    while let Some(group) = ready.pop() {
        for &child in &groups[group].members.children {
            depths[child] = depths[child].max(depths[group] + 1);
            waiting[child] -= 1;
            if waiting[child] == 0 {
                ready.push(child);
            }
        }
    }
    match waiting.iter().position(|parents| *parents > 0) {
        Some(stuck) => Err(cycle_above(stuck, &waiting, listing).into()),
        None => Ok(depths),
    }
}

/// A group that still waits has a parent that does too, so the way up ends in a cycle.
fn cycle_above(mut group: usize, waiting: &[usize], listing: &Listing) -> Problem {
    let (mut way, mut lines) = (IndexSet::new(), Vec::new());
    while way.insert(group) {
        let mut parents = listing.groups[group].parents.iter();
        let Some(&(parent, line)) = parents.find(|(parent, _)| waiting[*parent] > 0) else { break };
        lines.push(line);
        group = parent;
    }
    let start = way.get_index_of(&group).unwrap_or_default();
    let cycle = way.iter().skip(start).chain([&group]);
    let mut names: Vec<_> = cycle.map(|group| listing.name_of(*group)).collect();
    names.reverse();
    let message = format!("a group is its own child: {}", names.join(" -> "));
    let line = lines.into_iter().skip(start).max().unwrap_or(1);
    listing.problem(line, &message, "take one of them out of its parent's children")
}

fn priority(group: &ListedGroup) -> Checked<i64> {
    let Some(variable) = group.variables.get(&[PRIORITY]) else { return Ok(1) };
    if let Value::Text(text) = &variable.value
        && let Ok(priority) = text.parse()
    {
        return Ok(priority);
    }
    Err(variable.problem("is not a whole number", "write one, such as 10").into())
}
