//! Reads the `container` block. Its keys have Compose's names and forms.

use std::path::Path;

use crate::invalid::not_a;
use crate::model::units::parse_size;
use crate::yaml::{Block, Key, Shape, key, nearest};
use crate::{ContainerOptions, ContainerSpec, Invalid};

pub(super) const KEYS: &[Key] = &[
    key("shm_size", Shape::SIZE, "The size of /dev/shm, such as 256m. Default: 64m."),
    key("cap_add", Shape::List(&Shape::Text), "More Linux capabilities, such as NET_ADMIN."),
];

/// The list of capabilities(7), and the word for all of it.
#[rustfmt::skip]
const CAPABILITIES: [&str; 42] = [
    "ALL", "AUDIT_CONTROL", "AUDIT_READ", "AUDIT_WRITE", "BLOCK_SUSPEND", "BPF",
    "CHECKPOINT_RESTORE", "CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID",
    "IPC_LOCK", "IPC_OWNER", "KILL", "LEASE", "LINUX_IMMUTABLE", "MAC_ADMIN", "MAC_OVERRIDE",
    "MKNOD", "NET_ADMIN", "NET_BIND_SERVICE", "NET_BROADCAST", "NET_RAW", "PERFMON", "SETFCAP",
    "SETGID", "SETPCAP", "SETUID", "SYSLOG", "SYS_ADMIN", "SYS_BOOT", "SYS_CHROOT", "SYS_MODULE",
    "SYS_NICE", "SYS_PACCT", "SYS_PTRACE", "SYS_RAWIO", "SYS_RESOURCE", "SYS_TIME",
    "SYS_TTY_CONFIG", "WAKE_ALARM",
];

/// The keys of the `container` block, which an importer of Compose files can copy as they stand.
pub fn container_option_keys() -> impl Iterator<Item = &'static str> {
    KEYS.iter().map(|key| key.name)
}

/// `container` is the rest of the same container's spec.
pub(super) fn read(owner: &Block, container: &ContainerSpec) -> ContainerOptions {
    let Some(block) = owner.block("container") else { return ContainerOptions::default() };
    let capabilities = block.items("cap_add");
    ContainerOptions {
        shm_size: block.parse("shm_size", |text| parse_shm_size(text, container)),
        cap_add: capabilities.iter().filter_map(|item| item.parse(parse_capability)).collect(),
    }
}

/// Engines take a name in any case, and with or without `CAP_`. Kubernetes takes only one form.
fn parse_capability(text: &str) -> Result<String, Invalid> {
    let upper = text.to_ascii_uppercase();
    let name = upper.strip_prefix("CAP_").unwrap_or(&upper);
    if CAPABILITIES.contains(&name) {
        return Ok(name.to_owned());
    }
    let hint = match nearest(name, &CAPABILITIES) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "use a name from capabilities(7), such as `NET_ADMIN`".to_owned(),
    };
    Err(not_a("a Linux capability", text, hint))
}

fn parse_shm_size(text: &str, container: &ContainerSpec) -> Result<u64, Invalid> {
    let volumes = container.mounts.iter().map(|mount| &mount.target);
    let mut targets = volumes.chain(container.ephemeral_mounts.iter().map(|mount| &mount.target));
    if targets.any(|target| Path::new(target) == Path::new(ContainerOptions::SHM_PATH)) {
        let problem = "`shm_size` has no effect where `volumes` mounts something at /dev/shm";
        return Err(Invalid::new(problem, "remove one of the two"));
    }
    match parse_size(text) {
        Some(1..4096) => Err(Invalid::new(
            format!("`{text}` is less than one page of memory"),
            "write it as `256m` or `1g`; a number with no unit is bytes",
        )),
        Some(bytes) if bytes > 0 && i64::try_from(bytes).is_ok() => Ok(bytes),
        _ => Err(not_a("a size above 0", text, "write it as `256m` or `1g`")),
    }
}
