//! A project's folder, and what an import makes of it.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cutover_import::{
    Import, Imported, NoteKind, compose_files, import, import_partial, load_compose,
};
use cutover_spec::{
    File, Options, Problems, Purpose, Runnable, SecretSource, Service, load_any, parse_hosts,
};
use tempfile::TempDir;

/// Every secret value in these tests has it.
pub const MARKER: &str = "hunter2";

pub struct Folder {
    scratch: TempDir,
    pub shell: HashMap<String, String>,
    pub sources: Vec<&'static str>,
    pub hosts: Option<&'static str>,
}

pub struct Outcome {
    /// The files for git, and then the notes.
    pub text: String,
    pub services: Vec<Service>,
}

impl Folder {
    pub fn new() -> Self {
        let (scratch, shell) = (tempfile::tempdir().unwrap(), HashMap::new());
        Self { scratch, shell, sources: Vec::new(), hosts: Some("root@h1") }
    }

    pub fn compose(text: &str) -> Self {
        Self::new().with("compose.yaml", text)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join("project").join(name)
    }

    pub fn with(self, name: &str, text: &str) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
        self
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.shell.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn request(&self) -> Import {
        let named = self.sources.iter().map(|name| self.path(name));
        let sources = if self.sources.is_empty() { vec![self.path("")] } else { named.collect() };
        let hosts = self.hosts.map(|hosts| parse_hosts(hosts).unwrap());
        Import { sources, into: self.path(""), hosts, shell: self.shell.clone() }
    }

    fn tidy(&self, text: &str) -> String {
        assert!(!text.contains(MARKER), "a secret is in:\n{text}");
        text.replace(&self.path("").display().to_string(), "")
    }

    #[track_caller]
    pub fn refusal(&self) -> String {
        self.tidy(&import(&self.request()).err().expect("a refusal").to_string())
    }

    #[track_caller]
    pub fn import(&self) -> Outcome {
        self.written(import(&self.request()).unwrap_or_else(|problems| panic!("{problems}")))
    }

    /// With `--partial`, and after checking that nothing less writes the files.
    #[track_caller]
    pub fn import_partial(&self) -> Outcome {
        assert!(self.refusal().contains("`--partial`"));
        self.written(import_partial(&self.request()).unwrap())
    }

    fn load_directly(&self) -> Result<File<Runnable>, Problems> {
        let Import { mut sources, hosts, shell, .. } = self.request();
        if self.sources.is_empty() {
            sources = compose_files(&self.path(""), &shell);
        }
        let options = Options { image: None, hosts, environment: None, purpose: Purpose::RELEASE };
        Ok(load_compose(&sources, &shell, &options)?.file)
    }

    /// What a deploy of the Compose files would get. Its text is the warnings.
    #[track_caller]
    pub fn direct(&self) -> Outcome {
        let file = self.load_directly().unwrap_or_else(|problems| panic!("{problems}"));
        let text = self.tidy(&Problems(file.warnings().to_vec()).to_string());
        Outcome {
            text,
            services: file.map(Service::from).services().into_iter().cloned().collect(),
        }
    }

    #[track_caller]
    pub fn direct_refusal(&self) -> String {
        self.tidy(&self.load_directly().expect_err("a refusal").to_string())
    }

    /// Checks that the files are valid, and that no secret is in a note or in a file for git.
    #[track_caller]
    fn written(&self, imported: Imported) -> Outcome {
        imported.files.write().unwrap();
        let (files, mut text) = (imported.files.list(), String::new());
        for file in &files {
            text += &format!("==> {}\n", file.path.display());
            if file.kind != "secret" {
                text += &fs::read_to_string(&file.path).unwrap();
            }
        }
        for note in imported.notes {
            let kind = if note.kind == NoteKind::LeftOut { "left out" } else { "check" };
            text += &format!("{kind}: {note}\n");
        }
        let options =
            Options { image: None, hosts: None, environment: None, purpose: Purpose::RELEASE };
        let services = match load_any(&files.last().unwrap().path, &options)
            .unwrap()
            .map(Service::from)
        {
            File::Service(loaded) => vec![loaded.service],
            File::Group(loaded) => loaded.group.members.into_iter().map(|it| it.service).collect(),
        };
        Outcome { text: self.tidy(&text), services }
    }
}

impl Outcome {
    pub fn service(&self, name: &str) -> &Service {
        let is_it = |service: &&Service| service.name.to_string().contains(&format!(".{name}"));
        let exact = self.services.iter().find(|service| service.name.service.as_str() == name);
        exact.or_else(|| self.services.iter().find(is_it)).unwrap()
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.text.contains(text), "expected `{text}` in:\n{}", self.text);
        self
    }

    /// The variables that its container would get. One from the shell reads as `$NAME`.
    pub fn env(&self, name: &str) -> BTreeMap<String, String> {
        let service = self.service(name);
        let fetch = |source: &SecretSource| match source {
            SecretSource::Env(name) => format!("${name}"),
            SecretSource::File(path) => {
                let text = fs::read_to_string(path).unwrap();
                text.strip_suffix('\n').unwrap_or(&text).to_owned()
            }
            SecretSource::Dotenv { path, key } => {
                cutover_spec::read_dotenv_value(path, key).unwrap().expose().to_owned()
            }
            SecretSource::Held(text) => text.expose().strip_suffix('\n').unwrap().to_owned(),
            SecretSource::Command { words, folder } => run(words, folder, &BTreeMap::new()),
        };
        let sources = service.secret_sources.iter();
        let variables = sources.filter(|(name, _)| {
            !service.template.secret_files.contains(*name) && !name.contains('/')
        });
        let fetched = variables.map(|(name, it)| (name.clone(), fetch(it)));
        let given = service.template.env().map(|(name, value)| (name.to_owned(), value.to_owned()));
        given.chain(fetched).collect()
    }
}

pub fn run(words: &[String], folder: &Path, env: &BTreeMap<String, String>) -> String {
    let mut command = Command::new(&words[0]);
    let output = command.args(&words[1..]).current_dir(folder).envs(env).output().unwrap();
    assert!(output.status.success(), "{words:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}
