//! `backup` and `restore`

use std::io::IsTerminal;
use std::path::Path;

use cutover_fleet::{BackupMethod, BackupTarget, Operator, SshBackend, Transfer};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Purpose, Service};
use serde_json::json;

use super::fitness::agrees;
use crate::arguments::{Backup, Options};
use crate::files::sole;
use crate::output::{Done, Failed, Output, listed, size};

fn setting(
    arguments: &Backup,
    options: &Options,
    output: &Output,
) -> Result<(Service, SshBackend, BackupMethod), Failed> {
    let accessory = match options.has_manifests() {
        true => sole(options.load(Purpose::Address, None)?, output)?,
        false => {
            cutover_spec::load(options.path(), &options.loading(Purpose::Address, None))?.service
        }
    };
    let reach = options.reach([&accessory], arguments.locking.wait_lock, output)?;
    Ok((
        accessory,
        reach,
        if arguments.stop { BackupMethod::Volumes } else { BackupMethod::Commands },
    ))
}

/// None for `-`.
fn file(arguments: &Backup) -> Option<&Path> {
    (arguments.path != Path::new("-")).then_some(&arguments.path)
}

fn done(accessory: &Service, arguments: &Backup, transfer: &Transfer, line: String) -> Done {
    let Transfer { host, bytes, .. } = transfer;
    let file = arguments.path.display().to_string();
    let line = format!("{line} ({})", size(*bytes));
    Done::new(
        json!({"service": accessory.name, "host": host, "file": file, "bytes": bytes}),
        [line],
    )
}

fn target<'a>(arguments: &'a Backup, output: &Output) -> Result<BackupTarget<'a>, Failure> {
    let Some(path) = file(arguments) else {
        if output.is_json || std::io::stdout().is_terminal() {
            let other = if output.is_json { "the JSON" } else { "the terminal" };
            let message = format!("the backup would go to standard output, which is {other}");
            return Err(
                Failure::new(Code::Usage, message).hint("name a file, or pipe it with no `--json`")
            );
        }
        return Ok(BackupTarget::StandardOutput);
    };
    let question = format!("{} exists. Replace it?", path.display());
    let may_replace = arguments.consent.yes || (path.is_file() && agrees(&question, output));
    if path.is_file() && !may_replace {
        return Err(Failure::new(Code::Usage, format!("{} exists", path.display()))
            .hint("name another file, or add `--yes` to replace it"));
    }
    Ok(BackupTarget::File { path, may_replace })
}

pub async fn backup(arguments: Backup, options: &Options, output: &Output) -> Result<Done, Failed> {
    let (accessory, reach, method) = setting(&arguments, options, output)?;
    let (operator, target) = (Operator::of_this_machine(), target(&arguments, output)?);
    let transfer = cutover_fleet::backup(&reach, &operator, &accessory, target, method).await?;
    let place = file(&arguments).map_or("standard output".into(), Path::to_string_lossy);
    let line = format!("backed up {} on {} to {place}", accessory.name, transfer.host);
    let mut done = done(&accessory, &arguments, &transfer, line);
    if let BackupTarget::StandardOutput = target {
        for line in done.lines.drain(..) {
            output.note(line);
        }
    }
    Ok(done)
}

pub async fn restore(
    arguments: Backup,
    options: &Options,
    output: &Output,
) -> Result<Done, Failed> {
    let (accessory, reach, method) = setting(&arguments, options, output)?;
    let mut what = format!("replace the data of {} on {}", accessory.name, listed(reach.hosts()));
    for mount in accessory.template.containers().flat_map(|container| &container.mounts) {
        if method == BackupMethod::Volumes && mount.is_host_data() {
            what +=
                &format!(", and all that is in {}", mount.source.on_host(&accessory.name.group));
        }
    }
    arguments.consent.require(what)?;
    let (operator, path) = (Operator::of_this_machine(), file(&arguments));
    let transfer = cutover_fleet::restore(&reach, &operator, &accessory, path, method).await?;
    for warning in &transfer.warnings {
        output.note(format!("warning: {warning}"));
    }
    let place = path.map_or("standard input".into(), Path::to_string_lossy);
    let line = format!("restored {} on {} from {place}", accessory.name, transfer.host);
    Ok(done(&accessory, &arguments, &transfer, line))
}
