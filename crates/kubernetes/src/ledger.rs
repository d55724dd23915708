//! A service's revisions and history, in a ConfigMap. It holds no secret. This is a released format:
//! add fields with defaults, change none, and raise `FORMAT` where an older cutover would lose them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cutover_plan::revision::{RevisionStatus, StoredRevision};
use cutover_protocol::report::{Action, HistoryEntry, Outcome};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Revision, ServiceName};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Api, Kind, Object};
use crate::{manifest, names};

const FORMAT: u64 = 2;
const KEY: &str = "ledger.json";
const MAX_HISTORY: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub records: Vec<Record>,
    /// Oldest first.
    pub history: Vec<HistoryEntry>,
    /// The steps after the last change have not all passed.
    #[serde(default)]
    pub is_unfinished: bool,
    /// A rollback has left the revision of this sequence, and its command did not live to say so.
    #[serde(default)]
    pub untold_rollback: Option<u64>,
    /// The UID of each claim that it last ran with, by its name.
    #[serde(default)]
    pub claims: BTreeMap<String, String>,
    /// The version of the ConfigMap that this was read from.
    #[serde(skip)]
    version: Option<String>,
}

/// A revision, whose Secret has the rest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub revision: Revision,
    /// The revision that was asked for, before any suffix.
    pub base: Revision,
    pub sequence: u64,
    pub standing: RevisionStatus,
    /// The count in its file.
    pub declared: u32,
    /// The count that it last ran with.
    pub replicas: u32,
    pub is_stopped: bool,
    /// The names of its volumes, as the file has them.
    pub volumes: Vec<String>,
    /// The kinds of the objects that lead to its pods.
    #[serde(default)]
    pub network: Vec<String>,
}

impl Ledger {
    pub fn read(map: &Value) -> Result<Self, Failure> {
        let name = names::name(map);
        let damaged = || {
            Failure::new(Code::StateDamaged, format!("the ConfigMap {name} is damaged"))
                .hint("what runs is left alone; restore it, or delete it and deploy again")
        };
        let text = map["data"][KEY].as_str().ok_or_else(damaged)?;
        let stored: Value = serde_json::from_str(text).map_err(|_| damaged())?;
        let format = stored["format"].as_u64().ok_or_else(damaged)?;
        if format > FORMAT {
            let message = format!(
                "the ConfigMap {name} has format {format}, and this cutover reads up to {FORMAT}"
            );
            return Err(Failure::new(Code::NewerVersion, message)
                .hint("use the newer cutover that wrote it"));
        }
        let version = map["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        Ok(Self { version, ..Self::deserialize(stored).map_err(|_| damaged())? })
    }

    /// An empty one where there is none.
    pub async fn fetch(api: &Api, service: &ServiceName) -> Result<Self, Failure> {
        let Some(map) = api.get(Kind::ConfigMap, &names::of_records(service)).await? else {
            return Ok(Self::default());
        };
        manifest::check_owner(Kind::ConfigMap, &map, service)?;
        Self::read(&map)
    }

    /// It fails where another command has written since this was read.
    pub async fn save(&mut self, api: &Api, service: &ServiceName) -> Result<(), Failure> {
        let mut stored = json!(self);
        stored["format"] = FORMAT.into();
        let labels = names::with(names::labels(service), names::KIND, names::LEDGER);
        let data = json!({"data": {KEY: stored.to_string()}});
        let mut map: Object =
            manifest::object(Kind::ConfigMap, &names::of_records(service), labels, data);
        map.body["metadata"]["resourceVersion"] = json!(self.version);
        let written = api.write(&map).await?.ok_or_else(|| {
            Failure::new(Code::Mixed, format!("another command has changed {service} meanwhile"))
                .hint("`cutover status` shows what runs")
        })?;
        self.version = written["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        Ok(())
    }

    pub fn current(&self) -> Option<&Record> {
        self.records.iter().find(|it| it.standing == RevisionStatus::Current)
    }

    /// Whether a revision that was live had this claim, which its file calls `volume`.
    pub fn has_run_with(&self, claim: &str, volume: &str) -> bool {
        let mut live =
            self.records.iter().filter(|record| record.standing != RevisionStatus::Abandoned);
        self.claims.contains_key(claim)
            || live.any(|record| record.volumes.iter().any(|name| name == volume))
    }

    /// Where a rollback that was cut short was to lead. Its rerun must go neither back nor further.
    pub fn pending_rollback(&self) -> Option<&Revision> {
        let begun = self
            .history
            .last()
            .filter(|_| self.is_rolling_back())
            .and_then(|it| it.revision.as_ref());
        let committed = self.untold_rollback.and(self.current());
        let is_kept = |it: &&Revision| {
            self.record(it).is_some_and(|it| it.standing != RevisionStatus::Abandoned)
        };
        // One that takes the current secrets has a name of its own, and the rerun finds that again.
        begun.filter(is_kept).or(committed.map(|it| &it.revision))
    }

    pub fn is_rolling_back(&self) -> bool {
        self.history.last().is_some_and(|it| {
            it.intent.action == Action::Rollback && it.outcome == Outcome::Running
        })
    }

    pub fn record(&self, revision: &Revision) -> Option<&Record> {
        self.records.iter().find(|it| it.revision == *revision)
    }

    /// What a rollback can return to: the good ones first, and the newest first.
    pub fn kept(&self) -> Vec<Revision> {
        let is_kept =
            |it: &&Record| matches!(it.standing, RevisionStatus::Kept | RevisionStatus::RolledBack);
        let mut kept: Vec<_> = self.records.iter().filter(is_kept).collect();
        kept.sort_by_key(|it| (it.standing == RevisionStatus::RolledBack, Reverse(it.sequence)));
        kept.into_iter().map(|it| it.revision.clone()).collect()
    }

    /// As the planner takes them: those of one host.
    pub fn held(&self, is_same: impl Fn(&Revision) -> bool) -> [Vec<StoredRevision>; 1] {
        let held = self.records.iter().map(|it| StoredRevision {
            revision: it.revision.clone(),
            base: it.base.clone(),
            sequence: it.sequence,
            standing: it.standing,
            same_spec: is_same(&it.revision),
        });
        [held.collect()]
    }

    /// Makes it the current one, leaves the one before in `standing`, and forgets what is not kept.
    pub fn commit(&mut self, record: Record, standing: RevisionStatus, keep: u32) {
        self.records.retain(|it| it.revision != record.revision);
        let before = self.records.iter_mut().filter(|it| it.standing == RevisionStatus::Current);
        before.for_each(|it| it.standing = standing);
        let mut kept = self.kept();
        kept.truncate(keep as usize);
        self.records.retain(|it| kept.contains(&it.revision));
        self.records.push(Record { standing: RevisionStatus::Current, ..record });
    }

    /// Adds an entry, or replaces the one of the same command. Under the lock, no other can be running.
    pub fn note(&mut self, entry: HistoryEntry) {
        self.history.retain(|earlier| earlier.intent != entry.intent);
        self.close_history();
        self.history.push(entry);
        self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY));
    }

