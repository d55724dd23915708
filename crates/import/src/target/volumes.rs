//! Names the volumes that a source has only a path for.

use super::to_name;

/// `/app/uploads` of `web` is `web-app-uploads`. The whole path keeps two such folders apart.
pub(crate) fn volume_name(owner: &str, path: &str) -> String {
    to_name(&format!("{owner}{}", path.to_lowercase().replace('_', "-")))
}
