//! Reads the `container` block. Its keys have Compose's names and forms.

use std::path::Path;

use crate::units::{not_a, parse_size};
use crate::yaml::{Block, Key, Shape, key};
use crate::{ContainerOptions, ContainerSpec, Invalid};

pub(super) const KEYS: &[Key] =
    &[key("shm_size", Shape::SIZE, "The size of /dev/shm, such as 256m. Default: 64m.")];

/// The keys of the `container` block, which an importer of Compose files can copy as they stand.
pub fn container_option_keys() -> impl Iterator<Item = &'static str> {
    KEYS.iter().map(|key| key.name)
}

/// `container` has the other keys of the same container.
pub(super) fn read(owner: &Block, container: &ContainerSpec) -> ContainerOptions {
    let Some(block) = owner.block("container") else { return ContainerOptions::default() };
    ContainerOptions { shm_size: block.parse("shm_size", |text| parse_shm_size(text, container)) }
}

fn parse_shm_size(text: &str, container: &ContainerSpec) -> Result<u64, Invalid> {
    let volumes = container.mounts.iter().map(|mount| &mount.target);
    let mut targets = volumes.chain(container.ephemeral_mounts.iter().map(|mount| &mount.target));
    if targets.any(|target| Path::new(target) == Path::new(ContainerOptions::SHM_PATH)) {
        let problem = "`shm_size` has no effect where `volumes` mounts something at /dev/shm";
        return Err(Invalid::new(problem, "remove one of the two"));
    }
    match parse_size(text) {
        Some(bytes) if bytes > 0 && i64::try_from(bytes).is_ok() => Ok(bytes),
        _ => Err(not_a("a size above 0", text, "write it as `256m` or `1g`")),
    }
}
