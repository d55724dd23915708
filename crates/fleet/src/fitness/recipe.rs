//! The commands that give a host what it lacks, on each distribution.

use cutover_wire::{Code, Failure};

use super::engine::Lack;
use super::survey::Survey;

const APT: &str = "env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300";

/// Each is a line for `sh`, with `sudo` where the user is not root.
pub fn commands(survey: &Survey, lacks: &[Lack]) -> Result<Vec<String>, Failure> {
    let user = shell_words::quote(survey.text("user"));
    let mut commands = Vec::new();
    for lack in lacks {
        match lack {
            Lack::Docker => commands.extend(install_docker(survey)?),
            Lack::DockerRunning | Lack::DockerAtBoot => commands.extend(start(survey, "docker")),
            Lack::DockerGroup if survey.has_program("apk") => {
                commands.push(format!("addgroup {user} docker"));
            }
            Lack::DockerGroup => commands.push(format!("usermod -aG docker {user}")),
            Lack::Lingering => commands.push(format!("loginctl enable-linger {user}")),
        }
    }
    commands.dedup();
    if survey.has("is_root") || commands.is_empty() {
        return Ok(commands);
    }
    if !survey.has_program("sudo") {
        return Err(Failure::new(
            Code::BootstrapFailed,
            format!("{user} is not root, and has no sudo"),
        )
        .details(commands)
        .hint("run these commands on the host as root"));
    }
    Ok(commands.into_iter().map(|command| format!("sudo -n {command}")).collect())
}

fn install_docker(survey: &Survey) -> Result<Vec<String>, Failure> {
    let system = survey.systems().next().unwrap_or("this system");
    let one = |command: &str| Ok(vec![command.to_owned()]);
    match system {
        // Its daemon would clash with the packages that brought the command.
        _ if survey.has_program("docker") => Err(Failure::new(
            Code::BootstrapFailed,
            "the host has a `docker` command, but no engine",
        )
        .hint("install the engine from where that command came, or remove the command")),
        _ if survey.has_program("apt-get") => {
            Ok(vec![format!("{APT} update"), format!("{APT} install -y --no-remove docker.io")])
        }
        "fedora" => one("dnf install -y moby-engine"),
        "amzn" => one("yum install -y docker"),
        _ if survey.has_program("zypper") => one("zypper --non-interactive install docker"),
        _ if survey.has_program("pacman") => one("pacman -S --needed --noconfirm docker"),
        _ if survey.has_program("apk") => one("apk add docker"),
        _ => Err(Failure::new(
            Code::BootstrapFailed,
            format!("no Docker package is known for {system}"),
        )
        .hint("install Docker Engine by its own instructions, and run this again")),
    }
}

/// Now, and at each boot.
fn start(survey: &Survey, service: &str) -> Vec<String> {
    if survey.has("has_systemd") {
        vec![format!("systemctl enable --now {service}")]
    } else if survey.has_program("rc-update") {
        vec![format!("rc-update add {service} default"), format!("rc-service {service} start")]
    } else {
        vec![format!("service {service} start")]
    }
}

#[cfg(test)]
mod tests {
    use cutover_spec::RuntimeKind;

    use super::*;
    use crate::fitness::engine::lacks;

    fn recipe(facts: &str) -> Result<Vec<String>, Failure> {
        let survey = Survey::of(facts);
        commands(&survey, &lacks(&survey, RuntimeKind::Docker))
    }

    #[test]
    fn only_what_is_lacking_is_done_and_a_users_name_stays_one_word() {
        assert_eq!(
            recipe("user a b\nsystem fedora\nprogram sudo\nhas_systemd").unwrap(),
            [
                "sudo -n dnf install -y moby-engine",
                "sudo -n systemctl enable --now docker",
                "sudo -n usermod -aG docker 'a b'"
            ]
        );
        let not_at_boot = "is_root\nhas_systemd\ndocker_version 28\ndocker_unit disabled";
        assert_eq!(recipe(not_at_boot).unwrap(), ["systemctl enable --now docker"]);
        assert_eq!(recipe("user a\ndocker_version 28").unwrap(), [""; 0]);
    }

    #[test]
    fn what_cannot_be_done_is_said() {
        let unknown = recipe("is_root\nsystem rocky\nsystem rhel fedora\nprogram dnf").unwrap_err();
        assert_eq!(unknown.message, "no Docker package is known for rocky");
        let no_sudo = recipe("user a\ndocker_is_denied").unwrap_err();
        assert_eq!(no_sudo.details, ["usermod -aG docker a"]);
    }
}
