//! Measures the CLI's resource use in a deploy to many hosts, against one to a few.

use std::time::{Duration, Instant};

use cutover_testkit::Project;

use crate::accounts::Accounts;
use crate::page::{MEGABYTES, MILLISECONDS, RATIO, Report, SECONDS, Target};
use crate::process::Process;
use crate::sampling::warm_medians;

const FEW: usize = 5;
const MANY: usize = 50;

pub fn measure(samples: usize) -> Report {
    let accounts = Accounts::boot(MANY);
    let mut projects = [FEW, MANY].map(|hosts| accounts.project(&format!("on{hosts}"), hosts));
    // The uncounted round is the first deploy, which also starts the agents.
    let figures = warm_medians::<6>(samples, |round| {
        let figures = projects.each_mut().map(|project| deploy(project, round));
        figures.as_flattened().try_into().unwrap()
    });

    let mut report = Report::default();
    let [few_hosts, many_hosts] = [FEW, MANY].map(|count| format!("{count} hosts"));
    let kinds = [
        ("The CLI's CPU time", MILLISECONDS, true),
        ("The CLI's peak memory", MEGABYTES, true),
        ("The deploy's time", SECONDS, false),
    ];
    let mut rows = Vec::new();
    for (place, (title, unit, has_target)) in kinds.into_iter().enumerate() {
        let (few, many) = (figures[place], figures[kinds.len() + place]);
        rows.push([title.to_owned(), unit.show(few), unit.show(many), RATIO.show(many / few)]);
        if has_target {
            let what = format!("{title}, {MANY} hosts to {FEW}");
            report.target(Target::at_most(MANY as f64 / FEW as f64, RATIO, &what, many / few));
            report.bars(title, unit, &[(&few_hosts, few), (&many_hosts, many)], &[]);
        }
    }
    report.table(["Figure", &few_hosts, &many_hosts, "Ratio"], rows);
    report
}

fn deploy(project: &mut Project, round: usize) -> [f64; 3] {
    let (start, deploy) = (Instant::now(), project.start_deploy(&format!("v{round}")));
    let usage = Process::here(deploy.pid()).usage_until_exit(Duration::from_secs(600));
    let seconds = start.elapsed().as_secs_f64();
    deploy.finish().ok().never_says("(no change)");
    [usage.cpu_seconds * 1000.0, usage.peak_megabytes, seconds]
}
