//! Connects to and listens on Unix sockets, at paths of any length.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

/// A socket's address holds about 100 bytes.
const MAX_ADDRESS: usize = 100;

/// A short path to the same place, which holds while the returned folder is open.
fn shorten(path: &Path) -> io::Result<(PathBuf, Option<File>)> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name))
            if cfg!(target_os = "linux") && path.as_os_str().len() > MAX_ADDRESS =>
        {
            let folder = File::open(parent)?;
            Ok((
                Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name),
                Some(folder),
            ))
        }
        _ => Ok((path.to_owned(), None)),
    }
}

pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (address, _folder) = shorten(path)?;
    UnixStream::connect(address).await
}

/// Listens at `path` for its owner alone, in place of whatever was there. The socket gets its mode
/// before it gets its name.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let unnamed = path.with_extension("new");
    let _ = std::fs::remove_file(&unnamed);
    let (address, _folder) = shorten(&unnamed)?;
    let listener = UnixListener::bind(address).map_err(|error| {
        io::Error::new(error.kind(), format!("failed to listen at `{}`: {error}", path.display()))
    })?;
    fs_err::set_permissions(&unnamed, Permissions::from_mode(0o600))?;
    fs_err::rename(&unnamed, path)?;
    Ok(listener)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_works_in_a_deep_folder() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("x".repeat(150));
        std::fs::create_dir(&folder).unwrap();
        let path = folder.join("agent.sock");
        let listener = listen(&path).unwrap();
        let _client = connect(&path).await.unwrap();
        assert!(listener.accept().await.is_ok());
        assert_eq!(std::fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
