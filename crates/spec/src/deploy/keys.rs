//! Every key of deploy.yml: those that work, and those that are refused by name.

use crate::yaml::Vocabulary;

pub(super) const VOCABULARY: Vocabulary = Vocabulary { blocks: BLOCKS, unsupported: UNSUPPORTED };

#[rustfmt::skip]
const BLOCKS: &[(&str, &[&str])] = &[
    ("", &[
        "version", "service", "role", "kind", "image", "pull", "runtime", "command", "hosts", "ssh",
        "user", "replicas", "placement", "revision", "env", "volumes", "ports", "resources", "stop",
        "healthcheck", "proxy", "rollout", "singleton", "schedule", "backup", "steps",
        "load_balancer", "inventory",
    ]),
    ("ssh", &["user", "port", "identity", "options", "hosts"]),
    ("env", &["file", "vars", "secrets"]),
    ("env.secrets.NAME", &["env", "file", "command"]),
    ("volumes", &["name", "path", "external", "read_only"]),
    ("resources", &["cpus", "memory"]),
    ("stop", &["signal", "timeout"]),
    ("healthcheck", &[
        "path", "tcp", "command", "port", "headers", "timeout", "probe_timeout", "interval",
        "unready_after", "restart_after",
    ]),
    ("proxy", &[
        "enabled", "host", "port", "listen", "drain_timeout", "tls", "image",
        "path", "strip_path", "canonical_host", "basic_auth", "compress", "sticky", "assets",
        "error_pages",
        "protocol", "trusted_proxies", "limits", "access_log", "metrics",
    ]),
    ("proxy.limits", &[
        "header_size", "body_size", "connections", "header_timeout", "client_timeout",
        "idle_timeout", "app_timeout",
    ]),
    ("proxy.assets", &["path", "from", "immutable"]),
    ("proxy.error_pages", &["400", "401", "408", "413", "502", "503", "504", "maintenance"]),
    ("proxy.tls", &["port", "redirect", "directory", "contact", "root", "cert", "key"]),
    ("rollout", &[
        "keep", "min_ready", "max_surge", "max_unavailable", "traffic", "verify", "on_low_traffic",
        "standby", "serial", "pause", "forks", "strategy", "min_hosts", "max_fail_percentage",
        "max_fail_hosts", "any_errors_fatal", "on_failure",
    ]),
    ("steps", &[
        "before_deploy", "before_batch", "before_host", "after_host", "after_batch", "after_deploy",
        "on_failure",
    ]),
    ("steps.STEP", &[
        "name", "run", "exec", "http", "wait_for", "delegate_to", "timeout", "retries", "delay",
        "throttle", "when", "register", "delegate_facts", "undo",
    ]),
    ("steps.STEP.http", &["url", "method", "headers", "body", "json", "status"]),
    ("steps.STEP.wait_for", &["port", "host", "path", "state"]),
    ("load_balancer", &["haproxy", "probe"]),
    ("load_balancer.haproxy", &["delegate_to", "socket", "backend", "servers", "timeout"]),
    ("load_balancer.probe", &["before", "after"]),
    ("rollout.verify", &["for", "max_error_rate", "max_p99", "min_requests", "on_low_traffic"]),
    ("schedule", &["cron", "timezone"]),
    ("backup", &["dump", "restore"]),
];

#[rustfmt::skip]
const UNSUPPORTED: &[(&[&str], &str)] = &[
    (&["group"], "remove it, and list this file in a group.yml in its own or its parent folder"),
    (&["services"], "give each service its own file, and list those in a group.yml"),
    (&["apiVersion"], "describe the service in a deploy.yml, in place of a Kubernetes manifest"),
    (&["build"], "build and push the image first, and name it in `image`"),
    (&["registry"], "remove it, and pull the image on each host before the deploy"),
    (&["files"], "remove it, and copy the files to each host before the deploy"),
    (&["extends"], "copy the other file's keys into this one"),
    (&["runtime: podman"], "use `docker` or `process`"),
    (&["kubernetes"], "remove it, and list SSH hosts under `hosts`"),
    (&["placement: spread", "placement: daemon"], "use `each`, which runs `replicas` on every host"),
    (
        &[
            "networks", "sidecars", "init", "labels", "notify",
        ],
        "remove it",
    ),
];
