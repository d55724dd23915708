//! Finds a Compose project's data folders on a host, where no container says where they are.
//!
//! Of all that Compose makes, only containers name the project's folder. So this looks for a folder that
//! Compose would give the project's name. It runs in a short-lived container that mounts the host's root.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::host_paths::NOT_DATA;

/// Where projects are kept, each with how many levels below it are searched.
const PLACES: [(&str, u32); 10] = [
    ("", 1),
    ("root", 3),
    ("home", 4),
    ("opt", 3),
    ("srv", 3),
    ("var/www", 3),
    ("data", 3),
    ("docker", 3),
    ("mnt", 3),
    ("usr/local", 2),
];
const HOME_LEVELS: u32 = 3;
const MAX_FOLDERS: usize = 20_000;
const MAX_ENTRIES: usize = 2_000;
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_DATA_LEVELS: u32 = 8;
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// They only keep a folder in git.
const PLACEHOLDERS: [&str; 3] = [".gitignore", ".gitkeep", ".keep"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ProjectSearch {
    pub project: String,
    /// Folders that are the project's if they exist, whatever they are called.
    pub known_folders: Vec<String>,
    /// Whether to look for more.
    pub searches: bool,
    /// The home folder of the login.
    pub home: Option<String>,
    /// Such as `./data` and `~/saves`.
    pub paths: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FoundProject {
    pub has_folder: bool,
    /// For each of the paths, the places that have files. For one with `~/` they are in other homes, and
    /// only if the login's own has none.
    pub data: BTreeMap<String, BTreeSet<FoundData>>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FoundData {
    pub path: String,
    pub is_file: bool,
}

/// Carries out a [`ProjectSearch`] that is given as JSON, and prints its answer in the same way.
pub fn run(root: &Path, search: &str) -> io::Result<()> {
    let search: ProjectSearch = serde_json::from_str(search)?;
    // An absolute link must lead where it does on the host.
    std::os::unix::fs::chroot(root)?;
    let mut output = io::stdout().lock();
    serde_json::to_writer(&mut output, &search.find(Path::new("/")))?;
    output.flush()
}

impl ProjectSearch {
    fn find(&self, root: &Path) -> FoundProject {
        let mut folders: Vec<_> = self.known_folders.iter().map(PathBuf::from).collect();
        folders.retain(|folder| folder.is_dir());
        if self.searches {
            folders.extend(self.named_folders(root));
        }
        let mut homes = entries(&root.join("home"));
        homes.push(root.join("root"));
        let mut data = BTreeMap::new();
        for path in &self.paths {
            let places: Vec<_> = match Path::new(path).strip_prefix("~") {
                Ok(rest) if self.is_in_own_home(rest) => Vec::new(),
                Ok(rest) => homes.iter().map(|home| home.join(rest)).collect(),
                Err(_) => folders.iter().map(|folder| folder.join(path)).collect(),
            };
            data.insert(path.clone(), places.iter().filter_map(|place| data_at(place)).collect());
        }
        FoundProject { has_folder: !folders.is_empty(), data }
    }

    fn is_in_own_home(&self, path: &Path) -> bool {
        self.home.as_ref().is_some_and(|home| data_at(&Path::new(home).join(path)).is_some())
    }

    /// Goes level by level, so that a limit cuts off only the deepest.
    fn named_folders(&self, root: &Path) -> Vec<PathBuf> {
        let mut queue = VecDeque::from(PLACES.map(|(place, levels)| (root.join(place), levels)));
        queue.extend(self.home.iter().map(|home| (PathBuf::from(home), HOME_LEVELS)));
        let (began, mut room, mut found) = (Instant::now(), MAX_FOLDERS, Vec::new());
        while let Some((folder, levels)) = queue.pop_front()
            && began.elapsed() < TIME_LIMIT
        {
            let entries = entries(&folder);
            if self.is_project(&folder, &entries) {
                found.push(folder);
            }
            for entry in entries {
                let name = file_name(&entry);
                let is_skipped = name.starts_with('.') || name == "node_modules";
                if levels > 0 && room > 0 && !is_skipped && entry.is_dir() {
                    room -= 1;
                    queue.push_back((entry, levels - 1));
                }
            }
        }
        found
    }

    /// Compose takes a project's name from `.env`, from its file, or else from its folder.
    fn is_project(&self, folder: &Path, entries: &[PathBuf]) -> bool {
        entries.iter().filter(|entry| is_compose_file(entry)).any(|file| {
            let name = setting(&folder.join(".env"), "COMPOSE_PROJECT_NAME=")
                .or_else(|| setting(file, "name:"));
            letters(name.as_deref().unwrap_or(file_name(folder))) == letters(&self.project)
        })
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let readable = folder.read_dir().into_iter().flatten().map_while(Result::ok);
    readable.take(MAX_ENTRIES).map(|entry| entry.path()).collect()
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Also one such as `docker-compose.prod.yml`.
fn is_compose_file(path: &Path) -> bool {
    let name = file_name(path).trim_start_matches("docker-");
    name.starts_with("compose") && (name.ends_with(".yml") || name.ends_with(".yaml"))
}

/// Compose and an import each drop or respell the other characters of a name.
fn letters(name: &str) -> String {
    name.to_lowercase().chars().filter(char::is_ascii_alphanumeric).collect()
}

/// The word after `start` on a line of a file, unless it comes from a variable.
fn setting(file: &Path, start: &str) -> Option<String> {
    // To open a pipe would wait for a writer.
    if !file.is_file() {
        return None;
    }
    let mut text = String::new();
    File::open(file).ok()?.take(MAX_FILE_BYTES).read_to_string(&mut text).ok()?;
    let word = text.lines().find_map(|line| line.strip_prefix(start))?.split_whitespace().next()?;
    (!word.contains('$')).then(|| word.to_owned())
}

fn data_at(path: &Path) -> Option<FoundData> {
    let is_file = path.metadata().ok()?.is_file();
    // A file keeps its name, by which it is mounted.
    let real = if is_file {
        path.parent()?.canonicalize().ok()?.join(path.file_name()?)
    } else {
        path.canonicalize().ok()?
    };
    let path = real.to_str()?.to_owned();
    (is_file || has_files(&real, MAX_DATA_LEVELS)).then_some(FoundData { path, is_file })
}

/// What cannot be read may have files.
fn has_files(folder: &Path, levels: u32) -> bool {
    let entries = match folder.read_dir() {
        Ok(entries) => entries,
        Err(error) => return error.kind() != ErrorKind::NotADirectory,
    };
    entries.map_while(Result::ok).any(|entry| {
        let path = entry.path();
        let (name, is_folder) = (file_name(&path), entry.file_type().is_ok_and(|it| it.is_dir()));
        !PLACEHOLDERS.contains(&name)
            && !NOT_DATA.contains(&name)
            && (!is_folder || levels == 0 || has_files(&path, levels - 1))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file is `PATH` or `PATH=TEXT`. The login is `ann`, who deploys from `/builds/here`.
    fn found(files: &[&str], path: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for file in files {
            let (name, text) = file.split_once('=').unwrap_or((file, "a"));
            fs_err::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs_err::write(root.join(name), text).unwrap();
        }
        let prefix = format!("{}/", root.display());
        let search = ProjectSearch {
            project: "my-shop".to_owned(),
            known_folders: vec![format!("{prefix}builds/here")],
            searches: true,
            home: Some(format!("{prefix}home/ann")),
            paths: vec![path.to_owned()],
        };
        let places = search.find(&root).data.remove(path).unwrap();
        places.into_iter().map(|place| place.path.replace(&prefix, "")).collect()
    }

    #[test]
    fn a_folder_is_the_projects_if_compose_would_give_it_that_name() {
        for (folder, files, is_found) in [
            ("srv/my-shop", "compose.yaml", true),
            ("home/ann/apps/My.Shop", "docker-compose.prod.yml", true),
            ("opt/app", "compose.yml=name: 'my-shop' # live", true),
            ("opt/app", "compose.yml=name: a,.env=COMPOSE_PROJECT_NAME=my_shop", true),
            ("opt/my-shop", "compose.yml=name: ${NAME}", true),
            ("builds/here", "group.yml", true),
            ("srv/my-shop", "compose.yaml=name: my-shop-staging", false),
            ("srv/my-shop", "notes.yaml", false),
            ("srv/blog", "compose.yaml", false),
        ] {
            let all = files.split(',').chain(["data/db/rows"]);
            let all: Vec<_> = all.map(|file| format!("{folder}/{file}")).collect();
            let all: Vec<_> = all.iter().map(String::as_str).collect();
            let expected = Vec::from_iter(is_found.then(|| format!("{folder}/data")));
            assert_eq!(found(&all, "./data"), expected, "{folder}: {files}");
        }
    }

    #[test]
    fn only_a_path_with_files_is_data() {
        let files = ["builds/here/data/db/.gitkeep", "builds/here/app.db", "builds/common/rows"];
        assert!(found(&files, "./data").is_empty());
        assert!(found(&files, "./absent").is_empty());
        assert_eq!(found(&files, "./app.db"), ["builds/here/app.db"]);
        assert_eq!(found(&files, "../common"), ["builds/common"]);
    }

    #[test]
    fn other_homes_count_only_while_the_logins_has_nothing() {
        assert_eq!(found(&["home/bob/saves/a"], "~/saves"), ["home/bob/saves"]);
        assert!(found(&["home/bob/saves/a", "home/ann/saves/a"], "~/saves").is_empty());
    }
}
