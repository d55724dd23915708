//! Each page is a frame that stays, and a live part that is rendered again and again.

mod chart;
mod confirm;
mod feeds;
mod graph;
mod history;
mod overview;
mod parts;
mod rollout;
mod service;

use cutover_spec::ServiceName;
use maud::{DOCTYPE, Markup, html};

pub use self::parts::clock;
use crate::change::{Choices, Verb};
use crate::site::{Address, Fields, Site, View};

pub fn whole(site: &Site, address: &Address, query: &Fields) -> String {
    frame(site, address, html! { div #live { (live(site, address, query)) } })
}

pub fn live(site: &Site, Address { service, view }: &Address, query: &Fields) -> Markup {
    let (board, service) = (&*site.settings.board.look(), service.as_ref());
    html! {
        @if let Some(service) = service { (service::heading(site, board, service, *view)) }
        @match (view, service) {
            (View::History, _) => (history::render(board, service)),
            (View::Logs, _) => (feeds::logs(site, service, query)),
            (View::Events, _) => (feeds::events(board, service, query)),
            (View::Rollout, Some(service)) => (rollout::render(site, board, service, query)),
            (_, Some(service)) => (service::render(board, service, query)),
            (_, None) => (overview::render(board)),
        }
    }
}

/// It is not live: what is confirmed must not change under the user's hand.
pub fn confirmation(
    site: &Site,
    service: &ServiceName,
    verb: Verb,
    choices: &Choices,
    problem: Option<&str>,
) -> String {
    let address = Address { service: Some(service.clone()), view: View::Confirm(verb) };
    frame(site, &address, confirm::render(service, verb, choices, problem))
}

pub fn not_found(site: &Site) -> String {
    let body =
        html! { section .empty { h1 { "No such page" } p { a href="/" { "To the overview" } } } };
    frame(site, &Address { service: None, view: View::Rollout }, body)
}

/// What a request without the session key gets. It holds no data, and its script fetches the page.
pub fn loader() -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            (head("cutover"))
            body aria-busy="true" {
                noscript { "The dashboard needs JavaScript." }
                main #locked hidden {
                    section .empty {
                        p { "Open the last address that " code { "cutover ui" } " has printed. Each works once." }
                    }
                }
            }
        }
    };
    page.into_string()
}

fn head(title: &str) -> Markup {
    html! {
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta name="color-scheme" content="light dark";
            title { (title) }
            link rel="stylesheet" href="/app.css";
            link rel="icon" href="/icon.svg";
            script type="module" src="/app.js" {}
        }
    }
}

fn frame(site: &Site, Address { service, view }: &Address, body: Markup) -> String {
    let tabs = [
        (View::Home, "Overview"),
        (View::History, "History"),
        (View::Logs, "Logs"),
        (View::Events, "Events"),
    ];
    let tab = tabs.iter().find(|(tab, _)| tab == view).map_or("", |(_, name)| name);
    let subject = service.as_ref().map_or(tab.to_owned(), ToString::to_string);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            (head(&format!("{subject} · {} · cutover", site.settings.label)))
            body {
                a .skip href="#main" { "Skip to the content" }
                header .top {
                    a .brand href="/" { img src="/icon.svg" alt="" width="20" height="20"; "cutover" }
                    span .label { (site.settings.label) }
                    @if site.settings.commands.is_none() { span .label { "read-only" } }
                    nav aria-label="All services" {
                        @for (tab, name) in tabs {
                            a href=(tab.of(None)) aria-current=[(service.is_none() && tab == *view).then_some("page")] { (name) }
                        }
                    }
                }
                p #offline .unstarted role="alert" hidden[matches!(view, View::Confirm(_)) || (service.is_none() && *view == View::Rollout)] {
                    "This page no longer updates, and may be out of date. Is " code { "cutover ui" } " still running?"
                }
                main #main tabindex="-1" { (body) }
            }
        }
    };
    page.into_string()
}
