//! Manifests from a file, a folder, a URL or standard input.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cutover_net::http;
use cutover_spec::foreign::{Shape, Tree, read_documents, read_text};
use cutover_spec::{Problem, Problems};

use crate::Result;
use crate::source::{Budget, Dialect, File, Node, Place};

const MAX_FILES: usize = 1000;
const MAX_OBJECTS: usize = 5000;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

fn url(path: &Path) -> Option<&str> {
    path.to_str().filter(|it| it.starts_with("https://") || it.starts_with("http://"))
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// How messages call it. A URL goes without the parts that may hold a token.
pub fn shown_name(path: &Path) -> PathBuf {
    let Some((scheme, rest)) =
        url(path).and_then(|it| it.split(['?', '#']).next()?.split_once("://"))
    else {
        return path.to_owned();
    };
    let (authority, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}://{}{rest}", authority.rsplit('@').next().unwrap_or_default()).into()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_data =
        |it: &PathBuf| it.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json");
    let mut files: Vec<_> =
        paths.filter(|it| is_data(it) && it.is_file()).take(MAX_FILES + 1).collect();
    files.sort();
    files
}

/// By the look of its text, so that one with a syntax error still gets a manifest's messages. A pipe
/// that has a name can be read only once, and is taken for a file of ours.
pub fn is_manifest(path: &Path) -> bool {
    let has_key = |text: String| {
        let is_key = |line: &str| {
            line.split([' ', '{', ',', '"', '\'']).any(|it| it.starts_with("apiVersion"))
        };
        let is_ours = text.lines().any(|line| {
            ["version:", "service:", "services:", "extends:", "group:"]
                .iter()
                .any(|key| line.starts_with(key))
        });
        !is_ours && text.lines().any(is_key)
    };
    let is_file_of_them = |path: &Path| path.is_file() && read_text(path).is_ok_and(has_key);
    is_stdin(path)
        || url(path).is_some()
        || is_file_of_them(path)
        || files_in(path).iter().any(|it| is_file_of_them(it))
}

fn error(path: &Path, message: impl AsRef<str>, hint: &str) -> Problems {
    Problems(vec![Problem::new(path, message, hint)])
}

fn fetch(url: &str, name: &Path) -> Result<Vec<Tree>> {
    let unfetched = |why: String| {
        error(
            name,
            format!("it could not be fetched: {why}"),
            "check the URL, or download the file",
        )
    };
    let client = http::client_config(FETCH_TIMEOUT)
        .https_only(url.starts_with("https:"))
        .build()
        .new_agent();
    let response = client.get(url).call().map_err(|cause| unfetched(http::describe(&cause)))?;
    if !response.status().is_success() {
        return Err(unfetched(format!("the server answered {}", response.status().as_u16())));
    }
    read_documents(name, response.into_body().into_reader())
}

fn documents(path: &Path) -> Result<Vec<Tree>> {
    match url(path) {
        Some(url) => fetch(url, &shown_name(path)),
        None if is_stdin(path) => read_documents(path, std::io::stdin().lock()),
        None => read_documents(path, read_text(path)?.as_bytes()),
    }
}

/// The items of a `List`, as `kubectl get` prints them, stand for themselves.
fn unpacked(tree: Tree) -> Vec<Tree> {
    let Shape::Map(entries) = &tree.shape else { return vec![tree] };
    let field = |key: &str| entries.iter().find(|(name, _)| name == key).map(|(_, it)| &it.shape);
    match (field("kind"), field("items")) {
        (Some(Shape::Text(kind)), Some(Shape::List(items))) if kind.ends_with("List") => {
            items.iter().cloned().flat_map(unpacked).collect()
        }
        _ => vec![tree],
    }
}

/// Every object, with the names of the files that were read.
pub(super) fn read(sources: &[PathBuf]) -> Result<(Vec<Node>, Vec<PathBuf>)> {
    let (mut objects, mut names, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    let budget = &Budget::default();
    for source in sources {
        let files = if source.is_dir() { files_in(source) } else { vec![source.clone()] };
        if files.len() > MAX_FILES {
            return Err(error(
                source,
                format!("it has over {MAX_FILES} files"),
                "name a smaller folder",
            ));
        }
        for file in files {
            let root = Place::root(File { path: shown_name(&file), base: PathBuf::new() });
            let trees = documents(&file)
                .map_err(|Problems(found)| problems.extend(found))
                .unwrap_or_default();
            for tree in trees.into_iter().flat_map(unpacked) {
                let place = root.child(None, tree.line);
                if objects.len() == MAX_OBJECTS {
                    return Err(place.error(
                        format!("there are over {MAX_OBJECTS} objects"),
                        "deploy them in parts",
                    ));
                }
                objects.push(Node::of(
                    tree,
                    place,
                    Dialect::Kubernetes,
                    budget,
                    &mut |text, _| Ok(text.into()),
                )?);
            }
            names.push(shown_name(&file));
        }
    }
    if problems.is_empty() { Ok((objects, names)) } else { Err(Problems(problems)) }
}
