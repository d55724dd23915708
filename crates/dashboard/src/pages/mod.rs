//! Renders each page as a fixed frame around a live part, which is rendered again on each change.

mod chart;
mod components;
mod confirm;
mod graph;
mod history;
mod logs;
mod overview;
mod rollout;
mod service;

use cutover_spec::ServiceName;
use maud::{DOCTYPE, Markup, html};

pub use self::components::local_time;
use crate::actions::{Choices, Verb};
use crate::site::{Fields, Page, Site, View};

pub fn full(site: &Site, page: &Page, query: &Fields) -> String {
    frame(site, page, html! { div #live { (live(site, page, query)) } })
}

pub fn live(site: &Site, Page { service, view }: &Page, query: &Fields) -> Markup {
    let (fleet, service) = (&*site.settings.fleet.read(), service.as_ref());
    html! {
        @if let Some(service) = service { (service::heading(site, fleet, service, *view)) }
        @match (view, service) {
            (View::History, _) => (history::render(fleet, service)),
            (View::Logs, _) => (logs::logs(site, service, query)),
            (View::Events, _) => (logs::events(fleet, service, query)),
            (View::Rollout, Some(service)) => (rollout::render(site, fleet, service, query)),
            (_, Some(service)) => (service::render(fleet, service, query)),
            (_, None) => (overview::render(fleet)),
        }
    }
}

/// It is not live, because what is being confirmed must not change.
pub fn confirmation(
    site: &Site,
    service: &ServiceName,
    verb: Verb,
    choices: &Choices,
    problem: Option<&str>,
) -> String {
    let page = Page { service: Some(service.clone()), view: View::Confirm(verb) };
    frame(site, &page, confirm::render(service, verb, choices, problem))
}

pub fn not_found(site: &Site) -> String {
    let body =
        html! { section .empty { h1 { "No such page" } p { a href="/" { "To the overview" } } } };
    frame(site, &Page { service: None, view: View::Rollout }, body)
}

/// What a request without the session key gets. It holds no data, and its script fetches the page.
pub fn loader() -> String {
    let body = html! {
        body aria-busy="true" {
            noscript { "The dashboard needs JavaScript." }
            main #locked hidden {
                section .empty {
                    p { "Open the last address that " code { "cutover ui" } " has printed. Each works once." }
                }
            }
        }
    };
    document("cutover", body)
}

fn document(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) }
                link rel="stylesheet" href="/app.css";
                link rel="icon" href="/icon.svg";
                script type="module" src="/app.js" {}
            }
            (body)
        }
    };
    page.into_string()
}

fn frame(site: &Site, Page { service, view }: &Page, body: Markup) -> String {
    let tabs = [
        (View::Home, "Overview"),
        (View::History, "History"),
        (View::Logs, "Logs"),
        (View::Events, "Events"),
    ];
    let tab = tabs.iter().find(|(tab, _)| tab == view).map_or("", |(_, name)| name);
    let subject = service.as_ref().map_or(tab.to_owned(), ToString::to_string);
    let body = html! {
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
    };
    document(&format!("{subject} · {} · cutover", site.settings.label), body)
}
