//! Runs `completions` and `man`, which are generated from the same text as `--help`.

use std::io;

use clap::{Args, Command, CommandFactory, Subcommand};

use clap_mangen::Man;
use cutover_protocol::Failure;
use serde_json::json;

use crate::arguments::{Arguments, Completions, Options, UserCommand};
use crate::output::{CommandResult, Report};

/// The sections that no argument describes.
const APPENDIX: &str = include_str!("manual.roff");

/// Leaves out the internal commands, which `--help` hides but completions would offer.
fn user_commands() -> Command {
    let whole = Arguments::command();
    let command = UserCommand::augment_subcommands(Options::augment_args(Command::new("cutover")));
    command.version(env!("CARGO_PKG_VERSION")).about(whole.get_about().cloned().unwrap_or_default())
}

fn printed(bytes: &[u8]) -> Report {
    let text = String::from_utf8_lossy(bytes);
    Report::new(json!({"text": text}), [text.trim_end().to_owned()])
}

pub fn completions(Completions { shell }: Completions) -> Report {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut user_commands(), "cutover", &mut script);
    printed(&script)
}

pub fn page() -> CommandResult {
    Ok(printed(&render().map_err(Failure::from)?))
}

/// Renders one page for all commands, so that there is one file to install.
fn render() -> io::Result<Vec<u8>> {
    let command = user_commands().subcommand_required(true).subcommand_value_name("COMMAND");
    let (man, mut page) = (Man::new(command.clone()), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    page.extend(b".SH COMMANDS\n");
    describe_commands(&command, "cutover", &mut page)?;
    page.extend(APPENDIX.as_bytes());
    Ok(page)
}

fn describe_commands(parent: &Command, prefix: &str, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands() {
        let name = format!("{prefix} {}", command.get_name());
        if command.has_subcommands() {
            describe_commands(command, &name, page)?;
            continue;
        }
        let (man, mut sections) = (Man::new(command.clone().disable_help_flag(true)), Vec::new());
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        page.extend(format!(".SS \"{name}\"\n").as_bytes());
        let lines = sections.split_inclusive(|byte| *byte == b'\n');
        page.extend(lines.filter(|line| !line.starts_with(b".SH")).flatten());
    }
    Ok(())
}
