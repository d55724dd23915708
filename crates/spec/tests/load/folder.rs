//! A temporary folder with a deploy.yml or a group.yml.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

use cutover_spec::{
    Loaded, LoadedGroup, Options, Problem, Problems, Purpose, Runnable, Service, load, load_group,
};
use tempfile::TempDir;

pub const RELEASE: Options<Runnable> =
    Options { image: None, hosts: None, environment: None, purpose: Purpose::RELEASE };
pub const ADDRESS: Options =
    Options { image: None, hosts: None, environment: None, purpose: Purpose::ADDRESS };

pub fn staging() -> Options<Runnable> {
    Options { environment: "staging".parse().ok(), ..RELEASE }
}

/// Four lines each.
pub const CONTAINER: &str = "version: 2\nservice: app\nimage: app:1\nhosts: [h1]\n";
pub const PROCESS: &str = "version: 2\nservice: app\ncommand: ./app\nhosts: [local]\n";

/// Tests move fields out of a service, which a `Runnable` does not allow.
fn plain(loaded: Loaded<impl Into<Service>>) -> Loaded {
    Loaded { service: loaded.service.into(), warnings: loaded.warnings }
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new(deploy: impl AsRef<[u8]>) -> Self {
        Self(TempDir::new().unwrap()).with("deploy.yml", deploy)
    }

    /// A valid file with more lines, from line 5.
    pub fn container(more: &str) -> Self {
        Self::new(format!("{CONTAINER}{more}\n"))
    }

    /// The group `shop`, with its entries from line 4.
    pub fn group(entries: &[&str]) -> Self {
        let entries: String = entries.iter().map(|entry| format!("  - {{{entry}}}\n")).collect();
        let file = format!("version: 2\ngroup: shop\nservices:\n{entries}");
        Self(TempDir::new().unwrap()).with("group.yml", file)
    }

    /// Adds a valid file with more lines, from line 5.
    pub fn member(self, file: &str, service: &str, more: &str) -> Self {
        self.with(file, format!("version: 2\nservice: {service}\nimage: a:1\nhosts: h1\n{more}\n"))
    }

    pub fn load_group(&self) -> Result<LoadedGroup, Problems> {
        let LoadedGroup { group, warnings } = load_group(&self.path("group.yml"), &RELEASE)?;
        Ok(LoadedGroup { group: group.map(Service::from), warnings })
    }

    pub fn group_messages(&self) -> String {
        self.relative(self.load_group().map_or_else(|all| all, |it| Problems(it.warnings)))
    }

    pub fn load_file(&self, name: &str) -> Result<Loaded, Problems> {
        load(&self.path(name), &RELEASE).map(plain)
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// One level down, so that no stray group.yml is in the parent folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join("app").join(name)
    }

    pub fn load(&self, options: &Options<impl Into<Service>>) -> Result<Loaded, Problems> {
        load(&self.path("deploy.yml"), options).map(plain)
    }

    #[track_caller]
    pub fn service(&self) -> Service {
        self.load(&RELEASE).unwrap().service
    }

    #[track_caller]
    pub fn problems(&self) -> Vec<Problem> {
        self.load(&RELEASE).unwrap_err().0
    }

    /// The errors, or else the warnings, as a user in this folder sees them.
    pub fn messages(&self) -> String {
        self.relative(self.load(&RELEASE).map_or_else(|all| all, |it| Problems(it.warnings)))
    }

    /// The same, with `-e staging`.
    pub fn staging_messages(&self) -> String {
        self.relative(self.load(&staging()).map_or_else(|all| all, |it| Problems(it.warnings)))
    }

    pub fn relative(&self, text: impl Display) -> String {
        text.to_string().replace(self.path("").to_str().unwrap(), "")
    }

    #[track_caller]
    pub fn assert_only_error(&self, line: usize, part: &str) {
        let (problems, all) = (self.problems(), self.messages());
        assert!(problems.len() == 1 && problems[0].line == Some(line), "{part}: {all}");
        assert!(problems[0].message.contains(part) || problems[0].hint.contains(part), "{all}");
    }
}
