//! Writes a first deploy.yml or group.yml from a folder's Dockerfile and the user's answers.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cutover_spec::{FileKind, Host, ImageRef, Problem, Problems, ShortName};

use crate::input::{InputFile, Place};
use crate::notes::Notes;
use crate::output::{
    BareNames, Document, KeyPath, Member, Project, Yaml, folder_name, to_name, volume_name,
};
use crate::{Files, Result, Use, dockerfile};

/// Beside the file, so that it can be committed with it.
const SCHEMA: &str = ".cutover/schema.json";
const GROUP_SCHEMA: &str = ".cutover/group.schema.json";
/// Images of web servers, with the port that each serves.
const SERVERS: [(&str, u16); 5] =
    [("caddy", 80), ("httpd", 80), ("nginx", 80), ("nginx-unprivileged", 8080), ("tomcat", 8080)];
const BUILD_FILES: [&str; 2] = ["Dockerfile", "Containerfile"];

/// What `init` finds out about a project without asking.
pub struct ProjectInfo {
    /// That of git's `origin`, or else of the folder.
    pub service: Option<ShortName>,
    pub dockerfile: Option<&'static str>,
    /// Those that it exposes, or else that of the web server that it is built on.
    pub ports: Vec<u16>,
    pub health_path: Option<String>,
    /// The paths that it declares with `VOLUME`.
    pub volumes: Vec<String>,
    pub is_in_git: bool,
}

impl ProjectInfo {
    pub fn of(folder: &Path) -> Result<Self> {
        let dockerfile = BUILD_FILES.into_iter().find(|name| folder.join(name).is_file());
        let stage = dockerfile.map(|name| dockerfile::read(&folder.join(name), None));
        let stage = stage.transpose()?.unwrap_or_default();
        let ports = match stage.ports.as_slice() {
            [] => Vec::from_iter(port_of_base(&stage.base)),
            exposed => exposed.to_vec(),
        };
        let prefix = git(folder, &["rev-parse", "--show-prefix"]);
        // A folder below the top is one app of several.
        let origin = prefix
            .as_ref()
            .filter(|prefix| prefix.is_empty())
            .and_then(|_| git(folder, &["remote", "get-url", "origin"]));
        let repository =
            origin.as_ref().and_then(|url| url.trim_end_matches('/').rsplit(['/', ':']).next());
        let repository = repository.map(|name| name.trim_end_matches(".git").to_lowercase());
        let mut names = repository.into_iter().chain([folder_name(folder)]);
        Ok(Self {
            service: names.find_map(|name| to_name(&name).parse().ok()),
            dockerfile,
            ports,
            health_path: stage.health_path,
            volumes: stage.volumes,
            is_in_git: prefix.is_some(),
        })
    }

    /// The port that serves plain HTTP, if there is exactly one candidate.
    pub fn port(&self) -> Option<u16> {
        let plain: Vec<_> =
            self.ports.iter().copied().filter(|port| ![443, 8443].contains(port)).collect();
        plain.first().copied().filter(|_| plain.len() == 1)
    }
}

fn port_of_base(image: &str) -> Option<u16> {
    let name = image.rsplit('/').next().unwrap_or(image);
    let (name, tag) = name.split_once([':', '@']).unwrap_or((name, ""));
    let server = SERVERS.iter().find(|(known, _)| *known == name);
    // As in `php:8-apache`.
    server.map(|(_, port)| *port).or(tag.contains("apache").then_some(80))
}

