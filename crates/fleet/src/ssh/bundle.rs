//! Gathers the files that let cutover run on a bare host: a host build, its loader and libraries.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use cutover_protocol::{Code, Failure};
use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::sync::{Mutex, OnceCell};
use tokio::task::spawn_blocking;

use super::host_build::{HostBuild, HostBuilds};
use super::scripts;

/// Only an unoptimised build is larger, and compressing that well would take longer than it saves.
const LARGE: usize = 32 << 20;

pub struct BundleFile {
    /// The path within the bundle.
    pub path: String,
    pub bytes: Vec<u8>,
}

pub struct Bundle {
    pub files: Vec<BundleFile>,
    /// See [`HostBuild::skipped`].
    pub skipped: Option<String>,
    gzipped: OnceCell<Vec<Vec<u8>>>,
}

impl Bundle {
    /// What is sent for each file. It is compressed once, for all hosts.
    pub async fn parts(self: &Arc<Self>, is_gzipped: bool) -> Result<Vec<&[u8]>, Failure> {
        if !is_gzipped {
            return Ok(self.files.iter().map(|file| file.bytes.as_slice()).collect());
        }
        let bundle = self.clone();
        let compress = move || bundle.files.iter().map(|file| gzip(&file.bytes)).collect();
        let parts = self.gzipped.get_or_try_init(|| async { spawn_blocking(compress).await? });
        let parts: io::Result<_> = parts.await;
        Ok(parts?.iter().map(Vec::as_slice).collect())
    }
}

fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let level = if bytes.len() > LARGE { Compression::fast() } else { Compression::default() };
    let mut encoder = GzEncoder::new(Vec::new(), level);
    encoder.write_all(bytes)?;
    encoder.finish()
}

pub struct Bundles {
    /// Names this CLI's bundle on any host, before the host's platform is known.
    pub key: String,
    builds: HostBuilds,
    by_platform: Mutex<HashMap<String, Result<Arc<Bundle>, Failure>>>,
}

fn short(hash: blake3::Hash) -> String {
    hash.to_hex()[..12].to_owned()
}

impl Bundles {
    pub fn of_this_binary() -> Result<Self, Failure> {
        let builds = HostBuilds::of_this_binary()?;
        Ok(Self { key: short(builds.hash()?), builds, by_platform: Mutex::default() })
    }

    pub async fn for_platform(&self, platform: &str) -> Result<Arc<Bundle>, Failure> {
        let mut by_platform = self.by_platform.lock().await;
        if !by_platform.contains_key(platform) {
            by_platform.insert(platform.to_owned(), self.gather(platform).await);
        }
        by_platform[platform].clone()
    }

    async fn gather(&self, platform: &str) -> Result<Arc<Bundle>, Failure> {
        let HostBuild { path, bytes, loader, skipped } = self.builds.choose(platform)?;
        let mut files = Vec::new();
        if let Some(loader) = &loader {
            files.push(BundleFile { path: format!("root{loader}"), bytes: fs_err::read(loader)? });
            files.extend(libraries(loader, &path).await?);
        }
        let launcher = scripts::launcher(
            &short(blake3::hash(&bytes)),
            files.first().map(|loader| loader.path.as_str()),
        );
        files.push(BundleFile { path: "root/cutover".to_owned(), bytes });
        files.push(BundleFile { path: "cutover".to_owned(), bytes: launcher.into_bytes() });
        Ok(Arc::new(Bundle { files, skipped, gzipped: OnceCell::new() }))
    }
}

/// Asks the loader which libraries a program needs, as `ldd` does.
async fn libraries(loader: &str, program: &Path) -> Result<Vec<BundleFile>, Failure> {
    let mut command = tokio::process::Command::new(loader);
    command.stdin(std::process::Stdio::null());
    let listed = command.arg("--list").arg(program).env_remove("LD_PRELOAD").output().await?;
    if !listed.status.success() {
        let stderr = String::from_utf8_lossy(&listed.stderr);
        return Err(Failure::new(
            Code::UnsupportedHost,
            format!("the libraries of {} are not all here: {}", program.display(), stderr.trim()),
        ));
    }
    let mut files = Vec::new();
    for line in String::from_utf8_lossy(&listed.stdout).lines() {
        if let Some((name, rest)) = line.trim().split_once(" => ")
            && let Some((path, _address)) = rest.rsplit_once(" (")
            && !name.contains('/')
        {
            files.push(BundleFile { path: format!("root/lib/{name}"), bytes: fs_err::read(path)? });
        }
    }
    Ok(files)
}
