//! Every key of deploy.yml: those that work, and those that are refused by name.

use crate::yaml::Vocabulary;

pub(super) const VOCABULARY: Vocabulary = Vocabulary { blocks: BLOCKS, unsupported: UNSUPPORTED };

#[rustfmt::skip]
const BLOCKS: &[(&str, &[&str])] = &[
    ("", &[
        "version", "service", "role", "kind", "image", "pull", "runtime", "command", "hosts", "ssh",
        "user", "replicas", "placement", "revision", "env", "volumes", "ports", "resources", "stop",
        "healthcheck", "proxy", "rollout", "singleton", "schedule", "backup",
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
    ("proxy", &["enabled", "host", "port", "listen", "drain_timeout", "tls", "image"]),
    ("rollout", &[
        "keep", "min_ready", "max_surge", "max_unavailable", "traffic", "verify", "on_low_traffic",
        "standby",
    ]),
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
    (&["inventory", "kubernetes"], "remove it, and list SSH hosts under `hosts`"),
    (&["placement: spread", "placement: daemon"], "use `each`, which runs `replicas` on every host"),
    (&["steps"], "remove it, and run those commands before or after `cutover deploy`"),
    (&["proxy.tls"], "write `tls: false`, and end TLS in front of the proxy"),
    (&["proxy.path"], "remove it, and give the service a host name of its own"),
    (
        &[
            "rollout.serial", "rollout.pause", "rollout.forks", "rollout.strategy",
            "rollout.min_hosts", "rollout.max_fail_percentage", "rollout.max_fail_hosts",
            "rollout.any_errors_fatal", "rollout.on_failure",
        ],
        "remove it: all hosts go at once, and if one fails, all keep the old revision",
    ),
    (
        &[
            "networks", "load_balancer", "sidecars", "init", "labels", "notify",
            "proxy.assets", "proxy.trusted_proxies",
        ],
        "remove it",
    ),
];
