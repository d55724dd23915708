//! Preloads each host's disk with cutover's binary and image.
//!
//! Sending and importing a development build is most of the work of a test, so one host does it,
//! and the others get links to its files.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use super::{Engine, Fleet, Host};
use crate::{Artifacts, Running};

/// The engine changes the files of `image` in place, and those of its layers never.
const COPY: &str = r#"
    link() { cp -al "$1/$3" "$2/$3" || { rm -rf "${2:?}/$3"; cp -a "$1/$3" "$2/$3"; }; }
    mkdir -p "$2/var/lib/docker" "$2/root/.local/share/cutover"
    cp -a "$1/var/lib/docker/image" "$2/var/lib/docker/"
    link "$1" "$2" var/lib/docker/overlay2
    cp -a "$1/tmp" "$2/"
    link "$1" "$2" root/.local/share/cutover/bin
"#;

/// It is switched off, and goes with this process.
fn template(artifacts: Artifacts) -> Fleet {
    let fleet = Fleet::boot_on(Engine::Docker, artifacts, 1);
    fleet.project("model").deploy("v1").ok();
    let host = &fleet.hosts[0];
    host.run(
        "docker rm -f cutover-agent
         docker rm -f $(docker ps -aq)
         docker rmi $(docker images --format '{{.Repository}}:{{.Tag}}' | grep cutover-kept)",
    );
    host.stop_engine();
    host.power_off();
    fleet
}

impl Fleet {
    /// Before its hosts are switched on.
    pub(super) fn copy_disk_template(&self) {
        static TEMPLATE: OnceLock<Fleet> = OnceLock::new();
        let template = TEMPLATE.get_or_init(|| template(self.artifacts));
        for host in &self.hosts {
            let mut shell = Command::new("sh");
            shell
                .args(["-ec", COPY, "sh"])
                .arg(template.disk(&template.hosts[0]))
                .arg(self.disk(host));
            Running::start(&mut shell).finish().ok();
        }
    }

    /// The folders that `init.sh` gives a host in place of this machine's.
    fn disk(&self, host: &Host) -> PathBuf {
        self.folder.join("machines").join(&host.name).join(".own")
    }
}
