//! Checks that the blocking and the asynchronous client trust the same roots. Each case runs in a
//! child process, because the roots depend on the environment.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use cutover_net::http::{self, Connection};
use cutover_net::{PeerIdentity, issue, new_authority};
use cutover_spec::{Certificate, crypto};
use rustls::sign::SingleCertAndKey;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Serves HTTPS on loopback with a certificate of `authority`, and returns the URL.
fn serve(authority: &Certificate) -> String {
    let certificate = issue(authority, PeerIdentity::Etcd(Ipv4Addr::LOCALHOST.into())).unwrap();
    let config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certificate.load().unwrap())));
    let config = Arc::new(config);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream =
                StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            BufReader::new(&mut stream).lines().map_while(Result::ok).find(String::is_empty);
            stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").ok();
        }
    });
    url
}

/// What the blocking and the asynchronous client say of `url`. `root` is for the latter alone.
fn outcomes(url: &str, cert_file: Option<&Path>, root: Option<&str>) -> Vec<String> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "--nocapture", "child"]).env_clear().env("URL", url);
    command.envs(cert_file.map(|path| ("SSL_CERT_FILE", path)));
    command.envs(root.map(|pem| ("ROOT", pem)));
    let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
    output.lines().filter_map(|line| Some(line.split_once("outcome: ")?.1.to_owned())).collect()
}

#[tokio::test]
#[ignore = "the other test runs it"]
async fn child() {
    let Ok(url) = std::env::var("URL") else { return };
    let client = http::client_config(Duration::from_secs(30)).build().new_agent();
    let blocking = client.get(&url).call().map(drop).map_err(|error| http::describe(&error));
    let connector = http::connector(std::env::var("ROOT").ok().as_deref(), None).unwrap();
    let opened = Connection::<String>::open(&connector, &url.parse().unwrap()).await;
    for outcome in [blocking, opened.map(drop).map_err(|error| error.to_string())] {
        println!("outcome: {}", outcome.err().unwrap_or("trusted".to_owned()));
    }
}

#[test]
fn the_first_source_of_roots_that_applies_is_the_only_one() {
    let (ours, other) = (new_authority().unwrap(), new_authority().unwrap());
    let url = serve(&ours);
    let folder = tempfile::tempdir().unwrap();
    let (ours, other, unknown) = (Some(&*ours.chain), Some(&*other.chain), "UnknownIssuer");
    for (cert_file, root, expected) in [
        (None, None, [unknown, unknown]),
        (ours, None, ["trusted", "trusted"]),
        (other, None, [unknown, unknown]),
        (Some(""), None, ["names no certificate", unknown]),
        (other, ours, [unknown, "trusted"]),
        (ours, other, ["trusted", unknown]),
    ] {
        let path = folder.path().join("roots.pem");
        std::fs::write(&path, cert_file.unwrap_or_default()).unwrap();
        let results = outcomes(&url, cert_file.and(Some(&path)), root);
        assert_eq!(results.len(), 2, "{results:?}");
        for (outcome, words) in results.iter().zip(expected) {
            assert!(outcome.contains(words), "{results:?}, not {expected:?}");
        }
    }
}
