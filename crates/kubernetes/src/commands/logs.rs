//! Reads and follows the output of pods, with their secrets masked.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use cutover_backend::{Error, HostFailure, LineSink, LineStream, OnHost, Partial, not_deployed};
use cutover_protocol::Failure;
use cutover_protocol::status::LogLine;
use cutover_spec::{Host, Redactor, ReplicaName, Selector};
use futures_util::stream::{self, SelectAll};
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;

use super::status;
use crate::api::{Api, with_retries};
use crate::cluster::Cluster;
use crate::names;
use crate::resources::Pod;
use crate::state::StoredSecrets;

/// How often `--follow` looks for containers that have started.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const PARALLEL_READS: usize = 8;

/// A container that has run.
struct Source {
    pod: String,
    container: String,
    name: ReplicaName,
    /// Differs from one run to the next.
    run_id: String,
    is_running: bool,
    /// The Secret that it reads, where its pod is terminating.
    secret: Option<String>,
}

impl Source {
    /// A terminating pod may outlast its Secret, and its output can then not be masked.
    fn is_masked_by(&self, secrets: &StoredSecrets) -> bool {
        self.secret.as_ref().is_none_or(|name| secrets.names.contains(name))
    }
}

async fn sources(api: &Api, selector: &Selector) -> Result<Vec<Source>, Failure> {
    let mut sources = Vec::new();
    for pod in Pod::all(api, names::REVISION).await? {
        let Some(service) = pod.owner().filter(|owner| selector.matches(owner)) else { continue };
        let secret = pod.revision().map(|revision| names::of_revision(&service, &revision));
        let secret = secret
            .filter(|name| pod.is_terminating() && pod.json["spec"].to_string().contains(name));
        for container in pod.containers() {
            let Some(run_id) = container.container_id.clone() else { continue };
            sources.push(Source {
                pod: pod.name().to_owned(),
                container: container.name.clone(),
                name: pod.name_of(container),
                run_id,
                is_running: container.started().is_some(),
                secret: secret.clone(),
            });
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
        let (mut sources, secrets) =
            tokio::try_join!(sources(api, selector), StoredSecrets::fetch(api, selector))?;
        sources.retain(|source| source.is_masked_by(&secrets));
        if sources.is_empty() && status::statuses(cluster, selector, &[]).await?.is_empty() {
            return Err(not_deployed(selector));
        }
        // One line is read even where none is wanted, to know where to go on from.
        let query = &format!("tailLines={}", tail.max(1));
        let logs = stream::iter(sources).map(|source| async move {
            let lines = api.log(&source.pod, &source.container, query).await?;
            let lines = lines.filter_map(async |line| read(&source.name, &line));
            Ok::<Vec<_>, Failure>(lines.collect().await)
        });
        let mut lines = logs.buffered(PARALLEL_READS).try_concat().await?;
        lines.sort_by_key(|line| line.time);
        let seen = lines.iter().map(|line| (line.replica.clone(), line.time)).collect();
        if tail == 0 {
            lines.clear();
        }
        let lines = lines
            .into_iter()
            .map(|line| LogLine { text: secrets.redactor.apply(line.text), ..line });
        let (host, selector) = (cluster.host.clone(), selector.clone());
        Ok(Self { api: api.clone(), host, selector, recent: cluster.answers(lines), seen })
    }

    async fn stream_lines(
        &self,
        each: LineSink<'_, LogLine>,
    ) -> Result<std::convert::Infallible, Failure> {
        let (api, selector) = (&self.api, &self.selector);
        let (mut seen, mut open, mut runs) = (self.seen.clone(), HashSet::new(), HashMap::new());
        let (mut streams, mut poll) = (SelectAll::new(), tokio::time::interval(POLL_INTERVAL));
        // Pods that are followed already may have secrets that are stored no longer.
        let mut masks: Vec<Redactor> = Vec::new();
        loop {
            tokio::select! {
                _ = poll.tick() => {
                    let mut fresh = with_retries(|| sources(api, selector)).await?;
                    // The server ends a stream when the log is rotated, so one that runs is opened again.
                    fresh.retain(|source| {
                        !open.contains(&source.name) && (source.is_running || runs.get(&source.name) != Some(&source.run_id))
                    });
                    if !fresh.is_empty() {
                        let fetched = StoredSecrets::fetch(api, selector).await?;
                        fresh.retain(|source| source.is_masked_by(&fetched));
                        masks.extend(Some(fetched.redactor).filter(|mask| !masks.contains(mask)));
                    }
                    for source in fresh {
                        let since = seen.get(&source.name).map(|time| format!("&sinceTime={time:.0}")).unwrap_or_default();
                        let Ok(lines) = api.log(&source.pod, &source.container, &format!("follow=true{since}")).await else { continue };
                        runs.insert(source.name.clone(), source.run_id);
                        open.insert(source.name.clone());
                        let (name, after) = (source.name.clone(), seen.get(&source.name).copied());
                        let lines = lines.filter_map(move |line| std::future::ready(read(&name, &line).filter(|line| Some(line.time) > after)));
                        streams.push(lines.map(Ok).chain(stream::iter([Err(source.name)])));
                    }
                }
                Some(next) = streams.next() => match next {
                    Ok(line) => {
                        seen.insert(line.replica.clone(), line.time);
                        let value = LogLine { text: masks.iter().fold(line.text, |text, mask| mask.apply(text)), ..line };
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
        let Err(failure) = self.stream_lines(each).await;
        HostFailure::new(&self.host, failure).into()
    }
}
