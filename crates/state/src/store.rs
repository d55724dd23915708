//! Reads and atomically writes versioned JSON files, which stay complete after any crash.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::mirror::Mirror;
use crate::{if_exists, sync_parents, write_synced};

/// A type that is kept in a file of its own, as `{"format": N, "data": …}`.
pub trait Stored: Serialize + DeserializeOwned {
    /// The format that is written. It and all lower ones are read. Raise it whenever an older
    /// binary would misread or lose a part of the file. A failed upgrade restarts the old binary,
    /// so never rewrite a file just because its format is older.
    const FORMAT: u32;
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The parser's own message is left out, because it may quote a secret.
    #[error("{} is damaged at line {line}, column {column}", path.display())]
    Damaged { path: PathBuf, line: usize, column: usize },
    #[error("{} has state format {found}, and this cutover reads up to format {known}", path.display())]
    Newer { path: PathBuf, found: u32, known: u32 },
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    data: T,
}

/// Reads a file, or `None` where there is none.
pub fn read<T: Stored>(path: &Path) -> Result<Option<T>, Error> {
    let mirror = Mirror::covering(path);
    if let Some(mirror) = &mirror
        && let Some(text) = mirror.text(path)
    {
        return decode(path, text.as_bytes()).map(Some).inspect_err(|_| mirror.forget(path));
    }
    let Some(bytes) = if_exists(fs_err::read(path))? else { return Ok(None) };
    let data = decode(path, &bytes)?;
    if let Some(mirror) = mirror {
        mirror.adopt(path);
    }
    Ok(Some(data))
}

/// None for what is not a stored file.
pub(crate) fn format_of(bytes: &[u8]) -> Option<u32> {
    Some(serde_json::from_slice::<Envelope<IgnoredAny>>(bytes).ok()?.format)
}

fn decode<T: Stored>(path: &Path, bytes: &[u8]) -> Result<T, Error> {
    let damaged = |error: serde_json::Error| Error::Damaged {
        path: path.to_owned(),
        line: error.line(),
        column: error.column(),
    };
    let outline: Envelope<IgnoredAny> = serde_json::from_slice(bytes).map_err(damaged)?;
    if outline.format > T::FORMAT {
        return Err(Error::Newer {
            path: path.to_owned(),
            found: outline.format,
            known: T::FORMAT,
        });
    }
    Ok(serde_json::from_slice::<Envelope<T>>(bytes).map_err(damaged)?.data)
}

/// Like [`read`], for a file that is about to be replaced and can be recreated. A damaged file is
/// renamed to `.damaged`, and counts as missing. A file of a newer format stays, and is an error.
pub fn read_or_set_aside<T: Stored>(
    path: &Path,
    report: impl FnOnce(String),
) -> Result<Option<T>, Error> {
    match read(path) {
        Err(error @ Error::Damaged { .. }) => {
            let aside = path.with_extension("damaged");
            fs_err::rename(path, &aside)?;
            report(format!("{error}; it is kept as {}, and made anew", aside.display()));
            Ok(None)
        }
        other => other,
    }
}

/// Replaces a file atomically and durably. Only one writer may work on a path at a time.
pub fn write<T: Stored>(path: &Path, data: &T) -> io::Result<()> {
    let text = encode(data)?;
    match Mirror::covering(path) {
        Some(mirror) => mirror.write(path, text, T::FORMAT),
        None => replace(path, &text),
    }
}

/// The text of the file that would hold `data`.
pub fn encode<T: Stored>(data: &T) -> io::Result<String> {
    Ok(serde_json::to_string_pretty(&Envelope { format: T::FORMAT, data })?)
}

pub(crate) fn replace(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let written =
        write_synced(&draft, text.as_bytes(), 0o600).and_then(|()| fs_err::rename(&draft, path));
    if written.is_err() {
        let _ = std::fs::remove_file(&draft);
    }
    written.and_then(|()| sync_parents(path, 1))
}

/// Removes a file durably, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    Mirror::covering(path).map_or_else(|| unlink(path), |mirror| mirror.remove(path))
}

pub(crate) fn unlink(path: &Path) -> io::Result<()> {
    if_exists(fs_err::remove_file(path))?.map_or(Ok(()), |()| sync_parents(path, 1))
}

/// The `.json` files of a folder, each with its name less the ending.
pub fn list(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_str().and_then(|name| name.strip_suffix(".json")) {
            files.push((name.to_owned(), entry.path()));
        }
    }
    files.sort();
    Ok(files)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Count(u32);

    impl Stored for Count {
        const FORMAT: u32 = 1;
    }

    fn read_text(text: &str) -> Result<Option<Count>, Error> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("count.json");
        std::fs::write(&path, text).unwrap();
        read(&path)
    }

    #[test]
    fn what_is_written_is_read_back_and_private() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.b.json");
        assert_eq!(read::<Count>(&path).unwrap(), None);
        write(&path, &Count(7)).unwrap();
        assert_eq!(read(&path).unwrap(), Some(Count(7)));
        assert_eq!(std::fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(list(folder.path()).unwrap(), [("a.b".to_owned(), path)]);
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let error = read_text(r#"{"format": 2, "data": {"other": "shape"}}"#).unwrap_err();
        assert!(error.to_string().contains("count.json has state format 2"), "{error}");
    }

    #[test]
    fn damage_is_an_error_that_quotes_nothing() {
        for text in ["", "{", r#"{"format": 1, "data": "hunter2"}"#] {
            let error = read_text(text).unwrap_err();
            assert!(
                matches!(error, Error::Damaged { .. }) && !error.to_string().contains("hunter2")
            );
        }
    }

    #[test]
    fn only_a_damaged_file_is_set_aside() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut report) = (folder.path().join("count.json"), String::new());
        std::fs::write(&path, r#"{"format": 2, "data": 7}"#).unwrap();
        assert!(read_or_set_aside::<Count>(&path, |said| report = said).is_err());
        assert!(path.exists() && report.is_empty());

        std::fs::write(&path, "{").unwrap();
        assert_eq!(read_or_set_aside::<Count>(&path, |said| report = said).unwrap(), None);
        assert_eq!(std::fs::read(folder.path().join("count.damaged")).unwrap(), b"{");
        assert!(list(folder.path()).unwrap().is_empty() && report.contains("count.damaged"));
    }
}
