//! Measures a redeploy, a deploy with no change and `status`, against the equivalent bare commands.

use crate::boot;
use crate::deployment::Deployment;
use crate::page::{RATIO, Report, SECONDS, Target};
use crate::sampling::{time, warm_medians};

const REPLACE: &str = "`ssh HOST 'docker run -d … && docker stop …'`";
const CONNECT: &str = "`ssh HOST true`";
/// Each with its peer, and the most that it may take of the peer's time.
const COMMANDS: [(&str, &str, f64); 3] =
    [("Redeploy", REPLACE, 1.1), ("Deploy with no change", CONNECT, 1.3), ("Status", CONNECT, 1.3)];

pub fn measure(samples: usize) -> Report {
    let fleet = boot(3);
    let figures = [(1, "1 host"), (3, "3 hosts")].map(|(count, hosts)| {
        let deployment = Deployment::running(&fleet, &fleet.hosts[..count], &format!("on{count}"));
        (count, hosts, compare(deployment, samples))
    });

    let (mut report, mut rows) = (Report::default(), Vec::new());
    for (place, (command, peer, limit)) in COMMANDS.into_iter().enumerate() {
        for (count, hosts, pairs) in figures {
            let ([ours, bare], title) = (pairs[place], format!("{command} on {hosts}"));
            rows.push([
                command.to_owned(),
                peer.to_owned(),
                count.to_string(),
                SECONDS.show(ours),
                SECONDS.show(bare),
                RATIO.show(ours / bare),
            ]);
            report.target(Target::at_most(limit, RATIO, &format!("{title}, to bare"), ours / bare));
            report.bars(&title, SECONDS, &[("cutover", ours)], &[("Bare commands", bare)]);
        }
    }
    report.table(["Command", "Bare commands", "Hosts", "cutover", "Bare", "Ratio"], rows);
    report
}

/// Ours and the peer's, in the order of [`COMMANDS`].
fn compare(mut deployment: Deployment, samples: usize) -> [[f64; 2]; 3] {
    let redeploy = warm_medians(samples, |_| [deployment.redeploy(), deployment.replace()]);
    // The others leave nothing for later.
    deployment.settle(1);
    let project = &deployment.project;
    let [unchanged, connect, status] = warm_medians(samples, |_| {
        [
            time(|| project.run(&deployment.last_deploy()).ok().says("(no change)")),
            deployment.ssh("true"),
            time(|| project.run("status").ok()),
        ]
    });
    [redeploy, [unchanged, connect], [status, connect]]
}
