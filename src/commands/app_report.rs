//! Words what a command has made of each member of an app.

use cutover_backend::group::GroupReport;
use cutover_protocol::{Code, Failure};
use cutover_spec::{GroupFile, Member, ShortName};
use serde_json::json;

use super::deploy;
use crate::output::{CommandError, CommandResult, Output, Report, listed, restart_command};

/// What each service now runs, as a command on that service alone would say it.
pub fn service_lines(verb: &str, preposition: &str, members: &GroupReport) -> Vec<String> {
    let services = members.services.iter().filter(|it| !it.service.is_accessory());
    services.flat_map(|deployed| deploy::report(verb, preposition, deployed).lines).collect()
}

/// The accessories that run with other settings than their files have.
fn outdated<'a>(app: &'a GroupFile, output: &Output) -> Vec<&'a Member> {
    app.members.iter().filter(|member| output.is_outdated(&member.service.name)).collect()
}

/// `lines`, and then one line for all members.
pub fn new(
    app: &GroupFile,
    mut members: GroupReport,
    mut lines: Vec<String>,
    output: &Output,
) -> CommandResult {
    let has_failed = members.error.is_some();
    let mut outdated: Vec<_> =
        outdated(app, output).into_iter().map(|it| it.name.clone()).collect();
    outdated.retain(|name| members.applied.contains(name));
    members.applied.retain(|name| !outdated.contains(name));
    // A replica that was missing is started again though its service stays as it was.
    let is_unchanged = !has_failed
        && !members.services.is_empty()
        && members.services.iter().all(|deployed| !deployed.changed)
        && !output.has_changed_replicas();
    let is_untouched = |name: &ShortName| {
        let mut own = app.members.iter().filter(|member| member.name == *name);
        let stays = |member: &Member| {
            members.services.iter().any(|it| it.service == member.service.name && !it.changed)
        };
        !is_unchanged && own.any(stays) && !output.has_changed_replicas_of(name)
    };
    let (untouched, applied): (Vec<_>, Vec<_>) =
        members.applied.iter().cloned().partition(is_untouched);
    let mut line = format!("{} report:", output.command);
    for (label, names, is_shown_if_empty) in [
        (if is_unchanged { "no change" } else { "applied" }, &applied, true),
        ("unchanged", &untouched, false),
        ("not applied", &outdated, false),
        ("failed", &members.failed, has_failed),
        ("skipped", &members.skipped, has_failed),
        ("rolled back", &members.rolled_back, false),
    ] {
        if is_shown_if_empty || !names.is_empty() {
            line += &format!(" {label} [{}]", listed(names));
        }
    }
    lines.push(line);
    let mut report = Report::new(&members, lines);
    (report.data["group"], report.data["not_applied"]) = (json!(app.name), json!(outdated));
    match members.error {
        Some(error) => Err(CommandError::from(error).with(report)),
        None => Ok(report),
    }
}

/// A deploy has not done all that its file asks while an accessory runs with other settings.
pub fn check_accessories(app: &GroupFile, report: Report, output: &Output) -> CommandResult {
    let outdated: Vec<_> = outdated(app, output).into_iter().map(|it| &it.service).collect();
    if outdated.is_empty() {
        return Ok(report);
    }
    let names = listed(outdated.iter().map(|accessory| &accessory.name));
    let message = format!("the services are live, but the changes to {names} are not applied");
    let commands = listed(outdated.iter().map(|it| restart_command(&it.name, &it.path)));
    let hint = format!("no deploy interrupts an accessory; when that suits you, run {commands}");
    Err(CommandError::from(Failure::new(Code::AccessoryOutdated, message).hint(hint)).with(report))
}