fn git(folder: &Path, arguments: &[&str]) -> Option<String> {
    let mut git = Command::new("git");
    let output = git.arg("-C").arg(folder).args(arguments).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

pub struct Answers {
    pub path: PathBuf,
    /// The file is to be a group of the name `service`, with one member, to which others can be added.
    pub is_group: bool,
    pub service: ShortName,
    /// With none, the Dockerfile is built.
    pub image: Option<ImageRef>,
    pub hosts: Vec<Host>,
    /// A worker has none.
    pub port: Option<u16>,
    pub domains: Vec<String>,
    pub has_tls: bool,
    pub health_path: Option<String>,
    pub replicas: u32,
}

/// The file, checked, and the schema where that is missing.
pub fn init(findings: &ProjectInfo, answers: &Answers) -> Result<Files> {
    let folder = answers.path.parent().unwrap_or(Path::new(""));
    let place = &Place::root(InputFile { path: answers.path.clone(), base: folder.to_owned() });
    let name = answers.service.as_str();
    let member_name = match answers.port {
        _ if !answers.is_group => name,
        Some(_) => "web",
        None => "worker",
    };
    let mut member = Member::new(member_name, member_name, false, place);
    let document = &mut member.document;
    match (&answers.image, findings.dockerfile) {
        (Some(image), _) => document.set("image", image.to_string(), place),
        (None, Some("Dockerfile") | None) => {
            document.set("build", Yaml::Path(folder.to_owned()), place)
        }
        (None, Some(file)) => {
            document.set("build.context", Yaml::Path(folder.to_owned()), place);
            document.set("build.dockerfile", file, place);
        }
    }
    document.set("hosts", Yaml::list(&answers.hosts), place);
    document.set("replicas", Yaml::bare(answers.replicas), place);
    if let Some(port) = answers.port {
        let path = answers.health_path.as_ref();
        document.set("healthcheck.path", path.map_or("/", String::as_str), place);
        // The Dockerfile's own check passes on a redirect, such as one to a login page.
        if answers.image.is_none() && path.is_some() && answers.health_path == findings.health_path
        {
            document.set("healthcheck.allow_redirect", Yaml::bare(true), place);
        }
        match &answers.domains[..] {
            [] => document.set("proxy.host", "*", place),
            [name] => document.set("proxy.host", name.as_str(), place),
            names => document.set("proxy.host", Yaml::list(names), place),
        }
        document.set("proxy.port", Yaml::bare(port), place);
        if answers.has_tls {
            document.set("proxy.tls", Yaml::bare(true), place);
        }
    }
    if answers.image.is_none() && !findings.volumes.is_empty() {
        for path in &findings.volumes {
            document.push_volume(format!("{}:{path}", volume_name(member_name, path)), place);
        }
        // An app that runs once may not expect a second copy of itself to have its files open.
        if answers.replicas == 1 {
            document.set("rollout.recreate", Yaml::bare(true), place);
        }
    }
    // Some GETs write, so only the user can turn on copies of users' requests.
    if answers.port.is_some() {
        document.set("rollout.shadow.requests", Yaml::list(["/"]), place);
        document.set("rollout.shadow.copy_traffic", Yaml::bare(false), place);
    }
    document.set("rollout.verify", Yaml::bare(true), place);

    let mut defaults = Document::default();
    if answers.is_group {
        document.remove(&KeyPath::default().at("hosts"));
        defaults.set("hosts", Yaml::list(&answers.hosts), place);
    }
    let project = Project {
        group: answers.is_group.then(|| name.to_owned()),
        place: place.clone(),
        defaults,
        members: vec![member],
        bare_names: BareNames::AsSet,
        originals: Vec::new(),
    };
    let (schema, kind) = if answers.is_group {
        (GROUP_SCHEMA, FileKind::Group)
    } else {
        (SCHEMA, FileKind::Service)
    };
    let mut layout = project.into_layout(folder, Use::Import);
    layout.path.clone_from(&answers.path);
    layout.document.header.push(format!("yaml-language-server: $schema={schema}"));
    let notes = Notes::default();
    let checked = layout.check(&notes).map_err(|Problems(all)| all);
    let refused = notes.finish().into_iter().filter(|note| note.kind == crate::NoteKind::LeftOut);
    let refused = refused.map(|note| Problem::new(&answers.path, note.message, "change that flag"));
    let problems: Vec<_> = refused.chain(checked.err().unwrap_or_default()).collect();
    if !problems.is_empty() {
        return Err(Problems(problems));
    }
    let mut files = Files::default();
    if folder.join(schema).symlink_metadata().is_err() {
        files.add(&folder.join(schema), "schema", cutover_spec::schema(kind));
    }
    layout.add_to(&mut files);
    Ok(files)
}
