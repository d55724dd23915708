//! The commands that give a host what it lacks, on each distribution.

use std::collections::HashSet;

use cutover_protocol::{Code, Failure};

use super::engine::Lack;
use super::survey::Survey;

const APT: &str = "env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300";

/// Their names in each family of distributions.
struct Packages {
    apt: &'static str,
    dnf: &'static str,
    others: &'static str,
}

const PODMAN: Packages =
    Packages { apt: "podman netavark aardvark-dns", dnf: "podman", others: "podman" };
const ROOTLESS: Packages = Packages {
    apt: "uidmap slirp4netns fuse-overlayfs dbus-user-session",
    dnf: "shadow-utils slirp4netns",
    others: "slirp4netns",
};

/// Each is a line for `sh`, with `sudo` where the user is not root.
pub fn commands(survey: &Survey, lacks: &[Lack]) -> Result<Vec<String>, Failure> {
    let user = shell_words::quote(survey.text("user"));
    let mut commands = Vec::new();
    for lack in lacks {
        match lack {
            Lack::Docker => commands.extend(install_docker(survey)?),
            Lack::Podman => commands.extend(install(survey, "Podman", &PODMAN)?),
            Lack::RootlessTools => commands.extend(install(survey, "slirp4netns", &ROOTLESS)?),
            Lack::DockerRunning | Lack::DockerAtBoot => commands.extend(start(survey, "docker")),
            Lack::DockerGroup if survey.has_program("apk") => {
                commands.push(format!("addgroup {user} docker"));
            }
            Lack::DockerGroup => commands.push(format!("usermod -aG docker {user}")),
            Lack::Lingering => commands.push(format!("loginctl enable-linger {user}")),
        }
    }
    let mut seen = HashSet::new();
    commands.retain(|command| seen.insert(command.clone()));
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
    // Its daemon would clash with the packages that brought the command.
    if survey.has_program("docker") {
        let message = "the host has a `docker` command, but no engine";
        return Err(Failure::new(Code::BootstrapFailed, message)
            .hint("install the engine from where that command came, or remove the command"));
    }
    let dnf = match survey.systems().next() {
        Some("fedora") => "moby-engine",
        Some("amzn") => "docker",
        _ => "",
    };
    install(survey, "Docker", &Packages { apt: "docker.io", dnf, others: "docker" })
}

fn install(survey: &Survey, what: &str, packages: &Packages) -> Result<Vec<String>, Failure> {
    let Packages { apt, dnf, others } = packages;
    let has = |program| survey.has_program(program);
    Ok(if has("apt-get") {
        vec![format!("{APT} update"), format!("{APT} install -y --no-remove {apt}")]
    } else if has("dnf") && !dnf.is_empty() {
        vec![format!("dnf install -y {dnf}")]
    } else if has("zypper") {
        vec![format!("zypper --non-interactive install {others}")]
    } else if has("pacman") {
        vec![format!("pacman -S --needed --noconfirm {others}")]
    } else if has("apk") {
        vec![format!("apk add {others}")]
    } else {
        let system = survey.systems().next().unwrap_or("this system");
        let message = format!("no {what} package is known for {system}");
        return Err(Failure::new(Code::BootstrapFailed, message)
            .hint(format!("install {what} by its own instructions, and run this again")));
    })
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
    use super::*;
    use crate::doctor::engine::lacks;
    use crate::doctor::survey::Carrier;

    fn recipe(facts: &str) -> Result<Vec<String>, Failure> {
        let survey = Survey::of(facts);
        commands(&survey, &lacks(&survey, Carrier::Docker))
    }

    #[test]
    fn only_what_is_lacking_is_done_and_a_users_name_stays_one_word() {
        assert_eq!(
            recipe("user a b\nsystem fedora\nprogram dnf\nprogram sudo\nhas_systemd").unwrap(),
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
    fn rootless_podman_gets_its_tools_and_lingering() {
        let survey = Survey::of("user a\nprogram apt-get\nprogram sudo\nhas_systemd");
        let commands = commands(&survey, &lacks(&survey, Carrier::Podman)).unwrap();
        let ends = ["update", "aardvark-dns", "dbus-user-session", "enable-linger a"];
        assert_eq!(commands.len(), ends.len(), "{commands:?}");
        assert!(commands.iter().zip(ends).all(|(it, end)| it.ends_with(end)), "{commands:?}");
    }

    #[test]
    fn what_cannot_be_done_is_said() {
        let unknown = recipe("is_root\nsystem rocky\nsystem rhel fedora\nprogram dnf").unwrap_err();
        assert_eq!(unknown.message, "no Docker package is known for rocky");
        let no_sudo = recipe("user a\ndocker_is_denied").unwrap_err();
        assert_eq!(no_sudo.details, ["usermod -aG docker a"]);
    }
}
