//! Translates `healthcheck`.

use std::time::Duration;

use super::context::Context;
use super::values::{self, duration, written};
use crate::input::{Node, Text};
use crate::output::{Command, Member, Yaml};

/// Docker's default for the interval and for the time limit of one probe.
const DEFAULT_TIME: Duration = Duration::from_secs(30);
/// Compose waits for no start, and a first one may install or migrate for minutes.
const START_TIME: Duration = Duration::from_secs(300);

/// Compose leaves an unhealthy container running, so its check's own times are often too short for a start.
const MIN_START_TIME: Duration = Duration::from_secs(120);

/// Returns how long a new container has to pass, unless it has no check. `port` is the one behind the
/// proxy.
pub(super) fn translate(
    service: &Node,
    port: Option<u16>,
    member: &mut Member,
    context: &Context,
) -> Option<Duration> {
    let (block, notes) = (service.get("healthcheck"), context.notes);
    let place = &block.unwrap_or(service).place;
    let time = |key| duration(block?, key, notes).filter(|time| !time.is_zero());
    let (interval, timeout, grace) = (time("interval"), time("timeout"), time("start_period"));
    let retries = block.and_then(|block| block.setting_at("retries", notes)?.0.parse::<u32>().ok());
    let retries = retries.filter(|count| *count > 0);
    // Until a replica is ready, it is probed as often as it can be.
    time("start_interval");

    let test = block.and_then(|block| block.get("test"));
    let words = test.and_then(|test| words(test, context));
    let is_off = block.is_some_and(|block| block.is_true("disable"))
        || words.as_ref().is_some_and(Vec::is_empty);
    let command = test.zip(words).filter(|_| !is_off);
    let command =
        command.and_then(|(test, words)| values::command(&words, &test.place, member, context));

    let document = &mut member.document;
    let mut deadline = START_TIME;
    if let Some(command) = command {
        let (interval, retries) = (interval.unwrap_or(DEFAULT_TIME), retries.unwrap_or(3));
        document.set("healthcheck.command", command, place);
        document.set("healthcheck.interval", written(interval), place);
        document.set("healthcheck.probe_timeout", written(timeout.unwrap_or(DEFAULT_TIME)), place);
        document.set("healthcheck.unready_after", Yaml::bare(retries.min(1000)), place);
        // A new replica has as long as Compose waits before it calls it unhealthy.
        let failing = interval.saturating_mul(retries);
        deadline = grace.unwrap_or_default().saturating_add(failing).max(MIN_START_TIME);
    } else if is_off && port.is_none() {
        return None;
    } else {
        document.copy_bare("healthcheck.image", (!is_off).then_some((true, place)));
        // Our own default asks for `/`, where the app may well have no page.
        document.copy_bare("healthcheck.tcp", port.zip(Some(place)));
        document.copy("healthcheck.interval", interval.map(|time| (written(time), place)));
        document.copy("healthcheck.probe_timeout", timeout.map(|time| (written(time), place)));
        document.copy_bare("healthcheck.unready_after", retries.zip(Some(place)));
        deadline = deadline.saturating_add(grace.unwrap_or_default());
    }
    Some(deadline)
}

/// Sets what holds for the whole replica, from the results of [`translate`].
pub(super) fn limit_start(
    service: &Node,
    own: Option<Duration>,
    of_sidecars: Option<Duration>,
    member: &mut Member,
) {
    let Some(deadline) = own.max(of_sidecars) else { return };
    let place = &service.peek("healthcheck").unwrap_or(service).place;
    let document = &mut member.document;
    document.copy_bare("healthcheck.enabled", own.is_none().then_some((false, place)));
    document.set("healthcheck.timeout", written(deadline.min(Duration::from_hours(24))), place);
    if !member.is_accessory {
        document.set("healthcheck.restart_after", "never", place);
    }
}

/// Empty for `NONE`, and none where the image's own test is meant.
fn words(test: &Node, context: &Context) -> Option<Command> {
    let in_shell = |script: &Text| vec!["/bin/sh".into(), "-c".into(), script.clone()];
    if let Some(script) = test.text() {
        return Some(in_shell(script));
    }
    match values::words(test, context)?.split_first()? {
        (kind, words @ [_, ..]) if kind.value() == "CMD" => Some(words.to_vec()),
        (kind, [script, ..]) if kind.value() == "CMD-SHELL" => Some(in_shell(script)),
        (kind, _) if kind.value() == "NONE" => Some(Vec::new()),
        _ => {
            test.leave_out(
                context.notes,
                "it is not a command; start the list with `CMD` or `CMD-SHELL`",
            );
            None
        }
    }
}
