//! Marks a service that was loaded in full, so that nothing is deployed from one that lacks secrets.

use std::borrow::Borrow;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use crate::{ArtifactSource, RevisionSource, Secret, SecretSource, Service};

/// A service whose env files, certificates and image are known. Only a load for
/// [`Purpose::RELEASE`](crate::Purpose::RELEASE) makes one.
///
/// A plain [`Service`] may lack all of these, and is only good for addressing what is deployed:
///
/// ```compile_fail
/// fn deploy(service: cutover_spec::Service) -> cutover_spec::Runnable {
///     service.into()
/// }
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Runnable(pub(crate) Service);

impl Runnable {
    /// Takes the image from the operator's engine, as `--local-image` asks.
    pub fn use_local_image(&mut self) {
        self.0.origin = ArtifactSource::Local;
    }

    /// Reads in the secret files of a service that was loaded from a temporary folder, so that the
    /// folder can be removed. `name` stands for its file from then on.
    ///
    /// The revision becomes a hash of the spec, so that a change to `replicas` alone makes no new one.
    pub fn detach(&mut self, name: &Path) -> std::io::Result<()> {
        let service = &mut self.0;
        for (key, source) in std::mem::take(&mut service.secret_sources) {
            let SecretSource::File(path) = source else { continue };
            let text = std::fs::read_to_string(path)?;
            let is_file = key.contains('/') || service.template.secret_files.contains(&key);
            let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text);
            service.template.secrets.insert(key, Secret::new(if is_file { &text } else { line }));
        }
        (service.path, service.folder) = (name.to_owned(), PathBuf::from("."));
        service.revision = RevisionSource::Content;
        service.content_revision = service.template.fingerprint();
        Ok(())
    }
}

impl Deref for Runnable {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.0
    }
}

impl Borrow<Service> for Runnable {
    fn borrow(&self) -> &Service {
        &self.0
    }
}

impl From<Runnable> for Service {
    fn from(runnable: Runnable) -> Self {
        runnable.0
    }
}
