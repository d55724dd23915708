//! Builds substitutes for public images from Debian's packages, since no registry can be reached.

use std::fs;
use std::path::Path;

use super::{Fleet, Host};

const IMPORT: &str = include_str!("import.sh");

impl Fleet {
    /// [`Host::python_image`], in the engine of [`Self::start_operator_engine`].
    pub fn operator_python_image(&self, tag: &str, wheels: &Path) {
        let script = self.folder.join("import.sh");
        fs::write(&script, IMPORT).unwrap();
        let engine = Self::OPERATOR_ENGINE;
        self.sh(&format!("DOCKER_HOST={engine} sh {script:?} python {tag} {wheels:?}")).ok();
    }
}

impl Host {
    /// Debian's PostgreSQL, with the entrypoint, `VOLUME` and `STOPSIGNAL` of the public image.
    pub fn postgres_image(&self, tag: &str) {
        self.substitute_image("postgres", tag);
    }

    /// Debian's Redis, with the `VOLUME` of the public image.
    pub fn redis_image(&self, tag: &str) {
        self.substitute_image("redis", tag);
    }

    /// Debian's `python3`, with a `pip` that has these wheels in place of PyPI.
    pub fn python_image(&self, tag: &str, wheels: &Path) {
        let copy = self.file("/tmp/wheels");
        fs::create_dir_all(&copy).unwrap();
        for wheel in fs::read_dir(wheels).unwrap().map(Result::unwrap) {
            fs::copy(wheel.path(), copy.join(wheel.file_name())).unwrap();
        }
        self.substitute_image("python", &format!("{tag} /tmp/wheels"));
    }

    pub(super) fn substitute_image(&self, kind: &str, arguments: &str) {
        fs::write(self.file("/tmp/import.sh"), IMPORT).unwrap();
        fs::write(self.file("/tmp/postgres.sh"), include_str!("postgres.sh")).unwrap();
        self.run(&format!("sh /tmp/import.sh {kind} {arguments}"));
    }
}
