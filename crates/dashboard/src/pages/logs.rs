//! Renders the logs and the events, filtered, with the newest at the bottom.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use cutover_backend::OnHost;
use cutover_spec::{Host, Selector, ServiceName};
use jiff::Timestamp;
use maud::{Markup, html};

use super::components::time_tag;
use crate::FleetState;
use crate::site::{Fields, Site};

const MAX_SHOWN: usize = 400;

struct Row<'a> {
    /// Lets the page keep a line in place, with any selection in it, as others come and go.
    key: u64,
    time: Timestamp,
    host: &'a Host,
    subject: String,
    kind: &'a str,
    text: &'a str,
}

/// Words that a line must contain or, after a `-`, must not. Case is ignored.
struct Filter(Vec<(bool, String)>);

impl Filter {
    fn new(text: &str) -> Self {
        let term = |word: &str| match word.strip_prefix('-').filter(|rest| !rest.is_empty()) {
            Some(rest) => (false, rest.to_lowercase()),
            None => (true, word.to_lowercase()),
        };
        Self(text.split_whitespace().take(20).map(term).collect())
    }

    fn passes(&self, Row { host, subject, kind, text, .. }: &Row) -> bool {
        let line = format!("{host} {subject} {kind} {text}").to_lowercase();
        self.0.iter().all(|(is_wanted, word)| line.contains(word) == *is_wanted)
    }
}

pub fn logs(site: &Site, service: Option<&ServiceName>, query: &Fields) -> Markup {
    let selector = service.map_or_else(|| site.settings.selector.clone(), Selector::from);
    let tail = site.tails.of(&site.settings.backend, selector);
    let tail = tail.borrow();
    let rows = tail.lines.iter().rev().map(|((time, key), OnHost { host, value })| Row {
        key: *key,
        time: *time,
        host,
        subject: value.replica.to_string(),
        kind: "",
        text: &value.text,
    });
    html! {
        (render("Logs", service, query, rows))
        @for (host, why) in tail.failures() { p .why { "The logs of " (host) " cannot be read: " (why) } }
    }
}

pub fn events(fleet: &FleetState, service: Option<&ServiceName>, query: &Fields) -> Markup {
    let mut events: Vec<_> = fleet.events().collect();
    events.retain(|(_, event)| service.is_none() || event.service.as_ref() == service);
    events.sort_by_key(|(_, event)| event.time);
    let rows = events.into_iter().rev().map(|(host, event)| {
        let subject = event.replica.as_ref().map(ToString::to_string);
        let subject =
            subject.or(event.service.as_ref().map(ToString::to_string)).unwrap_or_default();
        let identity = (host, event.time, &subject, &event.message);
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one(identity);
        Row { key, time: event.time, host, subject, kind: &event.kind, text: &event.message }
    });
    render("Events", service, query, rows)
}

/// `rows` has the newest first.
fn render<'a>(
    title: &str,
    service: Option<&ServiceName>,
    query: &Fields,
    rows: impl Iterator<Item = Row<'a>>,
) -> Markup {
    let words = query.get("q").map_or("", String::as_str);
    let filter = Filter::new(words);
    let rows: Vec<_> = rows.filter(|row| filter.passes(row)).take(MAX_SHOWN).collect();
    let prefix = service.map(|service| format!("{service}.")).unwrap_or_default();
    html! {
        @if service.is_none() { h1 #title { (title) } }
        form #filter .filter role="search" {
            label for="q" { "Filter" }
            input #q name="q" type="search" value=(words) maxlength="200" autocomplete="off" placeholder="words to find, or -word to hide";
        }
        div #lines .card.tail.lines tabindex="0" role="region" aria-label=(title) {
            ol {
                @for Row { key, time, host, subject, kind, text } in rows.iter().rev() {
                    li id={ "line-" (key) } {
                        span .dim { (time_tag(*time, "%b %-d %H:%M:%S")) " " (host) " " (subject.strip_prefix(&prefix).unwrap_or(subject)) } " "
                        @if !kind.is_empty() { b .bad[["exited", "unready", "lost"].contains(kind)] { (kind) } " " }
                        span .message { (text) }
                    }
                }
                @if rows.is_empty() {
                    li #no-line .dim { @if words.trim().is_empty() { "Nothing yet. New lines appear here." } @else { "No recent line matches the filter." } }
                }
            }
        }
    }
}
