//! Builds the mounts that the tests of this folder check.

use cutover_runtime::{Contents, MountState};
use cutover_spec::{Mount, MountSource, ServiceName};

pub const EMPTY: Contents = Contents::Folder { id: 1, is_empty: true };
pub const FULL: Contents = Contents::Folder { id: 1, is_empty: false };
pub const OTHER_EMPTY: Contents = Contents::Folder { id: 2, is_empty: true };
pub const OTHER_FULL: Contents = Contents::Folder { id: 2, is_empty: false };

pub fn name(text: &str) -> ServiceName {
    text.parse().unwrap()
}

/// From `SOURCE:TARGET[:ro]`.
pub fn state(text: &str, contents: Contents) -> MountState {
    let parts: Vec<_> = text.split(':').collect();
    let source = match parts[0].to_owned() {
        path if path.starts_with('/') => MountSource::Path(path),
        name => MountSource::Volume(name),
    };
    let name = source.on_host(&Default::default());
    let mount = Mount { read_only: parts.len() > 2, ..Mount::new(source, parts[1]) };
    MountState {
        container: None,
        mount,
        path: Some(format!("/disk/{name}")),
        name,
        owner: None,
        contents,
    }
}
