//! `import`

use std::path::PathBuf;

use clap::Args;
use cutover_import::{Imported, NoteKind};
use serde_json::json;

use crate::arguments::Options;
use crate::output::{Done, Failed, listed};

#[derive(Args)]
pub struct Import {
    /// Each is laid over those before it; manifests may also be a folder, a URL or - [default: compose.yaml and the like, or config/deploy.yml]
    #[arg(value_name = "FILE")]
    sources: Vec<PathBuf>,
    /// The folder that gets the new files
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    into: PathBuf,
    /// Show what would be written and left out, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Write the files even where that leaves out data, or changes what the app does
    #[arg(long)]
    partial: bool,
}

pub fn run(arguments: Import, options: &Options) -> Result<Done, Failed> {
    let texts = std::env::vars_os()
        .map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let request = cutover_import::Import {
        sources: options.file.iter().cloned().chain(arguments.sources).collect(),
        into: arguments.into,
        hosts: options.hosts.clone(),
        shell: texts.flatten().collect(),
    };
    let import =
        if arguments.partial { cutover_import::import_in_part } else { cutover_import::import };
    let Imported { format, sources, files, notes } = import(&request)?;
    files.check_absent("move it away, or name another folder with `--into`")?;
    if !arguments.dry_run {
        files.write()?;
    }

    let files = files.list();
    let verb = if arguments.dry_run { "would write" } else { "wrote" };
    let mut lines = vec![format!("read {}", listed(sources.iter().map(|path| path.display())))];
    lines
        .extend(files.iter().map(|file| format!("{verb} {} ({})", file.path.display(), file.kind)));
    let (left_out, to_check): (Vec<_>, _) =
        notes.iter().partition(|it| it.kind == NoteKind::LeftOut);
    for (heading, notes) in [("not carried over", &left_out), ("to check", &to_check)] {
        lines.extend((!notes.is_empty()).then(|| format!("\n{heading}:")));
        lines.extend(notes.iter().map(|note| format!("  {note}")));
    }
    if let Some(main) = files.last().filter(|_| !arguments.dry_run) {
        let command = match main.kind {
            "service" => "deploy",
            _ if files.iter().any(|it| it.kind == "accessory") => {
                "group install --start-accessories"
            }
            _ => "group install",
        };
        lines.push(format!("\nnext: {}", super::init::command_for(command, &main.path)));
    }
    let data = json!({
        "format": format,
        "sources": sources,
        "files": files,
        "written": !arguments.dry_run,
        "left_out": left_out,
        "to_check": to_check,
    });
    Ok(Done::new(data, lines))
}
