//! Whether a host can run a runtime's replicas, now and after a reboot.

use cutover_spec::RuntimeKind;

use super::finding::{Finding, Topic};
use super::survey::Survey;

/// What keeps a runtime from working. `bootstrap` mends each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    Docker,
    DockerRunning,
    DockerAtBoot,
    DockerGroup,
    Lingering,
}

pub fn lacks(survey: &Survey, runtime: RuntimeKind) -> Vec<Lack> {
    let (is_root, has_systemd) = (survey.has("is_root"), survey.has("has_systemd"));
    let (answers, is_denied) = (survey.has("docker_version"), survey.has("docker_is_denied"));
    let candidates = match runtime {
        RuntimeKind::Process => {
            vec![(Lack::Lingering, has_systemd && !is_root && !survey.has("lingers"))]
        }
        RuntimeKind::Docker => vec![
            (Lack::Docker, !answers && !is_denied && !survey.has_program("dockerd")),
            (Lack::DockerRunning, !answers && !is_denied),
            (Lack::DockerAtBoot, survey.get("docker_unit") == Some("disabled")),
            (Lack::DockerGroup, !answers && !is_root),
        ],
    };
    candidates.into_iter().filter(|(_, applies)| *applies).map(|(lack, _)| lack).collect()
}

pub fn findings(survey: &Survey, runtime: RuntimeKind) -> Vec<Finding> {
    let lacks = lacks(survey, runtime);
    // The others follow from an engine that is missing or stopped.
    let is_root_cause = |lack: &Lack| matches!(lack, Lack::Docker | Lack::DockerRunning);
    if let Some(cause) = lacks.iter().copied().find(is_root_cause) {
        return vec![cause.finding(survey)];
    }
    let found = match runtime {
        RuntimeKind::Docker => docker(survey),
        RuntimeKind::Process => Some(processes(survey)),
    };
    found.into_iter().chain(lacks.iter().map(|lack| lack.finding(survey))).collect()
}

fn docker(survey: &Survey) -> Option<Finding> {
    let (version, traits) = (survey.get("docker_version")?, survey.text("docker_traits"));
    Some(match traits.contains("rootless") || traits.contains("Docker Desktop") {
        false => Topic::Engine.ok(format!("Docker {version}")),
        true => Topic::Engine.error(
            format!("Docker {version} is rootless or Docker Desktop, whose containers the host cannot reach"),
            "use Docker Engine running as root, or `runtime: process`",
        ),
    })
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
        let mend = |what: &str| format!("`cutover bootstrap` {what}");
        match self {
            Self::Docker => Topic::Engine.error("Docker is not installed", mend("installs it")),
            Self::DockerRunning => Topic::Engine.error("Docker does not answer", mend("starts it")),
            Self::DockerAtBoot => {
                Topic::Boot.warning("Docker does not start at boot", mend("enables its unit"))
            }
            Self::DockerGroup => Topic::Rights.error(
                format!("{user} may not use Docker"),
                mend("adds the user to the group `docker`"),
            ),
            Self::Lingering => Topic::Boot.warning(
                format!("what {user} runs ends at logout, unless a deploy may turn lingering on"),
                mend("turns it on"),
            ),
        }
    }
}
