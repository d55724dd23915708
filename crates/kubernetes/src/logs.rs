//! The output of pods, with its secrets masked.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use cutover_backend::{Error, HostFailure, LineSink, LineStream, OnHost, Partial, not_deployed};
use cutover_protocol::Failure;
use cutover_protocol::report::LogLine;
use cutover_spec::{Host, Redactor, ReplicaName, Selector};
use futures_util::stream::{self, SelectAll};
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;

use crate::api::{Api, Kind};
use crate::follow::patiently;
use crate::pods::Pod;
use crate::{Cluster, names, release};

/// How often a follower looks for containers that have started.
const LOOKOUT: Duration = Duration::from_millis(500);
const AT_ONCE: usize = 8;

/// The secrets of all that is stored of some services.
pub struct Masks {
    pub redactor: Redactor,
    secrets: HashSet<String>,
}

impl Masks {
    pub async fn fetch(api: &Api, selector: &Selector) -> Result<Self, Failure> {
        let mut secrets = api.list(Kind::Secret, names::GROUP).await?;
        secrets.retain(|it| names::owner(it).is_some_and(|it| selector.matches(&it)));
        let values: Vec<_> = secrets.iter().flat_map(release::values).collect();
        let names = secrets.iter().map(|it| names::name(it).to_owned());
        Ok(Self { redactor: Redactor::new(values.iter()), secrets: names.collect() })
    }

    /// A pod that is leaving may outlast its Secret, and what it has said can then not be masked.
    fn cover(&self, source: &Source) -> bool {
        source.fading_secret.as_ref().is_none_or(|it| self.secrets.contains(it))
    }
}

/// A container that has run.
#[derive(Clone)]
struct Source {
    pod: String,
    container: String,
    name: ReplicaName,
    /// Its revision's, where its pod is leaving and has any.
    fading_secret: Option<String>,
}

/// Each with what tells its present run from the next, and whether that goes on.
async fn sources(api: &Api, selector: &Selector) -> Result<Vec<(Source, String, bool)>, Failure> {
    let mut sources = Vec::new();
    for pod in Pod::all(api, names::REVISION).await? {
        let Some(service) = names::owner(&pod.0).filter(|it| selector.matches(it)) else {
            continue;
        };
        let secret = pod.revision().map(|revision| names::of_revision(&service, &revision));
        let fading_secret =
            secret.filter(|it| pod.is_leaving() && pod.0["spec"].to_string().contains(it));
        for container in pod.containers() {
            let Some(run) = container.status["containerID"].as_str() else { continue };
            let name = pod.name_of(container.name());
            let source = Source {
                pod: pod.name().to_owned(),
                container: container.name().to_owned(),
                name,
                fading_secret: fading_secret.clone(),
            };
            sources.push((source, run.to_owned(), container.started().is_some()));
        }
    }
    Ok(sources)
}

fn read(replica: &ReplicaName, stamped: &str) -> Option<LogLine> {
    let (time, text) = stamped.split_once(' ').unwrap_or((stamped, ""));
    Some(LogLine { time: time.parse().ok()?, replica: replica.clone(), text: text.to_owned() })
}

pub struct Logs {
    api: Api,
    host: Host,
    selector: Selector,
    recent: Partial<OnHost<LogLine>>,
    /// The time of each container's last line so far.
    seen: BTreeMap<ReplicaName, Timestamp>,
}

impl Logs {
    pub async fn open(cluster: &Cluster, selector: &Selector, tail: u32) -> Result<Self, Failure> {
        let api = cluster.api().await?;
        let (mut sources, masks) =
            tokio::try_join!(sources(api, selector), Masks::fetch(api, selector))?;
        sources.retain(|(it, ..)| masks.cover(it));
        if sources.is_empty() && cluster.statuses(selector, &[]).await?.is_empty() {
            return Err(not_deployed(selector));
        }
        // One line is read even where none is wanted, to know where to go on from.
        let query = &format!("tailLines={}", tail.max(1));
        let logs = stream::iter(sources).map(|(it, ..)| async move {
            let lines = api.log(&it.pod, &it.container, query).await?;
            Ok::<Vec<_>, Failure>(
                lines.filter_map(async |line| read(&it.name, &line)).collect().await,
            )
        });
        let mut lines = logs.buffered(AT_ONCE).try_concat().await?;
        lines.sort_by_key(|line| line.time);
        let seen = lines.iter().map(|line| (line.replica.clone(), line.time)).collect();
        let lines = lines
            .into_iter()
            .filter(|_| tail > 0)
            .map(|it| LogLine { text: masks.redactor.apply(it.text), ..it });
        let (host, selector) = (cluster.host.clone(), selector.clone());
        Ok(Self { api: api.clone(), host, selector, recent: cluster.tag(lines), seen })
    }

    async fn go_on(
        &self,
        each: LineSink<'_, LogLine>,
    ) -> Result<std::convert::Infallible, Failure> {
        let (api, selector) = (&self.api, &self.selector);
        let (mut seen, mut open, mut runs) = (self.seen.clone(), HashSet::new(), HashMap::new());
        let (mut streams, mut lookout) = (SelectAll::new(), tokio::time::interval(LOOKOUT));
        // Pods that are followed already may have secrets that are stored no longer.
        let mut masks: Vec<Redactor> = Vec::new();
        loop {
            tokio::select! {
                _ = lookout.tick() => {
                    let mut fresh = patiently(|| sources(api, selector)).await?;
                    // The server ends a stream when the log is rotated, so one that runs is opened again.
                    fresh.retain(|(it, run, is_running)| !open.contains(&it.name) && (*is_running || runs.get(&it.name) != Some(run)));
                    if !fresh.is_empty() {
                        let fetched = Masks::fetch(api, selector).await?;
                        fresh.retain(|(it, ..)| fetched.cover(it));
                        masks.extend(Some(fetched.redactor).filter(|it| !masks.contains(it)));
                    }
                    for (source, run, _) in fresh {
                        let since = seen.get(&source.name).map(|it| format!("&sinceTime={it:.0}")).unwrap_or_default();
                        let Ok(lines) = api.log(&source.pod, &source.container, &format!("follow=true{since}")).await else { continue };
                        runs.insert(source.name.clone(), run);
                        open.insert(source.name.clone());
                        let (name, after) = (source.name.clone(), seen.get(&source.name).copied());
                        let lines = lines.filter_map(move |line| std::future::ready(read(&name, &line).filter(|it| Some(it.time) > after)));
                        streams.push(lines.map(Ok).chain(stream::iter([Err(source.name)])));
                    }
                }
                Some(next) = streams.next() => match next {
                    Ok(line) => {
                        seen.insert(line.replica.clone(), line.time);
                        let value = LogLine { text: masks.iter().fold(line.text, |text, it| it.apply(text)), ..line };
                        each(Ok(OnHost { host: self.host.clone(), value }));
                    }
                    Err(ended) => drop(open.remove(&ended)),
                },
            }
        }
    }
}

#[async_trait(?Send)]
impl LineStream<LogLine> for Logs {
    fn recent(&self) -> &Partial<OnHost<LogLine>> {
        &self.recent
    }

    async fn follow(&self, each: LineSink<'_, LogLine>) -> Error {
        let Err(failure) = self.go_on(each).await;
        HostFailure::new(&self.host, failure).into()
    }
}
