//! `plan`, and `deploy --dry-run`

use std::time::Duration;

use cutover_fleet::{Difference, Forecast, HostForecast, Step};

use crate::arguments::{Options, Plan};
use crate::output::{Done, Failed, Output, listed, time};

pub async fn run(arguments: Plan, options: &Options, output: &Output) -> Result<Done, Failed> {
    let service = options.release(arguments.image, output)?;
    let reach = options.reach([&service], Duration::ZERO, output)?;
    let forecast = cutover_fleet::plan(&reach, &service, arguments.rev, arguments.hold).await?;

    // Hosts that are alike are told of together.
    let mut blocks: Vec<(Vec<_>, Vec<String>)> = Vec::new();
    for host in &forecast.hosts {
        let lines = block(host, &forecast);
        match blocks.iter_mut().find(|(_, earlier)| *earlier == lines) {
            Some((hosts, _)) => hosts.push(&host.host),
            None => blocks.push((vec![&host.host], lines)),
        }
    }
    let heading = format!(
        "plan for {} rev={} on {} host(s)",
        forecast.service,
        forecast.revision,
        forecast.hosts.len()
    );
    let blocks = blocks.into_iter().flat_map(|(hosts, lines)| {
        [String::new(), format!("[{}]", listed(hosts))]
            .into_iter()
            .chain(lines.into_iter().map(|line| format!("  {line}")))
    });
    Ok(Done::new(
        &forecast,
        [heading].into_iter().chain(blocks).chain([String::new()]).chain(outlook(&forecast)),
    ))
}

fn seconds(seconds: f64) -> String {
    time(Duration::from_secs_f64(seconds))
}

fn block(host: &HostForecast, forecast: &Forecast) -> Vec<String> {
    let mut lines = vec![match &host.current {
        None => "not deployed yet".to_owned(),
        Some(current) if *current == forecast.revision => format!("runs rev={current} already"),
        Some(current) => format!("revision: {current} -> {}", forecast.revision),
    }];
    lines.extend(host.differences.iter().map(|Difference { key, from, to }| {
        match from.as_ref().zip(to.as_ref()) {
            Some((from, to)) => format!("{key}: {from} -> {to}"),
            None => format!("{key}: changed"),
        }
    }));
    if !host.steps.is_empty() {
        lines.push("steps:".to_owned());
        lines.extend(
            host.steps.iter().zip(1..).map(|(it, number)| format!("  {number}. {}", step(it))),
        );
        lines.push(format!(
            "peak: {} replica(s); lowest capacity: {} of {}",
            host.peak, host.lowest, host.replicas
        ));
    }
    lines.extend(host.locked_by.iter().map(|holder| format!("locked by {holder}")));
    lines.extend(host.obstacle.iter().map(|obstacle| format!("the deploy would fail: {obstacle}")));
    lines
}

fn step(step: &Step) -> String {
    match step {
        Step::Install => "install the agent and the proxy".to_owned(),
        Step::Pull => "pull the image; another build under its tag is rolled out too".to_owned(),
        Step::EndHold { revision } => format!("end the hold of rev={revision}"),
        Step::StopOld { count } => format!("drain and stop {count} old replica(s)"),
        Step::Start { count } => format!("start {count} new replica(s)"),
        Step::Gate => "pass the health gate, on all hosts".to_owned(),
        Step::Traffic { percent, seconds: time } => {
            format!("give them {percent}% of the traffic, and verify for {}", seconds(*time))
        }
        Step::Hold => "hold, for requests with the preview token".to_owned(),
        Step::Roll { count, max_surge, max_unavailable } => {
            format!(
                "route to them, and replace {count} more, with at most {max_surge} extra and {max_unavailable} unavailable"
            )
        }
        Step::Swap => "swap".to_owned(),
        Step::Verify { seconds: time } => format!("verify for {}", seconds(*time)),
        Step::Standby { count, seconds: time } => {
            format!("keep {count} old replica(s) on standby for {}", seconds(*time))
        }
        Step::Scale { from, to } => format!("go from {from} to {to} running replica(s)"),
    }
}

fn outlook(forecast: &Forecast) -> Vec<String> {
    if !forecast.changed {
        return vec!["a deploy would change nothing".to_owned()];
    }
    let duration = match (forecast.expected_seconds, forecast.startup_seconds) {
        (Some(all), Some(startup)) => format!(
            "about {}, at {} for a start; pulls and drains add to it",
            seconds(all),
            seconds(startup)
        ),
        (Some(all), None) => format!("about {}", seconds(all)),
        (None, _) => "not known, since it has never started on these hosts".to_owned(),
    };
    let replaces = forecast
        .hosts
        .iter()
        .any(|host| host.current.as_ref().is_some_and(|it| *it != forecast.revision));
    let rollback = match forecast.instant_rollback_seconds {
        0.0 => "not after the deploy; `rollout.standby`, with a full surge, keeps the old replicas for one".to_owned(),
        window => format!("for {} after the deploy", seconds(window)),
    };
    let lines = [
        Some(format!("expected duration: {duration}")),
        replaces.then(|| format!("instant rollback: {rollback}")),
    ];
    lines.into_iter().flatten().chain(["nothing was changed".to_owned()]).collect()
}
