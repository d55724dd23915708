//! Renders a group as a graph, from left to right: routes, members, what they need, and volumes.

use std::collections::{BTreeMap, BTreeSet};

use cutover_backend::listed;
use cutover_spec::ServiceName;
use maud::{Markup, html};

use super::components::Tone;
use crate::fleet_state::ServiceInfo;
use crate::site::View;
use crate::{FleetState, Summary};

const WIDTH: usize = 168;
const HEIGHT: usize = 46;
const COLUMN_STEP: usize = WIDTH + 56;
const ROW_STEP: usize = HEIGHT + 16;
const MAX_LABEL: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Node<'a> {
    Route(&'a str),
    Member(&'a ServiceName),
    Volume(&'a str),
    /// Where an edge crosses a column, so that it runs behind no other node.
    Bend(usize, usize),
}

/// The columns of nodes, and the nodes that each edge passes.
struct Layout<'a> {
    columns: Vec<Vec<Node<'a>>>,
    edges: Vec<Vec<Node<'a>>>,
}

impl<'a> Layout<'a> {
    fn new(infos: &'a BTreeMap<&'a ServiceName, ServiceInfo>) -> Self {
        let mut pairs = BTreeSet::new();
        for (name, info) in infos {
            let member = Node::Member(name);
            let needs = || info.needs.iter().filter_map(|need| infos.get_key_value(need));
            for (need, _) in needs() {
                // A need that follows from another is not drawn.
                if needs().all(|(_, other)| !other.needs.contains(need)) {
                    pairs.insert((member, Node::Member(need)));
                }
            }
            pairs.extend(info.routes.iter().map(|route| (Node::Route(route), member)));
            pairs.extend(info.volumes.iter().map(|volume| (member, Node::Volume(volume))));
        }
        let first = usize::from(pairs.iter().any(|(from, _)| matches!(from, Node::Route(_))));
        let mut depths: BTreeMap<_, _> =
            infos.keys().map(|name| (Node::Member(name), first)).collect();
        // Members from different files may need each other, so the rounds are limited.
        for _ in 0..=infos.len() {
            for (from, to) in &pairs {
                let next = (*depths.entry(*from).or_default() + 1).min(infos.len() + 1);
                let depth = depths.entry(*to).or_default();
                *depth = next.max(*depth);
            }
        }
        let mut edges = Vec::new();
        for (at, (from, to)) in pairs.into_iter().enumerate() {
            let mut edge = vec![from];
            for depth in depths[&from] + 1..depths[&to] {
                edge.push(Node::Bend(at, depth));
                depths.insert(Node::Bend(at, depth), depth);
            }
            edge.push(to);
            edges.push(edge);
        }
        let mut columns = vec![Vec::new(); depths.values().max().map_or(0, |last| last + 1)];
        for (node, depth) in depths {
            columns[depth].push(node);
        }
        // Each node goes as near to those that lead to it as the others allow.
        for at in 1..columns.len() {
            let before = columns[at - 1].clone();
            columns[at].sort_by_cached_key(|node| {
                let steps =
                    edges.iter().flat_map(|edge| edge.windows(2)).filter(|step| step[1] == *node);
                let rows: Vec<_> = steps
                    .filter_map(|step| before.iter().position(|other| *other == step[0]))
                    .collect();
                (100 * rows.iter().sum::<usize>()).checked_div(rows.len()).unwrap_or(usize::MAX)
            });
        }
        Self { columns, edges }
    }

    fn corners(&self) -> BTreeMap<Node<'a>, (usize, usize)> {
        let mut corners = BTreeMap::new();
        for (across, column) in self.columns.iter().enumerate() {
            let top = 2 + (self.rows() - column.len()) * ROW_STEP / 2;
            for (down, node) in column.iter().enumerate() {
                corners.insert(*node, (2 + across * COLUMN_STEP, top + down * ROW_STEP));
            }
        }
        corners
    }

    fn rows(&self) -> usize {
        self.columns.iter().map(Vec::len).max().unwrap_or(0)
    }
}

fn path(edge: &[Node], corners: &BTreeMap<Node, (usize, usize)>) -> String {
    let ((x, y), mut path) = (corners[&edge[0]], String::new());
    path += &format!("M{} {}", x + WIDTH, y + HEIGHT / 2);
    for step in edge.windows(2) {
        let (from, (x, to)) = (corners[&step[0]].1 + HEIGHT / 2, corners[&step[1]]);
        let (middle, to) = (x.saturating_sub((COLUMN_STEP - WIDTH) / 2), to + HEIGHT / 2);
        path += &format!("C{middle} {from} {middle} {to} {} {to}", x.saturating_sub(8));
        path += &match step[1] {
            Node::Bend(..) => format!("H{}", x + WIDTH),
            _ => "h7l-7 -4m7 4l-7 4".to_owned(),
        };
    }
    path
}

