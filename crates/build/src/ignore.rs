//! Reads `.dockerignore` and its variants, to tell which files of a context a builder would get.

use std::path::{Path, PathBuf};

use cutover_spec::Build;
use regex::Regex;

use crate::engine::EngineKind;

/// The ignore files that the builder may go by. Which one it takes depends on its kind and version,
/// so a path counts as ignored only where all of them agree.
pub struct IgnoreFiles {
    files: Vec<Vec<Rule>>,
    /// The builder reads them itself, even where they ignore themselves.
    pub paths: Vec<PathBuf>,
}

struct Rule {
    pattern: String,
    regex: Regex,
    /// It starts with `!`, and takes back what earlier rules ignore.
    is_exception: bool,
}

impl IgnoreFiles {
    pub fn of(build: &Build, kind: EngineKind) -> Self {
        let endings: &[&str] = match kind {
            EngineKind::Podman => &["containerignore", "dockerignore"],
            EngineKind::Docker { .. } => &["dockerignore"],
        };
        let mut in_context = endings.iter().map(|ending| build.context.join(format!(".{ending}")));
        let general = in_context.find(|path| path.is_file());
        // Docker's classic builder and an old Podman do not read those beside the Dockerfile.
        let specific = endings.iter().map(|ending| build.dockerfile.with_added_extension(ending));
        let has_general = general.is_some();
        let paths: Vec<_> = specific.filter(|path| path.is_file()).chain(general).collect();
        let read = |path| parse(&String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()));
        let mut files: Vec<_> = paths.iter().map(read).collect();
        if !has_general {
            files.push(Vec::new());
        }
        Self { files, paths }
    }

    /// Paths are relative to the context.
    pub fn ignores(&self, path: &Path) -> bool {
        self.files.iter().all(|rules| is_ignored(rules, path))
    }

    /// Whether no exception can bring back anything below the folder.
    pub fn ignores_all_in(&self, folder: &Path) -> bool {
        let prefix = format!("{}/", folder.display());
        let may_reach_in = |rule: &Rule| {
            let literal = rule.pattern.split(['*', '?', '[', '\\']).next().unwrap_or_default();
            let has_wildcard = literal != rule.pattern;
            rule.is_exception
                && (literal.starts_with(&prefix) || (has_wildcard && prefix.starts_with(literal)))
        };
        self.ignores(folder) && !self.files.iter().flatten().any(may_reach_in)
    }

    /// Whether a line `!PATH` names this very file. A wildcard or a folder does not show that the user
    /// knows of the secret in it.
    pub fn lists(&self, path: &Path) -> bool {
        let mut rules = self.files.iter().flatten();
        rules.any(|rule| rule.is_exception && Path::new(&rule.pattern) == path)
    }
}

/// The last rule that matches the path, or a folder above it, decides.
fn is_ignored(rules: &[Rule], path: &Path) -> bool {
    let matches = |rule: &&Rule| {
        let mut paths = path.ancestors().filter(|path| !path.as_os_str().is_empty());
        paths.any(|path| rule.regex.is_match(&path.to_string_lossy()))
    };
    rules.iter().rfind(matches).is_some_and(|rule| !rule.is_exception)
}

/// A file with a pattern that cannot be read ignores nothing here. The builder judges it.
fn parse(text: &str) -> Vec<Rule> {
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
    let rule = |line: &str| {
        let pattern = clean(line.strip_prefix('!').unwrap_or(line).trim());
        Some(Rule { regex: regex_of(&pattern)?, pattern, is_exception: line.starts_with('!') })
    };
    let rules = lines.map(str::trim).filter(|line| !line.is_empty()).map(rule);
    rules.collect::<Option<_>>().unwrap_or_default()
}

/// Drops `.`, `name/..` and spare slashes, as builders do.
fn clean(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

fn regex_of(pattern: &str) -> Option<Regex> {
    let mut regex = String::from("^");
    let mut characters = pattern.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '*' if characters.next_if_eq(&'*').is_some() => {
                characters.next_if_eq(&'/');
                regex += if characters.peek().is_some() { "(.*/)?" } else { ".*" };
            }
            '*' => regex += "[^/]*",
            '?' => regex += "[^/]",
            '[' => {
                regex.push('[');
                regex.extend(characters.by_ref().take_while(|inside| *inside != ']'));
                regex.push(']');
            }
            '\\' => regex += &regex::escape(&characters.next()?.to_string()),
            _ => regex += &regex::escape(&character.to_string()),
        }
    }
    Regex::new(&(regex + "$")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_file(lines: &str) -> IgnoreFiles {
        IgnoreFiles { files: vec![parse(&lines.replace(' ', "\n"))], paths: Vec::new() }
    }

    #[test]
    fn patterns_match_as_they_do_for_a_builder() {
        for (lines, path, expected) in [
            (".env", ".env", true),
            (".env", "api/.env", false),
            (".env", "xenv", false),
            ("#.env", "#.env", false),
            ("/api/./x/../", "api/.env", true),
            ("*.env", "api/live.env", false),
            ("**/*.env", "api/live.env", true),
            ("**/*.env", "live.env", true),
            ("api/**", "api/a/b", true),
            ("key?.[a-p]em", "key1.pem", true),
            ("\\*", "a", false),
            ("* !api", "api/.env", false),
            ("* !api api/.env", "api/.env", true),
            (".", ".env", false),
        ] {
            assert_eq!(one_file(lines).ignores(path.as_ref()), expected, "{lines} on {path}");
        }
    }

    #[test]
    fn a_folder_is_skipped_only_where_no_exception_reaches_into_it() {
        for (lines, expected) in [
            ("a", true),
            ("* !b !ab", true),
            ("a !a/b", false),
            ("a !**/keep", false),
            ("b", false),
        ] {
            assert_eq!(one_file(lines).ignores_all_in("a".as_ref()), expected, "{lines}");
        }
    }
}
