//! Gathers the files that let cutover run on a bare host: its binary, loader and libraries.

use std::collections::HashMap;
use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cutover_protocol::{Code, Failure};
use elf::endian::AnyEndian;
use elf::{ElfBytes, ElfStream};
use tokio::sync::Mutex;

use super::scripts;

const HOST_BINARY: &str = "CUTOVER_HOST_BINARY";

pub struct BundleFile {
    /// The path within the bundle.
    pub path: String,
    pub bytes: Vec<u8>,
}

pub struct Bundles {
    /// Names this CLI's bundle on any host, before the host's platform is known.
    pub key: String,
    own: PathBuf,
    named: Option<PathBuf>,
    by_platform: Mutex<HashMap<String, Arc<Vec<BundleFile>>>>,
}

fn short(hash: blake3::Hash) -> String {
    hash.to_hex()[..12].to_owned()
}

/// The linker's build ID of a binary, with its length to cover later stripping or additions. Every
/// command needs to know its build, and this avoids reading the whole file.
fn build_id(binary: &Path) -> Option<Vec<u8>> {
    let file = std::fs::File::open(binary).ok()?;
    let length = file.metadata().ok()?.len();
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
    let header = *elf.section_header_by_name(".note.gnu.build-id").ok()??;
    Some([elf.section_data(&header).ok()?.0, &length.to_le_bytes()].concat())
}

impl Bundles {
    pub fn of_this_binary() -> Result<Self, Failure> {
        let own = std::env::current_exe()?;
        let named =
            std::env::var_os(HOST_BINARY).filter(|path| !path.is_empty()).map(PathBuf::from);
        let mut hasher = blake3::Hasher::new();
        match build_id(&own) {
            Some(id) => hasher.update(&id),
            None => hasher.update_reader(fs_err::File::open(&own)?)?,
        };
        if let Some(named) = &named {
            fs_err::File::open(named)
                .and_then(|file| hasher.update_reader(file).map(drop))
                .map_err(|error| {
                    Failure::new(Code::Usage, format!("{HOST_BINARY}: {error}"))
                        .hint("name a build of cutover, or unset it")
                })?;
        }
        Ok(Self { key: short(hasher.finalize()), own, named, by_platform: Mutex::default() })
    }

    pub async fn for_platform(&self, platform: &str) -> Result<Arc<Vec<BundleFile>>, Failure> {
        let mut by_platform = self.by_platform.lock().await;
        if let Some(files) = by_platform.get(platform) {
            return Ok(files.clone());
        }
        let files = Arc::new(self.gather(platform).await?);
        by_platform.insert(platform.to_owned(), files.clone());
        Ok(files)
    }

    async fn gather(&self, platform: &str) -> Result<Vec<BundleFile>, Failure> {
        let (system, machine) = platform.split_once(' ').unwrap_or((platform, ""));
        let machine = if machine == "arm64" { "aarch64" } else { machine };
        let own_system = rustix::system::uname().sysname().to_string_lossy().into_owned();
        let is_like_ours = system == own_system && machine == ARCH;
        let unsupported = |why: String| {
            Failure::new(Code::UnsupportedHost, format!("the host is {platform}, and {why}")).hint(format!(
                "put a static Linux build named cutover-linux-{machine} beside this one, or name it in {HOST_BINARY}"
            ))
        };

        let beside = self.own.with_file_name(format!("cutover-linux-{machine}"));
        let is_for_host = |bytes: &Vec<u8>| system == "Linux" && machine_of(bytes) == Some(machine);
        let read = |path| Some((path, fs_err::read(path).ok().filter(is_for_host)?));
        let (path, bytes) = match self.named.as_ref().and_then(read) {
            Some(named) => named,
            None if is_like_ours => (&self.own, fs_err::read(&self.own)?),
            None => read(&beside)
                .ok_or_else(|| unsupported(format!("this cutover is for {own_system} {ARCH}")))?,
        };

        let loader = interpreter(&bytes);
        let mut files = Vec::new();
        if let Some(loader) = &loader {
            if !is_like_ours {
                return Err(unsupported(format!("{} is dynamically linked", path.display())));
            }
            files.push(BundleFile { path: format!("root{loader}"), bytes: fs_err::read(loader)? });
            files.extend(libraries(loader, path).await?);
        }
        let launcher = scripts::launcher(
            &short(blake3::hash(&bytes)),
            files.first().map(|loader| loader.path.as_str()),
        );
        files.push(BundleFile { path: "root/cutover".to_owned(), bytes });
        files.push(BundleFile { path: "cutover".to_owned(), bytes: launcher.into_bytes() });
        Ok(files)
    }
}

/// The architecture of a Linux program, as `uname -m` calls it.
fn machine_of(program: &[u8]) -> Option<&'static str> {
    match ElfBytes::<AnyEndian>::minimal_parse(program).ok()?.ehdr.e_machine {
        elf::abi::EM_X86_64 => Some("x86_64"),
        elf::abi::EM_AARCH64 => Some("aarch64"),
        elf::abi::EM_RISCV => Some("riscv64"),
        _ => None,
    }
}

/// The path of the loader that a dynamically linked program asks for.
fn interpreter(program: &[u8]) -> Option<String> {
    let elf = ElfBytes::<AnyEndian>::minimal_parse(program).ok()?;
    let segment = elf.segments()?.iter().find(|segment| segment.p_type == elf::abi::PT_INTERP)?;
    let path = String::from_utf8_lossy(elf.segment_data(&segment).ok()?);
    Some(path.trim_end_matches('\0').to_owned())
}

/// Asks the loader which libraries a program needs, as `ldd` does.
async fn libraries(loader: &str, program: &Path) -> Result<Vec<BundleFile>, Failure> {
    let mut command = tokio::process::Command::new(loader);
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_host_of_another_kind_is_refused_with_a_hint() {
        let failure =
            Bundles::of_this_binary().unwrap().for_platform("Linux s390x").await.err().unwrap();
        assert_eq!(failure.code, Code::UnsupportedHost);
        assert!(failure.hint.unwrap().contains("cutover-linux-s390x"));
    }
}
