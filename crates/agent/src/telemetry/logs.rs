//! Reads and follows the logs of replicas, with their secrets masked.

use std::collections::HashMap;
use std::time::Duration;

use cutover_protocol::agent::{Follow, Logs};
use cutover_protocol::status::LogLine;
use cutover_runtime::LogSpan;
use cutover_spec::ReplicaName;
use futures_util::StreamExt;
use futures_util::stream::{self, SelectAll};
use jiff::Timestamp;

use crate::rpc::responder::Responder;
use crate::service::{Service, Services};

/// How often a follower looks for replicas that have started.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Each replica, sidecar, `init` container and scheduled job, with the start of its latest run.
fn containers(service: &Service) -> Vec<(ReplicaName, Option<Timestamp>)> {
    let state = service.state();
    let mut all = state.runs();
    for replica in state.replicas.iter() {
        let extras =
            state.release_of(replica).into_iter().flat_map(|own| own.template.extra_containers());
        all.extend(extras.map(|extra| (extra.name_in(&replica.planned.name), replica.history.run)));
    }
    all
}

/// Sends the last lines, and gives the time up to which they go.
pub async fn recent(services: &Services, call: &Logs, responder: &Responder) -> Timestamp {
    let until = Timestamp::now();
    for service in services.select(&call.selector) {
        for (name, _) in containers(&service) {
            let mut lines = service.logs(&name, LogSpan::Last(call.tail));
            while let Some(line) = lines.next().await.filter(|line| line.time <= until) {
                responder.send(line).await;
            }
        }
    }
    until
}

enum Read {
    Line(LogLine),
    End(ReplicaName),
}

struct Followed {
    /// The start of the run that was last opened.
    run: Option<Timestamp>,
    seen: Timestamp,
    is_open: bool,
}

pub async fn follow(services: &Services, call: &Follow, responder: &Responder) -> ! {
    let mut followed: HashMap<ReplicaName, Followed> = HashMap::new();
    let mut streams = SelectAll::new();
    let mut poll = tokio::time::interval(POLL_INTERVAL);
    loop {
        tokio::select! {
            _ = poll.tick() => {
                for service in services.select(&call.selector) {
                    for (name, run) in containers(&service) {
                        let fresh = Followed { run: None, seen: call.after, is_open: false };
                        let state = followed.entry(name.clone()).or_insert(fresh);
                        if !state.is_open && state.run != run {
                            (state.run, state.is_open) = (run, true);
                            let lines = service.logs(&name, LogSpan::Follow(state.seen)).map(Read::Line);
                            streams.push(lines.chain(stream::iter([Read::End(name)])));
                        }
                    }
                }
            }
            Some(read) = streams.next() => match read {
                Read::Line(line) => {
                    followed.entry(line.replica.clone()).and_modify(|state| state.seen = state.seen.max(line.time));
                    responder.send(line).await;
                }
                Read::End(name) => drop(followed.entry(name).and_modify(|state| state.is_open = false)),
            },
        }
    }
}
