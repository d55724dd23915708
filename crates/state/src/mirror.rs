//! Keeps stored files in memory too, and writes again those that go missing or are changed.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::store::{format_of, replace, unlink};
use crate::{if_exists, private_dir};

static MIRRORS: Mutex<Vec<Weak<Mirror>>> = Mutex::new(Vec::new());

/// The text of each file, by its path.
pub type Files = BTreeMap<PathBuf, String>;

/// While it lives, [`crate::store`] reads the files in its places from memory, and writes to both.
/// So damage to a file changes no decision, even before it is repaired.
pub struct Mirror {
    places: Vec<PathBuf>,
    files: Mutex<Files>,
    /// Held during each write, so that a repair cannot undo a newer one. Readers do not wait for it.
    writing: Mutex<()>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn load(path: &Path, files: &mut Files) {
    for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
        load(&entry.path(), files);
    }
    if path.extension().is_some_and(|ending| ending == "json")
        && let Ok(text) = std::fs::read_to_string(path)
        && format_of(text.as_bytes()).is_some()
    {
        files.insert(path.to_owned(), text);
    }
}

/// Replaces a file, unless it has a higher format than `format`.
fn overwrite(path: &Path, text: &str, format: u32) -> io::Result<()> {
    let found = std::fs::read(path).ok().and_then(|bytes| format_of(&bytes));
    if let Some(found) = found.filter(|found| *found > format) {
        let message = format!("{} has the newer state format {found}", path.display());
        return Err(io::Error::other(message));
    }
    path.parent().map_or(Ok(()), private_dir)?;
    replace(path, text)
}

impl Mirror {
    /// `places` are files and folders that no other process writes.
    pub fn of(places: Vec<PathBuf>) -> Arc<Self> {
        let mut files = Files::new();
        for place in &places {
            load(place, &mut files);
        }
        let mirror = Arc::new(Self { places, files: files.into(), writing: Mutex::default() });
        let mut all = locked(&MIRRORS);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&mirror));
        mirror
    }

    pub(crate) fn covering(path: &Path) -> Option<Arc<Self>> {
        let covers = |own: &Arc<Self>| own.places.iter().any(|place| path.starts_with(place));
        locked(&MIRRORS).iter().rev().filter_map(Weak::upgrade).find(covers)
    }

    pub(crate) fn text(&self, path: &Path) -> Option<String> {
        locked(&self.files).get(path).cloned()
    }

    /// For a file that cannot be used, so that whoever repairs it is not overruled.
    pub(crate) fn forget(&self, path: &Path) {
        locked(&self.files).remove(path);
    }

    /// For a file that was put there by hand.
    pub(crate) fn adopt(&self, path: &Path) {
        let _writing = locked(&self.writing);
        let mut found = Files::new();
        load(path, &mut found);
        locked(&self.files).append(&mut found);
    }

    pub(crate) fn write(&self, path: &Path, text: String, format: u32) -> io::Result<()> {
        let _writing = locked(&self.writing);
        overwrite(path, &text, format)?;
        locked(&self.files).insert(path.to_owned(), text);
        Ok(())
    }

    pub(crate) fn remove(&self, path: &Path) -> io::Result<()> {
        let _writing = locked(&self.writing);
        self.forget(path);
        unlink(path)
    }

    pub fn files(&self) -> Files {
        locked(&self.files).clone()
    }

    /// Writes each file again that differs from memory. Says for each what was done, or what failed.
    pub fn restore(&self) -> Vec<(PathBuf, Result<String, String>)> {
        let paths: Vec<_> = locked(&self.files).keys().cloned().collect();
        let restore = |path: PathBuf| self.restore_file(&path).map(|outcome| (path, outcome));
        paths.into_iter().filter_map(restore).collect()
    }

    fn restore_file(&self, path: &Path) -> Option<Result<String, String>> {
        let _writing = locked(&self.writing);
        let text = self.text(path)?;
        let damage = match if_exists(std::fs::read(path)) {
            Ok(Some(found)) if found == text.as_bytes() => return None,
            Ok(Some(_)) => "was changed",
            Ok(None) => "was removed",
            Err(_) => "could not be read",
        };
        let what = format!("{} {damage}", path.display());
        Some(match overwrite(path, &text, format_of(text.as_bytes())?) {
            Ok(()) => Ok(format!("{what}, and is written again from memory")),
            Err(error) => Err(format!("{what}, and cannot be written again: {error}")),
        })
    }
}

/// Writes those of the [`Files`] in `json` that are missing.
pub fn write_missing(json: impl io::Read) -> io::Result<()> {
    // The parser's own message may quote a secret.
    let files: Files =
        serde_json::from_reader(json).map_err(|_| io::Error::other("the files are incomplete"))?;
    let mut missing = files.iter().filter(|(path, _)| !path.exists());
    missing.try_for_each(|(path, text)| overwrite(path, text, 0))
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::store::{self, Stored};

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Count(u32);

    impl Stored for Count {
        const FORMAT: u32 = 1;
    }

    fn mirrored() -> (tempfile::TempDir, PathBuf, Arc<Mirror>) {
        let root = tempfile::tempdir().unwrap();
        let (mirror, path) = (Mirror::of(vec![root.path().into()]), root.path().join("a/b.json"));
        store::write(&path, &Count(7)).unwrap();
        (root, path, mirror)
    }

    #[test]
    fn a_damaged_file_is_read_from_memory_and_written_again() {
        let (root, path, mirror) = mirrored();
        let before = std::fs::read(&path).unwrap();
        for damage in [Some(""), Some(r#"{"format": 1, "data": 8}"#), None] {
            match damage {
                Some(text) => std::fs::write(&path, text).unwrap(),
                None => std::fs::remove_dir_all(root.path()).unwrap(),
            }
            assert_eq!(store::read(&path).unwrap(), Some(Count(7)));
            assert!(matches!(&mirror.restore()[..], [(_, Ok(_))]));
            assert_eq!(std::fs::read(&path).unwrap(), before);
        }
        store::remove(&path).unwrap();
        assert!(mirror.restore().is_empty() && !path.exists());
    }

    #[test]
    fn a_newer_format_is_never_overwritten() {
        let ((_root, path, mirror), newer) = (mirrored(), r#"{"format": 2, "data": []}"#);
        std::fs::write(&path, newer).unwrap();
        assert!(matches!(&mirror.restore()[..], [(_, Err(_))]));
        store::write(&path, &Count(8)).unwrap_err();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), newer);
    }

    #[test]
    fn a_file_that_was_unreadable_from_the_start_can_be_repaired_by_hand() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("a.json");
        std::fs::write(&path, r#"{"format": 1, "data": "seven"}"#).unwrap();
        let mirror = Mirror::of(vec![root.path().into()]);
        store::read::<Count>(&path).unwrap_err();
        std::fs::write(&path, r#"{"format": 1, "data": 7}"#).unwrap();
        assert!(mirror.restore().is_empty());
        assert_eq!(store::read(&path).unwrap(), Some(Count(7)));
        assert_eq!(mirror.files().len(), 1);
    }
}
