//! Builds images of the test app, since a fleet can reach no outside registry.

use std::fs;

use super::Fleet;

impl Fleet {
    /// Gives every host the same image of the test app, which reports `version` unless the file says
    /// otherwise. It also has BusyBox's commands.
    pub fn image(&self, tag: &str, version: &str) {
        let (first, others) = self.hosts.split_first().unwrap();
        self.import(tag, version);
        // An import is stamped with its time, so a second one would get another ID.
        if !others.is_empty() {
            first.run(&format!("rm -f /tmp/image.tar; docker save -o /tmp/image.tar {tag}"));
        }
        for host in others {
            fs::copy(first.file("/tmp/image.tar"), host.file("/tmp/image.tar")).unwrap();
            host.run("docker load -i /tmp/image.tar");
        }
    }

    /// Puts an image of the test app into the registry and on no host, and returns its whole name.
    /// A host's own image of that name stays as it is.
    pub fn publish(&self, name: &str, version: &str) -> String {
        let tag = format!("{}/{name}", Self::REGISTRY);
        let host = &self.hosts[0];
        let before = host.run(&format!("docker images -q {tag}"));
        if !before.is_empty() {
            host.run(&format!("docker tag {tag} set-aside"));
        }
        self.import(&tag, version);
        host.run(&format!("docker push {tag} && docker rmi {tag}"));
        if !before.is_empty() {
            host.run(&format!("docker tag set-aside {tag} && docker rmi set-aside"));
        }
        tag
    }

    /// The kernel spares PID 1 the signals that it does not handle, so the app runs under tini.
    fn import(&self, tag: &str, version: &str) {
        let host = &self.hosts[0];
        if !host.file("/tmp/tree").exists() {
            host.run(
                "mkdir -p /tmp/tree/bin && cd /tmp/tree
                 cp /usr/bin/tini-static /bin/busybox bin/
                 for name in sh cat sleep test touch; do ln -s busybox bin/$name; done",
            );
            fs::copy(self.artifacts.app(), host.file("/tmp/tree/app")).unwrap();
        }
        host.run(&format!(
            r#"tar -C /tmp/tree -c . | docker import -c 'ENV VERSION={version}' -c 'ENV PATH=/bin' \
               -c 'ENTRYPOINT ["/bin/tini-static", "--"]' -c 'CMD ["/app"]' - {tag}"#
        ));
    }
}