fn truncate(text: &str) -> String {
    match text.char_indices().nth(MAX_LABEL) {
        Some(_) => text.chars().take(MAX_LABEL - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

fn shape((x, y): (usize, usize), radius: usize, name: &str, below: &str) -> Markup {
    html! {
        rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx=(radius) {}
        text .name x=(x + WIDTH / 2) y=(y + 20) { (truncate(name)) }
        text x=(x + WIDTH / 2) y=(y + 36) { (below) }
    }
}

fn tooltip(name: &ServiceName, info: &ServiceInfo) -> String {
    let parts = [
        ("routes", listed(&info.routes)),
        ("needs", listed(&info.needs)),
        ("volumes", listed(&info.volumes)),
    ];
    let filled = parts.iter().filter(|(_, list)| !list.is_empty());
    filled.fold(name.to_string(), |text, (kind, list)| format!("{text}; {kind}: {list}"))
}

pub fn render(fleet: &FleetState, members: &[&Summary]) -> Markup {
    let infos: BTreeMap<_, _> =
        members.iter().map(|member| (member.service, fleet.info(member.service))).collect();
    let layout = Layout::new(&infos);
    let corners = layout.corners();
    let width = (layout.columns.len() * COLUMN_STEP + WIDTH + 4).saturating_sub(COLUMN_STEP);
    html! {
        div .card.scroll.graph tabindex="0" role="region" aria-label="Routes, needs and volumes" {
            svg width=(width) height=((layout.rows() * ROW_STEP + HEIGHT + 4).saturating_sub(ROW_STEP)) {
                @for edge in &layout.edges {
                    @let is_need = matches!(edge[..], [Node::Member(_), .., Node::Member(_)]);
                    path .edge.need[is_need] d=(path(edge, &corners)) {}
                }
                @for (node, corner) in &corners {
                    @match node {
                        Node::Route(route) => g .route { title { (route) } (shape(*corner, HEIGHT / 2, if *route == "*" { "any name" } else { route }, "route")) },
                        Node::Volume(volume) => g .volume { title { (volume) } (shape(*corner, 0, volume, "volume")) },
                        Node::Member(name) => @if let Some(member) = members.iter().find(|member| member.service == *name) {
                            @let tone = Tone::from(member.health);
                            @let count = if member.desired > 0 { format!(" {}/{}", member.live, member.desired) } else { String::new() };
                            a .member.(tone.class()) href=(View::Home.of(Some(name))) {
                                title { (tooltip(name, &infos[name])) }
                                (shape(*corner, 8, name.to_string().split_once('.').unwrap_or_default().1, &format!("{} {}{count}", tone.sign(), member.health.label())))
                            }
                        },
                        Node::Bend(..) => {},
                    }
                }
            }
            p .dim { "A thick arrow leads from a member to one that it needs." }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depths(members: &[(&str, &[&str])]) -> (Vec<usize>, usize) {
        let name = |truncate: &str| format!("g.{truncate}.web").parse::<ServiceName>().unwrap();
        let names: Vec<_> = members.iter().map(|(truncate, _)| name(truncate)).collect();
        let info = |needs: &[&str]| ServiceInfo {
            needs: needs.iter().map(|need| name(need)).collect(),
            ..ServiceInfo::default()
        };
        let infos =
            names.iter().zip(members).map(|(name, member)| (name, info(member.1))).collect();
        let layout = Layout::new(&infos);
        (
            names
                .iter()
                .map(|name| layout.corners()[&Node::Member(name)].0 / COLUMN_STEP)
                .collect(),
            layout.edges.len(),
        )
    }

    #[test]
    fn a_member_stands_before_what_it_needs_and_no_need_is_drawn_twice() {
        assert_eq!(
            depths(&[("web", &["api", "db"]), ("api", &["db"]), ("db", &[])]),
            (vec![0, 1, 2], 2)
        );
    }

    #[test]
    fn members_that_need_each_other_are_drawn() {
        assert_eq!(depths(&[("a", &["b"]), ("b", &["a"])]).1, 2);
    }
}
