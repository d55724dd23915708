//! Holds what the pages are rendered from, and maps paths to pages.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use cutover_backend::Backend;
use cutover_spec::{Selector, ServiceName};

use crate::actions::{Commands, Job, Verb};
use crate::log_tail::LogTails;
use crate::{FleetState, Live};

pub struct Settings {
    pub fleet: Rc<Live<FleetState>>,
    pub backend: Rc<dyn Backend>,
    pub selector: Selector,
    /// None for a dashboard that only reads.
    pub commands: Option<Rc<dyn Commands>>,
    /// Tells this dashboard from another, such as that of staging.
    pub label: String,
}

pub struct Site {
    pub settings: Settings,
    pub tails: LogTails,
    pub jobs: RefCell<BTreeMap<ServiceName, Arc<Live<Job>>>>,
}

/// The fields of a query or a form.
pub type Fields = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq)]
pub enum View {
    /// The overview, or a service's charts and replicas.
    Home,
    Rollout,
    History,
    Logs,
    Events,
    Confirm(Verb),
}

#[derive(Clone)]
pub struct Page {
    /// `None` for all services.
    pub service: Option<ServiceName>,
    pub view: View,
}

impl View {
    fn word(self) -> String {
        match self {
            Self::Home => String::new(),
            Self::Rollout => "rollout".to_owned(),
            Self::History => "history".to_owned(),
            Self::Logs => "logs".to_owned(),
            Self::Events => "events".to_owned(),
            Self::Confirm(verb) => verb.word(),
        }
    }

    /// The page's path. A service's name needs no escaping.
    pub fn of(self, service: Option<&ServiceName>) -> String {
        let base = service.map(|service| format!("/services/{service}")).unwrap_or_default();
        format!("{base}/{}", self.word())
    }
}

impl Page {
    pub fn parse(path: &str) -> Option<Self> {
        let mut views = vec![View::Home, View::History, View::Logs, View::Events];
        let (service, word) = match path.strip_prefix("/services/") {
            None => (None, path.strip_prefix('/')?),
            Some(rest) => {
                views.extend(Verb::ALL.map(View::Confirm).into_iter().chain([View::Rollout]));
                let (name, word) = rest.split_once('/').unwrap_or((rest, ""));
                (Some(name.parse().ok()?), word)
            }
        };
        Some(Self { service, view: views.into_iter().find(|view| view.word() == word)? })
    }
}

impl Site {
    pub fn new(settings: Settings) -> Self {
        Self { settings, tails: LogTails::default(), jobs: RefCell::default() }
    }

    /// The error says why the service cannot be changed from here.
    pub fn commands_for(&self, service: &ServiceName) -> Result<&Rc<dyn Commands>, &'static str> {
        let commands = self.settings.commands.as_ref().ok_or("This dashboard is read-only.")?;
        commands.refusal(service).map_or(Ok(commands), Err)
    }

    pub fn is_busy_with(&self, service: &ServiceName) -> bool {
        self.jobs.borrow().get(service).is_some_and(|job| job.read().ended.is_none())
    }
}
