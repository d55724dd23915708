//! The changes that a page offers. The command line carries them out.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use cutover_backend::SecretChoice;
use cutover_protocol::report::{Health, ServiceStatus};
use cutover_spec::{MAX_REPLICAS, Revision, ServiceName};
use jiff::Timestamp;

use crate::{Board, Live};

const MAX_LINES: usize = 300;

#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    RollBack(Revision, Option<SecretChoice>),
    Promote,
    Abort,
    Scale(u32),
    Restart,
}

/// Takes each line of progress.
pub type Teller = Arc<dyn Fn(String) + Send + Sync>;

#[async_trait(?Send)]
pub trait Commands {
    /// Why this service cannot be changed from here, if it cannot.
    fn refusal(&self, service: &ServiceName) -> Option<&'static str>;

    /// Gives the command's exit code.
    async fn run(&self, service: &ServiceName, order: Order, tell: Teller) -> u8;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verb {
    Promote,
    Abort,
    RollBack,
    Scale,
    Restart,
}

impl Verb {
    pub const ALL: [Self; 5] =
        [Self::Promote, Self::Abort, Self::RollBack, Self::Scale, Self::Restart];

    /// The command's name.
    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn label(self) -> String {
        format!("{self:?}").replace("RollBack", "Roll back")
    }
}

/// What can be done to a service as it is now.
pub struct Choices {
    pub running: Option<Revision>,
    /// What a rollback can return to.
    pub kept: Vec<Revision>,
    /// The one that `rollback` would choose, where all hosts agree on it.
    pub usual: Option<Revision>,
    /// The keys in which an accessory's file differs from it.
    pub differences: Vec<String>,
    pub held: Option<Revision>,
    /// As `scale` counts them. None where it has no count to set.
    pub replicas: Option<u32>,
    pub is_total: bool,
    is_running: bool,
}

impl Choices {
    pub fn of(board: &Board, service: &ServiceName) -> Self {
        let statuses: Vec<_> = board.presences_of(service).iter().map(|it| it.status).collect();
        let first = statuses.iter().find(|it| it.is_deployed);
        // Where hosts are mixed, the revision that some still run is the one to return to.
        let mut kept: Vec<Revision> = Vec::new();
        for revision in statuses.iter().flat_map(|it| &it.kept) {
            let has_it = |it: &&ServiceStatus| {
                it.kept.contains(revision) || it.revision.as_ref() == Some(revision)
            };
            if statuses.iter().all(has_it) && !kept.contains(revision) {
                kept.push(revision.clone());
            }
        }
        let is_fixed = |it: &&&ServiceStatus| {
            service.is_accessory()
                || it.is_singleton
                || it.next_run.is_some()
                || it.pool.as_ref().is_some_and(|pool| !pool.is_spread())
        };
        Self {
            running: first.and_then(|it| it.revision.clone()),
            usual: first
                .and_then(|it| it.previous.clone())
                .filter(|usual| statuses.iter().all(|it| it.previous.as_ref() == Some(usual))),
            differences: first.map(|it| it.differences.clone()).unwrap_or_default(),
            kept,
            held: statuses.iter().find_map(|it| Some(it.hold.as_ref()?.revision.clone())),
            replicas: first.filter(|it| !is_fixed(it)).map(|it| it.counts().0),
            is_total: board.is_cluster || first.is_some_and(|it| it.spread().is_some()),
            is_running: first.is_some_and(|it| it.health != Health::Stopped),
        }
    }

    pub fn offers(&self, verb: Verb) -> bool {
        match verb {
            Verb::Promote | Verb::Abort => self.held.is_some(),
            Verb::RollBack => !self.kept.is_empty(),
            Verb::Scale => self.replicas.is_some() && self.held.is_none(),
            Verb::Restart => self.is_running && self.held.is_none(),
        }
    }

    /// What the user confirms. An order for another state than the present one is refused.
    pub fn state(&self) -> String {
        let name = |revision: &Option<Revision>| {
            revision.as_ref().map(Revision::to_string).unwrap_or_default()
        };
        format!("{}/{}", name(&self.running), name(&self.held))
    }

    pub fn order(&self, verb: Verb, form: &BTreeMap<String, String>) -> Result<Order, String> {
        let field = |name: &str| form.get(name).map_or("", |value| value.trim());
        if !self.offers(verb) || field("state") != self.state() {
            return Err(
                "The service has changed meanwhile. Nothing was done; look again.".to_owned()
            );
        }
        let secrets = match field("secrets") {
            "current" => Some(SecretChoice::Current),
            "old" => Some(SecretChoice::Old),
            _ => None,
        };
        match verb {
            Verb::Promote => Ok(Order::Promote),
            Verb::Abort => Ok(Order::Abort),
            Verb::Restart => Ok(Order::Restart),
            Verb::RollBack => (self.kept.iter().find(|it| it.to_string() == field("to")))
                .map(|revision| Order::RollBack(revision.clone(), secrets))
                .ok_or_else(|| "Choose one of the revisions that are kept.".to_owned()),
            Verb::Scale => (field("replicas").parse().ok().filter(|count| *count <= MAX_REPLICAS))
                .map(Order::Scale)
                .ok_or_else(|| {
                    format!("Give a whole number of replicas, from 0 to {MAX_REPLICAS}.")
                }),
        }
    }
}

/// The last command that a page started on a service.
pub struct Job {
    pub verb: Verb,
    pub lines: VecDeque<String>,
    /// With its exit code. None while it runs.
    pub ended: Option<(Timestamp, u8)>,
}

impl Job {
    /// It goes on whatever becomes of the page.
    pub fn start(
        commands: Rc<dyn Commands>,
        service: ServiceName,
        verb: Verb,
        order: Order,
    ) -> Arc<Live<Self>> {
        let job = Arc::new(Live::new(Self { verb, lines: VecDeque::new(), ended: None }));
        let (told, ended) = (job.clone(), job.clone());
        let tell: Teller = Arc::new(move |line| {
            told.amend(|job| {
                job.lines.push_back(line);
                job.lines.drain(..job.lines.len().saturating_sub(MAX_LINES));
            });
        });
        tokio::task::spawn_local(async move {
            let exit_code = commands.run(&service, order, tell).await;
            ended.amend(|job| job.ended = Some((Timestamp::now(), exit_code)));
        });
        job
    }
}
