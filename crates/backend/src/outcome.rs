//! The results of commands: what was deployed or removed, and the merged history.

use std::collections::BTreeMap;

use cutover_plan::analysis::{RevisionStats, Verdict};
use cutover_plan::rollout::Outcome;
use cutover_protocol::status::HistoryEntry;
use cutover_spec::{Host, Revision, ServiceName, TrafficShare};
use serde::Serialize;

use crate::OnHost;

/// A change that is live on all hosts.
#[derive(Debug, Clone, Serialize)]
pub struct Deployed {
    pub service: ServiceName,
    /// An accessory has none.
    pub revision: Option<Revision>,
    pub changed: bool,
    pub hosts: Vec<HostChange>,
    /// How each verified step ended.
    pub verification: Vec<AnalysisResult>,
    /// What became of each host, in a rollout with batches or steps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub report: Vec<HostReport>,
    /// Present where the revision is held, and not live.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview_token: Option<String>,
    /// The count in the file that the revision came from, as it was before this change.
    #[serde(skip)]
    pub declared: u32,
    #[serde(skip)]
    pub is_spread: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct HostChange {
    pub host: Host,
    pub previous: Option<Revision>,
    pub replicas: u32,
}

#[derive(Debug, Clone, Serialize)]
pub struct HostReport {
    pub host: Host,
    /// What it runs now, as far as is known.
    pub revision: Option<Revision>,
    pub outcome: Outcome,
    /// From the start of its turn to the end.
    pub seconds: Option<f64>,
}

/// How one step ended.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct AnalysisResult {
    #[serde(serialize_with = "as_percent")]
    pub share: TrafficShare,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub new: RevisionStats,
    pub old: RevisionStats,
}

fn as_percent<S: serde::Serializer>(
    share: &TrafficShare,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(f64::from(share.0) / 100.0)
}

#[derive(Debug, Clone, Serialize)]
pub struct Removed {
    pub host: Host,
    pub service: ServiceName,
}

/// One command, with the hosts on which it ended the same way.
#[derive(Debug, Clone, Serialize)]
pub struct HistoryRecord {
    pub service: ServiceName,
    #[serde(flatten)]
    pub entry: HistoryEntry,
    pub hosts: Vec<Host>,
}

impl HistoryRecord {
    /// The histories of several hosts as one, oldest first. Each host's must be in its stored order,
    /// which is kept whatever the times say.
    pub fn merge(answers: Vec<OnHost<(ServiceName, HistoryEntry)>>) -> Vec<Self> {
        let (mut latest, mut placed) = (BTreeMap::new(), Vec::new());
        for answer in answers {
            let (service, entry) = &answer.value;
            let position = entry.intent.position();
            let latest = latest.entry((answer.host.clone(), service.clone())).or_insert(position);
            *latest = position.max(*latest);
            placed.push((*latest, answer));
        }
        placed.sort_by_key(|(position, _)| *position);
        let (mut records, mut places) = (Vec::<Self>::new(), BTreeMap::new());
        for (_, OnHost { host, value: (service, entry) }) in placed {
            let command = (service.clone(), entry.intent.position(), entry.outcome as u8);
            let place = *places.entry(command).or_insert(records.len());
            match records.get_mut(place) {
                Some(record) => record.hosts.push(host),
                None => records.push(Self { service, entry, hosts: vec![host] }),
            }
        }
        records
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A user, the minute on that user's clock, and the counter.
    type Command = (&'static str, u8, u64);

    fn merged(hosts: &[(&str, &[Command])]) -> Vec<String> {
        let mut answers = Vec::new();
        for (host, commands) in hosts {
            for (user, minute, sequence) in *commands {
                let entry = serde_json::from_value(json!({
                    "time": format!("2026-01-01T00:{minute:02}:00Z"), "action": "deploy", "user": user,
                    "sequence": sequence, "replicas": 1, "outcome": "succeeded",
                }));
                let value = ("default.app.web".parse().unwrap(), entry.unwrap());
                answers.push(OnHost { host: host.parse().unwrap(), value });
            }
        }
        let line = |record: HistoryRecord| {
            format!("{} on {}", record.entry.intent.user, record.hosts.len())
        };
        HistoryRecord::merge(answers).into_iter().map(line).collect()
    }

    #[test]
    fn histories_merge_by_counter_and_stored_order_whatever_the_clocks_said() {
        let (fast, right, slow) = (("fast", 50, 1), ("right", 30, 2), ("slow", 10, 3));
        let numbered = merged(&[("h1", &[fast, slow]), ("h2", &[right, slow])]);
        assert_eq!(numbered, ["fast on 1", "right on 1", "slow on 2"]);

        let upgraded = [("fast", 50, 0), ("right", 30, 0), slow];
        let upgraded = merged(&[("h1", &upgraded), ("h2", &upgraded)]);
        assert_eq!(upgraded, ["fast on 2", "right on 2", "slow on 2"]);
    }
}
