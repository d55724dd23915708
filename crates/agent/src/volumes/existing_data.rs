//! Finds the data that a host already has for a file's volumes, and makes the spec mount it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cutover_protocol::agent::Declared;
use cutover_protocol::{Code, Failure};
use cutover_runtime::{ComposeContainer, ProgressSink};
use cutover_spec::{MountSource, ServiceName};

use super::project_folders;
use super::redirects::{Redirects, live_sources};
use crate::service::Service;
use crate::takeover;

/// What a command says beside its file.
pub struct Command<'a> {
    /// All services of the host.
    pub neighbours: &'a [Arc<Service>],
    /// The home folder of its login.
    pub home: Option<&'a str>,
    pub allows_empty: bool,
    pub takes_over: bool,
}

pub struct Located {
    /// The redirects that are still to be stored.
    pub pending: BTreeMap<String, MountSource>,
    /// The containers of Compose that the member replaces.
    pub replaced: Vec<ComposeContainer>,
}

/// It stores nothing but what a takeover finds, which the other members need before any is committed.
pub async fn locate(
    service: &Service,
    declared: &mut Declared,
    command: &Command<'_>,
    report: ProgressSink<'_>,
) -> Result<Located, Failure> {
    let name = &service.name;
    let inherited = Redirects::of_volumes(inherited(service, declared, command)?);
    inherited.apply(name, &mut declared.template);
    let (own, mut replaced) = (declared.template.clone(), Vec::new());
    if command.takes_over {
        replaced = takeover::claim(service, declared, command.home).await?;
    }
    Redirects::stored(service)?.apply(name, &mut declared.template);

    let folders = project_folders::find(service, declared, command).await?;
    folders.of_compose.apply(name, &mut declared.template);
    folders.of_compose.store(service).await?;
    if command.takes_over {
        takeover::report_mounts(service, &own, &declared.template, report);
    }
    folders.in_home.apply(name, &mut declared.template);
    if !command.allows_empty {
        takeover::check_nothing_is_left(name, &declared.template, &replaced)?;
    }
    let pending = inherited.volumes.into_iter().chain(folders.in_home.volumes).collect();
    Ok(Located { pending, replaced })
}

/// The volumes that the group's members had before they joined it.
///
/// Fails where the group already uses its own volume in place of one of those.
fn inherited(
    service: &Service,
    declared: &Declared,
    command: &Command<'_>,
) -> Result<BTreeMap<String, MountSource>, Failure> {
    let mut names: BTreeSet<String> = declared.data.inherited_volumes.clone();
    let outside = service.name.outside_group(declared.template.environment.as_ref());
    let (Some(outside), false) = (outside, names.is_empty()) else { return Ok(BTreeMap::new()) };
    for member in command.neighbours.iter().filter(|it| it.name.group == service.name.group) {
        for source in live_sources(member) {
            // A volume of the group's own that is in use has the newer data.
            let is_used = matches!(&source, MountSource::Volume(name) if names.contains(name));
            if is_used && !command.allows_empty {
                return Err(already_in_use(&source, &member.name, &outside));
            } else if is_used {
                names.remove(source.name());
            }
        }
    }
    let redirect = |name: String| {
        let whole = MountSource::Volume(name.clone()).on_host(&outside.group);
        (name, MountSource::External(whole))
    };
    Ok(names.into_iter().map(redirect).collect())
}

fn already_in_use(volume: &MountSource, user: &ServiceName, outside: &ServiceName) -> Failure {
    let (old, new) = (volume.on_host(&outside.group), volume.on_host(&user.group));
    let message = format!("the app would leave the volume {old} behind: {user} already uses {new}");
    let hint = format!(
        "to keep {old}, run `cutover delete {user} --yes` and deploy the whole app; to go on with \
         {new}, add `--allow-empty`"
    );
    Failure::new(Code::VolumeMismatch, message).hint(hint)
}
