//! `replicas`, `singleton` and `schedule`: how many copies of a service run, and when.

use super::proxy;
use crate::schedule::{check_cron, check_timezone};
use crate::units::parse_count;
use crate::yaml::{Block, Field};
use crate::{MAX_REPLICAS, Schedule, WorkloadKind};

/// The keys that only what keeps running can honour, each with the reason.
const RUNNING_KEYS: [(&str, &str); 8] = [
    ("replicas", "runs once at each of its times"),
    ("healthcheck", "is judged by its exit code"),
    ("liveness", "is judged by its exit code"),
    ("startup", "is judged by its exit code"),
    ("restart", "runs once at each of its times"),
    ("sidecars", "is one container"),
    ("init", "is one container"),
    ("ports", "takes no connections"),
];

/// The duty, and the number of replicas.
pub(super) fn read(file: &mut Block, host_count: usize) -> (WorkloadKind, u32) {
    let is_singleton = file.boolean("singleton") == Some(true);
    // An empty `schedule` is an error: ignored, it would run the job without end.
    if let Some(field) = file.get("schedule") {
        let kind = schedule(field).map_or(WorkloadKind::Singleton, WorkloadKind::Scheduled);
        let message =
            |key, reason| format!("`{key}` does not apply to a scheduled job, which {reason}");
        let hint = "remove it, or remove `schedule`";
        for (key, reason) in RUNNING_KEYS {
            file.forbid(key, &message(key, reason), hint);
        }
        proxy::forbid(file, &message("proxy", "takes no requests"), hint);
        return (kind, 0);
    }

    let replicas = file.parse("replicas", |text| parse_count(text, 0..=MAX_REPLICAS)).unwrap_or(1);
    if !is_singleton {
        return (WorkloadKind::Replicated, replicas);
    }
    if let Some(field) = file.get("replicas").filter(|_| replicas != 1) {
        let message = format!("a singleton has one replica, not {replicas}");
        field.error(&message, "remove `replicas`, or remove `singleton`");
    }
    if host_count > 1 {
        let message = format!(
            "a singleton runs on one of its {host_count} hosts, so `proxy` would have nothing to \
             route to on the rest"
        );
        proxy::forbid(file, &message, "use one host, or remove `proxy` or `singleton`");
    }
    (WorkloadKind::Singleton, 1)
}

fn schedule(field: &Field) -> Option<Schedule> {
    let utc = || Some("UTC".to_owned());
    let (cron, timezone) = if field.scalar().is_some() {
        (field.parse(check_cron), utc())
    } else {
        let block = field.block("schedule")?;
        let cron = block.require("cron", "add the times, as in `cron: \"*/5 * * * *\"`");
        let timezone = block.get("timezone").map_or_else(utc, |it| it.parse(check_timezone));
        (cron.and_then(|it| it.parse(check_cron)), timezone)
    };
    Some(Schedule { cron: cron?, timezone: timezone? })
}
