//! Reads, filters and follows the output of pods, with their secrets masked.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::future::ready;
use std::time::Duration;

use cutover_backend::{HostFailure, LineSink, LogRequest, OnHost, merge_by_time, not_deployed};
use cutover_logs::Pattern;
use cutover_logs::probes::is_passed_request;
use cutover_protocol::agent::{LogFilter, Since};
use cutover_protocol::status::LogLine;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Redactor, ReplicaName, Revision, Selector};
use futures_util::stream::{self, LocalBoxStream, SelectAll};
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
const REOPEN_DELAY: Duration = Duration::from_secs(3);
const PROBE_AGENT: &str = "kube-probe/";

/// A container that has run.
struct Source {
    pod: String,
    container: String,
    name: ReplicaName,
    revision: Option<Revision>,
    /// Its pod's place among the service's, from the oldest. A job's has none.
    index: Option<u32>,
    probed_paths: Vec<String>,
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

fn probed_paths(pod: &Pod) -> Vec<String> {
    let mut paths = Vec::new();
    for container in pod.json["spec"]["containers"].as_array().into_iter().flatten() {
        for probe in ["readinessProbe", "livenessProbe", "startupProbe"] {
            paths.extend(container[probe]["httpGet"]["path"].as_str().map(str::to_owned));
        }
    }
    paths
}

async fn sources(api: &Api, selector: &Selector) -> Result<Vec<Source>, Failure> {
    let (mut sources, mut counts) = (Vec::new(), HashMap::new());
    for pod in Pod::all(api, names::REVISION).await? {
        let Some(service) = pod.owner().filter(|owner| selector.matches(owner)) else { continue };
        let secret = pod.revision().map(|revision| names::of_revision(&service, &revision));
        let secret = secret
            .filter(|name| pod.is_terminating() && pod.json["spec"].to_string().contains(name));
        let index = (!pod.is_job() && !pod.is_terminating() && !pod.has_ended()).then(|| {
            let count = counts.entry(service.clone()).or_insert(0_u32);
            *count += 1;
            *count
        });
        for container in pod.containers() {
            let Some(run_id) = container.container_id.clone() else { continue };
            sources.push(Source {
                pod: pod.name().to_owned(),
                container: container.name.clone(),
                name: pod.name_of(container),
                revision: pod.revision(),
                index,
                probed_paths: probed_paths(&pod),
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

pub struct Logs<'a> {
    api: &'a Api,
    host: &'a Host,
    selector: &'a Selector,
    request: &'a LogRequest,
    since: Option<Timestamp>,
    pattern: Option<Pattern>,
    /// The time of each container's last line so far.
    seen: RefCell<BTreeMap<ReplicaName, Timestamp>>,
    /// Pods that are followed already may have secrets that are stored no longer.
    masks: RefCell<Vec<Redactor>>,
}

impl<'a> Logs<'a> {
    pub async fn read(
        cluster: &'a Cluster,
        selector: &'a Selector,
        request: &'a LogRequest,
        each: LineSink<'_, LogLine>,
    ) -> Result<(), Failure> {
        let api = cluster.api().await?;
        let (mut sources, secrets) =
            tokio::try_join!(sources(api, selector), StoredSecrets::fetch(api, selector))?;
        sources.retain(|source| source.is_masked_by(&secrets));
        if sources.is_empty() && status::statuses(cluster, selector, &[]).await?.is_empty() {
            return Err(not_deployed(selector));
        }
        let pattern = request.filter.grep.as_deref().map(str::parse::<Pattern>).transpose();
        let logs = Self {
            api,
            host: &cluster.host,
            selector,
            request,
            since: request.filter.since.map(|since| since.time(Timestamp::now())),
            pattern: pattern.map_err(|why| Failure::new(Code::Usage, why))?,
            seen: RefCell::default(),
            masks: RefCell::new(vec![secrets.redactor]),
        };
        let send = |value| each(Ok(OnHost { host: logs.host.clone(), value }));
        sources.retain(|source| logs.selects(source));
        let streams = stream::iter(sources).map(|source| logs.recent(source));
        let streams = streams.buffered(PARALLEL_READS).try_collect::<Vec<_>>().await?;
        merge_by_time(streams, |line: &LogLine| line.time, send).await;
        if request.follows { logs.follow(send).await } else { Ok(()) }
    }

    fn selects(&self, source: &Source) -> bool {
        let LogFilter { revision, replica, .. } = &self.request.filter;
        (revision.is_none() || *revision == source.revision)
            && (replica.is_none() || *replica == source.index)
    }

    /// The lines that pass, and are later than those seen. `query` has more for the API server.
    async fn open(
        &self,
        source: Source,
        mut query: Vec<String>,
    ) -> Result<LocalBoxStream<'_, LogLine>, Failure> {
        let after = self.seen.borrow().get(&source.name).copied().max(self.since);
        query.extend(after.map(|time| format!("sinceTime={:.0}", time.max(Timestamp::UNIX_EPOCH))));
        let lines = self.api.log(&source.pod, &source.container, &query.join("&")).await?;
        Ok(lines.filter_map(move |line| ready(self.pass(&source, after, &line))).boxed_local())
    }

    fn pass(&self, source: &Source, after: Option<Timestamp>, stamped: &str) -> Option<LogLine> {
        let line = read(&source.name, stamped).filter(|line| Some(line.time) > after)?;
        self.seen.borrow_mut().insert(line.replica.clone(), line.time);
        let text = self.masks.borrow().iter().fold(line.text, |text, mask| mask.apply(text));
        let is_probe = |path: &String| is_passed_request(&text, path, PROBE_AGENT);
        let passes = (self.request.filter.probes || !source.probed_paths.iter().any(is_probe))
            && self.pattern.as_ref().is_none_or(|pattern| pattern.matches(text.as_bytes()));
        passes.then_some(LogLine { text, ..line })
    }

    async fn recent(&self, source: Source) -> Result<LocalBoxStream<'_, LogLine>, Failure> {
        let Some(tail) = self.request.tail else { return self.open(source, Vec::new()).await };
        let hides_probes = !self.request.filter.probes && !source.probed_paths.is_empty();
        let mut query = Vec::new();
        if tail == 0 || (self.pattern.is_none() && !hides_probes) {
            // One line is read even where none is wanted, to know where to go on from.
            query.push(format!("tailLines={}", tail.max(1)));
        }
        let (mut lines, mut last) = (self.open(source, query).await?, VecDeque::new());
        while let Some(line) = lines.next().await {
            last.push_back(line);
            if last.len() > tail as usize {
                last.pop_front();
            }
        }
        Ok(stream::iter(last).boxed_local())
    }

    /// Ends only with a failure.
    async fn follow(&self, send: impl Fn(LogLine)) -> Result<(), Failure> {
        let (api, selector) = (self.api, self.selector);
        let (mut open, mut runs) = (HashSet::new(), HashMap::new());
        let (mut streams, mut poll) = (SelectAll::new(), tokio::time::interval(POLL_INTERVAL));
        loop {
            tokio::select! {
                _ = poll.tick() => {
                    let mut fresh = with_retries(|| sources(api, selector)).await?;
                    // The server ends a stream when the log is rotated, so one that runs is opened again.
                    fresh.retain(|source| {
                        self.selects(source)
                            && !open.contains(&source.name)
                            && (source.is_running || runs.get(&source.name) != Some(&source.run_id))
                    });
                    if !fresh.is_empty() {
                        let fetched = StoredSecrets::fetch(api, selector).await?;
                        fresh.retain(|source| source.is_masked_by(&fetched));
                        if !self.masks.borrow().contains(&fetched.redactor) {
                            self.masks.borrow_mut().push(fetched.redactor);
                        }
                    }
                    for source in fresh {
                        let (name, run_id) = (source.name.clone(), source.run_id.clone());
                        let Ok(lines) = self.open(source, vec!["follow=true".to_owned()]).await else { continue };
                        runs.insert(name.clone(), run_id);
                        open.insert(name.clone());
                        streams.push(lines.map(Ok).chain(stream::iter([Err(name)])));
                    }
                }
                Some(next) = streams.next() => match next {
                    Ok(line) => send(line),
                    Err(ended) => drop(open.remove(&ended)),
                },
            }
        }
    }
}

/// Follows through any failure, from the last `tail` lines of each container.
pub async fn watch(
    cluster: &Cluster,
    selector: &Selector,
    tail: u32,
    report: LineSink<'_, LogLine>,
) -> ! {
    let seen = Cell::new(None);
    let forward = |news: Result<OnHost<LogLine>, &HostFailure>| {
        seen.set(seen.get().max(news.as_ref().ok().map(|line| line.value.time)));
        report(news);
    };
    loop {
        let filter = LogFilter { since: seen.get().map(Since::Time), ..LogFilter::default() };
        let request = LogRequest { filter, tail: Some(tail), follows: true };
        if let Err(failure) = Logs::read(cluster, selector, &request, &forward).await
            && failure.code != Code::NotDeployed
        {
            report(Err(&HostFailure::new(&cluster.host, failure)));
        }
        tokio::time::sleep(REOPEN_DELAY).await;
    }
}
