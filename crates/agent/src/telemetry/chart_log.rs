//! Stores the points of the charts as they are sampled, so that the next agent has them too.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use cutover_protocol::charts::{Charts, SPAN};
use cutover_spec::ServiceName;
use serde::{Deserialize, Serialize};
use tokio::task::{JoinHandle, spawn_blocking};

use super::line_log::LineLog;

/// One file holds an hour of about 100 replicas.
const MAX_FILE: u64 = 4 << 20;
/// The number is the format's version: a release that changes the lines starts other files.
const FILES: [&str; 2] = ["charts-older.1.jsonl", "charts-newer.1.jsonl"];

type Points = BTreeMap<ServiceName, Charts>;

#[derive(Serialize, Deserialize)]
struct Step {
    at: i64,
    services: Points,
}

pub struct ChartLog {
    lines: Arc<LineLog>,
    writing: Option<JoinHandle<()>>,
}

impl ChartLog {
    pub fn new(folder: &Path) -> Self {
        Self { lines: Arc::new(LineLog::new(folder, FILES, MAX_FILE)), writing: None }
    }

    /// The points of the last hour.
    pub async fn load(&self, now: i64) -> Points {
        let lines = self.lines.clone();
        spawn_blocking(move || read(&lines, now)).await.unwrap_or_default()
    }

    /// A step that finds the disk full, or still busy with the last one, is not stored.
    pub fn append(&mut self, at: i64, services: &Points) {
        if services.is_empty() || self.writing.as_ref().is_some_and(|last| !last.is_finished()) {
            return;
        }
        let (lines, step) = (self.lines.clone(), Step { at, services: services.clone() });
        self.writing = Some(spawn_blocking(move || lines.append(&step).unwrap_or_default()));
    }
}

fn read(lines: &LineLog, now: i64) -> Points {
    let mut all = Points::new();
    for step in lines.read::<Step>().filter(|step| (now - SPAN..=now).contains(&step.at)) {
        for (service, points) in step.services {
            all.entry(service).or_default().extend(points, now);
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../samples/charts.1.jsonl");

    #[test]
    fn the_stored_format_opens_and_gives_the_last_hour() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(FILES[0]), SAMPLE).unwrap();
        let ChartLog { lines, .. } = ChartLog::new(folder.path());
        let sample = serde_json::Deserializer::from_str(SAMPLE).into_iter::<serde_json::Value>();
        let steps: Vec<Step> = lines.read().collect();
        cutover_testkit::stored::assert_whole(&sample.map(Result::unwrap).collect(), &steps);

        let requests = |now| -> Vec<u32> {
            let series = read(&lines, now).into_values().flat_map(|own| own.traffic.into_values());
            series.flatten().map(|(_, point)| point.requests).collect()
        };
        assert_eq!(requests(1_800_000_010), [12, 3]);
        assert_eq!(requests(1_800_000_002 + SPAN), [3]);
    }
}
