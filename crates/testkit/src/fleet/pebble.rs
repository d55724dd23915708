//! Runs pebble, an ACME server, on the operator's machine.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::Fleet;
use crate::{Authority, Project, Running, until};

/// It checks a name on port 80 of where the operator's machine resolves it. Hosts find it as
/// `ca.test`, through [`Fleet::start_nameserver`]. It ends on drop.
pub struct Pebble {
    port: u16,
    folder: PathBuf,
    _running: Running,
}

impl Fleet {
    /// It takes `port` and the one after it, and its certificates last for `validity`.
    pub fn start_pebble(&self, port: u16, validity: Duration) -> Pebble {
        let folder = self.folder.join(format!("pebble-{port}"));
        let authority = Authority::generate();
        let own = authority.issue(&["ca.test", "localhost"], 2100);
        let settings = json!({"pebble": {
            "listenAddress": format!("10.77.0.1:{port}"),
            "managementListenAddress": format!("127.0.0.1:{}", port + 1),
            "certificate": "cert.pem",
            "privateKey": "key.pem",
            "httpPort": 80,
            "tlsPort": 443,
            "certificateValidityPeriod": validity.as_secs(),
        }});
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("settings.json"), settings.to_string()).unwrap();
        fs::write(folder.join("cert.pem"), own.certificate).unwrap();
        fs::write(folder.join("key.pem"), own.key).unwrap();
        fs::write(folder.join("directory-root.pem"), authority.root()).unwrap();

        let operator = &self.operator.namespaces;
        let mut command = operator.command(&folder, "sh");
        command.args(["-c", "exec pebble -config settings.json >log 2>&1"]);
        // Otherwise it dawdles, and refuses requests at random.
        command.env("PEBBLE_VA_NOSLEEP", "1").env("PEBBLE_WFE_NONCEREJECT", "0");
        let running = operator.start(&mut command);
        let fetch = format!(
            "cd {}; curl -fsS --cacert directory-root.pem -o root.pem https://localhost:{}/roots/0",
            folder.display(),
            port + 1
        );
        until("pebble answers", || self.sh(&fetch).code == Some(0));
        Pebble { port, folder, _running: running }
    }
}

impl Pebble {
    /// Has a project order its certificates here.
    pub fn serve(&self, project: &mut Project) {
        project.set("proxy.tls.directory", format!("https://ca.test:{}/dir", self.port));
        project.set("proxy.tls.root", self.folder.join("directory-root.pem").display());
    }

    /// The file of the root that its certificates lead to.
    pub fn root(&self) -> PathBuf {
        self.folder.join("root.pem")
    }

    /// How many certificates it has issued.
    pub fn issued(&self) -> usize {
        let log = fs::read_to_string(self.folder.join("log")).unwrap();
        log.matches("Issued certificate serial").count()
    }
}