    pub fn close_history(&mut self) {
        let open = self.history.iter_mut().filter(|entry| entry.outcome == Outcome::Running);
        open.for_each(|entry| entry.outcome = Outcome::Interrupted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(text: &str) -> Value {
        json!({"metadata": {"name": "hello.cutover"}, "data": {KEY: text}})
    }

    #[test]
    fn the_first_format_opens() {
        let text = r#"{"format": 1, "history": [], "records": [{"revision": "a-2", "base": "a",
            "sequence": 7, "standing": "current", "declared": 3, "replicas": 5, "is_stopped": false,
            "volumes": []}]}"#;
        assert_eq!(Ledger::read(&map(text)).unwrap().current().unwrap().replicas, 5);
    }

    #[test]
    fn a_stored_one_opens_whole_or_not_at_all() {
        assert_opens(include_str!("../samples/ledger.1.json"), 1);
        assert_opens(include_str!("../samples/ledger.2.json"), FORMAT);
    }

    fn assert_opens(sample: &str, format: u64) {
        let mut opened = json!(Ledger::read(&map(sample)).unwrap());
        opened["format"] = format.into();
        cutover_testkit::stored::assert_whole(&serde_json::from_str(sample).unwrap(), &opened);
        for bytes in cutover_testkit::stored::damaged(sample) {
            let failure = Ledger::read(&map(&String::from_utf8_lossy(&bytes))).unwrap_err();
            assert_eq!(failure.code, Code::StateDamaged);
        }
    }

    #[test]
    fn a_newer_or_damaged_one_is_refused_by_name() {
        for (text, code) in [
            (r#"{"format": 3}"#, Code::NewerVersion),
            (r#"{"format": 1}"#, Code::StateDamaged),
            ("", Code::StateDamaged),
        ] {
            let failure = Ledger::read(&map(text)).unwrap_err();
            assert!(failure.code == code && failure.message.contains("hello.cutover"), "{text}");
        }
    }
}
