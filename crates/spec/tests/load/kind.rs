//! `singleton`, `schedule`, tasks and stateful services.

use std::time::Duration;

use cutover_spec::{Schedule, TaskSpec, WorkloadKind};

use crate::folder::Folder;

fn scheduled(cron: &str, timezone: &str) -> WorkloadKind {
    WorkloadKind::Scheduled(Schedule::new(cron, timezone))
}

#[test]
fn the_duty_sets_the_replicas() {
    for (more, kind, replicas) in [
        ("singleton: false\nreplicas: 2", WorkloadKind::Replicated, 2),
        ("singleton: true", WorkloadKind::Singleton, 1),
        ("singleton: true\nreplicas: 1\nproxy: {host: a}", WorkloadKind::Singleton, 1),
        ("schedule: 0  3 * * *", scheduled("0 3 * * *", "UTC"), 0),
        ("schedule: {cron: '@daily'}\nsingleton: true", scheduled("@daily", "UTC"), 0),
        ("schedule: '@daily'\nproxy: {enabled: false}", scheduled("@daily", "UTC"), 0),
        ("schedule: {cron: '@daily', timezone: asia/tokyo}", scheduled("@daily", "Asia/Tokyo"), 0),
    ] {
        let service = Folder::container(more).service();
        assert_eq!((service.template.kind, service.replicas), (kind, replicas), "{more}");
    }
}

#[test]
fn a_schedule_stores_only_a_limit_that_is_not_the_default() {
    for (text, timeout) in [("1h", Some(Duration::from_hours(1))), ("24h", None)] {
        let service =
            Folder::container(&format!("schedule: {{cron: '@daily', timeout: {text}}}")).service();
        let expected = Schedule { timeout, ..Schedule::new("@daily", "UTC") };
        assert_eq!(service.template.kind, WorkloadKind::Scheduled(expected));
    }
}

#[test]
fn a_singleton_on_several_hosts_has_no_proxy() {
    let file = "version: 2\nservice: a\nimage: a\nhosts: [h1, h2]\nsingleton: true\n";
    assert_eq!(Folder::new(file).service().template.kind, WorkloadKind::Singleton);
    Folder::new(format!("{file}proxy: {{host: a}}")).assert_only_error(6, "nothing to route to");
}

#[test]
fn a_bad_duty_is_one_error() {
    for (more, part) in [
        ("replicas: 2\nsingleton: true", "one replica, not 2"),
        ("replicas: 0\nsingleton: true", "one replica, not 0"),
        ("replicas: 1\nschedule: '@daily'", "`replicas` does not apply"),
        ("proxy: {port: 80}\nschedule: '@daily'", "`proxy` does not apply"),
        ("healthcheck: {tcp: 1}\nschedule: '@daily'", "`healthcheck` does not apply"),
        ("ports: ['80']\nschedule: '@daily'", "`ports` does not apply"),
        ("schedule:", "has no value"),
        ("schedule: */5 * * * *", "quote"),
        ("schedule: {timezone: UTC}", "has no `cron`"),
        ("schedule: {cron: '@daily', timeout: soon}", "soon"),
        ("schedule: '* * * *'", "MINUTE HOUR"),
        ("schedule: '0 0 0 * * * 2030'", "MINUTE HOUR"),
        ("schedule: '60 * * * *'", "minute 0-59"),
        ("schedule: '*/0 * * * *'", "minute 0-59"),
        ("schedule: '0 0 0 * *'", "day 1-31"),
        ("schedule: '0 0 * * 8'", "weekday 0-7"),
        ("schedule: '0 0 * * é'", "weekday 0-7"),
        ("schedule: '@reboot'", "@hourly"),
        ("schedule: 0 0 30 2 *", "never fires"),
        ("schedule: 0 0 31 4,6 *", "never fires"),
        ("schedule: {cron: '@daily', timezone: Europe/Berln}", "`Europe/Berlin`?"),
        ("schedule: {cron: '@daily', timezone: new york}", "`America/New_York`?"),
        ("schedule: {cron: '@daily', timezone: GMT+2}", "IANA name"),
        ("schedule: {cron: '@daily', timezone: Etc/Unknown}", "not a time zone"),
    ] {
        Folder::container(more).assert_only_error(5, part);
    }
}

#[test]
fn a_task_has_a_time_limit_and_no_replicas() {
    for (more, seconds, retries) in [
        ("", 3600, 0),
        ("task: {timeout: 90s, retries: 2}\nrollout: {keep: 9}", 90, 2),
        ("proxy: {enabled: false}", 3600, 0),
    ] {
        let service = Folder::container(&format!("kind: task\n{more}")).service();
        let task = TaskSpec { timeout: Duration::from_secs(seconds), retries };
        assert_eq!((service.template.kind, service.replicas), (WorkloadKind::Task(task), 0));
    }
    for (more, part) in [
        ("replicas: 1\nkind: task", "`replicas` does not apply to a task"),
        ("restart: always\nkind: task", "`restart` does not apply to a task"),
        ("schedule: '@daily'\nkind: task", "`schedule` does not apply to a task"),
        ("healthcheck: {tcp: 1}\nkind: task", "`healthcheck` does not apply to a task"),
        ("proxy: {port: 80}\nkind: task", "`proxy` does not apply to a task"),
        ("placement: spread\nkind: task", "no replicas to place"),
        ("rollout: {serial: 1}\nkind: task", "`rollout.serial` does not apply to a task"),
        ("task: {timeout: 0}\nkind: task", "0"),
        ("task: {timeout: 1h}", "kind: task"),
    ] {
        Folder::container(more).assert_only_error(5, part);
    }
}

#[test]
fn only_a_stateful_service_has_volumes_for_each_replica() {
    let volumes = "volumes: [{name: data, path: /data, per_replica: true}]";
    let service = Folder::container(&format!("kind: stateful\nreplicas: 3\n{volumes}")).service();
    assert_eq!(service.template.kind, WorkloadKind::Stateful { is_ordered: true });
    assert!(service.replicas == 3 && service.template.app.mounts[0].per_replica);
    for (more, part) in [
        (volumes, "add `kind: stateful`"),
        ("ordered: false", "add `kind: stateful`"),
        ("volumes: [{name: /srv, path: /data, per_replica: true}]\nkind: stateful", "plain name"),
        ("rollout: {max_surge: 1}\nkind: stateful", "one at a time"),
        ("placement: spread\nkind: stateful", "stay with their data"),
        ("env: {replica: {A: adress}}", "`address`"),
        ("env: {replica: {A: name}, vars: {A: b}}", "set elsewhere"),
        ("env: {replica: {A: address}}\nkind: task", "does not know its address"),
        ("healthcheck: {grpc: 9000, tcp: 9000}", "does not go with"),
        ("healthcheck: {grpc: {service: a}}", "has no `port`"),
    ] {
        Folder::container(more).assert_only_error(5, part);
    }
}
