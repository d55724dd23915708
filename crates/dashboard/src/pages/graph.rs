//! A group, from left to right: its routes, its members before what they need, and its volumes.

use std::collections::{BTreeMap, BTreeSet};

use cutover_backend::listed;
use cutover_spec::ServiceName;
use maud::{Markup, html};

use super::parts::Tone;
use crate::board::Outline;
use crate::site::View;
use crate::{Board, Summary};

const WIDTH: usize = 168;
const HEIGHT: usize = 46;
const ACROSS: usize = WIDTH + 56;
const DOWN: usize = HEIGHT + 16;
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
    fn new(outlines: &'a BTreeMap<&'a ServiceName, Outline>) -> Self {
        let mut pairs = BTreeSet::new();
        for (name, outline) in outlines {
            let member = Node::Member(name);
            let needs = || outline.needs.iter().filter_map(|need| outlines.get_key_value(need));
            let is_direct =
                |need: &ServiceName| needs().all(|(_, other)| !other.needs.contains(need));
            pairs.extend(
                needs().filter(|it| is_direct(it.0)).map(|it| (member, Node::Member(it.0))),
            );
            pairs.extend(outline.routes.iter().map(|route| (Node::Route(route), member)));
            pairs.extend(outline.volumes.iter().map(|volume| (member, Node::Volume(volume))));
        }
        let first = usize::from(pairs.iter().any(|(from, _)| matches!(from, Node::Route(_))));
        let mut depths: BTreeMap<_, _> =
            outlines.keys().map(|it| (Node::Member(it), first)).collect();
        // Members that were deployed from different files may need each other, so the rounds are counted.
        for _ in 0..=outlines.len() {
            for (from, to) in &pairs {
                let next = (*depths.entry(*from).or_default() + 1).min(outlines.len() + 1);
                let depth = depths.entry(*to).or_default();
                *depth = next.max(*depth);
            }
        }
        let mut edges = Vec::new();
        for (at, (from, to)) in pairs.into_iter().enumerate() {
            let bends: Vec<_> =
                (depths[&from] + 1..depths[&to]).map(|it| (Node::Bend(at, it), it)).collect();
            edges.push(
                [from]
                    .into_iter()
                    .chain(bends.iter().map(|it| it.0))
                    .chain([to])
                    .collect::<Vec<_>>(),
            );
            depths.extend(bends);
        }
        let mut columns = vec![Vec::new(); depths.values().max().map_or(0, |last| last + 1)];
        depths.into_iter().for_each(|(node, depth)| columns[depth].push(node));
        // Each node goes as near to those that lead to it as the others allow.
        for at in 1..columns.len() {
            let before = columns[at - 1].clone();
            columns[at].sort_by_cached_key(|node| {
                let steps =
                    edges.iter().flat_map(|edge| edge.windows(2)).filter(|step| step[1] == *node);
                let rows: Vec<_> =
                    steps.filter_map(|step| before.iter().position(|it| *it == step[0])).collect();
                (100 * rows.iter().sum::<usize>()).checked_div(rows.len()).unwrap_or(usize::MAX)
            });
        }
        Self { columns, edges }
    }

    fn corners(&self) -> BTreeMap<Node<'a>, (usize, usize)> {
        let rows = self.rows();
        let of = |(across, column): (usize, &Vec<Node<'a>>)| {
            let top = 2 + (rows - column.len()) * DOWN / 2;
            column
                .clone()
                .into_iter()
                .enumerate()
                .map(move |(down, it)| (it, (2 + across * ACROSS, top + down * DOWN)))
        };
        self.columns.iter().enumerate().flat_map(of).collect()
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
        let (middle, to) = (x.saturating_sub((ACROSS - WIDTH) / 2), to + HEIGHT / 2);
        path += &format!("C{middle} {from} {middle} {to} {} {to}", x.saturating_sub(8));
        path += &match step[1] {
            Node::Bend(..) => format!("H{}", x + WIDTH),
            _ => "h7l-7 -4m7 4l-7 4".to_owned(),
        };
    }
    path
}

fn short(text: &str) -> String {
    match text.char_indices().nth(MAX_LABEL) {
        Some(_) => text.chars().take(MAX_LABEL - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

fn shape((x, y): (usize, usize), radius: usize, name: &str, below: &str) -> Markup {
    html! {
        rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx=(radius) {}
        text .name x=(x + WIDTH / 2) y=(y + 20) { (short(name)) }
        text x=(x + WIDTH / 2) y=(y + 36) { (below) }
    }
}

fn in_words(name: &ServiceName, outline: &Outline) -> String {
    let parts = [
        ("routes", listed(&outline.routes)),
        ("needs", listed(&outline.needs)),
        ("volumes", listed(&outline.volumes)),
    ];
    let told = parts.iter().filter(|(_, list)| !list.is_empty());
    told.fold(name.to_string(), |text, (kind, list)| format!("{text}; {kind}: {list}"))
}

pub fn render(board: &Board, members: &[&Summary]) -> Markup {
    let outlines: BTreeMap<_, _> =
        members.iter().map(|it| (it.service, board.outline(it.service))).collect();
    let layout = Layout::new(&outlines);
    let corners = layout.corners();
    let width = (layout.columns.len() * ACROSS + WIDTH + 4).saturating_sub(ACROSS);
    html! {
        div .card.scroll.graph tabindex="0" role="region" aria-label="Routes, needs and volumes" {
            svg width=(width) height=((layout.rows() * DOWN + HEIGHT + 4).saturating_sub(DOWN)) {
                @for edge in &layout.edges {
                    @let is_need = matches!(edge[..], [Node::Member(_), .., Node::Member(_)]);
                    path .edge.need[is_need] d=(path(edge, &corners)) {}
                }
                @for (node, corner) in &corners {
                    @match node {
                        Node::Route(route) => g .route { title { (route) } (shape(*corner, HEIGHT / 2, if *route == "*" { "any name" } else { route }, "route")) },
                        Node::Volume(volume) => g .volume { title { (volume) } (shape(*corner, 0, volume, "volume")) },
                        Node::Member(name) => @if let Some(it) = members.iter().find(|it| it.service == *name) {
                            @let tone = Tone::from(it.standing);
                            @let count = if it.desired > 0 { format!(" {}/{}", it.live, it.desired) } else { String::new() };
                            a .member.(tone.class()) href=(View::Home.of(Some(name))) {
                                title { (in_words(name, &outlines[name])) }
                                (shape(*corner, 8, name.to_string().split_once('.').unwrap_or_default().1, &format!("{} {}{count}", tone.sign(), it.standing.words())))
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
        let name = |it: &str| format!("g.{it}.web").parse::<ServiceName>().unwrap();
        let names: Vec<_> = members.iter().map(|(it, _)| name(it)).collect();
        let outline = |needs: &[&str]| Outline {
            needs: needs.iter().map(|it| name(it)).collect(),
            ..Outline::default()
        };
        let outlines = names.iter().zip(members).map(|(name, it)| (name, outline(it.1))).collect();
        let layout = Layout::new(&outlines);
        (
            names.iter().map(|it| layout.corners()[&Node::Member(it)].0 / ACROSS).collect(),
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
