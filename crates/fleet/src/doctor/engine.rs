//! Whether a host can run a runtime's replicas, now and after a reboot.

use cutover_protocol::podman::Info;

use super::finding::{Finding, Topic};
use super::survey::{Carrier, Survey};

/// What keeps a runtime from working. `bootstrap` mends each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    Docker,
    DockerRunning,
    DockerAtBoot,
    DockerGroup,
    Podman,
    RootlessTools,
    Lingering,
}

pub fn lacks(survey: &Survey, carrier: Carrier) -> Vec<Lack> {
    let (is_root, has_systemd) = (survey.has("is_root"), survey.has("has_systemd"));
    let (answers, is_denied) = (survey.has("docker_version"), survey.has("docker_is_denied"));
    let lingering = (Lack::Lingering, has_systemd && !is_root && !survey.has("lingers"));
    let has = |program| survey.has_program(program);
    let has_tools = has("newuidmap") && (has("slirp4netns") || has("pasta"));
    let candidates = match carrier {
        Carrier::Processes => vec![lingering],
        Carrier::Podman => vec![
            (Lack::Podman, !has("podman")),
            (Lack::RootlessTools, !is_root && !has_tools),
            lingering,
        ],
        Carrier::Docker => vec![
            (Lack::Docker, !answers && !is_denied && !survey.has_program("dockerd")),
            (Lack::DockerRunning, !answers && !is_denied),
            (Lack::DockerAtBoot, survey.get("docker_unit") == Some("disabled")),
            (Lack::DockerGroup, !answers && !is_root),
        ],
    };
    candidates.into_iter().filter(|(_, applies)| *applies).map(|(lack, _)| lack).collect()
}

pub fn findings(survey: &Survey, carrier: Carrier) -> Vec<Finding> {
    let lacks = lacks(survey, carrier);
    // The others follow from an engine that is missing or stopped.
    let is_root_cause = |lack: &Lack| {
        matches!(lack, Lack::Docker | Lack::DockerRunning | Lack::Podman | Lack::RootlessTools)
    };
    if let Some(cause) = lacks.iter().copied().find(is_root_cause) {
        return vec![cause.finding(survey)];
    }
    let found = match carrier {
        Carrier::Docker => docker(survey).into_iter().collect(),
        Carrier::Podman => podman(survey),
        Carrier::Processes => vec![processes(survey)],
    };
    found.into_iter().chain(lacks.iter().map(|lack| lack.finding(survey))).collect()
}

fn docker(survey: &Survey) -> Option<Finding> {
    let (version, traits) = (survey.get("docker_version")?, survey.text("docker_traits"));
    Some(match traits.contains("rootless") || traits.contains("Docker Desktop") {
        false => Topic::Engine.ok(format!("Docker {version}")),
        true => Topic::Engine.error(
            format!("Docker {version} is rootless or Docker Desktop, which keep the proxy off the host's network"),
            "use Docker Engine running as root, `runtime: podman` or `runtime: process`",
        ),
    })
}

fn podman(survey: &Survey) -> Vec<Finding> {
    let Ok(info) = serde_json::from_str::<Info>(survey.text("podman_info")) else {
        let message = format!("Podman does not work: {}", survey.text("podman_error"));
        return vec![
            Topic::Engine.error(message, "run `podman info` there, and mend what it says"),
        ];
    };
    let kind = if info.is_rootless() { "rootless Podman" } else { "Podman" };
    let engine = match info.judge() {
        Ok(()) => Topic::Engine.ok(format!("{kind} {}", info.version())),
        Err(failure) => Topic::Engine.failed(failure),
    };
    let boot = Topic::Boot.warning(
        "without systemd, nothing starts Podman's containers after a reboot",
        "add the line that the first deploy prints to the host's init",
    );
    [engine].into_iter().chain((!survey.has("has_systemd")).then_some(boot)).collect()
}

fn processes(survey: &Survey) -> Finding {
    match survey.has("has_systemd") {
        true => Topic::Engine.ok("plain processes, under systemd"),
        false => Topic::Boot.warning(
            "without systemd, nothing starts plain processes after a reboot",
            "deploy again after a reboot, or run the service in containers",
        ),
    }
}

impl Lack {
    fn finding(self, survey: &Survey) -> Finding {
        let user = survey.text("user");
        let hint = |what: &str| format!("`cutover bootstrap` {what}");
        match self {
            Self::Docker => Topic::Engine.error("Docker is not installed", hint("installs it")),
            Self::Podman => Topic::Engine.error("Podman is not installed", hint("installs it")),
            Self::RootlessTools => Topic::Engine.error(
                "rootless Podman needs newuidmap, and slirp4netns or pasta",
                hint("installs them"),
            ),
            Self::DockerRunning => Topic::Engine.error("Docker does not answer", hint("starts it")),
            Self::DockerAtBoot => {
                Topic::Boot.warning("Docker does not start at boot", hint("enables its unit"))
            }
            Self::DockerGroup => Topic::Rights.error(
                format!("{user} may not use Docker"),
                hint("adds the user to the group `docker`"),
            ),
            Self::Lingering => Topic::Boot.warning(
                format!("what {user} runs ends at logout, unless a deploy may turn lingering on"),
                hint("turns it on"),
            ),
        }
    }
}
