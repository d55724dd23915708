//! Reads `replicas`, `placement`, `singleton`, `schedule` and `task`: how many copies run, and when.

use super::proxy;
use crate::model::schedule::{check_cron, check_timezone};
use crate::model::units::{parse_count, parse_nonzero_duration};
use crate::yaml::{Block, Field};
use crate::{MAX_REPLICAS, Placement, ReplicaField, ReplicaSpec, Schedule, TaskSpec, WorkloadKind};

/// The keys that a scheduled job cannot have, each with the reason.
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

/// The keys that a task cannot have, each with the reason.
const NOT_OF_TASKS: [(&[&str], &str); 5] = [
    (&["replicas", "singleton", "schedule", "restart"], "runs once in a deploy"),
    (&["healthcheck", "liveness", "startup"], "is judged by its exit code"),
    (&["sidecars", "init"], "is one container"),
    (&["ports", "load_balancer"], "takes no connections"),
    (&["steps"], "is itself a step of the deploy"),
];

fn is_kind(file: &Block, kind: &str) -> bool {
    file.get("kind").and_then(Field::scalar) == Some(kind)
}

/// Returns the kind of workload and the number of replicas.
pub(super) fn read(file: &mut Block, host_count: usize) -> (WorkloadKind, u32) {
    let is_stateful = is_kind(file, "stateful");
    if !is_stateful {
        file.forbid(
            "ordered",
            "`ordered` is for a stateful service",
            "add `kind: stateful`, or remove it",
        );
    }
    if is_kind(file, "task") {
        return (WorkloadKind::Task(task(file)), 0);
    }
    file.forbid("task", "`task` has the settings of a task", "add `kind: task`, or remove it");
    let kind = if is_stateful { stateful(file, host_count) } else { WorkloadKind::Replicated };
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
        return (kind, replicas);
    }
    if replicas != 1 {
        let message = format!("a singleton has one replica, not {replicas}");
        file.error("replicas", &message, "remove `replicas`, or remove `singleton`");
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

fn stateful(file: &mut Block, host_count: usize) -> WorkloadKind {
    for key in ["singleton", "schedule"] {
        let message = format!("`{key}` does not apply to a stateful service");
        file.forbid(key, &message, "remove it, or remove `kind: stateful`");
    }
    if host_count > 1 {
        let message = format!("a stateful service runs on one host, and this has {host_count}");
        file.get("hosts")
            .unwrap_or(&file.field)
            .refuse(&message, "list only the host for its data");
    }
    WorkloadKind::Stateful { is_ordered: file.boolean("ordered") != Some(false) }
}

/// Refuses what only another kind can have. Call this once the spec is read.
pub(super) fn check(file: &Block, spec: &ReplicaSpec) {
    let mut mounts = spec.containers().flat_map(|container| &container.mounts);
    if let Some(mount) = mounts.find(|mount| mount.per_replica && !spec.kind.is_stateful()) {
        let message = format!(
            "`{}` is `per_replica`, and only stateful replicas keep a volume",
            mount.source.name()
        );
        file.error("volumes", &message, "add `kind: stateful`, or remove `per_replica`");
    }
    if matches!(spec.kind, WorkloadKind::Scheduled(_) | WorkloadKind::Task(_))
        && spec.asks_for(ReplicaField::Address)
    {
        file.error(
            "env",
            "a job or a task does not know its address when it starts",
            "remove it from `env.replica`",
        );
    }
}

fn task(file: &mut Block) -> TaskSpec {
    let message = |key: &str, reason| format!("`{key}` does not apply to a task, which {reason}");
    let hint = "remove it, or remove `kind: task`";
    for (keys, reason) in NOT_OF_TASKS {
        for key in keys {
            file.forbid(key, &message(key, reason), hint);
        }
    }
    proxy::forbid(file, &message("proxy", "takes no requests"), hint);
    let default = TaskSpec::default();
    let Some(block) = file.block("task") else { return default };
    let retries = block.parse("retries", |text| parse_count(text, 0..=TaskSpec::MAX_RETRIES));
    TaskSpec {
        timeout: block.parse("timeout", parse_nonzero_duration).unwrap_or(default.timeout),
        retries: retries.unwrap_or(default.retries),
    }
}

/// Of `rollout`, a task has only `keep`.
pub(super) fn forbid_rollout_of_task(rollout: &Block) {
    let entries = rollout.field.entries().unwrap_or_default();
    for (_, field) in entries.iter().filter(|(key, _)| *key != "keep") {
        let message =
            format!("{} does not apply to a task, which has no replicas to replace", field.name());
        field.refuse(&message, "remove it, or remove `kind: task`");
    }
}

fn schedule(field: &Field) -> Option<Schedule> {
    const UTC: &str = "UTC";
    if field.scalar().is_some() {
        return Some(Schedule::new(field.parse(check_cron)?, UTC));
    }
    let block = field.block("schedule")?;
    let cron =
        block.parse_required("cron", "add the times, as in `cron: \"*/5 * * * *\"`", check_cron);
    let timezone = block
        .get("timezone")
        .map_or_else(|| Some(UTC.to_owned()), |zone| zone.parse(check_timezone));
    // To write the default out changes nothing, and so must not make a new revision.
    let timeout = block.parse("timeout", parse_nonzero_duration);
    let timeout = timeout.filter(|timeout| *timeout != Schedule::DEFAULT_TIMEOUT);
    Some(Schedule { cron: cron?, timezone: timezone?, timeout })
}

/// Reads `placement`, and removes the keys that conflict with it.
pub(super) fn placement(file: &mut Block, is_accessory: bool) -> Placement {
    let choices =
        [("each", Placement::Each), ("spread", Placement::Spread), ("daemon", Placement::Daemon)];
    let placement = file.choice("placement", &choices).unwrap_or_default();
    let Some(field) = file.get("placement").filter(|_| placement != Placement::Each) else {
        return placement;
    };
    let is_singleton = file.get("singleton").and_then(Field::as_boolean) == Some(true);
    let (what, hint) = if is_accessory {
        ("an accessory stays with its data, and never moves", "write `each`, or remove it")
    } else if is_singleton {
        ("a singleton stays on one host", "remove `placement` or `singleton`")
    } else if is_kind(file, "stateful") {
        ("the replicas of a stateful service stay with their data", "remove `placement`")
    } else if is_kind(file, "task") {
        ("a task has no replicas to place", "remove `placement`")
    } else if file.get("schedule").is_some() {
        ("a scheduled job stays on one host", "remove `placement` or `schedule`")
    } else {
        if placement == Placement::Daemon {
            let hint = "remove it, or use `placement: each`";
            file.forbid("replicas", "a daemon runs exactly once on every host", hint);
        }
        return placement;
    };
    field.error(what, hint);
    Placement::Each
}
