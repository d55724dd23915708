//! Runs Docker on the operator's machine, and provides a project to build with it.

use std::fs;

use super::Fleet;
use crate::{Project, until};

impl Fleet {
    /// Builds the test app, with BusyBox's `sh`, `cat` and `test`. More lines may follow.
    pub const DOCKERFILE: &str = "FROM scratch\nCOPY tree/ /\nENV PATH=/bin\nEXPOSE 80\n\
                                  ENTRYPOINT [\"/bin/tini-static\", \"--\"]\nCMD [\"/app\"]\n";
    /// It is not at the default socket: only `DOCKER_HOST` or a context leads there.
    pub const OPERATOR_ENGINE: &str = "unix:///run/operator-engine.sock";

    /// It ends with the operator's machine.
    pub fn start_operator_engine(&self) {
        let (folder, address) = (self.folder.display(), Self::OPERATOR_ENGINE);
        let name = self.folder.file_name().unwrap().display();
        self.sh(&format!(
            "setsid dockerd --host {address} --data-root {folder}/operator-engine --iptables=false \
               --ip-forward=false --exec-opt native.cgroupdriver=cgroupfs \
               --cgroup-parent /{name}-operator --insecure-registry {} >/var/log/dockerd.log 2>&1 &",
            Self::REGISTRY
        ))
        .ok();
        let answers = || self.sh(&format!("docker -H {address} version")).code == Some(0);
        until("the operator's engine answers", answers);
    }

    /// Like [`Self::project`], with `build` and [`Self::DOCKERFILE`] in place of an image.
    pub fn project_to_build(&self, service: &str) -> Project {
        let mut project = self.project(service);
        project.unset("image").set("build", ".").env("DOCKER_HOST", Self::OPERATOR_ENGINE);
        project.write("Dockerfile", Self::DOCKERFILE);
        project
            .sh("mkdir -p tree/bin && cd tree/bin && cp /usr/bin/tini-static /bin/busybox .
                 for name in sh cat test; do ln -s busybox $name; done")
            .ok();
        fs::copy(self.artifacts.app(), project.path("tree/app")).unwrap();
        project
    }
}
